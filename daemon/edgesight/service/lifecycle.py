"""The main thread: signals, reloads, the watchdog, and the end of a run."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NoReturn

from edgesight import __version__
from edgesight.config.schema import Config
from edgesight.errors import EdgesightError
from edgesight.service import systemd
from edgesight.service.camera_loop import CameraLoop
from edgesight.service.daemon import Daemon
from edgesight.service.status import status_line

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25


class Service:
    """`load` gives the config, at the start and on each SIGHUP. Make and run it on the main thread."""

    def __init__(self, load: Callable[[], Config]) -> None:
        self._load = load
        self._wake: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe to use in a signal handler
        self._stopping = self._reload_asked = False
        self._fallback: Config | None = None  # the config before the last reload
        self._leaving: list[CameraLoop] = []
        self._status = ""
        self._next_stats = self._next_feed = 0.0
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop())
        signal.signal(signal.SIGHUP, lambda *_: self._ask_reload())

    def stop(self) -> None:
        self._stopping = True
        self._wake.put(None)

    def run(self) -> None:
        daemon = Daemon(self._load())
        try:
            daemon.start()
            log.info("edgesight %s is running as %s", __version__, daemon.config.device.name)
            systemd.notify_ready(status_line(daemon))
            while not self._stopping:
                self._tick(daemon)
                with suppress(Empty):
                    self._wake.get(timeout=min(TICK_SECONDS, daemon.config.mqtt.stats_interval))
        finally:
            systemd.notify_stopping()
            daemon.close(self._leaving)

    def _ask_reload(self) -> None:
        self._reload_asked = True
        self._wake.put(None)

    def _tick(self, daemon: Daemon) -> None:
        if self._reload_asked:
            self._reload_asked = False
            self._reload(daemon)
        if fatal := daemon.models.fatal:
            self._go_back(daemon, fatal)
        if endings := daemon.endings():
            self._deliver(daemon)
            if error := next((ended.error for ended in endings if ended.error), None):
                raise error
            self.stop()
        else:
            self._report(daemon)

    def _report(self, daemon: Daemon) -> None:
        now, status = time.monotonic(), status_line(daemon)
        if status != self._status:
            systemd.notify_status(status)
        if status != self._status or now >= self._next_stats:
            self._status, self._next_stats = status, now + daemon.config.mqtt.stats_interval
            daemon.publisher.publish_stats(daemon.stats())
        if now >= self._next_feed and (interval := systemd.watchdog_interval()):
            self._next_feed = now + interval
            if daemon.is_stalled():
                log.error("one of the daemon's loops is stuck, so the watchdog goes unfed")
            else:
                systemd.feed_watchdog()

    def _deliver(self, daemon: Daemon) -> None:
        daemon.publisher.publish_stats(daemon.stats())
        if not daemon.publisher.drain(1.0):
            log.info("every source has ended; waiting for the broker to take the last messages")
        while not (self._stopping or daemon.publisher.drain(TICK_SECONDS)):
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
            self._fallback = daemon.config
            try:
                self._switch(daemon, config)
                log.info("the config is reloaded")
            except EdgesightError as error:
                refusal = error
                self._go_back(daemon, error)
        systemd.notify_reloaded(status_line(daemon), refusal)

    def _go_back(self, daemon: Daemon, error: EdgesightError) -> None:
        """Some faults, such as an op that the runtime lacks or a port in use, show only once in place."""
        config, self._fallback = self._fallback, None
        if config is None:
            raise error
        log.error("the new config is refused, and the old one is put back: %s", error)
        self._switch(daemon, config)

    def _switch(self, daemon: Daemon, config: Config) -> None:
        self._leaving = daemon.retire(config)
        while not all(loop.join(TICK_SECONDS) for loop in self._leaving):
            if self._stopping:
                return
            self._report(daemon)
        self._leaving = []
        daemon.adopt(config)


def exit_at_once() -> NoReturn:
    """For after `run`. A camera's thread may still be inside FFmpeg, where Python's teardown would abort."""
    logging.shutdown()
    sys.stdout.flush()
    os._exit(0)
