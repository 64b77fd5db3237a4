"""What every kind of source yields."""

import math
from collections.abc import Callable, Generator
from typing import NamedTuple

from edgesight import limits
from edgesight.cameras.frame import Picture
from edgesight.errors import InputError


class Capture(NamedTuple):
    """One of a source's frames. Its picture is made only if `fps` keeps it, and before the next is read."""

    timestamp: float | None  # seconds on the source's own clock; None: it was taken just now
    load: Callable[[], Picture] | None  # None: passed over undecoded. Raises BrokenFrame


Captures = Generator[Capture, None, None]

# Says which of the turns that `fps` gives out a timestamp falls in. Only a turn's first frame is kept.
TurnOf = Callable[[float], int]

# Sleeps for some seconds, or until the camera is stopped, and says whether it was.
Pause = Callable[[float], bool]


class BrokenFrame(InputError):
    """One frame is damaged; the next may be whole."""


class TooLarge(InputError):
    def __init__(self, size: str = "the picture") -> None:
        side = math.isqrt(limits.FRAME_PIXELS)
        super().__init__(f"{size} is over the limit of {limits.FRAME_PIXELS:,} pixels ({side}x{side})")


def check_frame_size(width: int, height: int) -> None:
    if width * height > limits.FRAME_PIXELS:
        raise TooLarge(f"{width}x{height}")
