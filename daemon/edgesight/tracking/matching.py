"""Which sighting belongs to which track."""

import math
from collections.abc import Sequence

from edgesight.tracking.appearance import unlikeness
from edgesight.tracking.track import Sighting, Track, edges_touched
from edgesight.vision.boxes import iou, sides

# Each term of a cost is a squared error in standard deviations, so they add up as evidence.
SIZE_SPREAD = 0.15  # of the logarithm of the height; the width varies more, with a stride or a turn
COLOUR_SPREAD = 0.05
WIDEST_SEARCH = 1.0  # in sizes, for a track that looks have missed
WORST_COST = 18.0
PLAIN_OVERLAP = 0.5  # a box that overlaps this much can match whatever else speaks against it
OTHER_LABEL_OVERLAP = 0.65
UNSURE_COST = 4.0
UNCONFIRMED_COST = 4.0
OTHER_LABEL_COST = 6.0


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


def _cost(track: Track, sighting: Sighting) -> float | None:
    found = sighting.detection
    spread = min(track.course.spread, WIDEST_SEARCH) if track.misses else track.course.spread
    offset = (track.course.distance(found.box) / spread) ** 2
    overlap = iou(track.box, found.box)
    is_other_label = found.label != track.label
    if (offset > WORST_COST and not overlap) or (is_other_label and overlap < OTHER_LABEL_OVERLAP):
        return None
    looks = (unlikeness(track.colours, sighting.colours) / COLOUR_SPREAD) ** 2
    cost = _softened(offset) + _softened(_size_error(track, sighting)) + _softened(looks)
    cost += UNSURE_COST * (not sighting.is_sure)
    if overlap < PLAIN_OVERLAP and (cost > WORST_COST or not (overlap or sighting.is_sure)):
        return None
    # A vague prediction is near everything, which must not let it outbid a sharp one.
    return (
        cost + 4 * math.log(spread) + UNCONFIRMED_COST * (not track.name) + OTHER_LABEL_COST * is_other_label
    )


def _size_error(track: Track, sighting: Sighting) -> float:
    before, now = track.seen_box, sighting.detection.box
    is_cut = any(edges_touched(before) + edges_touched(now))
    spread = SIZE_SPREAD * (3 if is_cut else 1 + min(track.course.spread, 2))
    width, height = (math.log(a / b) / spread for a, b in zip(sides(now), sides(before), strict=True))
    return height**2 + (width / 2) ** 2


def _softened(squared_error: float) -> float:
    """Detectors make gross errors more often than a bell curve allows."""
    return 8 * math.log1p(squared_error / 8)
