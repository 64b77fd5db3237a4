"""What the detectors' decoders share."""

from collections.abc import Iterable

import cv2
import numpy as np

from edgesight.geometry import Box, box_from, clip_box
from edgesight.models.model import Model
from edgesight.results import Detection
from edgesight.tensors import Array

NMS_IOU = 0.5
MAX_CANDIDATES = 2000
MAX_DETECTIONS = 300

Row = tuple[Box, float, float]  # corners in fractions of the input, score, class


def rows_of(boxes: Array, scores: Array, class_ids: Array) -> Iterable[Row]:
    """Plain floats, which are quicker than arrays for so few."""
    return zip(boxes.tolist(), scores.tolist(), class_ids.tolist(), strict=True)


def to_detections(model: Model, rows: Iterable[Row], window: Box) -> list[Detection]:
    """Boxes that are empty once clipped, or NaN, are dropped."""
    found = []
    for corners, score, number in rows:
        box = clip_box(box_from(window, corners))
        if box[0] < box[2] and box[1] < box[3] and score > 0 and -0.5 < number < 2**31:
            class_id = round(number)
            found.append(Detection(model.label(class_id), class_id, min(score, 1.0), box))
    return sorted(found, key=lambda detection: -detection.score)[:MAX_DETECTIONS]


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
