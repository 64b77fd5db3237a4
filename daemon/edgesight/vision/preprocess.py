"""A picture into a model's input tensor: shrink first, then one table look-up for each byte."""

import functools

import cv2
import numpy as np

from edgesight.cameras.frame import Picture
from edgesight.geometry import WHOLE, Box, Size
from edgesight.models.model import Model, PixelFormat
from edgesight.tensors import Array, TensorSpec

LETTERBOX_GREY = (114, 114, 114)  # what YOLO models are trained with


def fill_input(model: Model, picture: Picture, out: Array) -> Box:
    """Write the tensor into `out`, and return the window of the picture that it covers."""
    pixels = model.pixels
    rgb, window = RESIZERS[pixels.resize](picture, pixels.size)
    shown = rgb if pixels.channels == 3 else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    table = _table(model.input, pixels)
    if pixels.channels_first and pixels.channels == 3:
        out[0] = (shown if table is None else cv2.LUT(shown, table)).transpose(2, 0, 1)
    elif table is None:
        out.reshape(shown.shape)[...] = shown
    else:
        cv2.LUT(shown, table, dst=out.reshape(shown.shape))
    return window


def _stretch(picture: Picture, size: Size) -> tuple[Array, Box]:
    return picture.rgb(size), WHOLE


def _crop(picture: Picture, size: Size) -> tuple[Array, Box]:
    zoom = max(size[0] / picture.width, size[1] / picture.height)
    margin_x, margin_y = (1 - size[0] / zoom / picture.width) / 2, (1 - size[1] / zoom / picture.height) / 2
    window = (margin_x, margin_y, 1 - margin_x, 1 - margin_y)
    return picture.rgb(size, window), window


def _letterbox(picture: Picture, size: Size) -> tuple[Array, Box]:
    zoom = min(size[0] / picture.width, size[1] / picture.height)
    width, height = max(round(picture.width * zoom), 1), max(round(picture.height * zoom), 1)
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    right, bottom = size[0] - width - left, size[1] - height - top
    padded = cv2.copyMakeBorder(
        picture.rgb((width, height)), top, bottom, left, right, cv2.BORDER_CONSTANT, value=LETTERBOX_GREY
    )
    return padded, (-left / width, -top / height, 1 + right / width, 1 + bottom / height)


RESIZERS = {"stretch": _stretch, "crop": _crop, "letterbox": _letterbox}


@functools.lru_cache(maxsize=32)
def _table(spec: TensorSpec, pixels: PixelFormat) -> Array | None:
    """The stored value for each byte of each channel, or None where the bytes can go in as they are."""
    levels = np.arange(256.0).reshape(256, 1, 1)
    stored = (levels - np.array(pixels.mean)) / np.array(pixels.std)
    if spec.scale:
        stored = stored / spec.scale + spec.zero_point
    if spec.dtype != "float32":
        stored = stored.round().clip(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    if spec.dtype == "uint8" and np.abs(stored - levels).max() <= 1:
        return None
    table: Array = stored.astype(spec.dtype)
    return table
