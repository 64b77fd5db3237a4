"""SSD, MobileDet and EfficientDet, which end in TFLite's post-process op."""

from collections.abc import Sequence

from edgesight.geometry import Box
from edgesight.models.decoders.boxes import rows_of, to_detections
from edgesight.models.model import Model
from edgesight.results import Detection
from edgesight.tensors import Array


def decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    boxes, classes, scores, count = (
        model.outputs[n].dequantise(outputs[n]).ravel() for n in model.output_order
    )
    filled = count.item(0) - 0.5  # rows past the count hold whatever an earlier frame left there
    rows = rows_of(boxes.reshape(-1, 4)[:, [1, 0, 3, 2]], scores, classes)
    kept = (row for at, row in enumerate(rows) if at < filled and row[1] >= threshold)
    return to_detections(model, kept, window)
