"""Finding the files of a configured model: the one for the CPU, and its twin for an Edge TPU."""

import logging
from dataclasses import replace
from pathlib import Path

from edgesight import downloads
from edgesight.config.schema import ModelConfig
from edgesight.errors import InputError, Unavailable
from edgesight.models.catalogue import CATALOGUE, DEFAULT_DETECTOR
from edgesight.models.model import Model, Twins
from edgesight.models.reading import read_model

log = logging.getLogger(__name__)

EDGETPU_SUFFIX = "_edgetpu"


def open_twins(settings: ModelConfig, *, download: bool = True) -> Twins:
    """With `download` off, a catalogue model that isn't here yet raises Unavailable."""
    cpu_path, edgetpu_path = settings.path, settings.edgetpu_path
    if settings.name or not (cpu_path or edgetpu_path):
        cpu_path, listed_twin = catalogue_files(settings, download=download)
        edgetpu_path = edgetpu_path or listed_twin
    models = [read_model(path, settings) for path in dict.fromkeys([cpu_path, edgetpu_path]) if path]
    if edgetpu_path and not models[-1].needs_edgetpu:
        raise InputError(f"{edgetpu_path}: edgetpu_path needs a model that is compiled for the Edge TPU")
    if len(models) == 1 and (twin := _twin_beside(models[0], settings)):
        models.append(twin)
    # The Edge TPU compiler can drop the packed labels.
    labels = models[0].labels or models[-1].labels
    by_kind = {model.needs_edgetpu: replace(model, labels=labels) for model in models}
    return Twins(cpu=by_kind.get(False), edgetpu=by_kind.get(True))


def twin_path(model: Model) -> Path:
    """Where the twin would be, by the Edge TPU compiler's naming."""
    stem = model.path.stem
    twin_stem = stem.removesuffix(EDGETPU_SUFFIX) if model.needs_edgetpu else stem + EDGETPU_SUFFIX
    return model.path.with_stem(twin_stem or stem)


def _twin_beside(model: Model, settings: ModelConfig) -> Model | None:
    path = twin_path(model)
    if path == model.path or not path.is_file():
        return None
    try:
        twin = read_model(path, settings)
    except InputError as error:
        log.warning("passing over the twin of %s: %s", model.path.name, error)
        return None
    return twin if twin.needs_edgetpu != model.needs_edgetpu else None


def catalogue_files(settings: ModelConfig, *, download: bool = True) -> tuple[Path, Path | None]:
    """The CPU file of a named model, and its Edge TPU twin if there is one to be had."""
    name = settings.name or DEFAULT_DETECTOR
    entry = CATALOGUE[name]
    absent = Unavailable(f"{name} is not here yet; `edgesight models fetch {name}` gets it")
    if entry.cpu is None:
        from edgesight.graph.networks import checkpoints

        if not (download or checkpoints.is_built(name, settings.checkpoint)):
            raise absent
        return checkpoints.build(name, settings.checkpoint), None
    if not (cpu := downloads.fetch(entry.cpu) if download else downloads.find(entry.cpu)):
        raise absent
    if entry.edgetpu is None:
        return cpu, None
    try:
        return cpu, downloads.fetch(entry.edgetpu) if download else downloads.find(entry.edgetpu)
    except Unavailable:
        log.info(
            "%s runs without its Edge TPU twin, %s, which can't be downloaded now", name, entry.edgetpu.name
        )
        return cpu, None
