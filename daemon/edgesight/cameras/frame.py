"""A frame, whose pixels stay as the camera gave them until someone needs them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import cv2

from edgesight.geometry import WHOLE, Box, Size
from edgesight.tensors import Array


class Picture(ABC):
    """Pixels that never change, so any thread may read them. Callers must not write to what they get."""

    width: int
    height: int

    @abstractmethod
    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        """`window` as height x width x 3 bytes, stretched to `size` (default: the window's own)."""

    def luma(self, size: Size) -> Array:
        """The whole picture's brightness at a small size, as cheaply as its format allows."""
        return cv2.cvtColor(self.rgb(size), cv2.COLOR_RGB2GRAY)

    def size_of(self, window: Box) -> Size:
        """How many pixels lie under `window`."""
        rows, columns = pixels_under(window, self.width, self.height)
        return columns.stop - columns.start, rows.stop - rows.start


class RgbPicture(Picture):
    def __init__(self, pixels: Array) -> None:
        self._pixels = pixels
        self.height, self.width = pixels.shape[:2]

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        part = cut(self._pixels, window)
        return part if size is None else cv2.resize(part, size)


class BgrPicture(RgbPicture):
    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        return cv2.cvtColor(super().rgb(size, window), cv2.COLOR_BGR2RGB)


def cut(plane: Array, window: Box) -> Array:
    """The view of `plane` under `window`, at least one pixel."""
    height, width = plane.shape[:2]
    return plane if window is WHOLE else plane[pixels_under(window, width, height)]


def pixels_under(window: Box, width: int, height: int) -> tuple[slice, slice]:
    """Rows and columns."""
    return _span(window[1], window[3], height), _span(window[0], window[2], width)


def _span(start: float, stop: float, length: int) -> slice:
    first, last = round(start * length), round(stop * length)
    if not 0 <= first < last <= length:
        first = min(max(first, 0), length - 1)
        last = min(max(last, first + 1), length)
    return slice(first, last)


@dataclass(frozen=True)
class Frame:
    picture: Picture
    index: int  # counts the source's frames from 0, skipped ones too
    time: float  # of capture, in Unix seconds
    position: float  # stream time in seconds; never goes back
