"""Decides where the model looks on each frame, if anywhere."""

import math
from collections.abc import Callable, Sequence

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig
from edgesight.geometry import WHOLE, Box, clip_box
from edgesight.models.model import PixelFormat
from edgesight.tracking.duds import Duds
from edgesight.tracking.survey import Survey
from edgesight.tracking.track import Track
from edgesight.tracking.tracker import is_shown
from edgesight.tracking.urgency import urgency
from edgesight.vision.boxes import grown, share_inside, union
from edgesight.vision.mosaic import WHOLE_FRAME, Mosaic
from edgesight.vision.motion import MotionGate
from edgesight.vision.regions import SWEEP, Regions, Target

SEARCH_SECONDS = 0.19  # between looks that only motion asks for
LONGEST_WAIT = 1.0  # motion gains no more urgency after this, so that it can't crowd out the tracks
HALO = 0.15  # a track explains the motion this far around it
FURTHEST_REACH = 0.6  # in sizes
IN_VIEW = 0.85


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
