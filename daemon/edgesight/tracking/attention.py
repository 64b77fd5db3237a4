"""Decides where the model looks on each frame, if anywhere."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from itertools import cycle

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig
from edgesight.geometry import WHOLE, Box, clip_box
from edgesight.models.model import PixelFormat
from edgesight.tracking.duds import Duds
from edgesight.tracking.looking import Look
from edgesight.tracking.track import Track
from edgesight.tracking.tracker import is_shown
from edgesight.tracking.urgency import urgency
from edgesight.vision.boxes import grown, share_inside, union
from edgesight.vision.mosaic import WHOLE_FRAME, Mosaic
from edgesight.vision.motion import SURVEY_SECONDS, MotionGate
from edgesight.vision.regions import Regions, Target

SEARCH_SECONDS = 0.19  # between looks that only motion asks for
HALO = 0.15  # a track explains the motion this far around it
FURTHEST_REACH = 0.6  # in sizes
IN_VIEW = 0.85


class Attention:
    """For `motion = false`: the whole of every frame."""

    is_new_scene = False
    motion: Sequence[Box] = ()

    def watch(self, frame: Frame) -> None:
        """Comes first on each frame."""

    def change_of(self, track: Track) -> float:
        return 1.0

    def plan(self, tracks: Sequence[Track], is_pending: Callable[[Track], bool], budget: int) -> list[Mosaic]:
        return [WHOLE_FRAME]

    def shows(self, plan: Sequence[Mosaic], box: Box) -> bool:
        """Whether the model should find an object at `box`."""
        return True

    def learn(self, plan: Sequence[Mosaic], look: Look, tracks: Sequence[Track]) -> None:
        """Comes last, if the plan was carried out."""


class GatedAttention(Attention):
    """Tracks that are due, motion that no track explains, and now and then the whole scene."""

    def __init__(self, config: CameraConfig, pixels: PixelFormat) -> None:
        self._pixels = pixels
        self._has_regions = config.regions
        self._gate = MotionGate(config.motion_masks, config.motion_sensitivity)
        self._searched_at = -math.inf

    def watch(self, frame: Frame) -> None:
        self._now = frame.position
        self._gate.watch(frame.picture)
        self.is_new_scene = self._gate.is_new_scene
        if self.is_new_scene:
            self._regions = Regions((frame.picture.width, frame.picture.height), self._pixels)
            sweep = self._regions.sweep if self._has_regions else ()
            self._unswept, self._sweeps = deque(sweep), cycle(sweep)
            self._surveyed_at = -math.inf
            self._duds = Duds()
            self._leads: list[Box] = []

    def change_of(self, track: Track) -> float:
        return self._gate.share_changed(track.seen_box)

    def plan(self, tracks: Sequence[Track], is_pending: Callable[[Track], bool], budget: int) -> list[Mosaic]:
        if self._surveyed_at == -math.inf:
            self.motion = self._searches = []
            return [WHOLE_FRAME]
        targets = self._targets(tracks, is_pending)
        if self._now - self._surveyed_at >= SURVEY_SECONDS:
            targets.append(Target(WHOLE))
        if not any(target.is_due for target in targets):
            plan = []
        else:
            plan = self._regions.plan(targets, budget) if self._has_regions else [WHOLE_FRAME]
        return [*plan, self._unswept[0]] if self._unswept and len(plan) < budget else plan

    def shows(self, plan: Sequence[Mosaic], box: Box) -> bool:
        if WHOLE_FRAME in plan and (not self._has_regions or self._regions.is_large(box)):
            return True
        crops = (mosaic for mosaic in plan if mosaic is not WHOLE_FRAME and mosaic not in self._regions.sweep)
        return any(share_inside(box, tile.window) > IN_VIEW for mosaic in crops for tile in mosaic)

    def learn(self, plan: Sequence[Mosaic], look: Look, tracks: Sequence[Track]) -> None:
        now = self._now
        if self._unswept and plan[-1] is self._unswept[0]:
            self._unswept.popleft()
        seen = [track.seen_box for track in tracks if track.seen_at == now]
        searched = [box for box in self._searches if self.shows(plan, box)]
        for box in searched:
            self._searched_at = now
            if any(share_inside(found, box) > 0.5 for found in seen):
                self._duds.clear(box)
            else:
                self._duds.add(box, now)
        leads = look.leads if self._has_regions else []
        self._leads = [box for box in leads if not any(share_inside(box, t.box) > 0.5 for t in tracks)]
        if WHOLE_FRAME in plan:
            self._gate.absorb()
            self._note_survey()
        for mosaic in plan:
            for tile in mosaic if mosaic not in self._regions.sweep else ():
                self._gate.absorb(tile.window)

    def _note_survey(self) -> None:
        if self._now - self._surveyed_at >= SURVEY_SECONDS:
            self._surveyed_at = self._now
            if not self._unswept and (quarter := next(self._sweeps, None)):
                self._unswept.append(quarter)

    def _targets(self, tracks: Sequence[Track], is_pending: Callable[[Track], bool]) -> list[Target]:
        """The most urgent first, so that what the budget leaves out comes first next time."""
        now = self._now
        shown = [track for track in tracks if is_shown(track, now) or not track.name]
        explained = (clip_box(grown(union(t.seen_box, t.box), HALO)) for t in shown if not t.misses)
        self.motion = self._gate.blobs(explained)
        self._searches = [box for box in (*self._leads, *self.motion) if not self._duds.is_resting(box, now)]
        waited = min(now - self._searched_at, 1.0) / SEARCH_SECONDS
        ranked = [(waited, Target(box, waited >= 1 or box in self._leads)) for box in self._searches]
        for track in tracks:
            need = urgency(track, now, is_pending=is_pending(track), is_alone=len(shown) < 2)
            if need >= 1 or not track.is_unchanged:
                ranked.append((need, _target_of(track, is_due=need >= 1)))
        return [target for _, target in sorted(ranked, key=lambda pair: -pair[0])]


def _target_of(track: Track, is_due: bool) -> Target:
    reach = min(track.course.spread, FURTHEST_REACH)
    width, height = track.course.size
    return Target(track.sought_box, is_due, (reach * width, reach * height))
