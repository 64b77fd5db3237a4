"""What a model that no family reads seems to be, in words that go after "it is"."""

import math

from edgesight.models.decoders import classifier, detr, segmentation
from edgesight.models.decoders.distributions import YOLO_BINS
from edgesight.models.decoders.grids import read_grids
from edgesight.models.model import ModelInfo
from edgesight.models.operators import Origin

ULTRALYTICS_TASKS = ("detect", "classify", "pose", "segment")
MIN_ANCHORS = 100
RAW_GRIDS = "a detector with raw grids, whose decoding is not in the file; export it with its whole head"
_MEDIAPIPE_DETECTORS = {18: "palm", 12: "pose"}  # by the values for each anchor


def stated_kind(info: ModelInfo) -> str | None:
    """What the model is, if its metadata names a task that no family does."""
    task = info.metadata.ultralytics_task
    if task in (None, *ULTRALYTICS_TASKS):
        return None
    return f'an Ultralytics "{task}" model; of their tasks, only {", ".join(ULTRALYTICS_TASKS)} are supported'


def likely_kind(info: ModelInfo) -> str | None:
    """What the model seems to be, by its shapes and last ops. None if they resemble nothing."""
    shapes = [spec.shape for spec in info.structure.outputs]
    if kind := _other_detector(info, shapes):
        return kind
    if len(shapes) == 1:
        return classifier.describe_other(info) or segmentation.describe_other(info) or _one_table(info)
    if {spec.name for spec in info.structure.outputs} == {"out", "aux"}:
        return "a segmenter that still has its training output; export it without `aux`"
    if all(len(shape) == 4 and min(shape[1:3]) > 1 for shape in shapes):
        if len({shape[1:3] for shape in shapes}) == 1:
            return f"{segmentation.HEATMAPS}, like PoseNet or CenterNet"
        return RAW_GRIDS
    if all(math.prod(shape) == max(shape, default=1) for shape in shapes):
        return "a landmark model or a regression, which needs a crop of its subject and gives no classes"
    return _several_tables(shapes) if all(len(shape) == 3 for shape in shapes) else None


def _other_detector(info: ModelInfo, shapes: list[tuple[int, ...]]) -> str | None:
    """Heads and lists that exporters to ONNX leave."""
    widths = {shape[-1] for shape in shapes if shape}
    if len(shapes) == 9 and widths == {1, 4, 10}:
        return "SCRFD, a face detector whose anchors are not in the file; use YuNet"
    if all(len(shape) == 5 for shape in shapes):
        return RAW_GRIDS
    if any(
        len(shape) == 2 and shape[0] != 1 and shape[1] in (4, *classifier.LIST_WIDTHS) for shape in shapes
    ):
        return classifier.FLAT_LIST
    if len(shapes) == 2 and any(shape[2:] == (5,) and shape[:2] in shapes for shape in shapes):
        return "an MMDeploy detector, whose scaling is not in the file"
    if not (grids := read_grids(info)) or not grids.is_apart:
        return None
    may_be_cut = info.label_count is None and len(grids.tables) == 1 and grids.tables[0].count > 4 * YOLO_BINS
    return RAW_GRIDS + may_be_cut * ". If it is a YOLOv8 or later that was cut for an NPU, give its labels"


def _one_table(info: ModelInfo) -> str | None:
    if info.shape == (6, 56):
        return "MoveNet MultiPose; for several people, use a YOLO pose model"
    if len(info.shape) == 2 and max(info.shape) >= MIN_ANCHORS and (info.origins[0] == Origin.LINEAR).any():
        return "a detector with a raw head, whose decoding is not in the file; export it with its whole head"
    return None


def _several_tables(shapes: list[tuple[int, ...]]) -> str | None:
    widths = sorted(shape[2] for shape in shapes)
    if max(shape[1] for shape in shapes) < MIN_ANCHORS:
        return None
    if len(shapes) == 2 and widths[0] == 1 and widths[1] in _MEDIAPIPE_DETECTORS:
        return (
            f"MediaPipe's {_MEDIAPIPE_DETECTORS[widths[1]]} detector, the first stage of a landmark pipeline"
        )
    if len(shapes) == 2 and 4 in widths and shapes[0][1] == shapes[1][1]:
        if shapes[0][1] in detr.USUAL_QUERIES:
            return 'a DETR of some kind; set decoder = "detr", "rf_detr" or "detr_softmax"'
        return "an SSD whose anchors are not in the file; export it with its post-process op"
    return "a detector with a raw head, whose decoding is not in the file; export it with its whole head"
