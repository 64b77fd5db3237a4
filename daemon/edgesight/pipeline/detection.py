"""The pipeline for a detector: motion, plan, detect, track, rules."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from edgesight.cameras.frame import Frame, Picture
from edgesight.config.schema import CameraConfig, RefineConfig
from edgesight.geometry import Box, area
from edgesight.inference.predictor import Predictor
from edgesight.pipeline.history import History
from edgesight.pipeline.pipeline import Parameters, Pipeline
from edgesight.pipeline.refine import Refinement, Refiner
from edgesight.pipeline.regions import Detections, RegionDetector
from edgesight.pipeline.rules import Rules
from edgesight.pipeline.scheduler import WHOLE_FRAME_PLAN, Plan, Scheduler
from edgesight.pipeline.snapshots import Snapshots
from edgesight.results import Detection, Dropped, EndReason, Event, Report, Result, Snapshot
from edgesight.tracking.track import Track
from edgesight.tracking.tracker import Tracker, track_ids

log = logging.getLogger(__name__)

# Seconds to wait for a second model's results about a track that ends.
FILE_REFINE_TIMEOUT = 30.0
STOP_REFINE_TIMEOUT = 0.3


class DetectionPipeline(Pipeline):
    """For a detector. A report's events are in this order: starts, zones and lines, refines, ends."""

    def __init__(self, config: CameraConfig, models: Mapping[str, Predictor], parameters: Parameters) -> None:
        super().__init__(config, models[config.model], parameters, "motion", "inference", "tracking")
        assert self._predictor.model
        self._pixels = self._predictor.model.pixels
        self._takes_crops = self._predictor.model.family.takes_crops
        self._rules = Rules(config, parameters.rules)
        self._snapshots = Snapshots()
        self._refinement: Refinement | None = None
        self._refine_steps: list[tuple[str, RefineConfig, Predictor]] = []
        self._ids: Iterator[str] = track_ids(parameters.seed)
        self._latest: Result | None = None  # as the model gave it
        self._frame: Frame | None = None  # the latest that was processed
        self._events: list[Event] = []  # not yet reported; they outlast a frame that raises an exception
        self._reset()
        self._configure_refine(models)

    def configure(self, config: CameraConfig, models: Mapping[str, Predictor]) -> Report:
        self._take_config(config)
        self._tracker.remove([track for track in self._tracker.tracks if not self._is_still_wanted(track)])
        if frame := self._frame:
            self._end(frame, self._ended(), "reloaded", STOP_REFINE_TIMEOUT)
        self._events += self._rules.configure(config, frame)
        self._configure_detection()
        self._configure_refine(models)
        counts, moving = self._rules.counts() if frame else (None, None)
        return Report(events=self._take_events(), counts=counts, moving=moving)

    def process(self, frame: Frame) -> Report:
        now, tracker = frame.position, self._tracker
        # Key frames are far apart, but not because the camera or the board is slow.
        interval = now - self._frame.position if self._frame and not frame.is_dozing else 0.0
        self._stage_began = time.perf_counter()

        if frame.shift and any(frame.shift):
            tracker.move(frame.shift)
            self._rules.move(frame.shift)
        plan = self._plan(frame, interval)
        self._end_stage("motion")

        found = self._detect(frame, plan)
        self._end_stage("inference")

        if self._frame is None:
            self._rules.begin_scene(frame)
        self._frame = frame
        update = tracker.update(found.observations, plan.coverage, now, is_turned=frame.is_turned)
        # Taken from what the rules know, so that no `start` or `end` is lost with a frame that failed.
        started, ended = [t for t in tracker.tracks if t.id and t not in self._rules.tracks], self._ended()
        origins = self._consult_history(started, plan, now)
        self._events += self._rules.update(frame, interval, origins, tracker.tracks)
        self._end(frame, ended, "gone", 0.0 if self._config.realtime else FILE_REFINE_TIMEOUT, started)
        unmatched = [each for each in update.unmatched if each.is_wanted]
        weak = [each.detection for each in unmatched if not (each.is_confident or each.is_ignored)]
        ignored = [each.detection for each in unmatched if each.is_confident and each.is_ignored]
        if self._scheduler and plan.mosaics:
            self._scheduler.record(plan, found.cut_boxes, [*tracker.tracks, *update.removed], now)
            self._scheduler.look_closer([each.box for each in weak], now)
        snapshots = self._take_snapshots(frame, started, ended)
        counts, moving = self._rules.counts() if self._events or self._rules.has_changed else (None, None)

        report = Report(
            frame=frame.index,
            position=now,
            result=self._result(frame, found.results),
            snapshots=tuple(snapshots),
            counts=counts,
            moving=moving,
            motion=tuple(plan.motion),
            regions=tuple(tile.window for mosaic in plan.mosaics for tile in mosaic),
            inferences=len(found.results),
            dropped=(
                *found.dropped,
                *(Dropped.of("min_score", each) for each in weak),
                *(Dropped.of("ignore", each) for each in ignored),
            ),
            events=self._take_events(),  # last, when nothing more can fail
        )
        self._end_stage("tracking")
        return report

    def finish(self, reason: EndReason) -> Report:
        frame, ended = self._frame, list(self._rules.tracks)
        self._reset()
        if frame is None:
            return Report(counts={}, moving={})
        self._end(frame, ended, reason, FILE_REFINE_TIMEOUT if reason == "finished" else STOP_REFINE_TIMEOUT)
        snapshots = self._snapshots.take_due(frame.position, ended)
        return Report(snapshots=tuple(snapshots), events=self._take_events(), counts={}, moving={})

    @property
    def is_idle(self) -> bool:
        return bool(
            self._frame
            and self._scheduler
            and self._motion
            and self._scheduler.has_scene
            and self._scheduler.is_idle(self._tracker.tracks, self._frame.position)
            and self._rules.is_idle
            and (not self._refinement or self._refinement.is_idle)
        )

    def is_unchanged(self, picture: Picture) -> bool:
        if not (self._motion and self._scheduler and self._scheduler.has_scene):
            return False
        motion, tracks = self._motion.preview(picture), self._tracker.tracks
        most = self._parameters.tracker.unchanged_share
        return not (
            motion.is_new_scene
            or any(
                t.may_be_wanted and motion.share_changed(t.observed_box, with_clutter=False) >= most
                for t in tracks
            )
            or self._scheduler.sees_motion(motion, tracks)
        )

    def _reset(self) -> None:
        self._motion = self._frame = None
        self._history: History | None = None
        self._configure_detection()
        self._tracker = Tracker(self._parameters.tracker, self._ids)
        self._reported: list[tuple[str | None, Box]] = []

    def _configure_detection(self) -> None:
        config, p = self._config, self._parameters
        config = config if self._takes_crops else replace(config, regions=False)
        self._configure_motion()
        if not (self._history and self._history.motion is self._motion):
            self._history = History(self._motion, p.history) if self._motion else None
        self._scheduler = self._motion and Scheduler(
            config, self._pixels, self._motion, p.scheduler, p.regions
        )
        self._detector = RegionDetector(
            self._filters, self._predictor, self._pixels.size, p.regions, p.tracker
        )

    def _configure_refine(self, models: Mapping[str, Predictor]) -> None:
        steps = [(name, step, models[step.model]) for name, step in self._config.refine.items()]
        if steps != self._refine_steps:
            self.close()
            self._refine_steps, self._refiners = steps, {name: Refiner(model) for name, _, model in steps}
            self._refinement = Refinement(self._config.refine, self._refiners) if steps else None

    def _ended(self) -> list[Track]:
        living = set(self._tracker.tracks)
        return [track for track in self._rules.tracks if track not in living]

    def _is_still_wanted(self, track: Track) -> bool:
        filters, box = self._filters, track.observed_box
        return not (
            track.id is None
            or track.label not in filters.labels
            or filters.group_of(track.label) != track.label
            or filters.wrong_size(track.label, area(box))
            or (filters.ignores(box) and filters.ignores(track.first_box))
        )

    def _take_snapshots(
        self, frame: Frame, started: Sequence[Track], ended: Sequence[Track]
    ) -> list[Snapshot]:
        snapshots = self._snapshots.take_due(frame.position, ended)
        if self._config.snapshots:
            snapshots += self._snapshots.update(frame, started)
            snapshots += self._snapshots.of_events(frame, self._events, self._rules.pending(frame.position))
        return snapshots

    def _end(
        self,
        frame: Frame,
        ended: Sequence[Track],
        reason: EndReason,
        timeout: float,
        started: Sequence[Track] = (),
    ) -> None:
        """The refine events, which may wait `timeout` seconds for an ended track, and then the ends."""
        try:
            if self._refinement:
                answers = self._refinement.update(frame, started, ended, timeout)
                self._rules.note_answers(answers)
                self._events += answers
        except Exception:  # whatever it was, the tracks must still end
            log.exception("refine failed")
        self._events += self._rules.end(frame, ended, reason)

    def _take_events(self) -> tuple[Event, ...]:
        events, self._events = self._events, []
        return tuple(events)

    def _plan(self, frame: Frame, interval: float) -> Plan:
        """Find the motion, predict the tracks, and choose the model's inputs."""
        motion, tracker, picture = self._motion, self._tracker, frame.picture
        if not (motion and self._scheduler):
            tracker.predict(frame.position, {})
            return WHOLE_FRAME_PLAN
        had_reference = motion.has_reference  # if not, `motion` was only just switched on
        motion.update(picture)
        changes = {
            track: motion.share_changed(track.observed_box, with_clutter=not track.is_stationary)
            for track in tracker.tracks
        }
        is_new_scene = motion.is_new_scene and had_reference
        shake = (0.0, 0.0) if frame.shift else motion.shift
        tracker.predict(frame.position, changes, new_scene=is_new_scene, shift=shake)
        if motion.is_new_scene or not self._scheduler.has_scene:  # a reload makes a new scheduler
            self._scheduler.begin_scene((picture.width, picture.height))
        return self._scheduler.plan(
            tracker.tracks, self._rules.pending(frame.position), self._budget(interval), frame.position
        )

    def _budget(self, interval: float) -> int:
        """How many inferences a frame may have. A board that is already slow gets fewer."""
        limit, slow = self._config.max_inferences, self._parameters.scheduler.slow_frame_seconds
        if not self._latest or interval < slow:
            return limit
        return min(max(int(1000 * slow / max(self._latest.inference_ms, 1)), 1), limit)

    def _detect(self, frame: Frame, plan: Plan) -> Detections:
        if not plan.mosaics:
            return Detections()
        found = self._detector.detect(frame.picture, plan.mosaics, self._tracker.tracks)
        for each in found.observations:
            if self._motion and self._scheduler and each.is_confident and each.is_marginal:
                # A crop can check a small object, and the model has passed over background before.
                box = each.detection.box
                if self._scheduler.can_magnify(box) or self._motion.is_background(box):
                    each.doubt()
        if history := self._history:  # or a track would stay on the furniture that its object had hidden
            found.observations = [
                each
                for each in found.observations
                if each.is_confident or not history.is_uncovered(each.detection.box)
            ]
        return found

    def _consult_history(self, started: Sequence[Track], plan: Plan, now: float) -> dict[Track, Box]:
        """Tell the tracker which standing objects have gone, and find where each new track came from."""
        if not (history := self._history):
            return {track: track.first_box for track in started}
        history.record(self._tracker.tracks, plan.motion, now)
        for track in self._tracker.tracks:
            if track.id and track.misses and track.was_stationary:
                self._tracker.mark_vacated(track, history.has_left(track))
        return {track: history.origin(track) for track in started}

    def _result(self, frame: Frame, results: Sequence[Result]) -> Result | None:
        """The visible tracks, unless no model ran and none of them moved."""
        tracks = [track for track in self._tracker.tracks if track.is_visible]
        before, self._reported = self._reported, [(track.id, track.box) for track in tracks if track.id]
        self._latest = results[-1] if results else self._latest
        if not self._latest or (not results and self._reported == before):
            return None
        # What the model found under a second label has no track of its own.
        others = [
            found
            for track in self._tracker.tracks
            if track.is_observed
            for found in track.findings
            if found is not track.detection or track not in tracks
        ]
        return replace(
            self._latest,
            frame=frame.index,
            time=frame.time,
            position=frame.position,
            width=frame.picture.width,
            height=frame.picture.height,
            inference_ms=sum((result.inference_ms for result in results), 0.0),
            detections=tuple(sorted([*map(self._describe, tracks), *others], key=lambda found: -found.score)),
        )

    def _describe(self, track: Track) -> Detection:
        is_predicted = not track.is_observed
        # With `motion = false` a result is the model's own output, so its boxes aren't smoothed.
        box = track.box if is_predicted or self._config.motion else track.detection.box
        zones, is_still = self._rules.zones_of(track), self._rules.is_stationary(track)
        found = Detection(
            track.label, track.class_id, track.score, box, track.id, zones, is_predicted, is_still
        )
        seen = track.detection
        return found.with_shapes_of(seen, seen.box, box if is_predicted else seen.box)
