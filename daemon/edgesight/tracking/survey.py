"""The looks that nothing asks for, which find what is there without moving."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import cycle

from edgesight.vision.mosaic import WHOLE_FRAME, Mosaic

SURVEY_SECONDS = 30.0


class Survey:
    """At first the whole frame and then each part of `sweep`; later, the whole and one part at a time."""

    def __init__(self, sweep: Sequence[Mosaic] = ()) -> None:
        self._waiting, self._in_turn = deque(sweep), cycle(sweep)
        self._done_at = -math.inf

    @property
    def has_begun(self) -> bool:
        return self._done_at > -math.inf

    @property
    def next_part(self) -> Mosaic | None:
        return self._waiting[0] if self._waiting else None

    def is_due(self, now: float) -> bool:
        return now - self._done_at >= SURVEY_SECONDS

    def note(self, plan: Sequence[Mosaic], now: float) -> None:
        if self.next_part in plan:
            self._waiting.popleft()
        if WHOLE_FRAME in plan and self.is_due(now):
            self._done_at = now
            if not self._waiting and (part := next(self._in_turn, None)):
                self._waiting.append(part)
