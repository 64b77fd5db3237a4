"""What turns a camera's frames into reports, whatever its model's task."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig
from edgesight.geometry import WHOLE, Box, area
from edgesight.inference.predictor import Predictor
from edgesight.models.model import PixelFormat
from edgesight.pipeline.motion import MotionGate
from edgesight.pipeline.refine import Refinement, Refiner
from edgesight.pipeline.regions import WHOLE_FRAME, Looker
from edgesight.pipeline.rules import LabelFilter, Scene
from edgesight.pipeline.scheduler import TINY, Attention, Duds, GatedAttention, Survey
from edgesight.pipeline.snapshots import Snapshots
from edgesight.results import Detection, EndReason, Event, Report, Result
from edgesight.tracking.track import Track
from edgesight.tracking.tracker import Tracker, is_shown

SLOW_SECONDS = 1.0  # when frames are this far apart, a frame's inferences may take only this long


# Seconds to wait for a second model's answers about a track that ends.
PATIENCE_OF_A_FILE = 30.0
PATIENCE_AT_A_STOP = 0.3


NO_CLASS = "none"  # an empty payload would erase the retained topic
HOLD_SECONDS = 1.0


class Analyser(Protocol):
    stage_seconds: dict[str, float]  # wall time so far, by stage

    def analyse(self, frame: Frame) -> Report:
        """Raises Unavailable while the model can't run. The next frame takes up what was left undone."""

    def finish(self, reason: EndReason) -> Report:
        """Ends every track and zeroes the counts. The next frame starts a new scene."""


def make_analyser(
    config: CameraConfig, predictor: Predictor, *, threshold: float, refiners: Mapping[str, Refiner]
) -> Analyser:
    assert predictor.model, "the model has been read"
    threshold = threshold if config.min_score is None else config.min_score
    if predictor.model.task == "detection":
        return ObjectAnalyser(config, predictor, predictor.model.pixels, threshold, refiners)
    return WholeFrameAnalyser(config, predictor, threshold)


class Stopwatch:
    def __init__(self, *stages: str) -> None:
        # Every key is there from the start, so that another thread can read the totals at any time.
        self.seconds = dict.fromkeys(stages, 0.0)
        self._since = 0.0

    def start(self) -> None:
        self._since = time.perf_counter()

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.seconds[stage] += now - self._since
        self._since = now


class ObjectAnalyser:
    def __init__(
        self,
        config: CameraConfig,
        predictor: Predictor,
        pixels: PixelFormat,
        threshold: float,
        refiners: Mapping[str, Refiner],
    ) -> None:
        self._config, self._pixels = config, pixels
        self._looker = Looker(config, predictor, pixels.size, threshold)
        self._narrator = Narrator(config, refiners)
        self._watch = Stopwatch("motion", "inference", "tracking")
        self.stage_seconds = self._watch.seconds
        self._latest: Result | None = None  # as the model gave it
        self._begin_scene()

    def analyse(self, frame: Frame) -> Report:
        attention, tracker, now = self._attention, self._tracker, frame.position
        self._watch.start()
        if attention.watch(frame):
            tracker.change_scene()
        for track in tracker.tracks:
            track.advance(now, attention.change_of(track))
        plan = attention.plan(tracker.tracks, self._narrator.scene.is_pending, self._budget(frame))
        self._watch.lap("motion")
        started: list[Track] = []
        results: list[Result] = []
        if plan:
            look = self._looker.look(frame.picture, plan, tracker.tracks)
            self._watch.lap("inference")
            started = tracker.update(
                look.sightings, partial(attention.shows, plan), now, attention.is_scenery
            )
            attention.learn(plan, look.leads, tracker.tracks)
            results = look.results
        report = replace(
            self._narrator.tell(frame, started, tracker.tracks, tracker.expire(now)),
            motion=tuple(attention.motion),
            regions=tuple(tile.window for mosaic in plan for tile in mosaic),
            result=self._result(frame, results),
        )
        self._watch.lap("tracking")
        return report

    def finish(self, reason: EndReason) -> Report:
        ended = [track for track in self._tracker.tracks if track.name]
        self._begin_scene()
        return self._narrator.finish(ended, reason)

    def _begin_scene(self) -> None:
        self._attention = GatedAttention(self._config, self._pixels) if self._config.motion else Attention()
        self._tracker = Tracker()
        self._shown: list[tuple[object, ...]] = []

    def _budget(self, frame: Frame) -> int:
        most = self._config.max_inferences
        if not self._latest or self._narrator.interval_to(frame) < SLOW_SECONDS:
            return most
        return min(max(int(1000 * SLOW_SECONDS / max(self._latest.inference_ms, 1)), 1), most)

    def _result(self, frame: Frame, results: Sequence[Result]) -> Result | None:
        tracks = [track for track in self._tracker.tracks if is_shown(track, frame.position)]
        before, self._shown = self._shown, [(track.name, track.box) for track in tracks if track.name]
        self._latest = results[-1] if results else self._latest
        if not self._latest or (not results and self._shown == before):
            return None
        tracks.sort(key=lambda track: -track.score)
        return replace(
            self._latest,
            frame=frame.index,
            time=frame.time,
            position=frame.position,
            width=frame.picture.width,
            height=frame.picture.height,
            inference_ms=sum((result.inference_ms for result in results), 0.0),
            detections=tuple(self._describe(track, frame.position) for track in tracks),
        )

    def _describe(self, track: Track, now: float) -> Detection:
        is_predicted = track.seen_at != now
        # Without the gate, a result is the model's own answer, so its boxes aren't smoothed.
        box = track.box if is_predicted or self._config.motion else track.detection.box
        zones = self._narrator.scene.zones_of(track)
        return Detection(track.label, track.class_id, track.score, box, track.name, zones, is_predicted)


class Narrator:
    def __init__(self, config: CameraConfig, refiners: Mapping[str, Refiner]) -> None:
        self.scene = Scene(config)
        self._config = config
        self._snapshots = Snapshots()
        self._refinement = Refinement(config.refine, refiners)
        self._frame: Frame | None = None

    def interval_to(self, frame: Frame) -> float:
        return frame.position - self._frame.position if self._frame else 0.0

    def tell(
        self, frame: Frame, started: Sequence[Track], tracks: Sequence[Track], ended: Sequence[Track]
    ) -> Report:
        interval, self._frame = self.interval_to(frame), frame
        snapshots = self._snapshots.take_due(frame.position, ended)
        events: list[Event] = []
        for track in started:
            events += self.scene.start(track, frame)
            self._refinement.start(track)
            if self._config.snapshots:
                snapshots.append(self._snapshots.start(track, frame))
        for track in tracks:
            if track.name and track.seen_at == frame.position:
                events += self.scene.follow(track, frame, interval)
                self._snapshots.follow(track, frame)
        events += self._end(frame, ended, "gone", 0.0 if self._config.realtime else PATIENCE_OF_A_FILE)
        counts = self.scene.counts() if events else None
        return Report(snapshots=tuple(snapshots), events=tuple(events), counts=counts)

    def finish(self, ended: Sequence[Track], reason: EndReason) -> Report:
        frame, self._frame = self._frame, None
        if frame is None:
            return Report(counts={})
        events = self._end(
            frame, ended, reason, PATIENCE_OF_A_FILE if reason == "finished" else PATIENCE_AT_A_STOP
        )
        return Report(
            snapshots=tuple(self._snapshots.take_due(frame.position, ended)), events=tuple(events), counts={}
        )

    def _end(self, frame: Frame, ended: Sequence[Track], reason: EndReason, timeout: float) -> list[Event]:
        events = self._refinement.follow(frame, ended, timeout)
        return events + [event for track in ended for event in self.scene.end(track, frame, reason)]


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


class SteadyClass:
    """The first label stands at once. Another takes over when it has led every look for a while."""

    def __init__(self) -> None:
        self._label: str | None = None
        self._rival: str | None = None
        self._rival_since = 0.0

    @property
    def is_contested(self) -> bool:
        return self._rival is not None

    def update(self, label: str, now: float) -> str | None:
        """The steady label, if it has just changed."""
        if label == self._label:
            self._rival = None
            return None
        if label != self._rival:
            self._rival, self._rival_since = label, now
        if self._label is not None and now - self._rival_since < HOLD_SECONDS:
            return None
        self._label, self._rival = label, None
        return label
