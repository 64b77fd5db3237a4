"""Score calibration, as TFLite metadata states it: a sigmoid for each class."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from edgesight import limits
from edgesight.values.tensors import Array

TINY = 1e-16  # keeps logarithms finite
_NEVER = (0.0, 0.0, 0.0, np.inf)  # the row of a class that always gets the default score


class Transform(IntEnum):
    """What is done to a raw score before its sigmoid. The values are the metadata schema's."""

    IDENTITY = 0
    LOG = 1
    LOGIT = 2


@dataclass(frozen=True, eq=False)
class Calibration:
    """A score x becomes scale * sigmoid(slope * transform(x) + offset), or below its minimum, the default."""

    rows: Array  # for each class: scale, slope, offset and minimum; then one for any class beyond them
    transform: Transform
    default_score: float

    def apply(self, scores: Array, class_ids: Array) -> Array:
        """The calibrated scores, from 0 to 1."""
        scale, slope, offset, minimum = self.rows.take(class_ids, axis=0, mode="clip").T
        values = scores = scores.astype(np.float64)
        if self.transform is not Transform.IDENTITY:
            values = np.log(np.maximum(scores, TINY))
        if self.transform is Transform.LOGIT:
            values = values - np.log(np.maximum(1 - scores, TINY))
        fitted = scale * (1 + np.tanh((slope * values + offset) / 2)) / 2
        return np.where(scores >= minimum, fitted, self.default_score).clip(0, 1)


def parse_calibration(text: str, transform: int, default_score: float) -> Calibration:
    """Parse a packed file with a line of 0, 3 or 4 numbers for each class. Raises ValueError."""
    if not (text.strip() and np.isfinite(default_score)):
        raise ValueError
    rows = [*map(_parse_row, text.splitlines()[: limits.CLASSES]), _NEVER]
    return Calibration(np.array(rows), Transform(transform), default_score)


def _parse_row(line: str) -> tuple[float, ...]:
    if not line.strip():
        return _NEVER
    numbers = [float(number) for number in line.split(",")]
    if len(numbers) not in (3, 4) or not np.isfinite(numbers).all():
        raise ValueError
    return (*numbers, -np.inf)[:4]
