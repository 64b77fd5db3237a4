"""What a camera's thread hands to the thread that analyses its frames."""

import threading
from collections import deque
from dataclasses import dataclass

from edgesight.cameras.frame import Frame, Picture
from edgesight.errors import EdgesightError

# A waiting sender is woken for a batch of frames: each waking costs a good part of decoding a small one.
_READ_AHEAD_FRAMES, _READ_AHEAD_PIXELS = 12, 4_000_000
_RUNNING_LOW = 1
_MAX_NOTICES = 16


@dataclass(frozen=True)
class Online:
    """Comes before the first frame, and before the first after an outage."""


@dataclass(frozen=True)
class Offline:
    """The source has failed. The reader goes on trying."""

    reason: str  # holds no secret


@dataclass(frozen=True)
class Ended:
    """A file or folder without `loop` has no more frames."""

    error: EdgesightError | None = None  # why it ended early


Item = Frame | Online | Offline | Ended


@dataclass
class QuietCheck:
    """Asks whether the scene is idle, and unchanged in `picture` if there is one."""

    picture: Picture | None
    is_quiet: bool | None = None  # the answer


class FrameQueue:
    """Holds the newest frame only, or if `keeps_every_frame`, makes the sender wait.

    Changes of status that nobody takes are dropped oldest first, an outage and its end together.
    """

    def __init__(self, *, keeps_every_frame: bool) -> None:
        self.drops = 0
        self.keeps_every_frame = keeps_every_frame
        self.is_awaited = False  # the taker has nothing to do
        self._items: deque[Item] = deque()
        self._check: QuietCheck | None = None
        self._changed = threading.Condition()
        self._closed = False

    def put(self, item: Item, timeout: float = 0.0) -> None:
        """Add an item. Where frames may be dropped, the one before has `timeout` seconds to be taken."""
        with self._changed:
            if self.keeps_every_frame:
                if self._is_full():
                    self._changed.wait_for(lambda: len(self._items) <= _RUNNING_LOW)
            elif isinstance(item, Frame):
                self._changed.wait_for(lambda: not self._items, timeout)
                self._drop_frame()
            elif len(self._items) >= _MAX_NOTICES:
                self._drop_frame()
                self._items.popleft()
                self._items.popleft()
            if not self._closed:
                self._items.append(item)
                self._changed.notify_all()

    def ask(self, check: QuietCheck, timeout: float | None) -> bool:
        """Send a check after all earlier items, and wait for its answer. False on a timeout."""
        with self._changed:
            self._check = check
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._closed or check.is_quiet is not None, timeout)
            self._check = None
        return bool(check.is_quiet)

    def answer(self, check: QuietCheck, is_quiet: bool) -> None:
        """Answer a check that `take` gave."""
        with self._changed:
            check.is_quiet = is_quiet
            self._changed.notify_all()

    def take(self, timeout: float | None) -> Item | QuietCheck | None:
        """Return the next item or check. None after `timeout` seconds, or once closed."""
        with self._changed:
            self.is_awaited = True
            self._changed.wait_for(lambda: self._closed or self._items or self._check, timeout)
            self.is_awaited = False
            if not self._items:
                check, self._check = self._check, None
                return check
            if len(self._items) <= _RUNNING_LOW + 1:
                self._changed.notify_all()
            return self._items.popleft()

    def close(self) -> None:
        """Drop what waits, and let both threads go."""
        with self._changed:
            self._closed = True
            self._items.clear()
            self._changed.notify_all()

    def _is_full(self) -> bool:
        pictures = (item.picture for item in self._items if isinstance(item, Frame))
        pixels = sum(picture.width * picture.height for picture in pictures)
        return len(self._items) >= _READ_AHEAD_FRAMES or pixels >= _READ_AHEAD_PIXELS

    def _drop_frame(self) -> None:
        statuses: deque[Item] = deque(item for item in self._items if not isinstance(item, Frame))
        self.drops += len(self._items) - len(statuses)
        self._items = statuses
