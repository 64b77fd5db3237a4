"""YOLO with boxes and scores in outputs of their own, so that each has a quantisation that suits it."""

from itertools import permutations

from edgesight.models.decoders import boxes, yolo
from edgesight.models.decoders.boxes import PROBABILITIES, UNTOLD, BoxLayout, Columns
from edgesight.models.model import ModelInfo
from edgesight.models.operators import Origin


def _recognise(info: ModelInfo) -> BoxLayout | None:
    """Boxes and a score for each class; or boxes, the best score and its class, as Qualcomm's have."""
    outputs = info.structure.outputs
    if (
        len(outputs) not in (2, 3)
        or info.metadata.detector
        or any(spec.shape[:1] != (1,) for spec in outputs)
    ):
        return None
    layouts = [layout for order in permutations(range(len(outputs))) if (layout := _in_order(info, order))]
    best = max(layouts, key=_evidence, default=None)
    # With four classes, or scores beside class ids, the shapes alone don't say which output is which.
    return best if best and sum(_evidence(each) == _evidence(best) for each in layouts) == 1 else None


def _evidence(layout: BoxLayout) -> tuple[bool, bool]:
    return layout.sure, layout.confirmed


def _in_order(info: ModelInfo, order: tuple[int, ...]) -> BoxLayout | None:
    shape = info.structure.outputs[order[0]].shape
    if len(shape) != 3 or 4 not in shape[1:]:
        return None
    places, box = boxes.table(info, order[0], transposed=shape[2] != 4)
    scores, *class_ids = (_with_rows(info, output, places) for output in order[1:])
    if scores is None or not all(class_ids) or not set(box.origins(info)) <= UNTOLD:
        return None
    origins, spec = set(scores.origins(info)), info.structure.outputs[scores.output]
    confirmed = origins <= PROBABILITIES or spec.holds_probabilities
    if ids := class_ids[0] if class_ids else None:
        other = info.structure.outputs[ids.output]
        confirmed = "score" in spec.name.lower() or "class" in other.name.lower() or other.holds_integers
        if scores.count != 1 or ids.count != 1 or spec.holds_integers:
            return None
    if Origin.SOFTMAX in origins or not (origins <= PROBABILITIES | UNTOLD or origins == {Origin.LINEAR}):
        return None  # a softmax has a background class, as an SSD's does
    return BoxLayout(
        None if ids else scores.count,
        sure=any(boxes.grid_strides(info.input_size, places, anchors) for anchors in (1, 3)),
        confirmed=confirmed,
        output_order=order,
        boxes=box,
        scores=scores,
        class_ids=ids,
        logits=origins == {Origin.LINEAR},
    )


def _with_rows(info: ModelInfo, output: int, places: int) -> Columns | None:
    shape = info.structure.outputs[output].shape
    if shape == (1, places):
        return Columns(output, 0, 1)
    if len(shape) != 3 or places not in shape[1:]:
        return None
    return boxes.table(info, output, transposed=shape[1] != places)[1]


SPLIT = yolo.family(name="yolo_split", recognise=_recognise)
