"""A detector's frames into tracks: attend, look, track, tell."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig
from edgesight.inference.predictor import Predictor
from edgesight.models.model import PixelFormat
from edgesight.reports import EndReason, Report
from edgesight.results import Detection, Result
from edgesight.tracking.attention import Attention, GatedAttention
from edgesight.tracking.looking import Looker
from edgesight.tracking.narrator import Narrator
from edgesight.tracking.refiners import Refiner
from edgesight.tracking.stopwatch import Stopwatch
from edgesight.tracking.track import Track
from edgesight.tracking.tracker import Tracker, is_shown

SLOW_SECONDS = 1.0  # when frames are this far apart, a frame's inferences may take only this long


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
