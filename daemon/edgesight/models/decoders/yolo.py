"""YOLOv5, YOLOv8 and 11, and YOLO exports with built-in non-maximum suppression."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from edgesight.geometry import Box, Size
from edgesight.models.model import ZERO_TO_ONE, Family, Model, ModelInfo, OutputLayout
from edgesight.results import Detection
from edgesight.tensors import Array, TensorSpec

STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
NMS_IOU = 0.5
MAX_CANDIDATES = 2000
MAX_NMS_ROWS = 1000
MAX_FRACTION = 3.0  # an unclipped box can overhang the input, but not by this much
MAX_SCORE_STEP = 0.1


def _recognise_v5(info: ModelInfo) -> OutputLayout | None:
    """Usually three rows for each cell of the grids, and 5 + classes columns."""
    if len(info.shape) != 2:
        return None
    rows = {3 * count for count in _grid_cells(info.input_size)}
    transposed = info.shape[1] in rows and info.shape[0] not in rows
    anchors, features = info.shape[::-1] if transposed else info.shape
    sure = anchors in rows or (features > 6 and features - 5 == len(info.metadata.labels))
    layout = OutputLayout(features - 5, sure, transposed=transposed, warning=_coarse_scores(info))
    return layout if features > 5 else None


def _recognise_v8(info: ModelInfo) -> OutputLayout | None:
    """Usually 4 + classes rows, and a column for each cell of the grids."""
    if len(info.shape) != 2:
        return None
    cells = _grid_cells(info.input_size)
    transposed = info.shape[0] in cells and info.shape[1] not in cells
    features, anchors = info.shape[::-1] if transposed else info.shape
    named = features - 4 == len(info.metadata.labels)
    # YOLOX has the same cells, transposed, with an objectness column and boxes that are not yet decoded.
    sure = named or (features == 84 if transposed else anchors in cells or features == 84 < anchors)
    layout = OutputLayout(features - 4, sure, transposed=transposed, warning=_coarse_scores(info))
    return layout if features > 4 else None


def _recognise_nms(info: ModelInfo) -> OutputLayout | None:
    if len(info.shape) != 2 or info.shape[1] != 6:
        return None
    return OutputLayout(None, info.shape[0] <= MAX_NMS_ROWS, warning=_coarse_scores(info))


def _grid_cells(size: Size) -> set[int]:
    width, height = size
    return {sum(math.ceil(width / s) * math.ceil(height / s) for s in strides) for strides in STRIDES}


def _coarse_scores(info: ModelInfo) -> str | None:
    if (step := info.structure.outputs[0].scale) <= MAX_SCORE_STEP:
        return None
    return (
        f"its scores share a quantisation step of {step:.2g} with its boxes in pixels, so they are "
        "all but lost; export the model again, with normalised boxes"
    )


def _decode_v5(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    """A row is a box's centre and size, its objectness, and a score for each class."""
    spec = model.outputs[0]
    stored = outputs[0][0].T if model.transposed else outputs[0][0]
    rows = spec.dequantise(stored[stored[:, 4] >= spec.stored_level(threshold)])
    return from_centres(model, rows[:, :4], *_best(rows[:, 5:] * rows[:, 4:5]), window, threshold)


def _decode_v8(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    """A column is a box's centre and size, and a score for each class."""
    spec = model.outputs[0]
    stored = outputs[0][0].T if model.transposed else outputs[0][0]
    rows = spec.dequantise(stored[:, stored[4:].max(axis=0) >= spec.stored_level(threshold)]).T
    return from_centres(model, rows[:, :4], *_best(rows[:, 4:]), window, threshold)


def _decode_nms(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    """A row is a box's corners, its score and its class. Rows of zeros pad the list."""
    spec, stored = model.outputs[0], outputs[0][0]
    rows = spec.dequantise(stored[stored[:, 4] >= spec.stored_level(threshold)])
    return _from_corners(model, _as_fractions(model, rows[:, :4]), rows[:, 4], rows[:, 5], window)


def _decode_best(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    """What a GPU returns of v5 or v8. A row is a box's centre and size, its best score and that class."""
    rows = outputs[0][0]
    return from_centres(model, rows[:, :4], rows[:, 4], rows[:, 5].astype(int), window, threshold)


def _condense(model: Model) -> Model:
    places = model.outputs[0].shape[1 if (model.family is V5) != model.transposed else 2]
    return replace(model, family=_BEST, outputs=(TensorSpec("best", (1, places, 6), "float32"),))


def _best(class_scores: Array) -> tuple[Array, Array]:
    return class_scores.max(axis=1), class_scores.argmax(axis=1)


def from_centres(
    model: Model, boxes: Array, scores: Array, class_ids: Array, window: Box, threshold: float
) -> list[Detection]:
    """Detections from rows of centre and size, after non-maximum suppression."""
    sound = (scores >= threshold) & np.isfinite(boxes).all(axis=1)
    boxes, scores, class_ids = _as_fractions(model, boxes[sound]), scores[sound], class_ids[sound]
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    kept = suppress(corners, scores, class_ids)
    return _from_corners(model, corners[kept], scores[kept], class_ids[kept], window)


def _from_corners(
    model: Model, boxes: Array, scores: Array, class_ids: Array, window: Box
) -> list[Detection]:
    return model.to_detections(zip(boxes.tolist(), scores.tolist(), class_ids.tolist(), strict=True), window)


def _as_fractions(model: Model, boxes: Array) -> Array:
    """Some exports give pixels and some fractions, and the file doesn't say which."""
    return boxes / (model.pixels.size * 2) if (boxes > MAX_FRACTION).any() else boxes


def suppress(boxes: Array, scores: Array, class_ids: Array, iou: float = NMS_IOU) -> Array:
    """The rows that survive non-maximum suppression, each class on its own."""
    best = np.argsort(-scores, kind="stable")[:MAX_CANDIDATES]
    # OpenCV takes x, y, width, height. Moving each class to its own place keeps classes apart.
    spacing = 2 * np.abs(np.nan_to_num(boxes[best])).max(initial=0.0).astype(np.float64) + 1
    corners = boxes[best, :2] + class_ids[best, None] * spacing
    rectangles = np.hstack([corners, boxes[best, 2:] - boxes[best, :2]])
    kept = cv2.dnn.NMSBoxes(rectangles.tolist(), scores[best].tolist(), 0.0, iou)
    rows: Array = best[np.array(kept, dtype=int).ravel()]
    return rows


_family = partial(Family, task="detection", normalisation=ZERO_TO_ONE, resize="letterbox")
V5 = _family(name="yolov5", recognise=_recognise_v5, decode=_decode_v5, condense=_condense)
V8 = _family(name="yolov8", recognise=_recognise_v8, decode=_decode_v8, condense=_condense)
NMS = _family(name="yolo_nms", recognise=_recognise_nms, decode=_decode_nms)
_BEST = _family(name="yolo_best", decode=_decode_best)
