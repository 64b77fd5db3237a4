"""Several crops of a frame in one model input, and the detections in it back on the frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgesight.cameras.frame import Picture, RgbPicture, cut
from edgesight.geometry import WHOLE, Box, Size, box_from, clip_box
from edgesight.results import Detection
from edgesight.tensors import Array
from edgesight.vision.boxes import box_within, share_inside

IN_ONE_TILE = 0.75  # the least share of a box; one that straddles a seam is an artefact of it
SEAM = 0.012  # of the input's side


class Tile(NamedTuple):
    window: Box  # on the frame
    slot: Box  # on the model's input


Mosaic = Sequence[Tile]  # its slots cover the input
WHOLE_FRAME: Mosaic = (Tile(WHOLE, WHOLE),)


class Placed(NamedTuple):
    detection: Detection
    window: Box
    is_cut: bool  # by its tile, so the object may go on beyond the box


class _Part(Picture):
    """Keeps its shape, for the model to stretch or pad as it was trained to."""

    def __init__(self, picture: Picture, window: Box) -> None:
        self._picture, self._window = picture, window
        self.width, self.height = picture.size_of(window)

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        return self._picture.rgb(size, box_from(self._window, window))


class Shown(Picture):
    """Keeps the pixels that the model was given, which are cheaper to read again than the frame's."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self.width, self.height = picture.width, picture.height

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        self._pixels, self._window = self._picture.rgb(size, window), window
        return self._pixels

    def pixels_under(self, box: Box) -> Array:
        return cut(self._pixels, box_within(self._window, box))


def compose(picture: Picture, mosaic: Mosaic, size: Size) -> Picture:
    if mosaic is WHOLE_FRAME:
        return picture
    if len(mosaic) == 1:
        return _Part(picture, mosaic[0].window)
    width, height = size
    canvas = np.zeros((height, width, 3), np.uint8)
    for window, (x0, y0, x1, y1) in mosaic:
        slot = canvas[round(y0 * height) : round(y1 * height), round(x0 * width) : round(x1 * width)]
        slot[:] = picture.rgb((slot.shape[1], slot.shape[0]), window)
    return RgbPicture(canvas)


def place(found: Detection, mosaic: Mosaic) -> Placed | None:
    if mosaic is WHOLE_FRAME:
        return Placed(found, WHOLE, is_cut=False)
    for window, slot in mosaic:
        if share_inside(found.box, slot) >= IN_ONE_TILE:
            left, top, right, bottom = slot
            x0, y0, x1, y1 = found.box
            gaps = x0 - left, y0 - top, right - x1, bottom - y1
            is_cut = any(gap < SEAM and 0 < edge < 1 for gap, edge in zip(gaps, window, strict=True))
            box = box_from(window, clip_box(box_within(slot, found.box)))
            return Placed(Detection(found.label, found.class_id, found.score, box), window, is_cut)
    return None
