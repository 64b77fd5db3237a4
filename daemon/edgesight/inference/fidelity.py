"""How much of a model's answers a lossy copy keeps, as one figure from 0 to 1 over many pictures."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgesight.config.schema import Task
from edgesight.inference.agreement import KEYPOINT_TOLERANCE, MIN_IOU
from edgesight.values.geometry import overlaps

MIN_SCORE = 0.3  # the original's findings from here up are taken for the truth

Findings = Sequence[Sequence[Any]]  # for each picture, best first


class Fidelity(NamedTuple):
    """The figure is NaN if the original found nothing to compare with."""

    figure: float
    measure: str  # what the figure is, in words


def fidelity(task: Task, original: Findings, copy: Findings) -> Fidelity:
    """Both are far below any user's threshold, as `raw_findings` gives them."""
    return MEASURES[task](original, copy)


def _average_precision(original: Findings, copy: Findings) -> Fidelity:
    """AP50 over all classes together, with the original's detections for the truth."""
    ranked, count = [], 0
    for expected, got in zip(original, copy, strict=True):
        unmatched = [each for each in expected if each.score >= MIN_SCORE]
        count += len(unmatched)
        for detection in got:
            alike = [each for each in unmatched if each.class_id == detection.class_id]
            shared = (
                overlaps(np.array([detection.box]), np.array([each.box for each in alike]))[0]
                if alike
                else [0]
            )
            if is_hit := max(shared) >= MIN_IOU:
                unmatched.remove(alike[np.argmax(shared)])
            ranked.append((-detection.score, not is_hit))
    hits = np.array([not is_miss for _, is_miss in sorted(ranked)], bool)
    precisions = np.maximum.accumulate((hits.cumsum() / np.arange(1, len(hits) + 1))[::-1])[::-1]
    figure = float(precisions[hits].sum() / count) if count else math.nan
    return Fidelity(figure, f"AP50 against the original's {count} detections")


def _same_top_class(original: Findings, copy: Findings) -> Fidelity:
    pairs = [(expected[0], got) for expected, got in zip(original, copy, strict=True) if expected]
    marks = [bool(got) and got[0].class_id == best.class_id for best, got in pairs]
    return _share(marks, "top classes")


def _near_keypoints(original: Findings, copy: Findings) -> Fidelity:
    marks = []
    for expected, got in zip(original, copy, strict=True):
        others = [point for pose in got for point in pose.keypoints]
        for point in (point for pose in expected for point in pose.keypoints if point.score >= MIN_SCORE):
            distances = [
                math.dist((point.x, point.y), (each.x, each.y)) for each in others if each.name == point.name
            ]
            marks.append(min(distances, default=math.inf) <= KEYPOINT_TOLERANCE)
    return _share(marks, "keypoints")


def _same_areas(original: Findings, copy: Findings) -> Fidelity:
    """The smaller of each class's two areas over the larger, summed over the pictures."""
    areas = []
    for pair in zip(original, copy, strict=True):
        for class_id in {each.class_id for side in pair for each in side}:
            areas.append(
                sorted(sum(each.area for each in side if each.class_id == class_id) for side in pair)
            )
    smaller, larger = np.reshape(areas, (-1, 2)).sum(axis=0)
    figure = float(smaller / larger) if larger else math.nan
    return Fidelity(figure, f"the ratio of the areas of {len(areas)} segments")


def _share(marks: list[bool], things: str) -> Fidelity:
    figure = sum(marks) / len(marks) if marks else math.nan
    return Fidelity(figure, f"the share kept of the original's {len(marks)} {things}")


MEASURES: dict[Task, Callable[[Findings, Findings], Fidelity]] = {
    "detection": _average_precision,
    "classification": _same_top_class,
    "pose": _near_keypoints,
    "segmentation": _same_areas,
}
