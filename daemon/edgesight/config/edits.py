"""What was saved on the live page: a TOML file in the state folder, which overrides the config key by key."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from edgesight import limits
from edgesight.config.document import ConfigErrors, Document
from edgesight.config.schema import CameraConfig, Config, ModelConfig, StateConfig
from edgesight.config.structuring import structure
from edgesight.config.taught import MODEL_FILES, TaughtState, is_taught, parse_taught
from edgesight.config.validation import ModelSummary, check_name, fit_to_model, validate
from edgesight.errors import BadKey, EdgesightError, InputError, Unavailable
from edgesight.files import write_atomically

Check = Callable[[Config, ConfigErrors], Config]

FILE_NAME, FORMAT = "edits.toml", 1
HEADER = """\
# Saved on edgesight's live page. Each key or table here takes the place of the config's.
# `NAME = false` removes one of the config's, and `privacy_masks` add to the config's.
"""
TABLES = ("zones", "lines", "states")
KEYS = (
    *("motion_masks", "privacy_masks", "ignore"),
    *("labels", "min_score", "min_area", "max_area", "motion_sensitivity"),
)
REMOVED = False
MASKS_ADVICE = (
    "The page's privacy masks are kept in that file, so it can't be left out. "
    "Mend it, or move it away to run without the page's masks and other edits."
)


class Target(NamedTuple):
    """What one edit sets: a camera's key, or with a `name`, one of the tables under that key."""

    camera: str
    key: str
    name: str | None = None

    def __str__(self) -> str:
        return ".".join(part for part in ("cameras", *self) if part is not None)

    def value_in(self, config: Config) -> Any:
        """None if the config has no such thing."""
        value = getattr(config.cameras.get(self.camera), self.key, None)
        return value if self.name is None or value is None else value.get(self.name)

    @property
    def is_editable(self) -> bool:
        return self.key in (KEYS if self.name is None else TABLES)


Edits = Mapping[Target, Any]  # each value as TOML gives it


@dataclass(frozen=True, kw_only=True)
class EditedConfig(Config):
    """A config with the page's edits in place."""

    original: Config
    edits_file: Path
    edits: Edits
    set_aside: Mapping[Target, str]  # the edits that don't fit the config, each with the cause
    taught: Mapping[Target, TaughtState]  # with a model or not yet

    @property
    def problems(self) -> list[str]:
        found = [f"the page's edit of {target} is set aside: {why}" for target, why in self.set_aside.items()]
        if self.web and self.web.edit:  # then a damaged model is trained again
            return found
        return found + [
            f"the model of {target} is damaged; with `edit = true` under [web] it is trained again"
            for target, state in self.taught.items()
            if target.value_in(self).model is None
            and any(state.folder(self.edits_file.parent).glob(MODEL_FILES))
        ]


def edits_path(config: Config) -> Path:
    """Where the edits of this config are kept."""
    return config.device.state_dir / FILE_NAME


def original_of(config: Config) -> Config:
    """The config as its own file has it."""
    return config.original if isinstance(config, EditedConfig) else config


def taught_of(config: Config) -> Mapping[Target, TaughtState]:
    """The states that are taught on the page."""
    return config.taught if isinstance(config, EditedConfig) else {}


def problems_of(config: Config) -> list[str]:
    """A sentence for each edit that is set aside, and each taught model that stays damaged."""
    return config.problems if isinstance(config, EditedConfig) else []


def with_saved_edits(config: Config, check: Check | None = None, folder: Path | None = None) -> Config:
    """The config under the edits that are on disk now. A bad edit is set aside.

    Raises InputError if the file can't be read or a camera's privacy masks are bad: without them, the camera
    would show what its owner hid.
    """
    config = original_of(config)
    path = folder / FILE_NAME if folder else edits_path(config)
    if (folder or not config.web) and not os.path.lexists(path):
        return config  # a closed folder stops only a daemon that has a page, and no other user's command
    try:
        edits = read_edits(path)
    except InputError as error:
        raise InputError(f"{error}\n{MASKS_ADVICE}") from None
    if not edits:
        return config
    edited = with_edits(config, edits, path, check)
    for target, cause in edited.set_aside.items():
        if target.key == "privacy_masks" and target.camera in config.cameras:
            raise InputError(f"{path}: {target}: {cause}\n{MASKS_ADVICE}")
    return edited


def with_edits(config: Config, edits: Edits, path: Path, check: Check | None = None) -> EditedConfig:
    """`check` is as for `load_config`. With none, only labels are checked against the models."""
    edited = config = original_of(config)
    owners = {str(value["examples"]): target for target, value in edits.items() if is_taught(value)}
    set_aside = {
        target: "another state has the same `examples`"
        for target, value in edits.items()
        if is_taught(value) and owners[str(value["examples"])] != target
    }
    for camera in dict.fromkeys(target.camera for target in edits):
        own = {
            target: value
            for target, value in edits.items()
            if target.camera == camera and target not in set_aside
        }
        if camera in config.cameras:
            edited, refused = _edit_camera(edited, camera, own, path.parent, check or _check_labels)
        else:
            refused = dict.fromkeys(own, f'the config has no camera "{camera}"')
        set_aside |= refused
    tables = {field.name: getattr(edited, field.name) for field in fields(Config)}
    taught = {
        target: parse_taught(str(target), edits[target])
        for target in owners.values()
        if target not in set_aside
    }
    return EditedConfig(
        **tables, taught=taught, original=config, edits_file=path, edits=edits, set_aside=set_aside
    )


def _edit_camera(
    config: Config, name: str, edits: Edits, folder: Path, check: Check
) -> tuple[Config, dict[Target, str]]:
    """Takes all the edits if they fit together, and else those that fit one after another."""
    edited, faults = _try(config, name, edits, folder, check)
    if not faults:
        return edited, {}
    # Such as a source that has gone since the config was loaded, which is no fault of an edit.
    earlier = {str(fault) for fault in _try(config, name, {}, folder, check)[1]}
    taken: dict[Target, Any] = {}
    refused: dict[Target, str] = {}
    edited = config
    for target in (*edits, *edits):  # twice, as `min_area` may fit only once `max_area` is taken
        if target not in taken:
            attempt, faults = _try(config, name, taken | {target: edits[target]}, folder, check)
            if causes := [_describe(fault, target) for fault in faults if str(fault) not in earlier]:
                refused[target] = "; ".join(causes)
            else:
                edited, taken[target] = attempt, edits[target]
                refused.pop(target, None)
    return edited, refused


def _describe(fault: BadKey, target: Target) -> str:
    key = fault.key.removeprefix(str(target)).removeprefix(f"cameras.{target.camera}").removeprefix(".")
    return f"{key}: {fault.cause}" if key else fault.cause


def _try(config: Config, name: str, edits: Edits, folder: Path, check: Check) -> tuple[Config, list[BadKey]]:
    """The config with these edits of one camera, and what is wrong with that camera then."""
    errors, camera = ConfigErrors(), config.cameras[name]
    for target, value in edits.items():
        with errors.catching(str(target)):
            if target.key == "states" and target.name is not None and is_taught(value):
                value, added = _as_configured(target, value, folder)
                config = replace(config, models=config.models | added)
            camera = _put(camera, target, value)
    models = {key: model for key, model in config.models.items() if key in camera.model_names}
    alone = replace(config, cameras={name: camera}, models=models)
    for fault in validate(alone):
        errors.add(fault.key, fault.cause)
    camera = check(alone, errors).cameras[name]
    return replace(config, cameras=config.cameras | {name: camera}), errors.found


def _as_configured(
    target: Target, table: dict[str, Any], folder: Path
) -> tuple[StateConfig, dict[str, ModelConfig]]:
    """A taught state as the config would have it, and its model. With none, it keeps its sensor and label."""
    state, name = parse_taught(str(target), table), target.name or ""
    for fault in check_name(str(target), name):
        raise fault
    if (path := state.model_file(folder)) is None:
        return StateConfig(model=None, box=state.box), {}
    model = f"{name[: limits.NAME_LENGTH - 9]}-{state.examples}"
    return StateConfig(model=model, box=state.box), {model: ModelConfig(path=path, optimize=False)}


def _put(camera: CameraConfig, target: Target, value: Any) -> CameraConfig:
    if not target.is_editable:
        raise InputError("this can be set only in the config")
    _, key, name = target
    present = getattr(camera, key)
    if name is not None and value is REMOVED:
        value = {other: table for other, table in present.items() if other != name}
    elif name is not None:
        value = present | (
            {name: value} if isinstance(value, StateConfig) else _structure(target, {name: value})
        )
    elif key == "privacy_masks":  # so that no edit can uncover what the config hides
        value = present + _structure(target, value)
    else:
        value = _structure(target, value)
    return replace(camera, **{key: value})


def _structure(target: Target, value: Any) -> Any:
    errors = ConfigErrors()
    camera = structure({"source": "", target.key: value}, Path(), CameraConfig, errors)
    for fault in errors.found:
        raise BadKey(f"cameras.{target.camera}.{fault.key}", fault.cause)
    return getattr(camera, target.key)


def _check_labels(config: Config, errors: ConfigErrors) -> Config:
    from edgesight.models.reading import open_variants  # only here, as it loads OpenCV

    ((name, camera),) = config.cameras.items()
    with suppress(EdgesightError, KeyError):  # whoever runs the model reports that it is absent
        model = open_variants(config.models[camera.model], download=False).primary
        summary = ModelSummary(model.path.name, model.task, model.labels)
        camera = fit_to_model(f"cameras.{name}", camera, summary, errors)
    return replace(config, cameras={name: camera})


def read_edits(path: Path) -> dict[Target, Any]:
    """None are there if the file isn't. Raises InputError."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    document = Document(path)
    document.check([])
    if (version := document.table.get("format")) != FORMAT:
        raise InputError(f"{path}: its format is {version}, and this release reads format {FORMAT}")
    cameras = document.table.get("cameras", {})
    is_by_camera = isinstance(cameras, dict) and all(isinstance(each, dict) for each in cameras.values())
    if not is_by_camera or document.table.keys() - {"format", "cameras"}:
        raise InputError(f"{path}: expected only `format` and [cameras.NAME] tables")
    return dict(_flatten(cameras))


def _flatten(cameras: dict[str, dict[str, Any]]) -> Iterator[tuple[Target, Any]]:
    for camera, keys in cameras.items():
        for key, value in keys.items():
            if key in TABLES and isinstance(value, dict):
                yield from ((Target(camera, key, name), table) for name, table in value.items())
            else:
                yield Target(camera, key), value


def write_edits(path: Path, edits: Edits) -> None:
    """Raises InputError if they are too many, or Unavailable. The old file then stays as it was."""
    import tomlkit

    cameras: dict[str, Any] = {}
    for (camera, key, name), value in edits.items():
        keys = cameras.setdefault(camera, {})
        keys[key] = value if name is None else keys.get(key, {}) | {name: value}
    table = {"format": FORMAT, "cameras": cameras}
    content = (HEADER + tomlkit.dumps(table)).encode()
    if len(content) > limits.CONFIG_BYTES:
        raise InputError(f"the edits would pass the limit of {limits.describe_size(limits.CONFIG_BYTES)}")
    try:
        for leftover in path.parent.glob(f".{path.name}.*.part"):  # of a daemon that was killed
            leftover.unlink(missing_ok=True)
        with write_atomically(path) as file:
            file.write(content)
    except OSError as error:
        raise Unavailable(f"{path} can't be written: {error.strerror}") from None
