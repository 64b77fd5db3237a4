"""Saves what is changed on the page, and describes each camera's shapes and settings to it."""

import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edgesight import limits
from edgesight.config import edits as saved
from edgesight.config.edits import EditedConfig, Edits, Target
from edgesight.config.schema import Config
from edgesight.config.taught import is_taught
from edgesight.errors import InputError
from edgesight.results import to_plain
from edgesight.web.daemon_view import DaemonView


class Conflict(InputError):
    """What a browser meant to change is no longer as that browser last saw it."""


@dataclass(frozen=True)
class Change:
    """One target's new value. `was` is the value that the browser began from."""

    target: Target
    was: Any
    value: Any  # None: back to what the config says


class Editor:
    """Checks, writes and applies changes, one request at a time."""

    def __init__(self, daemon: DaemonView) -> None:
        self._daemon = daemon
        self._lock = threading.Lock()

    def save(self, changes: Sequence[Change]) -> None:
        """All of them or none. Raises InputError, Conflict or Unavailable."""
        with self._lock:
            path = saved.edits_path(self._daemon.config)
            edits = saved.read_edits(path)
            if edits != _edits_of(self._daemon.config):  # the file was changed by other means
                self._daemon.apply_edits()
            config = self._daemon.config
            for change in changes:
                if change.was != shown_value(config, change.target):
                    what = change.target.name or change.target.key
                    raise Conflict(f"{what} was changed elsewhere. Save again to replace that change.")
                if _is_original(config, change):
                    edits.pop(change.target, None)
                else:
                    edits[change.target] = change.value
            self._refuse_faults(config, edits, changes)
            saved.write_edits(path, edits)
            self._daemon.apply_edits()
            kept = {str(value["examples"]) for value in edits.values() if is_taught(value)}
            for state in saved.taught_of(config).values():
                if state.examples not in kept:
                    shutil.rmtree(state.folder(path.parent), ignore_errors=True)

    def _refuse_faults(self, config: Config, edits: Edits, changes: Sequence[Change]) -> None:
        if len(edits) > limits.EDITS:
            raise InputError(f"more than the limit of {limits.EDITS} edits; move some to the config")
        changed = {change.target for change in changes}
        earlier = config.set_aside.keys() - changed if isinstance(config, EditedConfig) else set()
        checked = {target: value for target, value in edits.items() if target not in earlier}
        for target, cause in saved.with_edits(
            config, checked, saved.edits_path(config), self._daemon.check
        ).set_aside.items():
            raise InputError(f"{target.name or target.key}: {cause}")


def _edits_of(config: Config) -> Edits:
    return config.edits if isinstance(config, EditedConfig) else {}


def _is_original(config: Config, change: Change) -> bool:
    original = shown_value(saved.original_of(config), change.target)
    if change.value is saved.REMOVED and change.target.name is not None:
        return original is None
    return change.value is None or (change.value == original and not isinstance(change.value, bool))


def parse_changes(body: Any) -> list[Change]:
    """From a request's JSON. Raises InputError."""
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
                changes.append(Change(Target(camera, key, name), was, value))
            case _:
                raise InputError("a change has a camera, key, name, was and value")
        if not all(text.isprintable() for text in (camera, key, name or "")) or not _is_toml(value or ""):
            raise InputError("a change can't hold control characters, or values that TOML lacks")
    return changes


def _is_toml(value: Any, depth: int = limits.CONFIG_NESTING // 2) -> bool:
    if isinstance(value, dict | list):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return depth > 0 and all(_is_toml(part, depth - 1) for part in parts)
    return value.isprintable() if isinstance(value, str) else value is not None and abs(value) < 2**53


def shown_value(config: Config, target: Target) -> Any:
    """What the page shows for a target, and may change. The config's own privacy masks are not among it."""
    if not target.is_editable:
        return None
    value: Any = saved.taught_of(config).get(target) or target.value_in(config)
    if target.key == "privacy_masks" and value:
        value = value[len(target.value_in(saved.original_of(config))) :]
    return to_plain(value)


def describe_camera(config: Config, name: str) -> dict[str, Any]:
    """A camera's editable keys and tables, as its config would spell them."""
    camera = config.cameras[name]
    names = {key: list(getattr(camera, key)) for key in saved.TABLES}
    taught = [target.name for target in saved.taught_of(config) if target.camera == name]
    names["states"] = [*(each for each in camera.states if each not in taught), *taught]
    return {
        "name": name,
        "model": camera.main_model,
        "models": sorted(camera.model_names, key=lambda model: (model != camera.main_model, model)),
        "anchor": camera.anchor,
        "fps": camera.usual_fps,
        "watch": camera.watch,
        "threshold": model.threshold if (model := config.models.get(camera.model)) else None,
        "configured_privacy_masks": saved.original_of(config).cameras[name].privacy_masks,
        **{key: shown_value(config, Target(name, key)) for key in saved.KEYS},
        **{
            key: [[each, shown_value(config, Target(name, key, each))] for each in names[key]]
            for key in saved.TABLES
        },
    }


def describe_edits(config: Config) -> list[dict[str, Any]]:
    """How each edit differs from the config, and why it is set aside if it is."""
    if not isinstance(config, EditedConfig):
        return []
    return [
        {
            **target._asdict(),
            "was": shown_value(config, target),
            "original": shown_value(config.original, target),
            "is_removal": value is saved.REMOVED,
            "set_aside": config.set_aside.get(target),
        }
        for target, value in config.edits.items()
    ]
