"""One object through time: what was observed of it, and what that proves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from edgesight.geometry import Box, Point, area, iou, moved, share_inside
from edgesight.results import Detection
from edgesight.tracking.kalman import BoxKalmanFilter, edges_touched
from edgesight.tracking.parameters import TrackerParameters

Appearance = tuple[float, ...]  # levels from 0 to 255, such as the colours down the middle of a box

CUT_QUALITY = 0.6


class Observation:
    """A detection, with the evidence that its score gives for a real object.

    `appearance` is called only if needed. `aspect` is the frame's width over its height. One that isn't
    `wanted` has a label that the camera leaves out. It can still be of an object that the camera wants.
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
        wanted: bool = True,
    ) -> None:
        self._margin = margin = (detection.score - threshold) / max(1 - threshold, 0.01)
        self.detection, self.aspect, self.in_crop, self.is_wanted = detection, aspect, in_crop, wanted
        self.is_ignored = False  # it stands where no track may start
        self._appearance, self._parameters = appearance, parameters
        self.aliases: dict[str, Observation] = {}  # the same box under other labels, with lower scores
        self.is_confident = detection.score >= threshold  # if not, it can continue a track but not begin one
        self.is_marginal = margin < parameters.marginal_margin
        self.evidence = margin - parameters.crop_margin
        if self.is_confident and not in_crop:
            self.evidence = max(self.evidence, parameters.whole_frame_evidence)

    @property
    def readings(self) -> list["Observation"]:
        """This and its aliases."""
        return [self, *self.aliases.values()]

    def under(self, label: str) -> "Observation | None":
        """The reading that has this label."""
        return self if label == self.detection.label else self.aliases.get(label)

    def doubt(self) -> None:
        """Trust it no more than if it had been found in a crop."""
        self.evidence = self._margin - self._parameters.crop_margin

    @cached_property
    def appearance(self) -> Appearance:
        """Measured at the first use."""
        return self._appearance()


def appearance_distance(a: Appearance, b: Appearance) -> float:
    """The mean difference, as a share of the range of brightness."""
    return sum(abs(x - y) for x, y in zip(a, b, strict=True)) / (255 * len(a))


class TrackState(Enum):
    """Only a track that has been confirmed has an id, and events."""

    TENTATIVE = auto()
    CONFIRMED = auto()
    LOST = auto()  # confirmed, but missed since its latest observation


@dataclass
class _Votes:
    class_id: int
    is_wanted: bool
    total: float = 0.0  # of the scores under one label
    hits: float = 0.0  # confident ones, of which the older count for less


class Track:
    """One object. Its times are stream time, in seconds. Only the tracker changes it."""

    def __init__(self, first: Observation, now: float, parameters: TrackerParameters) -> None:
        found = self.detection = first.detection  # the latest
        self.id: str | None = None
        self.label, self.class_id, self.is_wanted = found.label, found.class_id, first.is_wanted
        self.score = found.score  # of the latest confident observation
        self.appearance, self.evidence = first.appearance, first.evidence
        self.kalman = BoxKalmanFilter(found.box, first.aspect, parameters.kalman)
        self.first_box = self.observed_box = self._resting_box = found.box
        self.created_at = self.observed_at = self._resting_since = self._now = now
        self._set_off_at = -math.inf  # when it last ceased to be stationary
        self.checked_at = now  # observed or missed
        self.present_at = now  # observed, or its pixels were the same as when it was
        self.change = 0.0  # the share of its pixels that have changed since it was observed
        self.has_changed = False  # at any time since it was first observed
        self.hits = self.confident_hits = 1
        self.began_in_crop = self.in_crop = first.in_crop  # its first observation, and its latest
        self.streak = 1  # inferences in a row that found it confidently
        self.misses = 0  # inferences in a row that should have found it
        self.is_single_marginal = first.is_marginal  # one miss then ends it
        self.is_hidden = False  # the whole scene has changed since it was observed
        self.vacated_at: float | None = None  # since then its place has been plainly empty
        self.duplicate_of: Track | None = None  # it began nested with that one, and may be the same object
        self._parameters = parameters
        self.findings: list[
            Detection
        ] = []  # of its latest observation, under each label that the camera reports
        self._votes: dict[str, _Votes] = {}
        self._vote(first)

    @property
    def state(self) -> TrackState:
        return (
            TrackState.TENTATIVE if not self.id else TrackState.LOST if self.misses else TrackState.CONFIRMED
        )

    @property
    def box(self) -> Box:
        """Where it should be on the present frame."""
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
        """Its pixels are the same as when it was observed."""
        return self.change < self._parameters.unchanged_share

    @property
    def resting_seconds(self) -> float:
        return self.present_at - self._resting_since

    @property
    def is_stationary(self) -> bool:
        return self.resting_seconds >= self._parameters.stationary_seconds

    @property
    def was_stationary(self) -> bool:
        """It stands, or did until just before its latest observation."""
        return self.is_stationary or self.observed_at - self._set_off_at < self._parameters.set_off_seconds

    @property
    def may_be_wanted(self) -> bool:
        """Whether it is worth inferences."""
        least = self._parameters.candidate_hits
        return self.is_wanted or any(votes.is_wanted and votes.hits > least for votes in self._votes.values())

    @property
    def has_moved(self) -> bool:
        """Since it was first observed."""
        return iou(self.first_box, self.observed_box) < self._parameters.stationary_iou

    @property
    def is_leaving(self) -> bool:
        """It was heading out of the frame, and should be at its edge or beyond by now."""
        (edge_x, edge_y), (speed_x, speed_y) = edges_touched(self.box), self.kalman.velocity
        return edge_x * speed_x + edge_y * speed_y > 0.5 * self.kalman.speed > 0 and not self.is_stationary

    @property
    def is_visible(self) -> bool:
        """Whether its box belongs in the frame's result."""
        if not self.id:
            return self.is_observed and self.is_wanted
        if self.is_hidden or self.vacated_at is not None or not area(self.box):
            return False
        if not self.misses or self.is_stationary:
            return True
        return self._now - self.present_at <= self._parameters.visible_timeout and not self.is_leaving

    @property
    def quality(self) -> float:
        """How good a picture the latest observation makes: sure, large, and not cut off by the frame."""
        box = self.detection.box
        return self.detection.score * math.sqrt(area(box)) * (CUT_QUALITY if any(edges_touched(box)) else 1.0)

    def answers_to(self, label: str) -> bool:
        """A moving object is also known by the other labels that it has been given."""
        return label == self.label or (label in self._votes and not self.is_stationary)

    def predict(self, now: float, change: float, shift: Point) -> None:
        """Move on to `now`. `change` is the share of its pixels that have changed."""
        if any(shift) and not self.is_stationary:  # its errors would add up between the rare looks at one
            self.kalman.move(shift)
        self.change = max(self.change, change)
        if self.is_unchanged:
            self.present_at = now
        else:
            self.has_changed = True
        if self.is_unchanged and now - self.observed_at > self._parameters.halt_seconds:
            self.kalman.halt()
        else:
            self.kalman.predict(now - self._now)
        self._now = now

    def move(self, shift: Point) -> None:
        """The whole scene has moved in the picture."""
        self.kalman.move(shift)
        self.first_box, self.observed_box, self._resting_box = (
            moved(box, shift) for box in (self.first_box, self.observed_box, self._resting_box)
        )

    def update(self, observation: Observation) -> None:
        """It has been observed on the present frame."""
        p = self._parameters
        self.kalman.update(observation.detection.box)
        self._vote(observation)
        self.evidence += max(observation.evidence, p.min_evidence) - p.evidence_decay * self.evidence
        own = observation.under(self.label) or observation
        if observation.is_confident:
            self.score = (own if own.is_confident else observation).detection.score
        self.hits, self.confident_hits = self.hits + 1, self.confident_hits + observation.is_confident
        self.streak = self.streak + 1 if observation.is_confident else 0
        self.in_crop = observation.in_crop
        if observation.evidence >= 0 and (own.detection.label == self.label or not self.is_stationary):
            pairs = zip(self.appearance, observation.appearance, strict=True)
            self.appearance = tuple(old + p.appearance_gain * (new - old) for old, new in pairs)
        self._mark_observed(own.detection)

    def merge(self, newer: "Track") -> None:
        """`newer` has turned out to be this object."""
        self.kalman, self.appearance, self.score = newer.kalman, newer.appearance, newer.score
        self.findings = newer.findings
        self._mark_observed(newer.detection)

    def mark_missed(self) -> None:
        """An inference should have found it, and didn't."""
        self.misses, self.streak = self.misses + 1, 0
        self.checked_at = self._now
        if self.is_stationary:
            self.kalman.halt()

    def mark_vacated(self, is_vacated: bool) -> None:
        """Say whether its place is plainly empty."""
        if not is_vacated or self.vacated_at is None:
            self.vacated_at = self._now if is_vacated else None

    def mark_hidden(self) -> None:
        """The whole scene has changed."""
        self.change, self.is_hidden = 1.0, True

    def _vote(self, observation: Observation) -> None:
        """Until confirmed it takes the leading label, or a wanted one that has lately been confident."""
        p, readings = self._parameters, observation.readings
        self.findings = [each.detection for each in readings if each.is_wanted and each.is_confident]
        for votes in self._votes.values():
            votes.hits *= 1 - p.evidence_decay
        for each in readings:
            found = each.detection
            votes = self._votes.setdefault(found.label, _Votes(found.class_id, each.is_wanted))
            votes.total += found.score
            votes.hits += each.is_confident
        if self.id:
            return
        ranked = sorted(self._votes.items(), key=lambda item: -item[1].total)
        wanted = (item for item in ranked if item[1].is_wanted and item[1].hits >= p.wanted_hits)
        self.label, votes = ranked[0] if ranked[0][1].is_wanted else next(wanted, ranked[0])
        self.class_id, self.is_wanted = votes.class_id, votes.is_wanted

    def _mark_observed(self, found: Detection) -> None:
        self.detection, self.misses, self.is_single_marginal, self.is_hidden = found, 0, False, False
        self.vacated_at = None
        self.observed_box, self.change = self.box if area(self.box) else found.box, 0.0
        self.observed_at = self.checked_at = self.present_at = self._now
        p, box = self._parameters, self.observed_box
        # Of a standing object that is partly hidden, the model gives only the rest.
        is_part = self.is_stationary and share_inside(box, self._resting_box) > p.part_share
        if iou(box, self._resting_box) < p.stationary_iou and not is_part:
            self._set_off_at = self._now if self.is_stationary else self._set_off_at
            self._resting_box, self._resting_since = self.observed_box, self._now
