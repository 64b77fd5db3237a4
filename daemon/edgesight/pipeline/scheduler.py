"""Decides where the model looks on each frame, if anywhere."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig
from edgesight.geometry import WHOLE, Box, area, clip_box, grown, share_inside, union
from edgesight.models.model import PixelFormat
from edgesight.pipeline.motion import MotionGate
from edgesight.pipeline.regions import SWEEP, WHOLE_FRAME, Mosaic, Regions, Target
from edgesight.tracking.track import Track
from edgesight.tracking.tracker import MISSES_TO_END, is_shown

SEARCH_SECONDS = 0.19  # between looks that only motion asks for
LONGEST_WAIT = 1.0  # motion gains no more urgency after this, so that it can't crowd out the tracks
HALO = 0.15  # a track explains the motion this far around it
FURTHEST_REACH = 0.6  # in sizes
IN_VIEW = 0.85


STRIDE_ALONE, STRIDE_IN_COMPANY = 0.4, 0.2  # how far a track may move between looks, in sizes
QUICKEST = 0.09  # seconds between looks
FIDGETING = (1.0, 5.0)  # the longer, the longer it has stood
UNCHANGED = 30.0
UPHEAVAL, UPHEAVAL_SECONDS = 0.3, 0.3  # this share of its pixels has changed
LOST = 1.0
HITS_TO_PROVE = 8


FIRST_REST = 0.1  # seconds; it doubles with each fruitless look
LONGEST_REST = 1.5  # where an object could come and go unseen
LONGEST_REST_IF_TINY = 30.0
TINY = 0.01  # of the frame
MEMORY_SECONDS = 90.0  # longer than a clock's minute
SAME_PLACE = 0.7
MOST_DUDS = 32


SURVEY_SECONDS = 30.0


class Attention:
    """For `motion = false`: the whole of every frame. Methods are in the order that a frame calls them."""

    motion: Sequence[Box] = ()

    def watch(self, frame: Frame) -> bool:
        """True if the frame shows another scene than the one before."""
        return False

    def change_of(self, track: Track) -> float:
        return 1.0

    def plan(self, tracks: Sequence[Track], is_pending: Callable[[Track], bool], budget: int) -> list[Mosaic]:
        return [WHOLE_FRAME]

    def shows(self, plan: Sequence[Mosaic], box: Box) -> bool:
        """Whether the model should find an object at `box`."""
        return True

    def is_scenery(self, box: Box) -> bool:
        """True if the model has been shown the same pixels there for a long time."""
        return False

    def learn(self, plan: Sequence[Mosaic], leads: Sequence[Box], tracks: Sequence[Track]) -> None:
        """The plan has been carried out."""


class GatedAttention(Attention):
    """Tracks that are due, motion that no track explains, and now and then the whole scene."""

    def __init__(self, config: CameraConfig, pixels: PixelFormat) -> None:
        self._pixels = pixels
        self._has_regions = config.regions
        self._gate = MotionGate(config.motion_masks, config.motion_sensitivity)
        self._searches: list[Box] = []  # the motion and leads that this frame's plan looks into
        self._searched_at = self._now = -math.inf

    def watch(self, frame: Frame) -> bool:
        self._now = frame.position
        self._gate.watch(frame.picture)
        if self._gate.is_new_scene:
            self._regions = Regions((frame.picture.width, frame.picture.height), self._pixels)
            self._survey = Survey(SWEEP if self._has_regions and self._regions.loses_detail else ())
            self._duds = Duds()
            self._leads: list[Box] = []
            self.motion = self._searches = []
        return self._gate.is_new_scene

    def change_of(self, track: Track) -> float:
        return self._gate.share_changed(track.seen_box)

    def plan(self, tracks: Sequence[Track], is_pending: Callable[[Track], bool], budget: int) -> list[Mosaic]:
        if not self._survey.has_begun:
            return [WHOLE_FRAME]
        targets = self._targets(tracks, is_pending)
        if not any(target.is_due for target in targets):
            plan = []
        else:
            plan = self._regions.plan(targets, budget) if self._has_regions else [WHOLE_FRAME]
        part = self._survey.next_part
        return [*plan, part] if part and len(plan) < budget else plan

    def shows(self, plan: Sequence[Mosaic], box: Box) -> bool:
        if WHOLE_FRAME in plan and (not self._has_regions or self._regions.is_large(box)):
            return True
        return any(share_inside(box, window) > IN_VIEW for window in _crops_of(plan))

    def is_scenery(self, box: Box) -> bool:
        return self._gate.is_familiar(box)

    def learn(self, plan: Sequence[Mosaic], leads: Sequence[Box], tracks: Sequence[Track]) -> None:
        seen = [track.seen_box for track in tracks if track.seen_at == self._now]
        for box in (box for box in self._searches if self.shows(plan, box)):
            self._searched_at = self._now
            if any(share_inside(found, box) > 0.5 for found in seen):
                self._duds.clear(box)
            else:
                self._duds.add(box, self._now)
        self._leads = [box for box in leads if not any(share_inside(box, t.box) > 0.5 for t in tracks)]
        if WHOLE_FRAME in plan and self._survey.is_due(self._now):
            self._gate.remember()
        self._survey.note(plan, self._now)
        for window in [WHOLE] if WHOLE_FRAME in plan else _crops_of(plan):
            self._gate.absorb(window)

    def _targets(self, tracks: Sequence[Track], is_pending: Callable[[Track], bool]) -> list[Target]:
        """The most urgent first, so that what the budget leaves out comes first next time."""
        now = self._now
        shown = [track for track in tracks if is_shown(track, now) or not track.name]
        explained = (clip_box(grown(union(t.seen_box, t.box), HALO)) for t in shown if not t.misses)
        self.motion = self._gate.blobs(explained)
        self._searches = [box for box in (*self._leads, *self.motion) if not self._duds.is_resting(box, now)]
        waited = min(now - self._searched_at, LONGEST_WAIT) / SEARCH_SECONDS
        ranked = [(waited, Target(box, waited >= 1 or box in self._leads)) for box in self._searches]
        for track in tracks:
            need = urgency(track, now, is_pending=is_pending(track), is_alone=len(shown) < 2)
            if need >= 1 or not track.is_unchanged:
                ranked.append((need, _target_of(track, is_due=need >= 1)))
        if self._survey.is_due(now):
            ranked.append((1.0, Target(WHOLE)))
        return [target for _, target in sorted(ranked, key=lambda pair: -pair[0])]


def _crops_of(plan: Sequence[Mosaic]) -> list[Box]:
    """The windows that were sized for what they show."""
    crops = (mosaic for mosaic in plan if mosaic is not WHOLE_FRAME and mosaic not in SWEEP)
    return [tile.window for mosaic in crops for tile in mosaic]


def _target_of(track: Track, is_due: bool) -> Target:
    reach = min(track.course.spread, FURTHEST_REACH)
    width, height = track.course.size
    return Target(track.sought_box, is_due, (reach * width, reach * height))


def urgency(track: Track, now: float, *, is_pending: bool, is_alone: bool) -> float:
    """1 or more when a look is due. `is_pending` asks for one to settle a zone or a line."""
    return (now - track.looked_at) / _interval(track, now, is_pending, is_alone)


def _interval(track: Track, now: float, is_pending: bool, is_alone: bool) -> float:
    if not track.name and (track.hits < HITS_TO_PROVE or track.misses):
        return QUICKEST
    if track.misses:
        return _interval_while_missed(track, now)
    if is_pending:
        return QUICKEST
    if track.is_unchanged:
        return UNCHANGED
    fidgeting = min(max(track.resting_seconds / 10, FIDGETING[0]), FIDGETING[1])
    moving = max((STRIDE_ALONE if is_alone else STRIDE_IN_COMPANY) / max(track.course.speed, 1e-3), QUICKEST)
    return min(moving, UPHEAVAL_SECONDS if track.change > UPHEAVAL else fidgeting)


def _interval_while_missed(track: Track, now: float) -> float:
    if track.is_unchanged:
        return UNCHANGED
    if track.misses < MISSES_TO_END:
        return QUICKEST
    return UPHEAVAL_SECONDS if is_shown(track, now) and not track.is_parked else LOST


@dataclass
class _Dud:
    box: Box
    rest: float
    looked_at: float

    def holds(self, box: Box) -> bool:
        return share_inside(box, self.box) > SAME_PLACE and area(self.box) < 20 * area(box)


class Duds:
    def __init__(self) -> None:
        self._duds: list[_Dud] = []

    def is_resting(self, box: Box, now: float) -> bool:
        return any(now < dud.looked_at + dud.rest and dud.holds(box) for dud in self._duds)

    def add(self, box: Box, now: float) -> None:
        self._duds = [dud for dud in self._duds[-MOST_DUDS:] if now - dud.looked_at < MEMORY_SECONDS]
        earlier = [dud for dud in self._duds if dud.holds(box)]
        longest = LONGEST_REST_IF_TINY if area(box) < TINY else LONGEST_REST
        for dud in earlier:
            if now >= dud.looked_at + dud.rest:
                dud.rest, dud.looked_at = min(2 * dud.rest, longest), now
        if not earlier:
            self._duds.append(_Dud(grown(box, 0.25), FIRST_REST, now))

    def clear(self, box: Box) -> None:
        """Something was found here after all."""
        self._duds = [dud for dud in self._duds if not dud.holds(box)]


class Survey:
    """At first the whole frame and then each part of `sweep`; later, the whole and one part at a time."""

    def __init__(self, sweep: Sequence[Mosaic] = ()) -> None:
        self._waiting, self._in_turn = deque(sweep), cycle(sweep)
        self._done_at = -math.inf

    @property
    def has_begun(self) -> bool:
        return self._done_at > -math.inf

    @property
    def next_part(self) -> Mosaic | None:
        return self._waiting[0] if self._waiting else None

    def is_due(self, now: float) -> bool:
        return now - self._done_at >= SURVEY_SECONDS

    def note(self, plan: Sequence[Mosaic], now: float) -> None:
        if self.next_part in plan:
            self._waiting.popleft()
        if WHOLE_FRAME in plan and self.is_due(now):
            self._done_at = now
            if not self._waiting and (part := next(self._in_turn, None)):
                self._waiting.append(part)
