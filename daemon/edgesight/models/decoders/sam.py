"""Segment Anything: a picture and a prompt in, the outline of one object out."""

import hashlib
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path

import cv2
import numpy as np

from edgesight.cameras.frame import Picture, RgbPicture
from edgesight.errors import InputError
from edgesight.models.decoders.segmentation import segment_from_mask
from edgesight.models.model import RAW, Family, Model, PixelFormat
from edgesight.plumbing.files import file_fingerprint
from edgesight.values.geometry import Box, Point, Size, shrunk
from edgesight.values.results import Segment
from edgesight.values.tensors import Array, TensorSpec

LABEL = "object"  # the model knows shapes, not names
MAX_MASK_SIDE = 1024
MIDDLE: Box = (0.25, 0.25, 0.75, 0.75)  # the prompt in benchmarks, and the box of the disc
DISC_SIDE, MIN_DISC_IOU = 256, 0.9

MAX_POINTS = 8
SLOTS = MAX_POINTS + 3  # with a box's two corners, and the end mark
STABILITY_MARGIN, STABLE = 0.05, 0.98


class Role(IntEnum):
    """What a point of a prompt means to the model."""

    UNUSED = -2
    END = -1
    OUTSIDE = 0
    INSIDE = 1
    TOP_LEFT = 2
    BOTTOM_RIGHT = 3


def check_prompt(points: Sequence[Point], box: Box | None) -> None:
    """Raises InputError unless the points and the box are usable."""
    if not (points or box):
        raise InputError("say what to outline, with a point or a box")
    if len(points) > MAX_POINTS:
        raise InputError(f"{len(points)} points are more than the limit of {MAX_POINTS}")
    for mark in [*points, box] if box else points:
        if not all(0 <= value <= 1 for value in mark):
            raise InputError(
                f"{','.join(f'{value:g}' for value in mark)} is outside the picture: coordinates are "
                "fractions of its width and height from 0 to 1, not pixels, so its middle is 0.5,0.5"
            )
    if box and not (box[0] < box[2] and box[1] < box[3]):
        raise InputError("a box is X0,Y0,X1,Y1: its top left corner, then its bottom right")


def encode_prompt(
    points: Sequence[Point], box: Box | None, outside: Sequence[Point] = ()
) -> tuple[Array, Array]:
    """The `points` and `roles` tensors, from fractions of the picture."""
    check_prompt([*points, *outside], box)
    marks = [(*point, Role.INSIDE) for point in points] + [(*point, Role.OUTSIDE) for point in outside]
    if box:
        marks += [(*box[:2], Role.TOP_LEFT), (*box[2:], Role.BOTTOM_RIGHT)]
    marks += [(0.0, 0.0, Role.END)] + [(0.0, 0.0, Role.UNUSED)] * (SLOTS - len(marks) - 1)
    table = np.array([marks], np.float32)
    return table[..., :2].copy(), table[..., 2:].copy()


def is_ambiguous(points: Sequence[Point], box: Box | None) -> bool:
    """A lone point could mean the whole of an object, a part or a detail."""
    return len(points) == 1 and box is None


def encode_picture(model: Model, picture: Picture) -> Array:
    """Pillow smooths as it shrinks, as in SAM's training. Beside the model, that costs nothing."""
    from PIL import Image

    resized = Image.fromarray(picture.rgb()).resize(model.pixels.size, Image.Resampling.BILINEAR)
    return np.asarray(resized, np.float32)[None]


def outline(outputs: Sequence[Array], picture: Size, *, ambiguous: bool = False) -> tuple[Segment, ...]:
    """The prompt's segment, if there is one. A lone point is `ambiguous`."""
    mask = choose_mask(outputs, shrunk(picture, MAX_MASK_SIDE), ambiguous)
    return (segment_from_mask(mask, LABEL, 0),) if mask.any() else ()


def disc_picture() -> Picture:
    """A plain disc for a GPU to outline, since one that runs out of memory can give zeros and no error."""
    return RgbPicture(np.dstack([_disc() * 220] * 3))


def outlines_the_disc(outputs: Sequence[Array]) -> bool:
    """Whether these are the right outputs for `disc_picture`."""
    found, disc = choose_mask(outputs, (DISC_SIDE, DISC_SIDE), ambiguous=False), _disc()
    return bool((found & disc).sum() >= MIN_DISC_IOU * (found | disc).sum())


def describe(path: Path, side: int) -> Model:
    """The model in a file that was built from a checkpoint. It is too large for a copy in memory."""
    return Model(
        path=path,
        digest=hashlib.sha256(ascii(file_fingerprint(path)).encode()).hexdigest(),
        input=TensorSpec("picture", (1, side, side, 3), "float32"),
        pixels=PixelFormat((side, side), 3, False, *RAW, "stretch"),
        family=SAM,
        labels={0: LABEL},
        promptable=True,
    )


def choose_mask(outputs: Sequence[Array], size: Size, ambiguous: bool) -> Array:
    """Mask 0 answers a clear prompt. The others are the whole, a part and a detail, for a lone point."""
    masks, scores, _ = outputs
    first = masks[0, ..., 0]
    stable = (first > STABILITY_MARGIN).sum() >= STABLE * (first > -STABILITY_MARGIN).sum()
    logits = first if stable and not ambiguous else masks[0, ..., 1 + scores[0, 1:].argmax()]
    return cv2.resize(logits, size) > 0


def _disc() -> Array:
    middle = DISC_SIDE // 2
    return cv2.circle(np.zeros((DISC_SIDE,) * 2, np.uint8), (middle, middle), middle // 2, 1, cv2.FILLED)


SAM = Family(
    name="sam",
    task="segmentation",
    encode=lambda model, picture: [encode_picture(model, picture), *encode_prompt((), MIDDLE)],
    decode=lambda model, outputs, _window, _threshold: outline(outputs, model.pixels.size),
)
