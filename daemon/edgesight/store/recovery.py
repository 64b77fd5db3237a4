"""Brings a state back when its file is damaged or missing, from a spare copy and from what can be read."""

import json
import os
import secrets
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import cattrs

from edgesight.errors import Unavailable
from edgesight.history.file import SUFFIX, history_path
from edgesight.plumbing.files import file_fingerprint, rename_together, sync_folder, write_atomically
from edgesight.store.database import (
    FILE_MODE,
    GARBLED,
    Database,
    encode,
    facts_of_format_1,
    nest,
    parse_event,
)
from edgesight.store.state import COUNTERS, Key, PersistentState, Rows, StoredEvent

SPARE_FORMAT = 1  # JSON, with the state file's rows for the counters and the cameras
# A copy doesn't know how far `seq` went on, so it jumps by SEQ_GAP, plus SEQ_RATE for each second since.
SEQ_GAP, SEQ_RATE = 100_000, 10
COPY_TRIES = 100
HISTORY_SUFFIXES = f"{SUFFIX}-shm", f"{SUFFIX}-wal", SUFFIX


def spare_rows(state: PersistentState) -> Rows:
    """The rows that are worth a second copy: the counters, and the cameras without their tracks."""
    groups = [COUNTERS, *(("cameras", name) for name in state.cameras)]
    return {k: v for group in groups for k, v in state.rows(group).items() if k[2:3] != ("tracks",)}


def save_spare(path: Path, rows: Rows) -> None:
    """Write the spare copy beside the state file at `path`, if it has changed. Raises OSError."""
    content = encode({"format": SPARE_FORMAT, "rows": sorted(rows.items())}).encode()
    if not (_spare(path).exists() and _spare(path).read_bytes() == content):
        with write_atomically(_spare(path)) as file:
            os.fchmod(file.fileno(), FILE_MODE)
            file.write(content)


def salvage(path: Path) -> tuple[PersistentState | None, list[StoredEvent]]:
    """All that can be read of a state file, over its spare. Neither is changed. `last_seq` has jumped."""
    rows, events = _read_spare(path), {}
    with suppress(OSError, Unavailable), tempfile.TemporaryDirectory() as folder:
        copy_database(path, copy := Path(folder, "copy"))
        with closing(sqlite3.connect(copy)) as connection:
            rows |= _readable_facts(connection)
            for row in _readable_rows(connection, "SELECT * FROM events ORDER BY seq"):
                with suppress(*GARBLED):
                    events[row[0]] = parse_event(*row)
    if not (rows or events):
        return None, []
    state = _structure(rows)
    written = max((each.stat().st_mtime for each in (path, _spare(path)) if each.exists()), default=0)
    state.last_seq = max([state.last_seq, *events]) + SEQ_GAP + int(SEQ_RATE * max(time.time() - written, 0))
    return state, [events[seq] for seq in sorted(events)]


def copy_database(path: Path, copy: Path) -> None:
    """Copy a SQLite file and its log, which a daemon may hold locked. Raises OSError or Unavailable."""
    for _ in range(COPY_TRIES):
        before = file_fingerprint(path)
        shutil.copyfile(path, copy)
        Path(f"{copy}-wal").unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}-wal", f"{copy}-wal")
        # A log that only grew is sound as far as it goes. Before one begins anew, the file changes.
        if file_fingerprint(path) == before:
            return
    raise Unavailable(f"{path} changes too fast to be copied")


def take_over(path: Path, owner: str) -> None:
    """If there is no state file at `path`, move there the one that its owner had under another name."""
    with suppress(OSError, Unavailable):
        for other in [] if path.exists() else sorted(path.parent.glob("*.sqlite3")):
            if "#" not in other.stem and _read_spare(other).get(("owner",)) == owner:
                with closing(Database(other)):  # for its lock
                    # The file itself goes late, so that a kill leaves the rest for the next start.
                    rename_together(other, path, (*HISTORY_SUFFIXES, "-wal", "", "-spare"))
                return sync_folder(path.parent)
    return None


def replace_history(restored: Path, path: Path) -> None:
    """Give the state file at `path` the history that lies beside a restored one. Its own is kept aside."""
    if history_path(restored).exists():
        with suppress(OSError):
            rename_together(path, f"{path}.replaced-{secrets.token_hex(3)}", HISTORY_SUFFIXES)
            history_path(restored).rename(history_path(path))


def _spare(path: Path) -> Path:
    return Path(f"{path}-spare")


def _read_spare(path: Path) -> Rows:
    with suppress(OSError, *GARBLED):
        if (spare := json.loads(_spare(path).read_bytes()))["format"] == SPARE_FORMAT:
            return {tuple(key): value for key, value in spare["rows"]}
    return {}


def _readable_facts(connection: sqlite3.Connection) -> Rows:
    with suppress(sqlite3.Error, *GARBLED):
        return {(name,): value for name, value in facts_of_format_1(connection).items()}
    rows = {}
    for name, value in _readable_rows(connection, "SELECT name, value FROM facts ORDER BY id"):
        with suppress(*GARBLED):
            rows[tuple(json.loads(name))] = json.loads(value)
    return rows


def _readable_rows(connection: sqlite3.Connection, query: str) -> Iterator[Any]:
    """Yield rows from each end of the table, up to the damage."""
    for order in ("", " DESC"):
        with suppress(sqlite3.Error):
            connection.execute("PRAGMA writable_schema = ON")  # which lets it read a file that is cut short
            yield from connection.execute(query + order)


def _structure(rows: Rows) -> PersistentState:
    def state_of(keys: list[Key]) -> PersistentState | None:
        with suppress(*GARBLED):
            return cattrs.structure(nest({key: rows[key] for key in keys}), PersistentState)
        return None

    return state_of(list(rows)) or state_of([key for key in rows if state_of([key])]) or PersistentState()
