"""Classifiers: one score, or one logit, for each class."""

import math
from collections.abc import Sequence

import numpy as np

from edgesight.geometry import Box
from edgesight.models.model import Family, Model, ModelInfo, OutputLayout
from edgesight.results import Classification
from edgesight.tensors import Array

MAX_CLASSES = 100
ROUNDING = 0.01


def _recognise(info: ModelInfo) -> OutputLayout | None:
    if info.shape and math.prod(info.shape) == max(info.shape):
        return OutputLayout(max(info.shape), sure=info.shape[-1] == max(info.shape))
    return None


def _decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Classification]:
    scores = _probabilities(np.nan_to_num(model.outputs[0].dequantise(outputs[0]).ravel()))
    passing = np.flatnonzero((scores >= threshold) & (scores > 0))
    best = passing[np.argsort(-scores[passing], kind="stable")][:MAX_CLASSES].tolist()
    return [Classification(model.label(class_id), class_id, float(scores[class_id])) for class_id in best]


def _probabilities(values: Array) -> Array:
    if values.min() >= -ROUNDING and values.max() <= 1 + ROUNDING:
        return values.clip(0, 1)
    # A lone logit is set against zero, which makes the softmax a sigmoid.
    logits = np.append(values, 0) if len(values) == 1 else values
    weights = np.exp(logits.astype(np.float64) - logits.max())
    shares: Array = weights[: len(values)] / weights.sum()
    return shares


CLASSIFIER = Family(name="classifier", task="classification", recognise=_recognise, decode=_decode)
