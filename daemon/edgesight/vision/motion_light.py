"""Telling a change of exposure from a change of scene, by the same pixels before and after."""

import numpy as np

from edgesight.tensors import Array

ANOTHER_SCENE = 0.5  # a likeness below this
LARGEST_GAIN, LARGEST_OFFSET = 2.5, 48
SLIGHT = 1.5  # levels of brightness
FLAT = 4.0  # a variance that keeps a blank picture from dividing by zero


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
