"""What has changed in a scene since a model last looked at it."""

import math
from collections import deque
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from edgesight.cameras.frame import Picture, cut
from edgesight.geometry import WHOLE, Box, Polygon, Size
from edgesight.tensors import Array

PIXELS = 24_000  # of the small picture that is compared
SAMPLE = np.s_[2::5, 2::5]  # enough of it to judge noise and exposure by
LEVELS = 12  # the least change in brightness that counts, in good light at the default sensitivity
SMALLEST_BLOB = 10  # pixels of the small picture, at the default sensitivity
GOOD_LIGHT, DIMMEST = 110, 0.35  # a darker scene has less contrast, so smaller changes count, to a point
NOISE_MULTIPLE = 6.0  # of the median difference, so four standard deviations
NOISIEST = 3.5  # times LEVELS; a larger median difference isn't noise
# A median difference above DRIFT, or a change over WIDESPREAD of the frame, may be one of exposure.
DRIFT, WIDESPREAD = 2.0, 0.05
FAMILIAR = 0.2  # an object that has arrived differs from what was there in more of its box than this
JOIN = np.ones((5, 5), np.uint8)


ANOTHER_SCENE = 0.5  # a likeness below this
LARGEST_GAIN, LARGEST_OFFSET = 2.5, 48
SLIGHT = 1.5  # levels of brightness
FLAT = 4.0  # a variance that keeps a blank picture from dividing by zero


class MotionGate:
    """A change stays until its place is absorbed, so a slow one adds up and a busy moment loses none."""

    def __init__(self, masks: Sequence[Polygon], sensitivity: float) -> None:
        self.is_new_scene = False
        self._masks = masks
        dullness = 4 ** (0.5 - sensitivity)
        self._levels, self._smallest = LEVELS * dullness, SMALLEST_BLOB * dullness**2
        self._frame_size: Size | None = None
        self._changed: Array | None = None
        self._memories: deque[Array] = deque(maxlen=2)

    def watch(self, picture: Picture) -> None:
        self.is_new_scene = (picture.width, picture.height) != self._frame_size
        if self.is_new_scene:
            self._fit((picture.width, picture.height))
        # In floats, or the many small corrections of a dusk would add up their rounding errors.
        self._current = cv2.boxFilter(picture.luma(self._size), cv2.CV_32F, (3, 3))
        if self.is_new_scene:
            self._memories.clear()
            self._reference = self._current
            self._changed = np.ones(self._current.shape, np.uint8)
        else:
            self._changed = self._compare()

    def share_changed(self, box: Box) -> float:
        """Masks don't apply: they stop looks for new objects, not the following of known ones."""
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
        if cv2.countNonZero(changed) < self._smallest:
            return []
        outlines, _ = cv2.findContours(cv2.dilate(changed, JOIN), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        width, height = self._size
        found = []
        for x, y, w, h in map(cv2.boundingRect, outlines):
            if (pixels := cv2.countNonZero(changed[y : y + h, x : x + w])) >= self._smallest:
                found.append((pixels, (x / width, y / height, (x + w) / width, (y + h) / height)))
        return [box for _, box in sorted(found, reverse=True)]

    def absorb(self, window: Box = WHOLE) -> None:
        cut(self._reference, window)[:] = cut(self._current, window)

    def remember(self) -> None:
        self._memories.append(self._current.copy())

    def is_familiar(self, box: Box) -> bool:
        """True if it looks as it did at the last `remember` but one."""
        if len(self._memories) < 2:
            return False
        difference = cv2.absdiff(cut(self._current, box), cut(self._memories[0], box))
        return bool((difference > self._levels_in_this_light()).mean() < FAMILIAR)

    def _fit(self, frame_size: Size) -> None:
        self._frame_size = frame_size
        zoom = min(math.sqrt(PIXELS / math.prod(frame_size)), 1)
        width, height = self._size = max(round(frame_size[0] * zoom), 8), max(round(frame_size[1] * zoom), 8)
        masked = np.zeros((height, width), np.uint8)
        for polygon in self._masks:
            cv2.fillPoly(masked, [(np.array(polygon) * self._size).round().astype(np.int32)], (255,))
        # The blur spreads a change by one pixel.
        self._unmasked = cv2.bitwise_not(cv2.dilate(masked, JOIN[1:-1, 1:-1]))

    def _levels_in_this_light(self) -> float:
        return self._levels * min(max(cv2.mean(self._current)[0] / GOOD_LIGHT, DIMMEST), 1)

    def _compare(self) -> Array | None:
        levels = self._levels_in_this_light()
        changed, median = self._difference(levels)
        if median > DRIFT or cv2.countNonZero(changed) > WIDESPREAD * changed.size:
            before, now = self._reference[SAMPLE], self._current[SAMPLE]
            self.is_new_scene = median > LEVELS and likeness(before, now) < ANOTHER_SCENE
            if not self.is_new_scene and (exposure := match_exposure(before, now)):
                gain, offset = exposure
                self._reference = (self._reference * gain + offset).clip(0, 255)
                changed, _ = self._difference(levels)
        return changed if cv2.countNonZero(changed) >= self._smallest else None

    def _difference(self, levels: float) -> tuple[Array, float]:
        """The pixels that differ by more than `levels` and more than noise, and the median difference."""
        difference = cv2.absdiff(self._current, self._reference)
        sample = difference[SAMPLE].flatten()
        sample.partition(sample.size // 2)
        median = float(sample[sample.size // 2])
        noise = min(NOISE_MULTIPLE * median, NOISIEST * LEVELS)
        return (difference > max(levels, noise)).view(np.uint8), median


def likeness(before: Array, now: Array) -> float:
    """The correlation, which exposure doesn't change."""
    a, b = before - before.mean(), now - now.mean()
    return float(((a * b).mean() + FLAT) / np.sqrt(((a * a).mean() + FLAT) * ((b * b).mean() + FLAT)))


def match_exposure(before: Array, now: Array) -> tuple[float, float] | None:
    """The gain and offset that most pixels have undergone, or None if that is slight or implausible."""
    x, y = before.ravel(), now.ravel()
    middle, most = x.size // 2, x.size * 3 // 4
    gain, offset = float(np.partition((y + 1) / (x + 1), middle)[middle]), 0.0
    for _ in range(2):  # each fit leaves out the pixels that suit it least, which are those of moving things
        kept = np.argpartition(np.abs(gain * x + offset - y), most)[:most]
        xs, ys = x[kept], y[kept]
        mean_x, mean_y = float(xs.sum()) / most, float(ys.sum()) / most
        xs -= mean_x
        gain = (float(xs @ ys) / most + FLAT) / (float(xs @ xs) / most + FLAT)
        offset = mean_y - gain * mean_x
    is_slight = max(abs((gain - 1) * level + offset) for level in (mean_x / 2, mean_x * 1.5)) < SLIGHT
    is_plausible = 1 / LARGEST_GAIN < gain < LARGEST_GAIN and abs(offset) < LARGEST_OFFSET
    return (gain, offset) if is_plausible and not is_slight else None
