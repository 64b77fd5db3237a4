"""What `check`, a start and a reload all require of a config: that the files it names will do."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from edgesight.cameras.sources import check_source, kind_of
from edgesight.config.loading import load_config
from edgesight.config.schema import CameraConfig, Config, LineConfig, ModelConfig, RefineConfig, ZoneConfig
from edgesight.errors import InputError, Unavailable
from edgesight.models.catalogue import is_promptable
from edgesight.models.model import Model
from edgesight.models.twins import open_twins
from edgesight.mqtt.connection import check_tls
from edgesight.mqtt.topics import safe_level
from edgesight.spelling import suggest

log = logging.getLogger(__name__)

Filtered = TypeVar("Filtered", CameraConfig, ZoneConfig, LineConfig, RefineConfig)


def load_checked(path: Path) -> Config:
    config = load_config(path)
    with _blaming(str(path)):
        return check_files(config)


def check_files(config: Config) -> Config:
    """Touches no network or device. Returns the config with each label spelt as its model spells it."""
    if not config.cameras and not any(model.serve for model in config.models.values()):
        raise InputError("cameras: there is nothing to do; add a [cameras.NAME] table with a source")
    check_tls(config.mqtt)
    models = {name: _read_model(name, settings) for name, settings in config.models.items()}
    cameras = {}
    for name, camera in config.cameras.items():
        _check_source(f"cameras.{name}.source", camera)
        model = models[camera.model]
        cameras[name] = _fit_to_model(f"cameras.{name}", camera, model) if model else camera
    return replace(config, cameras=cameras)


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{culprit}: {error}") from None
    except OSError as error:  # such as a folder that the sandbox closes
        raise InputError(f"{culprit}: {error.filename}: {error.strerror}") from None


def _read_model(name: str, settings: ModelConfig) -> Model | None:
    if is_promptable(settings):
        return None
    try:
        with _blaming(f"models.{name}"):
            return open_twins(settings, download=False).either
    except Unavailable:
        log.info("model %s is not here yet, and will be fetched at its first use", name)
        return None


def _check_source(key: str, camera: CameraConfig) -> None:
    path = Path(camera.source)
    with _blaming(key):
        if kind_of(camera.source).is_live:
            check_source(camera)
        elif not path.exists():  # like any absent camera: its disk may not be mounted yet
            log.warning("%s: %s is not there; the daemon will wait for it", key, path)
        elif not (camera.loop and path.is_dir()):  # such a folder may be filled later
            check_source(camera)


def _fit_to_model(key: str, camera: CameraConfig, model: Model) -> CameraConfig:
    if model.task != "detection" and (camera.zones or camera.lines or camera.refine):
        log.warning(
            "%s: zones, lines and refine need a detector, and %s does %s", key, camera.model, model.task
        )
    return replace(
        _respell(key, camera, model),
        zones={name: _respell(f"{key}.zones.{name}", zone, model) for name, zone in camera.zones.items()},
        lines={name: _respell(f"{key}.lines.{name}", line, model) for name, line in camera.lines.items()},
        refine={name: _respell(f"{key}.refine.{name}", step, model) for name, step in camera.refine.items()},
    )


def _respell(key: str, table: Filtered, model: Model) -> Filtered:
    """A filter that names no label of the model would stay silent for ever, so it is refused."""
    if table.labels is None or not model.labels:
        return table
    exact = set(model.labels.values())
    loose = {_loosely(label): label for label in exact}
    labels = []
    for label in table.labels:
        if label not in exact and _loosely(label) not in loose:
            raise InputError(f'{key}.labels: {model.path.name} has no label "{label}"{suggest(label, exact)}')
        labels.append(label if label in exact else loose[_loosely(label)])
    return replace(table, labels=tuple(dict.fromkeys(labels)))


def _loosely(label: str) -> str:
    return safe_level(label.strip()).casefold()
