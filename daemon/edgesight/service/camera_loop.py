"""The thread that takes one camera from its feed to its pipeline, and obeys its switch."""

import threading
import time

from edgesight.cameras.feed import Ended, Feed, Offline, Online
from edgesight.cameras.frame import Frame
from edgesight.cameras.sources import kind_of
from edgesight.config.schema import CameraConfig
from edgesight.mqtt.publisher import Publisher
from edgesight.reports import EndReason
from edgesight.service.meter import Meter, Totals
from edgesight.service.odometer import Odometer
from edgesight.service.pipeline import Pipeline
from edgesight.stats import CameraStats

POLL_SECONDS = 0.2
BROKER_GRACE_SECONDS = 5.0


class CameraLoop:
    def __init__(
        self, name: str, config: CameraConfig, pipeline: Pipeline, publisher: Publisher, odometer: Odometer
    ) -> None:
        self.config = config
        self.ended: Ended | None = None  # set once a file or folder without `loop` is done
        self._name, self._pipeline, self._publisher, self._odometer = name, pipeline, publisher, odometer
        self._feed = Feed(name, config)
        self._online = False
        self._problem: str | None = None
        self._earlier_drops = 0
        self._meter = Meter(time.monotonic())
        self._end_reason: EndReason = "finished"
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"analyse {name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, reason: EndReason) -> None:
        """Returns at once. The thread ends its tracks when the frame in hand is done."""
        self._end_reason = reason
        self._stopping.set()
        self._feed.stop()

    def join(self, timeout: float) -> bool:
        self._thread.join(max(timeout, 0))
        return not self._thread.is_alive()

    @property
    def stalled(self) -> bool:
        died = not (self._thread.is_alive() or self.ended or self._stopping.is_set())
        return died or self._feed.stalled or self._pipeline.stalled

    @property
    def login_refused(self) -> bool:
        return self._feed.login_refused

    def stats(self) -> CameraStats:
        frames = self._pipeline.frames
        stages = {"decode": self._feed.decode_seconds, **self._pipeline.stage_seconds}
        rates = self._meter.read(Totals(time.monotonic(), frames, stages))
        return CameraStats(
            online=self._online,
            enabled=self._is_enabled,
            problem=self._problem,
            fps=rates.fps,
            frames=frames,
            drops=self._earlier_drops + self._feed.drops,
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
                if self._is_enabled or self._feed.is_finite:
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
        self._odometer.reopen()
        self._feed.start()
        try:
            while not self._stopping.is_set() and (self._is_enabled or self._feed.is_finite):
                if ended := self._take_next():
                    return ended
        finally:
            self._feed.stop()
        if not self._stopping.is_set():
            self._go_offline("disabled", None)
            self._earlier_drops += self._feed.drops
            self._feed = Feed(self._name, self.config)
        return None

    def _take_next(self) -> Ended | None:
        self._pipeline.prepare()
        match self._feed.take(POLL_SECONDS):
            case Frame() as frame if self._is_enabled:
                self._process(frame if self._feed.is_finite else self._odometer.carry_on(frame))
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
