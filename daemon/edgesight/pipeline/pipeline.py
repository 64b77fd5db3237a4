"""One camera's frames into reports: what every pipeline shares."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from edgesight.cameras.frame import Frame, Picture
from edgesight.cameras.origin import Origin
from edgesight.config.schema import CameraConfig
from edgesight.inference.predictor import Predictor
from edgesight.pipeline.filters import Filters
from edgesight.pipeline.finding.motion import MotionDetector, MotionParameters
from edgesight.pipeline.finding.reference_frames import ReferenceParameters
from edgesight.pipeline.finding.regions import RegionParameters
from edgesight.pipeline.finding.scheduler import SchedulerParameters
from edgesight.pipeline.judging.refine import Refiner
from edgesight.pipeline.judging.rules import RuleParameters
from edgesight.tracking.parameters import TrackerParameters
from edgesight.values.results import EndReason, Report


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """All that can be tuned in a pipeline, beyond the camera's config."""

    motion: MotionParameters = field(default_factory=MotionParameters)
    scheduler: SchedulerParameters = field(default_factory=SchedulerParameters)
    regions: RegionParameters = field(default_factory=RegionParameters)
    tracker: TrackerParameters = field(default_factory=TrackerParameters)
    references: ReferenceParameters = field(default_factory=ReferenceParameters)
    rules: RuleParameters = field(default_factory=RuleParameters)
    seed: int | None = None  # of track ids; None: random


DEFAULTS = Parameters()

# Gives the label that each state last had, by its present name.
StoredLabels = Callable[[], Mapping[str, str]]


class Pipeline(ABC):
    """Turns frames into reports, on one thread. Any may read `stage_seconds`, each stage's wall time."""

    def __init__(
        self, config: CameraConfig, predictor: Predictor, parameters: Parameters, *stages: str
    ) -> None:
        self.stage_seconds = dict.fromkeys(stages, 0.0)
        self._predictor, self._parameters = predictor, parameters
        model = predictor.model
        self._model_labels = tuple(model.labels.values()) if model and model.task == "detection" else ()
        self._take_config(config)
        self._motion: MotionDetector | None = None
        self._refiners: Mapping[str, Refiner] = {}
        self._stage_began = 0.0

    @abstractmethod
    def configure(self, config: CameraConfig, models: Mapping[str, Predictor]) -> Report:
        """Take on other thresholds, filters, masks, zones, lines and refine steps. Tracks live on."""

    @abstractmethod
    def process(self, frame: Frame) -> Report:
        """Analyse a frame. Raises Unavailable while the model can't run; the next frame makes up for that."""

    @abstractmethod
    def finish(self, reason: EndReason) -> Report:
        """End every track and zero the counts. The next frame starts a new scene."""

    def interrupt(self) -> Report:
        """End what can't be followed across an outage, which may be brief."""
        return self.finish("offline")

    @property
    def is_idle(self) -> bool:
        """Whether nothing needs the next frames, unless they show a change."""
        return False

    def is_unchanged(self, picture: Picture) -> bool:
        """Whether a later picture shows nothing that would be looked at. This changes no state."""
        return False

    @property
    def needs_more_frames(self) -> bool:
        """Whether something moves too fast to be followed at the usual rate."""
        return False

    @property
    def labels(self) -> dict[str, str]:
        """Each state's steady label."""
        return {}

    @property
    def problem(self) -> str | None:
        """What is wrong with the camera's picture. Any thread may read it."""
        return None

    def close(self) -> None:
        """End its threads."""
        for refiner in self._refiners.values():
            refiner.close()

    def _take_config(self, config: CameraConfig) -> None:
        self._config = config
        self._filters = Filters(config, self._predictor.settings.threshold, self._model_labels)

    def _configure_motion(self) -> None:
        masks, sensitivity = self._config.motion_masks, self._config.motion_sensitivity
        if self._config.watch or not self._config.motion:
            self._motion = None
        elif self._motion:
            self._motion.configure(masks, sensitivity)
        else:
            self._motion = MotionDetector(masks, sensitivity, self._parameters.motion)

    def _end_stage(self, stage: str) -> None:
        now = time.perf_counter()
        self.stage_seconds[stage] += now - self._stage_began
        self._stage_began = now


def with_origin(report: Report, frame: Frame | None, device: str, camera: str) -> Report:
    """The report with where its frame came from."""
    if frame and frame.origin:
        report = replace(with_file(report, frame.origin), receipt=frame.origin.receipt)
    if not report.result:
        return report
    return replace(report, result=replace(report.result, device=device, camera=camera))


def with_file(report: Report, origin: Origin) -> Report:
    """The report with the path and the age of a watched folder's file."""
    return replace(
        report,
        result=report.result and replace(report.result, source=origin.path),
        events=tuple(replace(event, source=event.source or origin.path) for event in report.events),
        age=origin.age,
    )
