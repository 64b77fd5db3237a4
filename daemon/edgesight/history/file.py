"""The history's form in SQLite, and the local hours and days that it counts by.

The history has a file of its own, so that it can be large, and others can read it while the daemon runs.
"""

import json
import sqlite3
import time
import zlib
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

from edgesight.errors import Unavailable

FORMAT = 1
SUFFIX = "-history"  # after the state file's name
HOUR = 3600
# A camera, zone, line or state is stored as its id in the state file, so that a rename changes one row of
# `names`. A direction is stored as if its line had never been flipped. Times are Unix seconds.
SCHEMA = f"""
PRAGMA page_size = 1024;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE names (id TEXT PRIMARY KEY, name TEXT, is_flipped INTEGER) WITHOUT ROWID;
CREATE TABLE visits (
    id INTEGER PRIMARY KEY, camera TEXT, start REAL, track TEXT, label TEXT, duration REAL, steps BLOB
);
CREATE INDEX visits_by_time ON visits (camera, start);
CREATE INDEX open_visits ON visits (track) WHERE duration IS NULL;
CREATE TABLE totals (
    hour INTEGER, camera TEXT, kind TEXT, place TEXT, label TEXT, direction TEXT, count INTEGER,
    PRIMARY KEY (hour, camera, kind, place, label, direction)
) WITHOUT ROWID;
CREATE TABLE watched (hour INTEGER, camera TEXT, seconds REAL, PRIMARY KEY (hour, camera)) WITHOUT ROWID;
CREATE TABLE runs (run TEXT PRIMARY KEY, last INTEGER);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
USUAL_WORDS = (  # part of the format
    b'"type":"cross","line":"direction":"left_to_right","right_to_left","type":"enter","zone":"type":"leave",'
    b'"moved",.mp4","at":},{"type":"end","reason":"gone","duration":"clip":"person-.jpg","at":0.0},'
    b'[{"type":"start","score":0.,"arrived":true,"picture":"20'
)


def pack(steps: list[dict[str, Any]]) -> bytes:
    """A visit's events, as compressed JSON. That takes a third of the room."""
    packer = zlib.compressobj(wbits=-10, memLevel=3, zdict=USUAL_WORDS)
    return packer.compress(json.dumps(steps, separators=(",", ":")).encode()) + packer.flush()


def unpack(packed: bytes) -> list[dict[str, Any]]:
    """The inverse of `pack`. Raises ValueError."""
    try:
        return list(json.loads(zlib.decompressobj(-10, USUAL_WORDS).decompress(packed)))
    except zlib.error as error:
        raise ValueError(error) from None


def history_path(state_file: Path) -> Path:
    """The path of the history that goes with a state file."""
    return Path(f"{state_file}{SUFFIX}")


def connect(path: Path, *, to_write: bool = False) -> sqlite3.Connection:
    """Open the history. Raises sqlite3.Error, OSError, or Unavailable for a newer format.

    A commit doesn't wait for the disk: it outlasts a kill, but a power cut can undo the last half minute.
    """
    if to_write and not path.exists():
        path.touch(0o600)  # SQLite would follow the umask
    uri = f"{path.absolute().as_uri()}?mode={'rw' if to_write else 'ro'}"
    connection = sqlite3.connect(uri, timeout=2, check_same_thread=False, uri=True)
    try:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise Unavailable(f"{path} is in format {found}, from a newer edgesight")
        if to_write and not found:
            connection.executescript(SCHEMA)
        connection.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -256; PRAGMA wal_autocheckpoint = 400;"
        )
    except BaseException:
        connection.close()
        raise
    return connection


def hour_of(moment: float) -> int:
    """When a moment's hour began by the local clock. An hour that daylight saving repeats counts as two."""
    return int(moment - (moment + time.localtime(moment).tm_gmtoff) % HOUR + 0.5)


def start_of(day: date) -> int:
    """When a day began by the local clock."""
    return int(datetime.combine(day, datetime.min.time()).timestamp())


def day_around(moment: float) -> tuple[int, int]:
    """When a moment's day began, and when the next does."""
    day = date.fromtimestamp(moment)
    return start_of(day), start_of(day + timedelta(days=1))
