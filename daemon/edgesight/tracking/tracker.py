"""The tracker: when a track begins, is confirmed and ends."""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from edgesight.geometry import Box, Point, iou, share_inside, sides
from edgesight.tracking.association import associate, find_lost_track, merge_aliases, without_parts
from edgesight.tracking.parameters import TrackerParameters
from edgesight.tracking.track import Observation, Track

DEFAULTS = TrackerParameters()


class Coverage(NamedTuple):
    """Where the model could have found an object on one frame. A track elsewhere isn't missed."""

    crops: Sequence[Box] = ()
    min_sides: Point | None = None  # it saw the whole frame, where a box of this width or height shows well
    min_share: float = 0.85  # of a box, inside a crop

    def covers(self, box: Box) -> bool:
        """Whether the model could have found an object with this box."""
        if self.min_sides and any(side >= low for side, low in zip(sides(box), self.min_sides, strict=True)):
            return True
        return any(share_inside(box, crop) > self.min_share for crop in self.crops)


EVERYWHERE, NOWHERE = Coverage(min_sides=(0.0, 0.0)), Coverage()


class TrackerUpdate(NamedTuple):
    """What one frame changed."""

    started: list[Track]  # confirmed just now
    removed: list[Track]  # tentative ones too
    unmatched: list[Observation]

    @property
    def ended(self) -> list[Track]:
        """The removed tracks that had been confirmed."""
        return [track for track in self.removed if track.id]


def track_ids(seed: int | None = None) -> Iterator[str]:
    """Twelve hex digits each. With no seed they are random, so no restart or clock step repeats one."""
    chance = random.Random(seed)
    while True:
        yield f"{chance.randrange(0xA << 44, 1 << 48):x}"  # a letter first, or some would read as numbers


class Tracker:
    """Follows objects from frame to frame. Call `update` once for each frame, and read `tracks`."""

    def __init__(self, parameters: TrackerParameters = DEFAULTS, ids: Iterator[str] | None = None) -> None:
        self.tracks: list[Track] = []
        self._parameters = parameters
        self._ids = ids or track_ids()
        self._now: float | None = None

    def predict(
        self,
        time: float,
        changes: Mapping[Track, float],
        *,
        new_scene: bool = False,
        shift: Point = (0.0, 0.0),
    ) -> None:
        """Move the tracks on to `time`. `update` does this itself; call it first to plan by the new boxes.

        `changes` has the share of each track's pixels that have changed, where that is known. `shift` is how
        far a shaking picture has moved.
        """
        if new_scene:  # observations in unrelated pictures must not add up to a track
            self.tracks = [track for track in self.tracks if track.id]
            for track in self.tracks:
                track.mark_hidden()
        for track in self.tracks:
            track.predict(time, changes.get(track, 1.0), shift)
        self._now = time

    def move(self, shift: Point) -> None:
        """A knock has moved the whole scene in the picture."""
        for track in self.tracks:
            track.move(shift)

    def update(
        self, observations: Sequence[Observation], coverage: Coverage, time: float, *, is_turned: bool = False
    ) -> TrackerUpdate:
        """Take in what the model found on the frame at `time`. For one that it skipped, pass NOWHERE.

        While the camera `is_turned`, a standing track is never missed.
        """
        if time != self._now:
            self.predict(time, {})
        observations = without_parts(observations, self._parameters.part_share)
        observations = merge_aliases(observations, self._parameters.duplicate_iou)
        matches = associate(self.tracks, observations, self._parameters.association) if observations else {}
        for track in self.tracks:
            if observation := matches.get(track):
                track.update(observation)
            elif is_turned and track.id and (track.is_stationary or track.is_hidden):
                track.checked_at = time
            elif coverage is not NOWHERE and coverage.covers(track.search_box):
                track.mark_missed()
        started = [track for track in matches if not track.id and self._try_to_confirm(track, time)]

        taken = set(matches.values())
        unmatched = [observation for observation in observations if observation not in taken]
        for is_wanted in (True, False):  # each kind has its own room, so a label that is left out takes none
            new = [o for o in unmatched if o.is_confident and not o.is_ignored and o.is_wanted == is_wanted]
            room = self._parameters.max_tracks - sum(track.is_wanted == is_wanted for track in self.tracks)
            for observation in new[: max(room, 0)]:
                self._begin(observation, time)

        if removed := [track for track in self.tracks if self._has_expired(track, time)]:
            self.remove(removed)
        return TrackerUpdate(started, removed, unmatched)

    def mark_vacated(self, track: Track, is_vacated: bool) -> None:
        """Say whether a missed track's place is plainly empty. If so, it ends sooner than a hidden one."""
        track.mark_vacated(is_vacated)

    def confirm_at_once(self, observations: Sequence[Observation], time: float) -> list[Track]:
        """For a picture that stands alone: a confirmed track for each thing that is wanted."""
        usable = [o for o in observations if o.is_confident and o.is_wanted and not o.is_ignored]
        distinct = merge_aliases(usable, self._parameters.duplicate_iou)[: self._parameters.max_tracks]
        self.tracks = [Track(each, time, self._parameters) for each in distinct]
        for track in self.tracks:
            track.id = next(self._ids)
        return self.tracks

    def remove(self, tracks: Sequence[Track]) -> None:
        """Stop following these."""
        self.tracks = [track for track in self.tracks if track not in tracks]

    def _begin(self, observation: Observation, now: float) -> None:
        track = Track(observation, now, self._parameters)
        others = (old for old in self.tracks if old.is_observed and old.is_wanted)
        track.duplicate_of = next((old for old in others if self._are_nested(track, old)), None)
        self.tracks.append(track)

    def _try_to_confirm(self, track: Track, now: float) -> bool:
        """A proven track gets an id, unless it turns out to be a known object or a part of one."""
        if not self._may_be_duplicate(track, now):
            track.duplicate_of = None
        if not self._is_proven(track, now) or (track.duplicate_of and not track.duplicate_of.misses):
            return False
        original = track.duplicate_of if track.duplicate_of and track.duplicate_of.id else None
        if earlier := original or find_lost_track(track, self.tracks, self._parameters.association):
            earlier.merge(track)
            self.tracks.remove(track)
        elif self._is_distinct(track):
            track.id = next(self._ids)
        return track.id is not None

    def _is_proven(self, track: Track, now: float) -> bool:
        p = self._parameters
        is_young = track.hits < p.confirm_hits and now - track.created_at < p.confirm_seconds
        if not track.is_wanted or track.confident_hits < 2 or is_young:
            return False
        if not track.has_changed and track.streak < min(track.hits, p.scenery_streak):
            return False
        is_steady = track.streak >= p.confirm_streak and track.in_crop and not track.has_moved
        return (
            track.evidence >= p.confirm_evidence
            or (is_steady and track.evidence > 0)
            or track.kalman.distance(track.first_box) >= p.confirm_travel
        )

    def _may_be_duplicate(self, track: Track, now: float) -> bool:
        other, age = track.duplicate_of, now - track.created_at
        if other is None or other not in self.tracks or age > self._parameters.duplicate_seconds:
            return False
        return other.misses > 0 or self._are_nested(track, other)

    def _is_distinct(self, track: Track) -> bool:
        others = (other for other in self.tracks if other.id and other.is_visible)
        return all(iou(track.box, other.box) <= self._parameters.duplicate_iou for other in others)

    def _are_nested(self, a: Track, b: Track) -> bool:
        share = max(share_inside(a.box, b.box), share_inside(b.box, a.box))
        return b.answers_to(a.label) and share > self._parameters.nested_share

    def _has_expired(self, track: Track, now: float) -> bool:
        p = self._parameters
        if not track.may_be_wanted and now - track.observed_at > p.unwanted_timeout:
            return True
        if track.misses < p.misses_to_end:
            return track.misses > 0 and track.is_single_marginal
        if not track.id:
            return True
        if track.is_unchanged:
            return now - track.observed_at > p.unchanged_timeout
        if track.vacated_at is not None and now - track.vacated_at > p.vacated_timeout:
            return True
        if track.is_stationary:
            extra = p.stationary_timeout_share * track.resting_seconds
            timeout = min(p.stationary_timeout + extra, p.max_stationary_timeout)
        else:
            timeout = p.leaving_timeout if track.is_leaving else p.occluded_timeout
        return now - track.present_at > timeout
