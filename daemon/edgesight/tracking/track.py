"""A track: one object's observations over time, and the evidence that it is real."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property

from edgesight.tracking.kalman import BoxKalmanFilter, edges_touched
from edgesight.tracking.parameters import TrackerParameters
from edgesight.values.geometry import Box, Point, area, centre, grown, iou, moved, share_inside
from edgesight.values.results import UNKNOWN, Detection

Appearance = tuple[float, ...]  # levels from 0 to 255, such as the colours down the middle of a box

CUT_QUALITY = 0.6
NO_CLASS = -1
PATH_LENGTH = 64  # observations


class Observation:
    """A detection, with the evidence that its score gives for a real object.

    `appearance` is called only if needed. An observation that isn't `wanted` has a label that the camera
    filters out: it can continue a track, but not begin one.
    """

    def __init__(
        self,
        detection: Detection,
        threshold: float,
        parameters: TrackerParameters,
        *,
        appearance: Callable[[], Appearance] = lambda: (0.0,),
        in_crop: bool = False,
        wanted: bool = True,
        can_move: bool = True,
        ignored: bool = False,
    ) -> None:
        self.detection, self.in_crop, self.is_wanted = detection, in_crop, wanted
        self.can_move = can_move  # False for a label such as "mouse", often given to a car from above
        self.is_ignored = ignored  # it lies in one of the camera's `ignore` polygons
        self.aliases: dict[str, Observation] = {}  # the same box under other labels, with lower scores
        self.is_confident = detection.score >= threshold  # a weak one can only continue a track
        margin = (detection.score - threshold) / max(1 - threshold, 0.01)
        self.evidence = self._crop_evidence = margin - parameters.crop_penalty
        if self.is_confident and not in_crop:
            self.evidence = max(self.evidence, parameters.whole_frame_evidence)
        self._appearance = appearance

    @property
    def variants(self) -> list["Observation"]:
        """This observation and its aliases."""
        return [self, *self.aliases.values()]

    @property
    def has_frame_bonus(self) -> bool:
        """Whether its evidence was raised because it was found in the whole frame."""
        return self.evidence > self._crop_evidence

    @property
    def can_begin_track(self) -> bool:
        """Whether it is confident, has a wanted label, and lies outside the camera's `ignore` polygons."""
        return self.is_confident and self.is_wanted and not self.is_ignored

    def with_label(self, label: str) -> "Observation | None":
        """The variant that has this label, if any."""
        return self if label == self.detection.label else self.aliases.get(label)

    def treat_as_crop(self) -> None:
        """Take back the bonus for a whole-frame detection."""
        self.evidence = self._crop_evidence

    @cached_property
    def appearance(self) -> Appearance:
        """The colours in the box, measured at the first use."""
        return self._appearance()


class Presence(Enum):
    """What the pixels show of a resting object that the model has missed."""

    SAME = auto()  # the pixels are as when it was last observed
    OTHER_LIGHT = auto()  # its edges show in other light, or it is too dark to tell
    OCCLUDED = auto()
    GONE = auto()  # its place is in view, and it isn't there


class Track:
    """One object. It begins as a motion blob or as a detection, and either can continue it.

    A track is tentative until it is confirmed, and only then has an id and events. Times are stream time, in
    seconds. A check is an inference that covered the track's box, and so gave a hit or a miss.
    """

    def __init__(self, box: Box, now: float, aspect: float, parameters: TrackerParameters) -> None:
        self.id: str | None = None
        self.arrived = True  # False if it turns out to have been there all along
        self.detection = Detection(UNKNOWN, NO_CLASS, 0.0, box)  # the latest, under the track's label
        self.findings: list[Detection] = []  # the latest detection, under each wanted label
        self.appearance: Appearance = ()
        self.kalman = BoxKalmanFilter(box, aspect, parameters.kalman)
        self.observed_box = self._resting_box = box
        self.path = deque([box], PATH_LENGTH)  # its latest observed boxes
        self.created_at = self.observed_at = self.presence_since = self._resting_since = self._now = now
        self.checked_at = -math.inf  # the latest check
        self.present_at = now  # when it was last believed to be there
        self.verified_at = now  # when an observation or its pixels last showed it
        self.change = 0.0  # the share of its pixels that have changed since then
        self.presence: Presence | None = None  # only while the model misses it
        self.evidence = 0.0  # that it is real: a decaying sum of its observations' evidence
        self.prediction_iou = 0.3  # a running mean of the IoU of its observations with its predictions
        self.checks = 0  # hits and misses
        self.hits = self.confident_hits = 0  # detections
        self.unwanted_hits = 0  # confident detections under a label that can move, but is filtered out
        self.hit_streak = 0  # confident hits in a row
        self.misses = 0  # misses in a row
        self.is_motion_only = True  # the latest observation was a blob
        self.was_background = False  # it was detected in a place that had long looked the same
        self.parent: Track | None = None  # the confirmed track that it began within or around
        self.has_whole_path = True
        self._was_displaced = False  # the latest observation was away from its resting box
        self._votes: defaultdict[tuple[str, int], float] = defaultdict(float)
        self._parameters = parameters

    @property
    def label(self) -> str:
        """The label with the most votes. It is fixed once the track is confirmed."""
        return self.detection.label

    @property
    def score(self) -> float:
        """The score of the latest confident detection."""
        return self.detection.score

    @property
    def box(self) -> Box:
        """The Kalman filter's estimate for the present frame."""
        return self.kalman.box

    @property
    def search_box(self) -> Box:
        """Where to look: the predicted box, or the observed one if the prediction is mostly off the frame."""
        return self.box if area(self.box) > area(self.observed_box) / 2 else self.observed_box

    @property
    def is_observed(self) -> bool:
        """Whether a detection or a blob has updated it on the present frame."""
        return self.observed_at == self._now

    @property
    def is_detected(self) -> bool:
        """Whether a detection has updated it on the present frame."""
        return self.is_observed and not self.is_motion_only

    @property
    def is_blob(self) -> bool:
        """Whether it is motion alone: tentative, and never detected."""
        return not (self.id or self.hits)

    @property
    def is_missed(self) -> bool:
        """Whether the model missed it at the latest check, or has never detected it confidently."""
        return self.misses > 0 or not self.confident_hits

    @property
    def is_unchanged(self) -> bool:
        """Whether its pixels are the same as when it was last known to be there."""
        return self.change < self._parameters.unchanged_share

    @property
    def resting_seconds(self) -> float:
        """The time for which it has been in one place."""
        return self.present_at - self._resting_since

    @property
    def is_stationary(self) -> bool:
        """Whether it has rested for `stationary_seconds`, or since before it was found."""
        return self.resting_seconds >= self._parameters.stationary_seconds

    @property
    def is_slow(self) -> bool:
        """Whether it is at rest or nearly so. Unlike `is_stationary`, this holds as soon as it stops."""
        is_resting = self.is_stationary or (self.was_background and self.is_unchanged)
        return is_resting or self.kalman.speed < self._parameters.slow_speed

    @property
    def is_fast(self) -> bool:
        """Whether it moves too fast to be tracked at a few frames a second."""
        return self.bounded_speed > self._parameters.fast_speed

    @property
    def is_unwanted(self) -> bool:
        """Whether it is tentative, and mostly detected under a label that the camera filters out."""
        return (
            not self.id and self.unwanted_hits > self.confident_hits and 3 * self.unwanted_hits >= self.checks
        )

    @property
    def is_moving_object(self) -> bool:
        """Whether it is a real object in motion, which the background model must not learn."""
        is_real = bool(self.id) or (
            self.bounded_speed > self._parameters.slow_speed and len(self.path) > 2 and self._is_straight
        )
        return is_real and not self.is_stationary and (self.is_observed or not self.is_missed)

    @property
    def travel(self) -> float:
        """The length of its path, in sizes. Opposite edges must both move, so growth doesn't count."""
        first, last, (width, height) = self.path[0], self.path[-1], self.kalman.size
        x0, y0, x1, y1 = (now - then for then, now in zip(first, last, strict=True))
        x, y = (min(abs(a), abs(b)) if a * b > 0 else 0.0 for a, b in ((x0, x1), (y0, y1)))
        return math.hypot(x / _bounded(width), y / _bounded(height))

    @property
    def bounded_speed(self) -> float:
        """Its speed in sizes a second, with the size bounded as for `travel`."""
        (x, y), (width, height) = self.kalman.velocity, self.kalman.size
        return math.hypot(x * width / _bounded(width), y * height / _bounded(height))

    @property
    def has_travelled(self) -> bool:
        """Whether it has gone further than its size, and fairly straight."""
        return self.travel >= self._parameters.confirm_travel and self._is_straight

    @property
    def _is_straight(self) -> bool:
        points = [centre(box) for box in self.path]
        length = sum(map(math.dist, points, points[1:]))
        return math.dist(points[0], points[-1]) >= self._parameters.min_straightness * length

    @property
    def origin(self) -> Box:
        """Where it came from: the start of its path, or just outside the frame if it came in there."""
        (x0, y0), (x1, y1) = centre(first := self.path[0]), centre(self.observed_box)
        if not self.travel:
            return _beyond_edge(first, (x0 - x1, y0 - y1)) if iou(first, self.observed_box) < 0.7 else first
        # Use the present size, since the first blob may have shown only a part of the object.
        whole = first if any(edges_touched(first)) else moved(self.observed_box, (x0 - x1, y0 - y1))
        return _beyond_edge(whole, (x0 - x1, y0 - y1))

    @property
    def destination(self) -> Box:
        """Where it went: just outside the frame if it was leaving, and else where it was last observed."""
        if not self.is_leaving:
            return self.observed_box
        (x0, y0), (x1, y1) = centre(self.path[max(len(self.path) - 5, 0)]), centre(last := self.observed_box)
        return _beyond_edge(last, (x1 - x0, y1 - y0), edges_touched(grown(last, 0.5)))

    @property
    def is_leaving(self) -> bool:
        """Whether it is heading out of the frame, and is predicted to be at the edge or beyond."""
        (edge_x, edge_y), (speed_x, speed_y) = edges_touched(self.box), self.kalman.velocity
        return edge_x * speed_x + edge_y * speed_y > 0.5 * self.kalman.speed > 0 and not self.is_stationary

    @property
    def is_visible(self) -> bool:
        """Whether its box belongs in the frame's result."""
        if not self.id:
            return self.is_detected and bool(self.findings or self.confident_hits)
        if not area(self.box) or self.presence is Presence.GONE:
            return False
        if self.is_observed or not self.is_missed or self.is_stationary:
            return True
        return self._now - self.present_at <= self._parameters.visible_timeout and not self.is_leaving

    @property
    def quality(self) -> float:
        """A score for the latest observation as a picture: confident, large, and not cut by the frame."""
        box, score = self.observed_box, 0.25 if self.is_motion_only else self.score
        return score * math.sqrt(area(box)) * (CUT_QUALITY if any(edges_touched(box)) else 1.0)

    def matches_label(self, label: str) -> bool:
        """Whether this is its label or, unless it is stationary, any label that it has had a vote for."""
        return label == self.label or (not self.is_stationary and any(label == key[0] for key in self._votes))

    def predict(self, now: float, change: float, shift: Point) -> None:
        """Advance to `now`. `change` is the share of its pixels that have changed since `verified_at`."""
        if any(shift):
            self.kalman.move(shift)
            self.observed_box = moved(self.observed_box, shift)
            self._resting_box = moved(self._resting_box, shift)
            self.path = deque((moved(box, shift) for box in self.path), PATH_LENGTH)
        self.change = max(self.change, change)
        if self.is_unchanged and not self.is_blob:
            self.present_at = now
        if self.is_unchanged and now - self.observed_at > self._parameters.visible_timeout:
            self.kalman.halt()
        else:
            self.kalman.predict(now - self._now)
        self._now = now

    def update_from_blob(self, blob: Box) -> None:
        """Correct the track by a motion blob on the present frame."""
        self.prediction_iou += self._parameters.evidence_decay * (iou(self.box, blob) - self.prediction_iou)
        if self.confident_hits > 1:
            self.kalman.update(blob, self._parameters.kalman.blob_noise_factor)
        else:
            self.kalman.update_from_blob(blob)
        self.is_motion_only = True
        self._mark_observed(blob)

    def update(self, observation: Observation) -> None:
        """Correct the track by a detection on the present frame."""
        p, box = self._parameters, observation.detection.box
        self.prediction_iou += p.evidence_decay * (iou(self.box, box) - self.prediction_iou)
        if self.is_motion_only and self.confident_hits < 2:
            self.kalman.reset(box)
        else:
            self.kalman.update(box)
        self._vote(observation)
        is_confident = any(each.is_confident and each.is_wanted for each in observation.variants)
        # Waive the crop penalty for a confident detection, unless the place is known background.
        least = p.crop_penalty if is_confident and not self.was_background else -p.crop_penalty
        self.evidence += max(observation.evidence, least) - p.evidence_decay * self.evidence
        self.checks += 1
        self.hits, self.confident_hits = self.hits + 1, self.confident_hits + is_confident
        self.hit_streak = self.hit_streak + 1 if is_confident else 0
        if not self.appearance:
            self.appearance = observation.appearance
        elif observation.evidence >= 0 and (observation.with_label(self.label) or not self.is_stationary):
            pairs = zip(self.appearance, observation.appearance, strict=True)
            self.appearance = tuple(old + p.evidence_decay * (new - old) for old, new in pairs)
        self.misses, self.checked_at, self.is_motion_only = 0, self._now, False
        self._mark_observed(box)

    def confirm(self, track_id: str, *, arrived: bool, label: str | None = None) -> None:
        """Give it an id. An object that was there before and hasn't moved is stationary at once."""
        self.id, self.arrived, self.parent = track_id, arrived, None
        if label:
            self.detection = Detection(label, NO_CLASS, 0.0, self.observed_box)
        if not arrived and iou(self.path[0], self.observed_box) >= self._parameters.resting_iou:
            self._resting_since -= self._parameters.stationary_seconds

    def forget_path(self) -> None:
        """Restart the path from the latest observed box."""
        self.path, self.has_whole_path = deque([self.observed_box], PATH_LENGTH), False

    def merge(self, newer: "Track") -> None:
        """Take over the motion and appearance of a newer track of the same object."""
        self.kalman, self.appearance, self.findings = newer.kalman, newer.appearance, newer.findings
        self.detection = replace(newer.detection, label=self.label, class_id=self.detection.class_id)
        self.misses, self.checked_at, self.is_motion_only = (
            newer.misses,
            newer.checked_at,
            newer.is_motion_only,
        )
        self._mark_observed(newer.observed_box)

    def mark_missed(self) -> None:
        """Count a check that didn't find it."""
        self.misses, self.checks, self.hit_streak, self.checked_at = (
            self.misses + 1,
            self.checks + 1,
            0,
            self._now,
        )
        self.evidence *= 1 - self._parameters.evidence_decay
        if self.is_stationary:
            self.kalman.halt()

    def mark_presence(self, presence: Presence) -> None:
        """Record what the pixels show of it while the model misses it."""
        if self.presence is not presence:
            self.presence, self.presence_since = presence, self._now
        if presence in (Presence.SAME, Presence.OTHER_LIGHT):
            self.present_at, self.verified_at, self.change = self._now, self._now, 0.0
        else:
            self.change = max(self.change, self._parameters.unchanged_share)

    def _vote(self, observation: Observation) -> None:
        """Add the observation's labels to the votes. A tentative track takes the leading wanted label."""
        wanted = [each for each in observation.variants if each.is_wanted]
        self.findings = [each.detection for each in wanted if each.is_confident]
        for found in (each.detection for each in wanted):
            self._votes[found.label, found.class_id] += found.score
        label, class_id = self.label, self.detection.class_id
        if not self.id and self._votes:
            label, class_id = max(self._votes, key=self._votes.__getitem__)
        own = observation.with_label(label) or observation
        best = own if own.is_confident else observation if observation.is_confident else None
        score = best.detection.score if best else self.score
        if (own.detection.label, own.detection.score) == (label, score):
            self.detection = own.detection
        else:
            self.detection = replace(own.detection, label=label, class_id=class_id, score=score)

    def _mark_observed(self, found: Box) -> None:
        box = self.observed_box = self.box if area(self.box) else found
        if self.is_observed:
            self.path.pop()
        self.has_whole_path &= len(self.path) < PATH_LENGTH
        self.path.append(box)
        self.observed_at = self.present_at = self.verified_at = self._now
        self.presence, self.change, p = None, 0.0, self._parameters
        # Treat a box inside the resting box as partial occlusion, and not as movement.
        is_part = self.is_stationary and share_inside(box, self._resting_box) > p.association.nested_share
        is_away = iou(box, self._resting_box) < p.resting_iou and not is_part
        # Require two displaced boxes in a row, since a passer-by can spoil one.
        self._was_displaced = is_away and self.is_stationary and not self._was_displaced
        if is_away and not self._was_displaced:
            self._resting_box, self._resting_since = box, self._now


def _bounded(side: float) -> float:
    """Clamp a size, or a speck would travel far when the camera shakes, and a near car never would."""
    return min(max(side, 0.05), 0.18)


def _beyond_edge(box: Box, course: Point, edges: tuple[int, int] | None = None) -> Box:
    """The box moved along `course` until it is past the edge that it touches, if it is heading out there."""
    length = math.hypot(*course)
    times = [
        (1 - box[axis] if edge > 0 else box[axis + 2]) / abs(course[axis])
        for axis, edge in enumerate(edges or edges_touched(box))
        if edge * course[axis] > length / 2
    ]
    time = min(times, default=0.0)
    return moved(box, (course[0] * time, course[1] * time))
