"""Runs the model on a frame's mosaics, and merges what it finds in them."""

from collections.abc import Sequence
from typing import NamedTuple

from edgesight.cameras.frame import Picture
from edgesight.config.schema import CameraConfig
from edgesight.geometry import WHOLE, Box, Size, area, clip_box
from edgesight.inference.predictor import Predictor
from edgesight.results import Detection, Result
from edgesight.tensors import Array
from edgesight.tracking.labels import LabelFilter
from edgesight.tracking.sighting import Sighting
from edgesight.tracking.track import Track
from edgesight.vision.boxes import grown, iou, share_inside
from edgesight.vision.mosaic import Mosaic, Shown, compose, place

UNSURE = 0.6  # of the threshold; such a score can keep a track going, but not begin one
# Crops give a post or a shadow many chances to pass for an object, so the bar is this much nearer to 1.
CROP_BAR = 0.2
MIDDLING = 0.3  # of the way from the threshold to 1
WHOLE_FRAME_CREDIT = 0.35  # two such sightings confirm a track, but not one that crops fail to bear out
SAME_OBJECT = 0.45
PART = 0.8
MOST_LEADS = 4


class Look(NamedTuple):
    sightings: list[Sighting]
    leads: list[Box]  # places that deserve a better view
    results: list[Result]


class _Find(NamedTuple):
    detection: Detection
    window: Box
    pixels: Array


class Looker:
    def __init__(
        self, config: CameraConfig, predictor: Predictor, input_size: Size, threshold: float
    ) -> None:
        self._predictor = predictor
        self._input_size = input_size
        self._threshold = threshold
        self._labels = LabelFilter(config.labels)
        self._areas = config.min_area, config.max_area

    def look(self, picture: Picture, plan: Sequence[Mosaic], tracks: Sequence[Track]) -> Look:
        results, leads = [], []
        found: list[_Find] = []
        for mosaic in plan:
            view = Shown(compose(picture, mosaic, self._input_size))
            results.append(self._predictor.predict(view, threshold=UNSURE * self._threshold))
            for detection in results[-1].detections or ():
                if detection.label not in self._labels or not (placed := place(detection, mosaic)):
                    continue
                if not placed.is_cut:
                    found.append(_Find(placed.detection, placed.window, view.pixels_under(detection.box)))
                elif detection.score >= self._threshold:
                    leads.append(clip_box(grown(placed.detection.box, 0.25)))
        sightings = [
            self._sighting(find, picture.width / picture.height)
            for find in _merge(found, tracks)
            if self._areas[0] <= area(find.detection.box) <= self._areas[1]
        ]
        return Look(sightings, leads[:MOST_LEADS], results)

    def _sighting(self, find: _Find, aspect: float) -> Sighting:
        found, threshold = find.detection, self._threshold
        is_sure = found.score >= threshold
        margin = (found.score - threshold) / max(1 - threshold, 0.01)
        credit = margin - CROP_BAR
        if is_sure and find.window == WHOLE:
            credit = max(credit, WHOLE_FRAME_CREDIT)
        return Sighting(found, find.pixels, aspect, is_sure, credit, is_middling=margin < MIDDLING)


def _merge(found: list[_Find], tracks: Sequence[Track]) -> list[_Find]:
    """One box for each object that several views show. Within a view the model has seen to that."""
    if all(find.window == WHOLE for find in found):
        return found
    kept: list[_Find] = []
    for find in sorted(found, key=lambda find: -find.detection.score):
        label, box = find.detection.label, find.detection.box
        rivals = [k.detection.box for k in kept if k.window != find.window and k.detection.label == label]
        if any(iou(box, rival) > SAME_OBJECT for rival in rivals):
            continue
        if find.window != WHOLE:
            wholes = [*rivals, *(t.box for t in tracks if t.label == label and not t.misses)]
            if any(_is_part(box, whole, find.window) for whole in wholes):
                continue
        kept.append(find)
    return kept


def _is_part(box: Box, whole: Box, window: Box) -> bool:
    """A crop that shows only some of an object can pass off that part as another."""
    return share_inside(box, whole) > PART and share_inside(whole, window) < PART
