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


class RgbPicture(Picture):
    def __init__(self, pixels: Array) -> None:
        self._pixels = pixels
        self.height, self.width = pixels.shape[:2]

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        part = cut(self._pixels, window)
        return part if size is None else cv2.resize(part, size)


def cut(plane: Array, window: Box) -> Array:
    """The view of `plane` under `window`, at least one pixel."""
    height, width = plane.shape[:2]
    x0, y0 = min(round(window[0] * width), width - 1), min(round(window[1] * height), height - 1)
    return plane[y0 : max(round(window[3] * height), y0 + 1), x0 : max(round(window[2] * width), x0 + 1)]


@dataclass(frozen=True)
class Frame:
    picture: Picture
    index: int  # counts the source's frames from 0, skipped ones too
    time: float  # of capture, in Unix seconds
    position: float  # stream time in seconds; never goes back
