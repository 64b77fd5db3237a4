"""Writes the history, on the store's thread, and corrects it when the board's clock is set."""

import json
import logging
import math
import secrets
import sqlite3
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edgesight import limits
from edgesight.errors import InputError, Unavailable
from edgesight.history import tables
from edgesight.history.file import HOUR, connect, day_around
from edgesight.history.tables import Dated, Step, Watch
from edgesight.plumbing.files import read_limited, rename_together
from edgesight.store.database import DAMAGE_CODES
from edgesight.store.state import Timestamp, now

log = logging.getLogger(__name__)

MAX_WAITING = 60_000  # events, while the disk fails; it is also room for a full outbox at the first start
WATCH_SECONDS = 300.0  # between the writes of a device that has no events
# A board with no clock of its own starts with a wrong time, and steps to the right one once online.
# A step early in a run therefore moves all that the run has recorded.
STEP_SECONDS, UNSURE_SECONDS, MAX_UNSURE = 30.0, 24 * HOUR, 5000
RECENT_EVENTS = "recent-events.jsonl"  # in which earlier releases kept the page's list


class Entry(NamedTuple):
    """An event that waits to be recorded."""

    event: Step
    made: Timestamp | None  # None: its time is from an earlier run, or from a file, and so is never corrected


class Recorder:
    """Queues events from any thread, and writes them. `write` and `close` are for one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.path, self.days = path, 0
        self.problem: str | None = None
        # Arrivals, by camera id and label. Replaced, never changed.
        self.today: dict[str, dict[str, int]] = {}
        self.waiting: deque[Entry] = deque()
        self._database: sqlite3.Connection | None = None
        self._names: Mapping[str, tuple[str, bool]] = {}
        self._saved_names: Mapping[str, tuple[str, bool]] = {}
        self._lock = threading.Lock()
        self._online_since: dict[str, float] = {}  # by uptime, as are `_watches`
        self._watches: list[Watch] = []
        began = now()
        self._offset, self._sure_at = began.wall - began.uptime, began.uptime + UNSURE_SECONDS
        self._unsure: list[Dated] = []
        self._day, self._next_write, self._next_prune = (0, 0), 0.0, began.uptime + WATCH_SECONDS
        self._notice: str | None = None

    def add(self, event: Step, made: Timestamp | None) -> None:
        """Queue an event."""
        if len(self.waiting) < MAX_WAITING:
            self.waiting.append(Entry(event, made))

    def set_names(self, names: Mapping[str, tuple[str, bool]]) -> None:
        """Set each id's present name, and for a line, whether it is flipped."""
        self._names = names

    def set_online(self, camera: str, is_online: bool) -> None:
        """Count the time for which a camera is online, by its id."""
        with self._lock:
            if is_online:
                self._online_since.setdefault(camera, now().uptime)
            elif (since := self._online_since.pop(camera, None)) is not None:
                self._watches.append(Watch(since, now().uptime - since, camera))

    def write(self, count: int, *, is_last: bool = False) -> None:
        """Record the first `count` that wait, and all else that is due. A fault shows in `problem`."""
        present = now()
        is_same_day = self._day[0] <= present.wall < self._day[1]
        has_stepped = abs(present.wall - present.uptime - self._offset) > STEP_SECONDS
        is_due = is_last or has_stepped or not is_same_day or present.uptime >= self._next_write
        if not (count or is_due or self._watches or self._names != self._saved_names):
            return
        try:
            self._database = self._database or connect(self.path, to_write=True)
            self._write(self._database, count, present)
            self.problem = self._notice
        except (sqlite3.Error, OSError, Unavailable, ValueError) as error:
            self._fail(error)

    def close(self) -> None:
        """Record all that waits."""
        self.write(len(self.waiting), is_last=True)
        if self._database:
            self._database.close()
            self._database = None

    def _write(self, database: sqlite3.Connection, count: int, present: Timestamp) -> None:
        """Write in one transaction, and take from the queues only once that has worked."""
        with self._lock:
            for camera, since in self._online_since.items():
                self._watches.append(Watch(since, max(present.uptime - since, 0), camera))
                self._online_since[camera] = max(since, present.uptime)
            watches, names = list(self._watches), self._names
        offset = present.wall - present.uptime
        step = offset - self._offset if abs(offset - self._offset) > STEP_SECONDS else 0.0
        with database:
            unsure = [_moved(database, each, step) for each in self._unsure] if step else self._unsure
            added = list(self._record(database, [self.waiting[n] for n in range(count)], offset))
            for watch in (each._replace(time=each.time + offset) for each in watches):
                watch.add_to(database)
                added.append(watch)
            if names != self._saved_names:
                known = set(database.execute("SELECT * FROM names"))
                rows = {(key, *value) for key, value in names.items()} - known
                database.executemany("REPLACE INTO names VALUES (?, ?, ?)", rows)
            if present.uptime >= self._next_prune and not tables.prune(database, present.wall, self.days):
                self._next_prune = present.uptime + 6 * HOUR
        for _ in range(count):
            self.waiting.popleft()
        with self._lock:
            del self._watches[: len(watches)]
        if present.uptime > self._sure_at or len(unsure) > MAX_UNSURE:
            self._unsure, self._sure_at = [], -math.inf
        else:
            self._unsure = unsure + added
        self._offset, self._saved_names, self._next_write = offset, names, present.uptime + WATCH_SECONDS
        self._day = day_around(present.wall)
        self.today = _arrivals(database, *self._day)

    def _record(self, database: sqlite3.Connection, entries: list[Entry], offset: float) -> Iterator[Dated]:
        for event, made in entries:
            if tables.is_new(database, str(event.get("id", ""))):
                dated = list(tables.add_event(database, _corrected(event, made, offset) if made else event))
                if made:
                    yield from dated

    def _fail(self, error: Exception) -> None:
        if self._database:
            self._database.close()
        self._database, problem = None, f"the history can't be saved: {error}"
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in DAMAGE_CODES or isinstance(error, ValueError):
            aside = f"{self.path}.damaged-{secrets.token_hex(3)}"
            with suppress(OSError):
                rename_together(self.path, aside, ("-wal", "-shm", ""))
            problem = self._notice = f"{self.path} was damaged ({error}), and is kept as {Path(aside).name}"
            self._saved_names, self._unsure = {}, []
        if problem != self.problem:
            log.error("%s", problem)
        self.problem = problem


def recent_events_in(folder: Path) -> list[Step]:
    """Read the events in an earlier release's list, skipping damaged lines."""
    required = {"serial": int, "camera": str, "type": str, "label": str, "time": int | float}
    events = []
    with suppress(InputError):
        for line in read_limited(folder / RECENT_EVENTS, 8 * limits.MIB).splitlines():
            with suppress(ValueError, AttributeError, RecursionError):
                event = json.loads(line)
                if all(isinstance(event.get(key), kind) for key, kind in required.items()):
                    events.append(event | {"id": f"list-{event['serial']}"})  # so that none is taken twice
    return events


def _corrected(event: Step, made: Timestamp, offset: float) -> Step:
    """The event with its time mended, if the clock has stepped since its frame was captured."""
    time = made.uptime + offset
    is_off = abs(time - event["time"]) > HOUR / 6 > abs(made.wall - event["time"])
    return event | {"time": time} if is_off else event


def _moved(database: sqlite3.Connection, dated: Dated, seconds: float) -> Dated:
    dated.add_to(database, -1)
    dated = dated._replace(time=dated.time + seconds)
    dated.add_to(database)
    return dated


def _arrivals(database: sqlite3.Connection, start: int, end: int) -> dict[str, dict[str, int]]:
    today: dict[str, dict[str, int]] = {}
    query = "SELECT camera, label, sum(count) FROM totals WHERE hour >= ? AND hour < ? AND kind = 'visits'"
    for camera, label, count in database.execute(f"{query} GROUP BY 1, 2", (start, end)):
        today.setdefault(camera, {})[label] = count
    return today
