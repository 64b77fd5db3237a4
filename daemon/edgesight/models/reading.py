"""From a model's settings to its `Model`s: one for the CPU, and its twin for an Edge TPU."""

import functools
import logging
import operator
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path
from typing import Any, get_args

import numpy as np

from edgesight import limits
from edgesight.config.schema import ModelConfig, Task
from edgesight.errors import InputError
from edgesight.models.archive import ZippedModel, is_zip, read_zipped_model
from edgesight.models.catalogue import catalogue_files, entry_of
from edgesight.models.decoders import FAMILIES, UnknownOutputs, recognise
from edgesight.models.decoders.user_file import in_order_of, read_decoder_file
from edgesight.models.exports import advice_by_content, export_advice
from edgesight.models.file import ModelFile
from edgesight.models.formats import describe, describe_tflite, format_of
from edgesight.models.labels import LabelFile, without_unused
from edgesight.models.metadata import Metadata
from edgesight.models.model import (
    MINUS_ONE_TO_ONE,
    Description,
    Model,
    ModelInfo,
    ModelVariants,
    OutputLayout,
)
from edgesight.models.operators import Origin
from edgesight.models.preprocess import describe_scaling, picture_layout, pixel_format
from edgesight.models.structure import (
    EDGETPU_OP,
    Structure,
    UnreadableModel,
    read_structure,
)
from edgesight.plumbing.files import read_limited, read_text
from edgesight.values.opcodes import SSD_OP
from edgesight.values.tensors import TensorSpec

log = logging.getLogger(__name__)

DEFAULTS = ModelConfig()
EDGETPU_SUFFIX = "_edgetpu"
TWIN_FORMATS = {"tflite", "edgetpu"}  # one model can be here in both
TEACHABLE_MACHINE_MODEL = "model_unquant.tflite"  # the float one in its zip, which states no scaling
NO_LABELS = "it holds no labels, so classes go by number (set labels_file, or --labels)"

warn_once = functools.lru_cache(maxsize=64)(log.warning)


def read_model(
    path: Path,
    settings: ModelConfig = DEFAULTS,
    fetch: Callable[[], Path | None] | None = None,
    stated_decoder: str | None = None,
) -> Model:
    """Read one model file, or a zip that holds one. Raises InputError with the cause.

    `fetch` is as for `ModelFile`. `stated_decoder` counts as if the file's own notes named it.
    """
    if (advice := export_advice(path.name)) and not _starts_as_model(path):
        raise InputError(f"{path}: it is {advice}")
    try:
        described, zipped = _describe_file(path)
    except UnreadableModel as error:
        raise InputError(f"{path}: {error}") from None
    content, structure, metadata = described[:3]
    metadata = replace(metadata, decoder=stated_decoder or metadata.decoder)
    described = described._replace(metadata=metadata)
    entry, label_file = entry_of(content), _label_file(path, settings, zipped)
    label_count = label_file.count if label_file else len(metadata.labels) or None
    asked = settings if settings.task or settings.decoder else metadata
    try:
        info = _model_info(described, label_count)
        if settings.decoder_file:
            family, layout = read_decoder_file(settings.decoder_file, info)
        else:
            family, layout = recognise(info, asked.task, asked.decoder)
    except UnreadableModel as error:
        raise InputError(_explain(path, structure, error)) from None
    if metadata.decoder == family.name:
        layout = replace(family.recognise(info) or layout, sure=True, confirmed=True)
    if layout.fault:
        raise InputError(f"{path}: {layout.fault}")
    if label_file:
        labels = label_file.by_class(
            layout.class_count, has_background=layout.has_background, coco_classes=layout.coco_classes
        )
    elif settings.find:
        labels = dict(enumerate(settings.find))
    else:
        labels = _packed_labels(path, metadata, layout) or (entry and entry.labels) or layout.labels
    pixels, scaling_source = pixel_format(described, family, settings, is_guess=layout.guesses_scaling)
    file = ModelFile(path, content, fetch)
    model = Model(
        path=path,
        digest=file.digest,
        file=file,
        format=structure.format,
        is_dynamic=structure.is_dynamic,
        constants=structure.constants,
        input=structure.inputs[0],
        outputs=structure.outputs,
        custom_ops=structure.custom_ops,
        op_count=structure.op_count,
        pixels=pixels,
        scaling_source=scaling_source,
        family=family,
        layout=layout,
        labels=labels,
        calibration=metadata.calibration,
        needs_calibration=metadata.calibration_file is not None,
        needs_trial=settings.trial
        and not ((entry or settings.find) and scaling_source != "config" and asked is metadata),
    )
    model = replace(model, warnings=tuple(_assumptions(model)))
    for warning in model.warnings:
        warn_once(f"{path}: {warning}")
    return model


def count_classes(content: bytes, label_count: int, task: Any, decoder: str | None) -> int | None:
    """The classes of a .tflite as it would be read with that many labels. None if it doesn't show."""
    with suppress(UnreadableModel):
        structure = read_structure(content)
        with suppress(UnreadableModel):
            info = _model_info(describe_tflite(content, structure, Metadata()), label_count)
            _, layout = recognise(info, task, decoder)
            return label_count if layout.takes_labels(label_count) else layout.class_count
        match structure.outputs:
            case [TensorSpec(shape=(1, count))] if count > 1:
                return count
    return None


def _starts_as_model(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return format_of(file.read(64)) is not None
    return False


def _describe_file(path: Path) -> tuple[Description, ZippedModel | None]:
    content = read_limited(path, limits.MODEL_BYTES)
    if advice := advice_by_content(content):
        raise UnreadableModel(f"whatever its name, it is {advice}")
    if not is_zip(content):
        return describe(content, path), None
    zipped = read_zipped_model(content)
    described = describe(zipped.content, path)
    if zipped.name == TEACHABLE_MACHINE_MODEL and not described.metadata.mean:
        scaled = replace(described.metadata, **MINUS_ONE_TO_ONE._asdict())
        described = described._replace(metadata=scaled)
    return described, zipped


def _label_file(path: Path, settings: ModelConfig, zipped: ZippedModel | None) -> LabelFile | None:
    if settings.labels_file:
        return LabelFile(read_text(settings.labels_file, limits.LABEL_BYTES), str(settings.labels_file))
    return LabelFile(zipped.labels, f"{path}: labels.txt") if zipped and zipped.labels else None


def _packed_labels(path: Path, metadata: Metadata, layout: OutputLayout) -> dict[int, str]:
    """The model's own labels. Raises InputError unless there is one for each class."""
    count = len(metadata.labels)
    if not layout.takes_labels(count):  # blank lines at the end may be no labels at all
        count = len(list(dropwhile(operator.not_, reversed(metadata.labels.values()))))
    if count and not layout.takes_labels(count):
        raise InputError(
            f"{path}: it holds {count} labels for {layout.class_count} classes; "
            "give the right ones in labels_file, or --labels"
        )
    is_short = layout.has_background and count + 1 == layout.class_count
    return without_unused({class_id + is_short: name for class_id, name in metadata.labels.items()})


def _model_info(described: Description, label_count: int | None) -> ModelInfo:
    structure = described.structure
    outputs, size = structure.outputs, picture_layout(structure.inputs).size
    origins = described.origins or [np.array(Origin.UNKNOWN, np.uint8)] * len(outputs)
    origins = [np.broadcast_to(each, spec.shape) for each, spec in zip(origins, outputs, strict=True)]
    last_ops = described.last_ops or [""] * len(outputs)
    return ModelInfo(structure, described.metadata, size, origins, last_ops, label_count)


def _explain(path: Path, structure: Structure, error: UnreadableModel) -> str:
    cause = str(error)
    if strange := sorted(structure.custom_ops - {EDGETPU_OP, SSD_OP}):
        cause = f"it needs the custom op {', '.join(strange)}, and {cause}"
    keys = [
        "If it is of a supported family, these keys of its [models] table (or flags) may settle it:",
        f"  task = {' | '.join(get_args(Task))}",
        f"  decoder = {' | '.join(FAMILIES)}",
        "For any other detector, decoder may be a .py file of your own: see docs/models.md",
    ]
    return "\n".join(
        [
            f"{path}: {cause}",
            *(f"  input   {spec}" for spec in structure.inputs),
            *(f"  output  {spec}" for spec in structure.outputs),
            *(keys if isinstance(error, UnknownOutputs) else ()),
        ]
    )


def _assumptions(model: Model) -> Iterator[str]:
    if model.layout.warning:
        yield model.layout.warning
    if model.scaling_source == "guess":
        yield (
            f"it doesn't say how to scale pixels, so {describe_scaling(model.pixels)} is a guess; "
            f"`edgesight inspect {shlex.quote(str(model.path))} --try PICTURE` shows the keys that settle it"
        )
    if not model.labels and model.task != "pose":
        yield NO_LABELS


def open_variants(settings: ModelConfig, *, download: bool = True) -> ModelVariants:
    """Read a model and its twin. With `download` off, one that isn't here yet raises Unavailable."""
    cpu_path, edgetpu_path = settings.path, settings.edgetpu_path
    fetchers: dict[Path | None, Callable[[], Path | None]] = {}
    if settings.name:
        cpu_path, listed_twin = catalogue_files(settings, download=download)
        fetchers[cpu_path] = lambda: catalogue_files(settings)[0]
        fetchers[listed_twin] = lambda: catalogue_files(settings)[1]
        edgetpu_path = edgetpu_path or listed_twin
    paths = filter(None, dict.fromkeys([cpu_path, edgetpu_path]))
    models = [read_model(path, settings, fetchers.get(path)) for path in paths]
    if edgetpu_path and not models[-1].needs_edgetpu:
        raise InputError(f"{edgetpu_path}: edgetpu_path needs a model that is compiled for the Edge TPU")
    if len(models) > 1 and models[0].format not in TWIN_FORMATS:
        raise InputError(f"{cpu_path}: with edgetpu_path, path needs the .tflite that it was compiled from")
    if len(models) == 1 and (twin := _twin_beside(models[0], settings)):
        models.append(twin)
    models = [_read_as_its_twin(model, models, settings) for model in models]
    # The Edge TPU compiler can drop the packed labels and calibration.
    labels = models[0].labels or models[-1].labels
    calibration = models[0].calibration or models[-1].calibration
    if models[0].needs_calibration and not calibration:
        raise InputError(
            f"{models[0].path}: compiling has dropped its score calibration; "
            f"put the file that it was compiled from at {twin_path(models[0])}"
        )
    models = [replace(model, calibration=calibration) for model in models]
    by_format = {model.format: _with_labels(model, labels) for model in models}
    return ModelVariants(tuple(sorted(by_format.values(), key=lambda model: model.needs_edgetpu)))


def _read_as_its_twin(model: Model, models: list[Model], settings: ModelConfig) -> Model:
    """The Edge TPU compiler hides the last ops, so the CPU file tells the family better."""
    cpu = next((each for each in models if not each.needs_edgetpu), model)
    if settings.decoder_file:
        return in_order_of(cpu, model)
    shapes = [sorted(spec.shape for spec in each.outputs) for each in (cpu, model)]
    if not model.needs_edgetpu or cpu.decoder == model.decoder or shapes[0] != shapes[1]:
        return model
    return read_model(model.path, settings, stated_decoder=cpu.decoder)


def _with_labels(model: Model, labels: dict[int, str]) -> Model:
    warnings = tuple(each for each in model.warnings if not (labels and each == NO_LABELS))
    return replace(model, labels=labels, warnings=warnings)


def twin_path(model: Model) -> Path:
    """Where the twin would be, by the Edge TPU compiler's naming."""
    stem = model.path.stem
    twin_stem = stem.removesuffix(EDGETPU_SUFFIX) if model.needs_edgetpu else stem + EDGETPU_SUFFIX
    return model.path.with_stem(twin_stem or stem)


def _twin_beside(model: Model, settings: ModelConfig) -> Model | None:
    path = twin_path(model)
    if model.format not in TWIN_FORMATS or path == model.path or not path.is_file():
        return None
    try:
        twin = read_model(path, settings)
    except InputError as error:
        log.warning("passing over the twin of %s: %s", model.path.name, error)
        return None
    return twin if twin.needs_edgetpu != model.needs_edgetpu else None
