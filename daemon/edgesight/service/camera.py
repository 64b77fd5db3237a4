"""The thread that takes one camera's frames through its pipeline to the publisher, and obeys its switch."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from edgesight.cameras.frame import Frame
from edgesight.cameras.reader import CameraReader, Ended, Offline, Online, Progress
from edgesight.cameras.sources import kind_of
from edgesight.config.schema import Config
from edgesight.errors import EdgesightError, Unavailable
from edgesight.inference.predictor import Predictor
from edgesight.mqtt.publisher import Publisher
from edgesight.pipeline.pipeline import Pipeline, make_pipeline
from edgesight.results import EndReason, Report
from edgesight.stats import CameraStats, RateMeter, Totals

log = logging.getLogger(__name__)

Observer = Callable[[str, Frame | None, Report], None]

POLL_SECONDS = 0.2
BROKER_GRACE_SECONDS = 5.0
NO_MODEL_TIMEOUT = 10.0  # after this, nobody can still be said to be in view
STALL_SECONDS = 120.0
STALL_INFERENCES = 50


class CameraLoop:
    """One camera in the daemon. Other threads only start it, stop it and read its figures."""

    def __init__(
        self,
        name: str,
        config: Config,
        models: Mapping[str, Predictor],
        publisher: Publisher,
        observer: Observer,
        progress: Progress,
    ) -> None:
        self.config = camera = config.cameras[name]
        self.ended: Ended | None = None  # set once a file or folder without `loop` is done
        self._name, self._device = name, config.device.name
        self._publisher, self._observer, self._progress = publisher, observer, progress
        self._models = {model: models[model] for model in camera.model_names}
        self._predictor = models[camera.model]
        self._reader = CameraReader(name, camera, progress)
        self._pipeline: Pipeline | None = None  # until the model has been read
        self._is_lossless = not (camera.realtime or kind_of(camera.source).is_live)
        self._online = False
        self._problem: str | None = None
        self._frames = self._earlier_drops = 0
        self._publish_seconds = 0.0
        self._processed_at = time.monotonic()
        self._busy_since: float | None = None
        self._meter = RateMeter(time.monotonic())
        self._end_reason: EndReason = "finished"
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"analyse {name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, reason: EndReason) -> None:
        """Returns at once. The thread ends its tracks when the frame in hand is done."""
        self._end_reason = reason
        self._stopping.set()
        self._reader.stop()

    def join(self, timeout: float) -> bool:
        self._thread.join(max(timeout, 0))
        return not self._thread.is_alive()

    @property
    def stalled(self) -> bool:
        """The thread has died, or spent longer on one frame than the model's timeouts can explain."""
        died = not (self._thread.is_alive() or self.ended or self._stopping.is_set())
        inference = max(self._predictor.settings.deadline or 0, self._predictor.stats().latency_ms / 1000)
        busy = time.monotonic() - since if (since := self._busy_since) is not None else 0
        return died or self._reader.stalled or busy > STALL_SECONDS + STALL_INFERENCES * inference

    @property
    def login_refused(self) -> bool:
        return self._reader.login_refused

    def stats(self) -> CameraStats:
        frames, stages = self._frames, self._pipeline.stage_seconds if self._pipeline else {}
        seconds = {"decode": self._reader.decode_seconds, **stages, "publish": self._publish_seconds}
        rates = self._meter.read(Totals(time.monotonic(), frames, seconds))
        return CameraStats(
            online=self._online,
            enabled=self._is_enabled,
            problem=self._problem,
            fps=rates.fps,
            frames=frames,
            drops=self._earlier_drops + self._reader.drops,
            stage_ms=rates.stage_ms,
        )

    @property
    def _is_enabled(self) -> bool:
        return self._publisher.is_enabled(self._name)

    def _run(self) -> None:
        ended = None
        try:
            if not kind_of(self.config.source).is_live:
                self._wait_for_model_and_broker()
            while not (ended or self._stopping.is_set()):
                if self._is_enabled or self._reader.is_finite:
                    ended = self._read()
                else:
                    self._prepare()
                    self._stopping.wait(POLL_SECONDS)
        finally:
            self._go_offline(self._end_reason, None)
            if self._pipeline:
                self._pipeline.close()
        self.ended = ended

    def _wait_for_model_and_broker(self) -> None:
        """Unlike a live camera, a file loses nothing by waiting for its model, and briefly for the broker."""
        self._problem = "waiting for its model"
        while not self._is_model_ready() and not self._stopping.wait(0.01):
            self._prepare()
        self._problem = None
        deadline = time.monotonic() + BROKER_GRACE_SECONDS
        while not self._publisher.wait_connected(POLL_SECONDS):
            if self._publisher.mqtt_stats().problem or self._stopping.is_set() or time.monotonic() > deadline:
                break

    def _is_model_ready(self) -> bool:
        try:
            self._predictor.wait_ready(POLL_SECONDS)
        except EdgesightError:  # the predictor reports its own trouble
            return False
        return True

    def _prepare(self) -> None:
        """Once the model is read, the camera gets its topics, whether or not a frame ever comes."""
        if self._pipeline is None and (model := self._predictor.model):
            self._publisher.set_task(self._name, model.task)
            self._pipeline = make_pipeline(self.config, self._models)

    def _read(self) -> Ended | None:
        """Until the source ends, or the camera is stopped or switched off. Off, it closes the source."""
        self._reader.start()
        try:
            while not self._stopping.is_set() and (self._is_enabled or self._reader.is_finite):
                if ended := self._take_next():
                    return ended
        finally:
            self._reader.stop()
        if not self._stopping.is_set():
            self._go_offline("disabled", None)
            self._earlier_drops += self._reader.drops
            self._reader = CameraReader(self._name, self.config, self._progress)
        return None

    def _take_next(self) -> Ended | None:
        self._prepare()
        match self._reader.take(POLL_SECONDS):
            case Frame() as frame if self._is_enabled:
                while (
                    not self._process(frame) and self._is_lossless and not self._stopping.wait(POLL_SECONDS)
                ):
                    pass
            case Frame():  # a file that is switched off plays on unseen, so that its run still ends
                self._finish("disabled")
            case Online():
                self._online, self._problem = True, None
                self._publisher.camera_status(self._name, True)
            case Offline(reason):
                self._go_offline("offline", reason)
            case Ended() as ended:
                return ended
        return None

    def _process(self, frame: Frame) -> bool:
        """False if no backend could take the frame."""
        if self._pipeline is None:
            return False
        self._busy_since = time.monotonic()
        try:
            report = self._pipeline.process(frame)
        except Unavailable:
            if time.monotonic() - self._processed_at > NO_MODEL_TIMEOUT and not self._is_lossless:
                self._finish("offline")
            return False
        except Exception:  # one strange frame must not end a year's run
            log.exception("camera %s: passing over frame %d", self._name, frame.index)
            return True
        finally:
            self._busy_since = None
        self._frames += 1
        self._processed_at = time.monotonic()
        self._send(frame, report)
        self._publish_seconds += time.monotonic() - self._processed_at
        return True

    def _finish(self, reason: EndReason) -> None:
        self._processed_at = time.monotonic()
        if self._pipeline:
            self._send(None, self._pipeline.finish(reason))

    def _go_offline(self, reason: EndReason, problem: str | None) -> None:
        self._finish(reason)
        self._online, self._problem = False, problem
        self._publisher.camera_status(self._name, False)

    def _send(self, frame: Frame | None, report: Report) -> None:
        if report.result:
            report = replace(report, result=replace(report.result, device=self._device, camera=self._name))
        self._publisher.report(self._name, report, wait=self._is_lossless and frame is not None)
        self._observer(self._name, frame, report)
