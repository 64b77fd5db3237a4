"""SSD, MobileDet and EfficientDet, which end in TFLite's post-process op."""

from collections.abc import Sequence

import numpy as np

from edgesight.geometry import Box
from edgesight.models.model import Model
from edgesight.results import Detection
from edgesight.tensors import Array
from edgesight.vision.decoders.boxes import to_detections


def decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    boxes, classes, scores, count = (
        model.outputs[n].dequantise(outputs[n]).ravel() for n in model.output_order
    )
    # Rows past the count hold whatever an earlier frame left there.
    kept = (scores >= threshold) & (np.arange(len(scores)) < count[0].round())
    corners = boxes.reshape(-1, 4)[kept][:, [1, 0, 3, 2]]
    return to_detections(model, corners, scores[kept], classes[kept].round(), window)
