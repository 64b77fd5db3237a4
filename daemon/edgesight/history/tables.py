"""What an event, or a time of watching, changes in the history's tables."""

import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from edgesight import limits
from edgesight.history.file import HOUR, hour_of, pack, unpack

Step = dict[str, Any]  # an event's fields, with ids in place of names

STEP_KEYS = (
    *("type", "score", "arrived", "zone", "line", "direction", "name", "reason", "duration", "refine"),
    *("state", "previous", "alert", "message", "source", "picture", "clip"),
)
REMEMBERED_RUNS = 1000
PRUNED_AT_ONCE = 2000  # visits of one camera, so that the store's thread is never held for long


class Count(NamedTuple):
    """One arrival, entry or crossing."""

    time: float
    camera: str
    kind: str
    place: str
    label: str
    direction: str

    def add_to(self, database: sqlite3.Connection, sign: int = 1) -> None:
        """Add it to its hour's total, or with a `sign` of -1, take it out."""
        database.execute(
            "INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET count = count + ?",
            (hour_of(self.time), *self[1:], sign, sign),
        )
        if sign < 0:
            database.execute("DELETE FROM totals WHERE hour = ? AND count <= 0", (hour_of(self.time),))


class Watch(NamedTuple):
    """A time for which a camera was online."""

    time: float
    seconds: float
    camera: str

    def add_to(self, database: sqlite3.Connection, sign: int = 1) -> None:
        """Add its seconds to each hour that it spans, or with a `sign` of -1, take them out."""
        end = self.time + self.seconds
        for hour in range(hour_of(self.time), int(end) + 1, HOUR):
            seconds = sign * (min(end, hour + HOUR) - max(self.time, hour))
            database.execute(
                "INSERT INTO watched VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET seconds = seconds + ?",
                (hour, self.camera, seconds, seconds),
            )
            database.execute("DELETE FROM watched WHERE hour = ? AND seconds < 0.001", (hour,))


class Began(NamedTuple):
    """A visit's row."""

    time: float
    row: int

    def add_to(self, database: sqlite3.Connection, sign: int = 1) -> None:
        """Set the visit's start. There is nothing to take out, so `sign` is ignored."""
        database.execute("UPDATE visits SET start = ? WHERE id = ?", (self.time, self.row))


Dated = Count | Watch | Began  # each can be taken out, and added again at another time


def is_new(database: sqlite3.Connection, event_id: str) -> bool:
    """Note an event's id, and return whether it is new. The ids of one run of the daemon come in order."""
    run, _, number = event_id.rpartition("-")
    (last,) = database.execute("SELECT coalesce(max(last), 0) FROM runs WHERE run = ?", (run,)).fetchone()
    if not number.isdigit() or int(number) <= last:
        return not number.isdigit()
    query = "INSERT INTO runs VALUES (?1, ?2) ON CONFLICT DO UPDATE SET last = ?2"
    database.execute(query, (run, int(number)))
    return True


def add_event(database: sqlite3.Connection, event: Step) -> Iterator[Dated]:
    """Add an event to its visit and to the totals. A state's change is a row with no track."""
    kinds = {"start": "visits", "enter": "zone", "cross": "line"}
    if event["type"] in kinds and event.get("arrived") is not False:
        place, direction = event.get("zone") or event.get("line") or "", event.get("direction", "")
        count = Count(event["time"], event["camera"], kinds[event["type"]], place, event["label"], direction)
        count.add_to(database)
        yield count

    query = "SELECT id, start, steps FROM visits WHERE track = ? AND duration IS NULL"
    open_visit = database.execute(query, (event.get("track"),)).fetchone()
    row, start, packed = open_visit or (None, event["time"], None)
    if row is None and event["type"] == "refine":  # an answer that comes after the `end`
        return
    step = {key: event[key] for key in STEP_KEYS if key in event} | {"at": round(event["time"] - start, 3)}
    if event.get("classes"):
        step["classes"] = event["classes"][:1]
    steps = [*(unpack(packed) if packed else [])[: limits.VISIT_STEPS - 1], step]
    is_over = event["type"] == "end" or not event.get("track")
    duration = event.get("duration", step["at"]) if is_over else None
    packed = pack(steps)
    if row is not None:
        database.execute("UPDATE visits SET duration = ?, steps = ? WHERE id = ?", (duration, packed, row))
        return
    values = event["camera"], start, event.get("track"), event["label"], duration, packed
    inserted = database.execute("INSERT INTO visits VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)
    yield Began(start, inserted.lastrowid or 0)


def prune(database: sqlite3.Connection, now: float, days: int) -> bool:
    """Delete some visits that are too old, or too many for their camera. True if there may be more.

    A visit is too old only once that many days have been watched since, so a wrong clock deletes nothing.
    """
    query = "SELECT DISTINCT hour FROM watched ORDER BY hour DESC LIMIT 1 OFFSET ?"
    (watched_since,) = database.execute(query, (24 * days,)).fetchone() or (0,)
    has_more = False
    for camera in cameras_with_visits(database):
        query = "SELECT start FROM visits WHERE camera = ? ORDER BY start DESC LIMIT 1 OFFSET ?"
        (too_many,) = database.execute(query, (camera, limits.VISITS)).fetchone() or (0,)
        deleted = database.execute(
            "DELETE FROM visits WHERE id IN (SELECT id FROM visits WHERE camera = ? AND start <= ? LIMIT ?)",
            (camera, max(min(now - 24 * HOUR * days, watched_since), too_many) or -1e18, PRUNED_AT_ONCE),
        )
        has_more |= deleted.rowcount == PRUNED_AT_ONCE
    database.execute("DELETE FROM runs WHERE rowid < (SELECT max(rowid) FROM runs) - ?", (REMEMBERED_RUNS,))
    return has_more


def cameras_with_visits(database: sqlite3.Connection) -> list[str]:
    """The ids of the cameras that have visits, at one look into the index for each."""
    cameras = [""]
    query = "SELECT min(camera) FROM visits WHERE camera > ?"
    while following := database.execute(query, (cameras[-1],)).fetchone()[0]:
        cameras.append(following)
    return cameras[1:]
