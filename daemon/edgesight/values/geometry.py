"""Points and boxes, as fractions of a picture with the origin at its top left."""

from typing import NamedTuple

import numpy as np

from edgesight.values.tensors import Array

Point = tuple[float, float]
Polygon = tuple[Point, ...]
Box = tuple[float, float, float, float]  # x0, y0, x1, y1
Size = tuple[int, int]  # width, height in pixels

WHOLE: Box = (0.0, 0.0, 1.0, 1.0)

LETTERBOX_GREY = 114  # what YOLO models are trained with


def area(box: Box) -> float:
    """The box's area, or zero if it is empty or inverted."""
    x0, y0, x1, y1 = box
    return (x1 - x0) * (y1 - y0) if x0 < x1 and y0 < y1 else 0.0


def clip_point(point: Point) -> Point:
    """The nearest point on the picture."""
    return _clip(point[0]), _clip(point[1])


def clip_box(box: Box) -> Box:
    """The part of the box that is on the picture."""
    return _clip(box[0]), _clip(box[1]), _clip(box[2]), _clip(box[3])


def _clip(fraction: float) -> float:
    return 0.0 if fraction < 0 else 1.0 if fraction > 1 else fraction  # a fifth of the time of min and max


def point_from(window: Box, point: Point) -> Point:
    """Turn fractions of `window` into fractions of the picture that it lies on."""
    x0, y0, x1, y1 = window
    return x0 + point[0] * (x1 - x0), y0 + point[1] * (y1 - y0)


def box_from(window: Box, box: Box) -> Box:
    """Turn fractions of `window` into fractions of the picture, as `point_from` does."""
    return *point_from(window, box[:2]), *point_from(window, box[2:])


def overlaps(first: Array, second: Array) -> Array:
    """Intersection over union of each of N boxes with each of M, as an N x M matrix."""
    a, b = first[:, None], second[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(min=0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    ratios: Array = shared / np.maximum(union, 1e-12)
    return ratios


def shared_area(a: Box, b: Box) -> float:
    """The area of the intersection."""
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = a, b
    width = (ax1 if ax1 < bx1 else bx1) - (ax0 if ax0 > bx0 else bx0)  # min and max take far longer
    if width <= 0:
        return 0.0
    height = (ay1 if ay1 < by1 else by1) - (ay0 if ay0 > by0 else by0)
    return width * height if height > 0 else 0.0


def iou(a: Box, b: Box) -> float:
    """Intersection over union."""
    shared = shared_area(a, b)
    return shared and shared / (area(a) + area(b) - shared)


def share_inside(box: Box, outer: Box) -> float:
    """How much of `box` lies in `outer`, from 0 to 1."""
    shared = shared_area(box, outer)
    return shared and shared / area(box)


def union(a: Box, b: Box) -> Box:
    """The smallest box that holds both."""
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


def centre(box: Box) -> tuple[float, float]:
    """The x and y of the box's middle."""
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def sides(box: Box) -> tuple[float, float]:
    """The box's width and height."""
    return box[2] - box[0], box[3] - box[1]


def padded(box: Box, x: float, y: float) -> Box:
    """The box with `x` added to the left and right, and `y` above and below."""
    return box[0] - x, box[1] - y, box[2] + x, box[3] + y


def moved(box: Box, shift: Point) -> Box:
    """The same box in another place, which may be off the picture."""
    return box[0] + shift[0], box[1] + shift[1], box[2] + shift[0], box[3] + shift[1]


def box_within(window: Box, box: Box) -> Box:
    """Turn fractions of a picture into fractions of a `window` on it."""
    (left, top, _, _), (width, height) = window, sides(window)
    return (box[0] - left) / width, (box[1] - top) / height, (box[2] - left) / width, (box[3] - top) / height


def span_around(middle: float, length: float) -> tuple[float, float]:
    """A stretch of one axis, moved or shortened to stay on the picture."""
    if middle + length / 2 >= 1:
        return max(1 - length, 0.0), 1.0
    start = max(middle - length / 2, 0.0)
    return start, min(start + length, 1.0)


def shrunk(size: Size, longest_side: int) -> Size:
    """A size of the same shape that fits `longest_side`. It is never enlarged."""
    zoom = min(longest_side / max(size), 1)
    return max(round(size[0] * zoom), 1), max(round(size[1] * zoom), 1)


def grown(box: Box, share: float) -> Box:
    """The box with `share` of its width and height added on each side."""
    return padded(box, share * (box[2] - box[0]), share * (box[3] - box[1]))


class Fit(NamedTuple):
    """How a picture is placed on a model's input."""

    shown: Box  # the part of the picture that is used
    size: Size  # what that part is stretched to
    margins: tuple[int, int, int, int]  # of grey round it: top, bottom, left, right
    window: Box  # what the whole input covers, in fractions of the picture


def fit(resize: str, picture: Size, size: Size) -> Fit:
    """Place a picture on an input of `size`, by "stretch", "letterbox", "pad" (at the top left) or "crop"."""
    zooms = size[0] / picture[0], size[1] / picture[1]
    if resize in ("letterbox", "pad"):
        # Sides are rounded as each way's makers do: down by YOLOX, and to the nearest by Ultralytics.
        sides = (round(side * min(zooms), 6) for side in picture)
        width, height = (max(int(side) if resize == "pad" else round(side), 1) for side in sides)
        left, top = (0, 0) if resize == "pad" else ((size[0] - width) // 2, (size[1] - height) // 2)
        right, bottom = size[0] - width - left, size[1] - height - top
        window = (-left / width, -top / height, 1 + right / width, 1 + bottom / height)
        return Fit(WHOLE, (width, height), (top, bottom, left, right), window)
    if resize == "crop":
        x, y = ((1 - zoom / max(zooms)) / 2 for zoom in zooms)
        return Fit((x, y, 1 - x, 1 - y), size, (0, 0, 0, 0), (x, y, 1 - x, 1 - y))
    return Fit(WHOLE, size, (0, 0, 0, 0), WHOLE)
