"""YOLO pose: a detector whose rows end in keypoints, each an x, a y and usually a score."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import takewhile

import numpy as np

from edgesight.models.decoders import boxes, yolo
from edgesight.models.decoders.boxes import UNTOLD, BoxLayout, Columns
from edgesight.models.decoders.movenet import KEYPOINTS, to_keypoints
from edgesight.models.model import Model, ModelInfo
from edgesight.models.operators import Origin
from edgesight.values.geometry import Box
from edgesight.values.results import Detection
from edgesight.values.tensors import Array

COCO_VALUES = 3 * len(KEYPOINTS)


@dataclass(frozen=True, kw_only=True)
class _Layout(BoxLayout):
    names: tuple[str, ...]


def _recognise(info: ModelInfo) -> _Layout | None:
    if len(info.shape) != 2 or info.metadata.ultralytics_task not in (None, "pose"):
        return None
    heads = [
        yolo.v8_head(info, 0, _count_classes),
        yolo.v5_head(info, 0, _count_classes),
        yolo.list_head(info, 0),
    ]
    layouts = [layout for head in heads if head and (layout := _with_keypoints(info, head))]
    return max(layouts, key=lambda layout: (layout.sure, layout.confirmed), default=None)


def _count_classes(info: ModelInfo, columns: Columns) -> int | None:
    if shape := info.metadata.keypoint_shape:
        count = columns.count - shape[0] * shape[1]
        return count if count == len(info.metadata.labels) else None
    count = len(list(takewhile(lambda origin: origin is Origin.SIGMOID, columns.origins(info))))
    if not count and set(columns.origins(info)) <= UNTOLD:
        count = info.label_count or 1
    return count if count < columns.count else None


def _with_keypoints(info: ModelInfo, head: BoxLayout) -> _Layout | None:
    if head.extras is None:
        return None
    origins, total, shape = head.extras.origins(info), head.extras.count, info.metadata.keypoint_shape
    has_scores = set(origins[2::3]) == {Origin.SIGMOID} and set(origins[::3] + origins[1::3]) <= UNTOLD
    has_none = head.confirmed and set(origins) == {Origin.ARITHMETIC}
    values = shape[1] if shape else 2 if has_none else 3
    if total % values or (shape and total != shape[0] * values) or not (has_scores or set(origins) <= UNTOLD):
        return None
    count = total // values
    is_coco = total == COCO_VALUES and head.class_count in (None, 1)
    is_stated = info.metadata.ultralytics_task == "pose"
    names = info.metadata.keypoint_names
    if len(names) != count:
        names = KEYPOINTS if count == len(KEYPOINTS) else tuple(map(str, range(count)))
    sure = head.sure and (is_stated or is_coco or (head.confirmed and (has_scores or has_none)))
    head = replace(head, sure=sure, labels={0: "person"} if is_coco else {})
    return _Layout(**{field.name: getattr(head, field.name) for field in fields(head)}, names=names)


def _decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    layout = model.layout
    assert isinstance(layout, _Layout) and layout.extras
    found = model.to_detections(boxes.survivors(model, outputs, threshold), window)
    values = layout.extras.read(model, outputs, np.array(list(found), int))
    values = values.reshape(len(found), len(layout.names), layout.extras.count // len(layout.names))
    # Some exports have boxes in fractions and keypoints in pixels.
    places = boxes.as_fractions(model, values[..., :2])
    scores = values[..., 2] if values.shape[2] > 2 else np.ones(values.shape[:2])
    return [
        replace(detection, keypoints=to_keypoints(layout.names, points, confidences, window))
        for detection, points, confidences in zip(found.values(), places, scores, strict=True)
    ]


POSE = yolo.family(name="yolo_pose", also_does="pose", recognise=_recognise, decode=_decode)
