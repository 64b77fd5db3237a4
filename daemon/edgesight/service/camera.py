"""The thread that takes one camera's frames through its pipeline to the sinks, and obeys its switch."""

import logging
import math
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Protocol

from edgesight.cameras.frame import Frame, Picture
from edgesight.cameras.frame_queue import Ended, Online
from edgesight.cameras.privacy import Gate
from edgesight.cameras.reader import DRAIN_SECONDS, SOURCE_KEYS, CameraReader, Progress
from edgesight.cameras.sources import Source, kind_of
from edgesight.config.labels import tracked_labels
from edgesight.config.schema import CameraConfig
from edgesight.device.state import DeviceState, Feed, Sink
from edgesight.errors import DecoderFault, EdgesightError, Unavailable
from edgesight.inference.predictor import Predictor
from edgesight.mqtt.publisher import Publisher
from edgesight.pipeline.factory import make_pipeline
from edgesight.pipeline.loop import POLL_SECONDS, FrameLoop
from edgesight.pipeline.pipeline import with_origin
from edgesight.plumbing.redaction import redact
from edgesight.values.results import EndReason, Report
from edgesight.values.stats import CameraStats, RateMeter, Totals

log = logging.getLogger(__name__)

BROKER_GRACE_SECONDS = 5.0
ANALYSIS_TIMEOUT = 5.0  # without an analysed frame for this long, nobody can still be said to be in view
SETTLE_SECONDS = 2.0  # after a gap, for what was in view before it to be found again
SLOW_FRAME_SECONDS = 15.0  # beyond its inferences; replacing a hung worker takes a third of this
FAULT_SECONDS = 60.0  # for which a frame that raised an exception stays a problem
STALL_SECONDS = 120.0
STALL_INFERENCES = 50
# Tracks can't outlive a change of these.
SCENE_KEYS = ("source", "width", "height", "rotate", "flip", "model", "main_model", "watch")


class Host(Protocol):
    """What a camera needs of the daemon. Cameras are stopped before `state` or `publisher` is replaced."""

    state: DeviceState
    publisher: Publisher

    @property
    def sinks(self) -> list[Sink]: ...

    def is_watched(self, camera: str) -> bool:
        """Whether someone has its live picture open."""


class CameraLoop(FrameLoop):
    """One camera in the daemon. It is online only while its frames are being analysed.

    Other threads only start it, stop it, hand it a new config and read its figures.
    """

    def __init__(
        self, name: str, host: Host, models: Mapping[str, Predictor], progress: Progress, gate: Gate
    ) -> None:
        super().__init__()
        self._state, self._publisher = host.state, host.publisher
        self.config = camera = self._state.config.cameras[name]
        self.ended: Ended | None = None  # set once a file or folder without `loop` is done
        self._name, self._device = name, self._state.config.device
        self._host, self._progress, self._gate = host, progress, gate
        self._models, self._predictor = models, models[camera.main_model]
        self._adopted: SimpleQueue[tuple[CameraConfig, Mapping[str, Predictor], Feed]] = SimpleQueue()
        self._drained_by = -math.inf
        self._in_force = camera  # `config`, once the thread has taken that on
        self._feed = self._feed_under(camera)
        self._reader = self._new_reader()
        self._must_reopen = self._has_source = self._said_online = False
        self._is_occupied = False  # by the latest counts of a frame
        self._settled_at: float | None = None  # a position, from the first frame after a gap
        self._status_lock = threading.Lock()
        self._source_problem: str | None = None
        self._fault, self._fault_at = "", -math.inf  # the latest exception from the pipeline
        self._failing_since: float | None = None
        self._filtered: dict[str, dict[str, int]] = {}  # replaced, never changed, as other threads read it
        self._frames = self._earlier_drops = self._earlier_skips = self._earlier_dozed = 0
        self._lag = self._publish_seconds = 0.0
        self._busy_since: float | None = None
        self._meter = RateMeter(time.monotonic())
        self._end_reason: EndReason = "finished"
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"analyse {name}", daemon=True)

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def stop(self, reason: EndReason) -> None:
        """Ask the thread to stop. It ends its tracks when the frames in hand are done."""
        self._end_reason = reason
        self._stopping.set()
        if self._reader.may_hold_frames:
            self._drained_by = time.monotonic() + POLL_SECONDS + DRAIN_SECONDS
        else:
            self._reader.stop()

    def wait_drained(self) -> None:
        """Wait until held frames are analysed. Call it after `stop`, and before the models close."""
        self.join(self._drained_by - time.monotonic())

    def join(self, timeout: float) -> bool:
        """Wait for the thread to end, and return whether it has."""
        self._thread.join(max(timeout, 0))
        return not self._thread.is_alive()

    @property
    def stalled(self) -> bool:
        """Whether the thread has died, or spent longer on a frame than the model's timeouts explain."""
        died = not (self._thread.is_alive() or self.ended or self._stopping.is_set())
        inference = max(self._predictor.settings.deadline or 0, self._predictor.stats().latency_ms / 1000)
        busy = time.monotonic() - since if (since := self._busy_since) is not None else 0
        return died or self._reader.stalled or busy > STALL_SECONDS + STALL_INFERENCES * inference

    def can_adopt(self, config: CameraConfig) -> bool:
        """Whether tracks can live on under `config`. A file without `loop` starts over if reopened."""
        if self.ended:
            return config == self.config
        if Source(config).is_finite or Source(self.config).is_finite:
            return not _differ(self.config, config, SCENE_KEYS + SOURCE_KEYS)
        return not _differ(self.config, config, SCENE_KEYS)

    def adopt(self, config: CameraConfig, models: Mapping[str, Predictor]) -> None:
        """Hand the thread a new config, which it takes on before its next frame."""
        self.config = config
        if not self.ended:
            self._adopted.put((config, models, self._feed_under(config)))

    def update_status(self) -> None:
        """Publish a change between online and offline. Call it often: a stuck thread can't."""
        with self._status_lock:
            if (online := self._is_analysing and not self._is_held_up) != self._said_online:
                self._said_online = online
                self._state.set_online(self._name, online)

    def stats(self) -> CameraStats:
        """This camera's part of `stats`."""
        frames, stages = self._frames, self._pipeline.stage_seconds if self._pipeline else {}
        seconds = {"decode": self._reader.decode_seconds, **stages, "publish": self._publish_seconds}
        rates = self._meter.read(Totals(time.monotonic(), frames, seconds))
        dozed = self._earlier_dozed + self._reader.dozer.dozed
        return CameraStats(
            online=self._said_online,
            enabled=self._state.is_on(self._name),
            problem=self._problem,
            fps=rates.fps,
            frames=frames,
            drops=self._earlier_drops + self._reader.drops,
            skipped=self._earlier_skips + self._reader.monitor.skipped,
            dozing=self._reader.dozer.is_dozing if self.config.doze or dozed else None,
            dozed=dozed if self.config.doze or dozed else None,
            lag=self._lag if self._said_online else None,
            stage_ms=rates.stage_ms,
            states=(self._pipeline and self._pipeline.labels) or None,
            filtered=self._filtered or None,
            files=self._reader.folder.counts if self._reader.folder and self._is_enabled else None,
            ended=True if self.ended else None,
        )

    @property
    def is_idle(self) -> bool:
        """Whether nothing needs the next frames, unless they show a change."""
        is_working = self._is_analysing and self._failing_since is None
        is_idle = bool(is_working and self._pipeline and self._pipeline.is_idle)
        return is_idle and not self._host.is_watched(self._name)

    @property
    def needs_more_frames(self) -> bool:
        """Whether something moves too fast to be followed at the usual rate."""
        return bool(self._pipeline and self._pipeline.needs_more_frames)

    def is_unchanged(self, picture: Picture) -> bool:
        """Whether a key frame shows nothing that would be looked at."""
        try:
            return bool(self._pipeline and self._pipeline.is_unchanged(picture))
        except Exception:  # reported when the frame is analysed
            return False

    @property
    def _problem(self) -> str | None:
        if self._source_problem or not self._is_enabled:
            return self.config.withheld or self._source_problem
        if self._predictor.problem:
            return f"its model, {self.config.main_model}, isn't running"
        if self._is_held_up:
            return f"its model, {self.config.main_model}, doesn't answer"
        if time.monotonic() - self._fault_at < FAULT_SECONDS:
            return self._fault
        return (self._pipeline.problem if self._pipeline else None) or self._reader.problem

    @property
    def _is_held_up(self) -> bool:
        if (since := self._busy_since) is None:
            return False
        inferences = self.config.max_inferences * self._predictor.stats().latency_ms / 1000
        return time.monotonic() - since > SLOW_FRAME_SECONDS + 2 * inferences

    @property
    def _is_enabled(self) -> bool:
        return self._state.is_on(self._name) and not self.config.withheld

    @property
    def _is_wanted(self) -> bool:
        return self._is_enabled or self._reader.is_finite

    def _feed_under(self, config: CameraConfig) -> Feed:
        return Feed(self._name, self._state.shapes(self._name), Source(config).is_lossless)

    def _new_reader(self) -> CameraReader:
        analysed = self._state.receipts(self._name) if self._in_force.watch else None
        return CameraReader(
            self._name, self._in_force, self._progress, analysed, self, self._gate, self._device.state_dir
        )

    def _run(self) -> None:
        ended = None
        try:
            if not kind_of(self.config.source).is_live:
                self._wait_for_model_and_broker()
            while not (ended or self._stopping.is_set()):
                if self._is_wanted:
                    ended = self._read()
                else:
                    self._prepare()
                    self._stopping.wait(POLL_SECONDS)
        finally:
            self._finish(self._end_reason)
            if self._pipeline:
                self._pipeline.close()
        if self._end_reason == "reloaded":
            self._reader.stop(self._reader.close_timeout)
        self._source_problem = str(ended.error) if ended and ended.error else None
        self.ended = ended

    def _wait_for_model_and_broker(self) -> None:
        """Wait for the model, and briefly for the broker. Unlike a live camera, a file loses nothing."""
        while not self._is_model_ready() and not self._stopping.wait(0.01):
            self._prepare()
        deadline = time.monotonic() + BROKER_GRACE_SECONDS
        while not self._publisher.wait_connected(POLL_SECONDS):
            if self._publisher.stats().problem or self._stopping.is_set() or time.monotonic() > deadline:
                break

    def _is_model_ready(self) -> bool:
        try:
            self._predictor.wait_ready(POLL_SECONDS)
            states = (self._models[name] for name in self._in_force.state_models)
            return all(model.can_predict or model.problem for model in states)
        except EdgesightError:  # the predictor reports its own trouble
            return False

    def _prepare(self) -> None:
        """Take on a reload. Once the model is read, the camera gets its topics, with or without a frame."""
        while not self._adopted.empty():
            before, (self._in_force, self._models, self._feed) = self._in_force, self._adopted.get()
            # After a refused login, the password may have been changed in the camera instead.
            self._must_reopen |= _differ(before, self._in_force, SOURCE_KEYS) or self._reader.login_refused
            if self._pipeline:
                self._send(None, self._pipeline.configure(self._in_force, self._models))
                self._announce_model()
            if self._reader.folder:
                self._reader.folder.preview_again()
        if self._pipeline is None and self._predictor.model:
            self._announce_model()
            labels = partial(self._state.labels, self._name)
            self._pipeline = make_pipeline(self._in_force, self._models, states=labels)

    def _announce_model(self) -> None:
        if self._in_force.has_own_model and (model := self._predictor.model):
            labels = tracked_labels(self._in_force, model.labels.values())
            self._publisher.set_task(self._name, model.task, labels)

    def _read(self) -> Ended | None:
        """Read until the source ends, or is closed: by a stop, by the switch, or to take on other keys."""
        self._earlier_drops += self._reader.drops
        self._earlier_skips += self._reader.monitor.skipped
        self._earlier_dozed += self._reader.dozer.dozed
        self._reader, self._must_reopen = self._new_reader(), False
        self._reader.start()
        try:
            while not (self._stopping.is_set() or self._must_reopen) and self._is_wanted:
                if ended := self._take_next():
                    return ended
            if self._is_enabled:
                for frame in self._reader.drain():
                    self._process(frame)
        finally:
            self._reader.stop()
        if not self._stopping.is_set():
            if not self._is_wanted:
                self._source_problem = None
                self._finish("disabled")
            self._reader.stop(self._reader.close_timeout)
        return None

    def _take_next(self) -> Ended | None:
        item = self._reader.take(POLL_SECONDS)
        self._prepare()
        self._handle(item)
        match item:
            case Online():
                self._source_problem, self._has_source = None, True
            case Ended() as ended:
                return ended
            case None if self._predictor.problem:  # frames may be minutes apart
                self._record_failure()
            case None if self._in_force.watch and self._has_source and self._predictor.can_predict:
                self._is_analysing, self._failing_since = True, None  # a folder may stay empty for days
                self.update_status()
        return None

    def _on_frame(self, frame: Frame) -> None:
        if not self._is_enabled:  # a file that is switched off plays on unseen, so that its run still ends
            self._finish("disabled")
            return
        while not self._process(frame) and self._feed.is_lossless and not self._stopping.wait(POLL_SECONDS):
            self._prepare()

    def _on_outage(self, reason: str) -> None:
        self._source_problem, self._has_source = reason, False
        self._interrupt()

    def _process(self, frame: Frame) -> bool:
        """Analyse a frame and send its report. Returns False if no backend could take it."""
        # Even a frame that needs no inference fails without a model, or a blind camera would be online.
        if not (self._pipeline and self._predictor.can_predict):
            self._record_failure()
            return False
        self._busy_since = time.monotonic()
        try:
            report = self._pipeline.process(frame)
        except Exception as error:  # one strange frame must not end a year's run
            is_unavailable = isinstance(error, Unavailable)
            if not is_unavailable:
                self._pass_over(frame, error)
            if not (self._predictor.problem or self._stopping.is_set()):
                is_worded = isinstance(error, Unavailable | DecoderFault)
                cause = str(error) if is_worded else f"{type(error).__name__}; see the log"
                self._fault = redact(f"a frame could not be analysed: {cause}")
                self._fault_at = time.monotonic()
            self._record_failure()
            return not is_unavailable
        finally:
            self._busy_since = None
        if frame.origin and frame.origin.kind == "preview":
            self._send(frame, report)
            return True
        self._frames += 1
        for key, label, *_ in report.dropped:
            counts = self._filtered.get(key, {})
            self._filtered = self._filtered | {key: counts | {label: counts.get(label, 0) + 1}}
        lag = time.time() - (frame.origin.read_at if frame.origin else frame.time)
        self._failing_since, self._lag = None, max(lag, 0.0)
        began = time.monotonic()
        self._go_online(frame, report)
        self._send(frame, report)
        self._publish_seconds += time.monotonic() - began
        self._resume(frame)
        return True

    def _pass_over(self, frame: Frame, error: Exception) -> None:
        """Log a frame's failure. A decoder file may fail on every frame, so only its first is logged."""
        if not isinstance(error, DecoderFault):
            log.error("camera %s: passing over frame %d", self._name, frame.index, exc_info=error)
        elif time.monotonic() - self._fault_at >= FAULT_SECONDS:
            log.error("camera %s: passing over each frame on which its decoder fails: %s", self._name, error)
        if frame.origin:
            frame.origin.on_done(False)

    def _record_failure(self) -> None:
        self._failing_since = self._failing_since or time.monotonic()
        if self._is_analysing and time.monotonic() - self._failing_since > ANALYSIS_TIMEOUT:
            if self._feed.is_lossless:  # a file waits and misses nothing, so its tracks live on
                self._go_offline(Report())
            else:
                self._finish("offline")

    def _go_online(self, frame: Frame, report: Report) -> None:
        """Go online, but if something was in view before the gap, only once the counts are right."""
        if not self._is_analysing and self._is_occupied:
            self._settled_at = self._settled_at or frame.position + SETTLE_SECONDS
            if not (report.counts or report.events) and frame.position < self._settled_at:
                return
            self._state.take(Feed(self._name), None, Report(counts=report.counts, moving=report.moving))
            self._is_occupied = False
        if report.counts is not None:
            self._is_occupied = bool(report.counts)
        self._is_analysing = True
        self.update_status()

    def _go_offline(self, report: Report) -> None:
        """Go offline before the counts fall, or an occupied place would read as empty for a moment."""
        self._send(None, replace(report, counts=None, moving=None))
        self._is_analysing, self._settled_at = False, None
        self.update_status()
        self._send(None, Report(counts=report.counts, moving=report.moving))

    def _send(self, frame: Frame | None, report: Report) -> None:
        feed = self._feed if frame else self._feed._replace(is_lossless=False)  # a stop must not wait
        report = with_origin(report, frame, self._device.name, self._name)
        for sink in self._host.sinks:
            report = sink.take(feed, frame, report)


def _differ(first: CameraConfig, second: CameraConfig, keys: Iterable[str]) -> bool:
    return any(getattr(first, key) != getattr(second, key) for key in keys)
