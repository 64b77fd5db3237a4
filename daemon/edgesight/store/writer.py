"""The one thread that touches the state file, so that a slow disk holds up only what waits to be saved."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from edgesight.store.outbox import Outbox
from edgesight.store.stranded import StrandedEvents
from edgesight.values.stats import OutboxStats

log = logging.getLogger(__name__)

IDLE_SAVE_SECONDS = 1.0  # for what nobody waits on: acknowledgements, and retries on a failing disk
SCAN_SECONDS = 5.0
DISK_TIMEOUT = 20.0


class StoreWriter:
    """Saves and reads the outbox when asked, and calls `on_progress` after each time.

    `prepare` is called under the outbox's lock before each time, and what it returns after the save.
    """

    def __init__(
        self,
        outbox: Outbox,
        on_progress: Callable[[], None],
        prepare: Callable[[], Callable[[], None]],
        earlier_folder: Path | None,
    ) -> None:
        self._outbox, self._on_progress, self._prepare = outbox, on_progress, prepare
        self._stranded = StrandedEvents(outbox, earlier_folder)
        self._requested = self._completed = 0
        self._read_after: int | None = None
        self._busy_since: float | None = None
        self._next_idle_save = self._next_scan = 0.0
        self._closing = False
        self._wakeup = threading.Event()
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)

    def start(self) -> None:
        """Save all that was asked for so far, and then start the thread."""
        self._work()
        self._thread.start()

    def close(self, after_save: Callable[[], None]) -> None:
        """Stop the thread and save, however slow the disk is, since what is unsaved would be lost."""
        self._closing = True
        self._wakeup.set()
        if self._thread.is_alive():
            self._thread.join()
        self._outbox.save()
        after_save()
        self._outbox.close()

    def request_save(self) -> int:
        """Ask for a save, under the outbox's lock. Returns a number for `has_saved`."""
        self._requested += 1
        self._wakeup.set()
        return self._requested

    def has_saved(self, request: int) -> bool:
        """Whether that save is done, has failed or hangs. In each case, its events may be sent."""
        return request <= self._completed or self.is_hung

    def request_read(self, seq: int) -> None:
        """Have the events that follow `seq` brought into the outbox's cache."""
        self._read_after = seq
        self._wakeup.set()

    @property
    def is_hung(self) -> bool:
        """Whether the disk has kept this thread for longer than its timeout."""
        since = self._busy_since
        return since is not None and time.monotonic() - since > DISK_TIMEOUT

    def stats(self) -> OutboxStats:
        """The outbox's part of `stats`."""
        stats, stranded = self._outbox.stats(), self._stranded
        hung = f"the disk of {self._outbox.path} has not answered for {DISK_TIMEOUT:g} s"
        problem = "; ".join(filter(None, [hung if self.is_hung else None, stats.problem, stranded.problem]))
        return replace(stats, stranded=stranded.count or None, problem=problem or None)

    def _run(self) -> None:
        while not self._closing:
            self._wakeup.wait(IDLE_SAVE_SECONDS)
            self._wakeup.clear()
            try:
                self._work()
            except Exception:  # whatever it was, later events still need this thread
                log.exception("The state file's thread failed unexpectedly")
                time.sleep(IDLE_SAVE_SECONDS)

    def _work(self) -> None:
        with (outbox := self._outbox).lock:
            requested, after_save = self._requested, self._prepare()
        self._busy_since = now = time.monotonic()
        try:
            if requested > self._completed or (outbox.needs_saving and now >= self._next_idle_save):
                outbox.save()
                self._next_idle_save = time.monotonic() + IDLE_SAVE_SECONDS
            after_save()
            if now >= self._next_scan:
                self._stranded.scan()
                self._next_scan = time.monotonic() + SCAN_SECONDS
            seq, self._read_after = self._read_after, None
            if seq is not None and not outbox.events_after(seq, 1) and not outbox.is_saved:
                time.sleep(IDLE_SAVE_SECONDS)  # it will be asked for again at once
        finally:
            self._completed, self._busy_since = requested, None
        self._on_progress()
