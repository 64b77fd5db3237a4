"""DETR and its successors: a row for each of a few hundred queries, which need no suppression."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edgesight.models.decoders import boxes, lists
from edgesight.models.decoders.boxes import COCO_CLASSES, COCO_IDS, MAX_LIST_ROWS, UNTOLD, BoxLayout, Columns
from edgesight.models.model import IMAGENET, ZERO_TO_ONE, Family, Model, ModelInfo, Proposals
from edgesight.models.operators import Origin
from edgesight.values.tensors import Array

FIRST_QUERIES = 100  # the first DETR's and YOLOS's
USUAL_QUERIES = (FIRST_QUERIES, 150, 200, 300, 900)
_PROCESSED_NAMES = {"labels", "boxes", "scores"}
_RAW_NAMES = ({"logits", "pred_boxes"}, {"pred_logits", "pred_boxes"}, {"labels", "dets"})


def _recognise(info: ModelInfo) -> BoxLayout | None:
    if len(info.structure.outputs) == 3 and (listed := lists.separate_lists(info)):
        return replace(listed, guesses_scaling=_names(info) != _PROCESSED_NAMES)
    if layout := _raw_head(info):
        return replace(layout, guesses_scaling=layout.class_count != COCO_CLASSES)
    return _one_table(info)


def _names(info: ModelInfo) -> set[str]:
    return {spec.name for spec in info.structure.outputs}


def _recognise_rf(info: ModelInfo) -> BoxLayout | None:
    """Its own exporter's names, or COCO's ids as classes, which Deformable and Conditional DETR have too."""
    if not (layout := _raw_head(info)):
        return None
    is_usual = layout.class_count == COCO_IDS or info.structure.outputs[layout.boxes.output].name == "dets"
    return replace(layout, only_if_asked=not is_usual)


def _recognise_softmax(info: ModelInfo) -> BoxLayout | None:
    """The last class is "no object"."""
    if not (layout := _raw_head(info)) or (count := layout.scores.count - 1) < 1 or layout.logits is False:
        return None
    _, queries, _ = info.structure.outputs[layout.boxes.output].shape
    is_usual = count == COCO_IDS or (queries == FIRST_QUERIES and count == info.label_count)
    return replace(layout, class_count=count, only_if_asked=not is_usual)


def _raw_head(info: ModelInfo) -> BoxLayout | None:
    """Each query's box as a centre and a size, and in another output its logits."""
    outputs = info.structure.outputs
    if len(outputs) != 2 or not all(
        len(s.shape) == 3 and s.shape[:2] == (1, outputs[0].shape[1]) for s in outputs
    ):
        return None
    (queries, first), (_, second) = boxes.table(info, 0), boxes.table(info, 1)

    def likeness(columns: Columns) -> tuple[bool, bool, bool]:
        is_named = any(word in outputs[columns.output].name.lower() for word in ("box", "dets"))
        return columns.count == 4, is_named, columns.origins(info)[0] is Origin.SIGMOID

    scores, box = sorted([first, second], key=likeness)
    origins, box_origins = set(scores.origins(info)), set(box.origins(info))
    if box.count != 4 or likeness(box) == likeness(scores) or queries > MAX_LIST_ROWS:
        return None
    if Origin.LINEAR in box_origins or not origins <= {Origin.LINEAR, Origin.SIGMOID, *UNTOLD}:
        return None  # offsets from anchors, or a softmax with a background, as an SSD has
    is_named = _names(info) in _RAW_NAMES
    confirmed = is_named or (box_origins == {Origin.SIGMOID} and queries in USUAL_QUERIES)
    return BoxLayout(
        scores.count,
        sure=confirmed,
        confirmed=confirmed,
        output_order=(box.output, scores.output),
        boxes=box,
        scores=scores,
        logits=False if origins == {Origin.SIGMOID} else None,
        is_suppressed=True,
    )


def _one_table(info: ModelInfo) -> BoxLayout | None:
    """Ultralytics' RT-DETR: a centre and a size, and then the scores, or the best score and its class."""
    if len(info.shape) != 2 or info.metadata.ultralytics_task not in (None, "detect"):
        return None
    queries, columns = boxes.table(info, 0)
    if columns.count < 5 or queries > MAX_LIST_ROWS or boxes.grid_strides(info.input_size, columns.count):
        return None
    box, scores = columns.part(0, 4), columns.part(4)
    box_origins, origins = set(box.origins(info)), scores.origins(info)
    confirmed = box_origins == {Origin.SIGMOID} and origins[0] in {Origin.SIGMOID, *UNTOLD}
    is_listed = scores.count == 2 and origins[1] is not Origin.SIGMOID
    if not (confirmed or box_origins <= UNTOLD) or not set(origins) <= {Origin.SIGMOID, *UNTOLD}:
        return None
    has_classes = scores.count in (COCO_CLASSES, info.label_count) and not is_listed
    return BoxLayout(
        None if is_listed else scores.count,
        sure=(confirmed and bool(info.metadata.ultralytics_task))
        or (queries in USUAL_QUERIES and (confirmed or has_classes)),
        confirmed=confirmed,
        guesses_scaling=not (confirmed or info.metadata.ultralytics_task),
        coco_classes=COCO_CLASSES,
        boxes=box,
        scores=scores.part(0, 1) if is_listed else scores,
        class_ids=scores.part(1) if is_listed else None,
        is_suppressed=True,
        fault=boxes.coarse_scores(info, scores),
    )


def _propose(model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
    rows, scores, class_ids = boxes.best_classes(model, outputs, threshold)
    return Proposals(_corners(model, outputs, rows), scores, class_ids, rows)


def _propose_softmax(model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
    columns = boxes.layout_of(model).scores
    logits = model.outputs[columns.output].dequantise(columns.of(outputs))
    # A class's share can't be more than it would be against "no object" alone.
    rows = np.flatnonzero(logits[:, :-1].max(axis=1) - logits[:, -1] >= boxes.logit(threshold))
    shares = boxes.softmax(logits[rows])[:, :-1]
    found = Proposals(_corners(model, outputs, rows), shares.max(axis=1), shares.argmax(axis=1), rows)
    return found.only(found.scores >= threshold)


def _corners(model: Model, outputs: Sequence[Array], rows: Array) -> Array:
    """The post-processing that puts classes in an output of their own also turns boxes into corners."""
    layout = boxes.layout_of(model)
    found = boxes.as_fractions(model, layout.boxes.read(model, outputs, rows))
    is_processed = layout.class_ids and layout.class_ids.output != layout.boxes.output
    return found if is_processed else boxes.corners(found[:, :2], found[:, 2:])


def _find_no_object(model: Model, outputs: Sequence[Array], rgb: Array) -> str | None:
    layout = boxes.layout_of(model)
    if layout.class_ids or layout.logits is False:
        return None
    last = model.outputs[layout.scores.output].dequantise(layout.scores.of(outputs)[:, -1])
    if np.median(last) <= 1:
        return None
    return 'its last class seems to be "no object", which decoder = "detr_softmax" reads'


_family = partial(
    Family,
    task="detection",
    propose=_propose,
    decode=boxes.decode,
    find_fault=_find_no_object,
    normalisation=IMAGENET,
    takes_sizes=False,
)
DETR = _family(name="detr", recognise=_recognise, normalisation=ZERO_TO_ONE)
RF_DETR = _family(name="rf_detr", recognise=_recognise_rf)
DETR_SOFTMAX = _family(
    name="detr_softmax", recognise=_recognise_softmax, propose=_propose_softmax, find_fault=None
)
