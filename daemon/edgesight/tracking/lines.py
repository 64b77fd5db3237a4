"""Whether a track has crossed a line."""

import math

from edgesight.config.schema import LineConfig
from edgesight.geometry import Point
from edgesight.reports import Direction
from edgesight.tracking.footsteps import Footstep

ROUNDING = 1e-6


class Passage:
    """One track and one line. A crossing passes between the line's ends, and stays clear of it after."""

    def __init__(self, line: LineConfig, step: Footstep) -> None:
        self._line = line
        self._along, self._across = self._locate(step.point)
        self._is_right = self._across > 0
        self._went_through = False  # between the ends, when it last changed sides
        self.is_pending = False  # one footstep was clear on the other side

    def follow(self, step: Footstep) -> Direction | None:
        along, across = self._locate(step.point)
        if (across > 0) != (self._across > 0):
            meeting = self._along + (along - self._along) * self._across / (self._across - across)
            self._went_through = -ROUNDING <= meeting <= 1 + ROUNDING
        self._along, self._across = along, across
        is_over = (across > 0) != self._is_right and abs(across) > step.margin
        if not (is_over and (self.is_pending or step.stands_alone)):
            self.is_pending = is_over
            return None
        self._is_right, self.is_pending = across > 0, False
        if not self._went_through:
            return None
        return "left_to_right" if self._is_right else "right_to_left"

    def _locate(self, point: Point) -> tuple[float, float]:
        """How far along the line (0 to 1 between its ends), and how far to its right."""
        (x0, y0), (x1, y1) = self._line.start, self._line.end
        dx, dy, x, y = x1 - x0, y1 - y0, point[0] - x0, point[1] - y0
        length = math.hypot(dx, dy)
        return (dx * x + dy * y) / length**2, (dx * y - dy * x) / length
