"""MoveNet single pose: y, x and a score for each of COCO's 17 keypoints."""

from collections.abc import Sequence

import numpy as np

from edgesight.models.model import RAW, Family, Model, ModelInfo, OutputLayout
from edgesight.values.geometry import Box, clip_point, point_from
from edgesight.values.results import Keypoint, Pose
from edgesight.values.tensors import Array

PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
KEYPOINTS = ("nose", *(f"{side}_{part}" for part in PAIRED for side in ("left", "right")))
MAX_OVERHANG = 0.5


def _recognise(info: ModelInfo) -> OutputLayout | None:
    return OutputLayout(None) if info.shape in ((1, 17, 3), (17, 3)) else None


def _decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Pose]:
    rows = np.nan_to_num(model.outputs[0].dequantise(outputs[0])).reshape(len(KEYPOINTS), 3).clip(0, 1)
    # The better half, so that someone behind a desk still counts.
    score = float(np.sort(rows[:, 2])[len(KEYPOINTS) // 2 :].mean())
    if score < threshold:
        return []
    return [Pose(score, to_keypoints(KEYPOINTS, rows[:, [1, 0]], rows[:, 2], window))]


def to_keypoints(names: Sequence[str], points: Array, scores: Array, window: Box) -> tuple[Keypoint, ...]:
    """`points` are x and y in fractions of an input that covered `window` of the picture."""
    rows = zip(names, np.nan_to_num(points).tolist(), np.nan_to_num(scores).clip(0, 1).tolist(), strict=True)
    return tuple(
        Keypoint(name, *clip_point(point_from(window, (x, y))), score) for name, (x, y), score in rows
    )


def _find_fault(model: Model, outputs: Sequence[Array], rgb: Array) -> str | None:
    values = model.outputs[0].dequantise(outputs[0])
    is_sound = values.min() > -MAX_OVERHANG and values.max() < 1 + MAX_OVERHANG
    return (
        None if is_sound else f"its keypoints run from {values.min():.3g} to {values.max():.3g}, not 0 to 1"
    )


MOVENET = Family(
    name="movenet",
    task="pose",
    recognise=_recognise,
    decode=_decode,
    find_fault=_find_fault,
    normalisation=RAW,
)
