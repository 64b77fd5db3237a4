"""What earlier pictures say about a track: where it came from, and whether it has left its place."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgesight.geometry import Box, area, clip_box, share_inside
from edgesight.pipeline.motion import MotionDetector
from edgesight.tensors import Array
from edgesight.tracking.track import Track


@dataclass(frozen=True, kw_only=True)
class HistoryParameters:
    """How far back a track is traced."""

    trace_seconds: float = 0.7  # before its first observation
    memory_seconds: float = 3.0  # of motion; a track that takes longer to be confirmed isn't traced
    min_share_in_motion: float = 0.5  # of the box where it would have been


class _Pictures(NamedTuple):
    before: Array | None  # it came
    seen: Array  # at its latest observation


class History:
    """Keeps the latest motion, and two of the motion detector's small pictures for each track."""

    def __init__(self, motion: MotionDetector, parameters: HistoryParameters) -> None:
        self.motion, self._parameters = motion, parameters
        self._blobs: deque[tuple[float, Sequence[Box]]] = deque()
        self._pictures: dict[Track, _Pictures] = {}

    def record(self, tracks: Sequence[Track], blobs: Sequence[Box], now: float) -> None:
        """Call on every frame, with the motion that no track explained."""
        if self.motion.is_new_scene:
            self._blobs.clear()
        self._blobs.append((now, blobs))
        while now - self._blobs[0][0] > self._parameters.memory_seconds:
            self._blobs.popleft()
        earlier, self._pictures = self._pictures, {}
        for track in tracks:
            pictures = earlier.get(track) or _Pictures(self.motion.background, self.motion.current)
            self._pictures[track] = _Pictures(pictures.before, self.motion.current) if track.is_observed else pictures

    def has_left(self, track: Track) -> bool:
        """Whether its place is plainly empty."""
        pictures = self._pictures.get(track)
        return bool(pictures and self.motion.is_vacated(track.observed_box, pictures.seen, pictures.before))

    def origin(self, track: Track) -> Box:
        """Where it was before the model first found it, so that a line that it had already passed counts.

        Its course is followed backwards for as long as that lies on motion.
        """
        p, first, origin = self._parameters, track.first_box, track.first_box
        seconds = track.observed_at - track.created_at
        if not (track.has_moved and seconds):
            return origin
        speeds = [(now - then) / seconds for then, now in zip(first, track.detection.box, strict=True)]
        # The frame's edge holds one side of an entering box still, so the faster side gives the speed.
        speed_x, speed_y = max(speeds[::2], key=abs), max(speeds[1::2], key=abs)
        for time, blobs in reversed(self._blobs):
            if (back := track.created_at - time) <= 0:
                continue
            x, y = back * speed_x, back * speed_y
            box = clip_box((first[0] - x, first[1] - y, first[2] - x, first[3] - y))
            share = sum(share_inside(box, blob) for blob in blobs) if area(box) else 0.0
            if back > p.trace_seconds or share < p.min_share_in_motion:
                break
            origin = box
        return origin
