"""The main thread: signals, reloads, the watchdog, and the end of a run."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from edgesight import __version__
from edgesight.config.edits import with_saved_edits
from edgesight.config.schema import Config
from edgesight.errors import EdgesightError
from edgesight.files import NOT_OWNER
from edgesight.memory import release_free_memory
from edgesight.redaction import redact
from edgesight.service import systemd
from edgesight.service.daemon import Daemon, status_line

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25


class Service:
    """Runs a daemon, on the main thread. `load` gives the config, at the start and on each SIGHUP."""

    def __init__(self, load: Callable[[], Config]) -> None:
        self._load = load
        # An Event is unsafe in a signal handler, and a SimpleQueue can sleep through its timeout for ever.
        self._wakeup = threading.Lock()
        self._stopping = self._reload_asked = False
        self._fallback: Config | None = None  # the last config that worked, once there has been a reload
        self._reported_fault: EdgesightError | None = None
        self._status = ""
        self._next_stats = self._next_ping = 0.0
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop())
        signal.signal(signal.SIGHUP, lambda *_: self._ask_reload())

    def stop(self) -> None:
        """Make `run` return. Safe in a signal handler."""
        self._stopping = True
        self._wake()

    def run(self) -> None:
        """Until it is stopped, or every source has ended."""
        os.umask(NOT_OWNER)  # all that the daemon and its workers store is private
        daemon = Daemon(self._load())
        try:
            daemon.start()
            log.info("edgesight %s is running as %s", __version__, daemon.config.device.name)
            systemd.notify_ready(status_line(daemon))
            while not self._stopping:
                self._tick(daemon)
                self._wakeup.acquire(timeout=min(TICK_SECONDS, daemon.config.mqtt.stats_interval))
        finally:
            systemd.notify_stopping()
            daemon.close()

    def _ask_reload(self) -> None:
        self._reload_asked = True
        self._wake()

    def _wake(self) -> None:
        with suppress(RuntimeError):  # it has been woken already
            self._wakeup.release()

    def _tick(self, daemon: Daemon) -> None:
        if self._reload_asked:
            self._reload_asked = False
            self._reload(daemon)
        while not daemon.edit_requests.empty():
            self._apply_edits(daemon, daemon.edit_requests.get())
        if (fatal := daemon.models.fatal) and fatal is not self._reported_fault:
            self._roll_back(daemon, fatal)
        if endings := daemon.endings():
            self._deliver(daemon)
            if error := next((ended.error for ended in endings if ended.error), None):
                raise error
            self.stop()
        else:
            self._report(daemon)

    def _report(self, daemon: Daemon) -> None:
        daemon.retry_page()
        for loop in daemon.cameras.values():
            loop.update_status()
        now, status = time.monotonic(), status_line(daemon)
        if status != self._status:
            systemd.notify_status(status)
        if status != self._status or now >= self._next_stats:
            self._status, self._next_stats = status, now + daemon.config.mqtt.stats_interval
            release_free_memory()
            daemon.publisher.publish_stats(daemon.stats())
        if now >= self._next_ping and (interval := systemd.watchdog_interval()):
            self._next_ping = now + interval
            if daemon.is_stalled():
                log.error("one of the daemon's loops is stuck, so the watchdog pings stop")
            else:
                systemd.ping_watchdog()

    def _deliver(self, daemon: Daemon) -> None:
        daemon.publisher.publish_stats(daemon.stats())
        if not (daemon.publisher.drain(1.0) or daemon.publisher.refusal):
            log.info("every source has ended; waiting for the broker to take the last messages")
        while not (self._stopping or daemon.publisher.drain(TICK_SECONDS)):
            if refusal := daemon.publisher.refusal:
                raise EdgesightError(f"{refusal}. The events stay in the outbox for the next run")
            self._report(daemon)

    def _reload(self, daemon: Daemon) -> None:
        systemd.notify_reloading()
        refusal = None
        try:
            config = self._load()
        except EdgesightError as error:
            refusal = error
            log.error("the new config is refused, and the old one keeps running: %s", error)
        else:
            if self._fallback is None or daemon.models.are_running:
                self._fallback = daemon.config
            try:
                if self._switch(daemon, config):
                    log.info("the config is reloaded")
            except EdgesightError as error:
                refusal = error
                self._roll_back(daemon, error)
        daemon.refused_reload = _refused(refusal) if refusal else None
        systemd.notify_reloaded(status_line(daemon), refusal)

    def _apply_edits(self, daemon: Daemon, applied: Future[None]) -> None:
        """The config and its models aren't read again: the user may be halfway through changing them."""
        try:
            config = with_saved_edits(daemon.config, daemon.check)
            if self._fallback:  # going back to it must not undo an edit
                self._fallback = with_saved_edits(self._fallback, daemon.check)
            self._switch(daemon, config, reread_files=False)
        except EdgesightError as error:
            log.error("the page's edits can't be applied: %s", error)
            applied.set_exception(error)
        else:
            applied.set_result(None)

    def _roll_back(self, daemon: Daemon, error: EdgesightError) -> None:
        """Some faults, such as an op that the runtime lacks, show only once in place."""
        if self._fallback is None:
            raise error
        if error is daemon.models.fatal and self._fallback == daemon.config:  # as when its file was replaced
            self._reported_fault = error
            log.error("a model is out of use until the next reload: %s", error)
        else:
            log.error("the new config is refused, and the old one is put back: %s", error)
            daemon.refused_reload = _refused(error)
            self._switch(daemon, self._fallback)

    def _switch(self, daemon: Daemon, config: Config, *, reread_files: bool = True) -> bool:
        """False if a stop cut it short."""
        daemon.retire(config, reread_files=reread_files)
        while not (self._stopping or daemon.has_retired(TICK_SECONDS)):
            self._report(daemon)
        if self._stopping:
            return False
        daemon.adopt(config)
        return True


def _refused(error: EdgesightError) -> str:
    return redact(f"the last reload was refused, so the old config still runs: {error}")
