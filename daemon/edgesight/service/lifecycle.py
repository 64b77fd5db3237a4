"""The main thread: signals, reloads, the watchdog, and the end of a run."""

import logging
import os
import signal
import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from edgesight import __version__, limits
from edgesight.config.edits import migrated
from edgesight.config.schema import Config
from edgesight.config.versions import Versions
from edgesight.device.commands import Change
from edgesight.device.state import restored_path
from edgesight.errors import EdgesightError, Unavailable
from edgesight.plumbing.files import NOT_OWNER, file_fingerprint
from edgesight.plumbing.memory import release_free_memory
from edgesight.plumbing.redaction import redact
from edgesight.service import systemd
from edgesight.service.changes import commit, take_back
from edgesight.service.daemon import Daemon, status_line
from edgesight.service.preflight import load_checked

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
SAVE_SECONDS = 2.0


class Service:
    """Runs a daemon, on the main thread. It reads the config at the start and on each SIGHUP."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # An Event is unsafe in a signal handler, and a SimpleQueue can sleep through its timeout for ever.
        self._wakeup = threading.Lock()
        self._stopping = self._reload_asked = False
        self._earlier: Config | None = None  # the one that ran before the latest change
        self._was_edited = False  # that change came from the page or MQTT, so the daemon wrote it
        self._reported: deque[EdgesightError] = deque(maxlen=limits.CAMERAS)
        self._restored: str | None = None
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
        """Run the daemon until it is stopped, or every source has ended."""
        os.umask(NOT_OWNER)  # all that the daemon and its workers store is private
        daemon = Daemon(_record_and_migrate(load_checked(self._path)))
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
        with suppress(RuntimeError):  # already woken
            self._wakeup.release()

    def _tick(self, daemon: Daemon) -> None:
        if (is_restored := self._is_restored(daemon)) or self._reload_asked:
            self._reload_asked = False
            self._reload(daemon, is_restored=is_restored)
        for _ in range(daemon.commands.changes.qsize()):
            if not self._stopping:
                self._change(daemon, *daemon.commands.changes.get())
                self._report(daemon)
        if fatal := [each for each in daemon.models.fatal.items() if each[1] not in self._reported]:
            self._roll_back(daemon, *fatal[0])
        daemon.state.keep_time()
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
        while daemon.notifier and not (self._stopping or daemon.notifier.wait_idle(TICK_SECONDS)):
            self._report(daemon)

    def _reload(self, daemon: Daemon, *, is_restored: bool) -> None:
        systemd.notify_reloading()
        refusal = None
        try:
            config = load_checked(self._path)
            if not is_restored:
                daemon.state.refuse_misplaced(config)
        except EdgesightError as error:
            refusal = error
            log.error("the new config is refused, and the old one keeps running: %s", error)
        else:
            if self._earlier is None or daemon.state.reviewed(config) != daemon.config:
                self._earlier, self._was_edited = daemon.config, False
            if self._switch(daemon, _record_and_migrate(config), is_restored=is_restored):
                log.info("the config is reloaded")
        daemon.refused_reload = _refused(refusal) if refusal else None
        systemd.notify_reloaded(status_line(daemon), refusal)

    def _change(self, daemon: Daemon, change: Change, outcome: Future[None]) -> None:
        """Commit and apply a change. Neither the file nor a model is read: either may be half edited."""
        try:
            config = commit(change, daemon.state)
        except EdgesightError as error:
            log.warning("a change of the config is refused: %s", error)
            outcome.set_exception(error)
            return
        if config.file != daemon.config.file:
            self._earlier, self._was_edited = daemon.config, True
        if daemon.moves_broker(config):  # the answer must go by the connection that the request came by
            outcome.set_result(None)
        self._switch(daemon, config, reread_files=False)
        if not outcome.done():
            daemon.state.wait_saved(SAVE_SECONDS)
            outcome.set_result(None)

    def _roll_back(self, daemon: Daemon, model: str, error: EdgesightError) -> None:
        """Go back to the earlier config, for a model's fault that shows only once it is in place.

        Only the latest change is taken back, and only if it brought that model, as any change may add a mask.
        """
        failed, earlier = daemon.config, self._earlier
        if earlier is None:
            raise error
        if model not in daemon.models.outdated_by(earlier, reread_files=False):
            self._reported.append(error)
            log.error("a model is out of use until the next reload: %s", error)
            return
        log.error("the new config is refused, and the old one is put back: %s", error)
        daemon.refused_reload = _refused(error)
        if self._was_edited:
            with suppress(EdgesightError):
                take_back(failed, earlier)
        self._switch(daemon, earlier, reread_files=False)

    def _switch(
        self, daemon: Daemon, config: Config, *, reread_files: bool = True, is_restored: bool = False
    ) -> bool:
        """Move the daemon to a config. Returns False if a stop cut that short."""
        daemon.retire(config, reread_files=reread_files, is_restored=is_restored)
        while not (self._stopping or daemon.has_retired(TICK_SECONDS)):
            self._report(daemon)
        if self._stopping:
            return False
        daemon.adopt(config)
        return True

    def _is_restored(self, daemon: Daemon) -> bool:
        """True once for each state file that `edgesight restore` leaves."""
        path = restored_path(daemon.config)
        found = file_fingerprint(path) if path and os.path.exists(path) else None  # noqa: PTH110
        is_new, self._restored = found not in (None, self._restored), found
        return is_new


def _record_and_migrate(config: Config) -> Config:
    """Keep a loaded config's text among the versions, and finish its migration."""
    assert config.file
    with suppress(Unavailable):  # the next edit tries again, and says why not
        Versions(config).add(config.file.text, "file")
    return migrated(config)


def _refused(error: EdgesightError) -> str:
    return redact(f"the last reload was refused, so the old config still runs: {error}")
