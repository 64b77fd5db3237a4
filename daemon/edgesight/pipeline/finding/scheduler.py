"""Which parts of each frame the detector is run on, if any."""

import math
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import cycle
from typing import NamedTuple

from edgesight.pipeline.finding.regions import QUARTERS, WHOLE_FRAME, Mosaic, RegionPlanner, Target
from edgesight.tracking.track import Presence, Track
from edgesight.tracking.tracker import EVERYWHERE, NOWHERE, Coverage
from edgesight.values.geometry import WHOLE, Box, area, clip_box, grown, padded, share_inside, sides, union

MAX_BACKOFF_PLACES = 32
MARGIN, INSIDE = 0.2, 0.7  # motion belongs to a place if this share of it lies within this margin of that


@dataclass(frozen=True, kw_only=True)
class SchedulerParameters:
    """Intervals are seconds between inferences. Sizes are as in the tracker. Shares are from 0 to 1."""

    scan_interval: float = 30.0  # of the whole frame, and of a track whose pixels don't change
    min_interval: float = 0.06
    stride: float = 0.2  # sizes that a track may move between inferences; twice this if it is alone
    max_reach: float = 0.6  # sizes around a track that its crop shows, for an uncertain prediction
    zooms: tuple[float, ...] = (1.0, 1.6, 0.65, 2.0)  # in turn, for an object that is in doubt
    blob_zoom: float = 0.7  # a blob may be a fragment, so its crop shows more around it
    min_blob_side: float = 0.06  # of the frame; a smaller blob is often the one part of a thing that shows
    quick_checks: int = 4  # after these, a tentative track on background is checked less and less often
    resting_interval: float = 1.0  # for a track whose pixels change; up to five times this if it stands long
    large_change_share: float = 0.3  # of its pixels; the resting interval is then a third
    slow_frame_seconds: float = 1.0  # with frames this far apart, a frame's inferences may take only this

    # The wait for a track or a place grows each time that the model finds nothing there.
    backoff_factor: float = 1.8
    max_backoff: float = 1.2  # an object could come and go in a longer one
    tiny_share: float = 0.01  # of the frame; such a place, like a clock, can wait for the scan
    backoff_memory: float = 90.0  # seconds; longer than a clock's minute
    max_empty_searches: int = 8  # in a row; after these, blobs alone get one input a frame
    search_pause: float = 0.0  # after an empty search, before the next search
    quiet_seconds: float = 2.0  # without motion, before a camera may doze


def for_slow_model(parameters: SchedulerParameters) -> SchedulerParameters:
    """Lengthen the waits, so that a model that takes seconds rests while passers-by and branches move."""
    return replace(
        parameters,
        min_interval=0.5,
        resting_interval=4.0,
        backoff_factor=4.0,
        max_backoff=8.0,
        search_pause=2.0,
    )


class Plan(NamedTuple):
    """The inputs to run on one frame, and what they let the tracker conclude."""

    mosaics: Sequence[Mosaic]
    coverage: Coverage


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
        return any(now < place.since + place.seconds and _holds(place, box) for place in self._places)

    def is_flicker(self, box: Box) -> bool:
        """Whether this motion is tiny, and lies where searches have repeatedly found nothing."""
        p = self._parameters
        return area(box) < p.tiny_share and any(
            place.seconds > 3 * p.min_interval and _holds(place, box) for place in self._places
        )

    def record_nothing_found(self, box: Box, now: float) -> None:
        """Begin a wait for this place, or double one that is over."""
        p = self._parameters
        recent = self._places[-MAX_BACKOFF_PLACES:]
        self._places = [place for place in recent if now - place.since < p.backoff_memory]
        earlier = [place for place in self._places if _holds(place, box)]
        limit = p.scan_interval if area(box) < p.tiny_share else p.max_backoff
        for place in earlier:
            if now >= place.since + place.seconds:
                place.seconds, place.since = min(2 * place.seconds, limit), now
        if not earlier:
            self._places.append(_IgnoredPlace(grown(box, MARGIN), p.min_interval, now))

    def record_found(self, box: Box) -> None:
        """Forget the places that hold this box, since a real object moved there."""
        self._places = [place for place in self._places if not _holds(place, box)]


def _holds(place: _IgnoredPlace, box: Box) -> bool:
    """Whether the box lies in the place and isn't far smaller, which would make it something else."""
    return share_inside(box, place.box) > INSIDE and area(place.box) < 20 * area(box)


class PeriodicScan:
    """Scans the whole frame and all `parts` at first, then the whole frame and one part at each interval."""

    def __init__(self, interval: float, parts: Sequence[Mosaic] = ()) -> None:
        self._interval, self._waiting, self._in_turn = interval, deque(parts), cycle(parts)
        self._done_at = -math.inf

    @property
    def has_begun(self) -> bool:
        """Whether the model has seen the whole frame."""
        return self._done_at > -math.inf

    @property
    def next_part(self) -> Mosaic | None:
        """The part that waits for its inference."""
        return self._waiting[0] if self._waiting else None

    def is_due(self, now: float) -> bool:
        """Whether the whole frame should be seen again."""
        return now - self._done_at >= self._interval

    def record(self, mosaics: Sequence[Mosaic], now: float) -> None:
        """Note that the model has run on these inputs."""
        if self.next_part in mosaics:
            self._waiting.popleft()
        if WHOLE_FRAME in mosaics and self.is_due(now):
            self._done_at = now
            if not self._waiting and (part := next(self._in_turn, None)):
                self._waiting.append(part)


class Scheduler:
    """Chooses a frame's inputs: crops of the tracks and blobs that are due, and the periodic scan.

    Without a `planner` the model gets whole frames only.
    """

    def __init__(self, planner: RegionPlanner | None, parameters: SchedulerParameters) -> None:
        self._planner, self._parameters = planner, parameters
        parts = QUARTERS if planner and planner.loses_detail else ()
        self._scan, self._backoff = PeriodicScan(parameters.scan_interval, parts), MotionBackoff(parameters)
        self._searches: list[Box] = []
        self._empty_searches = 0
        self._moved_at = self._planned_at = self._empty_search_at = -math.inf

    def plan(self, tracks: Sequence[Track], pending: Collection[Track], budget: int, now: float) -> Plan:
        """Plan at most `budget` inputs. `pending` tracks need an observation to settle a zone or a line."""
        if not self._scan.has_begun:
            return Plan([WHOLE_FRAME], self._coverage([WHOLE_FRAME]))
        named = [track for track in tracks if not track.is_blob]
        if any(track.id and not track.is_stationary for track in named):
            self._moved_at = now
        searches = [(1.0, Target(box)) for box in self._searches]
        searches += self._targets(self._blobs_to_search(tracks, now), pending, True, now)
        if now - self._empty_search_at < self._parameters.search_pause:
            searches = []
        followed = self._targets(named, pending, len(named) < 2, now)
        if self._scan.is_due(now):
            followed.append((1.0, Target(WHOLE)))
        targets = [target for _, target in sorted([*searches, *followed], key=lambda pair: -pair[0])]

        mosaics = []
        if any(target.is_due for target in targets):
            is_throttled = self._empty_searches >= self._parameters.max_empty_searches
            room = 1 if is_throttled and not any(target.is_due for _, target in followed) else budget
            mosaics = self._planner.plan(targets, room) if self._planner else [WHOLE_FRAME]
        if len(mosaics) < budget and (part := self._scan.next_part):
            mosaics.append(part)
        return Plan(mosaics, self._coverage(mosaics))

    def record(self, plan: Plan, cut_boxes: Sequence[Box], tracks: Sequence[Track], now: float) -> None:
        """Update the backoff and the scan, after the plan has been run and the tracker updated."""
        for track in tracks:
            if track.checked_at == now and track.is_blob:
                self._empty_search_at = now
                if not track.has_travelled:
                    self._backoff.record_nothing_found(track.box, now)
                    self._empty_searches += 1
            elif track.is_detected and track.id and not track.is_stationary:
                self._backoff.record_found(track.box)
                self._empty_searches = 0
        found = [track.box for track in tracks if not track.is_missed]
        self._searches = [box for box in cut_boxes if all(share_inside(box, other) < 0.5 for other in found)]
        self._scan.record(plan.mosaics, now)

    def search_paths_of(self, rejected: Sequence[Track], now: float) -> None:
        """Queue one search over the path of each rejected track, in case an object has stopped there."""
        for track in rejected:
            if len(track.path) > 3 and not (track.was_background or track.is_unwanted):
                ground = _at_least(reduce(union, track.path), self._parameters.min_blob_side)
                if not self._backoff.ignores(ground, now):
                    self._backoff.record_nothing_found(ground, now)
                    self._searches.append(ground)

    def is_idle(self, tracks: Sequence[Track], now: float) -> bool:
        """Whether nothing has moved lately, and no track is in doubt."""
        return (
            not self._searches
            and now - self._moved_at >= self._parameters.quiet_seconds
            and all(
                track.is_blob
                or (track.is_stationary and track.is_unchanged and not self._needs_recheck(track))
                for track in tracks
            )
        )

    def is_flicker(self, box: Box) -> bool:
        """Whether this motion is tiny and never yields a detection, like a clock overlay or a leaf."""
        return self._backoff.is_flicker(box)

    def can_magnify(self, box: Box) -> bool:
        """Whether a crop would show this box better than the whole frame does."""
        return bool(self._planner and self._planner.loses_detail and not self._planner.is_large(box))

    def _blobs_to_search(self, tracks: Sequence[Track], now: float) -> list[Track]:
        """The blob tracks that travel, or that are clear of known objects and of backed-off places."""
        known = [grown(t.box, MARGIN) for t in tracks if t.id and (t.is_stationary or not t.is_missed)]
        # Search a tiny blob only once it has lasted two frames, unless frames are far apart.
        speck_area = self._parameters.tiny_share if now - self._planned_at < 0.5 else 0.0
        blobs, self._planned_at = [], now
        for blob in (track for track in tracks if track.is_blob):
            is_free = blob.is_observed and all(share_inside(blob.box, box) < INSIDE for box in known)
            if is_free and not self.is_flicker(blob.box):
                self._moved_at = now
            is_speck = len(blob.path) < 2 and area(blob.box) < speck_area
            if (is_free and not is_speck and not self._backoff.ignores(blob.box, now)) or blob.has_travelled:
                blobs.append(blob)
        return blobs

    def _targets(
        self, tracks: Sequence[Track], pending: Collection[Track], is_alone: bool, now: float
    ) -> list[tuple[float, Target]]:
        """Each track's urgency and target. Urgency is the time waited over the interval, so 1 is due."""
        ranked = []
        for track in tracks:
            urgency = (now - track.checked_at) / self._interval(track, track in pending, is_alone)
            is_in_view = area(clip_box(track.search_box)) > 0  # a camera shift can take it out of the frame
            if is_in_view and (urgency >= 1 or not track.is_unchanged or track.is_motion_only):
                rank = min(urgency, 2.0) if track.is_missed else urgency  # mustn't starve detected tracks
                ranked.append((rank, self._target(track, urgency)))
        return ranked

    def _coverage(self, mosaics: Sequence[Mosaic]) -> Coverage:
        """Where a miss counts. The scan's quarters are left out, as they weren't sized for any object."""
        if not mosaics or self._planner is None:
            return EVERYWHERE if mosaics else NOWHERE
        own = (each for each in mosaics if each is not WHOLE_FRAME and each not in QUARTERS)
        crops = [tile.window for each in own for tile in each.tiles]
        return Coverage(crops, self._planner.large_sides if WHOLE_FRAME in mosaics else None)

    def _target(self, track: Track, urgency: float) -> Target:
        """The crop for a track. A doubtful track's zoom varies, since one crop would repeat one answer."""
        p, zoom = self._parameters, 1.0
        reach = min(track.kalman.uncertainty, p.max_reach)
        if track.is_motion_only and track.is_missed:
            zoom, reach = p.blob_zoom * p.zooms[track.misses % 2], p.max_reach
        elif track.id:
            zoom = p.zooms[track.misses % len(p.zooms)] if track.is_slow else 1.0
        elif self._planner and self._planner.is_large(track.box):
            is_doubtful = track.hit_streak < track.hits or track.evidence < 0.3
            zoom = max(p.zooms) if track.is_slow and is_doubtful else 1.0
        elif track.is_slow and (track.is_unchanged or track.misses or track.hits > 1):
            zoom = p.zooms[track.checks % len(p.zooms)]
        width, height = track.kalman.size
        box = _at_least(track.search_box, p.min_blob_side) if track.is_blob else track.search_box
        has_full_box = bool(track.id) and not track.misses
        return Target(box, urgency >= 1, (reach * width, reach * height), zoom, has_full_box)

    def _needs_recheck(self, track: Track) -> bool:
        """Whether a tentative track is new or on a hit streak. Others can stay tentative for ever."""
        is_young = track.checks < self._parameters.quick_checks * (1 if track.was_background else 3)
        return not track.id and (is_young or (2 <= track.hit_streak < 8 and track.evidence > 0.1))

    def _interval(self, track: Track, is_pending: bool, is_alone: bool) -> float:
        """The seconds that prediction and blobs may carry a track between checks."""
        p, speed = self._parameters, max(track.kalman.speed, 1e-3)
        if not track.id and track.was_background and track.is_slow and not self._needs_recheck(track):
            return min(p.min_interval * 2 ** min(track.checks - p.quick_checks + 2, 10), p.scan_interval)
        if track.is_missed:
            if track.presence in (Presence.SAME, Presence.OTHER_LIGHT):
                return p.scan_interval
            waited = p.min_interval * p.backoff_factor ** min(track.misses - 1, 20)
            # Retry a travelling blob sooner, since each check sees it from another angle.
            longest = p.max_backoff / 2 if track.is_blob and track.has_travelled else p.max_backoff
            return max(min(waited, longest, 1 / speed if track.is_observed else math.inf), p.min_interval)
        if is_pending or self._needs_recheck(track):
            return p.min_interval
        if track.is_unchanged:
            return p.scan_interval
        moving = max(p.stride * (2 if is_alone else 1) / speed, p.min_interval)
        if track.change > p.large_change_share:
            return min(moving, p.resting_interval / 3)
        return min(moving, p.resting_interval * min(max(track.resting_seconds / 10, 1), 5))


def needs_more_frames(track: Track, p: SchedulerParameters) -> bool:
    """Whether a track moves too fast to be followed at a few frames a second, or is too new to tell."""
    if (track.is_missed and not track.is_observed) or track.is_unwanted or track.is_stationary:
        return False
    if not track.id and len(track.path) < 3:
        return not track.was_background and area(track.box) > p.tiny_share / 2
    return track.is_fast and (track.travel > 0.2 or area(track.box) > p.tiny_share)


def _at_least(box: Box, side: float) -> Box:
    """The box, widened about its centre where a side is shorter than this."""
    return clip_box(padded(box, *(max(side - own, 0) / 2 for own in sides(box))))
