"""A camera's thread: reads its source, gives each frame a position, applies `fps`, and reconnects."""

import logging
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from edgesight.cameras.doze import Dozer, Scene
from edgesight.cameras.frame import BrokenFrame, Capture, Frame, Picture, in_true_shape, scaled, turned
from edgesight.cameras.frame_queue import Ended, FrameQueue, Item, Offline, Online, QuietCheck
from edgesight.cameras.network import LoginRefused, parse_address
from edgesight.cameras.privacy import Gate, Masks, Orientation
from edgesight.cameras.sources import Source, open_source
from edgesight.cameras.sources.files import picture_interval
from edgesight.cameras.sources.opening import PLAIN_STAGE, Opening
from edgesight.cameras.sources.watch import WatchedFolder
from edgesight.cameras.timing import FileTimeline, LiveTimeline, Sampler, StreamMonitor
from edgesight.config.schema import FAST_FPS, CameraConfig
from edgesight.errors import EdgesightError, InputError, Unavailable
from edgesight.plumbing.backoff import Backoff
from edgesight.plumbing.redaction import redact

log = logging.getLogger(__name__)

_FIRST_RETRY, _MAX_RETRY = 0.5, 10.0
# Cameras lock an address out after about five failed logins, Hikvision's for 30 minutes.
_FIRST_LOGIN_RETRY, _MAX_LOGIN_RETRY = 600.0, 3600.0
_TIMEOUTS_TO_RECONNECT = 6  # while data flows a key frame may yet come, and some cameras send them rarely
_STALL_MARGIN = 60.0  # name look-ups ignore our timeouts, and can take half of this
_CLOSE_SECONDS = 1.0
_ANSWER_TIMEOUT = 3.0  # for the analysing thread to judge a key frame
DRAIN_SECONDS, _DRAIN_POLL = 2.5, 0.02  # a doze holds 2 s, and catches up faster than real time
_RARE_KEYS = (
    "its key frames are over 2 s apart, so dozing could hide a visit. Have the camera send one every "
    '1 or 2 s, with its "smart" codec off, or remove `doze`'
)
_MAX_GAP, _GAP_PAUSE = 10.0, 1.0  # a longer gap in a recording is played as a short pause

# A reader is opened anew when one of these changes.
SOURCE_KEYS = (
    "source", "username", "password", "fps", "width", "height", "rotate", "flip", "realtime", "loop",
    "watch", "timeout", "transport", "ca_file", "verify", "pixel_format", "hardware_decoder", "doze",
)  # fmt: skip


@dataclass
class Progress:
    """The latest frame that was taken from a camera. Its next reader counts on from there."""

    index: int = -1
    position: float = 0.0
    at: float | None = None  # on the monotonic clock


class CameraReader:
    """Reads one source on a thread of its own. One consumer takes its frames and its changes of status."""

    def __init__(
        self,
        name: str,
        config: CameraConfig,
        progress: Progress | None = None,
        analysed: Collection[str] | None = None,
        scene: Scene | None = None,
        gate: Gate | None = None,
        state_dir: Path | None = None,
    ) -> None:
        """`analysed` has a watched folder's earlier receipts. Without it, the folder is read just once.

        Without a `scene` it keeps to `fps` and never dozes. Without a `gate`, the config's privacy masks hold
        throughout. A camera's first certificate is remembered under `state_dir`.
        """
        source = Source(config)
        self.folder = WatchedFolder(config, analysed) if config.watch else None
        self.is_finite = self.folder.is_one_pass if self.folder else source.is_finite
        self.decode_seconds = 0.0  # the CPU time of this camera's thread
        self.login_refused = False  # the next try is minutes away, to avoid a lock-out
        self._name = name
        self._config = config
        self._gate = gate or Gate(Masks.of(config))
        self._kind = kind = source.kind
        self._state_dir = state_dir
        self._queue = FrameQueue(keeps_every_frame=source.keeps_every_frame)
        self._timeline = LiveTimeline() if kind.is_live else FileTimeline(picture_interval(config))
        self._sampler = Sampler(0 if kind.stands_alone else config.usual_fps)
        self._pacing_scene = scene if config.fps is None and not kind.stands_alone else None
        self._fast_sampler = Sampler(FAST_FPS)
        self._timeouts_to_reconnect = _TIMEOUTS_TO_RECONNECT
        # A file that waits for its reader is always read fast, so that its events don't depend on timing.
        self._is_fast = bool(self._pacing_scene and source.keeps_every_frame)
        self.monitor = StreamMonitor()
        self._scene = scene if source.may_doze else None
        self.dozer = Dozer(self._is_quiet, is_enabled=config.doze)
        self._emit_next_keyframe = False  # in place of a frame that `fps` would have kept during a doze
        self._backoff = Backoff(_FIRST_RETRY, _MAX_RETRY)
        self._login_backoff = Backoff(_FIRST_LOGIN_RETRY, _MAX_LOGIN_RETRY)
        self._refusals = 0
        self._worked_seconds = 0.0  # for which the latest connection gave whole frames
        self._stopping = threading.Event()
        self._online: bool | None = None
        self._cause: str | None = None  # of being offline, as last sent
        self._broken_since: float | None = None  # no frame that was due has been whole since then
        self._is_damaged = self._has_said_rare_keys = False
        self._progress = progress if progress and not self.is_finite else Progress()
        self._index, self._first_position = -1, 0.0
        self._position = self._playback_began = 0.0
        self._busy_since: float | None = None  # None while it waits by choice
        self._thread = threading.Thread(target=self._run, name=f"camera {name}", daemon=True)

    def start(self) -> None:
        """Start the thread. Frames are numbered on from the earlier reader's."""
        if (last := self._progress).at is not None:
            self._index, self._first_position = last.index, last.position + time.monotonic() - last.at
        self._thread.start()

    def stop(self, timeout: float = 0.0) -> None:
        """Ask the thread to close the source after its current read, and wait up to `timeout` for that."""
        self._stopping.set()
        self.dozer.is_idle = False  # a doze would hold the camera until the next key frame
        self._queue.close()
        if timeout and self._thread.is_alive():
            self._thread.join(timeout)

    @property
    def may_hold_frames(self) -> bool:
        """Whether `drain` can have anything to give."""
        return self._kind.is_live and self.dozer.is_open and (self._config.doze or self.dozer.is_dozing)

    def drain(self) -> Iterator[Frame]:
        """Yield the frames that a dozing live camera still holds. Call it just before `stop`."""
        if not self.may_hold_frames:
            return
        self.dozer.is_ending = True
        deadline = time.monotonic() + DRAIN_SECONDS
        while time.monotonic() < deadline:
            is_open = self.dozer.is_open
            if isinstance(item := self.take(_DRAIN_POLL if is_open else 0), Frame):
                yield item
            elif item is None and not is_open:
                return

    @property
    def close_timeout(self) -> float:
        """The wait before the source is opened again. A local camera can't be open twice."""
        return _CLOSE_SECONDS + (self._config.timeout if self._kind.is_device else 0)

    def take(self, timeout: float | None) -> Item | None:
        """The next frame or change of status. None after `timeout` seconds at most, or once stopped."""
        if self._scene and self.dozer.is_possible:
            self.dozer.is_idle = self._scene.is_idle
        wants_extras = bool(self._pacing_scene and self._pacing_scene.needs_more_frames)
        if not self._queue.keeps_every_frame:
            self._is_fast = wants_extras
        item = self._queue.take(timeout)
        while isinstance(item, Frame) and item.is_extra and not wants_extras:
            item = self._queue.take(timeout)
        if isinstance(item, QuietCheck):
            assert self._scene
            is_quiet = self._scene.is_idle and (not item.picture or self._scene.is_unchanged(item.picture))
            self._queue.answer(item, is_quiet)
            return None
        if isinstance(item, Frame):
            last = self._progress
            last.index, last.position, last.at = item.index, item.position, time.monotonic()
        return item

    @property
    def drops(self) -> int:
        """Frames that `fps` kept, but that a newer one replaced before they were taken."""
        return self._queue.drops

    @property
    def problem(self) -> str | None:
        """What is wrong, though frames come."""
        if self.folder:
            return self.folder.problem
        config, dozer = self._config, self.dozer
        if self.monitor.is_behind:
            advice = "use the camera's sub-stream, or lower its size or frame rate"
            if dozer.has_hardware and config.hardware_decoder == "none":
                advice += ', or set hardware_decoder = "v4l2m2m"'
            if dozer.is_possible and not (config.doze or dozer.has_rare_keys):
                advice += ", or set doze"
            return f"this board can't decode the stream as fast as it comes, so it skips ahead; {advice}"
        if self._is_damaged:
            return "the video is damaged until the next key frame; have the camera send one every 1 or 2 s"
        if config.doze and dozer.has_rare_keys:
            return f"it doesn't doze: {_RARE_KEYS}"
        return None

    @property
    def stalled(self) -> bool:
        """Whether the thread has been in one read for longer than its timeouts can explain."""
        since = self._busy_since
        return since is not None and time.monotonic() - since > _STALL_MARGIN + 6 * self._config.timeout

    def _run(self) -> None:
        while not self._stopping.is_set():
            error = self._attempt()
            if self._stopping.is_set() or self.dozer.is_ending:
                break
            if self._worked_seconds > _MAX_RETRY:  # one that fails sooner keeps backing off
                self._backoff.reset()
                self._login_backoff.reset()
            if isinstance(error, LoginRefused) and parse_address(self._config).has_login:
                self._back_off_login(error)
                continue
            if error:
                self._go_offline(str(error))
            if self.is_finite and not isinstance(error, Unavailable):
                self._send(Ended(error))
                break
            if error:
                self._pause(self._backoff.next_delay())
        self._busy_since = None

    def _back_off_login(self, refusal: LoginRefused) -> None:
        """Pause for minutes, once each reading of the password has been tried."""
        self._refusals += 1
        if self._refusals % len(parse_address(self._config).passwords):
            return
        delay = self._login_backoff.next_delay()
        self.login_refused = True
        retry = f"the next try is in {delay / 60:g} minutes, or at a reload"
        self._go_offline(f"{refusal}. To avoid a lock-out, {retry}")
        self._pause(delay)
        self.login_refused = False

    def _attempt(self) -> EdgesightError | None:
        """Read one connection, or one pass through a file, and return what went wrong."""
        self._busy_since, self._worked_seconds = time.monotonic(), 0.0
        self._broken_since = None
        self._timeline.restart()
        try:
            self._read()
        except EdgesightError as error:
            return error
        except Exception as error:  # whatever a driver or library throws, the camera must be tried again
            log.debug("camera %s: unexpected error", self._name, exc_info=True)
            return EdgesightError(f"{type(error).__name__}: {error}")
        return None

    def _read(self) -> None:
        slot_of = self._slot_of if self._config.usual_fps else None
        began = last_whole = time.monotonic()
        damage: BrokenFrame | None = None
        stage = self.dozer if self._scene else PLAIN_STAGE
        opening = Opening(self._config, self._pause, slot_of, stage, self._refusals, self._state_dir)
        with closing(self.folder.captures(self._pause) if self.folder else open_source(opening)) as captures:
            for capture in captures:
                if self._stopping.is_set():
                    return
                self._busy_since = time.monotonic()
                try:
                    self._handle(capture)
                except BrokenFrame as error:
                    damage = error
                    self._check_damage(error)
                if self._broken_since is None:
                    last_whole = time.monotonic()
                    self._worked_seconds = last_whole - began
                self.decode_seconds = time.thread_time()
        if self._kind.is_live:
            raise Unavailable("the stream ended")
        if last_whole == began:
            raise InputError(f"{self._config.source}: {damage or 'it has no frames'}")

    def _slot_of(self, timestamp: float) -> int:
        sampler = self._fast_sampler if self._is_fast else self._sampler
        return sampler.slot_of(self._timeline.estimate(timestamp))

    def _handle(self, capture: Capture) -> None:
        if self.folder and capture.load is None:  # an empty folder works too
            self._go_online("watching its folder")
            return
        self._index += 1
        position, is_late = self._advance(capture), bool(capture.arrival and capture.arrival.is_late)
        is_dozing, is_due = self.dozer.is_dozing, self._sampler.is_due(position)
        self.monitor.record(is_late=is_late, is_catching_up=is_dozing and not self._config.doze)
        self.monitor.lag = time.monotonic() - capture.arrival.at if capture.arrival else 0.0
        if self._config.doze and self.dozer.has_rare_keys and not self._has_said_rare_keys:
            self._has_said_rare_keys = True
            log.warning("camera %s doesn't doze: %s", self._name, _RARE_KEYS)
        if is_dozing and is_due:  # so that `fps` keeps the same frames after it as if it hadn't dozed
            self._sampler.keep(position)
            self._emit_next_keyframe = True
        is_extra = not (is_due or is_dozing) and self._is_fast and self._fast_sampler.is_due(position)
        is_wanted = self._emit_next_keyframe if is_dozing else is_due or is_extra
        if (
            capture.load is None
            or is_late
            or not is_wanted
            or (is_extra and not self._has_time_for(position))
        ):
            return
        picture, self._emit_next_keyframe = self._arrange(capture.load()), False
        self._broken_since, self._is_damaged = None, capture.is_damaged
        if not (is_dozing or is_extra):
            self._sampler.keep(position)
        self._fast_sampler.keep(position)
        self._timeouts_to_reconnect = _TIMEOUTS_TO_RECONNECT
        taken = capture.origin.taken if capture.origin else self._capture_time(position)
        self._go_online(f"{picture.width}x{picture.height}")
        position += self._first_position
        self._send(Frame(picture, self._index, taken, position, capture.origin, is_dozing, is_extra))

    def _has_time_for(self, position: float) -> bool:
        """Whether the analysis is waiting for a frame when this one's moment comes."""
        self._capture_time(position)
        return self._queue.keeps_every_frame or self._queue.is_awaited

    def _is_quiet(self, picture: Picture | None) -> bool:
        """Ask the analysing thread. A file always does, so that reading ahead can't change its events."""
        waits = self._queue.keeps_every_frame
        if not (waits or (picture and self.dozer.is_idle)):
            return self.dozer.is_idle
        check, self._busy_since = QuietCheck(picture and self._arrange(picture)), None
        is_quiet = self._queue.ask(check, None if waits else _ANSWER_TIMEOUT)
        self._busy_since = time.monotonic()
        return is_quiet

    def _go_online(self, detail: str) -> None:
        if not self._online:
            self._online = True
            log.info("camera %s is online (%s)", self._name, detail)
            if self._config.doze and self._scene and not self.dozer.is_possible:
                log.warning("camera %s can't doze: that needs H.264 or H.265 video", self._name)
            self._send(Online())

    def _advance(self, capture: Capture) -> float:
        if isinstance(self._timeline, LiveTimeline):
            return self._timeline.advance(capture.timestamp, capture.arrival and capture.arrival.at)
        before, self._position = self._position, self._timeline.advance(capture.timestamp)
        if not self._kind.stands_alone and (gap := self._position - before) > _MAX_GAP:
            self._playback_began -= gap - _GAP_PAUSE
        return self._position

    def _arrange(self, picture: Picture) -> Picture:
        config = self._config
        if not self._kind.is_device:  # a device was asked for the size
            picture = in_true_shape(picture) if self._kind.sends_jpegs else picture
            picture = scaled(picture, config.width, config.height)
        picture = turned(picture, config.rotate, config.flip)
        orientation = Orientation(config.rotate, config.flip)
        return self._gate.admit(picture, orientation, picture.native)

    def _capture_time(self, position: float) -> float:
        """Return a frame's Unix time. A file that plays in real time waits here for that moment."""
        if isinstance(self._timeline, LiveTimeline):
            return time.time() - max(self._timeline.now() - position, 0.0)
        if self._config.realtime:
            now = time.monotonic()
            # After a hold-up, go on from here instead of racing to catch up.
            if self._playback_began + position < now - 1 or not self._online:
                self._playback_began = now - position
            self._pause(self._playback_began + position - now)
        return time.time()

    def _check_damage(self, damage: BrokenFrame) -> None:
        self._broken_since = self._broken_since or time.monotonic()
        seconds = time.monotonic() - self._broken_since
        if self._kind.is_live and seconds > self._config.timeout:
            self._go_offline(f"no whole frame for {self._config.timeout:g} s: {damage}")
            if seconds > self._timeouts_to_reconnect * self._config.timeout:
                # With equal waits, every connection could miss the key frames.
                self._timeouts_to_reconnect *= 2
                raise damage

    def _go_offline(self, reason: str) -> None:
        reason = redact(reason)
        if self._online is False and reason == self._cause:
            log.debug("camera %s is still offline: %s", self._name, reason)
            return
        # An outage has one warning, and a refused login another: it keeps the camera away for minutes.
        is_news = self._online is not False or self.login_refused
        log.log(logging.WARNING if is_news else logging.INFO, "camera %s is offline: %s", self._name, reason)
        self._online, self._cause = False, reason
        self._send(Offline(reason))

    def _send(self, item: Item) -> None:
        self._busy_since = None
        self._queue.put(item, self.dozer.slack)
        self._busy_since = time.monotonic()

    def _pause(self, seconds: float) -> bool:
        self._busy_since = None
        stopped = self._stopping.wait(seconds)
        self._busy_since = time.monotonic()
        return stopped
