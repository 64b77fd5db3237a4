"""Classifiers, pose models and segmenters: the motion gate, then the whole frame."""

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
from edgesight.tracking.survey import Survey
from edgesight.vision.mosaic import WHOLE_FRAME
from edgesight.vision.motion import MotionGate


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
        now = frame.position
        self._watch.start()
        motion = self._motion(frame)
        self._watch.lap("motion")
        if self._gate and not (motion or self._survey.is_due(now) or self._steady.is_contested):
            return Report()
        result = self._filter(self._predictor.predict(frame.picture, threshold=self._threshold))
        self._watch.lap("inference")
        self._learn(result, motion, now)
        return Report(
            result=replace(result, frame=frame.index, time=frame.time, position=now),
            steady_class=self._steady_class(result, now),
            motion=motion,
            regions=(WHOLE,),
        )

    def finish(self, reason: EndReason) -> Report:
        self._begin_scene()
        return Report()

    def _begin_scene(self) -> None:
        config = self._config
        self._gate = MotionGate(config.motion_masks, config.motion_sensitivity) if config.motion else None
        self._steady: SteadyClass = SteadyClass()
        self._survey: Survey = Survey()
        self._duds = Duds()

    def _motion(self, frame: Frame) -> tuple[Box, ...]:
        if self._gate is None:
            return ()
        self._gate.watch(frame.picture)
        return tuple(box for box in self._gate.blobs() if not self._duds.is_resting(box, frame.position))

    def _learn(self, result: Result, motion: tuple[Box, ...], now: float) -> None:
        if self._gate:
            self._gate.absorb()
        self._survey.note([WHOLE_FRAME], now)
        # Only its size can mark a change as a clock or a leaf; and in a pose, a hand is that small.
        if all(area(box) < TINY for box in motion) and not result.poses:
            for box in motion:
                self._duds.add(box, now)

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
