"""Semantic segmentation: a class id, a score for each class, or one foreground score, at each pixel."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from edgesight import limits
from edgesight.cameras.frame import cut
from edgesight.models.labels import is_background
from edgesight.models.model import Family, Model, ModelInfo, OutputLayout
from edgesight.models.operators import Origin
from edgesight.values.geometry import WHOLE, Box, Polygon, area, box_from, clip_box, clip_point, point_from
from edgesight.values.results import Segment
from edgesight.values.tensors import Array, TensorSpec

MIN_AREA = 0.001
MAX_SEGMENTS = 64
MAX_POLYGONS = 32
TOLERANCE_PIXELS = 0.75

# In input pixels for each of the output's. With no softmax and no labels, a map outside these is refused.
MIN_STRIDE, MAX_STRIDE = 0.9, 1.9
MIN_GRID_STRIDE = 7.0
MIN_LOGIT = 1.1  # a segmenter's largest, on any picture
MIN_LIKENESS = 0.7
ROUNDING = 0.01
PICTURE = "a model that gives a picture, such as an enhancer or an upscaler"
HEATMAPS = "a model that gives heatmaps, as of keypoints or centres"
_PICTURE_ORIGINS = (Origin.SIGMOID, Origin.ARITHMETIC, Origin.FEATURE)


def is_map(info: ModelInfo, rows: int, columns: int) -> bool:
    """Whether a grid has the proportions of the model's input."""
    width, height = info.input_size
    return min(rows, columns) > 1 and abs(rows * width / height - columns) <= 1.5


def _recognise(info: ModelInfo) -> OutputLayout | None:
    if len(info.shape) not in (2, 3):
        return None
    channels_first, (rows, columns, planes) = _as_map(info)
    spec = info.structure.outputs[0]
    fits = is_map(info, rows, columns) and describe_other(info) is None
    if len(info.shape) == 2:
        fits = fits and (spec.holds_integers or (columns, rows) == info.input_size)
    confirmed = spec.holds_integers or info.origins[0].flat[0] == Origin.SOFTMAX or planes == info.label_count
    count = planes if planes > 1 else 2 if info.label_count == 1 else None  # one label names the foreground
    return OutputLayout(count, fits, confirmed=confirmed, has_background=True, transposed=channels_first)


def _as_map(info: ModelInfo) -> tuple[bool, tuple[int, ...]]:
    """Whether the planes come first, and the rows, columns and planes."""
    shape = (*info.shape, 1)[:3]
    channels_first = is_map(info, *shape[1:]) and not is_map(info, *shape[:2])
    return channels_first, (*shape[1:], shape[0]) if channels_first else shape


def describe_other(info: ModelInfo) -> str | None:
    """What a model with one map for an output seems to be, if not a segmenter."""
    if len(info.shape) not in (2, 3):
        return None
    _, (rows, columns, planes) = _as_map(info)
    origin, stride = Origin(info.origins[0].flat[0]), info.input_size[0] / columns
    is_named = planes == info.label_count or (planes == 1 and info.label_count is not None)
    is_class_map = origin is Origin.SOFTMAX or (planes == 1 and info.structure.outputs[0].holds_integers)
    if is_named or is_class_map or not is_map(info, rows, columns):
        return None
    if stride < MIN_STRIDE or (planes == 3 and stride < MAX_STRIDE and origin in _PICTURE_ORIGINS):
        return PICTURE
    if planes == 1 and origin is Origin.FEATURE:
        return "a depth or density map, whose values are no classes"
    return _describe_planes(planes, origin, stride)


def _describe_planes(planes: int, origin: Origin, stride: float) -> str | None:
    if origin is Origin.FEATURE and stride >= MAX_STRIDE:
        return "a backbone, which gives a feature map and no classes"
    if stride >= MIN_GRID_STRIDE and planes >= 5:
        return "a detector with a raw grid, such as YOLOv2 or YOLO-LC, whose anchors are not in the file"
    if stride >= MAX_STRIDE or (planes > 1 and origin is Origin.SIGMOID):
        return HEATMAPS
    return None


def _find_fault(model: Model, outputs: Sequence[Array], rgb: Array) -> str | None:
    spec = model.outputs[0]
    if model.layout.confirmed or spec.holds_integers:
        return None
    values = np.nan_to_num(spec.dequantise(outputs[0][0]))
    planes = np.atleast_3d(values.transpose(1, 2, 0) if model.transposed else values)
    if planes.shape[2] == 1:
        is_ids = (planes == planes.round()).all()
        is_depth = planes.min() >= 0 and planes.max() > 1 + ROUNDING and not is_ids
        return "its values are all positive, and pass 1, as a depth map's do" if is_depth else None
    if planes.shape[2] == 3 and rgb.min() < rgb.max() and _follows(planes, rgb):
        return f"its output follows the picture's colours, so it seems to be {PICTURE}"
    sum_to_one = np.abs(planes.sum(axis=2) - 1).max() < 10 * ROUNDING
    if planes.shape[2] > 3 and planes.any() and np.abs(planes).max() < MIN_LOGIT and not sum_to_one:
        return f"its values are neither probabilities nor logits, so it seems to be {HEATMAPS}"
    return None


def _follows(planes: Array, rgb: Array) -> bool:
    """Whether each plane rises and falls with one of the picture's colours, or with its brightness."""
    colours = cv2.resize(rgb, planes.shape[1::-1]).reshape(-1, 3).T
    likeness = np.corrcoef([*planes.reshape(-1, 3).T, *colours, colours.mean(axis=0)])[:3, 3:]
    return bool((likeness.max(axis=1) > MIN_LIKENESS).all())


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
    if model.outputs[0].holds_integers:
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
    return Segment(label, class_id, share, clip_box(box_from(window, box)), polygons_of(filled, window))


def polygons_of(filled: Array, window: Box) -> tuple[Polygon, ...]:
    """The outer edges in a uint8 mask that covers `window` of the picture, the largest first."""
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
    name="segmentation",
    task="segmentation",
    recognise=_recognise,
    decode=_decode,
    find_fault=_find_fault,
    condense=_condense,
)
