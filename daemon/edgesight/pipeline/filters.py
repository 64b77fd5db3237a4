"""Which findings a camera wants: its groups, labels, thresholds, sizes and ignored places."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import cv2
import numpy as np

from edgesight.config.labels import tracked_labels
from edgesight.config.schema import ALL_LABELS, ByLabel, CameraConfig
from edgesight.models.labels import MOVING_LABELS, has_coco_names
from edgesight.values.geometry import Box, Point, centre, iou
from edgesight.values.results import UNKNOWN, Detection

SAME_OBJECT_IOU = 0.5  # between boxes under two labels of one group


class LabelFilter:
    """Holds the given labels in any letter case, or every label if given None or "all"."""

    def __init__(self, labels: Collection[str] | None) -> None:
        is_open = labels is None or ALL_LABELS in labels
        self._labels = None if is_open else {label.casefold() for label in labels or ()}

    def __contains__(self, label: str) -> bool:
        return self._labels is None or label.casefold() in self._labels


def anchor_point(box: Box, anchor: str) -> Point:
    """The point of a box that zones, lines and `ignore` go by."""
    return centre(box) if anchor == "centre" else ((box[0] + box[2]) / 2, box[3])


class Filters:
    """One camera's filters. `threshold` and `model_labels` are its model's."""

    def __init__(self, config: CameraConfig, threshold: float, model_labels: Collection[str] = ()) -> None:
        self._knows_coco = has_coco_names(model_labels)
        is_usual = config.labels is None and self._knows_coco
        self.labels = LabelFilter(tracked_labels(config, model_labels) if is_usual else config.labels)
        self.min_score = ByLabel(config.min_score, threshold)
        self._min_area, self._max_area = ByLabel(config.min_area, 0.0), ByLabel(config.max_area, 1.0)
        self._groups = {label.casefold(): name for name, labels in config.groups.items() for label in labels}
        self._ignored = [np.array(polygon, np.float32) for polygon in config.ignore]
        self._anchor = config.anchor
        is_named = UNKNOWN in tracked_labels(config, model_labels) and UNKNOWN not in model_labels
        # What a thing that travels and is never named is tracked as, if the camera asks for that.
        self.unknown = label if is_named and (label := self.group_of(UNKNOWN)) in self.labels else None

    def can_move(self, label: str) -> bool:
        """Whether something that travels may really be this. A car from above is often a "mouse"."""
        return not self._knows_coco or label.casefold() in MOVING_LABELS or label in self._groups.values()

    def group_of(self, label: str) -> str:
        """The name that a label is tracked and counted under."""
        return self._groups.get(label.casefold(), label)

    def grouped(self, detections: Sequence[Detection]) -> Sequence[Detection]:
        """Relabel detections by their groups. An object with several labels of one keeps its best box."""
        if not self._groups:
            return detections
        kept: list[tuple[str, Detection]] = []
        for found in sorted(detections, key=lambda found: -found.score):
            group = self.group_of(found.label)
            rivals = (other for label, other in kept if other.label == group and label != found.label)
            if not any(iou(other.box, found.box) > SAME_OBJECT_IOU for other in rivals):
                kept.append((found.label, replace(found, label=group)))
        return [found for _, found in kept]

    def wrong_size(self, label: str, area: float) -> str | None:
        """The key that rules out a finding of this area, if any does."""
        if area < self._min_area[label]:
            return "min_area"
        return "max_area" if area > self._max_area[label] else None

    def ignores(self, box: Box) -> bool:
        """Whether a box stands where no track may start."""
        return any(
            cv2.pointPolygonTest(polygon, anchor_point(box, self._anchor), measureDist=False) >= 0
            for polygon in self._ignored
        )
