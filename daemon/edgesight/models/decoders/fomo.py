"""Edge Impulse's FOMO: class probabilities on a coarse grid, where neighbouring cells are one object."""

from collections.abc import Sequence

import cv2
import numpy as np

from edgesight.models.decoders import boxes
from edgesight.models.decoders.segmentation import is_map
from edgesight.models.model import ZERO_TO_ONE, Family, Model, ModelInfo, OutputLayout, Proposals
from edgesight.models.operators import Origin
from edgesight.values.geometry import Box
from edgesight.values.results import Detection
from edgesight.values.tensors import Array

STRIDE = 8


def _recognise(info: ModelInfo) -> OutputLayout | None:
    if len(info.shape) != 3 or info.shape[2] < 2 or not is_map(info, *info.shape[:2]):
        return None
    origin = Origin(info.origins[0].flat[0])
    is_softmax = origin is Origin.SOFTMAX
    if not (is_softmax or origin in boxes.UNTOLD):
        return None
    is_compiled = origin is Origin.UNKNOWN and info.structure.outputs[0].holds_probabilities
    width, height = info.input_size
    sure = (is_softmax or is_compiled) and info.shape[:2] == (-(-height // STRIDE), -(-width // STRIDE))
    return OutputLayout(info.shape[2], sure, confirmed=is_softmax, has_background=True)


def _propose(model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
    """A box for each cell."""
    cells = model.outputs[0].dequantise(outputs[0][0])
    height, width, _ = cells.shape
    by_class = cells.reshape(height * width, -1)[:, 1:]
    rows = np.flatnonzero(by_class.max(axis=1) >= threshold)
    found = (np.c_[rows % width, rows // width, rows % width + 1, rows // width + 1]) / (
        width,
        height,
        width,
        height,
    )
    return Proposals(found, by_class[rows].max(axis=1), by_class[rows].argmax(axis=1) + 1, rows)


def _decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    cells, grid = _propose(model, outputs, threshold), model.outputs[0].shape[1:3]
    cells = cells.only(cells.scores > 0)
    objects = []
    for class_id in np.unique(cells.class_ids).tolist():
        own, mask = cells.only(cells.class_ids == class_id), np.zeros(grid, np.uint8)
        mask.flat[own.rows] = 1
        count, groups = cv2.connectedComponents(mask)
        for group in range(1, count):
            one = own.only(groups.flat[own.rows] == group)
            objects.append([*_box_of(one), one.scores.max(), class_id])
    table = np.reshape(objects, (-1, 6))
    found = Proposals(table[:, :4], table[:, 4], table[:, 5], np.arange(len(table)))
    return list(model.to_detections(found, window).values())


def _box_of(cells: Proposals) -> Array:
    """The size of the cells, around their centre weighted by score, which moves by less than a cell."""
    centre = np.average((cells.boxes[:, :2] + cells.boxes[:, 2:]) / 2, 0, cells.scores)
    size = cells.boxes[:, 2:].max(axis=0) - cells.boxes[:, :2].min(axis=0)
    return boxes.corners(centre, size)


FOMO = Family(
    name="fomo",
    task="detection",
    recognise=_recognise,
    propose=_propose,
    decode=_decode,
    normalisation=ZERO_TO_ONE,
    takes_crops=False,
)
