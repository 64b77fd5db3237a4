"""A folder of pictures for each class, and the altered copies that make a few go further."""

import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edgesight import limits
from edgesight.cameras.sources.files import list_pictures
from edgesight.config.taught import class_name_fault, class_name_of
from edgesight.errors import InputError
from edgesight.values.tensors import Array

MAX_SHIFT = 0.08  # of a side; zoom likewise
DARK_LEVEL, GREY_SPREAD = 50, 4  # of 255
THUMBNAIL_SIDE, COPY_DIFFERENCE = 32, 2.0  # root mean square, of 255
NOISE_SPREAD = 74  # the standard deviation of random bytes
VARIANTS = 8  # the picture, and its copies


def list_classes(folder: Path) -> dict[str, list[Path]]:
    """Each class's pictures, by its label. Raises InputError."""
    try:
        named = ((path, class_name_of(path.name)) for path in sorted(folder.iterdir()) if path.is_dir())
        folders = [(path, label) for path, label in named if label is not None]
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    if len(folders) < 2:
        found = f"only {folders[0][0].name}" if folders else "none"
        raise InputError(f"{folder}: it needs a folder for each of two or more classes, and has {found}")
    if len(folders) > limits.TAUGHT_CLASSES:
        raise InputError(f"{folder}: more than the limit of {limits.TAUGHT_CLASSES} classes")
    classes: dict[str, list[Path]] = {}
    for path, label in folders:
        if cause := class_name_fault(label, classes):
            raise InputError(f"{path if path.name.isprintable() else repr(str(path))}: {cause}")
        classes[label] = list_pictures(path)
    if sum(map(len, classes.values())) > limits.TAUGHT_PICTURES:
        raise InputError(f"{folder}: more than the limit of {limits.TAUGHT_PICTURES:,} pictures")
    return classes


def variants(rgb: Array, random: np.random.Generator) -> Iterator[Array]:
    """The picture; then shifted copies: dim, dark and noisy, bright, grey, dark grey, and blurred."""
    grey = cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    yield rgb
    for pixels, gain, noise, grain in (
        (rgb, 0.6, 2, 1.0),
        (rgb, 0.25, 4, 1.3),
        (rgb, 0.3, 3, 2.7),  # a small box is enlarged, and its noise with it
        (rgb, 1.4, 0, 1.0),
        (grey, 1.0, 0, 1.0),
        (grey, 0.4, 3, 1.6),
        (cv2.GaussianBlur(rgb, (0, 0), 1.5), 1.0, 0, 1.0),
    ):
        moved = _shifted(pixels, random)
        speckles = _noise(moved, grain, random) if noise else moved
        yield cv2.addWeighted(moved, gain, speckles, noise / NOISE_SPREAD, -127.5 * noise / NOISE_SPREAD)


def _noise(like: Array, grain: float, random: np.random.Generator) -> Array:
    height, width = like.shape[:2]
    shape = math.ceil(height / grain), math.ceil(width / grain), 3
    return cv2.resize(np.frombuffer(random.bytes(math.prod(shape)), np.uint8).reshape(shape), (width, height))


def _shifted(rgb: Array, random: np.random.Generator) -> Array:
    height, width = rgb.shape[:2]
    zoom, x, y = random.uniform(-MAX_SHIFT, MAX_SHIFT, 3)
    matrix = np.array([[1 + zoom, 0, (x - zoom / 2) * width], [0, 1 + zoom, (y - zoom / 2) * height]])
    return cv2.warpAffine(rgb, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


def thumbnail(rgb: Array) -> Array:
    """Enough of a picture to know its copies by, and whether it was taken at night."""
    return cv2.resize(rgb, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)


def is_night(small: Array) -> bool:
    """Dark, or grey as under infrared light."""
    return bool(small.mean() < DARK_LEVEL or np.ptp(small, axis=2).mean() < GREY_SPREAD)


def group_copies(thumbnails: list[Array]) -> Array:
    """A number for each picture, the same for those that differ only as saving or resizing makes them."""
    rows = np.array(thumbnails, np.float32).reshape(len(thumbnails), -1)
    rows -= rows.mean(axis=0)
    squares = np.einsum("ij,ij->i", rows, rows)
    distances = squares[:, None] + squares - 2 * rows @ rows.T
    groups = np.arange(len(rows))
    for number, is_near in enumerate(distances < COPY_DIFFERENCE**2 * rows.shape[1]):
        groups[np.isin(groups, groups[is_near])] = groups[number]
    return groups
