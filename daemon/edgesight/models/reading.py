"""From a model's settings to its `Model`s: one for the CPU, and its twin for an Edge TPU."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args

from edgesight import limits
from edgesight.config.schema import ModelConfig, Task
from edgesight.errors import InputError
from edgesight.files import read_limited, read_text
from edgesight.models.catalogue import catalogue_files, export_advice, known_labels
from edgesight.models.decoders import FAMILIES, recognise
from edgesight.models.file import ModelFile
from edgesight.models.labels import parse_labels, without_unused
from edgesight.models.metadata import Metadata, read_metadata
from edgesight.models.model import Family, Model, ModelInfo, ModelVariants, OutputLayout
from edgesight.models.preprocess import normalisation, picture_layout, pixel_format
from edgesight.models.structure import (
    EDGETPU_OP,
    SSD_OP,
    Structure,
    UnreadableModel,
    is_tflite,
    read_structure,
)

log = logging.getLogger(__name__)


DEFAULTS = ModelConfig()


_warn_once = functools.lru_cache(maxsize=64)(log.warning)


EDGETPU_SUFFIX = "_edgetpu"


def read_model(
    path: Path, settings: ModelConfig = DEFAULTS, fetch: Callable[[], Path | None] | None = None
) -> Model:
    """Read one .tflite with no runtime. Raises InputError with the cause. `fetch` is as for `ModelFile`."""
    if (advice := export_advice(path.name)) and not _starts_as_tflite(path):
        raise InputError(f"{path}: it is {advice}")
    content = read_limited(path, limits.MODEL_BYTES)
    try:
        structure = read_structure(content)
        metadata = read_metadata(content, structure.metadata)
    except UnreadableModel as error:
        raise InputError(f"{path}: {error}") from None
    family, layout = _recognise(path, structure, metadata, settings)
    file = ModelFile(path, content, fetch)
    model = Model(
        path=path,
        digest=file.digest,
        file=file,
        input=structure.inputs[0],
        outputs=structure.outputs,
        custom_ops=structure.custom_ops,
        op_count=structure.op_count,
        pixels=pixel_format(structure.inputs[0], family, metadata, settings),
        family=family,
        output_order=layout.output_order,
        transposed=layout.transposed,
        labels=_given_labels(settings, family, layout)
        or without_unused(metadata.labels)
        or known_labels(content),
    )
    for warning in filter(None, [layout.warning, *_assumptions(model, metadata, settings)]):
        _warn_once(f"{path}: {warning}")
    return model


def _starts_as_tflite(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return is_tflite(file.read(8))
    return False


def _recognise(
    path: Path, structure: Structure, metadata: Metadata, settings: ModelConfig
) -> tuple[Family, OutputLayout]:
    asked = settings.task or settings.decoder
    task, decoder = (settings.task, settings.decoder) if asked else (metadata.task, metadata.decoder)
    try:
        return recognise(ModelInfo(structure, metadata, picture_layout(structure.inputs).size), task, decoder)
    except UnreadableModel as error:
        raise InputError(_explain(path, structure, str(error))) from None


def _explain(path: Path, structure: Structure, cause: str) -> str:
    if strange := sorted(structure.custom_ops - {EDGETPU_OP, SSD_OP}):
        cause = f"it needs the custom op {', '.join(strange)}, and {cause}"
    return "\n".join(
        [
            f"{path}: {cause}",
            *(f"  input   {spec}" for spec in structure.inputs),
            *(f"  output  {spec}" for spec in structure.outputs),
            "If it takes a picture, these keys of its [models] table (or flags) may settle it:",
            f"  task = {' | '.join(get_args(Task))}",
            f"  decoder = {' | '.join(FAMILIES)}",
            "  resize, mean and std",
        ]
    )


def _given_labels(settings: ModelConfig, family: Family, layout: OutputLayout) -> dict[int, str]:
    if settings.labels_file is None:
        return {}
    text = read_text(settings.labels_file, limits.LABEL_BYTES)
    # In a class map, the background is a class like the others.
    counts_background = family.task == "segmentation"
    return parse_labels(text, layout.class_count, str(settings.labels_file), counts_background)


def _assumptions(model: Model, metadata: Metadata, settings: ModelConfig) -> Iterator[str]:
    if not (settings.mean or settings.std or normalisation(model.input, model.family, metadata)):
        yield "it doesn't say how to scale pixels; assuming -1 to 1 (set mean and std to be sure)"
    if not model.labels and model.task != "pose":
        yield "it holds no labels, so classes go by number (set labels_file, or --labels)"


def open_variants(settings: ModelConfig, *, download: bool = True) -> ModelVariants:
    """With `download` off, a catalogue model that isn't here yet raises Unavailable."""
    cpu_path, edgetpu_path = settings.path, settings.edgetpu_path
    fetchers: dict[Path | None, Callable[[], Path | None]] = {}
    if settings.name or not (cpu_path or edgetpu_path):
        cpu_path, listed_twin = catalogue_files(settings, download=download)
        fetchers[cpu_path] = lambda: catalogue_files(settings)[0]
        fetchers[listed_twin] = lambda: catalogue_files(settings)[1]
        edgetpu_path = edgetpu_path or listed_twin
    paths = filter(None, dict.fromkeys([cpu_path, edgetpu_path]))
    models = [read_model(path, settings, fetchers.get(path)) for path in paths]
    if edgetpu_path and not models[-1].needs_edgetpu:
        raise InputError(f"{edgetpu_path}: edgetpu_path needs a model that is compiled for the Edge TPU")
    if len(models) == 1 and (twin := _twin_beside(models[0], settings)):
        models.append(twin)
    # The Edge TPU compiler can drop the packed labels.
    labels = models[0].labels or models[-1].labels
    by_kind = {model.needs_edgetpu: replace(model, labels=labels) for model in models}
    return ModelVariants(cpu=by_kind.get(False), edgetpu=by_kind.get(True))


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
