"""The pipeline for classifiers, pose models and segmenters, which have no tracks."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace

from edgesight.cameras.frame import Frame, Picture
from edgesight.config.schema import CameraConfig
from edgesight.inference.predictor import Predictor
from edgesight.pipeline.finding.regions import WHOLE_FRAME
from edgesight.pipeline.finding.scheduler import MotionBackoff, PeriodicScan
from edgesight.pipeline.pipeline import Parameters, Pipeline
from edgesight.values.geometry import WHOLE, Box, area
from edgesight.values.results import Dropped, EndReason, Report, Result

NO_CLASS = "none"  # an empty payload would erase the retained topic
HOLD_SECONDS = 1.0  # for which another label must lead before it takes over


class SteadyClass:
    """Debounces a classifier's top label. The first is taken at once; a later one must lead for a while."""

    def __init__(self) -> None:
        self.candidate: str | None = None
        self._label: str | None = None
        self._candidate_since = 0.0

    def update(self, label: str, now: float) -> str | None:
        """Take the top label, and return it if it has just become the steady one."""
        if label == self._label:
            self.candidate = None
            return None
        if label != self.candidate:
            self.candidate, self._candidate_since = label, now
        if self._label is not None and now - self._candidate_since < HOLD_SECONDS:
            return None
        self._label, self.candidate = label, None
        return label


class WholeFramePipeline(Pipeline):
    """Runs the model on the whole frame, whenever that has changed."""

    def __init__(self, config: CameraConfig, predictor: Predictor, parameters: Parameters) -> None:
        super().__init__(config, predictor, parameters, "motion", "inference")
        self._reset()

    def configure(self, config: CameraConfig, models: Mapping[str, Predictor]) -> Report:
        self._take_config(config)
        self._configure_motion()
        self._scan = PeriodicScan(self._parameters.scheduler.scan_interval)
        return Report()

    def process(self, frame: Frame) -> Report:
        now, self._stage_began = frame.position, time.perf_counter()
        if self._config.watch:  # each picture stands alone
            self._reset()
        blobs: tuple[Box, ...] = ()
        if self._motion:
            self._motion.update(frame.picture, now)
            found = [WHOLE] if self._motion.is_new_scene else self._motion.blobs()
            blobs = tuple(box for box in found if not self._backoff.ignores(box, now))
        if not all(map(self._backoff.is_flicker, blobs)):
            self._moved_at = now
        self._now = now
        self._end_stage("motion")
        if self._motion and not (blobs or self._scan.is_due(now) or self._steady.candidate is not None):
            return Report(frame=frame.index, position=now)

        # A classifier's best class is wanted whatever its score, to report as dropped.
        is_classifier = self._predictor.model and self._predictor.model.task == "classification"
        threshold = 0.0 if is_classifier else self._filters.min_score.lowest
        result, dropped = self._filter(self._predictor.predict(frame.picture, threshold=threshold))
        self._end_stage("inference")
        if self._motion:
            self._motion.reset_background()
        self._scan.record([WHOLE_FRAME], now)
        # Back off from tiny changes such as a clock or a leaf, except in a pose, where a hand is that small.
        if all(area(box) < self._parameters.scheduler.tiny_share for box in blobs) and not result.poses:
            for box in blobs:
                self._backoff.record_nothing_found(box, now)

        label = result.classes[0].label if result.classes else NO_CLASS
        return Report(
            frame=frame.index,
            position=now,
            result=replace(result, frame=frame.index, time=frame.time, position=now),
            steady_class=None if result.classes is None else self._steady.update(label, now),
            motion=blobs,
            regions=(WHOLE,),
            inferences=1,
            dropped=dropped,
        )

    def finish(self, reason: EndReason) -> Report:
        self._reset()
        return Report()

    @property
    def is_idle(self) -> bool:
        is_quiet = self._now - self._moved_at >= self._parameters.scheduler.quiet_seconds
        return bool(
            self._motion and self._motion.has_background and is_quiet and self._steady.candidate is None
        )

    def is_unchanged(self, picture: Picture) -> bool:
        motion = self._motion and self._motion.preview(picture)
        return bool(motion and not motion.is_new_scene and all(map(self._backoff.is_flicker, motion.blobs())))

    def _reset(self) -> None:
        self._now, self._moved_at = 0.0, -math.inf
        self._motion = None
        self._configure_motion()
        self._steady: SteadyClass = SteadyClass()
        self._scan = PeriodicScan(self._parameters.scheduler.scan_interval)
        self._backoff: MotionBackoff = MotionBackoff(self._parameters.scheduler)

    def _filter(self, result: Result) -> tuple[Result, tuple[Dropped, ...]]:
        dropped, filters = [], self._filters

        def passes(label: str, key: str | None, score: float = 0.0, box: Box | None = None) -> bool:
            if key := key if label in filters.labels else "labels":
                dropped.append(Dropped(key, label, score, box))
            return key is None

        classes = result.classes and tuple(
            each
            for each in result.classes
            if (each is result.classes[0] or each.score >= filters.min_score.lowest)
            and passes(
                each.label, "min_score" if each.score < filters.min_score[each.label] else None, each.score
            )
        )
        segments = result.segments and tuple(
            each
            for each in result.segments
            if passes(each.label, filters.wrong_size(each.label, each.area), box=each.box)
        )
        return replace(result, classes=classes, segments=segments), tuple(dropped)
