"""Whether two backends saw the same in a picture."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgesight.config.schema import Task
from edgesight.models.model import Model
from edgesight.values.geometry import Box, overlaps
from edgesight.values.results import Classification, Detection, Finding, Keypoint, Pose, Segment
from edgesight.values.tensors import Array

LOW_THRESHOLD = 0.05
LOW_CLASS_THRESHOLD = 0.005
TOP_CLASSES = 20
SURE_SCORE = 0.5  # weaker findings come and go with rounding, so none of them must be matched
SURE_AREA = 0.05
SCORE_TOLERANCE = 0.25
AREA_TOLERANCE = 0.1
KEYPOINT_TOLERANCE = 0.05
MIN_IOU = 0.5
SHARE_THAT_MAY_MISS = 1 / 3

Item = Detection | Classification | Keypoint | Segment


@dataclass(frozen=True)
class Comparison:
    """The outcome for one picture. `difference` is None if the backends agree."""

    is_conclusive: bool  # one of the two was sure of something; if neither was, agreement proves little
    difference: str | None


def raw_findings(model: Model, outputs: Sequence[Array], window: Box) -> tuple[Finding, ...]:
    """Findings far below any user's threshold, so that there is something to compare."""
    threshold = LOW_CLASS_THRESHOLD if model.task == "classification" else LOW_THRESHOLD
    return model.decode(outputs, window, threshold=threshold, top_k=TOP_CLASSES)


def holds_something(findings: Sequence[Finding]) -> bool:
    """Whether the model was sure of any of these."""
    return any(map(_is_sure, _items(findings)))


def compare(task: Task, cpu: Sequence[Finding], other: Sequence[Finding]) -> Comparison:
    """Compare two backends' findings. Each must see what the other is sure of, and with a close score."""
    expected, got = list(_items(cpu)), list(_items(other))
    sure = sum(map(_is_sure, [*expected, *got]))
    misses = [f"only the CPU sees {_name(item)}" for item in _unmatched(task, expected, got)]
    misses += [f"the CPU doesn't see {_name(item)}" for item in _unmatched(task, got, expected)]
    if len(misses) > sure * SHARE_THAT_MAY_MISS:
        return Comparison(True, misses[0])
    best_expected, best_got = _best_score(expected), _best_score(got)
    if not abs(best_expected - best_got) <= SCORE_TOLERANCE:
        return Comparison(True, f"its best score is {best_got:.2f} where the CPU's is {best_expected:.2f}")
    if task == "classification" and (best := _lost_best(expected, got) or _lost_best(got, expected)):
        return Comparison(True, f"one puts {_name(best)} first, and the other gives it next to nothing")
    return Comparison(sure > 0, None)


def _lost_best(items: list[Any], others: list[Any]) -> Item | None:
    """The top class, if the other side doesn't list it. Scores on drawings are low, but ranks are stable."""
    known = {other.class_id for other in others}
    return next(
        (best for best in items[:1] if best.score >= LOW_THRESHOLD and best.class_id not in known), None
    )


def _items(findings: Sequence[Finding]) -> Iterator[Item]:
    for finding in findings:
        yield from finding.keypoints if isinstance(finding, Pose) else [finding]


def _unmatched(task: Task, items: list[Item], others: list[Item]) -> list[Item]:
    same = SAME[task]
    return [item for item in items if _is_sure(item) and not any(same(item, other) for other in others)]


def _is_sure(item: Item) -> bool:
    return item.area >= SURE_AREA if isinstance(item, Segment) else item.score >= SURE_SCORE


def _best_score(items: list[Item]) -> float:
    return max((item.score for item in items if not isinstance(item, Segment)), default=0.0)


def _name(item: Item) -> str:
    if isinstance(item, Segment):
        return f"{item.label} over {item.area:.0%} of the picture"
    return f"{item.name if isinstance(item, Keypoint) else item.label} at {item.score:.2f}"


def _same_class(a: Classification | Detection, b: Classification | Detection) -> bool:
    return a.class_id == b.class_id and abs(a.score - b.score) <= SCORE_TOLERANCE


def _same_box(a: Box, b: Box) -> bool:
    return a == b or bool(overlaps(np.array([a]), np.array([b]))[0, 0] >= MIN_IOU)


def _same_detection(a: Detection, b: Detection) -> bool:
    return _same_class(a, b) and _same_box(a.box, b.box)


def _same_keypoint(a: Keypoint, b: Keypoint) -> bool:
    return a.name == b.name and math.dist((a.x, a.y), (b.x, b.y)) <= KEYPOINT_TOLERANCE


def _same_segment(a: Segment, b: Segment) -> bool:
    return a.class_id == b.class_id and abs(a.area - b.area) <= AREA_TOLERANCE and _same_box(a.box, b.box)


SAME: dict[Task, Callable[[Any, Any], bool]] = {
    "detection": _same_detection,
    "classification": _same_class,
    "pose": _same_keypoint,
    "segmentation": _same_segment,
}
