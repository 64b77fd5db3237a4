"""A detection, with what else the tracker may want to know of it."""

import math
import secrets
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import cv2

from edgesight.cameras.frame import cut
from edgesight.geometry import Box, area, iou
from edgesight.results import Detection
from edgesight.tensors import Array
from edgesight.tracking.kalman import Course

BANDS = 4
MIDDLE = (0.3, 0.1, 0.7, 0.9)  # of a box; the rest is often background


EDGE = 0.01
UNCHANGED = 0.04  # a smaller share of changed pixels is noise
HALT_SECONDS = 0.3  # with no change for this long, it has stopped
IN_PLACE = 0.6  # overlap with where it came to rest
PARKED_SECONDS = 1.5
COLOUR_GAIN = 0.3
COLOUR_SECONDS, PARKED_COLOUR_SECONDS = 0.25, 2.0  # between updates
LEAST_CREDIT, CREDIT_FADE = -0.2, 0.2


@dataclass(eq=False)
class Sighting:
    detection: Detection
    pixels: Array  # under its box
    aspect: float  # the frame's width over its height
    is_sure: bool  # at or above the threshold
    credit: float  # up to 1; below 0, scenery can score as well in such a view
    is_middling: bool  # its score is one that scenery gets now and then

    @cached_property
    def colours(self) -> Array:
        """The mean of each band down the middle of the box. They tell neighbours apart when paths cross."""
        middle = cv2.resize(cut(self.pixels, MIDDLE), (6, 6 * BANDS))
        return cv2.resize(middle, (1, BANDS), interpolation=cv2.INTER_AREA).astype("float32")


def unlikeness(a: Array, b: Array) -> float:
    """The mean difference of two sets of colours, as a share of the range of brightness."""
    return cv2.norm(a, b, cv2.NORM_L1) / (255 * a.size)


def edges_touched(box: Box) -> tuple[int, int]:
    """For x and y: -1 at the frame's low edge, 1 at its high edge, 0 at neither or both."""
    return (box[2] > 1 - EDGE) - (box[0] < EDGE), (box[3] > 1 - EDGE) - (box[1] < EDGE)


class Track:
    def __init__(self, first: Sighting, now: float) -> None:
        found = first.detection
        self.name: str | None = None  # None until confirmed
        self.label, self.class_id = found.label, found.class_id
        self.score = found.score  # of the latest sure sighting
        self.detection = found  # the latest
        self.colours = first.colours
        self.course = Course(found.box, first.aspect)
        self.first_box = self.seen_box = self._resting_box = found.box
        self._coloured_at = now
        self.born_at = self.seen_at = self.looked_at = self._resting_since = self._now = now
        self.present_at = now  # last seen, or its pixels last the same as when it was
        self.change = 0.0  # the share of its pixels that have changed since it was seen
        self.hits = self.sure_hits = 1
        self.credit = first.credit
        self.is_a_glimpse = first.is_middling  # seen once, and not well
        self.misses = 0  # looks in a row that should have found it
        self.is_uprooted = False
        self.double_of: Track | None = None  # it began nested with that one, and may be the same object
        self._label_votes = Counter({(found.label, found.class_id): round(100 * found.score)})

    @property
    def box(self) -> Box:
        return self.course.box

    @property
    def sought_box(self) -> Box:
        """Where to look for it, even if the prediction has all but left the frame."""
        return self.box if area(self.box) > area(self.seen_box) / 2 else self.seen_box

    @property
    def is_unchanged(self) -> bool:
        return self.change < UNCHANGED

    @property
    def resting_seconds(self) -> float:
        return self.present_at - self._resting_since

    @property
    def is_parked(self) -> bool:
        return self.resting_seconds >= PARKED_SECONDS

    @property
    def is_leaving(self) -> bool:
        """It was heading out of the frame, and should be at its edge or beyond by now."""
        (edge_x, edge_y), (speed_x, speed_y) = edges_touched(self.box), self.course.velocity
        outward = edge_x * speed_x / self.course.size[0] + edge_y * speed_y / self.course.size[1]
        return outward > 0.5 * self.course.speed > 0 and not self.is_parked

    @property
    def needs_colours(self) -> bool:
        return self._now - self._coloured_at > (PARKED_COLOUR_SECONDS if self.is_parked else COLOUR_SECONDS)

    @property
    def quality(self) -> float:
        """How good a picture the latest sighting makes: sure, large, and not cut off by the frame."""
        box = self.detection.box
        return self.detection.score * math.sqrt(area(box)) * (0.6 if any(edges_touched(box)) else 1.0)

    def advance(self, now: float, change: float) -> None:
        self.change = max(self.change, change)
        if self.is_unchanged:
            self.present_at = now
        if self.is_unchanged and now - self.seen_at > HALT_SECONDS:
            self.course.halt()
        else:
            self.course.advance(now - self._now)
        self._now = now

    def see(self, sighting: Sighting) -> None:
        found = sighting.detection
        self.course.correct(found.box)
        if not self.name:
            self._label_votes[found.label, found.class_id] += round(100 * found.score)
            (self.label, self.class_id), _ = self._label_votes.most_common(1)[0]
        self.credit += max(sighting.credit, LEAST_CREDIT) - CREDIT_FADE * self.credit
        if sighting.is_sure:
            self.score = found.score
        self.hits, self.sure_hits = self.hits + 1, self.sure_hits + sighting.is_sure
        self._note(found)

    def learn_colours(self, sighting: Sighting) -> None:
        self.colours = self.colours + COLOUR_GAIN * (sighting.colours - self.colours)
        self._coloured_at = self._now

    def take_over(self, newcomer: "Track") -> None:
        """`newcomer` has turned out to be this object."""
        self.course, self.colours, self.score = newcomer.course, newcomer.colours, newcomer.score
        self._note(newcomer.detection)

    def _note(self, found: Detection) -> None:
        self.detection, self.misses, self.is_a_glimpse = found, 0, False
        self.seen_box, self.change = self.box if area(self.box) else found.box, 0.0
        self.seen_at = self.looked_at = self.present_at = self._now
        self.is_uprooted = False
        if iou(self.seen_box, self._resting_box) < IN_PLACE:
            self._resting_box, self._resting_since = self.seen_box, self._now

    def miss(self) -> None:
        self.misses += 1
        self.looked_at = self._now
        if self.is_parked:
            self.course.halt()

    def uproot(self) -> None:
        """The scene is another, or is wholly hidden."""
        self.change, self.is_uprooted = 1.0, True

    def confirm(self) -> None:
        self.name = secrets.token_hex(6)  # random, so that no restart or clock step can repeat one
