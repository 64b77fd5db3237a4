import shlex
from pathlib import Path

import click

from edgesight.cameras.discovery import find_cameras
from edgesight.cli.options import PATH
from edgesight.diagnosis.first_config import first_config
from edgesight.errors import InputError


@click.command(short_help="Write a first config for this board.")
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help="Where to write it. Default: standard output.",
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def command(output: Path | None, force: bool) -> None:
    """Write a commented config for this board's cameras and accelerators."""
    cameras = find_cameras()
    text = first_config(cameras)
    if output is None or output == Path("-"):
        click.echo(text, nl=False)
        return
    _write(output, text, replace=force)
    click.echo(f"Wrote {output}.", err=True)
    if not cameras:
        click.echo("No camera was found: plug one in, or set `source` in that file.", err=True)
    click.echo(
        f"Name your broker in it, then try `edgesight doctor -c {shlex.quote(str(output))}`.", err=True
    )


def _write(path: Path, text: str, *, replace: bool) -> None:
    """In place, so that a replaced file keeps its owner and mode: passwords end up in it."""
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        with path.open("w" if replace else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path}: it exists already; --force replaces it") from None
    except OSError as error:
        raise InputError(f"{path}: can't write it: {error.strerror}") from None
