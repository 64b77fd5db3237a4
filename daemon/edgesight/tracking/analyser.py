"""What turns a camera's frames into reports, whatever its model's task."""

from collections.abc import Mapping
from typing import Protocol

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig
from edgesight.inference.predictor import Predictor
from edgesight.reports import EndReason, Report
from edgesight.tracking.objects import ObjectAnalyser
from edgesight.tracking.refiners import Refiner
from edgesight.tracking.whole_frames import WholeFrameAnalyser


class Analyser(Protocol):
    stage_seconds: dict[str, float]  # wall time so far, by stage

    def analyse(self, frame: Frame) -> Report:
        """Raises Unavailable while the model can't run. The next frame takes up what was left undone."""

    def finish(self, reason: EndReason) -> Report:
        """Ends every track and zeroes the counts. The next frame starts a new scene."""


def make_analyser(
    config: CameraConfig, predictor: Predictor, *, threshold: float, refiners: Mapping[str, Refiner]
) -> Analyser:
    assert predictor.model, "the model has been read"
    threshold = threshold if config.min_score is None else config.min_score
    if predictor.model.task == "detection":
        return ObjectAnalyser(config, predictor, predictor.model.pixels, threshold, refiners)
    return WholeFrameAnalyser(config, predictor, threshold)
