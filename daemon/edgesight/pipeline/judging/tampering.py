"""Tamper detection: whether a camera still shows its scene, or is covered, blurred, turned or frozen."""

import math
import zlib
from collections import deque
from enum import Enum
from functools import cached_property

import cv2
import numpy as np

from edgesight.cameras.frame import Picture
from edgesight.values.geometry import Point
from edgesight.values.tensors import Array

CELL, GRID = 16, (8, 6)  # a view is compared in cells of 16 x 16 pixels
SIZE = (CELL * GRID[0], CELL * GRID[1])

MIN_EDGES = 1.0  # levels a pixel; a cell with less is plain
MIN_DETAILED_SHARE = 0.4  # of the cells; a plainer scene can't be told from an object that fills it
SAME_CELL_CORRELATION = 0.5
SAME_VIEW_SHARE = 0.25  # of the detailed cells; a visitor at the lens leaves about this many
BLURRED_SHARPNESS = 0.45  # times the reference's
MIN_SHIFT = 0.04  # of the frame; a mast in the wind moves it by less
REFERENCE_SECONDS = 1.0  # the reference is about this old, so a dusk or a fog is followed
SUDDEN_CHANGE = 24.0  # levels; nightfall removes a picture's edges with a smaller change
ROUNDING_CHANGE, CLEAR_CHANGE = 1.5, 12.0  # levels; an encoder's noise lies between these
KNOWN_VIEW_SECONDS, MAX_KNOWN_VIEWS = 60.0, 30  # one view a minute is kept, for a lamp that goes on and off


class Tampering(Enum):
    """What is wrong with a camera's picture, in the words that health uses."""

    BLANK = "its picture has gone blank: it is covered, or its light has gone"
    BLURRED = "its picture has gone out of focus"
    MOVED = "it is turned away or blocked; if you aimed it anew, check its zones and masks, and reload"
    FROZEN = "its picture is frozen; it may need a restart"


class View:
    """A picture's brightness at a small size, and the measures by which views are compared."""

    def __init__(self, luma: Array, position: float) -> None:
        self.luma, self.position = luma, position
        self.levels = cv2.boxFilter(luma, cv2.CV_32F, (3, 3))

    @cached_property
    def edges(self) -> Array:
        """The gradient's magnitude, which other light or an infrared filter leaves much as it is."""
        return _gradient(self.levels, 0.5)

    @cached_property
    def detailed(self) -> Array:
        """For each cell, whether it holds edges. They are measured at half the size, to leave out noise."""
        half = cv2.pyrDown(self.levels)
        return _cell_means(_gradient(half, 0.25)) > MIN_EDGES * min(cv2.mean(half)[0] / 128 + 0.3, 1)

    @property
    def is_plain(self) -> bool:
        """Whether it has so few edges that they may all be those of one object."""
        return bool(self.detailed.mean() < MIN_DETAILED_SHARE)

    @cached_property
    def sharpness(self) -> Array:
        """For each cell, its fine detail over its coarse detail, which doesn't depend on the light."""
        fine = cv2.Laplacian(self.luma, cv2.CV_32F)
        return np.sqrt((_cell_means(fine * fine) + 0.01) / (_cell_means(self.edges * self.edges) + 0.1))

    @cached_property
    def outlines(self) -> Array:
        """The indices of the pixels that lie on strong edges."""
        return np.flatnonzero(self.edges > 4 * MIN_EDGES)

    @cached_property
    def pattern(self) -> Array:
        """The edges less their local mean."""
        return self.edges - cv2.blur(self.edges, (9, 9))

    @cached_property
    def energy(self) -> Array:
        """For each cell, the mean square of `pattern`."""
        return _cell_means(self.pattern * self.pattern) + 1e-3

    def agreement(self, later: "View") -> float:
        """The share of this view's detailed cells that still show the same edges."""
        correlations = _cell_means(self.pattern * later.pattern) / np.sqrt(self.energy * later.energy)
        same = self.detailed & (correlations > SAME_CELL_CORRELATION)
        return int(same.sum()) / max(int(self.detailed.sum()), 1)

    def is_unmoved(self, later: "View") -> bool:
        """Whether most edge pixels have the same levels. This quick test settles nearly every frame."""
        changes = cv2.absdiff(self.luma, later.luma).take(self.outlines)
        unchanged = int(np.count_nonzero(changes < 0.3 * self.edges.take(self.outlines) + 1))
        return unchanged > 0.6 * len(changes)

    def is_like(self, later: "View") -> bool:
        """Whether both show one scene."""
        if self.is_unmoved(later):
            return True
        if not self.is_plain:
            return self.agreement(later) >= SAME_VIEW_SHARE
        return bool(np.median(cv2.absdiff(self.levels, later.levels)) < 0.4 * self.levels.mean() + 4)

    def shift_to(self, later: "View") -> Point | None:
        """How far the scene has moved in the later view, in fractions of it. None if it isn't found there."""
        if self.agreement(later) >= 2 * SAME_VIEW_SHARE:
            return 0.0, 0.0
        (x, y), _ = cv2.phaseCorrelate(self.pattern, later.pattern)
        back = np.array([[1, 0, -x], [0, 1, -y]], np.float32)
        aligned = View(cv2.warpAffine(later.luma, back, SIZE, borderMode=cv2.BORDER_REPLICATE), 0.0)
        # Require a clearly better match, since tiles or a fence also match when shifted by one period.
        if self.agreement(aligned) >= max(1.5 * self.agreement(later), SAME_VIEW_SHARE):
            return x / SIZE[0], y / SIZE[1]
        return (0.0, 0.0) if self.agreement(later) >= SAME_VIEW_SHARE else None


def _gradient(levels: Array, scale: float) -> Array:
    return cv2.magnitude(*(cv2.Sobel(levels, -1, x, 1 - x, ksize=1, scale=scale) for x in (1, 0)))


def _cell_means(values: Array) -> Array:
    return cv2.resize(values, GRID, interpolation=cv2.INTER_AREA)


class TamperDetector:
    """Compares each picture with the scene of a second before, so only a sudden loss of it counts.

    `frozen_seconds` is how long a working camera may send nothing new. `is_fixed` is False for a camera that
    may turn, and `is_steady` for a scene that may mostly change at once, as when a garage door opens.
    """

    def __init__(self, frozen_seconds: float, *, is_fixed: bool = True, is_steady: bool = True) -> None:
        self.tampering: Tampering | None = None
        self.since = 0.0  # the stream time at which `tampering` began
        self.offset: Point = (0.0, 0.0)  # of the scene in the latest picture, as far as it is known
        self.is_shifted = False  # the scene is known to be in the picture, but in another place
        self._frozen_seconds, self._is_fixed, self._is_steady = frozen_seconds, is_fixed, is_steady
        self._reference: View | None = None
        self._next: View | None = None  # it becomes the reference if the scene is still in view by then
        self._known_views: deque[tuple[Array, float]] = deque(
            maxlen=MAX_KNOWN_VIEWS
        )  # a `View` is far larger
        self._freeze_timer = _FreezeTimer()

    def update(self, picture: Picture, now: float) -> None:
        """Judge the picture that was taken at this position in the stream."""
        view = View(picture.luma(SIZE), now)
        found = self._judge(view)
        if found is None:
            self._update_reference(view)
        if self._freeze_timer.seconds(view) >= self._frozen_seconds and view.detailed.any():
            found = found or Tampering.FROZEN
        if found and not self.tampering:
            self.since = now
        self.tampering = found

    def _judge(self, view: View) -> Tampering | None:
        reference = self._reference
        if reference is None or reference.is_unmoved(view):
            self.offset, self.is_shifted = (0.0, 0.0), False
            return None
        both = reference.detailed & view.detailed
        is_blank = np.count_nonzero(both) < SAME_VIEW_SHARE * np.count_nonzero(reference.detailed)
        if is_blank and np.abs(_cell_means(view.levels - reference.levels)).max() < SUDDEN_CHANGE:
            return None
        if reference.is_plain:
            found = Tampering.BLANK if is_blank and not reference.is_like(view) else None
        elif not is_blank and np.median(view.sharpness[both] / reference.sharpness[both]) < BLURRED_SHARPNESS:
            return Tampering.BLURRED
        elif shift := reference.shift_to(view):
            self.offset, self.is_shifted = shift, self._is_fixed and math.hypot(*shift) >= MIN_SHIFT
            return Tampering.MOVED if self.is_shifted else None
        else:
            found = Tampering.BLANK if is_blank else Tampering.MOVED if self._is_steady else None
        return None if any(View(*known).is_like(view) for known in self._known_views if found) else found

    def _update_reference(self, view: View) -> None:
        """Advance the reference, once in `REFERENCE_SECONDS`."""
        if self._next and view.position - self._next.position < REFERENCE_SECONDS:
            return
        # Use only a view that lasted, or a folder of unrelated pictures would count as tampering.
        was_compared = self._reference and not self._reference.is_plain
        self._reference = self._next if was_compared or (self._next and self._next.is_like(view)) else None
        self._next = view
        saved_at = self._known_views[-1][1] if self._known_views else -math.inf
        if self._reference and view.position - saved_at >= KNOWN_VIEW_SECONDS:
            self._known_views.append((self._reference.luma, view.position))


class _FreezeTimer:
    """Measures for how long a stream has been frozen.

    A live picture of a still scene repeats between key frames too, but each key frame has new noise. An
    encoder that is given one picture over and over soon makes nothing that it hasn't made before.
    """

    def __init__(self) -> None:
        self._seen: deque[int] = deque(maxlen=256)  # checksums of the pictures since one clearly differed
        self._newest: View | None = None

    def seconds(self, view: View) -> float:
        change = cv2.norm(view.levels, self._newest.levels, cv2.NORM_INF) if self._newest else math.inf
        if change > CLEAR_CHANGE:
            self._seen.clear()
        if change > ROUNDING_CHANGE and (checksum := zlib.crc32(view.luma.tobytes())) not in self._seen:
            self._seen.append(checksum)
            self._newest = view
        return view.position - (self._newest or view).position
