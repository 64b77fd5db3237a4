"""YOLO with boxes and scores in outputs of their own, so that each has a quantisation that suits it."""

import math
from dataclasses import replace

from edgesight.models.decoders import boxes, lists, yolo
from edgesight.models.decoders.boxes import PROBABILITIES, UNTOLD, BoxLayout
from edgesight.models.model import ModelInfo
from edgesight.models.operators import Origin


def _recognise(info: ModelInfo) -> BoxLayout | None:
    """Boxes and a score for each class; or boxes, the best score and its class, as Qualcomm's have."""
    outputs = info.structure.outputs
    if len(outputs) == 3 and (listed := lists.separate_lists(info)):
        places = math.prod(outputs[listed.scores.output].shape)
        is_grid = boxes.is_grid(info.input_size, places)
        return replace(listed, sure=is_grid, is_suppressed=False, guesses_scaling=_may_be_other(info))
    if len(outputs) != 2 or info.metadata.detector or any(spec.shape[:1] != (1,) for spec in outputs):
        return None
    layouts = [layout for order in ((0, 1), (1, 0)) if (layout := _in_order(info, order))]
    best = max(layouts, key=_evidence, default=None)
    # With four classes, the shapes alone don't say which output is which.
    return best if best and sum(_evidence(each) == _evidence(best) for each in layouts) == 1 else None


def _may_be_other(info: ModelInfo) -> bool:
    """DAMO-YOLO, RTMDet and PicoDet have these outputs in ONNX too, and each scales its pixels otherwise."""
    return info.structure.format == "onnx" and not info.metadata.ultralytics_task


def _evidence(layout: BoxLayout) -> tuple[bool, bool]:
    return layout.sure, layout.confirmed


def _in_order(info: ModelInfo, order: tuple[int, int]) -> BoxLayout | None:
    shape = info.structure.outputs[order[0]].shape
    if len(shape) != 3 or 4 not in shape[1:]:
        return None
    places, box = boxes.table(info, order[0], transposed=shape[2] != 4)
    scores = boxes.table_with_rows(info, order[1], places)
    if scores is None or not set(box.origins(info)) <= UNTOLD:
        return None
    origins = set(scores.origins(info))
    if Origin.SOFTMAX in origins or not (origins <= PROBABILITIES | UNTOLD or origins == {Origin.LINEAR}):
        return None  # a softmax has a background class, as an SSD's does
    return BoxLayout(
        scores.count,
        sure=boxes.is_grid(info.input_size, places),
        confirmed=origins <= PROBABILITIES or info.structure.outputs[scores.output].holds_probabilities,
        output_order=order,
        boxes=box,
        scores=scores,
        logits=origins == {Origin.LINEAR},
        guesses_scaling=_may_be_other(info),
    )


SPLIT = yolo.family(name="yolo_split", recognise=_recognise)
