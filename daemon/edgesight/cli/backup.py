"""`backup` and `restore`. The zip file is opened as the caller, and all else as the service's user."""

import os
from pathlib import Path

import click

from edgesight.cli.options import PATH, plain_config_option
from edgesight.cli.privileges import as_service_user
from edgesight.errors import InputError
from edgesight.plumbing.files import NOT_OWNER, write_atomically
from edgesight.service import backup as archives


@click.command(short_help="Save the config, the state and what was taught as a zip file.")
@plain_config_option
@click.option("-o", "--output", type=PATH, required=True, metavar="OUT.zip", help="Where to write it.")
@click.option("--pictures", is_flag=True, help="Add the saved pictures.")
def backup(config_path: Path, output: Path, pictures: bool) -> None:
    """Save the config, the files that it names beside it, the state and what was taught. The daemon may run.

    The zip file holds passwords, so only you can read it.
    """
    os.umask(NOT_OWNER)
    if output.exists() and (not output.is_file() or output.samefile(config_path)):
        raise InputError(f"{output}: name a zip file to write")
    with write_atomically(output) as file, as_service_user(config_path):
        summary = archives.back_up(config_path, file, with_pictures=pictures)
    click.echo(f"Wrote {output}, with {summary.files} files. It holds passwords, so keep it private.")
    for path in summary.left_out:
        click.echo(f"Left out, as it is too large or doesn't lie beside the config: {path}", err=True)


@click.command(short_help="Bring back what `backup` saved.")
@click.argument("archive", type=PATH, metavar="BACKUP.zip")
@plain_config_option
@click.option("--force", is_flag=True, help="Replace the config and the state if they exist.")
def restore(archive: Path, config_path: Path, force: bool) -> None:
    """Write a backup's config to FILE, and the rest where that config says. A running daemon takes it on."""
    os.umask(NOT_OWNER)
    with archive.open("rb") as file, as_service_user(config_path):
        archives.restore(checked := archives.Archive(file, str(archive), config_path), force=force)
    click.echo(f"Restored {len(checked.targets)} files. The config is {config_path}.")
    if not checked.has_secrets:
        click.echo(
            "It came from the page, so it has no passwords: run `edgesight password`, and add the others."
        )
    for name in checked.left_out:
        click.echo(f"Left out, as the config names it in another folder: {name}", err=True)
