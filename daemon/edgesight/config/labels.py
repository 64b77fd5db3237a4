"""The labels that a config names, checked against those that its models hold."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from edgesight.config.document import ConfigErrors
from edgesight.config.schema import (
    ALL_LABELS,
    AlertConfig,
    CameraConfig,
    Config,
    LineConfig,
    RefineConfig,
    ZoneConfig,
    safe_level,
)
from edgesight.errors import BadKey, Unavailable, suggest
from edgesight.models.catalogue import CATALOGUE, needs_prompt
from edgesight.models.labels import MOVING_LABELS, has_coco_names, suggest_label
from edgesight.values.results import UNKNOWN

if TYPE_CHECKING:
    from edgesight.models.model import Model

Filtered = TypeVar("Filtered", CameraConfig, ZoneConfig, LineConfig, RefineConfig)

# With a mistake in one of these, the file that would be read is not the one that was meant.
READING_KEYS = ("path", "name", "find", "edgetpu_path", "labels_file", "task", "decoder", "mean", "std")


class ModelSummary(NamedTuple):
    """What a camera's keys are checked against."""

    name: str
    task: str
    labels: Mapping[int, str]

    @classmethod
    def of(cls, model: Model) -> ModelSummary:
        """The summary of a model that has been read."""
        return cls(model.path.name, model.task, model.labels)


Summaries = Mapping[str, ModelSummary]  # by name, for each model that could be read


def read_summaries(config: Config, errors: ConfigErrors) -> Summaries:
    """Summarise the config's models. Each is read once for a load of the file, and not again for an edit."""
    checked = config.file.checked if config.file else {}
    summaries = {}
    for name, settings in config.models.items():
        if summary := checked.get(settings.as_loaded) or _read_summary(name, config, errors):
            summaries[name] = checked[settings.as_loaded] = summary
    return summaries


def known_labels(config: Config, model: str) -> list[str]:
    """The labels that `read_summaries` found a model to hold."""
    settings = config.models.get(model)
    summary = config.file.checked.get(settings.as_loaded) if config.file and settings else None
    return list(dict.fromkeys(summary.labels.values())) if summary else []


def tracked_labels(config: CameraConfig, model_labels: Collection[str]) -> set[str]:
    """The labels that a camera can report, before any group takes them over.

    With no `labels` and COCO's names, those are what moves, and whatever its other keys name.
    """
    named = {label for labels in (config.labels or (), *config.groups.values()) for label in labels}
    if config.labels is not None or not has_coco_names(model_labels):
        return {*model_labels, *named}
    for tables in (config.zones, config.lines, config.refine):
        named.update(label for table in tables.values() for label in table.labels or ())
    return {*(label for label in model_labels if label.casefold() in MOVING_LABELS), *named, *config.groups}


def reported_labels(camera: CameraConfig, model_labels: Collection[str]) -> set[str]:
    """The labels that a camera's events can carry, with groups for their members. Empty if unknown."""
    if camera.listed_labels or not model_labels:
        return set(camera.listed_labels or ())
    return tracked_labels(camera, model_labels).difference(*camera.groups.values()).union(camera.groups)


def check_labels(config: Config, models: Summaries, errors: ConfigErrors) -> Config:
    """Check every camera and alert. Returns the config with each label spelt as its model spells it."""
    cameras = {
        name: fit_to_models(f"cameras.{name}", camera, models, errors)
        for name, camera in config.cameras.items()
    }
    labels = {name: model.labels.values() for name, model in models.items()}
    for name, alert in config.alerts.items():
        if camera := cameras.get(alert.camera):
            errors.extend(_check_alert(f"alerts.{name}", alert, camera, labels))
    return replace(config, cameras=cameras)


def fit_to_models(key: str, camera: CameraConfig, models: Summaries, errors: ConfigErrors) -> CameraConfig:
    """Check one camera. Returns it with each label spelt as its model spells it."""
    for name, state in camera.states.items():
        if (model := models.get(state.model or "")) and model.task != "classification":
            cause = f"a state needs a classifier, and {state.model} does {model.task}"
            errors.add(f"{key}.states.{name}.model", f"{cause}; `edgesight teach` makes one")
    if errors.concern(f"{key}.model") or camera.model not in models:
        return camera
    return _fit_to_model(key, camera, models[camera.model], errors)


def _read_summary(name: str, config: Config, errors: ConfigErrors) -> ModelSummary | None:
    from edgesight.backends.plugins import require_plugin  # only here, as these load OpenCV
    from edgesight.models.reading import open_variants

    settings = config.models[name]
    if needs_prompt(settings) or errors.concern(*(f"models.{name}.{key}" for key in READING_KEYS)):
        return None
    try:
        with errors.catching(f"models.{name}"):
            model = open_variants(settings, download=False).primary
            require_plugin(model, config)
            return ModelSummary.of(model)
    except Unavailable:
        errors.note(logging.INFO, f"model {name} is not here yet, and will be fetched at its first use")
        if settings.name and not settings.labels_file:
            entry = CATALOGUE[settings.name]
            return ModelSummary(settings.name, entry.task, dict(enumerate(settings.find)) or entry.labels)
    return None


def _check_alert(
    key: str, alert: AlertConfig, camera: CameraConfig, labels: Mapping[str, Collection[str]]
) -> Iterator[BadKey]:
    """Refuse a label that the alert's event can never carry. `labels` has those of each model."""
    sources: list[Collection[str]]
    if alert.on == "state":
        states = [state for name, state in camera.states.items() if alert.state in (None, name)]
        sources = [[UNKNOWN], *(each.classes or labels.get(each.model or "", ()) for each in states)]
    else:
        place = camera.zones.get(alert.zone or "") or camera.lines.get(alert.line or "")
        sources = [(place and place.labels) or reported_labels(camera, labels.get(camera.model, ()))]
        steps = [step for name, step in camera.refine.items() if alert.refine in (None, name)]
        sources += [labels.get(step.model, ()) for step in steps if alert.on == "refine"]
    if not all(sources):  # a model whose labels are unknown may give any
        return
    possible = {label.casefold(): label for source in sources for label in source}
    for label in alert.labels or ():
        if label.casefold() not in possible:
            cause = f'{alert.camera} never reports "{label}" there{suggest(label, possible.values())}'
            yield BadKey(f"{key}.labels", cause)


def _fit_to_model(key: str, camera: CameraConfig, model: ModelSummary, errors: ConfigErrors) -> CameraConfig:
    if model.task != "detection":
        if camera.zones or camera.lines or camera.refine:
            doubt = f"zones, lines and refine need a detector, and {camera.model} does {model.task}"
            errors.note(logging.WARNING, f"{key}: {doubt}")
        for name in filter(lambda name: getattr(camera, name), ("groups", "ignore")):
            errors.add(f"{key}.{name}", f"needs a detector, and {camera.model} does {model.task}")
    if not model.labels:
        return camera
    speller = _Speller(model, errors, has_motion=camera.motion)
    groups = {name: speller.all_of(f"{key}.groups.{name}", labels) for name, labels in camera.groups.items()}
    speller.add_groups(groups)

    def respell(key: str, table: Filtered) -> Filtered:
        if table.labels is None:
            return table
        named = [label for label in table.labels if loosely(label) != ALL_LABELS]
        labels: tuple[str, ...] | None = speller.all_of(f"{key}.labels", named)
        if len(named) < len(table.labels):  # for a zone, a line or a refine step, that is the default
            labels = (ALL_LABELS, *(labels or ())) if table is camera else None
        return replace(table, labels=labels)

    changes: dict[str, Any] = {
        kind: {name: respell(f"{key}.{kind}.{name}", each) for name, each in getattr(camera, kind).items()}
        for kind in ("zones", "lines", "refine")
    }
    for name in ("min_score", "min_area", "max_area"):
        if isinstance(table := getattr(camera, name), dict):
            spelt = {speller.one(f"{key}.{name}.{label}", label): value for label, value in table.items()}
            changes[name] = {label: value for label, value in spelt.items() if label}
    camera = replace(respell(key, camera), groups=groups, **changes)
    errors.extend(_check_labels_are_tracked(key, camera))
    return camera


def _check_labels_are_tracked(key: str, camera: CameraConfig) -> Iterator[BadKey]:
    if camera.listed_labels is None:  # then it tracks whatever its zones, lines and refine steps name
        return
    for kind in ("zones", "lines", "refine"):
        for name, table in getattr(camera, kind).items():
            for label in sorted(set(table.labels or ()).difference(camera.labels or ())):
                cause = f'"{label}" is not among the camera\'s labels, so it would never be seen here'
                yield BadKey(f"{key}.{kind}.{name}.labels", cause)


class _Speller:
    """Finds a label's spelling in the model. An unknown one is refused, as its filter would never match."""

    def __init__(self, model: ModelSummary, errors: ConfigErrors, *, has_motion: bool) -> None:
        self._model, self._errors = model, errors
        self._exact = set(model.labels.values())
        if model.task == "detection" and has_motion:
            self._exact.add(UNKNOWN)
        self._loose = {loosely(label): label for label in self._exact}
        self._groups: dict[str, str] = {}  # by label: the group that it is in

    def add_groups(self, groups: Mapping[str, Iterable[str]]) -> None:
        self._groups = {
            label: name for name, labels in groups.items() for label in labels if label not in groups
        }
        self._exact |= groups.keys()
        self._loose |= {loosely(name): name for name in groups}

    def one(self, key: str, label: str) -> str | None:
        spelt = label if label in self._exact else self._loose.get(loosely(label))
        if spelt is None and loosely(label) == UNKNOWN and self._model.task == "detection":
            self._errors.add(key, f'"{UNKNOWN}" is found by motion, so it can\'t go with motion = false')
        elif spelt is None:
            self._errors.add(
                key, f'{self._model.name} has no label "{label}"{suggest_label(label, self._exact)}'
            )
        elif spelt in self._groups:
            self._errors.add(key, f'"{label}" is counted as "{self._groups[spelt]}", so name that group')
            return None
        return spelt

    def all_of(self, key: str, labels: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.one(key, label) for label in labels))))


def loosely(label: str) -> str:
    """The form in which labels are compared: as a topic level, in any letter case."""
    return safe_level(label.strip()).casefold()
