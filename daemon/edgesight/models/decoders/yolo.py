"""YOLO's detection heads: YOLOv5's rows, YOLOv8's columns, and the list that built-in NMS leaves."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from edgesight.models.decoders import boxes, lists
from edgesight.models.decoders.boxes import (
    COCO_CLASSES,
    MAX_LIST_ROWS,
    PROBABILITIES,
    UNTOLD,
    BoxLayout,
    Columns,
)
from edgesight.models.model import ZERO_TO_ONE, Family, Model, ModelInfo, Proposals
from edgesight.models.operators import Origin
from edgesight.values.tensors import Array, TensorSpec

# From the columns that follow the box and any objectness, how many are class scores. None: not this family.
CountClasses = Callable[[ModelInfo, Columns], int | None]


def v8_head(info: ModelInfo, output: int, count_classes: CountClasses) -> BoxLayout | None:
    """A box's centre and size, class scores and any extras: usually a column of those for each cell."""
    _, first, second = info.structure.outputs[output].shape
    is_grid = partial(boxes.grid_strides, info.input_size)
    transposed = bool(is_grid(second)) or not is_grid(first)
    places, columns = boxes.table(info, output, transposed=transposed)
    if (layout := _dense_head(info, columns, 4, count_classes)) is None:
        return None
    count, is_named = layout.scores.count, layout.scores.count == info.label_count
    if not transposed:  # as YOLOX and YOLOv6 have it too, with objectness
        has_objectness = layout.scores.count - 1 == info.label_count
        return replace(
            layout, sure=is_named or count == COCO_CLASSES or (layout.confirmed and not has_objectness)
        )
    return replace(layout, sure=is_named or bool(is_grid(places)) or count == COCO_CLASSES < places)


def v5_head(info: ModelInfo, output: int, count_classes: CountClasses) -> BoxLayout | None:
    """A box's centre and size, objectness, class scores and any extras: usually three rows for each cell."""
    _, first, second = info.structure.outputs[output].shape
    is_grid = partial(boxes.grid_strides, info.input_size, anchors=3)
    places, columns = boxes.table(info, output, transposed=bool(is_grid(second) and not is_grid(first)))
    if (layout := _dense_head(info, columns, 5, count_classes)) is None:
        return None
    objectness = columns.part(4, 5)
    (origin,) = objectness.origins(info)
    if origin not in {*PROBABILITIES, *UNTOLD, Origin.CONSTANT}:
        return None
    is_v6 = origin is Origin.CONSTANT and bool(boxes.grid_strides(info.input_size, places))
    is_named = 1 < layout.scores.count == info.label_count
    return replace(layout, objectness=objectness, sure=bool(is_grid(places)) or is_v6 or is_named)


def _dense_head(
    info: ModelInfo, columns: Columns, start: int, count_classes: CountClasses
) -> BoxLayout | None:
    if columns.count <= start or not (count := count_classes(info, columns.part(start))):
        return None
    box, scores, extras = columns.part(0, 4), columns.part(start, start + count), columns.part(start + count)
    box_origins, score_origins = set(box.origins(info)), set(scores.origins(info))
    if box_origins & {Origin.LINEAR, Origin.FEATURE} or (start == 4 and Origin.EXPONENTIAL in box_origins):
        return None  # as YOLOX's are
    if not any(score_origins <= kinds for kinds in (PROBABILITIES, UNTOLD, {Origin.CONSTANT})):
        return None  # logits, or keypoints among them
    is_usual = score_origins <= PROBABILITIES and box_origins == {Origin.ARITHMETIC}
    return BoxLayout(
        count,
        confirmed=is_usual or bool(info.metadata.ultralytics_task),
        transposed=columns.transposed,
        output_order=(columns.output,),
        boxes=box,
        scores=scores,
        extras=extras if extras.count else None,
        fault=boxes.coarse_scores(info, scores),
    )


def list_head(info: ModelInfo, output: int) -> BoxLayout | None:
    """A box's corners, its score, its class and any extras, in rows that are best first or padded."""
    rows, columns = boxes.table(info, output)
    if columns.count < 6:
        return None
    score, class_id = columns.part(4, 5), columns.part(5, 6)
    if class_id.origins(info)[0] in {*PROBABILITIES, Origin.LINEAR, Origin.FEATURE}:
        return None
    return BoxLayout(
        len(info.metadata.labels) if info.metadata.ultralytics_task else None,
        sure=rows <= MAX_LIST_ROWS
        and (info.metadata.lists_boxes or not boxes.is_grid(info.input_size, rows)),
        confirmed=bool(info.metadata.ultralytics_task),
        coco_classes=COCO_CLASSES,
        output_order=(output,),
        boxes=columns.part(0, 4),
        scores=score,
        class_ids=class_id,
        extras=columns.part(6) if columns.count > 6 else None,
        is_suppressed=True,
        fault=boxes.coarse_scores(info, score),
    )


def propose(model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
    """The proposals of any of the three heads."""
    layout = boxes.layout_of(model)
    rows, scores, class_ids = boxes.best_classes(model, outputs, threshold)
    found = boxes.as_fractions(model, layout.boxes.read(model, outputs, rows))
    if len(rows) and not (layout.is_suppressed or boxes.holds_corners(layout.boxes, outputs)):
        found = boxes.corners(found[:, :2], found[:, 2:])
    return Proposals(found, scores, class_ids, rows)


def _all_classes(info: ModelInfo, columns: Columns) -> int:
    return columns.count


def _is_plain(info: ModelInfo) -> bool:
    return len(info.shape) == 2 and info.metadata.ultralytics_task in (None, "detect")


def _recognise_v5(info: ModelInfo) -> BoxLayout | None:
    ranks = [len(spec.shape) for spec in info.structure.outputs]
    if ranks[:1] == [3] and set(ranks[1:]) == {5}:  # older exports give the raw grids too
        return v5_head(info, 0, _all_classes) if info.structure.outputs[0].shape[0] == 1 else None
    return v5_head(info, 0, _all_classes) if _is_plain(info) else None


def _recognise_v8(info: ModelInfo) -> BoxLayout | None:
    return v8_head(info, 0, _all_classes) if _is_plain(info) else None


def _recognise_list(info: ModelInfo) -> BoxLayout | None:
    if len(info.structure.outputs) == 4:  # YOLO-NAS's and YOLOv6's, with a count
        return lists.separate_lists(info)
    return list_head(info, 0) if _is_plain(info) and info.shape[1] == 6 else None


def _condense(model: Model) -> Model:
    """A GPU returns a row for each place: its box, its best score and that class."""
    places, row = model.outputs[0].shape[2 if model.transposed else 1], Columns(0, 0, 6)
    layout = replace(
        boxes.layout_of(model),
        boxes=row.part(0, 4),
        scores=row.part(4, 5),
        class_ids=row.part(5),
        objectness=None,
    )
    return replace(model, layout=layout, outputs=(TensorSpec("best", (1, places, 6), "float32"),))


family = partial(
    Family,
    task="detection",
    propose=propose,
    decode=boxes.decode,
    normalisation=ZERO_TO_ONE,
    has_one_normalisation=True,
    resize="letterbox",
)
V5 = family(name="yolov5", recognise=_recognise_v5, condense=_condense)
V8 = family(name="yolov8", recognise=_recognise_v8, condense=_condense)
NMS = family(name="yolo_nms", recognise=_recognise_list)
