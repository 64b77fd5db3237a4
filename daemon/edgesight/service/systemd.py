"""What the daemon tells systemd. Outside a `Type=notify` unit, nothing happens."""

import functools
import logging
import os
import time
from collections.abc import Callable

from edgesight.plumbing.files import write_atomically
from edgesight.plumbing.redaction import redact
from edgesight.service.reload import outcome_path

log = logging.getLogger(__name__)


PINGS_PER_TIMEOUT = 4


def notify_ready(status: str) -> None:
    """Say that the daemon has started."""
    _notify("READY=1", _status_field(status))


def notify_status(text: str) -> None:
    """Set the line that `systemctl status` shows."""
    _notify(_status_field(text))


def notify_reloading() -> None:
    """Say that a reload has begun. `notify_reloaded` must follow, whether or not the config is taken."""
    _notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")


def notify_reloaded(status: str, refusal: Exception | None) -> None:
    """Say that a reload is over. With a `refusal`, `systemctl reload` fails."""
    notify_ready(status)
    if os.environ.get("NOTIFY_SOCKET") and (path := outcome_path()):
        try:
            with write_atomically(path) as file:
                file.write(redact(str(refusal or "")).encode(errors="replace"))
        except OSError as error:
            log.warning("can't answer `systemctl reload`: %s", error.strerror)


def notify_stopping() -> None:
    """Say that the daemon is shutting down."""
    _notify("STOPPING=1", _status_field("Stopping"))


def ping_watchdog() -> None:
    """Say that the daemon is alive. Without these pings, systemd restarts it."""
    _notify("WATCHDOG=1")


def watchdog_interval() -> float | None:
    """Seconds between pings, or None if no watchdog waits for this process."""
    microseconds = int(os.environ.get("WATCHDOG_USEC") or 0)
    watched = int(os.environ.get("WATCHDOG_PID") or os.getpid())
    if not microseconds or watched != os.getpid():
        return None
    return microseconds / 1e6 / PINGS_PER_TIMEOUT


def _status_field(text: str) -> str:
    # A line break would start another field, and the text can hold a camera's error message.
    return "STATUS=" + " ".join(redact(text).split())


def _notify(*fields: str) -> None:
    if os.environ.get("NOTIFY_SOCKET") and (send := _sender()):
        try:
            send("\n".join(fields))
        except OSError as error:
            log.warning("can't notify systemd: %s", error.strerror)


@functools.cache
def _sender() -> Callable[[str], object] | None:
    try:
        from systemd.daemon import notify
    except ImportError:
        log.error("systemd waits for word from edgesight, which needs systemd-python (the `systemd` extra)")
        return None
    send: Callable[[str], object] = notify
    return send
