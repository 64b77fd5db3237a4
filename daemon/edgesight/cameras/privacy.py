"""Privacy masks, and the gate that applies them.

A camera's frames get their masks from its `Gate` whenever their pixels are read. A frame that is held for
later therefore needs no check of its own. Code that caches or stores pixels uses `pinned` or `cut_out`.
"""

import math
from typing import NamedTuple, get_args

import cv2
import numpy as np

from edgesight.cameras.frame import Picture, RgbPicture, pixels_under, turned
from edgesight.config.schema import CameraConfig, Flip, TurnConfig
from edgesight.values.geometry import WHOLE, Box, Point, Polygon, Size, sides
from edgesight.values.tensors import Array

REACH = 4  # pixels over which resizing and subsampled colour can spread one
ROTATIONS = (0, 90, 180, 270)
WHOLE_FRAME: Polygon = ((0, 0), (1, 0), (1, 1), (0, 1))


class Orientation(NamedTuple):
    """How a camera's frames are turned: its `rotate`, and then its `flip`."""

    rotate: int = 0
    flip: Flip = "none"

    @classmethod
    def of(cls, keys: CameraConfig | TurnConfig) -> "Orientation":
        """The orientation of a table with `rotate` and `flip`."""
        return cls(keys.rotate, keys.flip)

    @property
    def is_mirrored(self) -> bool:
        return self.flip in ("horizontal", "vertical")

    def to(self, other: "Orientation", point: Point) -> Point:
        """Where a point of the frame lies on one that is turned the other way."""
        return other.from_sensor(self.to_sensor(point))

    def turn(self, picture: Picture, other: "Orientation") -> Picture:
        """A picture that is turned this way, turned the other way."""
        probe = 0.125, 0.25  # each turn takes it to a different place, with no rounding
        turn = next(each for each in ORIENTATIONS if each.from_sensor(probe) == self.to(other, probe))
        return turned(picture, *turn)

    def from_sensor(self, point: Point) -> Point:
        """Where a point of the camera's own picture lies on the frame."""
        return _flipped(_rotated(point, self.rotate), self.flip)

    def to_sensor(self, point: Point) -> Point:
        """The inverse of `from_sensor`."""
        return _rotated(_flipped(point, self.flip), -self.rotate)


ORIENTATIONS = tuple(Orientation(rotate, flip) for rotate in ROTATIONS for flip in get_args(Flip))


def _rotated(point: Point, clockwise: int) -> Point:
    x, y = point
    for _ in range(clockwise // 90 % 4):
        x, y = 1 - y, x
    return x, y


def _flipped(point: Point, flip: Flip) -> Point:
    x, y = point
    return 1 - x if flip in ("horizontal", "both") else x, 1 - y if flip in ("vertical", "both") else y


class Masks(NamedTuple):
    """Privacy masks, and the orientation of the frames that they lie on."""

    polygons: tuple[Polygon, ...] = ()
    orientation: Orientation | None = None  # None: not known

    @classmethod
    def of(cls, camera: CameraConfig) -> "Masks":
        """The masks of a camera's config. A camera that is withheld is masked whole."""
        return cls((WHOLE_FRAME,) if camera.withheld else camera.privacy_masks or (), Orientation.of(camera))

    def on(self, other: Orientation | None) -> tuple[Polygon, ...]:
        """The polygons on a frame that may be turned another way. If either way is unknown, in every way.

        They also stay where they are, since the camera itself may have been turned, and the config with it.
        """
        if self.orientation is None or other is None:
            pairs = [(Orientation(), each) for each in ORIENTATIONS]
        elif other == self.orientation:
            return self.polygons
        else:
            pairs = [(self.orientation, other)]
        return self.polygons + tuple(
            tuple(source.to(target, point) for point in polygon)
            for source, target in pairs
            for polygon in self.polygons
        )


class MaskedPicture(Picture):
    """Blanks each crop as it is asked for, which costs far less than blanking the whole frame.

    `original` shows the part `shown` of a frame. `native` is the size at which the camera gave that part,
    turned as it now is. Each mask is widened by `reach` pixels.
    """

    def __init__(
        self, original: Picture, masks: Masks, native: Size, shown: Box = WHOLE, reach: int = REACH
    ) -> None:
        self.masks = masks
        self._original, self._native, self._shown, self._reach = original, native, shown, reach
        self.width, self.height = original.width, original.height

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        return self._blanked(self._original.rgb(size, window), window)

    def luma(self, size: Size) -> Array:
        return self._blanked(self._original.luma(size), WHOLE)

    def _blanked(self, pixels: Array, window: Box) -> Array:
        if not self.masks.polygons:
            return pixels
        pixels, (height, width) = pixels.copy(), pixels.shape[:2]
        # A window holds a pixel at least, however small it is.
        spans = np.maximum(sides(window), np.reciprocal(self._native, dtype=float))
        scale = np.array([width, height]) / spans
        margin = math.ceil(self._reach * max(*scale / self._native, 1))
        for mask in self.masks.polygons:
            points = (np.array(mask) - self._shown[:2]) / sides(self._shown)
            corners = np.rint((points - window[:2]) * scale - 0.5).astype(np.int32)
            cv2.fillPoly(pixels, [corners], (0, 0, 0))
            cv2.polylines(pixels, [corners], True, (0, 0, 0), min(2 * margin + 1, 32_767))
        return pixels


class Gate:
    """The masks that are in force on one camera. Any thread may read or replace `masks`."""

    def __init__(self, masks: Masks) -> None:
        self.masks = masks

    def admit(self, picture: Picture, orientation: Orientation, native: Size) -> Picture:
        """The frame behind this gate. It keeps the present masks, and gains those that are added."""
        return _GatedPicture(picture, self, Masks(self.masks.on(orientation), orientation), native, WHOLE)


class _GatedPicture(Picture):
    def __init__(self, original: Picture, gate: Gate, first: Masks, native: Size, shown: Box) -> None:
        self._original, self._gate, self._first = original, gate, first
        self._native, self._shown = native, shown
        self._latest: tuple[Masks, MaskedPicture] | None = None  # and the gate's masks that it was made for
        self.width, self.height = original.width, original.height

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        return self.pinned().rgb(size, window)

    def luma(self, size: Size) -> Array:
        return self.pinned().luma(size)

    def pinned(self) -> MaskedPicture:
        in_force, latest, first = self._gate.masks, self._latest, self._first
        if latest is None or latest[0] != in_force:
            added = (each for each in in_force.on(first.orientation) if each not in first.polygons)
            masks = Masks((*first.polygons, *added), first.orientation)
            self._latest = latest = in_force, MaskedPicture(self._original, masks, self._native, self._shown)
        return latest[1]

    def cut_out(self, size: Size, window: Box) -> Picture:
        assert self._shown is WHOLE
        shown = whole_pixels(window, self)
        across, down = np.minimum(np.ceil(np.multiply(sides(shown), self._native)), size)
        copy = RgbPicture(self.rgb(size, window).copy())
        return _GatedPicture(copy, self._gate, self._first, (int(across), int(down)), shown)


def pinned(picture: Picture) -> Picture:
    """The picture under the masks of this moment, for good. It is the same object until they change."""
    return picture.pinned() if isinstance(picture, _GatedPicture) else picture


def masks_on(picture: Picture) -> Masks:
    """The masks that a `pinned` picture has."""
    return picture.masks if isinstance(picture, MaskedPicture) else Masks()


def cut_out(picture: Picture, size: Size, window: Box) -> Picture:
    """A copy of a part of a frame. It stays behind the frame's gate, but doesn't keep the frame in memory."""
    if isinstance(picture, _GatedPicture):
        return picture.cut_out(size, window)
    return RgbPicture(picture.rgb(size, window).copy())


def whole_pixels(window: Box, picture: Picture) -> Box:
    """The part of `picture` that a crop of `window` really shows."""
    rows, columns = pixels_under(window, width := picture.width, height := picture.height)
    return columns.start / width, rows.start / height, columns.stop / width, rows.stop / height
