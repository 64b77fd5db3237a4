"""A picture into a model's input tensor: shrink first, then one table look-up for each byte."""

import functools

import cv2
import numpy as np

from edgesight.cameras.frame import Picture
from edgesight.geometry import Box
from edgesight.models.model import Model, PixelFormat
from edgesight.tensors import Array, TensorSpec
from edgesight.vision.fitting import LETTERBOX_GREY, fit


def fill_input(model: Model, picture: Picture, out: Array) -> Box:
    """Write the tensor into `out`, and return the window of the picture that it covers."""
    pixels = model.pixels
    part, size, margins, window = fit(pixels.resize, (picture.width, picture.height), pixels.size)
    rgb = picture.rgb(size, part)
    if any(margins):
        rgb = cv2.copyMakeBorder(rgb, *margins, cv2.BORDER_CONSTANT, value=(LETTERBOX_GREY,) * 3)
    shown = rgb if pixels.channels == 3 else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    table = _table(model.input, pixels)
    if pixels.channels_first and pixels.channels == 3:
        out[0] = (shown if table is None else cv2.LUT(shown, table)).transpose(2, 0, 1)
    elif table is None:
        out.reshape(shown.shape)[...] = shown
    else:
        cv2.LUT(shown, table, dst=out.reshape(shown.shape))
    return window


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
