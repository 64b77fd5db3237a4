"""A change of the config from the page or MQTT: checked, and then written. Nothing that runs is touched."""

from dataclasses import replace

from edgesight.config.file import save_patch
from edgesight.config.loading import config_from_table
from edgesight.config.patches import (
    difference,
    in_lower_case,
    patched,
    paths_in,
    refuse_conflicts,
    refuse_local_keys,
)
from edgesight.config.schema import Config
from edgesight.config.text import Table, dotted, rewritten, value_at
from edgesight.config.versions import Origin, Versions
from edgesight.device.commands import Change, Edit, RenameCamera, SetPassword, Undo
from edgesight.device.state import DeviceState
from edgesight.errors import InputError, Unavailable
from edgesight.service.preflight import check_files


def commit(change: Change, state: DeviceState) -> Config:
    """Check a change, write it, and return the new config. Raises EdgesightError, with nothing changed."""
    running = state.config
    assert running.file
    table = running.file.table
    match change:
        case Edit(patch, origin, base):
            refuse_local_keys(table, patch)
            if base is not None:
                refuse_conflicts(base, table, patch, "elsewhere")
        case RenameCamera(old, new):
            if (keys := value_at(in_lower_case(table), ("cameras", old))) is None or new in running.cameras:
                raise InputError(f"{old} can't be renamed to {new}")
            patch, origin = {"cameras": {old: None, new: keys}}, "page"
        case SetPassword(password):
            patch, origin = {"web": {"password": password.reveal(), "password_file": None}}, "page"
        case Undo(number):
            patch, origin = _undoing(number, running, table), "page"
        case _:
            return _with_table(running, table)
    config = _with_table(running, patched(table, patch))
    state.refuse_misplaced(config)
    if isinstance(change, Edit) and change.is_dry_run:
        return running
    _write(running, config, patch, origin)
    return config


def take_back(failed: Config, earlier: Config) -> None:
    """Undo in the file a change that has failed once it was in place. Raises EdgesightError."""
    assert failed.file and earlier.file
    patch = difference(failed.file.table, earlier.file.table)
    _write(failed, earlier, patch, "file")


def _with_table(running: Config, table: Table) -> Config:
    file = running.file
    assert file
    config = config_from_table(table, file.path.parent, file, check_files)
    if table == file.table:
        return config
    return replace(config, file=replace(file, text=rewritten(file.text, table)))


def _write(running: Config, config: Config, patch: Table, origin: Origin) -> None:
    assert running.file and config.file
    if config.file.text == running.file.text:
        return
    if running.file.unmigrated is not None:
        raise Unavailable(running.file.problems[-1])
    versions = Versions(running)
    versions.add(running.file.text, "file")
    with versions.adding(config.file.text, origin):
        save_patch(running.file, patch, config.file.text)


def _undoing(number: int, running: Config, table: Table) -> Table:
    """The patch that takes a change back.

    Taking back the latest change from outside leads to a config that ran, so it may set any key. Any other
    could pair an old password with a new host, or undo what only the owner may set.
    """
    versions = {version.number: version for version in Versions(running).all()}
    if not {number - 1, number} <= versions.keys():
        raise InputError("that change is no longer kept")
    after = versions[number].table
    patch = difference(after, versions[number - 1].table)
    refuse_conflicts(after, table, patch, "again since; undo that first")
    if after != table or versions[number].origin == "file" or "web" in patch:
        refuse_local_keys(table, patch)
        for path in paths_in(patch):
            if path[-1] == "password" and value_at(patch, path):
                raise InputError(f"{dotted(path)}: only the latest change can bring a password back")
    for camera in filter(None, patch.get("cameras", {}).values()):
        if camera.get("privacy_masks", []) is None:  # without the key, the camera would show nothing
            camera["privacy_masks"] = []
    return patch
