"""Reads the history, in any process and while the daemon runs. All comes under its present name."""

import csv
import heapq
import math
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, TextIO

from edgesight.errors import Unavailable
from edgesight.history.file import HOUR, connect, day_around, hour_of, unpack
from edgesight.history.tables import cameras_with_visits
from edgesight.values.results import opposite

Period = Literal["hour", "day"]
Visit = dict[str, Any]

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
LONGEST_GAP = 366 * 24 * HOUR  # a longer one is not filled with empty rows: it comes from a wrong clock


class Total(NamedTuple):
    """A row of a report."""

    start: int
    camera: str
    kind: str
    name: str
    label: str
    direction: str
    count: int  # type: ignore[assignment]
    watched: float  # the share of the period in which the camera was online


class History:
    """One open history."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._names = {key: (name, bool(flip)) for key, name, flip in database.execute("SELECT * FROM names")}

    def visits(
        self,
        count: int,
        since: float = -math.inf,
        until: float = math.inf,
        camera: str | None = None,
        is_wanted: Callable[[Visit], bool] = bool,
    ) -> list[Visit]:
        """The latest visits that began in this time, newest first. A state's change has no `track`."""
        query = "SELECT start, * FROM visits WHERE camera = ? AND start >= ? AND start < ?"
        query += " ORDER BY start DESC"
        cameras = [key for key in cameras_with_visits(self._database) if camera in (None, self._name(key))]
        found = [self._database.execute(query, (key, since, until)) for key in cameras]
        rows = heapq.merge(*found, reverse=True)
        return list(islice(filter(is_wanted, (self._visit(*row[2:]) for row in rows)), count))

    def totals(self, by: Period, since: float = -math.inf, until: float = math.inf) -> Iterator[Total]:
        """Yield each thing that was counted in this time, for every period, with zeros included."""
        counts: Counter[tuple[Any, ...]] = Counter()
        watched: defaultdict[tuple[int, str], float] = defaultdict(float)
        series, during = set(), "WHERE hour >= ? AND hour < ?"
        rows = self._database.execute(f"SELECT * FROM totals {during}", (since, until))
        for hour, camera, kind, place, label, way, count in rows:
            name, is_flipped = self._names.get(place, (place, False))
            series.add(key := (self._name(camera), kind, name, label, opposite(way) if is_flipped else way))
            counts[_period(hour, by)[0], *key] += count
        rows = self._database.execute(f"SELECT * FROM watched {during}", (since, until))
        for hour, camera, seconds in rows:
            watched[_period(hour, by)[0], self._name(camera)] += seconds
        quiet_cameras = {key[1] for key in watched} - {key[0] for key in series}
        series |= {(name, "visits", "", "", "") for name in quiet_cameras}
        starts = sorted({key[0] for key in (*counts, *watched)})
        (first,) = self._database.execute("SELECT min(hour) FROM watched").fetchone()
        if starts and first is not None and math.isfinite(since) and first < since:
            starts.insert(0, _period(since, by)[0])
        for start, end in _periods(starts, min(until, time.time()), by):
            for key in sorted(series):
                share = min(watched.get((start, key[0]), 0) / (end - start), 1)
                yield Total(start, *key, counts[start, *key], share)

    def _name(self, key: str) -> str:
        return self._names.get(key, (key,))[0]

    def _visit(
        self, camera: str, start: float, track: str | None, label: str, duration: float | None, packed: bytes
    ) -> Visit:
        steps = unpack(packed)
        for step in steps:
            step["time"] = round(start + step.pop("at"), 3)
            if "direction" in step and self._names.get(step["line"], ("", False))[1]:
                step["direction"] = opposite(step["direction"])
            step.update({key: self._name(step[key]) for key in step.keys() & {"zone", "line", "state"}})
        pictured = [step for step in steps if "picture" in step]
        return {
            "camera": self._name(camera),
            "track": track,
            "label": label,
            "start": start,
            "duration": duration,  # None while it lasts
            "picture": max(pictured, key=lambda step: step.get("score", 0))["picture"] if pictured else None,
            "clip": steps[-1].get("clip"),
            "steps": steps,
        }


@contextmanager
def reading(path: Path) -> Iterator[History]:
    """Open the history as of one moment. Raises Unavailable."""
    try:
        with closing(connect(path)) as database:
            database.execute("BEGIN")  # so that all is read as of one moment
            yield History(database)
    except (sqlite3.Error, ValueError) as error:
        raise Unavailable(f"{path} can't be read: {error}") from None


def write_csv(totals: Iterable[Total], file: TextIO) -> None:
    """Write totals as CSV. A name that a spreadsheet would take for a formula gets an apostrophe first."""
    writer = csv.writer(file)
    writer.writerow(Total._fields)
    for total in totals:
        words = (f"'{word}" if word.startswith(FORMULA_STARTS) else word for word in total[1:6])
        start = datetime.fromtimestamp(total.start).astimezone().isoformat()
        writer.writerow([start, *words, total.count, f"{total.watched:.4g}"])


def _period(moment: float, by: Period) -> tuple[int, int]:
    return day_around(moment) if by == "day" else (hour_of(moment), hour_of(moment) + HOUR)


def _periods(starts: list[int], end: float, by: Period) -> Iterator[tuple[int, int]]:
    """Yield the periods that begin at `starts`, and those between and after them, up to `end`."""
    starts = sorted(set(starts))
    for first, following in zip(starts, [*starts[1:], end], strict=False):
        yield (period := _period(first, by))
        while period[1] < following < first + LONGEST_GAP:
            yield (period := (period[1], max(_period(period[1], by)[1], period[1] + HOUR // 2)))
