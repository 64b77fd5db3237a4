"""Which file of a watched folder a frame came from."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from edgesight.values.results import Receipt


@dataclass(frozen=True, kw_only=True)
class Origin:
    """A frame's file. A `preview` is one that was analysed before, and is read again only for the page."""

    path: str  # within the folder
    kind: Literal["picture", "video", "preview"]
    taken: float  # the frame's own time; this and the next two are in Unix seconds
    fresh_until: float = 0.0  # for a new upload: until then it counts as happening now
    read_at: float = field(default_factory=time.time)
    is_first: bool = True  # of its file's frames
    is_last: bool = True
    receipt: Receipt | None = None  # with the last frame, if the whole file could be read
    on_done: Callable[[bool], None] = lambda _is_analysed: None  # for whoever analyses the frame to call

    @property
    def age(self) -> float:
        """How many seconds old the frame's events are, if they are made now."""
        now = time.time()
        return 0.0 if now < self.fresh_until else max(now - self.taken, 0.0)
