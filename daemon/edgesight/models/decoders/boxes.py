"""What detectors with a row for each place share: reading columns, grids, and non-maximum suppression."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from edgesight.models.model import Model, ModelInfo, OutputLayout, Proposals
from edgesight.models.operators import Origin
from edgesight.values.geometry import Box, Size
from edgesight.values.results import Detection
from edgesight.values.tensors import Array

STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
NMS_IOU = 0.5
MAX_CANDIDATES = 2000
MAX_FRACTION = 3.0  # an unclipped box can overhang the input, but not by this much
MAX_SCORE_STEP = 0.1
SAMPLED_ROWS = 200
MAX_LIST_ROWS = 1000
COCO_CLASSES, COCO_IDS = 80, 91  # its ids have gaps, and 0 is unused
ROUNDING = 0.05
PROBABILITIES = frozenset({Origin.SIGMOID, Origin.SOFTMAX})
UNTOLD = frozenset({Origin.UNKNOWN, Origin.ARITHMETIC})  # such values could be anything


@dataclass(frozen=True)
class Columns:
    """Some columns of an output that is a table, or a map, with a row for each place."""

    output: int
    start: int
    stop: int
    transposed: bool = False  # the file has the columns on its first axis
    below: tuple[int, ...] = ()  # outputs with the same columns, whose rows follow: those of coarser grids

    @property
    def count(self) -> int:
        return self.stop - self.start

    @property
    def outputs(self) -> tuple[int, ...]:
        return self.output, *self.below

    def part(self, start: int, stop: int | None = None) -> "Columns":
        """The columns from `start` to `stop` among these."""
        return replace(self, start=self.start + start, stop=self.stop if stop is None else self.start + stop)

    def of(self, tensors: Sequence[Array]) -> Array:
        """A view of them in the first output, as they are stored."""
        return self._view(tensors[self.output][0])

    def read(self, model: Model, outputs: Sequence[Array], rows: Array) -> Array:
        """Their real values in some rows."""
        if not self.below:
            return model.outputs[self.output].dequantise(self.of(outputs)[rows])
        values, first = np.empty((len(rows), self.count), np.float32), 0
        for output in self.outputs:
            stored = self._view(outputs[output][0])
            own = (rows >= first) & (rows < first + len(stored))
            values[own] = model.outputs[output].dequantise(stored[rows[own] - first])
            first += len(stored)
        return values

    def rows_reaching(self, model: Model, outputs: Sequence[Array], lowest: float) -> Array:
        """The rows with a real value of at least `lowest`. Nothing is dequantised."""
        reaching = [
            self._view(outputs[output][0]).max(axis=1) >= model.outputs[output].stored_level(lowest)
            for output in self.outputs
        ]
        return np.flatnonzero(np.concatenate(reaching))

    def origins(self, info: ModelInfo) -> list[Origin]:
        """The origin of each column, in the first row."""
        return [Origin(origin) for origin in self.of(info.origins)[0].tolist()]

    def _view(self, values: Array) -> Array:
        if values.ndim == 1:
            return values[:, None][:, self.start : self.stop]
        table = values.reshape(len(values), -1).T if self.transposed else values.reshape(-1, values.shape[-1])
        return table[:, self.start : self.stop]


def table(info: ModelInfo, output: int, *, transposed: bool = False) -> tuple[int, Columns]:
    """The number of rows and all the columns of an output of rank 3."""
    _, rows, columns = info.structure.outputs[output].shape
    rows, columns = (columns, rows) if transposed else (rows, columns)
    return rows, Columns(output, 0, columns, transposed)


def table_with_rows(info: ModelInfo, output: int, rows: int) -> Columns | None:
    """All the columns of an output, if it has that many rows on either axis."""
    shape = info.structure.outputs[output].shape
    if shape == (1, rows):
        return Columns(output, 0, 1)
    if len(shape) != 3 or rows not in shape[1:]:
        return None
    return table(info, output, transposed=shape[1] != rows)[1]


@dataclass(frozen=True, kw_only=True)
class BoxLayout(OutputLayout):
    """Where a detector's outputs hold each part of a row."""

    boxes: Columns
    scores: Columns  # one for each class, or with `class_ids`, only the best
    objectness: Columns | None = None
    class_ids: Columns | None = None
    extras: Columns | None = None  # keypoints, mask coefficients or anchors
    logits: bool | None = False  # the scores still need a sigmoid. None: only their values can tell
    is_suppressed: bool = False  # the model has done its own non-maximum suppression
    nms_iou: float = NMS_IOU
    nms_by_class: bool = True


def layout_of(model: Model) -> BoxLayout:
    """The layout of a model whose family uses these functions."""
    assert isinstance(model.layout, BoxLayout)
    return model.layout


def best_classes(model: Model, outputs: Sequence[Array], threshold: float) -> tuple[Array, Array, Array]:
    """The rows that score at least `threshold`, and the score and class of each."""
    layout = layout_of(model)
    logits = _holds_logits(model, layout.scores, outputs) if layout.logits is None else layout.logits
    lowest = logit(threshold) if logits else threshold
    # Only the few rows that pass are dequantised.
    rows = (layout.objectness or layout.scores).rows_reaching(model, outputs, lowest)
    by_class = layout.scores.read(model, outputs, rows)
    scores, class_ids = by_class.max(axis=1), by_class.argmax(axis=1) + layout.has_background
    if logits:
        scores = sigmoid(scores)
    if layout.objectness:
        scores = scores * layout.objectness.read(model, outputs, rows)[:, 0]
    if layout.class_ids:
        class_ids = layout.class_ids.read(model, outputs, rows)[:, 0]
    passing = scores >= threshold
    return rows[passing], scores[passing], class_ids[passing]


def _holds_logits(model: Model, scores: Columns, outputs: Sequence[Array]) -> bool:
    """Nearly every class is absent from nearly every place, so logits are mostly below zero."""
    return bool(_sampled(scores.of(outputs)).min() < model.outputs[scores.output].stored_level(-ROUNDING))


def _sampled(stored: Array) -> Array:
    return stored[:: len(stored) // SAMPLED_ROWS + 1]


def sigmoid(logits: Array) -> Array:
    """The logistic function, in a form that never overflows."""
    return 0.5 + np.tanh(logits / 2) / 2


def softmax(logits: Array) -> Array:
    """Along the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    shares: Array = weights / weights.sum(axis=-1, keepdims=True)
    return shares


def logit(probability: float) -> float:
    """The inverse of `sigmoid`."""
    return -np.inf if probability <= 0 else np.inf if probability >= 1 else -np.log(1 / probability - 1)


def corners(centres: Array, sizes: Array) -> Array:
    """x0, y0, x1, y1 of each box."""
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def from_cells(model: Model, found: Array, strides: tuple[int, ...], rows: Array) -> Array:
    """Corners in fractions, from a centre's offset from its cell and a size's logarithm, both in cells."""
    size = model.pixels.size
    cells = grid_cells(size, strides)[rows]
    found = np.hstack([found[:, :2] + cells[:, :2], np.exp(found[:, 2:])]) * cells[:, 2:] / (size * 2)
    return corners(found[:, :2], found[:, 2:])


def holds_corners(columns: Columns, outputs: Sequence[Array]) -> bool:
    """Whether boxes all over the input are corners. Of centres and sizes, few have the last two larger."""
    some = _sampled(columns.of(outputs))
    return bool((some[:, 2:] > some[:, :2]).all(axis=1).mean() > 0.9)


def as_fractions(model: Model, places: Array) -> Array:
    """Pairs of x and y as fractions of the input. Some exports give pixels, and the file doesn't say."""
    in_pixels = (places[np.isfinite(places)] > MAX_FRACTION).any()
    return places / np.resize(model.pixels.size, places.shape[-1]) if in_pixels else places


def survivors(model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
    """The family's proposals, after non-maximum suppression."""
    assert model.family.propose
    found, layout = model.family.propose(model, outputs, threshold), layout_of(model)
    return found if layout.is_suppressed else suppressed(found, layout.nms_iou, by_class=layout.nms_by_class)


def suppressed(found: Proposals, iou: float, *, by_class: bool = True) -> Proposals:
    """The proposals that no better one overlaps by more than `iou`."""
    found = found.only(np.isfinite(found.boxes).all(axis=1) & np.isfinite(found.class_ids))
    return found.only(suppress(found.boxes, found.scores, found.class_ids * by_class, iou))


def decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Detection]:
    """The detections of a family that gives boxes alone."""
    return list(model.to_detections(survivors(model, outputs, threshold), window).values())


def suppress(boxes: Array, scores: Array, class_ids: Array, iou: float = NMS_IOU) -> Array:
    """The rows that survive non-maximum suppression, each class on its own."""
    best = np.argsort(-scores, kind="stable")[:MAX_CANDIDATES]
    # OpenCV takes x, y, width, height. Moving each class to its own place keeps classes apart.
    spacing = 2 * np.abs(np.nan_to_num(boxes[best])).max(initial=0.0).astype(np.float64) + 1
    origins = boxes[best, :2] + class_ids[best, None] * spacing
    rectangles = np.hstack([origins, boxes[best, 2:] - boxes[best, :2]])
    kept = cv2.dnn.NMSBoxes(rectangles.tolist(), scores[best].tolist(), 0.0, iou)
    rows: Array = best[np.array(kept, dtype=int).ravel()]
    return rows


def grid_strides(size: Size, rows: int, anchors: int = 1) -> tuple[int, ...] | None:
    """The strides of the usual grids that have this many rows, with `anchors` for each cell."""
    return next((each for each in STRIDES if anchors * sum(cell_count(size, s) for s in each) == rows), None)


def is_grid(size: Size, rows: int) -> bool:
    """Whether the usual grids have this many rows, with one anchor for each cell or three."""
    return any(grid_strides(size, rows, anchors) for anchors in (1, 3))


def cell_count(size: Size, stride: int) -> int:
    """The number of cells in one grid over an input."""
    return -(-size[0] // stride) * -(-size[1] // stride)


@functools.lru_cache(maxsize=32)
def grid_cells(size: Size, strides: tuple[int, ...]) -> Array:
    """The column, row and stride of each cell of some grids, in the order of a model's rows."""
    grids = [(np.indices((-(-size[1] // s), -(-size[0] // s))).reshape(2, -1), s) for s in strides]
    return np.vstack([np.c_[x, y, np.full(len(x), s)] for (y, x), s in grids]).astype(np.float32)


def coarse_scores(info: ModelInfo, scores: Columns) -> str | None:
    """The cause for a refusal, if quantisation has all but erased the scores."""
    if (step := info.structure.steps[scores.output]) <= MAX_SCORE_STEP:
        return None
    return (
        f"its scores share a quantisation step of {step:.2g} with its boxes in pixels, so they are "
        "all but lost; export the model again, with normalised boxes"
    )
