"""Earlier frames to compare a place with: whether it is background, and whether a missed object is there."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from edgesight.cameras.frame import Frame, pixels_under
from edgesight.pipeline.finding.motion import MotionDetector, MotionParameters, grey_levels
from edgesight.tracking.track import Presence, Track
from edgesight.tracking.tracker import FIRST_SCAN_SECONDS
from edgesight.values.geometry import Box, Point, clip_box, grown, padded
from edgesight.values.tensors import Array

SLACK = 2  # pixels by which a picture may be out of line with an earlier one
PLAIN_GRADIENT = 1.5  # levels in two pixels; a patch with less has no edges to compare


@dataclass(frozen=True, kw_only=True)
class ReferenceParameters:
    """When a place looks as it did. Shares are from 0 to 1."""

    interval_seconds: float = 30.0  # between the two earlier pictures that are kept of the whole scene
    changed_share: float = 0.2  # of a box's pixels; an object that has come or gone changes more
    same_edges: float = 0.7  # a correlation of gradients; a change of light leaves it above this
    surround_margin: float = 0.5  # of a box's sides
    dark_share: float = 0.5  # of the brightness at its last observation; in less, it may be there unseen


class _Picture(NamedTuple):
    levels: Array
    offset: Point  # how far the camera had shifted the scene


class _TrackFrames(NamedTuple):
    """One track's reference frames."""

    seen: _Picture  # at its latest observation
    before: tuple[_Picture, ...]  # from before it came, and from before that observation


class ReferenceFrames:
    """Keeps small grey frames: two of the whole scene, and a few for each track."""

    def __init__(self, parameters: ReferenceParameters) -> None:
        self.began_at = 0.0  # the position of the scene's first frame
        self._parameters = parameters
        self._offset: Point = (0.0, 0.0)
        self._earlier: deque[_Picture] = deque(maxlen=2)
        self._saved_at = -math.inf
        self._by_track: dict[Track, _TrackFrames] = {}

    def update(self, frame: Frame, motion: MotionDetector | None) -> None:
        """Take a frame, before the tracker does. Without `motion`, it is shrunk only if needed."""
        self._frame, self._levels = frame, motion.current if motion else None
        self._threshold = motion.threshold if motion else MotionParameters.threshold
        if motion:
            self._offset = self._offset[0] + motion.shift[0], self._offset[1] + motion.shift[1]
        if not self._earlier or (motion and motion.is_new_scene):
            self._earlier.clear()
            self.began_at, self._saved_at = frame.position, -math.inf
        if frame.position - self._saved_at >= self._parameters.interval_seconds:
            self._earlier.append(self._current)
            self._saved_at = frame.position

    def record(self, tracks: list[Track]) -> None:
        """Keep the frame for each track that was observed in it, after the tracker's update."""
        earlier, self._by_track = self._by_track, {}
        for track in tracks:
            if (memory := earlier.get(track)) is None or track.is_observed:
                first = memory.before[0] if memory else self._earlier[0]
                memory = _TrackFrames(self._current, (first, *self._earlier))
            self._by_track[track] = memory

    def matches_background(self, box: Box) -> bool:
        """Whether the box looks as it did 30 to 60 s ago, or when the scene began, in whatever light."""
        return self._resembles(self._earlier[0], box)

    def is_known_background(self, box: Box) -> bool:
        """Whether the box matches the background, and the scene's first scans are over."""
        return self._frame.position - self.began_at > 2 * FIRST_SCAN_SECONDS and self.matches_background(box)

    def is_vacated(self, track: Track) -> bool:
        """Whether the track's box no longer shows the object, and looks as it did before that came."""
        (seen, before), box = self._by_track[track], track.observed_box
        return not self._has_levels_of(seen, box) and any(
            self._has_levels_of(other, box) and not self._are_alike(other, seen, box) for other in before
        )

    def presence(self, track: Track) -> Presence:
        """What the pixels show of a resting object that the model has missed."""
        (seen, before), box, p = self._by_track[track], track.observed_box, self._parameters
        if track.arrived and self._has_levels_of(before[0], box):
            return Presence.GONE
        if self._has_levels_of(seen, box):
            return Presence.SAME
        if self.is_vacated(track):
            return Presence.GONE
        if self._resembles(seen, box) or self._current.levels.mean() < p.dark_share * seen.levels.mean():
            return Presence.OTHER_LIGHT
        # Try the earlier frames too, since whatever removed the object may hide its surroundings in `seen`.
        is_in_view = any(self._has_surroundings_of(other, box) for other in (seen, *before))
        return Presence.GONE if is_in_view else Presence.OCCLUDED

    @property
    def _current(self) -> _Picture:
        if self._levels is None:
            self._levels = grey_levels(self._frame.picture)
        return _Picture(self._levels, self._offset)

    def _has_levels_of(self, other: _Picture, box: Box) -> bool:
        return self._are_alike(self._current, other, box)

    def _are_alike(self, first: _Picture, second: _Picture, box: Box) -> bool:
        """Whether the box has nearly the same grey levels in both frames."""
        a, b = self._cut(first, box), self._cut(second, box)
        limit = self._parameters.changed_share * a.size
        return bool(a.shape == b.shape and np.count_nonzero(np.abs(a - b) > self._threshold) < limit)

    def _resembles(self, other: _Picture, box: Box) -> bool:
        """Whether the box has the same grey levels or the same edges now as in `other`."""
        if self._has_levels_of(other, box):
            return True
        height, width = other.levels.shape
        outlined = clip_box(padded(box, 2 / width, 2 / height))
        now, then = self._cut(self._current, outlined), self._cut(other, outlined, SLACK)
        is_comparable = other.levels.shape == self._current.levels.shape
        return is_comparable and _edge_correlation(now, then) > self._parameters.same_edges

    def _has_surroundings_of(self, other: _Picture, box: Box) -> bool:
        """Whether most of the strips around the box, three of four, resemble those in `other`."""
        x0, y0, x1, y1 = box
        left, top, right, bottom = clip_box(grown(box, self._parameters.surround_margin))
        height, width = other.levels.shape
        x, y = 3 / width, 3 / height  # clear of its outline
        sides = (
            (left, y0, x0 - x, y1),
            (x1 + x, y0, right, y1),
            (x0, top, x1, y0 - y),
            (x0, y1 + y, x1, bottom),
        )
        same = [self._resembles(other, side) for side in sides if side[0] < side[2] and side[1] < side[3]]
        return sum(same) > 0.7 * len(same) or (not same and self._resembles(other, (0, 0, 1, 1)))

    def _cut(self, picture: _Picture, box: Box, margin: int = 0) -> Array:
        """The box's pixels in a frame, corrected for camera shift, with a margin in pixels."""
        height, width = picture.levels.shape
        rows, columns = pixels_under(box, width, height)
        x = round((picture.offset[0] - self._offset[0]) * width)
        y = round((picture.offset[1] - self._offset[1]) * height)
        if not (x or y or margin):
            return picture.levels[rows, columns]
        lines = picture.levels.take(np.arange(rows.start - margin, rows.stop + margin) + y, 0, mode="clip")
        part: Array = lines.take(np.arange(columns.start - margin, columns.stop + margin) + x, 1, mode="clip")
        return part


def _edge_correlation(patch: Array, larger: Array) -> float:
    """The best correlation of the patch's gradients within `larger`. Lighting only scales gradients."""
    a, b = (cv2.merge([cv2.Sobel(each, -1, x, 1 - x, ksize=1) for x in (1, 0)]) for each in (patch, larger))
    a, b = a[1:-1, 1:-1], b[1:-1, 1:-1]
    if not a.size or max(np.abs(a).mean(), np.abs(b).mean()) < PLAIN_GRADIENT:
        return float(bool(a.size))
    return float(cv2.matchTemplate(b, a, cv2.TM_CCORR_NORMED).max())
