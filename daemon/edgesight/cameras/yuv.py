"""Pictures held as YUV planes: cropped and shrunk first, so that few pixels have their colour converted."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from edgesight.cameras.frame import Picture, cut, pixels_under
from edgesight.geometry import WHOLE, Box, Size
from edgesight.tensors import Array

# The shares of red and of blue in brightness, which are all that tell the standards' matrices apart.
BT601 = (0.299, 0.114)
BT709 = (0.2126, 0.0722)
BT2020 = (0.2627, 0.0593)


@dataclass(frozen=True)
class Colours:
    """How a stream's numbers stand for colours."""

    shares: tuple[float, float] = BT601
    full_range: bool = False


@functools.cache
def matrix_to_rgb(colours: Colours) -> Array:
    """The 3 x 4 matrix that takes (Y, U, V, 1) to (R, G, B)."""
    red, blue = colours.shares
    green = 1 - red - blue
    from_u, from_v = 2 * (1 - blue), 2 * (1 - red)
    mix = np.array([[1, 0, from_v], [1, -from_u * blue / green, -from_v * red / green], [1, from_u, 0]])
    black, spans = (0, (255, 255, 255)) if colours.full_range else (16, (219, 224, 224))
    gains = mix * 255 / spans
    return np.column_stack([gains, -gains @ (black, 128, 128)])


class YuvPicture(Picture):
    """`chroma` is the U and V planes, or one plane that holds both, at any subsampling."""

    def __init__(self, luma: Array, chroma: Sequence[Array], colours: Colours) -> None:
        self._luma = luma
        self._chroma = chroma
        self._matrix = matrix_to_rgb(colours)
        self.height, self.width = luma.shape

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        own = self.size_of(window)
        size = size or own
        if own[0] * own[1] > size[0] * size[1]:
            chroma = [_fit_chroma(cut(plane, window), size) for plane in self._chroma]
            return self._convert([cv2.resize(cut(self._luma, window), size), *chroma])
        # Enlarging goes the other way round: fewer pixels to convert, and colour stays on its own pixel.
        rows, columns = pixels_under(window, self.width, self.height)
        chroma = [self._spread(plane, rows, columns) for plane in self._chroma]
        pixels = self._convert([self._luma[rows, columns], *chroma])
        return pixels if size == own else cv2.resize(pixels, size)

    def luma(self, size: Size) -> Array:
        small = cv2.resize(self._luma, size)
        gain = self._matrix[0, 0]
        return small if gain == 1 else cv2.addWeighted(small, gain, small, 0, -16 * gain)

    def _convert(self, planes: Sequence[Array]) -> Array:
        pixels = cv2.merge(planes)
        return cv2.transform(pixels, self._matrix, dst=pixels)

    def _spread(self, plane: Array, rows: slice, columns: slice) -> Array:
        """A chroma plane's value for each of these pixels, whose edges may fall within a sample."""
        down, across = math.ceil(self.height / plane.shape[0]), math.ceil(self.width / plane.shape[1])
        (top, above), (left, before) = divmod(rows.start, down), divmod(columns.start, across)
        samples = plane[top : (rows.stop - 1) // down + 1, left : (columns.stop - 1) // across + 1]
        spread = cv2.resize(samples, None, fx=across, fy=down)
        return spread[above : above + rows.stop - rows.start, before : before + columns.stop - columns.start]


def _fit_chroma(samples: Array, size: Size) -> Array:
    """With a sample for each pixel, the nearest is as good as a blend, for half of the work."""
    is_plenty = samples.shape[0] * samples.shape[1] >= size[0] * size[1]
    return cv2.resize(samples, size, interpolation=cv2.INTER_NEAREST_EXACT if is_plenty else cv2.INTER_LINEAR)
