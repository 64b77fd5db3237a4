"""What earlier pictures say about a track: where it came from, and whether it has left its place."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from edgesight.cameras.frame import cut
from edgesight.geometry import Box, clip_box, grown, iou, share_inside
from edgesight.pipeline.motion import MotionDetector
from edgesight.tensors import Array
from edgesight.tracking.track import Track


@dataclass(frozen=True, kw_only=True)
class HistoryParameters:
    """How far back a track is traced, and when its place counts as empty. Shares are from 0 to 1."""

    trace_seconds: float = 0.7  # before its first observation
    memory_seconds: float = 3.0  # of motion; a track that takes longer to be confirmed isn't traced
    min_share_in_motion: float = 0.5  # of the box where it would have been

    gone_change: float = 0.3  # of a track's pixels; with more, a weak detection there may be what it hid
    gone_iou: float = 0.35
    vacated_edge_share: float = 0.5  # of its edges; a place that an object has left keeps less
    outline_margin: float = 0.05  # of a box's sides, as is the next
    surround_margin: float = 0.5
    old_edge_share: float = 0.5  # of the edges around it; something that hides it brings new ones...
    max_changed_share: float = 0.2  # ...or changes more of the pixels around it than this


class _Pictures(NamedTuple):
    before: Array | None  # it came
    seen: Array  # at its latest observation
    backgrounds: tuple[Array, ...]  # as they were then, so that none shows what hides it now


class History:
    """Keeps the latest motion, and some of the motion detector's small pictures for each track."""

    def __init__(self, motion: MotionDetector, parameters: HistoryParameters) -> None:
        self.motion, self._parameters = motion, parameters
        self._blobs: deque[tuple[float, Sequence[Box]]] = deque()
        self._pictures: dict[Track, _Pictures] = {}

    def record(self, tracks: Sequence[Track], blobs: Sequence[Box], now: float) -> None:
        """Call on every frame, with the motion that no track explained."""
        if self.motion.is_new_scene:
            self._blobs.clear()
        # A tentative track explains motion too, and may give way to another on the same object.
        self._blobs.append((now, [*blobs, *(t.box for t in tracks if not t.id)]))
        while now - self._blobs[0][0] > self._parameters.memory_seconds:
            self._blobs.popleft()
        earlier, self._pictures, current = self._pictures, {}, self.motion.current
        for track in tracks:
            pictures = earlier.get(track)
            if track.is_observed or not pictures:
                before = pictures.before if pictures else next(iter(self.motion.backgrounds), None)
                pictures = _Pictures(before, current, tuple(self.motion.backgrounds))
            self._pictures[track] = pictures

    def has_left(self, track: Track) -> bool:
        """Whether it has plainly gone from where it was last observed, and isn't just hidden.

        That place must look as it did before it came, or have lost its edges amid unchanged surroundings.
        """
        motion, box, (before, seen, backgrounds) = self.motion, track.observed_box, self._pictures[track]
        if track.is_hidden or seen.shape != motion.current.shape or motion.looks_like(seen, box):
            return False
        if before is not None and before.shape == seen.shape and motion.looks_like(before, box):
            return True
        outline = clip_box(grown(box, self._parameters.outline_margin))
        now, then = (np.linalg.norm(_gradient(cut(each, outline))) for each in (motion.current, seen))
        if now >= self._parameters.vacated_edge_share * then:
            return False
        # Whatever took it away may be in `seen`, and hide the surroundings there.
        return any(self._has_surroundings_of(other, box) for other in (seen, *backgrounds))

    def is_uncovered(self, box: Box) -> bool:
        """Whether a track has just gone from this place, which looks again as it did without that."""
        motion, p = self.motion, self._parameters
        return any(
            motion.looks_like(earlier, box) and not motion.looks_like(seen, box)
            for track, (before, seen, backgrounds) in self._pictures.items()
            if track.id and track.change > p.gone_change and iou(track.observed_box, box) > p.gone_iou
            for earlier in (before, *backgrounds)  # any one of them may show someone else there
            if earlier is not None and earlier.shape == seen.shape == motion.current.shape
        )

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
            share = sum(share_inside(box, blob) for blob in blobs)
            if back > p.trace_seconds or share < p.min_share_in_motion:
                break
            origin = box
        return origin

    def _has_surroundings_of(self, other: Array, box: Box) -> bool:
        """By their edges, which a shadow or a change of exposure leaves in place, or else by their levels."""
        p, around = self._parameters, clip_box(grown(box, self._parameters.surround_margin))
        now = _gradient(self.motion.current)
        cut(now, box)[:] = 0
        now, then = cut(now, around), cut(_gradient(other), around)
        if (now * then).sum() > p.old_edge_share * (
            (now * now).sum() + now.size
        ):  # the size stands for noise
            return True
        outer, inner = self.motion.differs_from(other, around), self.motion.differs_from(other, box)
        return int(outer.sum()) - int(inner.sum()) < p.max_changed_share * (outer.size - inner.size)


def _gradient(levels: Array) -> Array:
    """For each pixel, the difference between its neighbours in x and in y."""
    return cv2.merge([cv2.Sobel(levels, -1, x, 1 - x, ksize=1) for x in (1, 0)])
