"""When a track begins, is shown, and ends."""

from collections.abc import Callable, Sequence

from edgesight.geometry import Box, area, iou, share_inside
from edgesight.tracking.association import match, predecessor
from edgesight.tracking.track import Sighting, Track

MOST_TRACKS = 100  # further objects are reported once a place is free
CONFIRM_HITS, CONFIRM_SECONDS = 3, 0.35  # two sure sightings, and either of these
NESTED, NESTED_HITS = 0.7, 5  # a box inside another may be only a part of it, and must prove more
DOUBLE_SECONDS = 1.5  # a model can give one object two boxes for about this long
TWIN = 0.7  # a box that overlaps another this much is the same object under another label
CONFIRM_CREDIT = 0.45
TRAVEL = 1.5  # in sizes; scenery doesn't go this far
CROWDED = 0.15
MISSES_TO_END = 2

# Seconds that a track outlives the last sign of it.
LEAVING_SECONDS = 0.7
HIDDEN_SECONDS = 3.0
PARKED_SECONDS = (6.0, 15.0)  # the longer, the longer it has stood
UNCHANGED_SECONDS = 120.0  # the model no longer finds it, though its pixels are the same
SHOWN_SECONDS = 0.6  # for a moving one; its predicted box is soon too wrong to show


class Tracker:
    def __init__(self) -> None:
        self.tracks: list[Track] = []

    def update(
        self,
        sightings: Sequence[Sighting],
        was_sought: Callable[[Box], bool],
        now: float,
        is_scenery: Callable[[Box], bool],
    ) -> list[Track]:
        """A track is missed only if its place `was_sought`. Returns the tracks that are now confirmed."""
        matches = match(self.tracks, sightings)
        for track in self.tracks:
            if sighting := matches.get(track):
                track.see(sighting)
                if track.needs_colours and sighting.credit >= 0 and not self._is_crowded(track):
                    track.learn_colours(sighting)
            elif was_sought(track.sought_box):
                track.miss()
        started = [track for track in matches if not track.name and self._try_to_confirm(track, now)]
        taken = set(matches.values())
        new = [sighting for sighting in sightings if sighting.is_sure and sighting not in taken]
        new = [each for each in new if not (each.is_middling and is_scenery(each.detection.box))]
        for sighting in new[: MOST_TRACKS - len(self.tracks)]:
            track = Track(sighting, now)
            track.double_of = next((seen for seen in matches if seen.name and _are_nested(track, seen)), None)
            self.tracks.append(track)
        return started

    def expire(self, now: float) -> list[Track]:
        """Returns the confirmed tracks that have ended."""
        over = [track for track in self.tracks if _is_over(track, now)]
        for track in over:
            self.tracks.remove(track)
        return [track for track in over if track.name]

    def change_scene(self) -> None:
        """Sightings in unrelated pictures must not add up to a track."""
        self.tracks = [track for track in self.tracks if track.name]
        for track in self.tracks:
            track.uproot()

    def _is_crowded(self, track: Track) -> bool:
        box = track.box
        return any(
            other.name and other is not track and iou(other.box, box) > CROWDED for other in self.tracks
        )

    def _try_to_confirm(self, track: Track, now: float) -> bool:
        if not self._may_be_a_double(track, now):
            track.double_of = None
        if not _is_proven(track, now) or (track.double_of and not track.double_of.misses):
            return False
        if earlier := track.double_of or predecessor(track, self.tracks):
            earlier.take_over(track)
            self.tracks.remove(track)
        elif self._stands_apart(track, now):
            track.confirm()
        return track.name is not None

    def _may_be_a_double(self, track: Track, now: float) -> bool:
        other = track.double_of
        if other is None or other not in self.tracks or now - track.born_at > DOUBLE_SECONDS:
            return False
        return other.misses > 0 or _are_nested(track, other)

    def _stands_apart(self, track: Track, now: float) -> bool:
        others = [other for other in self.tracks if other.name and is_shown(other, now)]
        if any(iou(track.box, other.box) > TWIN for other in others):
            return False
        return track.sure_hits >= NESTED_HITS or not any(_are_nested(track, other) for other in others)


def _are_nested(a: Track, b: Track) -> bool:
    return a.label == b.label and max(share_inside(a.box, b.box), share_inside(b.box, a.box)) > NESTED


def _is_proven(track: Track, now: float) -> bool:
    if track.sure_hits < 2 or (track.hits < CONFIRM_HITS and now - track.born_at < CONFIRM_SECONDS):
        return False
    return track.credit >= CONFIRM_CREDIT or track.course.distance(track.first_box) >= TRAVEL


def _is_over(track: Track, now: float) -> bool:
    if track.misses < MISSES_TO_END:
        return track.misses > 0 and track.is_a_glimpse
    if not track.name:
        return True
    if track.is_unchanged:
        return now - track.seen_at > UNCHANGED_SECONDS
    if track.is_parked:
        timeout = min(PARKED_SECONDS[0] + track.resting_seconds / 10, PARKED_SECONDS[1])
    else:
        timeout = LEAVING_SECONDS if track.is_leaving else HIDDEN_SECONDS
    return now - track.present_at > timeout


def is_shown(track: Track, now: float) -> bool:
    if not track.name:
        return track.seen_at == now
    if track.is_uprooted or not area(track.box):
        return False
    if not track.misses or track.is_parked:
        return True
    return now - track.present_at <= SHOWN_SECONDS and not track.is_leaving
