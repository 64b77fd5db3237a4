"""The pipeline for a detector: motion, plan, detect, track, rules."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from edgesight.cameras.frame import Frame, Picture
from edgesight.config.schema import CameraConfig, RefineConfig
from edgesight.inference.predictor import Predictor
from edgesight.pipeline.finding.reference_frames import ReferenceFrames
from edgesight.pipeline.finding.regions import Detections, RegionDetector, RegionPlanner
from edgesight.pipeline.finding.scene import FrameScene
from edgesight.pipeline.finding.scheduler import WHOLE_FRAME_PLAN, Plan, Scheduler, needs_more_frames
from edgesight.pipeline.judging.refine import Refinement, Refiner
from edgesight.pipeline.judging.rules import Rules
from edgesight.pipeline.pipeline import Parameters, Pipeline
from edgesight.pipeline.snapshots import Snapshots
from edgesight.tracking.track import Observation, Track
from edgesight.tracking.tracker import Coverage, Tracker, track_ids
from edgesight.values.geometry import Box, area, iou
from edgesight.values.results import Detection, Dropped, EndReason, Event, Report, Result, Snapshot

log = logging.getLogger(__name__)

# Seconds to wait for a second model's results about a track that ends.
FILE_REFINE_TIMEOUT = 30.0
STOP_REFINE_TIMEOUT = 0.3
FAST_RATE_SECONDS = 0.3  # for which the frame rate stays raised after a fast object
SURE_SCORE = 0.65  # a whole-frame detection with this score is never suspect


class DetectionPipeline(Pipeline):
    """A detector's pipeline. A report's events are in this order: starts, zones and lines, refines, ends."""

    def __init__(self, config: CameraConfig, models: Mapping[str, Predictor], parameters: Parameters) -> None:
        super().__init__(config, models[config.model], parameters, "motion", "inference", "tracking")
        assert self._predictor.model
        self._pixels = self._predictor.model.pixels
        self._takes_crops = self._predictor.model.family.takes_crops
        self._scheduler: Scheduler | None = None
        self._tracker: Tracker
        self._references: ReferenceFrames
        self._rules = Rules(config, parameters.rules)
        self._snapshots = Snapshots()
        self._refinement: Refinement | None = None
        self._refine_steps: list[tuple[str, RefineConfig, Predictor]] = []
        self._ids: Iterator[str] = track_ids(parameters.seed)
        self._latest: Result | None = None  # the model's latest raw result
        self._frame: Frame | None = None  # the latest that was processed
        self._events: list[Event] = []  # not yet reported; they outlast a frame that raises an exception
        self._reset()
        self._configure_refine(models)

    def configure(self, config: CameraConfig, models: Mapping[str, Predictor]) -> Report:
        self._take_config(config)
        self._tracker.tracks = list(filter(self._is_still_wanted, self._tracker.tracks))
        if frame := self._frame:
            self._end(frame, self._ended(), "reloaded", STOP_REFINE_TIMEOUT)
        self._events += self._rules.configure(config, frame)
        self._configure_detection()
        self._configure_refine(models)
        counts, moving = self._rules.counts() if frame else (None, None)
        return Report(events=self._take_events(), counts=counts, moving=moving)

    def process(self, frame: Frame) -> Report:
        now, tracker = frame.position, self._tracker
        # While dozing, frames are far apart by choice, so don't treat the camera as slow.
        interval = now - self._frame.position if self._frame and not frame.is_dozing else 0.0
        self._stage_began = time.perf_counter()
        scene = FrameScene(frame, self._motion, self._references, self._filters)
        if self._motion and (self._motion.is_new_scene or not self._scheduler):
            self._scheduler = self._new_scheduler(frame.picture)
        if frame.shift:
            self._rules.move(frame.shift)
        plan, found = WHOLE_FRAME_PLAN, Detections()

        def detect(tracks: Sequence[Track]) -> tuple[Sequence[Observation], Coverage]:
            nonlocal plan, found
            if self._scheduler:
                plan = self._scheduler.plan(tracks, self._rules.pending(now), self._budget(interval), now)
            self._end_stage("motion")
            found = self._detect(frame, plan)
            self._end_stage("inference")
            return found.observations, plan.coverage

        update = tracker.update(now, detect, scene)
        self._frame = frame
        self._references.record(tracker.tracks)
        if any(needs_more_frames(track, self._parameters.scheduler) for track in tracker.tracks):
            self._fast_at = now
        if self._motion and self._scheduler:
            self._motion.learn(t.box for t in tracker.tracks if t.is_moving_object)
            if plan.mosaics:
                self._scheduler.record(plan, found.cut_boxes, tracker.tracks, now)
            self._scheduler.search_paths_of(update.rejected, now)
        # Compare with the rules' tracks, so that no `start` or `end` is lost with a frame that failed.
        started, ended = [t for t in tracker.tracks if t.id and t not in self._rules.tracks], self._ended()
        self._events += self._rules.update(frame, interval, started, tracker.tracks)
        self._end(frame, ended, "gone", 0.0 if self._config.realtime else FILE_REFINE_TIMEOUT, started)
        snapshots = self._take_snapshots(frame, started, ended)
        counts, moving = self._rules.counts() if self._events or self._rules.has_changed else (None, None)

        doubted = [
            t for t in tracker.tracks if t.is_detected and not t.id and t.was_background and t.checks > 3
        ]
        report = Report(
            frame=frame.index,
            position=now,
            result=self._result(frame, found.results),
            snapshots=tuple(snapshots),
            counts=counts,
            moving=moving,
            motion=tuple(scene.unexplained),
            regions=tuple(tile.window for mosaic in plan.mosaics for tile in mosaic.tiles),
            inferences=len(found.results),
            dropped=(
                *found.dropped,
                *explain_unmatched(update.unmatched),
                *(Dropped.of("unconfirmed", t.detection) for t in (*update.rejected, *doubted) if t.findings),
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

    def interrupt(self) -> Report:
        if (frame := self._frame) is None:
            return Report()
        self._tracker.tracks = [track for track in self._tracker.tracks if track.id and track.is_stationary]
        self._end(frame, ended := self._ended(), "offline", STOP_REFINE_TIMEOUT)
        self._scheduler = None  # a new one scans for what came meanwhile
        snapshots = self._snapshots.take_due(frame.position, ended)
        counts, moving = self._rules.counts()
        return Report(snapshots=tuple(snapshots), events=self._take_events(), counts=counts, moving=moving)

    @property
    def is_idle(self) -> bool:
        return bool(
            self._frame
            and self._scheduler
            and self._scheduler.is_idle(self._tracker.tracks, self._frame.position)
            and self._rules.is_idle
            and (not self._refinement or self._refinement.is_idle)
        )

    @property
    def needs_more_frames(self) -> bool:
        return bool(self._frame and self._frame.position - self._fast_at < FAST_RATE_SECONDS)

    def is_unchanged(self, picture: Picture) -> bool:
        if not (self._motion and self._scheduler):
            return False
        motion, most = self._motion.preview(picture), self._parameters.tracker.unchanged_share
        named = [track for track in self._tracker.tracks if not track.is_blob]
        return (
            not motion.is_new_scene
            and all(motion.share_changed(track.observed_box, track.verified_at) < most for track in named)
            and all(map(self._scheduler.is_flicker, motion.blobs(track.box for track in named)))
        )

    def _reset(self) -> None:
        self._motion = self._frame = None
        self._fast_at = -math.inf
        self._references = ReferenceFrames(self._parameters.references)
        self._configure_detection()
        self._tracker = Tracker(self._parameters.tracker, self._ids)
        self._reported: list[tuple[str | None, Box]] = []

    def _configure_detection(self) -> None:
        p = self._parameters
        self._configure_motion()
        self._scheduler = None  # a new one scans for whatever the old filters left out
        self._detector = RegionDetector(self._filters, self._predictor, self._pixels, p.regions, p.tracker)

    def _new_scheduler(self, picture: Picture) -> Scheduler:
        p, has_regions = self._parameters, self._config.regions and self._takes_crops
        size = picture.width, picture.height
        planner = RegionPlanner(size, self._pixels, self._predictor.input_sizes, p.regions)
        return Scheduler(planner if has_regions else None, p.scheduler)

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
            or (filters.ignores(box) and filters.ignores(track.path[0]))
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
        """Add the refine events, waiting up to `timeout` seconds for an ended track's, and then the ends."""
        try:
            if self._refinement:
                refinements = self._refinement.update(frame, started, ended, timeout)
                self._rules.remember_refinements(refinements)
                self._events += refinements
        except Exception:  # whatever it was, the tracks must still end
            log.exception("refine failed")
        self._events += self._rules.end(frame, ended, reason)

    def _take_events(self) -> tuple[Event, ...]:
        events, self._events = self._events, []
        return tuple(events)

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
            if (
                each.has_frame_bonus
                and each.detection.score < SURE_SCORE
                and self._is_suspect(each.detection.box)
            ):
                each.treat_as_crop()
        # Drop weak boxes where a track's object has left, or the track would stay on the furniture behind it.
        if weak := [each for each in found.observations if not each.is_confident]:
            resting = (t for t in self._tracker.tracks if t.id and t.is_slow and not t.is_unchanged)
            vacated = [track.box for track in resting if self._references.is_vacated(track)]
            stale = [each for each in weak if any(iou(each.detection.box, box) for box in vacated)]
            found.observations = [each for each in found.observations if each not in stale]
        return found

    def _is_suspect(self, box: Box) -> bool:
        """Whether a whole-frame detection needs more proof: a crop can check it, or it may be background."""
        if not self._scheduler:
            return False
        if self._scheduler.can_magnify(box) or self._references.is_known_background(box):
            return True
        return bool(area(box) > 0.4 and self._motion and self._motion.share_foreground(box) < 0.3)

    def _result(self, frame: Frame, results: Sequence[Result]) -> Result | None:
        """The visible tracks as a result, or None if no model ran and none of them moved."""
        tracks = [track for track in self._tracker.tracks if track.is_visible]
        before, self._reported = self._reported, [(track.id, track.box) for track in tracks if track.id]
        self._latest = results[-1] if results else self._latest
        if not self._latest or (not results and self._reported == before):
            return None
        # Add the detections under second labels, which have no track of their own.
        others = [
            found
            for track in self._tracker.tracks
            if track.is_detected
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
        is_predicted = not track.is_detected
        # With `motion = false` a result is the model's own output, so its boxes aren't smoothed.
        box = track.box if is_predicted or self._config.motion else track.detection.box
        zones, is_still = self._rules.zones_of(track), bool(track.id) and track.is_stationary
        found = Detection(
            track.label, track.detection.class_id, track.score, box, track.id, zones, is_predicted, is_still
        )
        seen = track.detection
        return found.with_shapes_of(seen, seen.box, box if is_predicted else seen.box)


def explain_unmatched(unmatched: Sequence[Observation]) -> list[Dropped]:
    """The wanted detections that began no track, each with the key that kept it from doing so."""
    return [
        Dropped.of("ignore" if each.is_ignored else "min_score", each.detection)
        for each in unmatched
        if each.is_wanted and each.is_confident == each.is_ignored
    ]
