"""Semantic segmentation: a class id, a score for each class, or one foreground score, at each pixel."""

from collections.abc import Sequence

import numpy as np

from edgesight import limits
from edgesight.cameras.frame import cut
from edgesight.geometry import Box, clip_box
from edgesight.models.labels import is_background
from edgesight.models.model import Model
from edgesight.models.recognition import holds_class_ids
from edgesight.results import Segment
from edgesight.tensors import Array
from edgesight.vision.outlines import segment_from_mask

SMALLEST_AREA = 0.001
MOST_SEGMENTS = 64


def decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Segment]:
    classes = cut(class_map(model, outputs[0][0], threshold), _unpadded(window))
    areas = np.bincount(classes.ravel().clip(0, limits.CLASSES).astype(np.intp)) / classes.size
    if is_background(model.labels.get(0, "")):
        areas[0] = 0
    return [
        segment_from_mask(classes == class_id, model.label(class_id), class_id, clip_box(window))
        for class_id in np.argsort(-areas, kind="stable")[:MOST_SEGMENTS].tolist()
        if areas[class_id] >= SMALLEST_AREA
    ]


def class_map(model: Model, stored: Array, threshold: float) -> Array:
    class_axis = 0 if model.transposed else 2
    if stored.ndim == 3 and stored.shape[class_axis] > 1:
        winners: Array = stored.argmax(class_axis)
        return winners
    plane = stored.squeeze(class_axis) if stored.ndim == 3 else stored
    if holds_class_ids(model.outputs[0]):
        return plane
    values = np.nan_to_num(model.outputs[0].dequantise(plane))
    if values.min() >= 0 and (values == values.round()).all():
        return values.clip(max=limits.CLASSES).astype(np.intp)
    are_logits = values.min() < 0 or values.max() > 1
    foreground: Array = (0.5 + np.tanh(values / 2) / 2 if are_logits else values) >= threshold
    return foreground.astype(np.uint8)


def _unpadded(window: Box) -> Box:
    """The part of the input that shows the picture, and not a letterbox's bars."""
    x0, y0, x1, y1 = window
    return clip_box((-x0 / (x1 - x0), -y0 / (y1 - y0), (1 - x0) / (x1 - x0), (1 - y0) / (y1 - y0)))
