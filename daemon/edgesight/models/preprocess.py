"""A picture into a model's input: which size and scaling the model takes, and the conversion itself."""

import functools
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from edgesight.cameras.frame import Picture, cut
from edgesight.config.schema import ChannelOrder, ModelConfig
from edgesight.models.metadata import Metadata
from edgesight.models.model import (
    IMAGENET,
    MINUS_ONE_TO_ONE,
    RAW,
    ZERO_TO_ONE,
    Description,
    Family,
    Model,
    Normalisation,
    PixelFormat,
    ScalingSource,
)
from edgesight.models.structure import UnreadableModel
from edgesight.values.geometry import LETTERBOX_GREY, WHOLE, Box, Size, box_within, fit
from edgesight.values.tensors import Array, TensorSpec

INPUT_TYPES = ("uint8", "int8", "int16", "int32", "float32")
MIN_SHARE_OF_RANGE, MIN_SHARE_OF_WIDE_RANGE = 0.45, 0.1  # that normalised pixels use of a quantised input's
USUAL_SCALINGS = {
    "-1 to 1": MINUS_ONE_TO_ONE,
    "0 to 1": ZERO_TO_ONE,
    "0 to 255": RAW,
    "ImageNet's": IMAGENET,
}
# A detector with so small an input loses objects to aliasing. For a larger one the filter costs too much.
MAX_ANTIALIASED_SIDE = 256
MIN_FILTERED_STEP = 1.5

# A larger frame is cheaper to shrink as the camera gave it than to convert and send.
MAX_GPU_RESIZE_PIXELS = 1280 * 720


class InputLayout(NamedTuple):
    """The size and axis order of a model's input."""

    size: Size
    channels: int
    channels_first: bool


def picture_layout(inputs: tuple[TensorSpec, ...]) -> InputLayout:
    """The layout of a model's input. Raises UnreadableModel unless that is one picture."""
    if len(inputs) == 1 and inputs[0].dtype in INPUT_TYPES:
        match inputs[0].shape:
            case (1, height, width, 1 | 3 as channels) if height > 1 or width > 1:
                return InputLayout((width, height), channels, False)
            case (1, 1 | 3 as channels, height, width) if height > 1:
                return InputLayout((width, height), channels, True)
            case (1, height, width) if height > 1:
                return InputLayout((width, height), 1, False)
    raise UnreadableModel("its input is not one picture of a fixed size")


def pixel_format(
    described: Description, family: Family, settings: ModelConfig, *, is_guess: bool = False
) -> tuple[PixelFormat, ScalingSource]:
    """The pixel format, and what told its scaling. The config comes first, then the file, then the family.

    With `is_guess`, the family's scaling is only the likeliest, and the first layer may overrule it.
    """
    structure, metadata = described.structure, described.metadata
    layout, spec = picture_layout(structure.inputs), structure.inputs[0]
    found, source = _normalisation(structure.quantised.get(spec.name, spec), family, metadata)
    if structure.is_vision_transformer and source == "family" and found != IMAGENET:
        found, source = IMAGENET, "guess"  # as DEIMv2's larger sizes take, unlike their family
    elif is_guess and source == "family":
        found, source = RAW if described.guess_normalisation() == RAW else found, "guess"
    # A file that isn't scaled as its family's are wasn't trained by its family's code.
    usual_order = family.channel_order if found == family.normalisation else "rgb"
    if settings.mean or settings.std:
        found, source = found or MINUS_ONE_TO_ONE, "config"
    mean, std = found or described.guess_normalisation()
    mean, std = settings.mean or mean, settings.std or std
    if layout.channels == 1:
        mean, std = (sum(mean) / len(mean),), (sum(std) / len(std),)
    # PyTorch's classifiers, which ImageNet's scaling marks, are trained and scored on the middle square.
    is_cropped = family.task == "classification" and structure.format == "onnx" and (mean, std) == IMAGENET
    resize = settings.resize or metadata.resize or ("crop" if is_cropped else family.resize)
    order = settings.channels or metadata.channel_order or usual_order
    return PixelFormat(*layout, mean, std, resize, order), source


def describe_scaling(pixels: PixelFormat) -> str:
    """Its usual name, such as "0 to 1", or else its numbers."""
    names = (name for name, usual in USUAL_SCALINGS.items() if _is_near(usual, pixels))
    mean, std = (",".join(f"{value:.5g}" for value in values) for values in (pixels.mean, pixels.std))
    return next(names, f"mean {mean}, std {std}")


def usual_formats(model: Model) -> list[PixelFormat]:
    """The model's own, and then each usual scaling that its input can hold, in both channel orders."""
    own, spec = model.pixels, model.input
    scalings = [own]
    for usual in USUAL_SCALINGS.values() if spec.scale or spec.dtype == "float32" else ():
        is_held = not spec.scale or _share_of_range(spec, usual) > MIN_SHARE_OF_WIDE_RANGE
        if is_held and len(usual.mean) <= own.channels and not _is_near(usual, own):
            scalings.append(replace(own, mean=usual.mean, std=usual.std))
    orders: list[ChannelOrder] = [own.channel_order, "bgr" if own.channel_order == "rgb" else "rgb"]
    return [replace(each, channel_order=order) for order in orders[: own.channels] for each in scalings]


def _is_near(usual: Normalisation, pixels: PixelFormat) -> bool:
    """To within one step of a byte."""
    return all(
        np.allclose(a, b, rtol=0.005, atol=0.01)
        for a, b in zip(usual, (pixels.mean, pixels.std), strict=True)
    )


def _normalisation(
    spec: TensorSpec, family: Family, metadata: Metadata
) -> tuple[Normalisation | None, ScalingSource]:
    """The scaling that the file or its family tells, if any, and which of them told it."""
    stated = Normalisation(metadata.mean, metadata.std) if metadata.mean and metadata.std else None
    if spec.dtype != "float32" and not spec.scale:
        return Normalisation((128.0,), (1.0,)) if spec.dtype == "int8" else RAW, "quantisation"
    # A quantised input was calibrated on real pictures, so its range gives the normalisation away. But
    # Ultralytics' exporter has calibrated on pictures that were scaled as for ImageNet, and never runs so.
    is_fixed = family.has_one_normalisation or metadata.ultralytics_task
    least = MIN_SHARE_OF_WIDE_RANGE if is_fixed else MIN_SHARE_OF_RANGE
    choices: dict[ScalingSource, Normalisation | None] = {"metadata": stated, "family": family.normalisation}
    for source, choice in choices.items():
        if choice and (not spec.scale or _share_of_range(spec, choice) > least):
            return choice, source
    if not spec.scale:
        return None, "guess"
    if _share_of_range(spec, IMAGENET) > 0.99:
        return IMAGENET, "quantisation"
    if spec.dtype != "uint8" and spec.zero_point == 0 and _share_of_range(spec, ZERO_TO_ONE) > least:
        return None, "guess"  # symmetric, so 0 to 1 and -1 to 1 look alike
    lowest, highest = spec.real_range
    std = 255 / (highest - lowest)
    return Normalisation((-lowest * std,), (std,)), "quantisation"


def _share_of_range(spec: TensorSpec, choice: Normalisation) -> float:
    """How much of the tensor's range the normalised pixels use; 0 if they overflow it."""
    mean, std = np.array(choice.mean), np.array(choice.std)
    darkest, brightest = float(np.min(-mean / std)), float(np.max((255 - mean) / std))
    lowest, highest = spec.real_range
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

    is_small = model.task == "detection" and max(pixels.size) <= MAX_ANTIALIASED_SIDE and not model.is_resized
    shown = rgb = _antialiased(picture, size, part) if is_small else picture.rgb(size, part)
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


def _antialiased(picture: Picture, size: Size, part: Box) -> Array:
    """Shrink with an antialiasing filter. Only the last step down has it, as it is costly."""
    width, height = picture.size_of(part)
    if width <= size[0] and height <= size[1]:
        return picture.rgb(size, part)
    from PIL import Image

    across = max(int(width / (MIN_FILTERED_STEP * size[0])), 1)
    down = max(int(height / (MIN_FILTERED_STEP * size[1])), 1)
    larger = Image.fromarray(picture.rgb((width // across, height // down), part))
    return np.asarray(larger.resize(size, Image.Resampling.BILINEAR))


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
