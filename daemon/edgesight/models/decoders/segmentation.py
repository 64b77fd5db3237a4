"""Semantic segmentation: a class id, a score for each class, or one foreground score, at each pixel."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from edgesight import limits
from edgesight.cameras.frame import cut
from edgesight.geometry import WHOLE, Box, Polygon, area, box_from, clip_box, clip_point, point_from
from edgesight.models.labels import is_background
from edgesight.models.model import Family, Model, ModelInfo, OutputLayout
from edgesight.results import Segment
from edgesight.tensors import Array, TensorSpec

MIN_AREA = 0.001
MAX_SEGMENTS = 64


MAX_POLYGONS = 32
TOLERANCE_PIXELS = 0.75


def _recognise(info: ModelInfo) -> OutputLayout | None:
    shape, (width, height) = info.shape, info.input_size

    def is_map(rows: int, columns: int) -> bool:
        return min(rows, columns) > 1 and abs(rows * width / height - columns) <= 1.5

    if len(shape) == 2:
        sure = is_map(*shape) and (_holds_class_ids(info.structure.outputs[0]) or shape == (height, width))
        return OutputLayout(None, sure)
    if len(shape) != 3:
        return None
    channels_first = is_map(*shape[1:]) and not is_map(*shape[:2])
    planes = shape[0] if channels_first else shape[2]
    sure = channels_first or is_map(*shape[:2])
    return OutputLayout(planes if planes > 1 else None, sure, transposed=channels_first)


def _holds_class_ids(spec: TensorSpec) -> bool:
    return "int" in spec.dtype and not spec.scale


def _condense(model: Model) -> Model | None:
    shape = model.outputs[0].shape
    plane = shape[2:] if model.transposed else shape[1:3]
    is_smaller = math.prod(plane) < math.prod(shape)
    return replace(model, outputs=(TensorSpec("classes", (1, *plane), "int32"),)) if is_smaller else None


def _decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Segment]:
    classes = cut(_class_map(model, outputs[0][0], threshold), _unpadded(window))
    areas = np.bincount(classes.ravel().clip(0, limits.CLASSES).astype(np.intp)) / classes.size
    if is_background(model.labels.get(0, "")):
        areas[0] = 0
    return [
        segment_from_mask(classes == class_id, model.label(class_id), class_id, clip_box(window))
        for class_id in np.argsort(-areas, kind="stable")[:MAX_SEGMENTS].tolist()
        if areas[class_id] >= MIN_AREA
    ]


def _class_map(model: Model, stored: Array, threshold: float) -> Array:
    class_axis = 0 if model.transposed else 2
    if stored.ndim == 3 and stored.shape[class_axis] > 1:
        winners: Array = stored.argmax(class_axis)
        return winners
    plane = stored.squeeze(class_axis) if stored.ndim == 3 else stored
    if _holds_class_ids(model.outputs[0]):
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


def segment_from_mask(mask: Array, label: str, class_id: int, window: Box = WHOLE) -> Segment:
    """`mask` covers `window` of the picture. Polygons are outer edges, the largest first."""
    height, width = mask.shape
    filled = mask.astype(np.uint8)
    x, y, box_width, box_height = cv2.boundingRect(filled)
    box = (x / width, y / height, (x + box_width) / width, (y + box_height) / height)
    share = cv2.countNonZero(filled) / filled.size * area(window)
    return Segment(label, class_id, share, clip_box(box_from(window, box)), _polygons(filled, window))


def _polygons(filled: Array, window: Box) -> tuple[Polygon, ...]:
    # Contours pass through pixel centres. With a row and a column added, they trace the pixels' corners.
    padded = cv2.copyMakeBorder(filled, 0, 1, 0, 1, cv2.BORDER_CONSTANT, value=(0,))
    corners = cv2.dilate(padded, np.ones((2, 2), np.uint8))
    contours, _ = cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    largest = sorted(contours, key=cv2.contourArea, reverse=True)[:MAX_POLYGONS]
    outlines = [cv2.approxPolyDP(contour, TOLERANCE_PIXELS, closed=True)[:, 0] for contour in largest]
    return tuple(
        tuple(clip_point(point_from(window, (x, y))) for x, y in (outline / filled.shape[::-1]).tolist())
        for outline in outlines
        if len(outline) >= 3
    )


SEMANTIC = Family(
    name="segmentation", task="segmentation", recognise=_recognise, decode=_decode, condense=_condense
)
