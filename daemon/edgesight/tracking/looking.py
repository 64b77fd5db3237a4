"""Runs the model on a frame's mosaics, and merges what it finds in them."""

from collections.abc import Sequence
from typing import NamedTuple

from edgesight.cameras.frame import Picture
from edgesight.config.schema import CameraConfig
from edgesight.geometry import WHOLE, Box, Size, area, clip_box
from edgesight.inference.predictor import Predictor
from edgesight.results import Result
from edgesight.tracking.labels import LabelFilter
from edgesight.tracking.sighting import Sighting
from edgesight.tracking.track import Track
from edgesight.vision.boxes import grown, iou, share_inside
from edgesight.vision.mosaic import Mosaic, Placed, compose, place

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
        results, found, leads = [], [], []
        for mosaic in plan:
            view = compose(picture, mosaic, self._input_size)
            results.append(self._predictor.predict(view, threshold=UNSURE * self._threshold))
            wanted = (d for d in results[-1].detections or () if d.label in self._labels)
            for placed in filter(None, (place(detection, mosaic) for detection in wanted)):
                box, is_sure = placed.detection.box, placed.detection.score >= self._threshold
                if not placed.is_cut:
                    found.append(placed)
                if placed.is_cut and is_sure:
                    leads.append(clip_box(grown(box, 0.25)))
        sightings = [
            self._sighting(picture, placed)
            for placed in _merge(found, tracks)
            if self._areas[0] <= area(placed.detection.box) <= self._areas[1]
        ]
        return Look(sightings, leads[:MOST_LEADS], results)

    def _sighting(self, picture: Picture, placed: Placed) -> Sighting:
        found, threshold = placed.detection, self._threshold
        is_sure = found.score >= threshold
        margin = (found.score - threshold) / max(1 - threshold, 0.01)
        credit = margin - CROP_BAR
        if is_sure and placed.window == WHOLE:
            credit = max(credit, WHOLE_FRAME_CREDIT)
        return Sighting(found, picture, is_sure, credit, is_middling=margin < MIDDLING)


def _merge(found: list[Placed], tracks: Sequence[Track]) -> list[Placed]:
    """One box for each object that several views show. Within a view the model has seen to that."""
    if all(placed.window == WHOLE for placed in found):
        return found
    kept: list[Placed] = []
    for placed in sorted(found, key=lambda placed: -placed.detection.score):
        label, box = placed.detection.label, placed.detection.box
        rivals = [k.detection.box for k in kept if k.window != placed.window and k.detection.label == label]
        if any(iou(box, rival) > SAME_OBJECT for rival in rivals):
            continue
        if placed.window != WHOLE:
            wholes = [*rivals, *(t.box for t in tracks if t.label == label and not t.misses)]
            if any(_is_part(box, whole, placed.window) for whole in wholes):
                continue
        kept.append(placed)
    return kept


def _is_part(box: Box, whole: Box, window: Box) -> bool:
    """A crop that shows only some of an object can pass off that part as another."""
    return share_inside(box, whole) > PART and share_inside(whole, window) < PART
