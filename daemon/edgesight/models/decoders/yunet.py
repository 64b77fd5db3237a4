"""YuNet: for each cell two scores, and a face's box and five keypoints in cells from that cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgesight.models.decoders import boxes
from edgesight.models.decoders.blazeface import NMS_IOU, with_keypoints
from edgesight.models.decoders.boxes import UNTOLD, BoxLayout
from edgesight.models.decoders.grids import read_grids
from edgesight.models.model import RAW, Family, Model, ModelInfo, Proposals
from edgesight.models.operators import Origin
from edgesight.values.geometry import Box
from edgesight.values.results import Detection
from edgesight.values.tensors import Array

KEYPOINTS = ("right_eye", "left_eye", "nose", "right_mouth", "left_mouth")


@dataclass(frozen=True, kw_only=True)
class _Layout(BoxLayout):
    strides: tuple[int, ...]


def _recognise(info: ModelInfo) -> _Layout | None:
    grids = read_grids(info)
    if not grids or [table.count for table in grids.tables] != [1, 1, 4, 2 * len(KEYPOINTS)]:
        return None
    # The two scores are multiplied, so it doesn't matter which is which.
    scores, objectness, box, keypoints = grids.tables
    origins = {*scores.origins(info), *objectness.origins(info)}
    if not origins <= {Origin.SIGMOID, *UNTOLD}:
        return None
    return _Layout(
        1,
        confirmed=origins == {Origin.SIGMOID},
        labels={0: "face"},
        output_order=tuple(output for table in grids.tables for output in table.outputs),
        boxes=box,
        scores=scores,
        objectness=objectness,
        extras=keypoints,
        nms_iou=NMS_IOU,
        strides=grids.strides,
    )


def _propose(model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
    """A face's score is the product of its two, as in training. OpenCV reports the square root of that."""
    layout = model.layout
    assert isinstance(layout, _Layout)
    rows, scores, class_ids = boxes.best_classes(model, outputs, threshold)
    found = boxes.from_cells(model, layout.boxes.read(model, outputs, rows), layout.strides, rows)
    return Proposals(found, scores, class_ids, rows)


def _decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    layout, size = model.layout, model.pixels.size
    assert isinstance(layout, _Layout) and layout.extras
    found = model.to_detections(boxes.survivors(model, outputs, threshold), window)
    rows = np.array(list(found), int)
    offsets = layout.extras.read(model, outputs, rows).reshape(len(rows), len(KEYPOINTS), 2)
    cells = boxes.grid_cells(size, layout.strides)[rows, None]
    return with_keypoints(
        found.values(), KEYPOINTS, (offsets + cells[..., :2]) * cells[..., 2:] / size, window
    )


YUNET = Family(
    name="yunet",
    task="detection",
    recognise=_recognise,
    propose=_propose,
    decode=_decode,
    normalisation=RAW,
    channel_order="bgr",
    resize="pad",
)
