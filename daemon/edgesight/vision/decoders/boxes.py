"""What the detectors' decoders share."""

import cv2
import numpy as np

from edgesight.geometry import Box
from edgesight.models.model import Model
from edgesight.results import Detection
from edgesight.tensors import Array

NMS_IOU = 0.5
MOST_CANDIDATES = 2000
MOST_DETECTIONS = 300


def to_detections(
    model: Model, boxes: Array, scores: Array, class_ids: Array, window: Box
) -> list[Detection]:
    """`boxes` are corners in fractions of the input. Those empty once clipped, or NaN, are dropped."""
    x0, y0, x1, y1 = window
    placed = (boxes * ((x1 - x0, y1 - y0) * 2) + (x0, y0) * 2).clip(0, 1)
    rows = zip(class_ids.tolist(), scores.tolist(), placed.tolist(), strict=True)
    found = [
        Detection(model.label(int(class_id)), int(class_id), min(score, 1.0), (left, top, right, bottom))
        for class_id, score, (left, top, right, bottom) in rows
        if left < right and top < bottom and score > 0 and 0 <= class_id < 2**31
    ]
    return sorted(found, key=lambda detection: -detection.score)[:MOST_DETECTIONS]


def suppress(boxes: Array, scores: Array, class_ids: Array, iou: float = NMS_IOU) -> Array:
    """The rows that survive non-maximum suppression, each class on its own."""
    best = np.argsort(-scores, kind="stable")[:MOST_CANDIDATES]
    # OpenCV takes x, y, width, height. Moving each class to its own place keeps classes apart.
    spacing = 2 * np.abs(np.nan_to_num(boxes[best])).max(initial=0.0).astype(np.float64) + 1
    corners = boxes[best, :2] + class_ids[best, None] * spacing
    rectangles = np.hstack([corners, boxes[best, 2:] - boxes[best, :2]])
    kept = cv2.dnn.NMSBoxes(rectangles.tolist(), scores[best].tolist(), 0.0, iou)
    rows: Array = best[np.array(kept, dtype=int).ravel()]
    return rows
