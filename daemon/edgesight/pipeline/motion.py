"""What has changed in a scene since a model last saw it."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from edgesight.cameras.frame import Picture, cut
from edgesight.geometry import WHOLE, Box, Polygon, Size
from edgesight.tensors import Array

SAMPLE = np.s_[2::5, 2::5]  # enough pixels to estimate noise and exposure by
JOIN = np.ones((5, 5), np.uint8)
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
    background_share: float = 0.2  # an object that has arrived changes more of its box than this


class MotionDetector:
    """Compares frames with a reference that changes only where it is told to.

    So a slow change adds up, and a change that the model had no time for stays until it has.
    """

    def __init__(self, masks: Sequence[Polygon], sensitivity: float, parameters: MotionParameters) -> None:
        self.is_new_scene = False
        self._parameters = parameters
        self._frame_size: Size | None = None
        self._changed: Array | None = None
        self._backgrounds: deque[Array] = deque(maxlen=2)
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
        self.is_new_scene = (picture.width, picture.height) != self._frame_size
        if self.is_new_scene:
            self._fit((picture.width, picture.height))
        # In floats, or the many small corrections of a dusk would add up their rounding errors.
        self._current = cv2.boxFilter(picture.luma(self._size), cv2.CV_32F, (3, 3))
        if self.is_new_scene:
            self._backgrounds.clear()
            self._reference = self._current
            self._changed = np.ones(self._current.shape, np.uint8)
        else:
            self._changed = self._compare()

    def share_changed(self, box: Box) -> float:
        """Masks don't apply: they stop searches for new objects, not the following of known ones."""
        if self._changed is None:
            return 0.0
        part = cut(self._changed, box)
        return cv2.countNonZero(part) / part.size

    def blobs(self, explained: Iterable[Box] = ()) -> list[Box]:
        """The changed places outside the masks and the `explained` boxes, largest first."""
        if self._changed is None:
            return []
        changed = self._changed & self._unmasked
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
        cut(self._reference, window)[:] = cut(self._current, window)

    def save_background(self) -> None:
        self._backgrounds.append(self._current.copy())

    def is_background(self, box: Box) -> bool:
        """True if it looks as it did at the last `save_background` but one."""
        if len(self._backgrounds) < 2:
            return False
        difference = cv2.absdiff(cut(self._current, box), cut(self._backgrounds[0], box))
        return bool((difference > self._threshold_in_this_light()).mean() < self._parameters.background_share)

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
        p = self._parameters
        return self._threshold * min(max(cv2.mean(self._current)[0] / p.good_light, p.min_light_share), 1)

    def _compare(self) -> Array | None:
        p, threshold = self._parameters, self._threshold_in_this_light()
        changed, median = self._difference(threshold)
        if median > p.exposure_drift or cv2.countNonZero(changed) > p.exposure_share * changed.size:
            before, now = self._reference[SAMPLE], self._current[SAMPLE]
            self.is_new_scene = median > p.threshold and _correlation(before, now) < p.same_scene_correlation
            if not self.is_new_scene and (exposure := _fit_exposure(before, now, p)):
                gain, offset = exposure
                self._reference = (self._reference * gain + offset).clip(0, 255)
                changed, _ = self._difference(threshold)
        return changed if cv2.countNonZero(changed) >= self._min_blob else None

    def _difference(self, threshold: float) -> tuple[Array, float]:
        """The pixels that differ by more than `threshold` and more than noise, and the median difference."""
        p, difference = self._parameters, cv2.absdiff(self._current, self._reference)
        sample = difference[SAMPLE].flatten()
        sample.partition(sample.size // 2)
        median = float(sample[sample.size // 2])
        noise = min(p.noise_factor * median, p.max_noise_factor * p.threshold)
        return (difference > max(threshold, noise)).view(np.uint8), median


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
