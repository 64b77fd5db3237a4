"""The numpy backend's kernel for TFLite's detection post-process op."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edgesight.tensors import Array

DETECTIONS_PER_CLASS = 100  # the op's default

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
    scaled = offsets[:, :4] / np.array([settings[f"{part}_scale"] for part in "yxhw"], np.float32)
    centres = scaled[:, :2] * anchors[:, 2:] + anchors[:, :2]
    halves = np.exp(scaled[:, 2:]) * anchors[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves])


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
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    kept: list[int] = []
    while len(waiting) and len(kept) < limit:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        sides = np.minimum(boxes[waiting, 2:], boxes[best, 2:]) - np.maximum(
            boxes[waiting, :2], boxes[best, :2]
        )
        shared = sides.clip(min=0).prod(axis=1)
        waiting = waiting[shared <= settings["nms_iou_threshold"] * (areas[waiting] + areas[best] - shared)]
    return kept


def _best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")
