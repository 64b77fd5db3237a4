import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import click

from edgesight.cli.options import config_option, json_option, load_or_default
from edgesight.diagnosis.checks import Check
from edgesight.diagnosis.report import diagnose

COLOURS = {"ok": "green", "absent": None, "warning": "yellow", "problem": "red"}
STATUS_WIDTH, NAME_WIDTH = 8, 15


@click.command(short_help="Say what works on this board, and how to fix the rest.")
@config_option
@json_option
@click.option("--strict", is_flag=True, help="Exit 1 if there is a problem. Absent hardware is none.")
def command(config_path: Path | None, as_json: bool, strict: bool) -> None:
    """Say what works on this board, and how to fix what doesn't.

    With -c it also tries that file's cameras and broker. A Coral that is in use is left alone.
    """
    sections = diagnose(load_or_default(config_path), config_path)
    problems = _print_json(sections) if as_json else _print_text(sections)
    if strict and problems:
        sys.exit(1)


def _print_json(sections: Mapping[str, Iterable[Check]]) -> int:
    """Returns the number of problems, as does `_print_text`."""
    shown = {title: [check.shown() for check in checks] for title, checks in sections.items()}
    problems = sum(check["status"] == "problem" for checks in shown.values() for check in checks)
    click.echo(json.dumps({"ok": not problems, **shown}, indent=2))
    return problems


def _print_text(sections: Mapping[str, Iterable[Check]]) -> int:
    problems = 0
    for title, checks in sections.items():
        click.secho(title.capitalize(), bold=True)
        for check in checks:
            _print_check(check)
            problems += check.status == "problem"
        click.echo()
    click.echo(f"Problems to fix: {problems}" if problems else "No problem found.")
    return problems


def _print_check(check: Check) -> None:
    shown = check.shown()
    status = click.style(check.status.ljust(STATUS_WIDTH), fg=COLOURS[check.status])
    click.echo(f"  {status} {shown['name']:{NAME_WIDTH}} {shown['detail']}")
    if shown["fix"]:
        click.echo(f"  {'':{STATUS_WIDTH}} {'':{NAME_WIDTH}} fix: {shown['fix']}")
