"""Output tensors to findings, a file for each family of models. A decoder knows no backend."""

from collections.abc import Callable, Sequence

from edgesight.config.schema import Task
from edgesight.geometry import WHOLE, Box
from edgesight.models.decoders import classifier, movenet, segmentation, ssd, yolo
from edgesight.models.model import Model
from edgesight.results import Finding
from edgesight.tensors import Array

DECODERS: dict[str, Callable[[Model, Sequence[Array], Box, float], Sequence[Finding]]] = {
    "ssd": ssd.decode,
    "yolov5": yolo.decode_v5,
    "yolov8": yolo.decode_v8,
    "yolo_nms": yolo.decode_nms,
    "yolo_best": yolo.decode_best,
    "classifier": classifier.decode,
    "movenet": movenet.decode,
    "segmentation": segmentation.decode,
}
RESULT_FIELD: dict[Task, str] = {
    "detection": "detections",
    "classification": "classes",
    "pose": "poses",
    "segmentation": "segments",
}


def decode(
    model: Model, outputs: Sequence[Array], window: Box = WHOLE, *, threshold: float, top_k: int = 5
) -> tuple[Finding, ...]:
    """Findings in fractions of the picture, best first. The model's input covered `window` of it."""
    findings = DECODERS[model.decoder](model, outputs, window, threshold)
    return tuple(findings[:top_k] if model.task == "classification" else findings)
