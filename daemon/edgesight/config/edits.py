"""The migration of `edits.toml`, in which earlier releases kept what was saved on the page.

Its edits are folded into the config's text at each load, until the daemon has written that text. Folding
twice changes nothing, so a kill does no harm. An edit that doesn't fit the config stays in the file.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgesight import limits
from edgesight.config.document import Document
from edgesight.config.file import replace_text
from edgesight.config.patches import merged, nested, replacing
from edgesight.config.schema import Config
from edgesight.config.text import KeyPath, Table, rewritten, value_at
from edgesight.errors import EdgesightError, InputError
from edgesight.plumbing.files import read_text, sync_folder, write_atomically

Edits = dict[KeyPath, Any]

FILE_NAME, FORMAT = "edits.toml", 1
TABLES = ("zones", "lines", "states")
KEYS = (
    *("motion_masks", "privacy_masks", "ignore"),
    *("labels", "min_score", "min_area", "max_area", "motion_sensitivity"),
)
MASKS_ADVICE = (
    "Privacy masks that were drawn on the page may be in that file, so it can't be left out. "
    "Mend it, or move it away to run without its masks and other edits."
)


def with_edits(config: Config, build: Callable[[Table], Config]) -> Config:
    """The config with the edits folded in. `build` raises InputError for a table that won't do.

    Raises InputError if the file can't be read or a camera's privacy masks are bad: without them, the camera
    would show what its owner hid.
    """
    assert config.file
    file, path = config.file, config.device.state_dir / FILE_NAME
    try:
        edits = _read(path, is_required=config.web is not None)
    except InputError as error:
        raise InputError(f"{error}\n{MASKS_ADVICE}") from None
    if not edits:
        return config
    table, misfits = file.table, dict.fromkeys(edits, "")
    for key in (*edits, *edits):  # twice, as `min_area` may fit only once `max_area` is taken
        if key in misfits:
            try:
                attempt = _fold(table, config, key, edits[key])
                config, table = build(attempt), attempt
                del misfits[key]
            except InputError as error:
                misfits[key] = str(error)
    for (_, camera, kind, *_), cause in misfits.items():
        if kind == "privacy_masks" and camera in config.cameras:
            raise InputError(f"{path}: {cause}\n{MASKS_ADVICE}")
    problems = tuple(f"{'.'.join(key)} in {path} is set aside: {cause}" for key, cause in misfits.items())
    text = rewritten(file.text, table)
    folded = replace(file, text=text, unmigrated=file.text, misfits=tuple(misfits), problems=problems)
    return replace(config, file=folded)


def migrated(config: Config) -> Config:
    """Write what `with_edits` folded in. If that fails, the edits still apply, with a problem."""
    if not (file := config.file) or file.unmigrated is None:
        return config
    path = config.device.state_dir / FILE_NAME
    try:
        if file.text != file.unmigrated:
            replace_text(file.path, file.unmigrated, file.text)
        if len(edits := _read(path)) > len(file.misfits):
            _set_aside(path, {key: edits[key] for key in file.misfits if key in edits})
    except (EdgesightError, OSError) as error:
        problem = (
            f"the page's edits in {path} apply, but can't be moved into the config ({error}); "
            "make both files and their folders writable and reload, or copy the edits and delete that file"
        )
        return replace(config, file=replace(file, problems=(*file.problems, problem)))
    return replace(config, file=replace(file, unmigrated=None))


def _fold(table: Table, config: Config, path: KeyPath, value: Any) -> Table:
    _, camera, key, *name = path
    if camera not in config.cameras:
        raise InputError(f'the config has no camera "{camera}"')
    if key not in (TABLES if name else KEYS):
        raise InputError("the page never set this key")
    if key == "privacy_masks" and isinstance(value, list):  # the page's masks add to the config's
        own = [list(map(list, polygon)) for polygon in config.cameras[camera].privacy_masks or ()]
        value = own + [polygon for polygon in value if polygon not in own]
    return merged(table, replacing(table, path, None if name and value is False else value))


def _read(path: Path, *, is_required: bool = True) -> Edits:
    """Read the edits. Unless `is_required`, a folder that can't be looked into counts as having none."""
    try:
        path.lstat()
    except OSError as error:
        if is_required and not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise InputError(f"{path}: {error.strerror}") from None
        return {}
    table = Document(path, read_text(path, limits.CONFIG_BYTES)).table
    if (version := table.get("format")) != FORMAT:
        raise InputError(f"{path}: its format is {version}, and this release reads format {FORMAT}")
    cameras = table.get("cameras", {})
    is_by_camera = isinstance(cameras, dict) and all(isinstance(each, dict) for each in cameras.values())
    if not is_by_camera or table.keys() - {"format", "cameras"}:
        raise InputError(f"{path}: expected only `format` and [cameras.NAME] tables")
    return {key: value_at(table, key) for key in _paths(cameras)}


def _paths(cameras: dict[str, Table]) -> Iterator[KeyPath]:
    for camera, keys in cameras.items():
        for key, value in keys.items():
            if key in TABLES and isinstance(value, dict):
                yield from (("cameras", camera, key, name) for name in value)
            else:
                yield "cameras", camera, key


def _set_aside(path: Path, misfits: Edits) -> None:
    """Keep the whole file under another name, and leave only the misfits in it."""
    if not (copy := path.with_name(f"{path.name}.migrated")).exists():
        with write_atomically(copy) as file:
            file.write(path.read_bytes())
    if not misfits:
        path.unlink()
        sync_folder(path.parent)
        return
    table: Table = {"format": FORMAT}
    for key, value in misfits.items():
        table = merged(table, nested(key, value), None)
    with write_atomically(path) as file:
        file.write(rewritten("", table).encode())
