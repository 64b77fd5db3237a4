"""Which parts of each frame the detector is run on, if any."""

import math
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import cycle
from typing import NamedTuple

from edgesight.config.schema import CameraConfig
from edgesight.geometry import (
    WHOLE,
    Box,
    Size,
    area,
    clip_box,
    grown,
    iou,
    share_inside,
    shared_area,
    sides,
    union,
)
from edgesight.models.model import PixelFormat
from edgesight.pipeline.motion import MotionDetector
from edgesight.pipeline.regions import QUARTERS, WHOLE_FRAME, Mosaic, RegionParameters, RegionPlanner, Target
from edgesight.tracking.track import Track
from edgesight.tracking.tracker import EVERYWHERE, NOWHERE, Coverage


@dataclass(frozen=True, kw_only=True)
class SchedulerParameters:
    """Intervals are seconds between inferences. Sizes are the tracker's. Shares are from 0 to 1."""

    scan_interval: float = 30.0  # of the whole frame, for what is there without moving
    motion_interval: float = 0.15  # for motion that no track explains
    max_motion_wait: float = 1.0  # seconds; it gains no more urgency after this, or it would starve tracks
    explained_margin: float = 0.15  # of a track's sides; it explains the motion this far around it
    same_place_share: float = 0.5  # of one box, inside another
    mover_iou: float = 0.2  # of a new track, with the motion in which it was found
    mover_seconds: float = 2.0  # for which such a track is followed whatever its label
    slow_frame_seconds: float = 1.0  # with frames this far apart, a frame's inferences may take only this

    min_interval: float = 0.09
    stride_alone: float = 0.4  # sizes that a track may move between inferences
    stride_in_company: float = 0.2
    max_reach: float = 0.6  # sizes around a track that its crop shows, for an uncertain prediction
    zooms: tuple[float, ...] = (1.0, 1.6, 0.65, 2.0)  # in turn, for a still object that is in doubt
    max_doubt_side: float = 0.7  # of the frame's; a crop would show a larger box no better
    max_close_speed: float = 0.7  # sizes a second; a faster object would leave a close crop
    max_tentative_hits: int = 10  # after these a tentative track is no longer hurried
    weak_interval: float = 0.14  # for a tentative track with no evidence; with longer, fast cars are missed
    resting_interval_share: float = 0.1  # of the time that it has stood, for one whose pixels change
    min_resting_interval: float = 1.0
    max_resting_interval: float = 5.0
    unchanged_interval: float = 30.0
    large_change_share: float = 0.3  # of its pixels
    large_change_interval: float = 0.3
    misses_until_lost: int = 2
    lost_interval: float = 1.0
    just_lost_interval: float = 0.19  # for a moving track, until it has been lost for `lost_interval`

    # Motion in which nothing is found is ignored for a time that doubles.
    first_backoff: float = 0.1  # seconds, as are the next five
    max_backoff: float = 1.5  # an object could come and go in a longer one
    max_tiny_backoff: float = 30.0
    backoff_memory: float = 90.0  # longer than a clock's minute
    flicker_backoff: float = 0.4  # a tiny place that has earned this keeps no camera from dozing
    quiet_seconds: float = 2.0  # without other motion, before it may doze
    tiny_share: float = 0.01  # of the frame
    backoff_margin: float = 0.25  # of the blob's sides
    backoff_share: float = 0.7  # of a later blob, inside that place...
    max_backoff_area_ratio: float = 20  # ...which is at most this many times as large
    max_backoff_places: int = 32
    max_fruitless_searches: int = 8  # places in a row; after these, motion alone gets one input a frame


def for_slow_model(parameters: SchedulerParameters) -> SchedulerParameters:
    """Longer waits, so that a model that takes seconds rests while passers-by and branches move."""
    return replace(
        parameters,
        min_interval=0.5,
        just_lost_interval=1.0,
        motion_interval=2.0,
        max_motion_wait=4.0,
        large_change_interval=2.0,
        lost_interval=2.0,
        min_resting_interval=5.0,
        max_resting_interval=15.0,
        first_backoff=2.0,
        max_backoff=8.0,
    )


class Plan(NamedTuple):
    """The inputs to run on one frame, and what they let the tracker conclude."""

    mosaics: Sequence[Mosaic]
    coverage: Coverage
    motion: Sequence[Box] = ()  # that no track explains
    searches: Sequence[Box] = ()  # the motion and cut boxes that asked for an inference


WHOLE_FRAME_PLAN = Plan([WHOLE_FRAME], EVERYWHERE)


@dataclass
class _IgnoredPlace:
    box: Box
    seconds: float
    since: float


class MotionBackoff:
    """Places that keep changing with nothing to find there, such as a clock overlay or a branch."""

    def __init__(self, parameters: SchedulerParameters) -> None:
        self._parameters = parameters
        self._places: list[_IgnoredPlace] = []

    def ignores(self, box: Box, now: float) -> bool:
        """Whether this motion lies in a place whose wait isn't over."""
        return any(now < place.since + place.seconds and self._holds(place, box) for place in self._places)

    def is_flicker(self, box: Box) -> bool:
        """Whether it is tiny, and lies where searches have found nothing again and again."""
        p = self._parameters
        return area(box) < p.tiny_share and any(
            place.seconds >= p.flicker_backoff and self._holds(place, box) for place in self._places
        )

    def record_nothing_found(self, box: Box, now: float) -> None:
        """Begin a wait for this place, or double one that is over."""
        p = self._parameters
        recent = self._places[-p.max_backoff_places :]
        self._places = [place for place in recent if now - place.since < p.backoff_memory]
        earlier = [place for place in self._places if self._holds(place, box)]
        limit = p.max_tiny_backoff if area(box) < p.tiny_share else p.max_backoff
        for place in earlier:
            if now >= place.since + place.seconds:
                place.seconds, place.since = min(2 * place.seconds, limit), now
        if not earlier:
            self._places.append(_IgnoredPlace(grown(box, p.backoff_margin), p.first_backoff, now))

    def record_found(self, box: Box) -> None:
        """Forget the places that hold this box."""
        self._places = [place for place in self._places if not self._holds(place, box)]

    def _holds(self, place: _IgnoredPlace, box: Box) -> bool:
        p = self._parameters
        is_inside = share_inside(box, place.box) > p.backoff_share
        return is_inside and area(place.box) < p.max_backoff_area_ratio * area(box)


class PeriodicScan:
    """At first the whole frame and then each of `parts`; at each interval, the whole and one part in turn."""

    def __init__(self, interval: float, parts: Sequence[Mosaic] = ()) -> None:
        self._interval, self._waiting, self._in_turn = interval, deque(parts), cycle(parts)
        self._done_at = -math.inf

    @property
    def has_begun(self) -> bool:
        return self._done_at > -math.inf

    @property
    def next_part(self) -> Mosaic | None:
        return self._waiting[0] if self._waiting else None

    def is_due(self, now: float) -> bool:
        """Whether the whole frame should be seen again."""
        return now - self._done_at >= self._interval

    def record(self, mosaics: Sequence[Mosaic], now: float) -> None:
        """The model has seen these."""
        if self.next_part in mosaics:
            self._waiting.popleft()
        if WHOLE_FRAME in mosaics and self.is_due(now):
            self._done_at = now
            if not self._waiting and (part := next(self._in_turn, None)):
                self._waiting.append(part)


class Scheduler:
    """Plans for tracks that are due, motion that no track explains, and the periodic scan."""

    def __init__(
        self,
        config: CameraConfig,
        pixels: PixelFormat,
        motion: MotionDetector,
        parameters: SchedulerParameters,
        regions: RegionParameters,
    ) -> None:
        self._has_regions, self._pixels, self._motion = config.regions, pixels, motion
        self._parameters, self._region_parameters = parameters, regions
        self._searched_at = self._moved_at = -math.inf
        self.has_scene = False

    def begin_scene(self, frame: Size) -> None:
        """Call before the first plan, and whenever the picture shows another scene."""
        planner = RegionPlanner(frame, self._pixels, self._region_parameters) if self._has_regions else None
        parts = QUARTERS if planner and planner.loses_detail else ()
        self._planner, self._scan = planner, PeriodicScan(self._parameters.scan_interval, parts)
        self._backoff, self.has_scene = MotionBackoff(self._parameters), True
        self._cut_boxes: list[Box] = []
        self._fruitless = 0
        p = self._parameters
        self._doubt_backoff = MotionBackoff(replace(p, max_backoff=p.max_tiny_backoff))
        self._doubts: list[Box] = []
        self._movers: set[Track] = set()  # lately found by a search
        self._absorbed: list[Box] = []  # fruitless searches since the whole frame was seen

    def plan(self, tracks: Sequence[Track], pending: Collection[Track], budget: int, now: float) -> Plan:
        """At most `budget` inputs. `pending` tracks need an observation to settle a zone or a line."""
        if not self._scan.has_begun:
            return Plan([WHOLE_FRAME], self._coverage([WHOLE_FRAME]))
        tracks = self._followed(tracks)
        visible = [track for track in tracks if track.is_visible or not track.id]
        motion = self._unexplained(self._motion, visible)
        if not all(map(self._backoff.is_flicker, motion)):
            self._moved_at = now
        searches = [box for box in (*self._cut_boxes, *motion) if not self._backoff.ignores(box, now)]
        followed = self._track_targets(tracks, pending, len(visible) < 2, now)
        ranked = sorted([*self._search_targets(searches, now), *followed], key=lambda pair: -pair[0])

        mosaics = []
        if any(target.is_due for _, target in ranked):
            is_idle = self._fruitless >= self._parameters.max_fruitless_searches
            is_idle = is_idle and not any(target.is_due for _, target in followed)
            if self._planner is None or (is_idle and self._needs_whole(now)):
                mosaics = [WHOLE_FRAME]
            else:
                mosaics = self._planner.plan([target for _, target in ranked], 1 if is_idle else budget)
        if len(mosaics) < budget and (part := self._scan.next_part):
            mosaics.append(part)
        return Plan(mosaics, self._coverage(mosaics), motion, searches)

    def record(self, plan: Plan, cut_boxes: Sequence[Box], tracks: Sequence[Track], now: float) -> None:
        """The plan has been run, and the tracker updated."""
        p = self._parameters
        share, is_whole = p.same_place_share, WHOLE_FRAME in plan.mosaics
        self._movers = {
            track
            for track in tracks
            if (track in self._movers and now - track.created_at < p.mover_seconds)
            or (track.created_at == now and any(iou(track.box, box) > p.mover_iou for box in plan.searches))
        }
        observed = [track.observed_box for track in self._followed(tracks) if track.is_observed]
        for box in filter(plan.coverage.covers, plan.searches):
            self._searched_at = now
            if any(share_inside(found, box) > share for found in observed):
                self._backoff.record_found(box)
                self._fruitless = 0
            else:
                self._backoff.record_nothing_found(box, now)
                self._fruitless += 1
                if not any(t.is_observed and share_inside(t.observed_box, box) > share for t in tracks):
                    self._absorb(box)
        if is_whole:
            self._absorbed = []
        self._cut_boxes = [
            box for box in cut_boxes if not any(share_inside(box, t.box) > share for t in tracks)
        ]

        if is_whole and self._scan.is_due(now):
            self._motion.save_background()
        self._scan.record(plan.mosaics, now)
        for window in [WHOLE] if is_whole else plan.coverage.crops:
            self._motion.update_reference(window)

    def is_idle(self, tracks: Sequence[Track], now: float) -> bool:
        """Whether nothing has moved lately, and no track that it follows is in doubt."""
        return now - self._moved_at >= self._parameters.quiet_seconds and all(
            track.is_stationary and track.is_unchanged and not self._is_hurried(track)
            for track in self._followed(tracks)
        )

    def sees_motion(self, motion: MotionDetector, tracks: Sequence[Track]) -> bool:
        """Whether `motion` has any that is neither a track's nor a flicker."""
        visible = [track for track in self._followed(tracks) if track.is_visible]
        return not all(map(self._backoff.is_flicker, self._unexplained(motion, visible)))

    def can_magnify(self, box: Box) -> bool:
        """Whether a crop would show it better than the whole frame does."""
        return bool(self._planner and self._planner.loses_detail and not self._planner.is_large(box))

    def look_closer(self, boxes: Sequence[Box], now: float) -> None:
        """The model was unsure of these. Those that the whole frame showed get a crop on the next frame."""
        planner, p = self._planner, self._parameters
        self._doubts = [
            box
            for box in boxes
            if planner and planner.is_large(box) and max(sides(box)) < p.max_doubt_side
            if not self._doubt_backoff.ignores(box, now)
        ][:1]
        for box in self._doubts:
            self._doubt_backoff.record_nothing_found(box, now)

    def _followed(self, tracks: Sequence[Track]) -> list[Track]:
        """What has just come is followed whatever its label, so that a filter hardly changes its views."""
        return [track for track in tracks if track.may_be_wanted or track in self._movers]

    def _unexplained(self, motion: MotionDetector, visible: Sequence[Track]) -> list[Box]:
        margin = self._parameters.explained_margin
        return motion.blobs(
            clip_box(grown(union(t.observed_box, t.box), margin)) for t in visible if not t.misses
        )

    def _absorb(self, box: Box) -> None:
        """A large object that comes slowly changes a little at a time, and no crop of that shows it all."""
        apart = [other for other in self._absorbed if not shared_area(box, other)]
        joined = reduce(union, (other for other in self._absorbed if shared_area(box, other)), box)
        self._absorbed = [*apart[-self._parameters.max_backoff_places :], joined]

    def _coverage(self, mosaics: Sequence[Mosaic]) -> Coverage:
        """The scan's quarters don't count, as they weren't sized for any object."""
        if not mosaics or self._planner is None:
            return EVERYWHERE if mosaics else NOWHERE
        crops = [
            tile.window
            for each in mosaics
            if each is not WHOLE_FRAME and each not in QUARTERS
            for tile in each
        ]
        return Coverage(crops, self._planner.large_sides if WHOLE_FRAME in mosaics else None)

    def _needs_whole(self, now: float) -> bool:
        return self._scan.is_due(now) or bool(
            self._planner and any(map(self._planner.is_large, self._absorbed))
        )

    def _search_targets(self, searches: list[Box], now: float) -> list[tuple[float, Target]]:
        """Each with its urgency, which is the time waited over the interval, so 1 or more is due."""
        p = self._parameters
        waited = min(now - self._searched_at, p.max_motion_wait) / p.motion_interval
        ranked = [(waited, Target(box, waited >= 1 or box in self._cut_boxes)) for box in searches]
        ranked += [(1.0, Target(box, zoom=max(p.zooms))) for box in self._doubts]
        return ranked + [(1.0, Target(WHOLE))] * self._needs_whole(now)

    def _track_targets(
        self, tracks: Sequence[Track], pending: Collection[Track], alone: bool, now: float
    ) -> list[tuple[float, Target]]:
        """Each with its urgency."""
        ranked = []
        for track in tracks:
            urgency = (now - track.checked_at) / self._interval(track, track in pending, alone)
            # A knock can take it out of the picture.
            if area(clip_box(track.search_box)) and (urgency >= 1 or not track.is_unchanged):
                reach = min(track.kalman.uncertainty, self._parameters.max_reach)
                width, height = (reach * side for side in track.kalman.size)
                ranked.append(
                    (urgency, Target(track.search_box, urgency >= 1, (width, height), self._zoom(track)))
                )
        return ranked

    def _zoom(self, track: Track) -> float:
        """The same crop of the same pixels would only get the same answer again."""
        zooms = self._parameters.zooms
        if track.id:
            return zooms[track.misses % len(zooms)] if track.is_stationary else 1.0
        if self._planner and self._planner.is_large(track.box):
            is_proving = track.streak == track.hits and not track.began_in_crop
            return 1.0 if is_proving or track.kalman.speed > self._parameters.max_close_speed else max(zooms)
        if track.has_moved or not (track.is_unchanged or track.misses or track.hits > 1):
            return 1.0
        return zooms[(track.hits + track.misses) % len(zooms)]

    def _is_hurried(self, track: Track) -> bool:
        """Scenery that the model stays unsure of can be tentative for ever, so not every such track is."""
        return not track.id and (track.hits < self._parameters.max_tentative_hits or track.misses > 0)

    def _interval(self, track: Track, is_pending: bool, is_alone: bool) -> float:
        """How long prediction may carry a track before the model sees it again."""
        p = self._parameters
        if self._is_hurried(track):
            return p.min_interval if track.evidence > 0 else p.weak_interval
        if is_pending and not track.misses:
            return p.min_interval
        if track.is_unchanged:
            return p.unchanged_interval
        if track.misses >= p.misses_until_lost:
            is_recent = track.checked_at - track.observed_at < p.lost_interval and not track.is_leaving
            return p.just_lost_interval if is_recent and not track.is_stationary else p.lost_interval
        if track.misses:
            return p.min_interval
        stride = p.stride_alone if is_alone else p.stride_in_company
        moving = max(stride / max(track.kalman.speed, 1e-3), p.min_interval)
        if track.change > p.large_change_share:
            return min(moving, p.large_change_interval)
        resting = max(p.resting_interval_share * track.resting_seconds, p.min_resting_interval)
        return min(moving, resting, p.max_resting_interval)
