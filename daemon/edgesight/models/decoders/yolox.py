"""YOLOX: a row for each cell of its grids, with a box that is usually still relative to that cell."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgesight.models.decoders import boxes
from edgesight.models.decoders.boxes import UNTOLD, BoxLayout
from edgesight.models.model import RAW, Family, Model, ModelInfo, Proposals
from edgesight.models.operators import Origin
from edgesight.values.tensors import Array


@dataclass(frozen=True, kw_only=True)
class _Layout(BoxLayout):
    strides: tuple[int, ...] | None  # None: the graph has turned the boxes into pixels


def _recognise(info: ModelInfo) -> _Layout | None:
    if len(info.shape) != 2 or info.metadata.ultralytics_task:
        return None
    rows, columns = boxes.table(info, 0, transposed=not boxes.grid_strides(info.input_size, info.shape[0]))
    if columns.count < 6 or not (strides := boxes.grid_strides(info.input_size, rows)):
        return None
    box, scores = columns.part(0, 4), columns.part(5)
    box_origins, score_origins = set(box.origins(info)), set(columns.part(4).origins(info))
    is_decoded = Origin.EXPONENTIAL in box_origins
    confirmed = score_origins == {Origin.SIGMOID} and (is_decoded or box_origins == {Origin.LINEAR})
    if not (confirmed or (score_origins <= UNTOLD and box_origins <= UNTOLD)):
        return None
    return _Layout(
        scores.count,
        sure=confirmed or not columns.transposed,
        confirmed=confirmed,
        boxes=box,
        objectness=columns.part(4, 5),
        scores=scores,
        strides=None if is_decoded else strides,
        fault=boxes.coarse_scores(info, scores),
    )


def _propose(model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
    layout = model.layout
    assert isinstance(layout, _Layout)
    rows, scores, class_ids = boxes.best_classes(model, outputs, threshold)
    found = layout.boxes.read(model, outputs, rows)
    if layout.strides:
        return Proposals(boxes.from_cells(model, found, layout.strides, rows), scores, class_ids, rows)
    found = boxes.as_fractions(model, found)
    return Proposals(boxes.corners(found[:, :2], found[:, 2:]), scores, class_ids, rows)


YOLOX = Family(
    name="yolox",
    task="detection",
    recognise=_recognise,
    propose=_propose,
    decode=boxes.decode,
    normalisation=RAW,
    channel_order="bgr",
    resize="pad",
)
