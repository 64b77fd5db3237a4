"""Following prompted objects through the frames of a clip, with SAM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from edgesight.cameras.frame import Picture
from edgesight.inference.predictor import Predictor
from edgesight.models.decoders import sam
from edgesight.models.decoders.sam_video import MemoryBank
from edgesight.models.decoders.segmentation import segment_from_mask
from edgesight.values.geometry import Box, Point, shrunk
from edgesight.values.results import Result
from edgesight.values.tensors import Array


@dataclass(frozen=True)
class Prompt:
    """One object: points on it, a box round it, or both."""

    points: tuple[Point, ...] = ()
    box: Box | None = None
    label: str = sam.LABEL
    class_id: int = 0


class Follower:
    """Give it each frame in turn. `prompts`, by track id, are of the first.

    `masks` holds the latest frame's logits by track id. A hidden object's are all negative.
    """

    def __init__(self, predictor: Predictor, prompts: dict[str, Prompt]) -> None:
        self._predictor, self._prompts = predictor, prompts
        self._banks: dict[str, MemoryBank] = {}
        self.masks: dict[str, Array] = {}

    def step(self, picture: Picture) -> Result:
        """A segment for each object that is in view. The picture is encoded once for all."""
        answers = {track: self._predictor.run_prompt(picture, self._inputs(track)) for track in self._prompts}
        size, segments = shrunk((picture.width, picture.height), sam.MAX_MASK_SIDE), []
        # Only now, so that a frame that fails leaves every bank as it was.
        for track, (_, (logits, memory, pointer)) in answers.items():
            if track in self._banks:
                self._banks[track].add(memory, pointer)
            else:
                self._banks[track] = MemoryBank(memory, pointer)
            self.masks[track], prompt = logits[0, ..., 0], self._prompts[track]
            if (mask := cv2.resize(self.masks[track], size) > 0).any():
                segments.append(replace(segment_from_mask(mask, prompt.label, prompt.class_id), track=track))
        results = [result for result, _ in answers.values()]
        return replace(
            results[-1], segments=tuple(segments), inference_ms=sum(r.inference_ms for r in results)
        )

    def _inputs(self, track: str) -> Sequence[Array]:
        if track in self._banks:
            return self._banks[track].tensors
        prompt = self._prompts[track]
        ambiguous = np.full((1, 1, 1, 1), sam.is_ambiguous(prompt.points, prompt.box), np.float32)
        return *sam.encode_prompt(prompt.points, prompt.box), ambiguous
