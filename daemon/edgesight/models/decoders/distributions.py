"""Heads that give each side of a box as a distribution over distances from its cell.

They are NanoDet's, PicoDet's, and YOLO's from v8 on where it was cut short for an NPU or a Coral.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edgesight.models.decoders import boxes, yolo
from edgesight.models.decoders.boxes import COCO_CLASSES, UNTOLD, BoxLayout, Columns
from edgesight.models.decoders.grids import Grids, read_grids
from edgesight.models.model import IMAGENET, Family, Model, ModelInfo, Normalisation, Proposals
from edgesight.models.operators import SELECTION, Origin
from edgesight.values.tensors import Array

YOLO_BINS, NANODET_BINS = 16, 8  # for each side, a stride apart
POSE_VALUES = 51
IMAGENET_BGR = Normalisation(IMAGENET.mean[::-1], IMAGENET.std[::-1])
FOUR_GRIDS = (8, 16, 32, 64)  # NanoDet-Plus's and PicoDet's. The first NanoDet has three
MAY_BE_PLUS = (
    "it is read as the first NanoDet, which has three grids; if it is NanoDet-Plus, its boxes are half a "
    'cell out until you set decoder = "nanodet_plus"'
)


@dataclass(frozen=True, kw_only=True)
class _Layout(BoxLayout):
    strides: tuple[int, ...]
    centre: float  # where in its cell a box is measured from, in cells


def _head(info: ModelInfo, bins: int, centre: float = 0.5) -> _Layout | None:
    if info.metadata.ultralytics_task not in (None, "detect") or not (grids := read_grids(info)):
        return None
    readings = [pair for pair in _readings(info, grids, bins) if _is_possible(info, *pair)]
    if len(readings) != 1:  # with as many classes as bins, only a sigmoid tells which is which
        return None
    ((sides, scores),) = readings
    origins = set(scores.origins(info))
    is_linear, is_sigmoid = set(sides.origins(info)) == {Origin.LINEAR}, origins == {Origin.SIGMOID}
    is_named = scores.count == info.label_count
    if sides.output == scores.output:  # any head's columns could be split so
        sure = is_named or (is_linear and is_sigmoid) or scores.count == COCO_CLASSES
        sure = sure and (is_linear or grids.is_apart or is_named)
    else:  # the other output could be boxes, or keypoints, or the bins of another family
        is_doubtful = scores.count in (4, 4 * YOLO_BINS, 4 * NANODET_BINS, POSE_VALUES)
        sure = is_named or is_sigmoid or not is_doubtful or (scores.count == 4 and is_linear)
    return _Layout(
        scores.count,
        sure=sure,
        confirmed=is_linear and (is_sigmoid or is_named),
        output_order=tuple(dict.fromkeys(sides.outputs + scores.outputs)),
        boxes=sides,
        scores=scores,
        logits=False if is_sigmoid else True if origins == {Origin.LINEAR} else None,
        fault=boxes.coarse_scores(info, scores) if is_sigmoid else None,
        strides=grids.strides,
        centre=centre,
    )


def _readings(info: ModelInfo, grids: Grids, bins: int) -> list[tuple[Columns, Columns]]:
    """Each way to take the bins and the scores from these tables, by their widths."""
    tables, values = grids.tables, 4 * bins
    if len(tables) == 1:
        (whole,) = tables
        if whole.count <= values:
            return []
        if bins == YOLO_BINS:
            return [(whole.part(0, values), whole.part(values))]
        return [(whole.part(whole.count - values), whole.part(0, whole.count - values))]
    if len(tables) == 3:
        spare = [table for table in tables if _sums_up_scores(info, table)]
        tables = [table for table in tables if table not in spare[:1]]
    if len(tables) != 2:
        return []
    return [(sides, scores) for sides, scores in (tables, tables[::-1]) if sides.count == values]


def _sums_up_scores(info: ModelInfo, table: Columns) -> bool:
    """Rockchip adds each cell's sum of scores, and Frigate its best. A layer's own output is neither."""
    is_layer_s = table.origins(info)[0] in (Origin.LINEAR, Origin.SIGMOID)
    return table.count == 1 and (not is_layer_s or info.last_ops[table.output] == SELECTION)


def _is_possible(info: ModelInfo, sides: Columns, scores: Columns) -> bool:
    spec, origins = info.structure.outputs[sides.output], set(scores.origins(info))
    has_no_negatives = bool(spec.scale) and spec.real_range[0] == 0
    return (
        set(sides.origins(info)) in ({Origin.LINEAR}, {Origin.UNKNOWN}, {Origin.ARITHMETIC})
        and not has_no_negatives
        and len(origins) == 1
        and origins <= {Origin.LINEAR, Origin.SIGMOID, *UNTOLD}
    )


def _recognise_yolo(info: ModelInfo) -> _Layout | None:
    return _head(info, YOLO_BINS)


def _is_one_table(layout: _Layout) -> bool:
    return layout.boxes.output == layout.scores.output


def _recognise_nanodet(info: ModelInfo) -> _Layout | None:
    if not (layout := _head(info, NANODET_BINS)):
        return None
    is_doubtful = _is_one_table(layout) and layout.strides != FOUR_GRIDS
    return replace(layout, warning=MAY_BE_PLUS if is_doubtful else None)


def _recognise_plus(info: ModelInfo) -> _Layout | None:
    layout = _head(info, NANODET_BINS, centre=0.0)
    return layout and replace(layout, only_if_asked=layout.strides != FOUR_GRIDS or not _is_one_table(layout))


def _recognise_picodet(info: ModelInfo) -> _Layout | None:
    layout = _head(info, NANODET_BINS)
    return layout and replace(layout, only_if_asked=layout.strides != FOUR_GRIDS)


def _propose(model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
    """A side's distance is the mean of its distribution. They come as left, top, right and bottom."""
    layout, size = model.layout, model.pixels.size
    assert isinstance(layout, _Layout)
    rows, scores, class_ids = boxes.best_classes(model, outputs, threshold)
    bins = layout.boxes.count // 4
    shares = boxes.softmax(layout.boxes.read(model, outputs, rows).reshape(len(rows), 4, bins))
    distances = shares @ np.arange(bins, dtype=np.float32)
    cells = boxes.grid_cells(size, layout.strides)[rows]
    centres = cells[:, :2] + layout.centre
    found = np.hstack([centres - distances[:, :2], centres + distances[:, 2:]]) * cells[:, 2:] / (size * 2)
    return Proposals(found, scores, class_ids, rows)


YOLO_CUT = yolo.family(name="yolo_cut", recognise=_recognise_yolo, propose=_propose)
_family = partial(Family, task="detection", propose=_propose, decode=boxes.decode)
_nanodet = partial(_family, normalisation=IMAGENET_BGR, channel_order="bgr")
NANODET = _nanodet(name="nanodet", recognise=_recognise_nanodet, resize="letterbox")
NANODET_PLUS = _nanodet(name="nanodet_plus", recognise=_recognise_plus)
PICODET = _family(name="picodet", recognise=_recognise_picodet, normalisation=IMAGENET)
