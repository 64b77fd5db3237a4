"""One object, followed through time."""

import math
from dataclasses import replace

from edgesight.geometry import Box, area, clip_box
from edgesight.results import Detection
from edgesight.tracking.kalman import Axis

EDGE = 0.01


class Track:
    def __init__(self, found: Detection, now: float) -> None:
        self.name: str | None = None  # None until confirmed
        self.label, self.score = found.label, found.score
        self.sighting = found
        self.first_box = self.seen_box = self.box = found.box
        self.seen_at = self._now = now
        self.hits = 1
        self.misses = 0
        x0, y0, x1, y1 = found.box
        self._width, self._height = x1 - x0, y1 - y0
        self._x = Axis((x0 + x1) / 2, 0.1 * self._width, 2 * self._width)
        self._y = Axis((y0 + y1) / 2, 0.1 * self._height, self._height)

    @property
    def quality(self) -> float:
        """How good a picture the last sighting makes: sure, large, and not cut off by the frame."""
        box = self.sighting.box
        is_cut = min(box[:2]) < EDGE or max(box[2:]) > 1 - EDGE
        return self.sighting.score * math.sqrt(area(box)) * (0.6 if is_cut else 1.0)

    def advance(self, now: float) -> None:
        self._x.advance(now - self._now, self._width)
        self._y.advance(now - self._now, 0.3 * self._height)
        self._now = now
        self._place()

    def see(self, found: Detection) -> None:
        x0, y0, x1, y1 = found.box
        self._x.correct((x0 + x1) / 2, 0.1 * self._width)
        self._y.correct((y0 + y1) / 2, 0.1 * self._height)
        self._width += (x1 - x0 - self._width) / 2
        self._height += (y1 - y0 - self._height) / 2
        self._place()
        self.sighting = replace(found, label=self.label, track=self.name)
        self.score, self.seen_box, self.seen_at = found.score, self.box, self._now
        self.hits, self.misses = self.hits + 1, 0

    def _place(self) -> None:
        x, y, dx, dy = self._x.value, self._y.value, self._width / 2, self._height / 2
        self.box: Box = clip_box((x - dx, y - dy, x + dx, y + dy))
