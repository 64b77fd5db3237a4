"""Backups by way of the page, which is given no secret, and can set nothing that only the file may."""

import tomllib
from contextlib import suppress
from typing import IO

from edgesight.cameras.network import parse_address
from edgesight.config.patches import difference, in_lower_case, merged, nested, parse_patch
from edgesight.config.schema import CameraConfig
from edgesight.config.text import Table, rewritten
from edgesight.device.commands import Commands, Edit
from edgesight.errors import InputError
from edgesight.redaction import redact
from edgesight.service import backup

# What stays as this board has it.
OWN_KEYS = (("web",), ("mqtt", "edit"), ("device", "state_dir"), ("pictures", "folder"))


def back_up(commands: Commands, output: IO[bytes]) -> None:
    """It holds no password, notification URL, comment or file from beside the config."""
    file = commands.state.config.file
    assert file
    backup.back_up(file.path, output, public_text=rewritten("", _without_secrets(tomllib.loads(file.text))))


def restore(commands: Commands, upload: IO[bytes]) -> None:
    """Applies its config as an edit, so hosts that stay keep their passwords. Raises EdgesightError."""
    config = commands.state.config
    assert config.file
    archive = backup.Archive(upload, "the backup", config.file.path, running=config)
    present, wanted = _without_secrets(tomllib.loads(config.file.text)), in_lower_case(archive.table)
    for path in OWN_KEYS:
        present, wanted = (
            merged(each, nested(path, None)) if path[0] in each else each for each in (present, wanted)
        )
    patch = parse_patch(difference(present, wanted))
    commands.run(Edit(patch, "page", is_trial=True))
    archive.unpack(lambda name: name.startswith(backup.STATE))
    commands.run(Edit(patch, "page"))
    archive.unpack(lambda name: name in (backup.HISTORY, backup.STATE_FILE))


def _without_secrets(table: Table) -> Table:
    table = in_lower_case(table)
    for login in (table.get("mqtt", {}), table.get("web", {}), *table.get("cameras", {}).values()):
        login.pop("password", None)
        with suppress(InputError, KeyError):
            address = parse_address(CameraConfig(source=login["source"].strip()))
            login |= {"source": redact(address.url)} | (
                {"username": address.username} if address.username else {}
            )
    for alert in table.get("alerts", {}).values():
        alert.pop("notify", None)
    return table
