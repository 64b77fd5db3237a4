"""How soon a track needs the model again. Prediction carries it until then."""

from edgesight.tracking.track import Track
from edgesight.tracking.tracker import MISSES_TO_END, is_shown

STRIDE_ALONE, STRIDE_IN_COMPANY = 0.4, 0.2  # how far a track may move between looks, in sizes
QUICKEST = 0.09  # seconds between looks
FIDGETING = (1.0, 5.0)  # the longer, the longer it has stood
UNCHANGED = 30.0
UPHEAVAL, UPHEAVAL_SECONDS = 0.3, 0.3  # this share of its pixels has changed
LOST = 1.0
HITS_TO_PROVE = 8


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
