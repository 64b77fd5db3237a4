"""A picture turned, flipped or scaled. Nothing is done until pixels are asked for, and then only to those."""

import cv2

from edgesight.cameras.frame import Picture
from edgesight.config.schema import Flip
from edgesight.geometry import WHOLE, Box, Size
from edgesight.tensors import Array

# Each of the eight orientations is a transposition or none, then mirrors: (transpose, left-right, up-down).
_CLOCKWISE = {
    0: (False, False, False),
    90: (True, True, False),
    180: (False, True, True),
    270: (True, False, True),
}


def turned(picture: Picture, clockwise: int, flip: Flip = "none") -> Picture:
    transpose, left_right, up_down = _CLOCKWISE[clockwise]
    left_right ^= flip in ("horizontal", "both")
    up_down ^= flip in ("vertical", "both")
    if transpose or left_right or up_down:
        return _TurnedPicture(picture, transpose, left_right, up_down)
    return picture


def scaled(picture: Picture, width: int | None, height: int | None) -> Picture:
    """With only one side given, the picture keeps its shape."""
    factor = width / picture.width if width else height / picture.height if height else 1
    size = width or max(round(picture.width * factor), 1), height or max(round(picture.height * factor), 1)
    return picture if size == (picture.width, picture.height) else _ScaledPicture(picture, size)


class _TurnedPicture(Picture):
    def __init__(self, original: Picture, transpose: bool, left_right: bool, up_down: bool) -> None:
        self._original = original
        self._transpose, self._left_right, self._up_down = transpose, left_right, up_down
        self.width, self.height = self._swap((original.width, original.height))

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        size = self._swap(size or self.size_of(window))
        return self._turn(self._original.rgb(size, self._window_on_original(window)))

    def luma(self, size: Size) -> Array:
        return self._turn(self._original.luma(self._swap(size)))

    def _swap(self, size: Size) -> Size:
        return (size[1], size[0]) if self._transpose else size

    def _window_on_original(self, window: Box) -> Box:
        x0, y0, x1, y1 = window
        if self._left_right:
            x0, x1 = 1 - x1, 1 - x0
        if self._up_down:
            y0, y1 = 1 - y1, 1 - y0
        return (y0, x0, y1, x1) if self._transpose else (x0, y0, x1, y1)

    def _turn(self, pixels: Array) -> Array:
        if self._transpose:
            pixels = cv2.transpose(pixels)
        if self._left_right:
            pixels = cv2.flip(pixels, 1)
        return cv2.flip(pixels, 0) if self._up_down else pixels


class _ScaledPicture(Picture):
    def __init__(self, original: Picture, size: Size) -> None:
        self._original = original
        self.width, self.height = size

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        return self._original.rgb(size or self.size_of(window), window)

    def luma(self, size: Size) -> Array:
        return self._original.luma(size)
