"""BlazeFace: for each anchor a logit, and a box and six keypoints in pixels from the anchor's centre."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgesight.models.decoders import boxes
from edgesight.models.decoders.boxes import UNTOLD, BoxLayout, Columns
from edgesight.models.decoders.movenet import to_keypoints
from edgesight.models.model import MINUS_ONE_TO_ONE, Family, Model, ModelInfo, Proposals
from edgesight.models.operators import Origin
from edgesight.values.geometry import Box, Size
from edgesight.values.results import Detection
from edgesight.values.tensors import Array

KEYPOINTS = ("right_eye", "left_eye", "nose", "mouth", "right_ear", "left_ear")
VALUES = 4 + 2 * len(KEYPOINTS)
NMS_IOU = 0.3

Grids = tuple[tuple[int, int], ...]  # the stride of each, and its anchors in a cell
GRIDS: tuple[Grids, ...] = (((8, 2), (16, 6)), ((16, 2), (32, 6)), ((4, 1),))  # short range, back, full range


@dataclass(frozen=True, kw_only=True)
class _Layout(BoxLayout):
    grids: Grids


def _recognise(info: ModelInfo) -> _Layout | None:
    """Two outputs, or two for each grid. `output_order` has the offsets, and then the scores."""
    shapes = [spec.shape for spec in info.structure.outputs]
    for grids in GRIDS:
        counts = [anchors * boxes.cell_count(info.input_size, stride) for stride, anchors in grids]
        for parts in ([sum(counts)], counts):
            wanted = [(1, rows, columns) for columns in (VALUES, 1) for rows in parts]
            if sorted(wanted) == sorted(shapes):
                return _layout(info, grids, tuple(map(shapes.index, wanted)))
    return None


def _layout(info: ModelInfo, grids: Grids, order: tuple[int, ...]) -> _Layout | None:
    offsets, scores = (Origin(info.origins[output].flat[0]) for output in (order[0], order[-1]))
    if offsets not in {Origin.LINEAR, *UNTOLD} or scores not in {Origin.LINEAR, Origin.SIGMOID, *UNTOLD}:
        return None
    logits = scores is not Origin.SIGMOID and not info.structure.outputs[order[-1]].holds_probabilities
    half = len(order) // 2
    return _Layout(
        1,
        confirmed=offsets is Origin.LINEAR,
        output_order=order,
        labels={0: "face"},
        boxes=Columns(order[0], 0, VALUES, below=order[1:half]),
        scores=Columns(order[half], 0, 1, below=order[half + 1 :]),
        logits=logits,
        nms_iou=NMS_IOU,
        grids=grids,
    )


@functools.lru_cache(maxsize=4)
def _anchors(size: Size, grids: Grids) -> Array:
    """The centre of each, in pixels."""
    cells = np.vstack([boxes.grid_cells(size, (stride,)).repeat(count, axis=0) for stride, count in grids])
    centres: Array = (cells[:, :2] + 0.5) * cells[:, 2:]
    return centres


def _points(model: Model, outputs: Sequence[Array], rows: Array) -> Array:
    """The box's centre, its size and the keypoints of each row, in fractions of the input."""
    assert isinstance(model.layout, _Layout)
    points = model.layout.boxes.read(model, outputs, rows).reshape(len(rows), VALUES // 2, 2)
    points[:, [0, *range(2, VALUES // 2)]] += _anchors(model.pixels.size, model.layout.grids)[rows, None]
    return points / model.pixels.size


def _propose(model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
    rows, scores, class_ids = boxes.best_classes(model, outputs, threshold)
    points = _points(model, outputs, rows)
    return Proposals(boxes.corners(points[:, 0], points[:, 1]), scores, class_ids, rows)


def _decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    found = model.to_detections(boxes.survivors(model, outputs, threshold), window)
    keypoints = _points(model, outputs, np.array(list(found), int))[:, 2:]
    return with_keypoints(found.values(), KEYPOINTS, keypoints, window)


def with_keypoints(
    faces: Iterable[Detection], names: Sequence[str], keypoints: Array, window: Box
) -> list[Detection]:
    """`keypoints` are in fractions of the input. They have no scores, so each gets its face's."""
    return [
        replace(face, keypoints=to_keypoints(names, points, np.full(len(points), face.score), window))
        for face, points in zip(faces, keypoints, strict=True)
    ]


BLAZEFACE = Family(
    name="blazeface",
    task="detection",
    recognise=_recognise,
    propose=_propose,
    decode=_decode,
    normalisation=MINUS_ONE_TO_ONE,
    resize="letterbox",
)
