"""The thread that takes one camera from its feed to its pipeline, and obeys its switch."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from edgesight.cameras.frame import Frame
from edgesight.cameras.reader import CameraReader, Ended, Offline, Online
from edgesight.cameras.sources import kind_of
from edgesight.config.schema import CameraConfig, Config
from edgesight.errors import EdgesightError, Unavailable
from edgesight.inference.outliner import Outliner
from edgesight.inference.predictor import Predictor
from edgesight.mqtt.publisher import Publisher
from edgesight.pipeline.pipeline import Analyser, make_analyser
from edgesight.pipeline.refine import CropRefiner, OutlineRefiner, Refiner
from edgesight.results import EndReason, Report
from edgesight.stats import CameraStats, RateMeter, Totals

log = logging.getLogger(__name__)


POLL_SECONDS = 0.2
BROKER_GRACE_SECONDS = 5.0


Observer = Callable[[str, Frame | None, Report], None]

BLIND_SECONDS = 10.0  # with no model for this long, nobody can still be said to be in view
STALL_SECONDS = 120.0
STALL_INFERENCES = 50


class Pipeline:
    """Driven by the camera's loop alone. Other threads only read its figures."""

    def __init__(
        self,
        name: str,
        config: Config,
        models: Mapping[str, Predictor | Outliner],
        publisher: Publisher,
        observer: Observer,
    ) -> None:
        self.frames = 0
        self._name, self._device, self._camera = name, config.device.name, config.cameras[name]
        self._settings = config.models[self._camera.model]
        predictor = models[self._camera.model]
        assert isinstance(predictor, Predictor)
        self._predictor = predictor
        self._second_models = {key: models[step.model] for key, step in self._camera.refine.items()}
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


class FrameNumbering:
    def __init__(self) -> None:
        self._first_index = self._next_index = 0
        self._first_position = self._last_position = 0.0
        self._last_seen: float | None = None

    def reopen(self) -> None:
        if self._last_seen is not None:
            self._first_index = self._next_index
            self._first_position = self._last_position + time.monotonic() - self._last_seen

    def renumber(self, frame: Frame) -> Frame:
        index, position = self._first_index + frame.index, self._first_position + frame.position
        self._next_index, self._last_position, self._last_seen = index + 1, position, time.monotonic()
        return replace(frame, index=index, position=position)


class CameraLoop:
    def __init__(
        self,
        name: str,
        config: CameraConfig,
        pipeline: Pipeline,
        publisher: Publisher,
        numbering: FrameNumbering,
    ) -> None:
        self.config = config
        self.ended: Ended | None = None  # set once a file or folder without `loop` is done
        self._name, self._pipeline, self._publisher, self._numbering = name, pipeline, publisher, numbering
        self._reader = CameraReader(name, config)
        self._online = False
        self._problem: str | None = None
        self._earlier_drops = 0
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
        died = not (self._thread.is_alive() or self.ended or self._stopping.is_set())
        return died or self._reader.stalled or self._pipeline.stalled

    @property
    def login_refused(self) -> bool:
        return self._reader.login_refused

    def stats(self) -> CameraStats:
        frames = self._pipeline.frames
        stages = {"decode": self._reader.decode_seconds, **self._pipeline.stage_seconds}
        rates = self._meter.read(Totals(time.monotonic(), frames, stages))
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
                self._wait_for_listeners()
            while not (ended or self._stopping.is_set()):
                if self._is_enabled or self._reader.is_finite:
                    ended = self._watch()
                else:
                    self._pipeline.prepare()
                    self._stopping.wait(POLL_SECONDS)
        finally:
            self._go_offline(self._end_reason, None)
            self._pipeline.close()
        self.ended = ended

    def _wait_for_listeners(self) -> None:
        """Unlike a live camera, a file loses nothing by waiting for its model, and briefly for the broker."""
        self._problem = "waiting for its model"
        while not self._pipeline.wait_for_model(POLL_SECONDS) and not self._stopping.wait(0.01):
            self._pipeline.prepare()
        self._problem = None
        give_up = time.monotonic() + BROKER_GRACE_SECONDS
        while not self._publisher.wait_connected(POLL_SECONDS):
            if self._publisher.mqtt_stats().problem or self._stopping.is_set() or time.monotonic() > give_up:
                break

    def _watch(self) -> Ended | None:
        """Until the source ends, or the camera is stopped or switched off. Off, it lets go of the source."""
        self._numbering.reopen()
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
            self._reader = CameraReader(self._name, self.config)
        return None

    def _take_next(self) -> Ended | None:
        self._pipeline.prepare()
        match self._reader.take(POLL_SECONDS):
            case Frame() as frame if self._is_enabled:
                self._process(frame if self._reader.is_finite else self._numbering.renumber(frame))
            case Frame():  # a file that is switched off plays on unseen, so that its run still ends
                self._pipeline.finish("disabled")
            case Online():
                self._online, self._problem = True, None
                self._publisher.camera_status(self._name, True)
            case Offline(reason):
                self._go_offline("offline", reason)
            case Ended() as ended:
                return ended
        return None

    def _process(self, frame: Frame) -> None:
        while not self._pipeline.process(frame) and self._pipeline.drops_nothing:
            if self._stopping.wait(POLL_SECONDS):
                return

    def _go_offline(self, reason: EndReason, problem: str | None) -> None:
        self._pipeline.finish(reason)
        self._online, self._problem = False, problem
        self._publisher.camera_status(self._name, False)
