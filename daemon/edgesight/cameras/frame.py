"""A frame, whose pixels stay as the camera gave them until they are needed.

Cropping and shrinking come first, so that few pixels are turned or have their colour converted.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from edgesight import limits
from edgesight.cameras.origin import Origin
from edgesight.config.schema import Flip
from edgesight.errors import InputError
from edgesight.values.geometry import WHOLE, Box, Point, Size
from edgesight.values.tensors import Array

# The shares of red and of blue in brightness, which are all that tell the standards' matrices apart.
BT601 = (0.299, 0.114)
BT709 = (0.2126, 0.0722)
BT2020 = (0.2627, 0.0593)


# Each of the eight orientations is a transposition or none, then mirrors: (transpose, left-right, up-down).
_CLOCKWISE = {
    0: (False, False, False),
    90: (True, True, False),
    180: (False, True, True),
    270: (True, False, True),
}

# `fps` cuts time into slots, and keeps the first frame of each. This gives a timestamp's slot.
SlotOf = Callable[[float], int]

# Sleeps for some seconds, or until the camera is stopped, and says whether it was.
Pause = Callable[[float], bool]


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

    @property
    def native(self) -> Size:
        """How many pixels the camera gave, across and down, before any scaling."""
        return self.width, self.height

    def size_of(self, window: Box) -> Size:
        """How many pixels lie under `window`."""
        rows, columns = pixels_under(window, self.width, self.height)
        return columns.stop - columns.start, rows.stop - rows.start


class RgbPicture(Picture):
    """A height x width x 3 array of RGB bytes."""

    def __init__(self, pixels: Array) -> None:
        self._pixels = pixels
        self.height, self.width = pixels.shape[:2]

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        part = cut(self._pixels, window)
        return part if size is None else cv2.resize(part, size)


class BgrPicture(RgbPicture):
    """An array with blue first, as Picamera2 gives it."""

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        return cv2.cvtColor(super().rgb(size, window), cv2.COLOR_BGR2RGB)


def cut(plane: Array, window: Box) -> Array:
    """The view of `plane` under `window`, at least one pixel."""
    return plane if window is WHOLE else plane[pixels_under(window, plane.shape[1], plane.shape[0])]


def pixels_under(window: Box, width: int, height: int) -> tuple[slice, slice]:
    """The rows and columns under `window`, at least one of each."""
    x0, y0, x1, y1 = window
    left, top, right, bottom = round(x0 * width), round(y0 * height), round(x1 * width), round(y1 * height)
    if 0 <= left < right <= width and 0 <= top < bottom <= height:
        return slice(top, bottom), slice(left, right)
    return _clamped(top, bottom, height), _clamped(left, right, width)


def _clamped(first: int, last: int, length: int) -> slice:
    first = min(max(first, 0), length - 1)
    return slice(first, min(max(last, first + 1), length))


@dataclass(frozen=True)
class Frame:
    """A picture and its place in the stream."""

    picture: Picture
    index: int  # counts the source's frames from 0, skipped ones too
    time: float  # of capture, in Unix seconds
    position: float  # stream time in seconds; never goes back
    origin: Origin | None = None  # from a watched folder
    is_dozing: bool = False  # a key frame in which nothing had changed
    is_extra: bool = False  # beyond the usual rate, for following something fast
    is_turned: bool = False  # the camera is turned away or blocked, so what it misses may still be there
    shift: Point | None = None  # how far a knock has moved the scene since the last frame, while it is moved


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
    """Planes of YUV. `chroma` is the U and V planes, or one plane with both, at any subsampling."""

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
    """Resize chroma. With a sample for each pixel, the nearest is as good as a blend, at half the cost."""
    is_plenty = samples.shape[0] * samples.shape[1] >= size[0] * size[1]
    return cv2.resize(samples, size, interpolation=cv2.INTER_NEAREST_EXACT if is_plenty else cv2.INTER_LINEAR)


def turned(picture: Picture, clockwise: int, flip: Flip = "none") -> Picture:
    """A view of the picture, rotated by a multiple of 90 degrees and then flipped."""
    transpose, left_right, up_down = _CLOCKWISE[clockwise]
    left_right ^= flip in ("horizontal", "both")
    up_down ^= flip in ("vertical", "both")
    if transpose or left_right or up_down:
        return _TurnedPicture(picture, transpose, left_right, up_down)
    return picture


def scaled(picture: Picture, width: int | None, height: int | None) -> Picture:
    """A view of the picture at another size. With only one side given, it keeps its shape."""
    factor = width / picture.width if width else height / picture.height if height else 1
    size = width or max(round(picture.width * factor), 1), height or max(round(picture.height * factor), 1)
    return picture if size == (picture.width, picture.height) else _ScaledPicture(picture, size)


def in_true_shape(picture: Picture, pixel_aspect: float = 1.0) -> Picture:
    """A view with square pixels. Recorders send 1080p at half its width, and don't flag that."""
    if abs(pixel_aspect - 1) < 0.02 and picture.width in (944, 960) and picture.height in (1080, 1088):
        return scaled(picture, 1920, picture.height)
    is_flagged = abs(pixel_aspect - 1) >= 0.02 and 1 / 4 <= pixel_aspect <= 4
    return scaled(picture, round(picture.width * pixel_aspect), picture.height) if is_flagged else picture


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

    @property
    def native(self) -> Size:
        return self._swap(self._original.native)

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

    @property
    def native(self) -> Size:
        return self._original.native


class Arrival(NamedTuple):
    """When a live source's packet was received."""

    at: float  # on the monotonic clock
    is_late: bool  # to be skipped, to catch up


class Capture(NamedTuple):
    """One of a source's frames. Its picture is made only if `fps` keeps it, and before the next is read."""

    timestamp: float | None  # seconds on the source's own clock; None: it was taken as it arrived
    load: Callable[[], Picture] | None  # None: passed over undecoded. Raises BrokenFrame
    arrival: Arrival | None = None  # None: just now
    origin: Origin | None = None
    is_damaged: bool = False  # the decoder has filled in what it lacked


Captures = Generator[Capture, None, None]


class BrokenFrame(InputError):
    """One frame is damaged; the next may be whole."""


class TooLarge(InputError):
    """A picture has more pixels than the limit."""

    def __init__(self, size: str, limit: str | None = None) -> None:
        side = math.isqrt(limits.FRAME_PIXELS)
        limit = limit or f"{limits.FRAME_PIXELS:,} pixels ({side}x{side})"
        super().__init__(f"{size} is over the limit of {limit}")


def check_frame_size(width: int, height: int) -> None:
    """Raise TooLarge for a frame over the limit. Call it before decoding."""
    if width * height > limits.FRAME_PIXELS:
        raise TooLarge(f"{width}x{height}")
