"""A camera's thread: reads its source for ever, applies `fps`, and says when it comes and goes."""

import logging
import threading
import time
from contextlib import closing

from edgesight.backoff import Backoff
from edgesight.cameras.address import LoginRefused, parse_address
from edgesight.cameras.capture import BrokenFrame, Capture
from edgesight.cameras.frame import Frame, Picture
from edgesight.cameras.mailbox import Ended, Item, Mailbox, Offline, Online
from edgesight.cameras.sources import Kind, kind_of, open_source, picture_interval
from edgesight.cameras.timing import FileTimeline, LiveTimeline, Sampler
from edgesight.cameras.views import scaled, turned
from edgesight.config.schema import CameraConfig
from edgesight.errors import EdgesightError, InputError, Unavailable
from edgesight.redaction import redact

__all__ = ["Ended", "Feed", "Offline", "Online"]

log = logging.getLogger(__name__)

_FIRST_RETRY, _LONGEST_RETRY = 0.5, 10.0
# Cameras lock an address out after about five failed logins, Hikvision's for 30 minutes.
_FIRST_LOGIN_RETRY, _LONGEST_LOGIN_RETRY = 600.0, 3600.0
_TIMEOUTS_TO_RECONNECT = 6  # while data flows a key frame may yet come, and some cameras send them rarely
_STALL_MARGIN = 60.0  # name look-ups ignore our deadlines, and can take half of this


class Feed:
    def __init__(self, name: str, config: CameraConfig) -> None:
        kind = kind_of(config.source)
        self.is_finite = not kind.is_live and not config.loop
        self.decode_seconds = 0.0  # the CPU time of this camera's thread
        self.login_refused = False  # it is waiting for minutes, so as not to be locked out
        self._name = name
        self._config = config
        self._kind = kind
        lossless = kind is Kind.PICTURES or (kind is Kind.VIDEO and not config.realtime)
        self._mailbox = Mailbox(lossless=lossless)
        self._timeline = LiveTimeline() if kind.is_live else FileTimeline(picture_interval(config))
        self._sampler = Sampler(0 if kind is Kind.PICTURES else config.fps)
        self._backoff = Backoff(_FIRST_RETRY, _LONGEST_RETRY)
        self._login_backoff = Backoff(_FIRST_LOGIN_RETRY, _LONGEST_LOGIN_RETRY)
        self._refusals = 0
        self._stopping = threading.Event()
        self._online: bool | None = None
        self._index = -1
        self._playback_began = 0.0
        self._busy_since: float | None = None  # None while it waits by choice

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"camera {self._name}", daemon=True).start()

    def stop(self) -> None:
        """Returns at once. The thread lets go of the source when its read in progress ends."""
        self._stopping.set()
        self._mailbox.close()

    def take(self, timeout: float | None) -> Item | None:
        return self._mailbox.take(timeout)

    @property
    def drops(self) -> int:
        """Frames that `fps` kept, but that a newer one replaced before they were taken."""
        return self._mailbox.drops

    @property
    def stalled(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > _STALL_MARGIN + 6 * self._config.timeout

    def _run(self) -> None:
        while not self._stopping.is_set():
            error = self._attempt()
            if self._stopping.is_set():
                break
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
        """Each reading of the password is tried once, and then none for minutes."""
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
        """One connection, or one pass through a file, and what went wrong with it."""
        self._busy_since = time.monotonic()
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
        turn_of = self._turn_of if self._config.fps else None
        began = last_whole = time.monotonic()
        damage: BrokenFrame | None = None
        with closing(open_source(self._config, turn_of, self._pause, self._refusals)) as captures:
            for capture in captures:
                if self._stopping.is_set():
                    return
                self._busy_since = time.monotonic()
                try:
                    self._handle(capture)
                except BrokenFrame as error:
                    damage = error
                    self._judge_damage(error, time.monotonic() - last_whole)
                else:
                    last_whole = time.monotonic()
                    if last_whole - began > _LONGEST_RETRY:  # one that fails sooner keeps backing off
                        self._backoff.reset()
                        self._login_backoff.reset()
                self.decode_seconds = time.thread_time()
        if self._kind.is_live:
            raise Unavailable("the stream ended")
        if last_whole == began:
            raise InputError(f"{self._config.source}: {damage or 'it has no frames'}")

    def _turn_of(self, timestamp: float) -> int:
        return self._sampler.turn_of(self._timeline.estimate(timestamp))

    def _handle(self, capture: Capture) -> None:
        self._index += 1
        position = self._timeline.advance(capture.timestamp)
        if capture.load is None or not self._sampler.is_due(position):
            return
        picture = self._arrange(capture.load())
        self._sampler.keep(position)
        frame = Frame(picture, self._index, self._capture_time(position), position)
        if not self._online:
            self._online = True
            log.info("camera %s is online (%dx%d)", self._name, picture.width, picture.height)
            self._send(Online())
        self._send(frame)

    def _arrange(self, picture: Picture) -> Picture:
        if self._kind not in (Kind.V4L2, Kind.PICAMERA):  # those were asked for the size
            picture = scaled(picture, self._config.width, self._config.height)
        return turned(picture, self._config.rotate, self._config.flip)

    def _capture_time(self, position: float) -> float:
        """A file that plays in real time waits here for its frame's moment."""
        if isinstance(self._timeline, LiveTimeline):
            return time.time() - max(self._timeline.now() - position, 0.0)
        if self._config.realtime:
            now = time.monotonic()
            # After a hold-up it goes on from where it was, and doesn't race to catch up.
            if self._playback_began + position < now - 1 or not self._online:
                self._playback_began = now - position
            self._pause(self._playback_began + position - now)
        return time.time()

    def _judge_damage(self, damage: BrokenFrame, seconds: float) -> None:
        if self._kind.is_live and seconds > self._config.timeout:
            self._go_offline(f"no whole frame for {self._config.timeout:g} s: {damage}")
            if seconds > _TIMEOUTS_TO_RECONNECT * self._config.timeout:
                raise damage

    def _go_offline(self, reason: str) -> None:
        reason = redact(reason)
        # A refused login is news even then: it explains why the camera stays away once it is back.
        if self._online is False and not self.login_refused:
            log.debug("camera %s is still offline: %s", self._name, reason)
            return
        self._online = False
        log.warning("camera %s is offline: %s", self._name, reason)
        self._send(Offline(reason))

    def _send(self, item: Item) -> None:
        self._busy_since = None
        self._mailbox.put(item)
        self._busy_since = time.monotonic()

    def _pause(self, seconds: float) -> bool:
        self._busy_since = None
        stopped = self._stopping.wait(seconds)
        self._busy_since = time.monotonic()
        return stopped
