"""MoveNet single pose: y, x and a score for each of COCO's 17 keypoints."""

from collections.abc import Sequence

import numpy as np

from edgesight.geometry import Box, clip_point, point_from
from edgesight.models.model import RAW, Family, Model, ModelInfo, OutputLayout
from edgesight.results import Keypoint, Pose
from edgesight.tensors import Array

PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
KEYPOINTS = ("nose", *(f"{side}_{part}" for part in PAIRED for side in ("left", "right")))


def _recognise(info: ModelInfo) -> OutputLayout | None:
    return OutputLayout(None) if info.shape in ((1, 17, 3), (17, 3)) else None


def _decode(model: Model, outputs: Sequence[Array], window: Box, threshold: float) -> list[Pose]:
    rows = np.nan_to_num(model.outputs[0].dequantise(outputs[0])).reshape(len(KEYPOINTS), 3).clip(0, 1)
    # The better half, so that someone behind a desk still counts.
    score = float(np.sort(rows[:, 2])[len(KEYPOINTS) // 2 :].mean())
    if score < threshold:
        return []
    keypoints = tuple(
        Keypoint(name, *clip_point(point_from(window, (x, y))), confidence)
        for name, (y, x, confidence) in zip(KEYPOINTS, rows.tolist(), strict=True)
    )
    return [Pose(score, keypoints)]


MOVENET = Family(name="movenet", task="pose", recognise=_recognise, decode=_decode, normalisation=RAW)
