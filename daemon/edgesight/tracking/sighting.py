"""A detection, with what else the tracker may want to know of it."""

from dataclasses import dataclass
from functools import cached_property

import cv2

from edgesight.cameras.frame import cut
from edgesight.results import Detection
from edgesight.tensors import Array

BANDS = 4
MIDDLE = (0.3, 0.1, 0.7, 0.9)  # of a box; the rest is often background


@dataclass(eq=False)
class Sighting:
    detection: Detection
    pixels: Array  # under its box
    aspect: float  # the frame's width over its height
    is_sure: bool  # at or above the threshold
    credit: float  # up to 1; below 0, scenery can score as well in such a view
    is_middling: bool  # its score is one that scenery gets now and then

    @cached_property
    def colours(self) -> Array:
        """The mean of each band down the middle of the box. They tell neighbours apart when paths cross."""
        middle = cv2.resize(cut(self.pixels, MIDDLE), (6, 6 * BANDS))
        return cv2.resize(middle, (1, BANDS), interpolation=cv2.INTER_AREA).astype("float32")


def unlikeness(a: Array, b: Array) -> float:
    """The mean difference of two sets of colours, as a share of the range of brightness."""
    return cv2.norm(a, b, cv2.NORM_L1) / (255 * a.size)
