"""Where a box meets the ground, which is what zones and lines go by."""

from typing import NamedTuple

from edgesight.geometry import Box, Point

MARGIN_OF_BOX = 0.1
MARGINS = (0.005, 0.025)  # the least and the most, as fractions of the frame
LONE_FRAME_SECONDS = 1.5


class Footstep(NamedTuple):
    point: Point
    margin: float  # how far the point can wander while the object stands still
    stands_alone: bool  # frames are so far apart that a second one can't be waited for


def footstep(box: Box, frame_interval: float = 0.0) -> Footstep:
    x0, y0, x1, y1 = box
    margin = min(max(MARGIN_OF_BOX * min(x1 - x0, y1 - y0), MARGINS[0]), MARGINS[1])
    return Footstep(((x0 + x1) / 2, y1), margin, frame_interval >= LONE_FRAME_SECONDS)
