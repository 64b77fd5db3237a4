"""A few colours that tell neighbours apart when their paths cross."""

import cv2

from edgesight.cameras.frame import Picture
from edgesight.geometry import Box
from edgesight.tensors import Array
from edgesight.vision.boxes import padded, sides

BANDS = 4


def colours_of(picture: Picture, box: Box) -> Array:
    """The mean colour of each band down the middle of the box, where there is least background."""
    width, height = sides(box)
    middle = picture.rgb((6, 6 * BANDS), padded(box, -0.3 * width, -0.1 * height))
    return cv2.resize(middle, (1, BANDS), interpolation=cv2.INTER_AREA).astype("float32")


def unlikeness(a: Array, b: Array) -> float:
    """The mean difference, as a share of the range of brightness."""
    return cv2.norm(a, b, cv2.NORM_L1) / (255 * a.size)
