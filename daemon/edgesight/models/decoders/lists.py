"""Detectors that give boxes, their best scores and those scores' classes in three outputs."""

import math

from edgesight.models.decoders import boxes
from edgesight.models.decoders.boxes import (
    COCO_CLASSES,
    MAX_LIST_ROWS,
    PROBABILITIES,
    UNTOLD,
    BoxLayout,
    Columns,
)
from edgesight.models.model import ModelInfo


def separate_lists(info: ModelInfo) -> BoxLayout | None:
    """Lists of boxes, scores and classes, in any order. A fourth output that counts them is ignored."""
    specs = info.structure.outputs
    outputs = list(range(len(specs)))
    if len(specs) == 4:
        outputs.remove(min(outputs, key=lambda n: (math.prod(specs[n].shape), "num" not in specs[n].name)))
    if len(outputs) != 3 or any(spec.shape[:1] != (1,) for spec in specs):
        return None
    *others, widest = sorted(outputs, key=lambda n: math.prod(specs[n].shape))
    if len(shape := specs[widest].shape) != 3 or 4 not in shape[1:]:
        return None
    rows, box = boxes.table(info, widest, transposed=shape[2] != 4)
    first, second = (boxes.table_with_rows(info, output, rows) for output in others)
    if not (first and second and first.count == second.count == 1):
        return None
    scores, class_ids = sorted([first, second], key=lambda column: _signs_of_classes(info, column))
    if _signs_of_classes(info, scores) == _signs_of_classes(info, class_ids):
        return None
    if specs[scores.output].holds_integers or scores.origins(info)[0] not in PROBABILITIES | UNTOLD:
        return None
    return BoxLayout(
        None,
        sure=rows <= MAX_LIST_ROWS and not boxes.is_grid(info.input_size, rows),
        confirmed=specs[class_ids.output].holds_integers or "score" in specs[scores.output].name.lower(),
        coco_classes=COCO_CLASSES,
        guesses_scaling=True,
        output_order=(box.output, scores.output, class_ids.output),
        boxes=box,
        scores=scores,
        class_ids=class_ids,
        is_suppressed=True,
    )


def _signs_of_classes(info: ModelInfo, column: Columns) -> tuple[bool, ...]:
    """The surest first. The values can't tell, since on an empty frame both columns may be all zeros."""
    spec = info.structure.outputs[column.output]
    name = spec.name.lower()
    return (
        spec.holds_integers,
        not ("score" in name or "conf" in name),
        "class" in name or "label" in name,
        column.origins(info)[0] not in PROBABILITIES,
    )
