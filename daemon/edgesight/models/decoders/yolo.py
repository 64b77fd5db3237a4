"""YOLOv5, YOLOv8 and 11, and YOLO exports with built-in non-maximum suppression."""

from collections.abc import Sequence

import numpy as np

from edgesight.geometry import Box
from edgesight.models.decoders.boxes import rows_of, suppress, to_detections
from edgesight.models.model import Model
from edgesight.results import Detection
from edgesight.tensors import Array

MAX_FRACTION = 3.0  # an unclipped box can overhang the input, but not by this much


def decode_v5(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    """A row is a box's centre and size, its objectness, and a score for each class."""
    spec = model.outputs[0]
    stored = outputs[0][0].T if model.transposed else outputs[0][0]
    rows = spec.dequantise(stored[stored[:, 4] >= spec.stored_level(threshold)])
    return _from_centres(model, rows[:, :4], *_best(rows[:, 5:] * rows[:, 4:5]), window, threshold)


def decode_v8(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    """A column is a box's centre and size, and a score for each class."""
    spec = model.outputs[0]
    stored = outputs[0][0].T if model.transposed else outputs[0][0]
    rows = spec.dequantise(stored[:, stored[4:].max(axis=0) >= spec.stored_level(threshold)]).T
    return _from_centres(model, rows[:, :4], *_best(rows[:, 4:]), window, threshold)


def decode_nms(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    """A row is a box's corners, its score and its class. Rows of zeros pad the list."""
    spec, stored = model.outputs[0], outputs[0][0]
    rows = spec.dequantise(stored[stored[:, 4] >= spec.stored_level(threshold)])
    return to_detections(model, rows_of(_as_fractions(model, rows[:, :4]), rows[:, 4], rows[:, 5]), window)


def decode_best(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    """What a GPU sends down of v5 or v8. A row is a box's centre and size, its best score and that class."""
    rows = outputs[0][0]
    return _from_centres(model, rows[:, :4], rows[:, 4], rows[:, 5].astype(int), window, threshold)


def _best(class_scores: Array) -> tuple[Array, Array]:
    return class_scores.max(axis=1), class_scores.argmax(axis=1)


def _from_centres(
    model: Model, boxes: Array, scores: Array, class_ids: Array, window: Box, threshold: float
) -> list[Detection]:
    sound = (scores >= threshold) & np.isfinite(boxes).all(axis=1)
    boxes, scores, class_ids = _as_fractions(model, boxes[sound]), scores[sound], class_ids[sound]
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    kept = suppress(corners, scores, class_ids)
    return to_detections(model, rows_of(corners[kept], scores[kept], class_ids[kept]), window)


def _as_fractions(model: Model, boxes: Array) -> Array:
    """Some exports give pixels and some fractions, and the file doesn't say which."""
    return boxes / (model.pixels.size * 2) if (boxes > MAX_FRACTION).any() else boxes
