"""Which decoder reads a model's outputs, told from their shapes and the model's metadata."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from edgesight.config.schema import Decoder, Task
from edgesight.geometry import Size
from edgesight.models.metadata import Metadata
from edgesight.models.structure import Structure, UnreadableModel
from edgesight.tensors import TensorSpec

TASKS: dict[Decoder, Task] = {
    "ssd": "detection",
    "movenet": "pose",
    "classifier": "classification",
    "segmentation": "segmentation",
    "yolov8": "detection",
    "yolov5": "detection",
    "yolo_nms": "detection",
}
YOLO_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
MAX_NMS_ROWS = 1000


@dataclass(frozen=True)
class OutputLayout:
    """One way to read the outputs. It is `sure` if the file points to it, and else has to be asked for."""

    decoder: Decoder
    class_count: int | None
    sure: bool = True
    output_order: tuple[int, ...] = (0,)
    transposed: bool = False


@dataclass(frozen=True)
class ModelFacts:
    structure: Structure
    metadata: Metadata
    input_size: Size

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the only output, less the batch axis; empty if there are several."""
        outputs = self.structure.outputs
        return outputs[0].shape[1:] if len(outputs) == 1 and outputs[0].shape[:1] == (1,) else ()


def recognise(facts: ModelFacts, task: Task | None, decoder: Decoder | None) -> OutputLayout:
    readings = [reading for attempt in ATTEMPTS if (reading := attempt(facts))]
    if decoder and task and TASKS[decoder] != task:
        raise UnreadableModel(f'decoder = "{decoder}" does not do task = "{task}"')
    if decoder:
        readings = [reading for reading in readings if reading.decoder == decoder]
        if not readings:
            raise UnreadableModel(f'its outputs don\'t fit decoder = "{decoder}"')
        return readings[0]
    if facts.metadata.ultralytics_task not in (None, "detect", "classify"):
        raise UnreadableModel(f'Ultralytics\' "{facts.metadata.ultralytics_task}" models are not supported')
    readings = [reading for reading in readings if task in (None, TASKS[reading.decoder])]
    sure = [reading for reading in readings if reading.sure]
    if sure or (task and len(readings) == 1):
        return (sure or readings)[0]
    raise UnreadableModel(f"can't tell how to read its outputs{f' for {task}' if task else ''}")


def _ssd(facts: ModelFacts) -> OutputLayout | None:
    if head := facts.structure.ssd:
        return OutputLayout("ssd", head.class_count, output_order=head.output_order)
    outputs = facts.structure.outputs
    boxes = [n for n, spec in enumerate(outputs) if len(spec.shape) == 3 and spec.shape[2] == 4]
    if len(outputs) != 4 or len(boxes) != 1:
        return None
    columns = [n for n, spec in enumerate(outputs) if spec.shape == outputs[boxes[0]].shape[:2]]
    count = [n for n, spec in enumerate(outputs) if math.prod(spec.shape) == 1 and n not in columns]
    if len(columns) != 2 or len(count) != 1:
        return None
    classes, scores = _classes_then_scores(facts, columns, boxes_first=boxes == [0])
    return OutputLayout("ssd", None, output_order=(boxes[0], classes, scores, count[0]))


def _classes_then_scores(facts: ModelFacts, columns: list[int], *, boxes_first: bool) -> list[int]:
    """Never told from the values, since on an empty frame both are all zeros."""
    for names in (facts.metadata.output_names, [spec.name for spec in facts.structure.outputs]):
        is_scores = [n < len(names) and "score" in names[n].lower() for n in columns]
        if sum(is_scores) == 1:
            return columns if is_scores[1] else columns[::-1]
    # TensorFlow 1 exports boxes, classes, scores, count; TensorFlow 2 scores, boxes, count, classes.
    return columns if boxes_first else columns[::-1]


def _movenet(facts: ModelFacts) -> OutputLayout | None:
    return OutputLayout("movenet", None) if facts.shape in ((1, 17, 3), (17, 3)) else None


def _classifier(facts: ModelFacts) -> OutputLayout | None:
    if facts.shape and math.prod(facts.shape) == max(facts.shape):
        return OutputLayout("classifier", max(facts.shape), sure=facts.shape[-1] == max(facts.shape))
    return None


def _segmentation(facts: ModelFacts) -> OutputLayout | None:
    shape = facts.shape
    width, height = facts.input_size

    def is_map(rows: int, columns: int) -> bool:
        return min(rows, columns) > 1 and abs(rows * width / height - columns) <= 1.5

    if len(shape) == 2:
        sure = is_map(*shape) and (holds_class_ids(facts.structure.outputs[0]) or shape == (height, width))
        return OutputLayout("segmentation", None, sure=sure)
    if len(shape) != 3:
        return None
    channels_first = is_map(*shape[1:]) and not is_map(*shape[:2])
    planes = shape[0] if channels_first else shape[2]
    sure = channels_first or is_map(*shape[:2])
    return OutputLayout("segmentation", planes if planes > 1 else None, sure=sure, transposed=channels_first)


def holds_class_ids(spec: TensorSpec) -> bool:
    return "int" in spec.dtype and not spec.scale


def _yolov8(facts: ModelFacts) -> OutputLayout | None:
    """Usually 4 + classes rows, and a column for each cell of the grids."""
    if len(facts.shape) != 2:
        return None
    cells = _grid_cells(facts.input_size)
    transposed = facts.shape[0] in cells and facts.shape[1] not in cells
    features, anchors = facts.shape[::-1] if transposed else facts.shape
    named = features - 4 == len(facts.metadata.labels)
    # YOLOX has the same cells, transposed, with an objectness column and boxes that are not yet decoded.
    sure = named or (features == 84 if transposed else anchors in cells or features == 84 < anchors)
    return OutputLayout("yolov8", features - 4, sure=sure, transposed=transposed) if features > 4 else None


def _yolov5(facts: ModelFacts) -> OutputLayout | None:
    """Usually three rows for each cell of the grids, and 5 + classes columns."""
    if len(facts.shape) != 2:
        return None
    rows = {3 * count for count in _grid_cells(facts.input_size)}
    transposed = facts.shape[1] in rows and facts.shape[0] not in rows
    anchors, features = facts.shape[::-1] if transposed else facts.shape
    sure = anchors in rows or (features > 6 and features - 5 == len(facts.metadata.labels))
    return OutputLayout("yolov5", features - 5, sure=sure, transposed=transposed) if features > 5 else None


def _yolo_nms(facts: ModelFacts) -> OutputLayout | None:
    if len(facts.shape) != 2 or facts.shape[1] != 6:
        return None
    return OutputLayout("yolo_nms", None, sure=facts.shape[0] <= MAX_NMS_ROWS)


def _grid_cells(size: Size) -> set[int]:
    width, height = size
    return {sum(math.ceil(width / s) * math.ceil(height / s) for s in strides) for strides in YOLO_STRIDES}


ATTEMPTS: tuple[Callable[[ModelFacts], OutputLayout | None], ...] = (
    _ssd, _movenet, _classifier, _yolov8, _yolov5, _yolo_nms, _segmentation,
)  # fmt: skip
