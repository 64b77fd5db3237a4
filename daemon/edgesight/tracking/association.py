"""Which sighting belongs to which track."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgesight.geometry import centre, iou, padded, sides
from edgesight.tracking.track import Sighting, Track, edges_touched, unlikeness

# Each term of a cost is a squared error in standard deviations, so they add up as evidence.
SIZE_SPREAD = 0.15  # of the logarithm of the height; the width varies more, with a stride or a turn
COLOUR_SPREAD = 0.06
WIDEST_SPREAD = 0.6  # of position, in sizes, for a track that looks have missed
SPREAD_AT_THE_EDGE = 0.25  # at least, since the centre moves as more or less of the object shows
WORST_COST = 12.0
UNCONFIRMED_COST = 4.0
OTHER_LABEL_COST = 6.0

RIVAL_OVERLAP = 0.3
PLAIN_OVERLAP = 0.5  # a box that overlaps this much can match whatever else speaks against it
CLOSE_OVERLAP = 0.65  # and this much, under another label; with no rival, it needs no weighing

# Most sightings without credit are scenery or parts of things, so one must fit well to count.
DOUBTFUL_OVERLAP, DOUBTFUL_COLOURS, DOUBTFUL_COST = 0.35, 2 * COLOUR_SPREAD, 4.0

SHORT_LEAP, LONGEST_LEAP = 0.6, 1.5  # in sizes
LIKE_SIZE = 2.0


class _Pair(NamedTuple):
    track: Track
    sighting: Sighting
    overlap: float
    spread: float


def match(tracks: Sequence[Track], sightings: Sequence[Sighting]) -> dict[Track, Sighting]:
    """Pairs them off, the likeliest first."""
    pairs = [pair for track in tracks for pair in _within_reach(track, sightings)]
    rivals = Counter(one for pair in pairs if pair.overlap > RIVAL_OVERLAP for one in pair[:2])
    matches = {
        track: sighting
        for track, sighting, overlap, _ in pairs
        if overlap >= CLOSE_OVERLAP and rivals[track] == rivals[sighting] == 1
    }
    taken = set(matches.values())
    open_pairs = (pair for pair in pairs if pair.track not in matches and pair.sighting not in taken)
    costs = {pair: cost for pair in open_pairs if (cost := _cost(pair)) is not None}
    for track, sighting, _, _ in sorted(costs, key=costs.__getitem__):
        if track not in matches and sighting not in taken:
            matches[track] = sighting
            taken.add(sighting)
    return matches


def _within_reach(track: Track, sightings: Sequence[Sighting]) -> Iterator[_Pair]:
    course, box = track.course, track.box
    spread = min(course.spread, WIDEST_SPREAD) if track.misses else course.spread
    if edges_touched(track.seen_box) != (0, 0):
        spread = max(spread, SPREAD_AT_THE_EDGE)
    reach = spread * math.sqrt(WORST_COST)
    left, top, right, bottom = padded(box, reach * course.size[0], reach * course.size[1])
    for sighting in sightings:
        found = sighting.detection
        x0, y0, x1, y1 = found.box
        if x0 > right or x1 < left or y0 > bottom or y1 < top:
            continue
        overlap = iou(box, found.box)
        if found.label != track.label:
            is_possible = overlap >= CLOSE_OVERLAP
        elif sighting.credit < 0:
            is_possible = overlap >= DOUBTFUL_OVERLAP
        else:
            is_possible = overlap > 0 or course.distance(found.box) <= reach
        if is_possible:
            yield _Pair(track, sighting, overlap, spread)


def _cost(pair: _Pair) -> float | None:
    track, sighting, overlap, spread = pair
    found = sighting.detection
    colours = unlikeness(track.colours, sighting.colours)
    if sighting.credit < 0 and colours > DOUBTFUL_COLOURS:
        return None
    errors = track.course.distance(found.box) / spread, _size_error(track, sighting), colours / COLOUR_SPREAD
    cost = sum(map(_softened_square, errors)) + DOUBTFUL_COST * (sighting.credit < 0)
    if overlap < PLAIN_OVERLAP and cost > WORST_COST:
        return None
    cost += UNCONFIRMED_COST * (not track.name) + OTHER_LABEL_COST * (found.label != track.label)
    # A vague prediction is near everything, which must not let it outbid a sharp one.
    return cost + 4 * math.log(spread)


def _size_error(track: Track, sighting: Sighting) -> float:
    before, now = track.seen_box, sighting.detection.box
    is_cut = any(edges_touched(before) + edges_touched(now))
    spread = SIZE_SPREAD * (3 if is_cut else 1 + min(track.course.spread, 2))
    (width, height), (old_width, old_height) = sides(now), sides(before)
    return math.hypot(math.log(height / old_height), math.log(width / old_width) / 2) / spread


def _softened_square(error: float) -> float:
    """Detectors make gross errors more often than a bell curve allows."""
    return 8 * math.log1p(error**2 / 8)


def predecessor(newcomer: Track, tracks: Sequence[Track]) -> Track | None:
    """The confirmed track that was lost where and when this one appeared, if any.

    A sharp turn or a sudden change of shape, as on coming into the frame, defeats prediction.
    """
    leaps = {
        track: leap
        for track in tracks
        if track.name and track.misses and track.label == newcomer.label and track.seen_at < newcomer.born_at
        if (leap := _leap(track, newcomer)) < (SHORT_LEAP if track.is_parked else LONGEST_LEAP)
        if leap < SHORT_LEAP or unlikeness(track.colours, newcomer.colours) < DOUBTFUL_COLOURS
    }
    return min(leaps, key=leaps.__getitem__, default=None)


def _leap(track: Track, newcomer: Track) -> float:
    """In sizes, from where it was last seen or should be now, whichever is nearer."""
    width, height = track.course.size
    if not 1 / LIKE_SIZE < width / newcomer.course.size[0] < LIKE_SIZE:
        return math.inf
    (x0, y0), (x1, y1) = centre(track.seen_box), centre(newcomer.first_box)
    return min(math.hypot((x1 - x0) / width, (y1 - y0) / height), track.course.distance(newcomer.box))
