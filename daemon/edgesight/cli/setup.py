"""`doctor` and `init`: what works on this board, and a first config for it."""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import click

from edgesight import limits
from edgesight.boards.coral import Coral, find_corals, setup_fault
from edgesight.boards.system import find_plugins, gpu_nodes
from edgesight.cameras.discovery import FoundCamera, find_cameras
from edgesight.cli.options import PATH, config_option, json_option, load_or_default
from edgesight.cli.password import new_password
from edgesight.cli.privileges import become_service_user
from edgesight.config.schema import Config, default_device_name
from edgesight.doctor.checks import Check
from edgesight.doctor.report import diagnose
from edgesight.errors import InputError
from edgesight.inference.defaults import default_detector, is_small_board
from edgesight.models.catalogue import CATALOGUE, CORAL_DETECTOR

COLOURS = {"ok": "green", "absent": None, "warning": "yellow", "problem": "red"}
STATUS_WIDTH, NAME_WIDTH = 8, 15


_NO_CAMERA = FoundCamera("/dev/video0", "No camera was found. Plug one in, or change `source`.")

_TEMPLATE = """\
# edgesight's settings. docs/configuration.md lists every key.
# To use a line that begins with # and no space, remove the #. Then try `edgesight check -c` on this file.

[device]
# Topics begin with edgesight/<name>/.
#name = {device}

[mqtt]
host = "localhost"
port = 1883
#username = "edgesight"
# A file beside this one, or a systemd credential, that holds only the password.
#password_file = "mqtt-password"

[models.detector]
# {description}.
# `edgesight models list` shows the others. For a file of your own, give `path` in place of `name`.
name = "{model}"
threshold = 0.5
{accelerators}
backends = ["auto"]

{cameras}
# A network camera. A password goes in `password` or `password_file`, as it is.
#[cameras.yard]
#source = "rtsp://camera.example:554/stream"
#username = "admin"
{doze}
# A page with the live picture, on which zones are drawn and saved. Any address but loopback needs a password.
{web}"""

_NO_PAGE = '#[web]\n#listen = "127.0.0.1:8080"\n#edit = true\n'
_PAGE = '[web]\nlisten = "0.0.0.0:8080"\npassword = "{}"\nedit = true\n'

_DOZE = """\
# This is a small board, so let it doze: it decodes only key frames until something changes. Events keep their
# true times, but can come one key-frame interval late, and something briefer than that can be missed.
#doze = true
"""

_CAMERA_EXTRAS = """\
# The most frames a second to analyse. Without it: 5, and up to 15 while something moves fast.
#fps = 5
# Without this, people, vehicles and animals are reported.
#labels = ["person", "car"]

# Coordinates are fractions of the frame, from its top left corner.
#[cameras.{key}.zones.doorstep]
#polygon = [[0.1, 0.5], [0.6, 0.5], [0.6, 1.0], [0.1, 1.0]]
#[cameras.{key}.lines.gate]
#start = [0.5, 1.0]
#end = [0.5, 0.0]
"""


@click.command(short_help="Say what works on this board, and how to fix the rest.")
@config_option
@json_option
@click.option("--strict", is_flag=True, help="Exit 1 if there is a problem. Absent hardware is none.")
def doctor(config_path: Path | None, as_json: bool, strict: bool) -> None:
    """Say what works on this board, and how to fix what doesn't.

    With -c it also tries that file's cameras and broker. A Coral that is in use is left alone.
    """
    sections = diagnose(load_or_default(config_path), config_path)
    problems = _print_json(sections) if as_json else _print_text(sections)
    if strict and problems:
        sys.exit(1)


def _print_json(sections: Mapping[str, Iterable[Check]]) -> int:
    """Print the checks, and return the number of problems, as does `_print_text`."""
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


@click.command(short_help="Write a first config for this board.")
@click.option(
    "-o", "--output", type=PATH, metavar="FILE", help="Where to write it. Default: standard output."
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.option(
    "--page", is_flag=True, help="Open the page to the network, with a new password, to set up the rest."
)
def init(output: Path | None, force: bool, page: bool) -> None:
    """Write a commented config for this board's cameras and accelerators."""
    cameras = find_cameras()
    text = first_config(cameras, new_password() if page else None)
    if output is None or output == Path("-"):
        click.echo(text, nl=False)
        return
    if page:
        os.umask(0o027)
    _write(become_service_user(output), text, replace=force)
    click.echo(f"Wrote {output}.", err=True)
    if page:
        return
    if not cameras:
        click.echo("No camera was found: plug one in, or set `source` in that file.", err=True)
    click.echo(
        f"Name your broker in it, then try `edgesight doctor -c {shlex.quote(str(output))}`.", err=True
    )


def _write(path: Path, text: str, *, replace: bool) -> None:
    """Write in place, so that a replaced file keeps its owner and mode: passwords end up in it."""
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        with path.open("w" if replace else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path}: it exists already; --force replaces it") from None
    except OSError as error:
        raise InputError(f"{path}: can't write it: {error.strerror}") from None


def first_config(cameras: Sequence[FoundCamera], password: str | None = None) -> str:
    """The commented TOML for these cameras and accelerators. With a `password`, the page is on."""
    corals = find_corals()
    choice = default_detector(Config())
    model = choice.best if corals else choice.name  # a Coral runs no other, so it is worth a download
    return _TEMPLATE.format(
        device=_quoted(default_device_name()),
        model=model,
        description=CATALOGUE[model].description,
        accelerators="\n".join(map(_comment, _describe_accelerators(corals))),
        doze=_DOZE if is_small_board() else "",
        cameras="\n".join(_camera_tables(cameras, needs_one=not password)),
        web=_PAGE.format(password) if password else _NO_PAGE,
    )


def _describe_accelerators(corals: Sequence[Coral]) -> Iterator[str]:
    found = [f"a Coral, {coral}" for coral in corals]
    found += [f"a GPU, {node}" for node in gpu_nodes()[:1]]
    found += [f"the {name} plugin, {plugin.library}" for name, plugin in find_plugins(Config()).items()]
    yield from (f"Found {accelerator}." for accelerator in found)
    yield from (f"To fix: {fault}." for coral in corals if (fault := setup_fault(coral)))
    if not found:
        yield f'No accelerator was found. If you add a Coral, change `name` to "{CORAL_DETECTOR}".'
    yield '"auto" measures each backend and keeps the best. `edgesight doctor` says which ones work.'


def _camera_tables(found: Sequence[FoundCamera], *, needs_one: bool) -> Iterator[str]:
    """Yield a table for each camera. One that can't be opened is chosen only for want of another."""
    working = [camera for camera in found if camera.problem is None]
    chosen = working[: limits.CAMERAS] or (list(found[:1]) or [_NO_CAMERA] if needs_one else [])
    cameras = [*chosen, *(camera for camera in found if camera not in chosen)]
    for number, camera in enumerate(cameras, 1):
        key, off = f"camera{number}", "" if camera in chosen else "#"
        about = f"{camera.name}: {camera.problem}" if camera.problem else camera.name
        table = f"{_comment(about)}\n{off}[cameras.{key}]\n{off}source = {_quoted(camera.source)}\n"
        yield table + (_CAMERA_EXTRAS.format(key=key) if number == 1 else "")


def _comment(text: str) -> str:
    """Make a TOML comment, without the control characters that a device may have in its name."""
    return "# " + "".join(letter if letter.isprintable() else " " for letter in text)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # TOML has the same escapes
