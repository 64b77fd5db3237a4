"""Changes to a config's tables, as JSON merge patches (RFC 7386), and what may be changed from outside."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin
from urllib.parse import unquote

from edgesight import limits
from edgesight.cameras.network import parse_address
from edgesight.cameras.privacy import Orientation
from edgesight.cameras.shapes import shapes_of
from edgesight.config.alerts import PLACES, completed
from edgesight.config.document import ConfigErrors
from edgesight.config.schema import AlertConfig, CameraConfig, Config, Login, ModelConfig, is_decoder_file
from edgesight.config.structuring import structure
from edgesight.config.text import KeyPath, Table, dotted, value_at
from edgesight.errors import InputError

CAMERA_SOURCE = re.compile(r"\w+://.*|libcamera:\d*|/dev/(video\d+|v4l/by-(id|path)/\w[^/]*)")


class Conflict(InputError):
    """A key that was to be changed has been changed elsewhere in the meantime."""


def parse_patch(patch: Any) -> Table:
    """Turn parsed JSON into a patch. Raises InputError unless TOML can hold all of it."""
    if not (isinstance(patch, dict) and _is_toml(patch, limits.CONFIG_NESTING)):
        raise InputError(
            "expected tables of the config, with no control characters or values that TOML lacks"
        )
    return in_lower_case(patch)


def patched(table: Table, patch: Table) -> Table:
    """Apply a patch, with the changes that follow from it.

    Shapes turn with their picture, alerts follow what is renamed, and a new host gets no stored password.
    """
    before, after = _outline(table), _outline(merged(table, patch))
    for name in before.cameras.keys() & after.cameras.keys():
        for path, value in _turned_keys(before.cameras[name], Orientation.of(after.cameras[name])):
            table = merged(table, nested(("cameras", name, *path), value))
    for name, alert in before.alerts.items():
        for key, value in _renamed_places(completed(alert, before), before, after):
            if getattr(alert, key):
                table = merged(table, nested(("alerts", name, key), value))
    earlier = dict(_logins(before))
    for path, login in _logins(after):
        given = value_at(patch, (*path, "password"))
        if given or (path in earlier and _host(earlier[path]) != _host(login)):
            table = merged(table, nested(path, {"password": None, "password_file": None}))
    return merged(table, patch)


def merged(table: Any, patch: Table, kind: Any = Config) -> Table:
    """Apply a patch and nothing more. Keys keep the letter case that the table gives them."""
    result = dict(table) if isinstance(table, dict) else {}
    for key, value in patch.items():
        inner = _kind_of(kind, key)
        if dataclasses.is_dataclass(kind):
            key = next((each for each in result if each.lower() == key), key)
        if isinstance(value, dict):
            value = merged(result.get(key), value, inner)
        result[key] = value
        if value is None or (value == {} and get_origin(inner) is dict):
            del result[key]
    return result


def difference(old: Table, new: Table, kind: Any = Config) -> Table:
    """The patch that makes `new` of `old`."""
    old, new = in_lower_case(old, kind), in_lower_case(new, kind)
    patch: Table = {}
    for key in old | new:
        was, now, inner = old.get(key), new.get(key), _kind_of(kind, key)
        if isinstance(was, dict) and (isinstance(now, dict) or (now is None and get_origin(inner) is dict)):
            if was != now:
                patch[key] = difference(was, now or {}, inner)
        elif was != now:
            patch[key] = now
    return patch


def replacing(table: Table, path: KeyPath, value: Any) -> Table:
    """The patch that puts this in place of what the table has there. None removes it."""
    return difference(nested(path, value_at(in_lower_case(table), path)), nested(path, value))


def nested(path: KeyPath, value: Any) -> Table:
    """The patch that sets one key."""
    return {path[0]: nested(path[1:], value) if path[1:] else value}


def paths_in(patch: Table) -> Iterator[KeyPath]:
    """Yield the path of each key that a patch sets or removes."""
    for key, value in patch.items():
        inner = paths_in(value) if isinstance(value, dict) and value else [()]
        yield from ((key, *path) for path in inner)


def refuse_conflicts(base: Table, present: Table, patch: Table, where: str) -> None:
    """Raises Conflict if a key of the patch, or its camera's source or turn, differs in the two."""
    base, present, paths = in_lower_case(base), in_lower_case(present), list(paths_in(patch))
    cameras = {path[:2] for path in paths if path[0] == "cameras" and path[2:]}
    for path in (*paths, *((*camera, key) for camera in cameras for key in ("source", "rotate", "flip"))):
        if value_at(base, path) != value_at(present, path):
            raise Conflict(f"{dotted(path)} was changed {where}")


def refuse_local_keys(table: Table, patch: Table) -> None:
    """Raises InputError for a key that names code or a file on the board, or that says who may edit.

    This goes by the patch and not by what changes, or the answer would tell whether a password was guessed.
    """
    sources = [each.source for each in _outline(table).cameras.values()]

    def visit(present: Any, patch: Table, kind: Any, path: KeyPath) -> None:
        for key, value in patch.items():
            inner, was = _kind_of(kind, key), value_at(present, (key,))
            field = getattr(kind, "__dataclass_fields__", {}).get(key)
            is_file = kind is CameraConfig and key == "source" and not CAMERA_SOURCE.fullmatch(str(value))
            is_file = is_file and value not in sources
            is_file |= key == "notify" and isinstance(value, list) and any(map(_names_a_file, value))
            is_file |= kind is ModelConfig and key == "decoder" and any(map(is_decoder_file, (was, value)))
            if inner is Path or (field and "local" in field.metadata) or is_file:
                raise InputError(f"{dotted((*path, key))}: this can be set only in the config file")
            if value is None and field and isinstance(was, dict):  # a camera or a model can go whole
                value = dict.fromkeys(was)
            if isinstance(value, dict):
                visit(was, value, inner, (*path, key))

    visit(in_lower_case(table), patch, Config, ())


def _kind_of(parent: Any, key: str) -> Any:
    """The schema's type for a key, if it is a table or a path. Else None."""
    if get_origin(parent) is dict:
        kind = get_args(parent)[1]
    else:
        kind = getattr(getattr(parent, "__dataclass_fields__", {}).get(key), "type", None)
    kinds = get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]
    return next((k for k in kinds if k is Path or dataclasses.is_dataclass(k) or get_origin(k) is dict), None)


def in_lower_case(table: Table, kind: Any = Config) -> Table:
    """Copy a table with its keys in lower case, but not the names of cameras, zones and the like."""
    keyed = {key.lower() if dataclasses.is_dataclass(kind) else key: value for key, value in table.items()}
    return {k: in_lower_case(v, _kind_of(kind, k)) if isinstance(v, dict) else v for k, v in keyed.items()}


def _is_toml(value: Any, depth: int) -> bool:
    if isinstance(value, dict | list):
        parts = [*value, *(v for v in value.values() if v is not None)] if isinstance(value, dict) else value
        return depth > 0 and all(_is_toml(part, depth - 1) for part in parts)
    return value.isprintable() if isinstance(value, str) else value is not None and abs(value) < 2**53


def _outline(table: Table) -> Config:
    """A table's keys as they stand. Its mistakes are left for validation."""
    return structure(table, Path(), Config, ConfigErrors())


def _turned_keys(camera: CameraConfig, orientation: Orientation) -> Iterator[tuple[KeyPath, Any]]:
    if (before := Orientation.of(camera)) != orientation:
        for shape in shapes_of(camera):
            yield from shape.turned(orientation).as_keys().items()
        for name, state in camera.states.items():
            if state.taught_with is None:
                yield ("states", name, "taught_with"), before._asdict()


def _renamed_places(alert: AlertConfig, before: Config, after: Config) -> Iterator[tuple[str, str]]:
    def heir(name: str | None, old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
        added = [key for key in new if key not in old] if name in old and name not in new else []
        return next((key for key in added if new[key] == old[name or ""]), None)

    sources = ({name: each.source for name, each in config.cameras.items()} for config in (before, after))
    if camera := heir(alert.camera, *sources):
        yield "camera", camera
    if alert.camera in before.cameras and (now := after.cameras.get(camera or alert.camera)):
        for key, (table, _) in PLACES.items():
            old, new = getattr(before.cameras[alert.camera], table), getattr(now, table)
            if name := heir(getattr(alert, key), old, new):
                yield key, name


def _names_a_file(url: object) -> bool:
    """Whether a URL's query holds a path, from which Apprise might read a template or a key."""
    values = re.split(r"[?&;][^=?&;]*=", unquote(str(url)))[1:]
    return any(re.search(r"[/\\~%]", value) and not re.match(r"https?://", value) for value in values)


def _logins(config: Config) -> Iterator[tuple[KeyPath, Login]]:
    yield ("mqtt",), config.mqtt
    yield from ((("cameras", name), camera) for name, camera in config.cameras.items())


def _host(login: Any) -> object:
    """The keys that decide who gets to see a login's password."""
    if not isinstance(login, CameraConfig):
        return login.host, login.port, login.transport, login.tls
    with suppress(InputError):
        address = parse_address(dataclasses.replace(login, source=login.source.strip()))
        return address.scheme, address.host, login.verify
    return login.source
