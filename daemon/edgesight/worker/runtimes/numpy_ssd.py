"""The numpy runtime's kernel for TFLite's detection post-process op."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edgesight.values.tensors import Array

DETECTIONS_PER_CLASS = 100  # the op's default
CANDIDATES_AT_A_TIME = 48  # the best few dozen of thousands usually fill the limit

Settings = Mapping[str, Any]
Pick = tuple[int, int]  # an anchor and a class


def post_process(settings: Settings, offsets: Array, scores: Array, anchors: Array) -> list[Array]:
    """Boxes, classes and scores, best first and padded with zeros, and their count."""
    boxes = _corners(offsets[0], anchors, settings)
    scores = scores[0, :, -settings["num_classes"] :]  # without the background, if it has a column
    choose = _pick_in_each_class if settings.get("use_regular_nms") else _pick_across_classes
    picks = choose(boxes, scores, settings)
    rows = np.zeros((1, settings["max_detections"] * settings["max_classes_per_detection"], 6), np.float32)
    for row, (anchor, class_id) in enumerate(picks):
        rows[0, row] = *boxes[anchor], class_id, scores[anchor, class_id]
    return [rows[..., :4], rows[..., 4], rows[..., 5], np.array([len(picks)])]


def _corners(offsets: Array, anchors: Array, settings: Settings) -> Array:
    offsets, anchors = offsets.T[:4].copy(), anchors.T.copy()  # numpy is slow along a short last axis
    scaled = offsets / np.array([[settings[f"{part}_scale"]] for part in "yxhw"], np.float32)
    centres = scaled[:2] * anchors[2:] + anchors[:2]
    halves = np.exp(scaled[2:]) * anchors[2:] / 2
    return np.vstack([centres - halves, centres + halves]).T


def _pick_across_classes(boxes: Array, scores: Array, settings: Settings) -> list[Pick]:
    kept = _suppress(boxes, scores.max(axis=1), settings["max_detections"], settings)
    limit = settings["max_classes_per_detection"]
    return [(anchor, class_id) for anchor in kept for class_id in _best_first(scores[anchor])[:limit]]


def _pick_in_each_class(boxes: Array, scores: Array, settings: Settings) -> list[Pick]:
    limit = min(settings.get("detections_per_class", DETECTIONS_PER_CLASS), settings["max_detections"])
    picks = [
        (anchor, class_id)
        for class_id, column in enumerate(scores.T)
        for anchor in _suppress(boxes, column, limit, settings)
    ]
    return sorted(picks, key=lambda pick: -scores[pick])[: settings["max_detections"]]


def _suppress(boxes: Array, scores: Array, limit: int, settings: Settings) -> list[int]:
    waiting = _best_first(scores)
    waiting = waiting[scores[waiting] >= settings["nms_score_threshold"]]
    kept: list[int] = []
    for start in range(0, len(waiting), CANDIDATES_AT_A_TIME):
        candidates = waiting[start : start + CANDIDATES_AT_A_TIME]
        apart = _apart(boxes[[*kept, *candidates]], boxes[candidates], settings["nms_iou_threshold"])
        from_kept, from_others = apart[: len(kept)], apart[len(kept) :]
        free: Array = np.asarray(from_kept.all(axis=0))
        for place in np.flatnonzero(free).tolist():
            if free[place]:
                kept.append(candidates[place])
                free &= from_others[place]
            if len(kept) >= limit:
                return kept[:limit]
    return kept


def _apart(rows: Array, columns: Array, most_iou: float) -> Array:
    """For each pair of boxes, whether they overlap too little for one to suppress the other."""
    (top, left, bottom, right), (y0, x0, y1, x1) = rows.T[..., None], columns.T
    height = np.maximum(np.minimum(bottom, y1) - np.maximum(top, y0), 0)
    shared = height * np.maximum(np.minimum(right, x1) - np.maximum(left, x0), 0)
    return np.asarray(shared <= most_iou * ((bottom - top) * (right - left) + (y1 - y0) * (x1 - x0) - shared))


def _best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")
