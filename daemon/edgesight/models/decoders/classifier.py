"""Classifiers: one score, or one logit, for each class; or one sigmoid for the second of two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgesight.models.decoders.boxes import UNTOLD, softmax
from edgesight.models.model import Family, Model, ModelInfo, OutputLayout
from edgesight.models.operators import POOLS, SELECTION, Origin
from edgesight.values.geometry import Box
from edgesight.values.results import Classification
from edgesight.values.tensors import Array

MAX_CLASSES = 100
ROUNDING = 0.01
EMBEDDING_SIZES = frozenset({64, 128, 192, 256, 384, 512, 576, 768, 960, 1024, 1280, 1536, 2048})
LIST_WIDTHS = (6, 7)
FLAT_LIST = (
    "a detector with a flat list of boxes, whose columns each maker orders otherwise; export it without NMS, "
    "or for YOLO-NAS in the batch format"
)
MAY_BE_OTHER = (
    "it ends in neither a softmax nor a sigmoid, so its outputs are read as a classifier's logits; "
    "if it is an embedder or a regression, its classes mean nothing"
)


@dataclass(frozen=True, kw_only=True)
class _Layout(OutputLayout):
    logits: bool  # False: only the values can tell


def _recognise(info: ModelInfo) -> OutputLayout | None:
    if not info.shape or math.prod(info.shape) != max(info.shape):
        return None
    count, origin = max(info.shape), Origin(info.origins[0].flat[0])
    is_named = info.label_count is not None
    has_scores = origin in (Origin.SOFTMAX, Origin.SIGMOID) or info.structure.outputs[0].holds_probabilities
    is_doubtful = not (has_scores or is_named) and origin is not Origin.UNKNOWN
    return _Layout(
        2 if count == 1 and info.label_count == 2 else count,
        sure=(info.shape[-1] == count or info.shape == (count, 1, 1)) and describe_other(info) is None,
        confirmed=has_scores,
        warning=MAY_BE_OTHER if is_doubtful else None,
        logits=origin is Origin.LINEAR,
    )


def describe_other(info: ModelInfo) -> str | None:
    """What a model with one vector for an output seems to be, if not a classifier."""
    if not info.shape or (count := math.prod(info.shape)) != max(info.shape):
        return None
    origin, spec = Origin(info.origins[0].flat[0]), info.structure.outputs[0]
    if (
        count in LIST_WIDTHS
        and info.last_ops[0] in ("CONCATENATION", SELECTION)
        and origin in UNTOLD
        and info.structure.format == "onnx"
    ):
        return FLAT_LIST  # as it is for a picture with one object, or none
    has_own_labels = info.label_count in ((1, 2) if count == 1 else (count - 1, count, count + 1))
    if origin in (Origin.SOFTMAX, Origin.SIGMOID) or spec.holds_probabilities or has_own_labels:
        return None
    if count == 1 and origin in (Origin.LINEAR, Origin.FEATURE):
        return "a regression, which gives one number and no classes"
    is_pooled = info.last_ops[0] in POOLS and origin is not Origin.UNKNOWN
    # Converters drop a ReLU that the quantisation's range already enforces.
    is_rectified = origin is Origin.FEATURE or (is_pooled and bool(spec.scale) and spec.real_range[0] == 0)
    if is_rectified or count in EMBEDDING_SIZES:
        return f"an embedder, which gives {count} features and no classes: a base for teaching a classifier"
    return None


def _decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Classification]:
    layout = model.layout
    assert isinstance(layout, _Layout)
    values = np.nan_to_num(model.outputs[0].dequantise(outputs[0]).ravel())
    if model.calibration:
        scores = model.calibration.apply(values, np.arange(len(values)))
    else:
        scores = _probabilities(values, layout.logits)
    if len(scores) == 1 and layout.class_count == 2:
        scores = np.append(1 - scores, scores)
    passing = np.flatnonzero((scores >= threshold) & (scores > 0))
    best = passing[np.argsort(-scores[passing], kind="stable")][:MAX_CLASSES].tolist()
    return [Classification(model.label(class_id), class_id, float(scores[class_id])) for class_id in best]


def _probabilities(values: Array, logits: bool) -> Array:
    in_range = values.min() >= -ROUNDING and values.max() <= 1 + ROUNDING
    if in_range and (not logits or (len(values) > 1 and abs(values.sum() - 1) <= ROUNDING)):
        return values.clip(0, 1)
    # A lone logit is set against zero, which makes the softmax a sigmoid.
    padded = np.append(values, 0) if len(values) == 1 else values
    return softmax(padded.astype(np.float64))[: len(values)]


CLASSIFIER = Family(name="classifier", task="classification", recognise=_recognise, decode=_decode)
