"""Whether a track arrived or was there from the start, and whether it is moving or stands still."""

from dataclasses import dataclass

import numpy as np

from edgesight.cameras.frame import Frame, cut
from edgesight.geometry import Box, Point, iou, moved, shrunk
from edgesight.tensors import Array
from edgesight.tracking.kalman import EDGE
from edgesight.tracking.track import Track

SCENE_SIDE = 320


@dataclass(frozen=True, kw_only=True)
class StayParameters:
    """Times are in seconds."""

    opening_seconds: float = 1.0  # the first scans of a scene take this long
    changed_level: float = 25  # of 255, once brightness is matched
    changed_share: float = 0.2  # of a box, above which it shows something new
    stationary_seconds: float = 3.0
    moved_iou: float = 0.5  # with the box in which it came to rest


class OpeningScene:
    """The camera's first picture after it came online."""

    def __init__(self, frame: Frame, parameters: StayParameters) -> None:
        self._began, self._parameters = frame.position, parameters
        self._size = shrunk((frame.picture.width, frame.picture.height), SCENE_SIDE)
        self._luma: Array = frame.picture.luma(self._size).copy()

    def holds(self, track: Track, frame: Frame) -> bool:
        """Whether it was there already. A parked car can take the model a long time to find."""
        p, box, age = self._parameters, track.first_box, track.created_at - self._began
        if age <= 0 or (age <= p.opening_seconds and min(box[:2]) > EDGE and max(box[2:]) < 1 - EDGE):
            return True
        if track.has_moved:
            return False
        luma = frame.picture.luma(self._size)
        gain = max(self._luma.mean(), 1) / max(luma.mean(), 1)
        differences = np.abs(cut(luma, box) * gain - cut(self._luma, box))
        return bool(
            (differences > p.changed_level * min(self._luma.mean() / 128 + 0.2, 1)).mean() < p.changed_share
        )


class Stillness:
    """A track's `stationary` without flicker: a passer-by can spoil one box, but not two in a row."""

    def __init__(self, track: Track, parameters: StayParameters, *, arrived: bool) -> None:
        self._parameters = parameters
        self._resting_box: Box | None = None if arrived or track.has_moved else track.observed_box
        self._is_doubted = False

    @property
    def is_stationary(self) -> bool:
        """Whether it stands still."""
        return self._resting_box is not None

    def move(self, shift: Point) -> None:
        """The whole scene has moved in the picture."""
        self._resting_box = self._resting_box and moved(self._resting_box, shift)

    def update(self, track: Track) -> None:
        """Call on every frame."""
        p = self._parameters
        if self._resting_box is None:
            if track.resting_seconds >= p.stationary_seconds:
                self._resting_box, self._is_doubted = track.observed_box, False
        elif track.is_observed:
            has_moved = iou(track.observed_box, self._resting_box) < p.moved_iou
            if has_moved and self._is_doubted:
                self._resting_box = None
            self._is_doubted = has_moved
