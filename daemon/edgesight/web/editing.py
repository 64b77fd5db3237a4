"""Turns what is changed on the page into commands, and describes the config and its versions to the page."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from edgesight import limits
from edgesight.config.patches import (
    Conflict,
    difference,
    in_lower_case,
    merged,
    parse_patch,
    paths_in,
    replacing,
)
from edgesight.config.schema import Config
from edgesight.config.text import KeyPath, Table, dotted, value_at
from edgesight.config.versions import Versions
from edgesight.device.commands import Command, Commands, Edit, SetMode, Switch, Undo
from edgesight.errors import BadKey, InputError
from edgesight.values.results import to_plain

TABLES = ("zones", "lines", "states")
LISTS = ("motion_masks", "privacy_masks", "ignore")
KEYS = (*LISTS, "labels", "min_score", "min_area", "max_area", "motion_sensitivity")
LISTED_VERSIONS, LISTED_KEYS = 20, 6


class KeyChange(NamedTuple):
    """A new value for a camera's key, or with a `name`, for one of the tables under that key."""

    camera: str
    key: str
    name: str | None
    was: Any  # what the browser began from
    value: Any  # None removes it
    new_name: str | None  # `name`, unless it is renamed

    def path_of(self, name: str | None) -> KeyPath:
        """Where it lies in the config, under this name."""
        return "cameras", self.camera, self.key, *([] if name is None else [name])


def parse_changes(body: Any) -> list[KeyChange]:
    """Read a list of changes from a request's JSON. Raises InputError."""
    if not (isinstance(body, list) and 0 < len(body) <= limits.WEB_CHANGES):
        raise InputError(f"expected a list of 1 to {limits.WEB_CHANGES} changes")
    changes = []
    for entry in body:
        match entry:
            case {
                "camera": str(camera),
                "key": str(key),
                "name": str() | None as name,
                "was": was,
                "value": value,
            }:
                new_name = None if name is None else entry.get("new_name") or name
                changes.append(KeyChange(camera, key, name, was, None if value is False else value, new_name))
            case _:
                raise InputError("a change has a camera, key, name, was and value")
        if key not in (KEYS if name is None else TABLES) or not isinstance(new_name, str | None):
            raise InputError(f"{key}: this can be set only in the config")
        parse_patch({"change": [camera, name or "", new_name or "", value or ""]})
    return changes


def parse_command(body: Any) -> Command:
    """Read a command from a request's JSON. Raises InputError."""
    match body:
        case {"camera": str(camera), "enabled": bool(enabled)}:
            return Switch(camera, enabled)
        case {"mode": str(mode)}:
            return SetMode(mode)
        case {"undo": int(version)}:
            return Undo(version)
    raise InputError("expected a camera with `enabled`, a `mode`, or a version to `undo`")


def save(changes: Sequence[KeyChange], commands: Commands) -> None:
    """Make the changes in the config. Raises InputError, Conflict or Unavailable.

    Renames are made first, by themselves: a shape is recognised by its name or by its place.
    """
    config = commands.state.config
    assert config.file
    table = renamed = config.file.table
    for change in changes:
        if change.camera not in config.cameras or change.was != _shown(config, *change[:3]):
            what = change.name or change.key
            raise Conflict(f"{what} was changed elsewhere. Save again to replace that change.")
        if change.new_name != change.name:
            if _shown(config, change.camera, change.key, change.new_name) is not None:
                raise InputError(f"{change.new_name}: that name is taken")
            own = value_at(in_lower_case(renamed), change.path_of(change.name))
            renamed = _with(renamed, change.path_of(change.name), None)
            renamed = _with(renamed, change.path_of(change.new_name), own)
    wanted = renamed
    for change in changes:
        wanted = _with(wanted, change.path_of(change.new_name), change.value)
    steps = [table, renamed, wanted] if table != renamed != wanted else [table, wanted]
    try:
        if len(steps) > 2:
            commands.run(Edit(difference(table, wanted), "page", table, is_dry_run=True))
        for before, after in itertools.pairwise(steps):
            commands.run(Edit(difference(before, after), "page", before))
    except BadKey as error:
        key = error.key.removeprefix(f"cameras.{changes[0].camera}.")
        for kind in TABLES:
            key = key.removeprefix(f"{kind}.")
        raise BadKey(key, error.cause) from None


def _with(table: Table, path: KeyPath, value: Any) -> Table:
    return merged(table, replacing(table, path, value))


def _shown(config: Config, camera: str, key: str, name: str | None = None) -> Any:
    """What the page shows for a key or a table, and may change. None if there is no such table."""
    value = getattr(config.cameras[camera], key)
    if name is None:
        return to_plain(value or () if key in LISTS else value)
    if (table := to_plain(value.get(name))) and key == "states":  # without what loading filled in
        table.pop("renamed", None)
        if "examples" in table:
            table.pop("model", None)
    return table


def describe_camera(config: Config, name: str) -> dict[str, Any]:
    """A camera's editable keys and tables, as its config would spell them."""
    camera = config.cameras[name]
    return {
        "name": name,
        "model": camera.main_model,
        "models": sorted(camera.model_names, key=lambda model: (model != camera.main_model, model)),
        "anchor": camera.anchor,
        "fps": camera.usual_fps,
        "watch": camera.watch,
        "threshold": model.threshold if (model := config.models.get(camera.model)) else None,
        **{key: _shown(config, name, key) for key in KEYS},
        **{key: [[each, _shown(config, name, key, each)] for each in getattr(camera, key)] for key in TABLES},
    }


def describe_versions(config: Config) -> list[dict[str, Any]]:
    """The latest changes, newest first. Only their keys are given, as a value can be a secret."""
    described, versions = [], Versions(config).all() if config.file else []
    for before, after in itertools.pairwise(versions[-LISTED_VERSIONS - 1 :]):
        with suppress(InputError, OSError):
            patch = difference(before.table, after.table)
            # A zone, a line or a state is named once, and a list by its key.
            paths = dict.fromkeys(path[:4] for path in paths_in(patch))
            keys = [[dotted(path), _verb(before.table, patch, path)] for path in paths]
            entry = {"version": after.number, "origin": after.origin, "time": after.path.stat().st_mtime}
            if keys:
                described.append(entry | {"keys": keys[:LISTED_KEYS], "more": len(keys[LISTED_KEYS:])})
    return described[::-1]


def _verb(before: Table, patch: Table, path: KeyPath) -> str:
    if value_at(patch, path) is None:
        return "removed"
    return "added" if value_at(in_lower_case(before), path) is None else "changed"
