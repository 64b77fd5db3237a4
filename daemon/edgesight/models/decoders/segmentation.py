"""Semantic segmentation: a class id, a score for each class, or one foreground score, at each pixel."""

from collections.abc import Sequence

import cv2
import numpy as np

from edgesight import limits
from edgesight.cameras.frame import cut
from edgesight.geometry import WHOLE, Box, Polygon, area, box_from, clip_box, clip_point, point_from
from edgesight.models.labels import is_background
from edgesight.models.model import Model
from edgesight.models.recognition import holds_class_ids
from edgesight.results import Segment
from edgesight.tensors import Array

MIN_AREA = 0.001
MAX_SEGMENTS = 64


MAX_POLYGONS = 32
TOLERANCE_PIXELS = 0.75


def decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Segment]:
    classes = cut(class_map(model, outputs[0][0], threshold), _unpadded(window))
    areas = np.bincount(classes.ravel().clip(0, limits.CLASSES).astype(np.intp)) / classes.size
    if is_background(model.labels.get(0, "")):
        areas[0] = 0
    return [
        segment_from_mask(classes == class_id, model.label(class_id), class_id, clip_box(window))
        for class_id in np.argsort(-areas, kind="stable")[:MAX_SEGMENTS].tolist()
        if areas[class_id] >= MIN_AREA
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
