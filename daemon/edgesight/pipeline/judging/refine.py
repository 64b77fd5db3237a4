"""Second models: which crops of a track they get, on a thread of their own, and their combined result."""

import logging
import math
import queue
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from edgesight.cameras.frame import Frame, Picture
from edgesight.cameras.privacy import cut_out
from edgesight.config.schema import RefineConfig
from edgesight.drawing import CONTEXT, square_around
from edgesight.errors import EdgesightError
from edgesight.inference.predictor import Predictor
from edgesight.models.catalogue import is_promptable
from edgesight.pipeline.filters import LabelFilter
from edgesight.pipeline.judging.rules import event_of
from edgesight.tracking.track import Track
from edgesight.values.geometry import Box, area, box_from, box_within, point_from, shrunk
from edgesight.values.results import Classification, Detection, Event, Keypoint, Pose, Result, Segment

log = logging.getLogger(__name__)

BACKLOG = 12  # crops that may wait for the model
VOTES = 3  # results that make an event
OUTLINE_CONTEXT = 1.6  # in place of CONTEXT, for a model that outlines the object
MAX_CROP_SIDE = 448
START_UP_SECONDS = 60.0
CROP_SECONDS = 0.4  # between crops, so that they differ
RETRY_SECONDS = 5.0  # after the model couldn't run
MIN_QUALITY_GAIN = 1.3  # times the quality of the best crop so far

PendingResult = Future[Result | None]  # None: the model couldn't run


class _Job(NamedTuple):
    crop: Picture
    window: Box  # the crop, on the frame
    box: Box  # the object, on the crop
    future: PendingResult


class Refiner:
    """Runs a second model on crops, on a thread of its own so that detection never waits for it."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._outlines = predictor, is_promptable(predictor.settings)
        self.votes = 1 if self._outlines else VOTES  # an outline takes seconds, and one is enough
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._closed = False
        threading.Thread(target=self._work, name="refine", daemon=True).start()

    def submit(self, picture: Picture, box: Box) -> PendingResult | None:
        """Queue a crop, or return None if too many wait. The result is in fractions of `picture`."""
        if self._closed or self._jobs.qsize() >= BACKLOG:
            return None
        window = square_around(box, picture, OUTLINE_CONTEXT if self._outlines else CONTEXT)
        crop = cut_out(picture, shrunk(picture.size_of(window), MAX_CROP_SIDE), window)
        job = _Job(crop, window, box_within(window, box), Future())
        self._jobs.put(job)
        return job.future

    def close(self) -> None:
        """End the thread, without waiting for it."""
        self._closed = True
        self._jobs.put(None)

    def _run(self, crop: Picture, box: Box) -> Result:
        self._predictor.wait_ready(START_UP_SECONDS)
        return self._predictor.outline(crop, box=box) if self._outlines else self._predictor.predict(crop)

    def _work(self) -> None:
        for job in iter(self._jobs.get, None):
            job.future.set_result(None if self._closed else self._attempt(job))

    def _attempt(self, job: _Job) -> Result | None:
        try:
            return _in_frame(self._run(job.crop, job.box), job.window)
        except EdgesightError as error:  # the model's own status reports it
            log.debug("refine: %s", error)
        except Exception:  # whatever it was, later tracks still need this thread
            log.exception("refine failed")
        return None


def _in_frame(result: Result, window: Box) -> Result:
    """Map outlines and keypoints from fractions of the crop to fractions of the frame."""
    found = result.detections or ()
    masks = tuple(map(_as_segment, (each for each in found if each.polygons)))
    bodies = tuple(Pose(each.score, each.keypoints) for each in found if each.keypoints)
    result = replace(result, segments=masks or result.segments, poses=bodies or result.poses)
    segments = result.segments and tuple(
        replace(
            segment,
            area=segment.area * area(window),
            box=box_from(window, segment.box),
            polygons=tuple(tuple(point_from(window, p) for p in polygon) for polygon in segment.polygons),
        )
        for segment in result.segments
    )
    poses = result.poses and tuple(_pose_in_frame(pose, window) for pose in result.poses)
    return replace(result, segments=segments, poses=poses)


def _pose_in_frame(pose: Pose, window: Box) -> Pose:
    keypoints = (Keypoint(k.name, *point_from(window, (k.x, k.y)), k.score) for k in pose.keypoints)
    return Pose(pose.score, tuple(keypoints))


def _as_segment(found: Detection) -> Segment:
    polygons = found.polygons or ()
    share = sum(cv2.contourArea(np.array(polygon, np.float32)) for polygon in polygons)
    return Segment(found.label, found.class_id, share, found.box, polygons)


class Refinement:
    """A camera's refine steps: sends crops of its tracks to second models, and makes their events."""

    def __init__(self, configs: Mapping[str, RefineConfig], refiners: Mapping[str, Refiner]) -> None:
        self._refiners = [(name, refiners[name], LabelFilter(c.labels)) for name, c in configs.items()]
        self._ballots: list[_Ballot] = []

    @property
    def is_idle(self) -> bool:
        """Whether no result is awaited."""
        return not any(ballot.awaited for ballot in self._ballots)

    def update(
        self, frame: Frame, started: Sequence[Track], ended: Sequence[Track], timeout: float
    ) -> list[Event]:
        """Send due crops and return new events, waiting up to `timeout` seconds for ended tracks' results."""
        for track in started:
            wanted = [(name, refiner) for name, refiner, labels in self._refiners if track.label in labels]
            self._ballots += [_Ballot(name, refiner, track) for name, refiner in wanted]
        closing = [ballot for ballot in self._ballots if ballot.track in ended]
        for ballot in closing:
            ballot.is_closed = True
        if closing and timeout:
            wait([future for ballot in closing for future in ballot.awaited], timeout)
        events = [event for ballot in self._ballots if (event := ballot.update(frame))]
        self._ballots = [ballot for ballot in self._ballots if ballot.awaited or not ballot.is_closed]
        return events


class _Ballot:
    """One second model's votes on one track."""

    def __init__(self, name: str, refiner: Refiner, track: Track) -> None:
        self.track = track
        self.is_closed = False
        self.awaited: dict[PendingResult, float] = {}  # with the quality of each crop
        self._name = name
        self._refiner = refiner
        self._results: list[tuple[float, Result]] = []
        self._next_crop = -math.inf
        self._announced: str | None = None

    def update(self, frame: Frame) -> Event | None:
        has_new_result = self._collect(frame.position)
        if self._wants_crop(frame.position) and (
            future := self._refiner.submit(frame.picture, self.track.search_box)
        ):
            self.awaited[future] = self.track.quality
            self._next_crop = frame.position + CROP_SECONDS
        is_final = self.is_closed and not self.awaited
        if not (is_final or (has_new_result and len(self._results) >= self._refiner.votes)):
            return None
        winner, details = tally(self._results)
        if winner in (None, self._announced):
            return None
        self._announced = winner
        return event_of("refine", self.track, frame, refine=self._name, **details)

    def _collect(self, now: float) -> bool:
        before = len(self._results)
        for future in [future for future in self.awaited if future.done()]:
            quality = self.awaited.pop(future)
            if result := future.result():
                self._results.append((quality, result))
            else:
                self._next_crop = now + RETRY_SECONDS
        return len(self._results) > before

    def _wants_crop(self, now: float) -> bool:
        if self.is_closed or self.track.misses or now < self._next_crop:
            return False
        qualities = [*self.awaited.values(), *(quality for quality, _ in self._results)]
        if len(qualities) < self._refiner.votes:
            return True
        is_better = self.track.quality > MIN_QUALITY_GAIN * max(qualities)
        return is_better and self._refiner.votes > 1 and len(qualities) < 2 * self._refiner.votes


def tally(votes: list[tuple[float, Result]]) -> tuple[str | None, dict[str, Any]]:
    """The winner and the event's fields: labels averaged by crop quality, or the best crop's shapes."""
    answered = [(quality, result) for quality, result in votes if result.findings]
    if not answered:
        return None, {}
    _, best = max(answered, key=lambda vote: vote[0])
    shapes = {"segments": best.segments, "poses": best.poses} if best.segments or best.poses else {}
    if shapes and not best.detections:
        return "shape", shapes
    total = sum(quality for quality, _ in answered)
    scores: dict[tuple[str, int], float] = defaultdict(float)
    for quality, result in answered:
        found: Sequence[Classification | Detection] = result.classes or result.detections or ()
        # Worst first, so that a detector's best box of each label is the one that stays.
        for key, score in {(f.label, f.class_id): f.score for f in reversed(found)}.items():
            scores[key] += score * quality / total
    classes = sorted((Classification(*key, score) for key, score in scores.items()), key=lambda c: -c.score)
    return classes[0].label, {"classes": tuple(classes), **shapes}
