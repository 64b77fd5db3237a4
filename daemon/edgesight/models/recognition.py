"""Which decoder reads a model's outputs, told from their shapes and the model's metadata."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from edgesight.config.schema import Decoder, Task
from edgesight.geometry import Size
from edgesight.models.metadata import Metadata
from edgesight.models.structure import Structure, Unreadable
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
MOST_NMS_ROWS = 1000


@dataclass(frozen=True)
class Reading:
    """One way to read the outputs. It is `sure` if the file points to it, and else has to be asked for."""

    decoder: Decoder
    class_count: int | None
    sure: bool = True
    output_order: tuple[int, ...] = (0,)
    transposed: bool = False


@dataclass(frozen=True)
class Clues:
    structure: Structure
    metadata: Metadata
    input_size: Size

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the only output, less the batch axis; empty if there are several."""
        outputs = self.structure.outputs
        return outputs[0].shape[1:] if len(outputs) == 1 and outputs[0].shape[:1] == (1,) else ()


def recognise(clues: Clues, task: Task | None, decoder: Decoder | None) -> Reading:
    readings = [reading for attempt in ATTEMPTS if (reading := attempt(clues))]
    if decoder and task and TASKS[decoder] != task:
        raise Unreadable(f'decoder = "{decoder}" does not do task = "{task}"')
    if decoder:
        readings = [reading for reading in readings if reading.decoder == decoder]
        if not readings:
            raise Unreadable(f'its outputs don\'t fit decoder = "{decoder}"')
        return readings[0]
    if clues.metadata.ultralytics_task not in (None, "detect", "classify"):
        raise Unreadable(f'Ultralytics\' "{clues.metadata.ultralytics_task}" models are not supported')
    readings = [reading for reading in readings if task in (None, TASKS[reading.decoder])]
    sure = [reading for reading in readings if reading.sure]
    if sure or (task and len(readings) == 1):
        return (sure or readings)[0]
    raise Unreadable(f"can't tell how to read its outputs{f' for {task}' if task else ''}")


def _ssd(clues: Clues) -> Reading | None:
    if head := clues.structure.ssd:
        return Reading("ssd", head.class_count, output_order=head.output_order)
    outputs = clues.structure.outputs
    boxes = [n for n, spec in enumerate(outputs) if len(spec.shape) == 3 and spec.shape[2] == 4]
    if len(outputs) != 4 or len(boxes) != 1:
        return None
    columns = [n for n, spec in enumerate(outputs) if spec.shape == outputs[boxes[0]].shape[:2]]
    count = [n for n, spec in enumerate(outputs) if math.prod(spec.shape) == 1 and n not in columns]
    if len(columns) != 2 or len(count) != 1:
        return None
    classes, scores = _classes_then_scores(clues, columns, boxes_first=boxes == [0])
    return Reading("ssd", None, output_order=(boxes[0], classes, scores, count[0]))


def _classes_then_scores(clues: Clues, columns: list[int], *, boxes_first: bool) -> list[int]:
    """Never told from the values, since on an empty frame both are all zeros."""
    for names in (clues.metadata.output_names, [spec.name for spec in clues.structure.outputs]):
        is_scores = [n < len(names) and "score" in names[n].lower() for n in columns]
        if sum(is_scores) == 1:
            return columns if is_scores[1] else columns[::-1]
    # TensorFlow 1 exports boxes, classes, scores, count; TensorFlow 2 scores, boxes, count, classes.
    return columns if boxes_first else columns[::-1]


def _movenet(clues: Clues) -> Reading | None:
    return Reading("movenet", None) if clues.shape in ((1, 17, 3), (17, 3)) else None


def _classifier(clues: Clues) -> Reading | None:
    if clues.shape and math.prod(clues.shape) == max(clues.shape):
        return Reading("classifier", max(clues.shape), sure=clues.shape[-1] == max(clues.shape))
    return None


def _segmentation(clues: Clues) -> Reading | None:
    shape = clues.shape
    width, height = clues.input_size

    def is_map(rows: int, columns: int) -> bool:
        return min(rows, columns) > 1 and abs(rows * width / height - columns) <= 1.5

    if len(shape) == 2:
        sure = is_map(*shape) and (holds_class_ids(clues.structure.outputs[0]) or shape == (height, width))
        return Reading("segmentation", None, sure=sure)
    if len(shape) != 3:
        return None
    channels_first = is_map(*shape[1:]) and not is_map(*shape[:2])
    planes = shape[0] if channels_first else shape[2]
    sure = channels_first or is_map(*shape[:2])
    return Reading("segmentation", planes if planes > 1 else None, sure=sure, transposed=channels_first)


def holds_class_ids(spec: TensorSpec) -> bool:
    return "int" in spec.dtype and not spec.scale


def _yolov8(clues: Clues) -> Reading | None:
    """Usually 4 + classes rows, and a column for each cell of the grids."""
    if len(clues.shape) != 2:
        return None
    cells = _grid_cells(clues.input_size)
    transposed = clues.shape[0] in cells and clues.shape[1] not in cells
    features, anchors = clues.shape[::-1] if transposed else clues.shape
    named = features - 4 == len(clues.metadata.labels)
    # YOLOX has the same cells, transposed, with an objectness column and boxes that are not yet decoded.
    sure = named or (features == 84 if transposed else anchors in cells or features == 84 < anchors)
    return Reading("yolov8", features - 4, sure=sure, transposed=transposed) if features > 4 else None


def _yolov5(clues: Clues) -> Reading | None:
    """Usually three rows for each cell of the grids, and 5 + classes columns."""
    if len(clues.shape) != 2:
        return None
    rows = {3 * count for count in _grid_cells(clues.input_size)}
    transposed = clues.shape[1] in rows and clues.shape[0] not in rows
    anchors, features = clues.shape[::-1] if transposed else clues.shape
    sure = anchors in rows or (features > 6 and features - 5 == len(clues.metadata.labels))
    return Reading("yolov5", features - 5, sure=sure, transposed=transposed) if features > 5 else None


def _yolo_nms(clues: Clues) -> Reading | None:
    if len(clues.shape) != 2 or clues.shape[1] != 6:
        return None
    return Reading("yolo_nms", None, sure=clues.shape[0] <= MOST_NMS_ROWS)


def _grid_cells(size: Size) -> set[int]:
    width, height = size
    return {sum(math.ceil(width / s) * math.ceil(height / s) for s in strides) for strides in YOLO_STRIDES}


ATTEMPTS: tuple[Callable[[Clues], Reading | None], ...] = (
    _ssd, _movenet, _classifier, _yolov8, _yolov5, _yolo_nms, _segmentation,
)  # fmt: skip
