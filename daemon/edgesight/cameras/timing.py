"""When each frame was taken, which frames `fps` keeps, and whether the stream is keeping up."""

import math
import time
from collections import deque
from collections.abc import Callable

_ROUNDING = 0.002  # containers round timestamps to the millisecond
_MIN_STEP = 0.001
_MAX_STEP_BACK = 0.5  # beyond this, a camera's clock has jumped, or two recordings have been joined
_OFFSET_WINDOW = 1.0
_MAX_GAP = 0.25  # the most that one wait uses of that window, so that the burst after a stall is seen as old

BEHIND_SECONDS = 60.0
_MAX_LAG = 10.0  # seconds that a packet waits to be decoded; more than waking from a doze explains


class LiveTimeline:
    """Seconds since a live camera started, spaced as the camera took the frames, not as they arrived.

    The camera's clock is tied to ours by the recent frame that was delayed least. That follows a clock that
    drifts, or runs at quite another rate than it declares.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = clock()
        self._position = self._arrived = self._window_time = 0.0
        self._timestamp = -math.inf
        self._offsets: deque[tuple[float, float]] = deque()  # window times and offsets, both rising

    def now(self) -> float:
        """The present, as a position."""
        return self._clock() - self._began

    def restart(self) -> None:
        """Forget the camera's clock, as a new connection starts its own."""
        self._offsets.clear()

    def estimate(self, timestamp: float) -> float:
        """The position that a frame with this timestamp will get."""
        return timestamp + self._offsets[0][1] if self._offsets else self.now()

    def advance(self, timestamp: float | None, arrived: float | None = None) -> float:
        """The position of the next frame, which `arrived` on the monotonic clock, or else just now."""
        position = self.now() if arrived is None else arrived - self._began
        if timestamp is not None:
            self._add_offset(timestamp, position)
            position = self.estimate(timestamp)
        self._position = max(position, self._position + _MIN_STEP)
        return self._position

    def _add_offset(self, timestamp: float, arrived: float) -> None:
        offsets, offset = self._offsets, arrived - timestamp
        if timestamp < self._timestamp - _MAX_STEP_BACK:
            offsets.clear()
        self._window_time += min(arrived - self._arrived, _MAX_GAP)
        self._arrived, self._timestamp = arrived, timestamp
        while offsets and offsets[-1][1] >= offset:
            offsets.pop()
        offsets.append((self._window_time, offset))
        while offsets[0][0] < self._window_time - _OFFSET_WINDOW:
            offsets.popleft()


class FileTimeline:
    """Seconds into a file. They run on through each loop, and through a join where timestamps start again."""

    def __init__(self, step: float = 0.04) -> None:
        self._step = step
        self._position = -step
        self._offset: float | None = None

    def restart(self) -> None:
        """Prepare for the file to be read from its start again."""
        self._offset = None

    def estimate(self, timestamp: float) -> float:
        """The position that `advance` would give, with nothing changed."""
        return self._position + self._step if self._offset is None else timestamp + self._offset

    def advance(self, timestamp: float | None) -> float:
        """The position of the next frame."""
        assert timestamp is not None, "files have their own clock"
        if self._offset is None or self.estimate(timestamp) < self._position - _MAX_STEP_BACK:
            self._offset = self._position + self._step - timestamp
        position = max(round(timestamp + self._offset, 6) + 0.0, self._position)
        self._step = position - self._position or self._step
        self._position = position
        return position


class Sampler:
    """Cuts stream time into `fps` slots a second, and keeps the first frame of each."""

    def __init__(self, fps: float) -> None:
        self._interval = 1 / fps if fps else 0.0
        self._due: float | None = None

    def is_due(self, position: float) -> bool:
        """Whether a frame at `position` is the first of a new slot."""
        return self._due is None or not self._interval or self.slot_of(position) >= 0

    def slot_of(self, position: float) -> int:
        """Return 0 for the next slot, 1 for the one after; negative if its slot is filled."""
        return math.floor((position + _ROUNDING - (self._due or 0.0)) / self._interval)

    def keep(self, position: float) -> None:
        """Give the frame at `position` its slot."""
        due = position if self._due is None else self._due
        # After a gap the slots move, so that a camera which itself runs at `fps` sits in the middle of them.
        late = position - due >= 0.9 * self._interval
        self._due = position + self._interval / 2 if late else due + self._interval


class StreamMonitor:
    """Notices what is wrong with a stream that still gives frames. Any thread may read it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.skipped = 0  # frames that were passed over undecoded, to catch up
        self.lag = 0.0  # the seconds that the latest packet waited
        self._clock = clock
        self._skips: tuple[float, float] = (-math.inf, -math.inf)  # when the last two ended
        self._is_skipping = False

    @property
    def is_behind(self) -> bool:
        """Whether the stream skips repeatedly, or lags far. A model's benchmark can cause a single skip."""
        before, last = (self._clock() - at for at in self._skips)
        return (last < BEHIND_SECONDS and before < 2 * BEHIND_SECONDS) or self.lag > _MAX_LAG

    def record(self, *, is_late: bool, is_catching_up: bool = False) -> None:
        """Note a frame. `is_catching_up`: it isn't lost, but its decoding is put off to catch up."""
        now, is_behind = self._clock(), is_late or is_catching_up
        self.skipped += is_late
        if is_behind:
            self._skips = self._skips[0 if self._is_skipping else 1], now
        self._is_skipping = is_behind
