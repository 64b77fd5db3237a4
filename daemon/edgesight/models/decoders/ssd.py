"""SSD, MobileDet and EfficientDet, which end in TFLite's post-process op."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgesight.models.decoders.boxes import COCO_CLASSES, COCO_IDS
from edgesight.models.model import MINUS_ONE_TO_ONE, Family, Model, ModelInfo, OutputLayout, Proposals
from edgesight.values.geometry import Box
from edgesight.values.results import Detection
from edgesight.values.tensors import Array

FROM_ONE = 'its classes count from 1, so a plain list of its labels must start with "background"'


def _recognise(info: ModelInfo) -> OutputLayout | None:
    """The op itself, or else its four outputs: boxes, classes, scores and a count."""
    if head := info.structure.ssd:
        return OutputLayout(head.class_count, confirmed=True, output_order=head.output_order)
    outputs = info.structure.outputs
    boxes = [n for n, spec in enumerate(outputs) if len(spec.shape) == 3 and spec.shape[2] == 4]
    is_tensorflow_s = any(spec.name.startswith("detection_boxes") for spec in outputs)
    # A model with channels first is PyTorch's, whose boxes have x before y.
    if (
        len(outputs) != 4
        or len(boxes) != 1
        or (info.structure.inputs[0].shape[-1] > 3 and not is_tensorflow_s)
    ):
        return None
    columns = [n for n, spec in enumerate(outputs) if spec.shape == outputs[boxes[0]].shape[:2]]
    count = [n for n, spec in enumerate(outputs) if math.prod(spec.shape) == 1 and n not in columns]
    if len(columns) != 2 or len(count) != 1:
        return None
    classes, scores = _classes_then_scores(info, columns, boxes_first=boxes == [0])
    layout = OutputLayout(None, output_order=(boxes[0], classes, scores, count[0]))
    if not is_tensorflow_s:
        return layout
    is_coco = info.label_count in (COCO_CLASSES, COCO_IDS - 1, COCO_IDS)
    return replace(layout, has_background=True, coco_classes=COCO_IDS, warning=None if is_coco else FROM_ONE)


def _classes_then_scores(info: ModelInfo, columns: list[int], *, boxes_first: bool) -> list[int]:
    """Never told from the values, since on an empty frame both are all zeros."""
    for names in (info.metadata.output_names, [spec.name for spec in info.structure.outputs]):
        is_scores = [n < len(names) and "score" in names[n].lower() for n in columns]
        if sum(is_scores) == 1:
            return columns if is_scores[1] else columns[::-1]
    # TensorFlow 1 exports boxes, classes, scores, count; TensorFlow 2 scores, boxes, count, classes.
    return columns if boxes_first else columns[::-1]


def _propose(model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
    boxes, classes, scores, count = (
        model.outputs[n].dequantise(outputs[n]).ravel() for n in model.output_order
    )
    found = Proposals(boxes.reshape(-1, 4)[:, [1, 0, 3, 2]], scores, classes, np.arange(len(scores)))
    # Rows past the count hold whatever an earlier frame left there.
    return found.only((found.rows < count.item(0) - 0.5) & (scores >= threshold))


def _decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    return list(model.to_detections(_propose(model, outputs, threshold), window).values())


SSD = Family(
    name="ssd",
    task="detection",
    recognise=_recognise,
    propose=_propose,
    decode=_decode,
    normalisation=MINUS_ONE_TO_ONE,
)
