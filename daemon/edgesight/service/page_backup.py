"""Backups by way of the page, which is given no secret, and can set nothing that only the file may."""

import re
from contextlib import suppress
from typing import IO

from edgesight.cameras.network import parse_address
from edgesight.config.patches import difference, in_lower_case, merged, nested, parse_patch
from edgesight.config.schema import CameraConfig
from edgesight.config.text import Table, rewritten
from edgesight.device.commands import Commands, Edit
from edgesight.errors import InputError
from edgesight.plumbing.redaction import redact
from edgesight.service import backup

# The keys that a restore leaves as this board has them.
OWN_KEYS = (("web",), ("mqtt", "edit"), ("device", "state_dir"), ("pictures", "folder"))
# Only examples are restored: models are trained anew, and a certificate decides who gets a camera's password.
EXAMPLES = re.compile(rf"{backup.STATE}taught/\w+/\w+\.(json|jpg)")


def back_up(commands: Commands, output: IO[bytes]) -> None:
    """Write a backup with no password, notification URL, comment or file from beside the config."""
    file = commands.state.config.file
    assert file
    backup.back_up(file.path, output, public_text=rewritten("", _without_secrets(file.table)))


def restore(commands: Commands, upload: IO[bytes]) -> None:
    """Apply a backup's config as an edit, so hosts that stay keep their passwords. Raises EdgesightError."""
    config = commands.state.config
    assert config.file
    archive = backup.Archive(upload, "the backup", config.file.path, running=config)
    assert archive.config.file
    present, wanted = _without_secrets(config.file.table), in_lower_case(archive.config.file.table)
    for login in _logins(wanted):
        login.pop("password_file", None)
    for path in OWN_KEYS:
        present, wanted = (
            merged(each, nested(path, None)) if path[0] in each else each for each in (present, wanted)
        )
    patch = parse_patch(difference(present, wanted))
    for name, keys in patch.get("cameras", {}).items():
        if isinstance(keys, dict) and keys.get("source") and name in config.cameras:
            keys |= _login_to_keep(config.cameras[name], wanted["cameras"][name])
    commands.run(Edit(patch, "page", is_dry_run=True))
    archive.unpack(lambda name: bool(EXAMPLES.fullmatch(name)))
    commands.run(Edit(patch, "page"))
    archive.unpack(lambda name: name in (backup.HISTORY, backup.STATE_FILE))


def _login_to_keep(camera: CameraConfig, wanted: Table) -> Table:
    """The keys that keep a login from the camera's present URL, which would be lost with that URL."""
    with suppress(InputError):
        old, new = (parse_address(CameraConfig(source=str(url))) for url in (camera.source, wanted["source"]))
        if old.has_login and not (new.has_login or camera.password or "password" in wanted):
            is_same = (old.scheme, old.host, camera.verify) == (new.scheme, new.host, wanted.get("verify"))
            password = old.password.reveal() if is_same else None
            return {"username": wanted.get("username"), "password": password or None}
    return {}


def _logins(table: Table) -> list[Table]:
    cameras = table.get("cameras")
    tables = table.get("mqtt"), table.get("web"), *(cameras.values() if isinstance(cameras, dict) else ())
    return [each for each in tables if isinstance(each, dict)]


def _without_secrets(table: Table) -> Table:
    table = in_lower_case(table)
    for login in _logins(table):
        login.pop("password", None)
        login.pop("password_file", None)
        with suppress(InputError, KeyError):
            address = parse_address(CameraConfig(source=login["source"].strip()))
            login["source"] = redact(address.url)
            if address.username:
                login["username"] = address.username
    for alert in table.get("alerts", {}).values():
        alert.pop("notify", None)
    return table
