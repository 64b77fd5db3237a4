"""The state file: what a device keeps between runs, and its form in SQLite. A change is a new format."""

import fcntl
import json
import os
import secrets
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cattrs

from edgesight.config.schema import Config, Task
from edgesight.errors import Unavailable
from edgesight.geometry import Box
from edgesight.results import Direction, Event

MIN_AGE_AFTER_REBOOT = 60.0


FORMAT = 1
SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE events (seq INTEGER PRIMARY KEY, boot TEXT, uptime REAL, wall REAL, payload TEXT);
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
PRAGMA user_version = {FORMAT};
COMMIT;
"""

_encode = json.JSONEncoder(default=vars, separators=(",", ":")).encode


class Timestamp(NamedTuple):
    """A moment by both clocks, since uptime ends with a boot and the wall clock can jump."""

    boot: str
    uptime: float
    wall: float


def now() -> Timestamp:
    """The present moment."""
    return Timestamp(_boot_id(), time.clock_gettime(time.CLOCK_BOOTTIME), time.time())


def age(made: Timestamp, present: Timestamp) -> float:
    """The seconds between two moments."""
    if made.boot == present.boot:
        return max(present.uptime - made.uptime, 0.0)
    # Only the wall clock spans a reboot, and it may not be set yet: rather too old than falsely fresh.
    return max(present.wall - made.wall, present.uptime, MIN_AGE_AFTER_REBOOT)


@cache
def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return f"unknown-{time.time_ns()}"  # each restart then counts as a reboot


@dataclass(kw_only=True)
class LineTotals:
    """One line's crossings since its last reset."""

    left_to_right: int = 0
    right_to_left: int = 0
    labels: dict[str, dict[str, int]] = field(default_factory=dict)
    since: float = field(default_factory=lambda: round(time.time(), 3))

    def add(self, label: str, direction: Direction) -> None:
        setattr(self, direction, getattr(self, direction) + 1)
        self.labels.setdefault(label, {"left_to_right": 0, "right_to_left": 0})[direction] += 1


@dataclass(frozen=True)
class OpenTrack:
    """A track that has a `start` and no `end`, as its latest event left it."""

    label: str
    score: float
    box: Box
    position: float
    zones: tuple[str, ...]

    def closing_events(self, track: str) -> list[Event]:
        end = Event(
            type="end",
            reason="crashed",
            time=time.time(),
            position=self.position,
            track=track,
            label=self.label,
            score=self.score,
            box=self.box,
        )
        return [*(replace(end, type="leave", reason=None, zone=zone) for zone in self.zones), end]


@dataclass(kw_only=True)
class CameraState:
    """What is kept of one camera."""

    enabled: bool = True
    task: Task | None = None
    labels: dict[str, str] = field(default_factory=dict)  # each one's topic level
    lines: dict[str, LineTotals] = field(default_factory=dict)
    tracks: dict[str, OpenTrack] = field(default_factory=dict)

    def apply(self, event: Event) -> None:
        if event.direction and event.line in self.lines:
            self.lines[event.line].add(event.label, event.direction)
        earlier = self.tracks.pop(event.track, None)
        if event.type == "start" or (earlier and event.type != "end"):
            zones = tuple(zone for zone in (earlier.zones if earlier else ()) if zone != event.zone)
            if event.type == "enter" and event.zone:
                zones += (event.zone,)
            self.tracks[event.track] = OpenTrack(event.label, event.score, event.box, event.position, zones)


@dataclass(kw_only=True)
class PersistentState:
    """All that is kept beside the events. Each field is a row of the file's `facts` table."""

    identity: str = field(default_factory=lambda: secrets.token_hex(8))
    last_seq: int = 0
    dropped: int = 0
    cameras: dict[str, CameraState] = field(default_factory=dict)
    entities: dict[str, str] = field(default_factory=dict)  # the platform of each that Home Assistant knows
    retained: list[str] = field(default_factory=list)  # the topics on which the broker may hold something

    def is_enabled(self, camera: str) -> bool:
        known = self.cameras.get(camera)
        return known is None or known.enabled

    def fit_to(self, config: Config) -> None:
        """Keep a state for each camera and line of the config, and for no others."""
        self.cameras = {name: self.cameras.get(name, CameraState()) for name in config.cameras}
        for name, known in self.cameras.items():
            known.lines = {line: known.lines.get(line, LineTotals()) for line in config.cameras[name].lines}


class StoredEvent(NamedTuple):
    """An event in the outbox."""

    seq: int
    made: Timestamp
    payload: dict[str, Any]


class DamagedFile(Exception):
    """What the file held can't be trusted."""


class ForeignFile(Unavailable):
    """The file may be sound, but it must be left alone."""


class Database:
    """The SQLite file. Methods raise DamagedFile, or Unavailable if a later try may work.

    Each has its own connection, so a file that was deleted, replaced or read-only for a while leaves
    no stale handle. The journal is not a WAL, which can't be read on a full or read-only disk.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved: dict[str, str] = {}  # the rows of `facts` as the file holds them
        with self._translating_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT, 0o644)
            self._lock = os.fdopen(descriptor, "rb")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.close()
                raise ForeignFile(f"{path} is in use by another daemon with the same device name") from None

    def close(self) -> None:
        self._lock.close()

    def load(self) -> tuple[PersistentState | None, int]:
        """The state, unless the file is new, and the number of events."""
        with self._connect() as connection:
            if _format(connection) == 0:
                return None, 0
            (outcome,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            if outcome != "ok":
                raise DamagedFile(outcome.splitlines()[-1])
            saved = dict(connection.execute("SELECT name, value FROM facts"))
            state = cattrs.structure(
                {name: json.loads(value) for name, value in saved.items()}, PersistentState
            )
            (depth,) = connection.execute("SELECT count(*) FROM events").fetchone()
        self._saved = saved
        return state if saved else None, depth

    def events_after(self, seq: int, limit: int) -> list[StoredEvent]:
        with self._connect() as connection:
            rows = connection.execute("SELECT * FROM events WHERE seq > ? ORDER BY seq LIMIT ?", (seq, limit))
            return [_parse_event(*row) for row in rows]

    def save(self, state: PersistentState, new_events: Iterable[StoredEvent], removed_up_to: int) -> None:
        """One transaction. It writes nothing if nothing changed."""
        values = {name: _encode(value) for name, value in vars(state).items()}
        with self._connect() as connection:
            if _format(connection) == 0:
                connection.executescript(SCHEMA)
            with connection:
                connection.execute("DELETE FROM events WHERE seq <= ?", (removed_up_to,))
                connection.executemany(
                    "REPLACE INTO events VALUES (?, ?, ?, ?, ?)",
                    [(event.seq, *event.made, _encode(event.payload)) for event in new_events],
                )
                connection.executemany(
                    "REPLACE INTO facts VALUES (?, ?)", values.items() - self._saved.items()
                )
        self._saved = values

    def put_aside(self) -> Path:
        """Keep a damaged file under another name. The next save starts a new one."""
        aside = self.path.with_name(f"{self.path.name}.damaged-{secrets.token_hex(3)}")
        with self._translating_errors():
            self.path.rename(aside)
        self._saved = {}
        return aside

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with self._translating_errors():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=1)) as connection:
                found = _format(connection)
                if found > FORMAT:
                    raise ForeignFile(f"{self.path} is in format {found}, from a newer edgesight")
                if found == 0 and self._saved:
                    raise DamagedFile("it was deleted or emptied")
                connection.execute("PRAGMA journal_mode = TRUNCATE")
                yield connection

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"{error.filename or self.path}: {error.strerror}") from None
        except sqlite3.Error as error:
            # A plain SQLITE_ERROR is a missing table or column, and no code at all is text that isn't UTF-8.
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise DamagedFile(str(error)) from None
            raise Unavailable(f"{self.path}: {error}") from None
        except (ValueError, TypeError, KeyError, cattrs.BaseValidationError):
            raise DamagedFile("a row is garbled") from None


def _format(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _parse_event(seq: int, boot: str, uptime: float, wall: float, text: str) -> StoredEvent:
    payload = json.loads(text)
    if not isinstance(payload["camera"], str):
        raise TypeError
    return StoredEvent(seq, Timestamp(boot, float(uptime), float(wall)), payload)
