import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import click

from edgesight.cli.options import config_option, json_option, load_or_default
from edgesight.diagnosis.checks import Check
from edgesight.diagnosis.report import diagnose

COLOURS = {"ok": "green", "absent": None, "warning": "yellow", "problem": "red"}
STATUS_WIDTH, NAME_WIDTH = 8, 15


@click.command()
@config_option
@json_option
def command(config_path: Path | None, as_json: bool) -> None:
    """Say what works on this board, and how to fix what doesn't.

    With -c it also tries that file's cameras and broker. A Coral that is in use is left alone.
    """
    sections = diagnose(load_or_default(config_path), config_path)
    if as_json:
        _print_json({title: list(checks) for title, checks in sections.items()})
    else:
        _print_text(sections)


def _print_json(sections: Mapping[str, list[Check]]) -> None:
    healthy = all(check.status != "problem" for checks in sections.values() for check in checks)
    shown = {title: [check.shown() for check in checks] for title, checks in sections.items()}
    click.echo(json.dumps({"ok": healthy, **shown}, indent=2))


def _print_text(sections: Mapping[str, Iterable[Check]]) -> None:
    problems = 0
    for title, checks in sections.items():
        click.secho(title.capitalize(), bold=True)
        for check in checks:
            _print_check(check)
            problems += check.status == "problem"
        click.echo()
    click.echo(f"Problems to fix: {problems}" if problems else "No problem found.")


def _print_check(check: Check) -> None:
    shown = check.shown()
    status = click.style(check.status.ljust(STATUS_WIDTH), fg=COLOURS[check.status])
    click.echo(f"  {status} {shown['name']:{NAME_WIDTH}} {shown['detail']}")
    if shown["fix"]:
        click.echo(f"  {'':{STATUS_WIDTH}} {'':{NAME_WIDTH}} fix: {shown['fix']}")
