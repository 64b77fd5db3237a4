"""Background subtraction: the foreground of each frame, and when each pixel last changed."""

import functools
import math
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass

import cv2
import numpy as np

from edgesight.cameras.frame import Picture, cut
from edgesight.values.geometry import Box, Point, Polygon, Size
from edgesight.values.tensors import Array

PIXELS = 24_000  # of the small picture in which motion is found
SAMPLE = np.s_[2::5, 2::5]  # enough pixels to estimate noise and exposure by
NEAR, JOIN = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)
GRID = (12, 9)  # the cells by which a change is judged to be widespread
CELL_CENTRES = (np.array(list(np.ndindex(GRID))) + 0.5) / GRID
VARIANCE_FLOOR = 4.0  # keeps a blank picture from dividing by zero


@dataclass(frozen=True, kw_only=True)
class MotionParameters:
    """Levels are of brightness, from 0 to 255. Pixels are those of the small picture."""

    threshold: float = 12  # levels, in good light at the default sensitivity
    min_blob: float = 10  # pixels, at the default sensitivity
    good_light: float = 110  # levels; a darker scene has less contrast, so the threshold falls with it...
    min_light_share: float = 0.35  # ...to this share
    deviations: float = 6.0  # a pixel is foreground beyond this many times its median deviation
    background_seconds: float = 4.0  # the time constant of the background
    deviation_seconds: float = 1.5  # the time constant of the median deviations
    settle_seconds: float = 1.5  # foreground that no moving track covers for this long is background
    exposure_share: float = 0.05  # of the frame; a wider change may be one of exposure
    max_exposure_gain: float = 2.5
    same_scene_correlation: float = 0.5  # with the frame before
    clutter_share: float = 0.3  # of the grid's cells; changes in this many may be weather or shaking
    max_flow_scatter: float = 0.4  # pixels; with more, the picture didn't move as one


def grey_levels(picture: Picture) -> Array:
    """A small, smoothed grey copy, in floats so that repeated exposure corrections add no rounding error."""
    zoom = min(math.sqrt(PIXELS / (picture.width * picture.height)), 1)
    size = max(round(picture.width * zoom), 8), max(round(picture.height * zoom), 8)
    return cv2.boxFilter(picture.luma(size), cv2.CV_32F, (3, 3))


class MotionDetector:
    """Compares frames with a background model that has a mean and a median deviation for each pixel.

    It corrects for exposure and for camera shake. Its arrays are replaced and never written to, so a copy
    is cheap and others may keep `current`, the latest frame's `grey_levels`.
    """

    def __init__(self, masks: Sequence[Polygon], sensitivity: float, parameters: MotionParameters) -> None:
        self.is_new_scene = False
        self.shift: Point = (0.0, 0.0)  # of the scene since the frame before, in fractions of the picture
        self.threshold = parameters.threshold  # in the latest frame's light
        self._parameters = parameters
        self._frame_size: Size | None = None
        self._now = self._seconds = 0.0
        self._foreground: Array | None = None
        self._foreground_seconds: Array | None = None
        self.configure(masks, sensitivity)

    def configure(self, masks: Sequence[Polygon], sensitivity: float) -> None:
        """Change the settings, and keep the background."""
        p, self._masks = self._parameters, masks
        scale: float = 4 ** (0.5 - sensitivity)
        self._full_threshold, self._min_blob = p.threshold * scale, p.min_blob * scale**2
        if self._frame_size:
            self._draw_masks()

    @property
    def has_background(self) -> bool:
        """Whether it has seen a frame."""
        return self._frame_size is not None

    def update(self, picture: Picture, now: float, known_shift: Point | None = None) -> None:
        """Compare a new frame with the background. `known_shift` comes from tamper detection."""
        p, current = self._parameters, grey_levels(picture)
        self._seconds, self._now = now - self._now, now
        light = min(max(cv2.mean(current)[0] / p.good_light, p.min_light_share), 1)
        self.threshold, self.shift = self._full_threshold * light, (0.0, 0.0)
        self.is_new_scene = (picture.width, picture.height) != self._frame_size
        if self.is_new_scene:
            self._frame_size = picture.width, picture.height
            self.current = self._background = self._at_last_change = current
            self._deviation = self._difference = self._age = np.zeros_like(current)
            self._foreground = self._foreground_seconds = None
            self._draw_masks()
            return
        self.is_new_scene = self._are_unrelated(self.current[SAMPLE].ravel(), current[SAMPLE].ravel())
        self.current = current
        if known_shift:
            self._move(round(known_shift[0] * current.shape[1]), round(known_shift[1] * current.shape[0]))
        foreground = self._compare()
        if cv2.countNonZero(foreground) > p.exposure_share * foreground.size and self._correct_exposure():
            foreground = self._compare()
        if (is_cluttered := self._is_widespread(foreground)) and self._compensate_shake():
            foreground = self._compare()
        changed = (cv2.absdiff(current, self._at_last_change) > self._limit).view(np.uint8)
        if is_cluttered:
            foreground = self._without_specks(foreground, self._background)
            changed = self._without_specks(changed, self._at_last_change)
        self._foreground = foreground if cv2.countNonZero(foreground) >= self._min_blob else None
        self._age = self._age + self._seconds
        if cv2.countNonZero(changed):
            self._at_last_change = cv2.copyTo(current, changed, self._at_last_change.copy())
            self._age[changed.view(bool)] = 0

    def preview(self, picture: Picture) -> "MotionDetector":
        """Return a copy that is updated with a later picture, and leave this one as it is."""
        other = copy(self)
        other.update(picture, self._now + 0.01)
        return other

    def learn(self, moving: Iterable[Box]) -> None:
        """Blend the latest frame into the background, except in the boxes of `moving` objects."""
        p = self._parameters
        seconds = min(self._seconds, 1.0)
        rate, step = 1 - math.exp(-seconds / p.background_seconds), math.exp(seconds / p.deviation_seconds)
        # Estimate a running median by equal steps up and down, so only constant traffic raises it.
        is_above = (self._difference > self._deviation).view(np.uint8)
        deviation = cv2.copyTo(self._deviation * step, is_above, self._deviation * (1 / step))
        np.maximum(deviation, self.threshold / (2 * p.deviations), out=deviation)
        background = cv2.addWeighted(self._background, 1 - rate, self.current, rate, 0)
        foreground, standing = self._foreground, None
        if foreground is not None:
            # Count how long each pixel has been foreground with no moving track on it.
            before = 0 if self._foreground_seconds is None else self._foreground_seconds
            standing = foreground * (np.float32(self._seconds) + before)
            for box in moving:
                cut(deviation, box)[:], cut(standing, box)[:] = cut(self._deviation, box), 0
            cv2.copyTo(self._background, foreground, background)
            settled = (standing > p.settle_seconds).view(np.uint8)
            cv2.copyTo(self.current, cv2.dilate(settled, NEAR), background)
        self._background, self._deviation, self._foreground_seconds = background, deviation, standing

    def reset_background(self) -> None:
        """Make the latest frame the background."""
        self._background = self.current

    def share_changed(self, box: Box, since: float) -> float:
        """The share of the box's pixels that have changed since that stream time. Masks don't apply."""
        ages = cut(self._age, box)
        return int(np.count_nonzero(ages < self._now - since - 1e-3)) / ages.size

    def share_foreground(self, box: Box) -> float:
        """The share of the box's pixels that are foreground."""
        if self._foreground is None:
            return 0.0
        part = cut(self._foreground, box)
        return cv2.countNonZero(part) / part.size

    def blobs(self, explained: Iterable[Box] = ()) -> list[Box]:
        """The foreground outside the masks and the `explained` boxes, largest first."""
        if self._foreground is None:
            return []
        changed = self._foreground & self._unmasked
        for box in explained:
            cut(changed, box)[:] = 0
        if cv2.countNonZero(changed) < self._min_blob:
            return []
        joined = cv2.morphologyEx(changed, cv2.MORPH_CLOSE, JOIN)
        outlines, _ = cv2.findContours(joined, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        height, width = changed.shape
        found = []
        for x, y, w, h in map(cv2.boundingRect, outlines):
            if w * h >= self._min_blob <= (pixels := cv2.countNonZero(changed[y : y + h, x : x + w])):
                found.append((pixels, (x / width, y / height, (x + w) / width, (y + h) / height)))
        return [box for _, box in sorted(found, reverse=True)]

    def _draw_masks(self) -> None:
        masked = np.zeros(self.current.shape, np.uint8)
        for polygon in self._masks:
            corners = (np.array(polygon) * masked.shape[::-1]).round().astype(np.int32)
            cv2.fillPoly(masked, [corners], (255,))
        self._unmasked = cv2.bitwise_not(cv2.dilate(masked, NEAR))  # the smoothing spreads a change

    def _are_unrelated(self, before: Array, after: Array) -> bool:
        """Whether most levels have changed, and no change of exposure explains that."""
        p = self._parameters
        if np.count_nonzero(np.abs(after - before) > p.threshold) <= after.size / 2:
            return False
        gain, offset = _fit_exposure(before, after)
        is_exposure = np.median(np.abs(gain * before + offset - after)) < p.threshold / 4
        is_plausible = 1 / p.max_exposure_gain < gain < p.max_exposure_gain
        return _correlation(before, after) < p.same_scene_correlation and not (is_exposure and is_plausible)

    def _compare(self) -> Array:
        """The pixels that differ by more than the threshold, the frame's noise and their usual difference."""
        p, self._difference = self._parameters, cv2.absdiff(self.current, self._background)
        sample = self._difference[SAMPLE].flatten()
        sample.partition(sample.size // 2)
        noise = min(p.deviations * float(sample[sample.size // 2]), 3 * p.threshold)
        self._limit = np.maximum(self._deviation * p.deviations, max(self.threshold, noise))
        return (self._difference > self._limit).view(np.uint8)

    def _correct_exposure(self) -> bool:
        """Apply the gain and offset that most pixels have undergone, if that is plausible."""
        gain, offset = _fit_exposure(self._background[SAMPLE].ravel(), self.current[SAMPLE].ravel())
        limit = self._parameters.max_exposure_gain
        if not 1 / limit < gain < limit or abs(offset) > 4 * self._parameters.threshold:
            return False
        self._background, self._at_last_change = (
            (levels * gain + offset).clip(0, 255) for levels in (self._background, self._at_last_change)
        )
        return True

    def _is_widespread(self, changed: Array) -> bool:
        return _spread(changed) >= self._parameters.clutter_share

    def _compensate_shake(self) -> bool:
        """Move the background by the median flow at the grid's cells, if they agree on one."""
        points = (CELL_CENTRES * self.current.shape[::-1]).astype(np.float32)
        pictures = self._background.astype(np.uint8), self.current.astype(np.uint8)
        moved, is_found, _ = cv2.calcOpticalFlowPyrLK(
            *pictures, points, points.copy(), winSize=(11, 11), maxLevel=2
        )
        flows = (moved - points)[is_found.ravel() > 0]
        if len(flows) < len(points) / 3:
            return False
        median = np.median(flows, axis=0)
        if np.median(np.abs(flows - median)) > self._parameters.max_flow_scatter:
            return False
        return self._move(round(float(median[0])), round(float(median[1])))

    def _move(self, x: int, y: int) -> bool:
        """Shift the model by whole pixels, so nothing blurs. Newly visible pixels become background."""
        if not (x or y):
            return False
        height, width = self.current.shape
        move = np.array([[1, 0, x], [0, 1, y]], np.float32)
        self._background, self._at_last_change, self._deviation, self._age = (
            cv2.warpAffine(old, move, (width, height), new.copy(), cv2.INTER_NEAREST, cv2.BORDER_TRANSPARENT)
            for old, new in (
                (self._background, self.current),
                (self._at_last_change, self.current),
                (self._deviation, self._deviation),
                (self._age, self._age),
            )
        )
        self.shift = self.shift[0] + x / width, self.shift[1] + y / height
        return True

    def _without_specks(self, changed: Array, before: Array) -> Array:
        """Remove the changed pixels whose level is found nearby in the other picture.

        That removes snowflakes, rain streaks, and edges that have shifted a little.
        """
        gaps = _beyond(self.current, before), _beyond(before, self.current)
        cores: Array = (cv2.min(*gaps) > self.threshold).view(np.uint8) & changed
        return cv2.bitwise_and(changed, cv2.dilate(cores, JOIN))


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


def _beyond(levels: Array, other: Array) -> Array:
    """How far each level lies outside the range of those near it in `other`."""
    return cv2.max(levels - cv2.dilate(other, JOIN), cv2.erode(other, JOIN) - levels)


def _correlation(before: Array, now: Array) -> float:
    """The correlation of two samples. Exposure leaves it high, and a change of scene doesn't."""
    a, b, floor = before - before.mean(), now - now.mean(), VARIANCE_FLOOR
    return float(((a * b).mean() + floor) / np.sqrt(((a * a).mean() + floor) * ((b * b).mean() + floor)))


def _fit_exposure(x: Array, y: Array) -> tuple[float, float]:
    """The gain and offset that take most of the levels `x` to `y`."""
    middle, most = x.size // 2, x.size * 3 // 4
    gain, offset = float(np.partition((y + 1) / (x + 1), middle)[middle]), 0.0
    for _ in range(2):  # each fit leaves out the pixels that suit it least, which are those of moving things
        kept = np.argpartition(np.abs(gain * x + offset - y), most)[:most]
        xs, ys = x[kept], y[kept]
        mean_x, mean_y = float(xs.sum()) / most, float(ys.sum()) / most
        xs -= mean_x
        gain = (float(xs @ ys) / most + VARIANCE_FLOOR) / (float(xs @ xs) / most + VARIANCE_FLOOR)
        offset = mean_y - gain * mean_x
    return gain, offset
