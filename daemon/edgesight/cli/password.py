"""`password`: a new one for the page, for when the old one is lost."""

import secrets
import shutil
import subprocess
from pathlib import Path

import click

from edgesight import limits
from edgesight.cli.options import plain_config_option
from edgesight.cli.privileges import as_service_user
from edgesight.config.document import Document
from edgesight.config.file import replace_text
from edgesight.config.patches import in_lower_case, merged
from edgesight.config.text import rewritten
from edgesight.errors import InputError
from edgesight.plumbing.files import INSTALLED_CONFIG, read_text

LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"  # none is mistaken for another


def new_password() -> str:
    """About 79 bits, in groups that are easy to type on a phone."""
    return "-".join("".join(secrets.choice(LETTERS) for _ in range(4)) for _ in range(4))


@click.command(short_help="Give the page a new password, and print it.")
@plain_config_option
def password(config_path: Path) -> None:
    """Write a new password for the page into the config, and print it. Every browser is logged out."""
    with as_service_user(config_path):
        text = read_text(config_path, limits.CONFIG_BYTES)
        if "web" not in in_lower_case(table := Document(config_path, text).table):
            raise InputError(f"{config_path} has no [web] table, so there is no page")
        keys = {"password": new_password(), "password_file": None}
        replace_text(config_path, text, rewritten(text, merged(table, {"web": keys})))
    click.echo(f"The page's password is now {keys['password']}")
    is_installed = config_path.absolute() == INSTALLED_CONFIG and shutil.which("systemctl")
    if not is_installed or subprocess.run(["systemctl", "try-reload-or-restart", "edgesight"]).returncode:
        click.echo("It applies once the daemon has reloaded its config.", err=True)
