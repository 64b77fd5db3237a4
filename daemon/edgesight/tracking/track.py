"""One object through time: what was observed of it, and a Kalman filter for where it is going."""

import math
from collections import Counter
from collections.abc import Callable
from enum import Enum, auto
from functools import cached_property

from edgesight.geometry import Box, area, centre, clip_box, iou, sides
from edgesight.results import Detection
from edgesight.tracking.parameters import KalmanParameters, TrackerParameters

Appearance = tuple[float, ...]  # levels from 0 to 255, such as the colours down the middle of a box

EDGE = 0.01  # a box this near to the frame's edge is taken to be cut by it
CUT_QUALITY = 0.6


class Observation:
    """A detection, with the evidence that its score gives for a real object.

    `appearance` is called only if needed. `aspect` is the frame's width over its height.
    """

    def __init__(
        self,
        detection: Detection,
        threshold: float,
        parameters: TrackerParameters,
        *,
        appearance: Callable[[], Appearance] = lambda: (0.0,),
        aspect: float = 1.0,
        in_crop: bool = False,
    ) -> None:
        margin = (detection.score - threshold) / max(1 - threshold, 0.01)
        self.detection, self.aspect, self._appearance = detection, aspect, appearance
        self.is_confident = detection.score >= threshold  # if not, it can continue a track but not begin one
        self.is_marginal = margin < parameters.marginal_margin
        self.is_background = False  # set where a marginal one lies on pixels that have long been the same
        self.evidence = margin - parameters.crop_margin
        if self.is_confident and not in_crop:
            self.evidence = max(self.evidence, parameters.whole_frame_evidence)

    @cached_property
    def appearance(self) -> Appearance:
        return self._appearance()


def appearance_distance(a: Appearance, b: Appearance) -> float:
    """The mean difference, as a share of the range of brightness."""
    return sum(abs(x - y) for x, y in zip(a, b, strict=True)) / (255 * len(a))


def edges_touched(box: Box) -> tuple[int, int]:
    """For x and y: -1 at the frame's low edge, 1 at its high edge, 0 at neither or both."""
    return (box[2] > 1 - EDGE) - (box[0] < EDGE), (box[3] > 1 - EDGE) - (box[1] < EDGE)


class _Axis:
    """A constant-velocity Kalman filter for one coordinate. Floats are far quicker than 2 x 2 matrices."""

    def __init__(self, value: float, noise: float, speed_noise: float) -> None:
        self.value, self.speed = value, 0.0
        self.variance, self._covariance, self._speed_variance = noise**2, 0.0, speed_noise**2

    def predict_covariance(self, seconds: float, process_noise: float) -> None:
        noise = process_noise**2 * seconds
        self.variance += seconds * (2 * self._covariance + seconds * (self._speed_variance + noise / 3))
        self._covariance += seconds * (self._speed_variance + noise / 2)
        self._speed_variance += noise

    def update(self, measured: float, noise: float) -> None:
        total = self.variance + noise**2
        gain, speed_gain = self.variance / total, self._covariance / total
        error = measured - self.value
        self.value += gain * error
        self.speed += speed_gain * error
        self._speed_variance -= speed_gain * self._covariance
        self._covariance *= 1 - gain
        self.variance *= 1 - gain


class BoxKalmanFilter:
    """Filters a box's centre, and smooths its width and height."""

    def __init__(self, box: Box, aspect: float, parameters: KalmanParameters) -> None:
        self.box = box
        self._aspect, self._parameters = aspect, parameters
        self._resize(*sides(box))
        self._x, self._y = (
            _Axis(value, parameters.measurement_noise * size, parameters.initial_speed_noise * size)
            for value, size in zip(centre(box), self.size, strict=True)
        )
        self._since_update = 0.0

    @property
    def velocity(self) -> tuple[float, float]:
        """In sizes a second."""
        return self._x.speed / self.size[0], self._y.speed / self.size[1]

    @property
    def speed(self) -> float:
        return math.hypot(*self.velocity)

    @property
    def uncertainty(self) -> float:
        """How far from the prediction a detection is likely to be, in sizes."""
        return math.sqrt(self._x.variance / self.size[0] ** 2 + self._parameters.measurement_noise**2)

    def distance(self, box: Box) -> float:
        """Between centres, in sizes."""
        x, y = centre(box)
        return math.hypot((x - self._x.value) / self.size[0], (y - self._y.value) / self.size[1])

    def predict(self, seconds: float) -> None:
        p = self._parameters
        moving = min(seconds, max(p.max_coast_seconds - self._since_update, 0.0))
        self._since_update += seconds
        self._x.predict_covariance(seconds, p.process_noise * self.size[0])
        self._y.predict_covariance(seconds, p.process_noise * self.size[1])
        if moving and self.speed > p.min_speed:
            self._x.value += self._x.speed * moving
            self._y.value += self._y.speed * moving
            self._place()

    def update(self, box: Box) -> None:
        p, (width, height), (x, y) = self._parameters, sides(box), centre(box)
        gain = 1 - math.exp(-max(self._since_update, p.min_resize_step_seconds) / p.resize_seconds)
        self._resize(
            self._width + gain * (width - self._width), self._height + gain * (height - self._height)
        )
        self._x.update(x, p.measurement_noise * self.size[0])
        self._y.update(y, p.measurement_noise * self.size[1])
        self._since_update = 0.0
        self._place()

    def halt(self) -> None:
        self._x.speed = self._y.speed = 0.0

    def _resize(self, width: float, height: float) -> None:
        self._width, self._height = width, height
        side = math.sqrt(width * height * self._aspect)
        self.size = side / self._aspect, side  # one size, as fractions of the frame's width and height

    def _place(self) -> None:
        x, y, dx, dy = self._x.value, self._y.value, self._width / 2, self._height / 2
        box = x - dx, y - dy, x + dx, y + dy
        self.box = box if dx < x < 1 - dx and dy < y < 1 - dy else clip_box(box)


class TrackState(Enum):
    """Only a track that has been confirmed has an id, and events."""

    TENTATIVE = auto()
    CONFIRMED = auto()
    LOST = auto()  # confirmed, but missed since its latest observation


class Track:
    """One object. Its times are stream time, in seconds. Only the tracker changes it."""

    def __init__(self, first: Observation, now: float, parameters: TrackerParameters) -> None:
        found = self.detection = first.detection  # the latest
        self.id: str | None = None
        self.label, self.class_id = found.label, found.class_id
        self.score = found.score  # of the latest confident observation
        self.appearance, self.evidence = first.appearance, first.evidence
        self.kalman = BoxKalmanFilter(found.box, first.aspect, parameters.kalman)
        self.first_box = self.observed_box = self._resting_box = found.box
        self.created_at = self.observed_at = self._resting_since = self._appearance_at = self._now = now
        self.checked_at = now  # observed or missed
        self.present_at = now  # observed, or its pixels were the same as when it was
        self.change = 0.0  # the share of its pixels that have changed since it was observed
        self.hits = self.confident_hits = 1
        self.misses = 0  # inferences in a row that should have found it
        self.is_single_marginal = first.is_marginal  # one miss then ends it
        self.is_hidden = False  # the whole scene has changed since it was observed
        self.duplicate_of: Track | None = None  # it began nested with that one, and may be the same object
        self._parameters = parameters
        self._label_votes = Counter({(found.label, found.class_id): round(100 * found.score)})

    @property
    def state(self) -> TrackState:
        return (
            TrackState.TENTATIVE if not self.id else TrackState.LOST if self.misses else TrackState.CONFIRMED
        )

    @property
    def box(self) -> Box:
        return self.kalman.box

    @property
    def search_box(self) -> Box:
        """Where to look for it, even if the prediction has all but left the frame."""
        return self.box if area(self.box) > area(self.observed_box) / 2 else self.observed_box

    @property
    def is_observed(self) -> bool:
        """On the present frame."""
        return self.observed_at == self._now

    @property
    def is_unchanged(self) -> bool:
        return self.change < self._parameters.unchanged_share

    @property
    def resting_seconds(self) -> float:
        return self.present_at - self._resting_since

    @property
    def is_stationary(self) -> bool:
        return self.resting_seconds >= self._parameters.stationary_seconds

    @property
    def is_leaving(self) -> bool:
        """It was heading out of the frame, and should be at its edge or beyond by now."""
        (edge_x, edge_y), (speed_x, speed_y) = edges_touched(self.box), self.kalman.velocity
        return edge_x * speed_x + edge_y * speed_y > 0.5 * self.kalman.speed > 0 and not self.is_stationary

    @property
    def is_visible(self) -> bool:
        """Whether its box belongs in the frame's result."""
        if not self.id:
            return self.is_observed
        if self.is_hidden or not area(self.box):
            return False
        if not self.misses or self.is_stationary:
            return True
        return self._now - self.present_at <= self._parameters.visible_timeout and not self.is_leaving

    @property
    def needs_appearance(self) -> bool:
        p = self._parameters
        interval = p.stationary_appearance_seconds if self.is_stationary else p.appearance_seconds
        return self._now - self._appearance_at > interval

    @property
    def quality(self) -> float:
        """How good a picture the latest observation makes: sure, large, and not cut off by the frame."""
        box = self.detection.box
        return self.detection.score * math.sqrt(area(box)) * (CUT_QUALITY if any(edges_touched(box)) else 1.0)

    def predict(self, now: float, change: float) -> None:
        self.change = max(self.change, change)
        if self.is_unchanged:
            self.present_at = now
        if self.is_unchanged and now - self.observed_at > self._parameters.halt_seconds:
            self.kalman.halt()
        else:
            self.kalman.predict(now - self._now)
        self._now = now

    def update(self, observation: Observation) -> None:
        found, p = observation.detection, self._parameters
        self.kalman.update(found.box)
        if not self.id:
            self._label_votes[found.label, found.class_id] += round(100 * found.score)
            (self.label, self.class_id), _ = self._label_votes.most_common(1)[0]
        self.evidence += max(observation.evidence, p.min_evidence) - p.evidence_decay * self.evidence
        if observation.is_confident:
            self.score = found.score
        self.hits, self.confident_hits = self.hits + 1, self.confident_hits + observation.is_confident
        self._mark_observed(found)

    def update_appearance(self, observation: Observation) -> None:
        pairs = zip(self.appearance, observation.appearance, strict=True)
        self.appearance = tuple(old + self._parameters.appearance_gain * (new - old) for old, new in pairs)
        self._appearance_at = self._now

    def merge(self, newer: "Track") -> None:
        """`newer` has turned out to be this object."""
        self.kalman, self.appearance, self.score = newer.kalman, newer.appearance, newer.score
        self._mark_observed(newer.detection)

    def mark_missed(self) -> None:
        self.misses += 1
        self.checked_at = self._now
        if self.is_stationary:
            self.kalman.halt()

    def mark_hidden(self) -> None:
        self.change, self.is_hidden = 1.0, True

    def _mark_observed(self, found: Detection) -> None:
        self.detection, self.misses, self.is_single_marginal, self.is_hidden = found, 0, False, False
        self.observed_box, self.change = self.box if area(self.box) else found.box, 0.0
        self.observed_at = self.checked_at = self.present_at = self._now
        if iou(self.observed_box, self._resting_box) < self._parameters.stationary_iou:
            self._resting_box, self._resting_since = self.observed_box, self._now
