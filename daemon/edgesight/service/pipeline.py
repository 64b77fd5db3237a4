"""One camera's frames through its analyser, and the reports out to whoever listens."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from edgesight.cameras.frame import Frame
from edgesight.cameras.sources import kind_of
from edgesight.config.schema import Config
from edgesight.errors import EdgesightError, Unavailable
from edgesight.inference.outliner import Outliner
from edgesight.mqtt.publisher import Publisher
from edgesight.reports import EndReason, Report
from edgesight.service.models import OpenModels
from edgesight.tracking.analyser import Analyser, make_analyser
from edgesight.tracking.refiners import CropRefiner, OutlineRefiner, Refiner

log = logging.getLogger(__name__)

Observer = Callable[[str, Frame | None, Report], None]

BLIND_SECONDS = 10.0  # with no model for this long, nobody can still be said to be in view
STALL_SECONDS = 120.0
STALL_INFERENCES = 50


class Pipeline:
    """Driven by the camera's loop alone. Other threads only read its figures."""

    def __init__(
        self, name: str, config: Config, models: OpenModels, publisher: Publisher, observer: Observer
    ) -> None:
        self.frames = 0
        self._name, self._device, self._camera = name, config.device.name, config.cameras[name]
        self._settings = config.models[self._camera.model]
        self._predictor = models.predictor(self._camera.model)
        self._second_models = {key: models.by_name[step.model] for key, step in self._camera.refine.items()}
        self._publisher, self._observer = publisher, observer
        self.drops_nothing = not (self._camera.realtime or kind_of(self._camera.source).is_live)
        self._analyser: Analyser | None = None
        self._refiners: dict[str, Refiner] = {}
        self._publish_seconds = 0.0
        self._last_seen = time.monotonic()
        self._busy_since: float | None = None

    @property
    def stage_seconds(self) -> dict[str, float]:
        return {**(self._analyser.stage_seconds if self._analyser else {}), "publish": self._publish_seconds}

    @property
    def stalled(self) -> bool:
        """Longer on one frame than the model's deadlines can explain."""
        since = self._busy_since
        inference = max(self._settings.deadline or 0, self._predictor.stats().latency_ms / 1000)
        return since is not None and time.monotonic() - since > STALL_SECONDS + STALL_INFERENCES * inference

    def wait_for_model(self, seconds: float) -> bool:
        try:
            self._predictor.wait_ready(seconds)
        except EdgesightError:  # the predictor reports its own trouble
            return False
        return True

    def prepare(self) -> None:
        """Once the model is read, the camera gets its topics, whether or not a frame ever comes."""
        if self._analyser or (model := self._predictor.model) is None:
            return
        self._publisher.set_task(self._name, model.task)
        self._refiners = {
            key: OutlineRefiner(second) if isinstance(second, Outliner) else CropRefiner(second)
            for key, second in self._second_models.items()
        }
        self._analyser = make_analyser(
            self._camera, self._predictor, threshold=self._settings.threshold, refiners=self._refiners
        )

    def process(self, frame: Frame) -> bool:
        """False if no backend could take the frame."""
        if self._analyser is None:
            return False
        self._busy_since = time.monotonic()
        try:
            report = self._analyser.analyse(frame)
        except Unavailable:
            if time.monotonic() - self._last_seen > BLIND_SECONDS and not self.drops_nothing:
                self.finish("offline")
            return False
        except Exception:  # one strange frame must not end a year's run
            log.exception("camera %s: passing over frame %d", self._name, frame.index)
            return True
        finally:
            self._busy_since = None
        self.frames += 1
        self._last_seen = time.monotonic()
        self._send(frame, report)
        self._publish_seconds += time.monotonic() - self._last_seen
        return True

    def finish(self, reason: EndReason) -> None:
        """End every track, and zero the counts."""
        self._last_seen = time.monotonic()
        if self._analyser:
            self._send(None, self._analyser.finish(reason))

    def close(self) -> None:
        for refiner in self._refiners.values():
            refiner.close()

    def _send(self, frame: Frame | None, report: Report) -> None:
        if report.result:
            report = replace(report, result=replace(report.result, device=self._device, camera=self._name))
        self._publisher.report(self._name, report, wait=self.drops_nothing and frame is not None)
        self._observer(self._name, frame, report)
