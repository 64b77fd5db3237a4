"""A detector at several input sizes: which to make, which to use, and how to check them."""

import io
import json
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from edgesight.cameras.frame import Picture, RgbPicture
from edgesight.models.archive import open_zip
from edgesight.models.model import Model, PixelFormat
from edgesight.models.preprocess import ModelInput, picture_layout, preprocess
from edgesight.values.geometry import LETTERBOX_GREY, Size, box_from, fit
from edgesight.values.tensors import SIZES_FILE

STRIDE = 32  # of the coarsest grid of most detectors
# For one object and for a few, and then those in between, as a model may keep only the first ones
CROP_SIZES = ((128, 128), (256, 256), (224, 128), (96, 128), (192, 192), (320, 128), (416, 128), (320, 256))
FRAME_SHAPES = (16 / 9, 4 / 3, 9 / 16)


def sizes_to_make(model: Model) -> list[Size]:
    """Inputs smaller than its own, for a few crops and for whole frames, the most useful first."""
    if model.task != "detection" or not (model.family.takes_crops and model.family.takes_sizes):
        return []
    own = model.pixels.size
    frames = (_fitted(model.pixels, (round(1000 * shape), 1000)) for shape in FRAME_SHAPES)
    rounded = [(-(-width // STRIDE) * STRIDE, -(-height // STRIDE) * STRIDE) for width, height in frames]
    sizes = dict.fromkeys((rounded[0], *CROP_SIZES[:2], rounded[1], *CROP_SIZES[2:], *rounded))
    return [size for size in sizes if size != own and holds(own, size)]


def read_resized(model: Model, content: bytes) -> tuple[Model, ...]:
    """The model at each further size that a rewritten copy of it takes."""
    if (
        not zipfile.is_zipfile(io.BytesIO(content))
        or SIZES_FILE not in (files := open_zip(content)).namelist()
    ):
        return ()
    return tuple(_with_shapes(model, *shapes) for shapes in json.loads(files.read(SIZES_FILE)))


def common_part(model: Model, size: Size) -> Model:
    """The model with the largest input that both its own and one of `size` hold, for `preprocess_like`."""
    width, height = map(min, model.pixels.size, size)
    return at_size(model, (width, height))


def at_size(model: Model, size: Size) -> Model:
    """The model with an input of another size. Its outputs are still described as at its own."""
    width, height = size
    shape, top = list(model.input.shape), 2 if model.pixels.channels_first else 1
    shape[top : top + 2] = height, width
    return _with_shapes(model, shape)


def _with_shapes(model: Model, shape: Sequence[int], *output_shapes: Sequence[int]) -> Model:
    spec = replace(model.input, shape=tuple(shape))
    outputs = tuple(
        replace(one, shape=tuple(new)) for one, new in zip(model.outputs, output_shapes, strict=False)
    )
    pixels = replace(model.pixels, size=picture_layout((spec,)).size)
    return replace(model, input=spec, outputs=outputs or model.outputs, pixels=pixels, is_resized=True)


def by_area(sizes: Iterable[Size]) -> list[Size]:
    """Smallest first, which is cheapest first."""
    return sorted(sizes, key=lambda size: (size[0] * size[1], size))


def holds(outer: Size, inner: Size) -> bool:
    """Whether `inner` is no wider and no taller."""
    return inner[0] <= outer[0] and inner[1] <= outer[1]


def size_for_picture(pixels: PixelFormat, sizes: Iterable[Size], picture: Picture) -> Size:
    """The first of `sizes` that shows the picture as large as the model's own input does."""
    needed = _fitted(pixels, (picture.width, picture.height))
    return next((size for size in sizes if holds(size, needed)), pixels.size)


def preprocess_like(model: Model, other: Model, picture: Picture) -> ModelInput:
    """An input for `model` that shows the picture at the scale at which `other` sees it.

    A resized model's input is padded out to the original's, so that the two can be compared.
    """
    if not other.is_resized:
        return preprocess(model, picture)
    given = preprocess(other, picture)
    grey = RgbPicture(np.full((1, 1, 3), LETTERBOX_GREY, np.uint8))
    padded = preprocess(model, grey).tensors[0].copy()
    padded[tuple(map(slice, given.tensors[0].shape))] = given.tensors[0]
    across, down = (ours / theirs for ours, theirs in zip(model.pixels.size, other.pixels.size, strict=True))
    return given._replace(tensors=[padded], window=box_from(given.window, (0, 0, across, down)))


def _fitted(pixels: PixelFormat, picture: Size) -> Size:
    return fit(pixels.resize, picture, pixels.size).size
