"""SSD, MobileDet and EfficientDet, which end in TFLite's post-process op."""

from collections.abc import Sequence

from edgesight.geometry import Box
from edgesight.models.model import Model
from edgesight.results import Detection
from edgesight.tensors import Array
from edgesight.vision.decoders.boxes import rows_of, to_detections


def decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    boxes, classes, scores, count = (
        model.outputs[n].dequantise(outputs[n]).ravel() for n in model.output_order
    )
    filled = count.item(0) - 0.5  # rows past the count hold whatever an earlier frame left there
    rows = (
        ((x0, y0, x1, y1), score, class_id)
        for at, ((y0, x0, y1, x1), score, class_id) in enumerate(
            rows_of(boxes.reshape(-1, 4), scores, classes)
        )
        if score >= threshold and at < filled
    )
    return to_detections(model, rows, window)
