"""Which sighting belongs to which track."""

import math
from collections.abc import Sequence

from edgesight.tracking.appearance import unlikeness
from edgesight.tracking.track import Sighting, Track, edges_touched
from edgesight.vision.boxes import centre, iou, sides

# Each term of a cost is a squared error in standard deviations, so they add up as evidence.
SIZE_SPREAD = 0.15  # of the logarithm of the height; the width varies more, with a stride or a turn
COLOUR_SPREAD = 0.06
WIDEST_SEARCH = 0.6  # in sizes, for a track that looks have missed
AT_THE_EDGE = 0.25  # the least spread there
WORST_COST = 12.0
PLAIN_OVERLAP = 0.5  # a box that overlaps this much can match whatever else speaks against it
# Most sightings without credit are scenery or parts of things, so one must fit well to count.
DOUBTFUL_OVERLAP, DOUBTFUL_LOOKS = 0.35, 4.0
OTHER_LABEL_OVERLAP = 0.65
UNSURE_COST = 4.0
UNCONFIRMED_COST = 4.0
OTHER_LABEL_COST = 6.0
SHORT_LEAP, LONGEST_LEAP = 0.6, 1.5
LIKE_SIZE = 2.0


def match(tracks: Sequence[Track], sightings: Sequence[Sighting]) -> dict[Track, int]:
    """Pairs them off, the likeliest first. The values are indexes of `sightings`."""
    pairs = sorted(
        (cost, row, column)
        for row, track in enumerate(tracks)
        for column, sighting in enumerate(sightings)
        if (cost := _cost(track, sighting)) is not None
    )
    matches: dict[Track, int] = {}
    for _, row, column in pairs:
        if tracks[row] not in matches and column not in matches.values():
            matches[tracks[row]] = column
    return matches


def predecessor(newcomer: Track, tracks: Sequence[Track]) -> Track | None:
    """The confirmed track that was lost where and when this one appeared, if any.

    A sharp turn or a sudden change of shape, as on coming into the frame, defeats prediction.
    """
    lost = [
        (distance, track)
        for track in tracks
        if track.name and track.misses and track.label == newcomer.label and track.seen_at < newcomer.born_at
        if (distance := _leap(track, newcomer)) < (SHORT_LEAP if track.is_parked else LONGEST_LEAP)
        if distance < SHORT_LEAP or unlikeness(track.colours, newcomer.colours) < 2 * COLOUR_SPREAD
    ]
    return min(lost, key=lambda pair: pair[0])[1] if lost else None


def _leap(track: Track, newcomer: Track) -> float:
    """In sizes, from where it was last seen or should be now, whichever is nearer."""
    if not 1 / LIKE_SIZE < track.course.size[0] / newcomer.course.size[0] < LIKE_SIZE:
        return math.inf
    (x0, y0), (x1, y1), (width, height) = (
        centre(track.seen_box),
        centre(newcomer.first_box),
        track.course.size,
    )
    return min(math.hypot((x1 - x0) / width, (y1 - y0) / height), track.course.distance(newcomer.box))


def _cost(track: Track, sighting: Sighting) -> float | None:
    found = sighting.detection
    spread = min(track.course.spread, WIDEST_SEARCH) if track.misses else track.course.spread
    if any(edges_touched(track.seen_box)):  # its centre moves as more or less of it shows
        spread = max(spread, AT_THE_EDGE)
    offset = (track.course.distance(found.box) / spread) ** 2
    overlap = iou(track.box, found.box)
    is_other_label = found.label != track.label
    if (offset > WORST_COST and not overlap) or (is_other_label and overlap < OTHER_LABEL_OVERLAP):
        return None
    looks = (unlikeness(track.colours, sighting.colours) / COLOUR_SPREAD) ** 2
    if sighting.credit < 0 and (overlap < DOUBTFUL_OVERLAP or looks > DOUBTFUL_LOOKS):
        return None
    cost = _softened(offset) + _softened(_size_error(track, sighting)) + _softened(looks)
    cost += UNSURE_COST * (sighting.credit < 0)
    if overlap < PLAIN_OVERLAP and cost > WORST_COST:
        return None
    cost += UNCONFIRMED_COST * (not track.name) + OTHER_LABEL_COST * is_other_label
    # A vague prediction is near everything, which must not let it outbid a sharp one.
    return cost + 4 * math.log(spread)


def _size_error(track: Track, sighting: Sighting) -> float:
    before, now = track.seen_box, sighting.detection.box
    is_cut = any(edges_touched(before) + edges_touched(now))
    spread = SIZE_SPREAD * (3 if is_cut else 1 + min(track.course.spread, 2))
    width, height = (math.log(a / b) / spread for a, b in zip(sides(now), sides(before), strict=True))
    return height**2 + (width / 2) ** 2


def _softened(squared_error: float) -> float:
    """Detectors make gross errors more often than a bell curve allows."""
    return 8 * math.log1p(squared_error / 8)
