"""Classifiers, pose models and segmenters: the motion gate, then the whole frame."""

import math
from dataclasses import replace

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig
from edgesight.geometry import WHOLE, Box, area
from edgesight.inference.predictor import Predictor
from edgesight.reports import EndReason, Report
from edgesight.results import Result
from edgesight.tracking.duds import TINY, Duds
from edgesight.tracking.labels import LabelFilter
from edgesight.tracking.steady import NO_CLASS, SteadyClass
from edgesight.tracking.stopwatch import Stopwatch
from edgesight.vision.motion import SURVEY_SECONDS, MotionGate


class WholeFrameAnalyser:
    def __init__(self, config: CameraConfig, predictor: Predictor, threshold: float) -> None:
        self._config = config
        self._predictor = predictor
        self._threshold = threshold
        self._labels = LabelFilter(config.labels)
        self._watch = Stopwatch("motion", "inference")
        self.stage_seconds = self._watch.seconds
        self._begin_scene()

    def analyse(self, frame: Frame) -> Report:
        self._watch.start()
        motion = self._motion(frame)
        self._watch.lap("motion")
        is_due = frame.position - self._looked_at >= SURVEY_SECONDS or self._steady.is_contested
        if not (motion or is_due or self._gate is None):
            return Report()
        result = self._filter(self._predictor.predict(frame.picture, threshold=self._threshold))
        self._looked_at = frame.position
        if self._gate:
            self._gate.absorb()
        self._watch.lap("inference")
        return Report(
            result=replace(result, frame=frame.index, time=frame.time, position=frame.position),
            steady_class=self._steady_class(result, frame.position),
            motion=motion,
            regions=(WHOLE,),
        )

    def finish(self, reason: EndReason) -> Report:
        self._begin_scene()
        return Report()

    def _begin_scene(self) -> None:
        config = self._config
        self._gate = MotionGate(config.motion_masks, config.motion_sensitivity) if config.motion else None
        self._steady = SteadyClass()
        self._duds = Duds()
        self._looked_at = -math.inf

    def _motion(self, frame: Frame) -> tuple[Box, ...]:
        if self._gate is None:
            return ()
        self._gate.watch(frame.picture)
        if self._gate.is_new_scene:
            self._looked_at = -math.inf
        blobs = tuple(box for box in self._gate.blobs() if not self._duds.is_resting(box, frame.position))
        # These models say nothing of places, so only its size can mark a change as a clock or a leaf.
        if all(area(box) < TINY for box in blobs):
            for box in blobs:
                self._duds.add(box, frame.position)
        return blobs

    def _filter(self, result: Result) -> Result:
        smallest, largest = self._config.min_area, self._config.max_area
        if result.classes:
            return replace(result, classes=tuple(c for c in result.classes if c.label in self._labels))
        if result.segments:
            kept = (s for s in result.segments if s.label in self._labels and smallest <= s.area <= largest)
            return replace(result, segments=tuple(kept))
        return result

    def _steady_class(self, result: Result, now: float) -> str | None:
        if result.classes is None:
            return None
        return self._steady.update(result.classes[0].label if result.classes else NO_CLASS, now)
