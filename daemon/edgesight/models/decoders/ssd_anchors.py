"""SSD with no post-process op: scores, and offsets from anchors that the file gives in one of two ways."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgesight.models.decoders import boxes
from edgesight.models.decoders.boxes import PROBABILITIES, UNTOLD, BoxLayout
from edgesight.models.labels import is_background
from edgesight.models.metadata import DetectorOptions
from edgesight.models.model import MINUS_ONE_TO_ONE, Family, Model, ModelInfo, Proposals
from edgesight.models.operators import Origin
from edgesight.values.tensors import Array

MEDIAPIPE_IOU = 0.3  # and it suppresses across classes
MIN_ANCHORS = 100


@dataclass(frozen=True, kw_only=True)
class _MediaPipeLayout(BoxLayout):
    options: DetectorOptions


def _recognise(info: ModelInfo) -> BoxLayout | None:
    shapes = [spec.shape for spec in info.structure.outputs]
    if not all(len(shape) == 3 and shape[:2] == (1, shapes[0][1]) for shape in shapes):
        return None
    if len(shapes) == 2 and info.metadata.detector:
        return _from_metadata(info, info.metadata.detector)
    return _with_anchor_output(info) if len(shapes) == 3 else None


def _from_metadata(info: ModelInfo, options: DetectorOptions) -> BoxLayout | None:
    """MediaPipe's: the anchors are in DETECTOR_METADATA."""
    (rows, first), (_, second) = boxes.table(info, 0), boxes.table(info, 1)
    names = [name.lower() for name in info.metadata.output_names]
    is_swapped = (
        names == ["score", "location"] if first.count == second.count else first.count != options.values
    )
    box, scores = (second, first) if is_swapped else (first, second)
    if (rows, box.count, scores.count) != (len(options.anchors), options.values, options.class_count):
        return None
    has_background = scores.count > 1 and is_background(info.metadata.labels.get(0, "unnamed"))
    return _MediaPipeLayout(
        scores.count,
        confirmed=True,
        has_background=has_background,
        output_order=(box.output, scores.output),
        boxes=box.part(0, 4),
        scores=scores.part(int(has_background)),
        logits=options.logits,
        nms_iou=MEDIAPIPE_IOU,
        nms_by_class=False,
        options=options,
    )


def _with_anchor_output(info: ModelInfo) -> BoxLayout | None:
    """ST's: softmax scores with a background, offsets, and the anchors' corners."""
    tables = [boxes.table(info, output)[1] for output in range(3)]

    def is_scores(columns: boxes.Columns) -> bool:
        spec = info.structure.outputs[columns.output]
        return columns.count != 4 or set(columns.origins(info)) <= PROBABILITIES or spec.holds_probabilities

    # Anchors from 0 to 1 can be quantised as probabilities are, so the other signs come first.
    scores = max(tables, key=lambda c: (c.count != 4, set(c.origins(info)) <= PROBABILITIES, is_scores(c)))
    first, second = (columns for columns in tables if columns != scores)
    origins = set(scores.origins(info))
    if not is_scores(scores) or scores.count < 2 or {first.count, second.count} != {4}:
        return None
    if not origins <= {Origin.SOFTMAX, *UNTOLD}:
        return None
    return BoxLayout(
        scores.count,
        sure=info.structure.outputs[0].shape[1] >= MIN_ANCHORS,
        confirmed=origins == {Origin.SOFTMAX},
        has_background=True,
        output_order=(scores.output, first.output, second.output),
        boxes=first,
        extras=second,
        scores=scores.part(1),
    )


def _propose(model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
    layout = boxes.layout_of(model)
    rows, scores, class_ids = boxes.best_classes(model, outputs, threshold)
    if isinstance(layout, _MediaPipeLayout):
        found = _from_centres(layout.boxes.read(model, outputs, rows), layout.options, rows)
        return Proposals(found, scores, class_ids, rows)
    assert layout.extras
    pair = [layout.boxes, layout.extras]
    if boxes.holds_corners(layout.boxes, outputs):  # the converter leaves the outputs in any order
        pair.reverse()
    offsets, anchors = (columns.read(model, outputs, rows) for columns in pair)
    found = anchors + offsets * np.tile(anchors[:, 2:] - anchors[:, :2], 2)
    return Proposals(boxes.as_fractions(model, found), scores, class_ids, rows)


def _from_centres(offsets: Array, options: DetectorOptions, rows: Array) -> Array:
    """An offset is y, x, height and width, in its anchor's sizes."""
    anchors, offsets = options.anchors[rows], offsets[:, [1, 0, 3, 2]] / options.scales
    sizes = np.exp(offsets[:, 2:]) if options.exponential_sizes else offsets[:, 2:]
    return boxes.corners(anchors[:, :2] + offsets[:, :2] * anchors[:, 2:], sizes * anchors[:, 2:])


SSD_ANCHORS = Family(
    name="ssd_anchors",
    task="detection",
    recognise=_recognise,
    propose=_propose,
    decode=boxes.decode,
    normalisation=MINUS_ONE_TO_ONE,
)
