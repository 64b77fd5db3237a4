"""Arithmetic on single boxes, which plain floats do faster than arrays."""

from edgesight.geometry import Box, Size, area


def shared_area(a: Box, b: Box) -> float:
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = a, b
    width = (ax1 if ax1 < bx1 else bx1) - (ax0 if ax0 > bx0 else bx0)  # min and max take far longer
    if width <= 0:
        return 0.0
    height = (ay1 if ay1 < by1 else by1) - (ay0 if ay0 > by0 else by0)
    return width * height if height > 0 else 0.0


def iou(a: Box, b: Box) -> float:
    shared = shared_area(a, b)
    return shared and shared / (area(a) + area(b) - shared)


def share_inside(box: Box, outer: Box) -> float:
    shared = shared_area(box, outer)
    return shared and shared / area(box)


def union(a: Box, b: Box) -> Box:
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


def centre(box: Box) -> tuple[float, float]:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def sides(box: Box) -> tuple[float, float]:
    return box[2] - box[0], box[3] - box[1]


def padded(box: Box, x: float, y: float) -> Box:
    return box[0] - x, box[1] - y, box[2] + x, box[3] + y


def box_within(window: Box, box: Box) -> Box:
    """Turn fractions of a picture into fractions of a `window` on it."""
    (left, top, _, _), (width, height) = window, sides(window)
    return (box[0] - left) / width, (box[1] - top) / height, (box[2] - left) / width, (box[3] - top) / height


def shrunk(size: Size, longest_side: int) -> Size:
    zoom = min(longest_side / max(size), 1)
    return max(round(size[0] * zoom), 1), max(round(size[1] * zoom), 1)


def grown(box: Box, share: float) -> Box:
    """With `share` of its width and height added on each side."""
    return padded(box, share * (box[2] - box[0]), share * (box[3] - box[1]))
