"""The state file's form in SQLite. A change to it is a new format, with a migration."""

import fcntl
import glob
import json
import os
import secrets
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import cattrs

from edgesight.errors import Unavailable
from edgesight.plumbing.files import rename_together
from edgesight.store.state import Key, PersistentState, Rows, StoredEvent, Timestamp

FORMAT = 2
# A commit appends each page that it changes to the write-ahead log, so small pages make small writes.
PAGE_BYTES = 512
EVENTS_TABLE = "events (seq INTEGER PRIMARY KEY, boot TEXT, uptime REAL, wall REAL, payload TEXT)"
FACTS_TABLE = "facts (id INTEGER PRIMARY KEY, name TEXT, value TEXT)"  # a name is a `Key` as JSON
# An exclusive lock spares the log its shared-memory file, which a full disk has no room for.
SETTINGS = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA synchronous = FULL;
PRAGMA journal_size_limit = 1000000;
PRAGMA cache_size = -256;
"""
LOCK_POLL_SECONDS = 0.02
FILE_MODE, FOLDER_MODE = 0o600, 0o700  # events tell when someone is at home

# A plain SQLITE_ERROR is a missing table or column.
DAMAGE_CODES = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
GARBLED = ValueError, TypeError, KeyError, AttributeError, RecursionError, cattrs.BaseValidationError

encode = json.JSONEncoder(default=vars, separators=(",", ":")).encode

SavedRows = dict[Key, tuple[int, Any]]  # each row's id and value


class DamagedFile(Exception):
    """What the file held can't be trusted."""


class ForeignFile(Unavailable):
    """The file may be sound, but it must be left alone."""


class Database:
    """The SQLite file, for one thread at a time. Raises DamagedFile, or Unavailable if a retry may work.

    The connection stays open, as closing it copies the log into the file. Any error closes it, so a disk
    that was full or read-only for a while leaves no stale handle.
    """

    def __init__(self, path: Path, lock_timeout: float = 0.0) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._saved: dict[Key, SavedRows] = {}  # by group, as the file holds them
        self._status: os.stat_result | None = None  # of the file, as it was last left
        with self._translating_errors():
            path.parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
            descriptor = os.open(path.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT, FILE_MODE)
            self._lock = os.fdopen(descriptor, "rb")
            self._take_lock(time.monotonic() + lock_timeout)
            _make_private(path)

    @property
    def needs_all_rows(self) -> bool:
        """Whether the file is new, is in an older format, or may have missed a save."""
        return not self._saved

    def close(self) -> None:
        """Let another daemon have the file."""
        self._disconnect()
        self._lock.close()

    def load(self) -> tuple[PersistentState | None, int]:
        """The state, unless the file is new, and the number of events."""
        with self._reading() as connection:
            if (found := _format(connection)) == 0:
                return None, 0
            (outcome,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            if outcome != "ok":
                raise DamagedFile(outcome.splitlines()[-1])
            (depth,) = connection.execute("SELECT count(*) FROM events").fetchone()
            facts, ids = (facts_of_format_1(connection), {}) if found == 1 else _facts(connection)
            if not facts:
                return None, depth
            state = cattrs.structure(facts, PersistentState)
            if ids:
                self._saved = {
                    group: {key: (ids[key], value) for key, value in state.rows(group).items() if key in ids}
                    for group in state.groups()
                }
        return state, depth

    def events_after(self, seq: int, limit: int) -> list[StoredEvent]:
        """Read up to `limit` events that follow `seq`, in order."""
        with self._reading() as connection:
            rows = connection.execute("SELECT * FROM events WHERE seq > ? ORDER BY seq LIMIT ?", (seq, limit))
            return [parse_event(*row) for row in rows.fetchall()]

    def save(self, groups: Mapping[Key, Rows], new_events: Iterable[StoredEvent], removed_up_to: int) -> None:
        """Write the rows that differ, in one transaction. Pass every group if `needs_all_rows`."""
        saved, self._saved = self._saved, {}
        with self._translating_errors():
            connection = self._connect()
            if not saved:
                _use_small_pages_and_a_log(connection)
            connection.execute("BEGIN")
            if not saved:
                _start_format(connection)
            connection.execute("DELETE FROM events WHERE seq <= ?", (removed_up_to,))
            connection.executemany(
                "REPLACE INTO events VALUES (?, ?, ?, ?, ?)",
                [(event.seq, *event.made, encode(event.payload)) for event in new_events],
            )
            for group, rows in groups.items():
                if written := _write_rows(connection, saved.pop(group, {}), rows):
                    saved[group] = written
            connection.execute("COMMIT")
            self._saved, self._status = saved, self.path.stat()

    def put_aside(self, reason: str = "damaged") -> Path:
        """Keep the file under another name. The next save starts a new one."""
        aside = self.path.with_name(f"{self.path.name}.{reason}-{secrets.token_hex(3)}")
        with self._translating_errors():
            self._disconnect()
            rename_together(self.path, aside, ("-wal", ""))
        self._saved, self._status = {}, None
        return aside

    def _take_lock(self, deadline: float) -> None:
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.monotonic() >= deadline:
                self._lock.close()
                raise ForeignFile(f"{self.path} is in use by another daemon with the same device name")
            time.sleep(LOCK_POLL_SECONDS)

    def _connect(self) -> sqlite3.Connection:
        if left := self._status:
            found = self.path.stat() if self.path.exists() else None
            is_resized = found and self._connection and found.st_size != left.st_size
            if not found or found.st_ino != left.st_ino or is_resized:
                raise DamagedFile("another program deleted or changed it")
        if self._connection is None:
            self.path.parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
            if not self.path.exists():  # SQLite would follow the umask; its logs get the file's mode
                self.path.touch(FILE_MODE)
            self._connection = self._open("mode=rwc")
            self._status = self.path.stat()
        return self._connection

    def _open(self, parameters: str) -> sqlite3.Connection:
        uri = f"{self.path.absolute().as_uri()}?{parameters}"
        connection = sqlite3.connect(uri, timeout=1, isolation_level=None, check_same_thread=False, uri=True)
        try:
            connection.executescript(SETTINGS)
            if (found := _format(connection)) > FORMAT:
                raise ForeignFile(f"{self.path} is in format {found}, from a newer edgesight")
        except BaseException:
            connection.close()
            raise
        return connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        with self._translating_errors():
            if self._connection or not self.path.exists() or os.access(self.path, os.W_OK):
                yield self._connect()
                return
            # On a read-only disk SQLite can neither make a log nor take its lock.
            has_log = Path(f"{self.path}-wal").exists()
            with closing(self._open("mode=ro&vfs=unix-none" if has_log else "immutable=1")) as connection:
                yield connection

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            try:
                yield
            except BaseException:
                self._disconnect()
                raise
        except OSError as error:
            raise Unavailable(f"{error.filename or self.path}: {error.strerror}") from None
        except sqlite3.Error as error:
            # An error with no code is about text that isn't UTF-8.
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF in DAMAGE_CODES:
                raise DamagedFile(str(error)) from None
            raise Unavailable(f"{self.path}: {error}") from None
        except GARBLED:
            raise DamagedFile("a row is garbled") from None


def _make_private(path: Path) -> None:
    """Close the file, its lock, its logs and its damaged copies to others. Old releases did not."""
    for each in (path.with_suffix(".lock"), *path.parent.glob(f"{glob.escape(path.name)}*")):
        with suppress(OSError):  # the disk may be read-only, or have no modes
            if (mode := each.stat().st_mode) & 0o077:
                each.chmod(mode & 0o700)


def _format(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _use_small_pages_and_a_log(connection: sqlite3.Connection) -> None:
    """Set the page size and the write-ahead log. Each step is atomic, so a kill is safe anywhere."""
    if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
        connection.executescript(
            f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL; VACUUM; PRAGMA journal_mode = WAL;"
        )


def _start_format(connection: sqlite3.Connection) -> None:
    """Make the tables, in the transaction that writes every fact. Format 1's events need no change."""
    connection.execute(f"CREATE TABLE IF NOT EXISTS {EVENTS_TABLE}")
    connection.execute("DROP TABLE IF EXISTS facts")
    connection.execute(f"CREATE TABLE {FACTS_TABLE}")
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def _write_rows(connection: sqlite3.Connection, saved: SavedRows, rows: Rows) -> SavedRows:
    connection.executemany("DELETE FROM facts WHERE id = ?", [saved[key][:1] for key in saved.keys() - rows])
    written = {}
    for key, value in rows.items():
        row_id, before = saved.get(key, (None, None))
        if row_id is None or before != value:
            row = row_id, encode(key), encode(value)
            row_id = connection.execute("REPLACE INTO facts VALUES (?, ?, ?)", row).lastrowid
        assert row_id is not None
        written[key] = row_id, value
    return written


def _facts(connection: sqlite3.Connection) -> tuple[dict[str, Any], dict[Key, int]]:
    """The state as nested dicts, and each row's id."""
    found = connection.execute("SELECT id, name, value FROM facts").fetchall()
    rows = {tuple(json.loads(name)): (row_id, json.loads(value)) for row_id, name, value in found}
    return nest({key: row[1] for key, row in rows.items()}), {key: row[0] for key, row in rows.items()}


def nest(rows: Rows) -> dict[str, Any]:
    """Rows as nested dicts."""
    facts: dict[str, Any] = {}
    for (*parents, last), value in rows.items():
        table = facts
        for parent in parents:
            table = table.setdefault(parent, {})
        table[last] = value
    return facts


def facts_of_format_1(connection: sqlite3.Connection) -> dict[str, Any]:
    """Read the state from a file of format 1, in which each field is one row."""
    rows = connection.execute("SELECT name, value FROM facts").fetchall()
    if facts := {name: json.loads(value) for name, value in rows}:
        facts["entities"] = {key: {"platform": platform} for key, platform in facts["entities"].items()}
        facts["retained"] = dict.fromkeys(facts["retained"], True)
    return facts


def parse_event(seq: int, boot: str, uptime: float, wall: float, text: str) -> StoredEvent:
    """Make an event from a row of its table. Raises one of GARBLED."""
    payload = json.loads(text)
    if not isinstance(payload["camera"], str):
        raise TypeError
    return StoredEvent(seq, Timestamp(boot, float(uptime), float(wall)), payload)
