"""Keeps a camera's `frame` and `position` rising when a reload or its switch opens the source anew."""

import time
from dataclasses import replace

from edgesight.cameras.frame import Frame


class Odometer:
    def __init__(self) -> None:
        self._first_index = self._next_index = 0
        self._first_position = self._last_position = 0.0
        self._last_seen: float | None = None

    def reopen(self) -> None:
        if self._last_seen is not None:
            self._first_index = self._next_index
            self._first_position = self._last_position + time.monotonic() - self._last_seen

    def carry_on(self, frame: Frame) -> Frame:
        index, position = self._first_index + frame.index, self._first_position + frame.position
        self._next_index, self._last_position, self._last_seen = index + 1, position, time.monotonic()
        return replace(frame, index=index, position=position)
