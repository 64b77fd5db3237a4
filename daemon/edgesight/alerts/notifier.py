"""Sends each alert with its picture through Apprise. What can't be sent waits on disk, and is tried again."""

import base64
import hashlib
import json
import logging
import secrets
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import cattrs

from edgesight import limits
from edgesight.cameras.frame import Frame
from edgesight.cameras.picture_formats import decode_still
from edgesight.cameras.privacy import Masks, Orientation
from edgesight.device.state import DeviceState, Feed
from edgesight.drawing import encode_jpeg
from edgesight.errors import InputError
from edgesight.pictures.stamps import Stamp
from edgesight.plumbing.backoff import Backoff
from edgesight.plumbing.files import read_limited, write_atomically
from edgesight.plumbing.redaction import Secret
from edgesight.store.state import Timestamp, age, now
from edgesight.values.geometry import WHOLE
from edgesight.values.results import FRESH_SECONDS, Report
from edgesight.values.stats import AlertStats

log = logging.getLogger(__name__)
logging.getLogger("apprise").disabled = True  # its messages can quote a part of a URL

FOLDER, FORMAT = "notifications", 1  # format 1: a JSON file for each `Notification`
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1.0, 30.0
LOST_SECONDS = 600.0  # for which one that was given up stays in health


@dataclass(eq=False)
class Notification:
    """One alert, and the targets that don't have it yet: digests of their URLs, which are secret."""

    targets: list[str]
    camera: str
    message: str
    made: Timestamp
    picture: str = field(repr=False)  # a JPEG in base64, or nothing
    polygons: tuple[tuple[tuple[float, float], ...], ...]  # the picture's masks, under `orientation`
    orientation: Orientation
    name: str = field(default_factory=lambda: f"{time.time_ns():020}-{secrets.token_hex(2)}.json")
    format: int = FORMAT


def check_url(url: Secret) -> None:
    """Raise InputError, without quoting the URL, if Apprise doesn't take it."""
    import apprise

    if not apprise.Apprise().add(url.reveal()):
        raise InputError(
            "Apprise doesn't take one of these; expected URLs such as ntfys://ntfy.example/topic"
        )


def notify(url: Secret, title: str, message: str, jpeg: bytes = b"") -> str | None:
    """Send one notification. Returns why it failed, if it did."""
    import apprise

    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "picture.jpg").write_bytes(jpeg)
            is_sent = apprise.Apprise(url.reveal()).notify(
                title=title,
                body=message,
                body_format=apprise.NotifyFormat.TEXT,
                attach=f"{folder}/picture.jpg" if jpeg else None,
            )
    except Exception as error:  # whatever it was, its text may hold the URL
        return type(error).__name__
    return None if is_sent else "it can't be reached, or refuses"


class Notifier:
    """The sink that sends alerts. Each target has a thread while it has work, so none holds up another."""

    def __init__(self, state: DeviceState) -> None:
        self._state, self._folder = state, state.config.device.state_dir / FOLDER
        self._changed, self._disk = threading.Condition(), threading.Lock()
        self._waiting = [each for path in sorted(self._folder.glob("*.json")) if (each := _read(path))]
        self._threads: dict[str, threading.Thread] = {}
        self._failing: dict[str, str] = {}  # by target: the problem
        self._sent = self._dropped = 0
        self._lost_at: float | None = None
        self._is_closed = False
        with self._changed:
            self._start_threads()

    def take(self, feed: Feed, frame: Frame | None, report: Report) -> Report:
        """Queue the report's alerts, waiting for neither the disk nor the network."""
        config = self._state.config
        for event in report.events:
            rule = config.alerts.get(event.alert or "")
            if rule and rule.notify and feed.camera in config.cameras:
                shots = (s for s in report.snapshots if (s.alert, s.track) == (event.alert, event.track))
                shot = next(shots, None)
                notification = Notification(
                    targets=list(dict.fromkeys(map(_digest, rule.notify))),
                    camera=feed.camera,
                    message=event.message or "",
                    made=now(),
                    picture=base64.b64encode(shot.jpeg).decode() if shot else "",
                    polygons=shot.masks if shot else (),
                    orientation=Orientation.of(config.cameras[feed.camera]),
                )
                with self._changed:
                    self._waiting.append(notification)
                    self._start_threads()
        return report

    def wait_idle(self, timeout: float) -> bool:
        """Wait until all is sent, but to the targets that fail. Returns False on a timeout."""
        with self._changed:
            return self._changed.wait_for(lambda: self._threads.keys() <= self._failing.keys(), timeout)

    def close(self, timeout: float = 2.0) -> None:
        """Send what can be sent in a moment. The rest is kept for the next start."""
        self.wait_idle(timeout)
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._store()

    def stats(self) -> AlertStats:
        """The alerts' part of `stats`."""
        with self._changed:
            problems = list(self._failing.values())
            if self._lost_at is not None and time.monotonic() - self._lost_at < LOST_SECONDS:
                problems.append("a notification was given up")
            problem = "; ".join(problems) or None
            return AlertStats(
                sent=self._sent, waiting=len(self._waiting), dropped=self._dropped, problem=problem
            )

    def _start_threads(self) -> None:
        for target in {target for each in self._waiting for target in each.targets} - self._threads.keys():
            thread = threading.Thread(target=self._run, args=[target], name="notify", daemon=True)
            self._threads[target] = thread
            thread.start()
        self._changed.notify_all()

    def _run(self, target: str) -> None:
        backoff = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
        while notification := self._next_for(target):
            self._store()
            problem = self._send(notification, target)
            with self._changed:
                if problem:
                    if target not in self._failing:
                        log.error("%s", problem)
                    self._failing[target] = problem
                    self._changed.notify_all()
                    self._changed.wait_for(self._until_closed_or_added_to(), backoff.next_delay())
                    continue
                self._failing.pop(target, None)
                notification.targets = [each for each in notification.targets if each != target]
                self._waiting = [each for each in self._waiting if each.targets]
            backoff.reset()
            self._store(changed=notification)

    def _until_closed_or_added_to(self) -> Callable[[], bool]:
        known = set(self._waiting)
        return lambda: self._is_closed or not known.issuperset(self._waiting)

    def _next_for(self, target: str) -> Notification | None:
        """Drop stale notifications, and return this target's oldest. With none, its thread must end."""
        with self._changed:
            fresh = [each for each in self._waiting if age(each.made, now()) < limits.NOTIFICATION_SECONDS]
            if lost := len(self._waiting) - len(fresh := fresh[-limits.NOTIFICATIONS :]):
                self._waiting, self._dropped, self._lost_at = fresh, self._dropped + lost, time.monotonic()
            if not self._is_closed and (own := [each for each in self._waiting if target in each.targets]):
                return own[0]
            del self._threads[target]
            self._failing.pop(target, None)
            self._changed.notify_all()
        return None

    def _send(self, notification: Notification, target: str) -> str | None:
        """Send to one target, unless it has left the config. Returns the problem, if there is one."""
        alerts = self._state.config.alerts.items()
        matches = ((name, url) for name, rule in alerts for url in rule.notify if _digest(url) == target)
        alert, url = next(matches, ("", None))
        if url is None:
            return None
        message = notification.message
        if (seconds := age(notification.made, now())) >= FRESH_SECONDS:
            message += f" (late: at {time.strftime('%H:%M on %a', time.localtime(time.time() - seconds))})"
        if cause := notify(url, notification.camera, message, self._picture_of(notification)):
            scheme = url.reveal().partition(":")[0]
            return f"{alert} can't notify its {scheme} target ({cause}), and tries again"
        self._sent += 1
        return None

    def _picture_of(self, notification: Notification) -> bytes:
        """Its JPEG under the present masks, or nothing if its camera has left the config."""
        cameras, jpeg = self._state.config.cameras, base64.b64decode(notification.picture)
        in_force = [Masks.of(cameras[k]) for k in cameras if notification.camera in self._state.names_of(k)]
        stamp = Stamp(notification.camera, WHOLE, Masks(notification.polygons, notification.orientation))
        if not (jpeg and in_force):
            return b""
        if not stamp.lacks(in_force):
            return jpeg
        with suppress(InputError):
            return encode_jpeg(stamp.cover(decode_still(jpeg), in_force).rgb())
        return b""

    def _store(self, changed: Notification | None = None) -> None:
        """Make the folder hold what waits. On a disk that fails, that is sent from memory."""
        with self._disk, suppress(OSError):
            waiting = {each.name: each for each in self._waiting}
            stored = {path.name for path in self._folder.glob("*.json")}
            for name in stored - waiting.keys():
                (self._folder / name).unlink()
            for name, each in waiting.items():
                if name not in stored or each is changed:
                    with write_atomically(self._folder / name) as file:
                        file.write(json.dumps(vars(each)).encode())


def _digest(url: Secret) -> str:
    return hashlib.sha256(url.reveal().encode()).hexdigest()[:16]


def _read(path: Path) -> Notification | None:
    with suppress(InputError, ValueError, TypeError, cattrs.BaseValidationError):
        fields = json.loads(read_limited(path, limits.PICTURE_BYTES))
        return cattrs.structure(fields | {"name": path.name}, Notification)
    return None
