"""Carries frames and news from a camera's thread to its one consumer."""

import threading
from collections import deque
from dataclasses import dataclass

from edgesight.cameras.frame import Frame
from edgesight.errors import EdgesightError


@dataclass(frozen=True)
class Online:
    """Comes before the first frame, and before the first after an outage."""


@dataclass(frozen=True)
class Offline:
    reason: str  # holds no secret


@dataclass(frozen=True)
class Ended:
    """A file or folder without `loop` has no more frames."""

    error: EdgesightError | None = None  # why it ended early


Item = Frame | Online | Offline | Ended

# A waiting sender is woken for a batch of frames: each waking costs a good part of decoding a small one.
_READ_AHEAD_FRAMES, _READ_AHEAD_PIXELS = 12, 4_000_000
_RUNNING_LOW = 1
_MOST_NEWS = 16


class Mailbox:
    """Holds the newest frame only, or if `lossless`, makes the sender wait.

    News that nobody collects is dropped oldest first, an outage and its end together.
    """

    def __init__(self, *, lossless: bool) -> None:
        self.drops = 0
        self._lossless = lossless
        self._items: deque[Item] = deque()
        self._changed = threading.Condition()
        self._closed = False

    def put(self, item: Item) -> None:
        with self._changed:
            if self._lossless:
                if self._is_full():
                    self._changed.wait_for(lambda: len(self._items) <= _RUNNING_LOW)
            elif isinstance(item, Frame):
                self._drop_frame()
            elif len(self._items) >= _MOST_NEWS:
                self._drop_frame()
                self._items.popleft()
                self._items.popleft()
            if not self._closed:
                self._items.append(item)
                self._changed.notify_all()

    def take(self, timeout: float | None) -> Item | None:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._items, timeout)
            if not self._items:
                return None
            item = self._items.popleft()
            if self._lossless and len(self._items) <= _RUNNING_LOW:
                self._changed.notify_all()
            return item

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._items.clear()
            self._changed.notify_all()

    def _is_full(self) -> bool:
        pixels = sum(
            each.picture.width * each.picture.height for each in self._items if isinstance(each, Frame)
        )
        return len(self._items) >= _READ_AHEAD_FRAMES or pixels >= _READ_AHEAD_PIXELS

    def _drop_frame(self) -> None:
        news: deque[Item] = deque(item for item in self._items if not isinstance(item, Frame))
        self.drops += len(self._items) - len(news)
        self._items = news
