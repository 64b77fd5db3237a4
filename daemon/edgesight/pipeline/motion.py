"""What has changed in a scene since a model last saw it."""

import functools
import math
from collections import deque
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass

import cv2
import numpy as np

from edgesight.cameras.frame import Picture, cut
from edgesight.geometry import WHOLE, Box, Point, Polygon, Size
from edgesight.tensors import Array

SAMPLE = np.s_[2::5, 2::5]  # enough pixels to estimate noise and exposure by
JOIN = np.ones((5, 5), np.uint8)
GRID = (12, 9)  # the cells by which a change is judged to be widespread
CELL_CENTRES = (np.array(list(np.ndindex(GRID))) + 0.5) / GRID
VARIANCE_FLOOR = 4.0  # keeps a blank picture from dividing by zero


@dataclass(frozen=True, kw_only=True)
class MotionParameters:
    """Levels are of brightness, from 0 to 255. Pixels are those of the small picture that is compared."""

    pixels: int = 24_000
    threshold: float = 12  # levels, in good light at the default sensitivity
    min_blob: float = 10  # pixels, at the default sensitivity
    sensitivity_range: float = 4  # the threshold at sensitivity 0, over that at 1
    good_light: float = 110  # levels; a darker scene has less contrast, so the threshold falls with it...
    min_light_share: float = 0.35  # ...to this share
    noise_factor: float = 6.0  # times the median difference, so four standard deviations
    max_noise_factor: float = 3.5  # times the threshold; more isn't noise
    exposure_drift: float = 2.0  # levels; a larger median difference may be a change of exposure...
    exposure_share: float = 0.05  # ...as may a change over this share of the frame
    min_exposure_change: float = 1.5  # levels
    max_exposure_gain: float = 2.5
    max_exposure_offset: float = 48  # levels
    same_scene_correlation: float = 0.5
    clutter_share: float = 0.2  # of the grid's cells; specks in this many are weather or a shaking camera
    clutter_radii: tuple[int, ...] = (2, 3, 4)  # pixels; a speck or a shift is within one of these
    max_flow_scatter: float = 0.25  # pixels; with more, the picture didn't move as one
    clutter_background_share: float = 0.02  # of a box; a moving object changes more, even less the clutter
    background_share: float = 0.2  # an object that has arrived changes more of its box than this


class MotionDetector:
    """Compares frames with a reference that changes only where it is told to.

    So a slow change adds up, and a change that the model had no time for stays until it has. `current` is
    the latest frame as a small grey picture, which is never written to.
    """

    def __init__(self, masks: Sequence[Polygon], sensitivity: float, parameters: MotionParameters) -> None:
        self.is_new_scene = False
        self.shift: Point = (0.0, 0.0)  # of a shaking picture since the frame before, in fractions of it
        self._parameters = parameters
        self._frame_size: Size | None = None
        self._light = 1.0  # the share of the threshold that holds in the latest frame's light
        self._changed: Array | None = None
        self._solid: Array | None = None  # the same less any clutter
        self.backgrounds: deque[Array] = deque(maxlen=2)
        self.configure(masks, sensitivity)

    def configure(self, masks: Sequence[Polygon], sensitivity: float) -> None:
        """Change the settings, and keep the reference."""
        p, self._masks = self._parameters, masks
        scale: float = p.sensitivity_range ** (0.5 - sensitivity)
        self._threshold, self._min_blob = p.threshold * scale, p.min_blob * scale**2
        if self._frame_size:
            self._fit(self._frame_size)

    @property
    def has_reference(self) -> bool:
        """Whether it has seen a frame."""
        return self._frame_size is not None

    def update(self, picture: Picture) -> None:
        """Compare a new frame with the reference."""
        p = self._parameters
        self.is_new_scene = (picture.width, picture.height) != self._frame_size
        if self.is_new_scene:
            self._fit((picture.width, picture.height))
        # In floats, or the many small corrections of a dusk would add up their rounding errors.
        current = cv2.boxFilter(picture.luma(self._size), cv2.CV_32F, (3, 3))
        self.shift = (0.0, 0.0)
        self._light = min(max(cv2.mean(current)[0] / p.good_light, p.min_light_share), 1)
        if self.is_new_scene:
            self.backgrounds.clear()
            self._reference, self.current = current.copy(), current
            self._changed = self._solid = np.ones(current.shape, np.uint8)
            return
        previous, self.current = self.current, current
        self._changed = self._solid = self._compare()
        if self._changed is not None and not self.is_new_scene:
            self._solid = self._without_clutter(self._changed)
            if self._solid is not self._changed and self._has_changed_all_over_since(previous):
                self.shift = self._shift_since(previous)

    def preview(self, picture: Picture) -> "MotionDetector":
        """A copy that has been updated with `picture`, to read from. This one stays as it is."""
        other = copy(self)
        other.backgrounds = self.backgrounds.copy()
        other.update(picture)
        return other

    def share_changed(self, box: Box, *, with_clutter: bool = True) -> float:
        """Masks don't apply: they stop searches for new objects, not the following of known ones.

        Leaving out clutter also leaves out an object's first few pixels of movement.
        """
        if (changed := self._changed if with_clutter else self._solid) is None:
            return 0.0
        part = cut(changed, box)
        return cv2.countNonZero(part) / part.size

    def blobs(self, explained: Iterable[Box] = ()) -> list[Box]:
        """The changed places outside the masks and the `explained` boxes, largest first."""
        if self._solid is None:
            return []
        changed = self._solid & self._unmasked
        for box in explained:
            cut(changed, box)[:] = 0
        if cv2.countNonZero(changed) < self._min_blob:
            return []
        outlines, _ = cv2.findContours(cv2.dilate(changed, JOIN), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        width, height = self._size
        found = []
        for x, y, w, h in map(cv2.boundingRect, outlines):
            if (pixels := cv2.countNonZero(changed[y : y + h, x : x + w])) >= self._min_blob:
                found.append((pixels, (x / width, y / height, (x + w) / width, (y + h) / height)))
        return [box for _, box in sorted(found, reverse=True)]

    def update_reference(self, window: Box = WHOLE) -> None:
        """The model has seen `window`, so it no longer counts as changed."""
        cut(self._reference, window)[:] = cut(self.current, window)

    def save_background(self) -> None:
        """Keep the latest frame, for `is_background`."""
        self.backgrounds.append(self.current)

    def is_background(self, box: Box) -> bool:
        """True if it looks as it did at the last `save_background` but one, or only clutter changes it."""
        if self._solid is not self._changed:
            return self.share_changed(box, with_clutter=False) < self._parameters.clutter_background_share
        return len(self.backgrounds) == 2 and self.looks_like(self.backgrounds[0], box)

    def looks_like(self, other: Array, box: Box) -> bool:
        """Whether `box` is much as it was in `other`, an earlier value of `current`."""
        return bool(self.differs_from(other, box).mean() < self._parameters.background_share)

    def differs_from(self, other: Array, box: Box) -> Array:
        """The same for each pixel: true where it isn't."""
        return cv2.absdiff(cut(self.current, box), cut(other, box)) > self._threshold_in_this_light()

    def _fit(self, frame_size: Size) -> None:
        self._frame_size = frame_size
        zoom = min(math.sqrt(self._parameters.pixels / math.prod(frame_size)), 1)
        width, height = self._size = max(round(frame_size[0] * zoom), 8), max(round(frame_size[1] * zoom), 8)
        masked = np.zeros((height, width), np.uint8)
        for polygon in self._masks:
            cv2.fillPoly(masked, [(np.array(polygon) * self._size).round().astype(np.int32)], (255,))
        # The blur spreads a change by one pixel.
        self._unmasked = cv2.bitwise_not(cv2.dilate(masked, JOIN[1:-1, 1:-1]))

    def _threshold_in_this_light(self) -> float:
        return self._threshold * self._light

    def _compare(self) -> Array | None:
        p, threshold = self._parameters, self._threshold_in_this_light()
        changed, median = self._difference(threshold)
        if median > p.exposure_drift or cv2.countNonZero(changed) > p.exposure_share * changed.size:
            before, now = self._reference[SAMPLE], self.current[SAMPLE]
            reference, may_be_new = self._reference, median > p.threshold
            if exposure := _fit_exposure(before, now, p):
                gain, offset = exposure
                self._reference = (reference * gain + offset).clip(0, 255)
                changed, median = self._difference(threshold)
            # One bright object can decide the correlation of a plain scene, so exposure is tried first.
            if (
                may_be_new
                and median > p.threshold / 2
                and _correlation(before, now) < p.same_scene_correlation
            ):
                self.is_new_scene, self._reference = True, reference
                changed, _ = self._difference(threshold)
        return changed if cv2.countNonZero(changed) >= self._min_blob else None

    def _without_clutter(self, changed: Array) -> Array:
        """`changed` itself, unless specks are all over it. Then only the changes that are wider than they.

        A pixel's change is clutter if either picture has the other's level nearby. That is so of a flake or
        a streak in one of them, and of an edge that has shifted.
        """
        p, threshold, solid = self._parameters, self._threshold_in_this_light(), changed
        for radius in p.clutter_radii:
            if _spread(solid) < p.clutter_share:
                break
            near = np.ones((2 * radius + 1,) * 2, np.uint8)
            gaps = _beyond(self.current, self._reference, near), _beyond(self._reference, self.current, near)
            cores = (cv2.min(*gaps) > threshold).view(np.uint8)
            if _spread(solid & cv2.bitwise_not(cv2.dilate(cores, near, iterations=3))) < p.clutter_share / 2:
                break
            solid = changed & cores
        return changed if solid is changed else changed & cv2.dilate(solid, JOIN[1:-1, 1:-1])

    def _has_changed_all_over_since(self, previous: Array) -> bool:
        """Specks also pile up against an old reference, and then there is no shift to look for."""
        changed = cv2.absdiff(self.current, previous) > self._threshold_in_this_light()
        return _spread(changed.view(np.uint8)) >= self._parameters.clutter_share

    def _shift_since(self, previous: Array) -> Point:
        """The median flow at the grid's cells, most of which show the background."""
        cells = CELL_CENTRES * self._size
        points, pictures = (
            cells.astype(np.float32),
            (previous.astype(np.uint8), self.current.astype(np.uint8)),
        )
        moved, is_found, _ = cv2.calcOpticalFlowPyrLK(
            *pictures, points, points.copy(), winSize=(11, 11), maxLevel=1
        )
        flows = (moved - points)[is_found.ravel() > 0]
        if len(flows) < len(points) / 2:
            return 0.0, 0.0
        median = np.median(flows, axis=0)
        if np.median(np.abs(flows - median)) > self._parameters.max_flow_scatter:
            return 0.0, 0.0
        return float(median[0]) / self._size[0], float(median[1]) / self._size[1]

    def _difference(self, threshold: float) -> tuple[Array, float]:
        """The pixels that differ by more than `threshold` and more than noise, and the median difference."""
        p, difference = self._parameters, cv2.absdiff(self.current, self._reference)
        sample = difference[SAMPLE].flatten()
        sample.partition(sample.size // 2)
        median = float(sample[sample.size // 2])
        noise = min(p.noise_factor * median, p.max_noise_factor * p.threshold)
        return (difference > max(threshold, noise)).view(np.uint8), median


def _spread(changed: Array) -> float:
    """The share of the grid's cells that hold any change."""
    sums = cv2.integral(changed).take(_cell_corners(*changed.shape))
    columns = sums[:, 1:] - sums[:, :-1]
    return np.count_nonzero(columns[1:] != columns[:-1]) / columns[1:].size


@functools.lru_cache(maxsize=16)
def _cell_corners(height: int, width: int) -> Array:
    """Their flat indices in an integral image. The last cell of a row or a column may be smaller."""
    rows, columns = (
        np.append(np.arange(0, side, -(-side // cells)), side)
        for side, cells in zip((height, width), GRID[::-1], strict=True)
    )
    corners: Array = rows[:, None] * (width + 1) + columns
    return corners


def _beyond(levels: Array, other: Array, near: Array) -> Array:
    """How far each level lies outside the range of those near it in `other`."""
    return cv2.max(levels - cv2.dilate(other, near), cv2.erode(other, near) - levels)


def _correlation(before: Array, now: Array) -> float:
    """Exposure doesn't change it, so it tells another scene from other light."""
    a, b, floor = before - before.mean(), now - now.mean(), VARIANCE_FLOOR
    return float(((a * b).mean() + floor) / np.sqrt(((a * a).mean() + floor) * ((b * b).mean() + floor)))


def _fit_exposure(before: Array, now: Array, p: MotionParameters) -> tuple[float, float] | None:
    """The gain and offset that most pixels have undergone, or None if that is slight or implausible."""
    x, y = before.ravel(), now.ravel()
    middle, most = x.size // 2, x.size * 3 // 4
    gain, offset = float(np.partition((y + 1) / (x + 1), middle)[middle]), 0.0
    for _ in range(2):  # each fit leaves out the pixels that suit it least, which are those of moving things
        kept = np.argpartition(np.abs(gain * x + offset - y), most)[:most]
        xs, ys = x[kept], y[kept]
        mean_x, mean_y = float(xs.sum()) / most, float(ys.sum()) / most
        xs -= mean_x
        gain = (float(xs @ ys) / most + VARIANCE_FLOOR) / (float(xs @ xs) / most + VARIANCE_FLOOR)
        offset = mean_y - gain * mean_x
    change = max(abs((gain - 1) * level + offset) for level in (mean_x / 2, mean_x * 1.5))
    is_plausible = (
        1 / p.max_exposure_gain < gain < p.max_exposure_gain and abs(offset) < p.max_exposure_offset
    )
    return (gain, offset) if is_plausible and change >= p.min_exposure_change else None
