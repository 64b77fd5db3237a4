"""A picture into a model's input: which size and scaling the model takes, and the conversion itself."""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from edgesight.cameras.frame import Picture, cut
from edgesight.config.schema import ModelConfig
from edgesight.geometry import LETTERBOX_GREY, WHOLE, Box, Size, box_within, fit
from edgesight.models.metadata import Metadata
from edgesight.models.model import (
    IMAGENET,
    MINUS_ONE_TO_ONE,
    RAW,
    ZERO_TO_ONE,
    Family,
    Model,
    Normalisation,
    PixelFormat,
)
from edgesight.models.structure import UnreadableModel
from edgesight.tensors import Array, TensorSpec

INPUT_TYPES = ("uint8", "int8", "int16", "int32", "float32")


# A larger frame is cheaper to shrink as the camera gave it than to convert and send.
MAX_GPU_RESIZE_PIXELS = 1280 * 720


class InputLayout(NamedTuple):
    """The size and axis order of a model's input."""

    size: Size
    channels: int
    channels_first: bool


def picture_layout(inputs: tuple[TensorSpec, ...]) -> InputLayout:
    """Raises UnreadableModel unless the input is one picture."""
    if len(inputs) == 1 and inputs[0].dtype in INPUT_TYPES:
        match inputs[0].shape:
            case (1, height, width, 1 | 3 as channels) if height > 1 or width > 1:
                return InputLayout((width, height), channels, False)
            case (1, 1 | 3 as channels, height, width) if height > 1:
                return InputLayout((width, height), channels, True)
            case (1, height, width) if height > 1:
                return InputLayout((width, height), 1, False)
    raise UnreadableModel("its input is not one picture of a fixed size")


def pixel_format(spec: TensorSpec, family: Family, metadata: Metadata, settings: ModelConfig) -> PixelFormat:
    """Each part comes from the config, else the file, else the family."""
    layout = picture_layout((spec,))
    mean, std = normalisation(spec, family, metadata) or MINUS_ONE_TO_ONE
    mean, std = settings.mean or mean, settings.std or std
    if layout.channels == 1:
        mean, std = (sum(mean) / len(mean),), (sum(std) / len(std),)
    resize = settings.resize or metadata.resize or family.resize
    return PixelFormat(*layout, mean, std, resize, family.channel_order)


def normalisation(spec: TensorSpec, family: Family, metadata: Metadata) -> Normalisation | None:
    """None where the file doesn't tell."""
    stated = Normalisation(metadata.mean, metadata.std) if metadata.mean and metadata.std else None
    if spec.dtype == "float32":
        return stated or family.normalisation
    if not spec.scale:
        return Normalisation((128.0,), (1.0,)) if spec.dtype == "int8" else RAW
    # A quantised input was calibrated on real pictures, so its range gives the normalisation away.
    for choice in (stated, family.normalisation):
        if choice and _share_of_range(spec, choice) > 0.45:
            return choice
    if _share_of_range(spec, IMAGENET) > 0.99:
        return IMAGENET
    if spec.dtype != "uint8" and _share_of_range(spec, ZERO_TO_ONE) > 0.45 and spec.zero_point == 0:
        return None  # symmetric, so 0 to 1 and -1 to 1 look alike
    lowest, highest = _real_range(spec)
    std = 255 / (highest - lowest)
    return Normalisation((-lowest * std,), (std,))


def _real_range(spec: TensorSpec) -> tuple[float, float]:
    stored = np.iinfo(spec.dtype)
    return (stored.min - spec.zero_point) * spec.scale, (stored.max - spec.zero_point) * spec.scale


def _share_of_range(spec: TensorSpec, choice: Normalisation) -> float:
    """How much of the tensor's range the normalised pixels use; 0 if they overflow it."""
    mean, std = np.array(choice.mean), np.array(choice.std)
    darkest, brightest = float(np.min(-mean / std)), float(np.max((255 - mean) / std))
    lowest, highest = _real_range(spec)
    slack = 0.02 * (highest - lowest)
    if darkest < lowest - slack or brightest > highest + slack:
        return 0.0
    return (brightest - darkest) / (highest - lowest)


class ModelInput(NamedTuple):
    """A picture as a model takes it."""

    tensors: list[Array]
    window: Box  # what the whole tensor covers, in fractions of the picture
    rgb: Array  # the part of the picture in it, before any padding or scaling
    rgb_window: Box

    def pixels_under(self, box: Box) -> Array:
        """What the model saw of a box on the picture, which is cheaper to read than the frame."""
        return cut(self.rgb, box_within(self.rgb_window, box))


def preprocess(model: Model, picture: Picture) -> ModelInput:
    """Shrink first, and then one table look-up for each byte. A GPU gets a small frame as it is."""
    if model.family.encode:
        tensors = model.family.encode(model, picture)
        return ModelInput(tensors, WHOLE, tensors[0][0], WHOLE)
    pixels = model.pixels
    part, size, margins, window = fit(pixels.resize, (picture.width, picture.height), pixels.size)
    if model.takes_frames and picture.width * picture.height <= MAX_GPU_RESIZE_PIXELS:
        rgb = picture.rgb(None, part)
        return ModelInput([rgb[None]], window, rgb, part)

    shown = rgb = picture.rgb(size, part)
    if any(margins):
        shown = cv2.copyMakeBorder(rgb, *margins, cv2.BORDER_CONSTANT, value=(LETTERBOX_GREY,) * 3)
    if pixels.channels == 1:
        shown = cv2.cvtColor(shown, cv2.COLOR_RGB2GRAY)
    elif pixels.channel_order == "bgr":
        shown = cv2.cvtColor(shown, cv2.COLOR_RGB2BGR)
    if (table := _table(model.input, pixels)) is not None:
        shown = cv2.LUT(shown, table)
    if pixels.channels_first and pixels.channels == 3:
        shown = shown.transpose(2, 0, 1)
    return ModelInput([shown.reshape(model.input.shape)], window, rgb, part)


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
