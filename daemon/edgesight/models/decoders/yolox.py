"""YOLOX: a row for each cell of its grids, with a box that is still relative to that cell."""

import functools
from collections.abc import Sequence

import numpy as np

from edgesight.geometry import Box, Size
from edgesight.models.decoders.yolo import STRIDES, from_centres
from edgesight.models.model import RAW, Family, Model, ModelInfo, OutputLayout
from edgesight.results import Detection
from edgesight.tensors import Array


def _recognise(info: ModelInfo) -> OutputLayout | None:
    if len(info.shape) != 2 or info.shape[1] < 6 or _cells(info.input_size, info.shape[0]) is None:
        return None
    return OutputLayout(info.shape[1] - 5)


@functools.lru_cache(maxsize=8)
def _cells(size: Size, count: int) -> Array | None:
    """The column, row and stride of each cell, if some grids have `count` in all."""
    for strides in STRIDES:
        shapes = [(-(-size[1] // stride), -(-size[0] // stride), stride) for stride in strides]
        if sum(rows * columns for rows, columns, _ in shapes) == count:
            cells = [(x, y, stride) for *shape, stride in shapes for y, x in np.ndindex(*shape)]
            return np.array(cells, np.float32)
    return None


def _decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    """A row is the centre's offset and the size's logarithm, in cells; objectness; and class scores."""
    spec, stored = model.outputs[0], outputs[0][0]
    passing = np.flatnonzero(stored[:, 4] >= spec.stored_level(threshold))
    cells = _cells(model.pixels.size, len(stored))
    assert cells is not None
    rows, cells = spec.dequantise(stored[passing]), cells[passing]
    pixels = np.hstack([rows[:, :2] + cells[:, :2], np.exp(rows[:, 2:4])]) * cells[:, 2:]
    scores = rows[:, 5:] * rows[:, 4:5]
    boxes = pixels / (model.pixels.size * 2)
    return from_centres(model, boxes, scores.max(axis=1), scores.argmax(axis=1), window, threshold)


YOLOX = Family(
    name="yolox",
    task="detection",
    recognise=_recognise,
    decode=_decode,
    normalisation=RAW,
    channel_order="bgr",
    resize="pad",
)
