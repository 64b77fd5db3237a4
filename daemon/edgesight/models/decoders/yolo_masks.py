"""YOLO with masks: each row ends in coefficients, which weigh the prototype masks in a second output."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from edgesight.models.decoders import boxes, yolo
from edgesight.models.decoders.boxes import BoxLayout, Columns
from edgesight.models.decoders.segmentation import is_map, polygons_of
from edgesight.models.model import Model, ModelInfo
from edgesight.values.geometry import Box, Polygon, box_from, box_within, clip_box
from edgesight.values.results import Detection
from edgesight.values.tensors import Array

USUAL_PROTOTYPES = 32
MAX_MASK_SIDE = 160  # at which an object's outline is traced


def _recognise(info: ModelInfo) -> BoxLayout | None:
    shapes = [spec.shape for spec in info.structure.outputs]
    if sorted(map(len, shapes)) != [3, 4] or info.metadata.ultralytics_task not in (None, "segment"):
        return None
    rows = int(len(shapes[1]) == 3)
    _, *sides = shapes[1 - rows]
    # A square of 32 by 32 by 32 could be either, so it goes by the input's order.
    orders = [first for first in (False, True) if is_map(info, *(sides[1:] if first else sides[:2]))]
    if not orders or shapes[0][0] != 1 or shapes[1][0] != 1:
        return None
    channels_first = info.structure.inputs[0].shape[-1] > 3 if len(orders) == 2 else orders[0]
    count = sides[0 if channels_first else 2]

    def count_classes(info: ModelInfo, columns: Columns) -> int | None:
        return columns.count - count if columns.count > count else None

    heads = [yolo.v8_head(info, rows, count_classes), yolo.v5_head(info, rows, count_classes)]
    fitting = [h for h in [*heads, yolo.list_head(info, rows)] if h and h.extras and h.extras.count == count]
    head = max(fitting, key=lambda each: (each.sure, each.confirmed), default=None)
    return head and replace(
        head,
        sure=head.sure
        and (head.confirmed or count == USUAL_PROTOTYPES or bool(info.metadata.ultralytics_task)),
        output_order=(rows, 1 - rows),
        transposed=channels_first,
    )


def _decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    layout, second = boxes.layout_of(model), model.output_order[1]
    assert layout.extras
    found = model.to_detections(boxes.survivors(model, outputs, threshold), window)
    prototypes = outputs[second][0].transpose(1, 2, 0) if model.transposed else outputs[second][0]
    weights = layout.extras.read(model, outputs, np.array(list(found), int))
    return [
        replace(detection, polygons=_outline(model, prototypes, row, detection.box, window))
        for detection, row in zip(found.values(), weights, strict=True)
    ]


def _outline(model: Model, prototypes: Array, weights: Array, box: Box, window: Box) -> tuple[Polygon, ...]:
    """One detection's mask, from the cells under its box. Their logits are enlarged, for a smooth edge."""
    height, width, _ = prototypes.shape
    x0, y0, x1, y1 = np.multiply(clip_box(box_within(window, box)), (width, height) * 2).tolist()
    left, top = max(math.floor(x0) - 1, 0), max(math.floor(y0) - 1, 0)
    right, bottom = min(math.ceil(x1) + 1, width), min(math.ceil(y1) + 1, height)
    cells = model.outputs[model.output_order[1]].dequantise(prototypes[top:bottom, left:right])
    zoom = max(min(model.pixels.size[0] // width, MAX_MASK_SIDE // max(cells.shape[:2])), 1)
    logits = cv2.resize(np.nan_to_num(cells @ weights), None, fx=zoom, fy=zoom)
    inside = (
        slice(round((y0 - top) * zoom), round((y1 - top) * zoom)),
        slice(round((x0 - left) * zoom), round((x1 - left) * zoom)),
    )
    mask = np.zeros(logits.shape, np.uint8)
    mask[inside] = logits[inside] > 0
    place = box_from(window, (left / width, top / height, right / width, bottom / height))
    return polygons_of(mask, place)


MASKS = yolo.family(name="yolo_masks", also_does="segmentation", recognise=_recognise, decode=_decode)
