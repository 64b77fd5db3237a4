"""Turns a source's timestamps into positions, and picks the frames that `fps` keeps."""

import math
import time
from collections.abc import Callable

_ROUNDING = 0.002  # containers round timestamps to the millisecond
_CREEP = 0.001  # a frame; lets the estimate of delay follow a camera whose clock runs slow
_LONGEST_DELAY = 2.0  # beyond this, the camera's clock has jumped
_LONGEST_STEP_BACK = 0.5  # beyond this, two recordings have been joined
_LEAST_STEP = 0.001


class FileTimeline:
    """Seconds into a file. They run on through each loop, and through a join where timestamps start again."""

    def __init__(self, step: float = 0.04) -> None:
        self._step = step
        self._position = -step
        self._offset: float | None = None

    def restart(self) -> None:
        self._offset = None

    def estimate(self, timestamp: float) -> float:
        return self._position + self._step if self._offset is None else timestamp + self._offset

    def advance(self, timestamp: float | None) -> float:
        assert timestamp is not None, "files have their own clock"
        if self._offset is None or self.estimate(timestamp) < self._position - _LONGEST_STEP_BACK:
            self._offset = self._position + self._step - timestamp
        position = max(round(timestamp + self._offset, 6) + 0.0, self._position)
        self._step = position - self._position or self._step
        self._position = position
        return position


class LiveTimeline:
    """Seconds since a live camera started, spaced as the camera took the frames, not as they arrived.

    The camera's clock is tied to ours by the frame that was delayed least.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = clock()
        self._position = 0.0
        self._offset = math.inf

    def now(self) -> float:
        return self._clock() - self._began

    def restart(self) -> None:
        self._offset = math.inf

    def estimate(self, timestamp: float) -> float:
        return self.now() if math.isinf(self._offset) else timestamp + self._offset

    def advance(self, timestamp: float | None) -> float:
        position = self.now()
        if timestamp is not None:
            offset = position - timestamp
            jumped = offset > self._offset + _LONGEST_DELAY
            self._offset = offset if jumped else min(offset, self._offset + _CREEP)
            position = timestamp + self._offset
        self._position = max(position, self._position + _LEAST_STEP)
        return self._position


class Sampler:
    """Cuts stream time into `fps` turns a second, and keeps the first frame of each."""

    def __init__(self, fps: float) -> None:
        self._interval = 1 / fps if fps else 0.0
        self._due: float | None = None

    def is_due(self, position: float) -> bool:
        return self._due is None or not self._interval or self.turn_of(position) >= 0

    def turn_of(self, position: float) -> int:
        """0 for the next turn, 1 for the one after; negative if the turn has been taken."""
        return math.floor((position + _ROUNDING - (self._due or 0.0)) / self._interval)

    def keep(self, position: float) -> None:
        due = position if self._due is None else self._due
        # After a gap the turns move, so that a camera which itself runs at `fps` sits in the middle of them.
        late = position - due >= 0.9 * self._interval
        self._due = position + self._interval / 2 if late else due + self._interval
