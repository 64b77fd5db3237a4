"""What Segment Anything is asked with, and how to choose among its answers."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from edgesight.errors import InputError
from edgesight.geometry import Box, Point
from edgesight.tensors import Array

MAX_POINTS = 8
SLOTS = MAX_POINTS + 3  # with a box's two corners, and the end mark
STABILITY_MARGIN, STABLE = 0.05, 0.98


class Role(IntEnum):
    UNUSED = -2
    END = -1
    OUTSIDE = 0
    INSIDE = 1
    TOP_LEFT = 2
    BOTTOM_RIGHT = 3


def check_prompt(points: Sequence[Point], box: Box | None) -> None:
    if not (points or box):
        raise InputError("say what to outline, with a point or a box")
    if len(points) > MAX_POINTS:
        raise InputError(f"{len(points)} points are more than the limit of {MAX_POINTS}")
    for mark in [*points, box] if box else points:
        if not all(0 <= value <= 1 for value in mark):
            raise InputError(
                f"{','.join(f'{value:g}' for value in mark)} is outside the picture: coordinates are "
                "fractions of its width and height from 0 to 1, not pixels, so its middle is 0.5,0.5"
            )
    if box and not (box[0] < box[2] and box[1] < box[3]):
        raise InputError("a box is X0,Y0,X1,Y1: its top left corner, then its bottom right")


def encode_prompt(points: Sequence[Point], box: Box | None) -> tuple[Array, Array]:
    """The `points` and `roles` tensors, from fractions of the picture."""
    check_prompt(points, box)
    marks = [(*point, Role.INSIDE) for point in points]
    if box:
        marks += [(*box[:2], Role.TOP_LEFT), (*box[2:], Role.BOTTOM_RIGHT)]
    marks += [(0.0, 0.0, Role.END)] + [(0.0, 0.0, Role.UNUSED)] * (SLOTS - len(marks) - 1)
    table = np.array([marks], np.float32)
    return table[..., :2].copy(), table[..., 2:].copy()


def choose_mask(masks: Array, scores: Array, *, ambiguous: bool) -> Array:
    """Mask 0 answers a clear prompt. The others are the whole, a part and a detail, for a lone point."""
    first = masks[0, ..., 0]
    stable = (first > STABILITY_MARGIN).sum() >= STABLE * (first > -STABILITY_MARGIN).sum()
    return first if stable and not ambiguous else masks[0, ..., 1 + scores[0, 1:].argmax()]
