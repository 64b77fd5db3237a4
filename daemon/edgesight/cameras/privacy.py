"""Privacy masks: a picture that never gives out the pixels under them."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from edgesight.cameras.frame import Picture
from edgesight.geometry import WHOLE, Box, Polygon, Size, sides
from edgesight.tensors import Array

REACH = 4  # pixels over which resizing and subsampled colour can spread one


class MaskedPicture(Picture):
    """Blanks each crop as it is asked for, which costs far less than blanking the whole frame.

    `native` is the size at which the camera gave it, turned as it now is.
    """

    def __init__(self, original: Picture, masks: Sequence[Polygon], native: Size) -> None:
        self._original, self._masks, self._native = original, masks, native
        self.width, self.height = original.width, original.height

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        return self._blanked(self._original.rgb(size, window), window)

    def luma(self, size: Size) -> Array:
        return self._blanked(self._original.luma(size), WHOLE)

    def _blanked(self, pixels: Array, window: Box) -> Array:
        pixels, (height, width) = pixels.copy(), pixels.shape[:2]
        # A window holds a pixel at least, however small it is.
        spans = np.maximum(sides(window), np.reciprocal(self._native, dtype=float))
        scale = np.array([width, height]) / spans
        margin = math.ceil(REACH * max(*scale / self._native, 1))
        for mask in self._masks:
            corners = np.rint((np.array(mask) - window[:2]) * scale - 0.5).astype(np.int32)
            cv2.fillPoly(pixels, [corners], (0, 0, 0))
            cv2.polylines(pixels, [corners], True, (0, 0, 0), min(2 * margin + 1, 32_767))
        return pixels
