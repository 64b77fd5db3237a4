"""The SQLite file that holds a device's unsent events and its facts."""

import fcntl
import json
import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cattrs

from edgesight.errors import Unavailable
from edgesight.mqtt.ages import Moment
from edgesight.mqtt.facts import Facts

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


class StoredEvent(NamedTuple):
    seq: int
    made: Moment
    payload: dict[str, Any]


class Damaged(Exception):
    """What the file held can't be trusted."""


class NotOurs(Unavailable):
    """The file may be sound, but it must be left alone."""


class Database:
    """Methods raise Damaged, or Unavailable if a later try may work.

    Each has its own connection, so a file that was deleted, replaced or read-only for a while leaves
    no stale handle. The journal is not a WAL, which can't be read on a full or read-only disk.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved: dict[str, str] = {}  # the facts that the file holds
        with self._translating_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT, 0o644)
            self._lock = os.fdopen(descriptor, "rb")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.close()
                raise NotOurs(f"{path} is in use by another daemon with the same device name") from None

    def close(self) -> None:
        self._lock.close()

    def load(self) -> tuple[Facts | None, int]:
        """The facts, unless the file is new, and the number of events."""
        with self._connect() as connection:
            if _format(connection) == 0:
                return None, 0
            (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise Damaged(verdict.splitlines()[-1])
            saved = dict(connection.execute("SELECT name, value FROM facts"))
            facts = cattrs.structure({name: json.loads(value) for name, value in saved.items()}, Facts)
            (depth,) = connection.execute("SELECT count(*) FROM events").fetchone()
        self._saved = saved
        return facts if saved else None, depth

    def events_after(self, seq: int, most: int) -> list[StoredEvent]:
        with self._connect() as connection:
            rows = connection.execute("SELECT * FROM events WHERE seq > ? ORDER BY seq LIMIT ?", (seq, most))
            return [_parse_event(*row) for row in rows]

    def save(self, facts: Facts, new_events: Iterable[StoredEvent], gone_up_to: int) -> None:
        """One transaction. It writes nothing if nothing changed."""
        values = {name: _encode(value) for name, value in vars(facts).items()}
        with self._connect() as connection:
            if _format(connection) == 0:
                connection.executescript(SCHEMA)
            with connection:
                connection.execute("DELETE FROM events WHERE seq <= ?", (gone_up_to,))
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
                    raise NotOurs(f"{self.path} is in format {found}, from a newer edgesight")
                if found == 0 and self._saved:
                    raise Damaged("it was deleted or emptied")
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
                raise Damaged(str(error)) from None
            raise Unavailable(f"{self.path}: {error}") from None
        except (ValueError, TypeError, KeyError, cattrs.BaseValidationError):
            raise Damaged("a row is garbled") from None


def _format(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _parse_event(seq: int, boot: str, uptime: float, wall: float, text: str) -> StoredEvent:
    payload = json.loads(text)
    if not isinstance(payload["camera"], str):
        raise TypeError
    return StoredEvent(seq, Moment(boot, float(uptime), float(wall)), payload)
