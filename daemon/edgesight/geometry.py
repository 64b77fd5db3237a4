"""Points and boxes, as fractions of a picture with the origin at its top left."""

import numpy as np

from edgesight.tensors import Array

Point = tuple[float, float]
Polygon = tuple[Point, ...]
Box = tuple[float, float, float, float]  # x0, y0, x1, y1
Size = tuple[int, int]  # width, height in pixels

WHOLE: Box = (0.0, 0.0, 1.0, 1.0)


def area(box: Box) -> float:
    x0, y0, x1, y1 = box
    return (x1 - x0) * (y1 - y0) if x0 < x1 and y0 < y1 else 0.0


def clip_point(point: Point) -> Point:
    return _clip(point[0]), _clip(point[1])


def clip_box(box: Box) -> Box:
    return _clip(box[0]), _clip(box[1]), _clip(box[2]), _clip(box[3])


def _clip(fraction: float) -> float:
    return 0.0 if fraction < 0 else 1.0 if fraction > 1 else fraction  # a fifth of the time of min and max


def point_from(window: Box, point: Point) -> Point:
    """Turn fractions of `window` into fractions of the picture that it lies on."""
    x0, y0, x1, y1 = window
    return x0 + point[0] * (x1 - x0), y0 + point[1] * (y1 - y0)


def box_from(window: Box, box: Box) -> Box:
    return *point_from(window, box[:2]), *point_from(window, box[2:])


def overlaps(first: Array, second: Array) -> Array:
    """Intersection over union of each of N boxes with each of M, as an N x M matrix."""
    a, b = first[:, None], second[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(min=0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    ratios: Array = shared / np.maximum(union, 1e-12)
    return ratios
