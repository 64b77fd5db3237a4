"""Classifiers, pose models and segmenters: the motion gate, then the whole frame."""

from dataclasses import replace

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig
from edgesight.geometry import WHOLE
from edgesight.inference.predictor import Predictor
from edgesight.reports import EndReason, Report
from edgesight.results import Result
from edgesight.tracking.labels import LabelFilter
from edgesight.tracking.steady import NO_CLASS, SteadyClass
from edgesight.tracking.stopwatch import Stopwatch


class WholeFrameAnalyser:
    def __init__(self, config: CameraConfig, predictor: Predictor, threshold: float) -> None:
        self._config = config
        self._predictor = predictor
        self._threshold = threshold
        self._labels = LabelFilter(config.labels)
        self._watch = Stopwatch("motion", "inference")
        self.stage_seconds = self._watch.seconds
        self._steady = SteadyClass()

    def analyse(self, frame: Frame) -> Report:
        self._watch.start()
        result = self._filter(self._predictor.predict(frame.picture, threshold=self._threshold))
        self._watch.lap("inference")
        return Report(
            result=replace(result, frame=frame.index, time=frame.time, position=frame.position),
            steady_class=self._steady_class(result, frame.position),
            regions=(WHOLE,),
        )

    def finish(self, reason: EndReason) -> Report:
        self._steady = SteadyClass()
        return Report()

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
