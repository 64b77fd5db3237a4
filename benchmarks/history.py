"""`python -m benchmarks.history`: the history after a year of 1,000 visits a day, against after a month."""

import random
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from edgesight.history import tables
from edgesight.history.file import connect
from edgesight.history.reading import reading
from edgesight.pictures.folder import new_name

DAY, VISITS, CAMERAS = 86_400, 1000, ("0a0a0a0a", "1b1b1b1b", "2c2c2c2c")


def fill(path, days, end):
    """Each visit has five events, each with a picture, and a clip."""
    dice = random.Random(days)
    with closing(connect(path, to_write=True)) as database, database:
        for camera in CAMERAS:
            tables.Watch(end - days * DAY, days * DAY, camera).add_to(database)
        for number in range(days * VISITS):
            moment, label = end - days * DAY + number * DAY / VISITS, dice.choice(["person", "car"])
            usual = {
                "camera": dice.choice(CAMERAS),
                "track": f"{number:012x}",
                "label": label,
                "score": 0.8123,
            }
            for offset, keys in enumerate(_story(dice, new_name(moment, "porch", label, suffix=".mp4"))):
                picture = new_name(moment, "porch", label)
                list(tables.add_event(database, usual | keys | {"time": moment + offset, "picture": picture}))


def _story(dice, clip):
    yield {"type": "start", "arrived": True}
    yield {"type": "enter", "zone": "3d3d3d3d", "arrived": True}
    yield {"type": "cross", "line": "4e4e4e4e", "direction": dice.choice(["left_to_right", "right_to_left"])}
    yield {"type": "leave", "zone": "3d3d3d3d", "reason": "moved", "duration": 2.0}
    yield {"type": "end", "reason": "gone", "duration": 4.0, "clip": clip}


def seconds(path, query):
    began = time.perf_counter()
    with reading(path) as history:
        assert list(query(history))
    return time.perf_counter() - began


def main():
    end = time.time()
    queries = {
        "A day's visits": lambda history: history.visits(VISITS, end - 2 * DAY, end - DAY),
        "A month's report, by hour": lambda history: history.totals("hour", end - 30 * DAY, end),
    }
    with tempfile.TemporaryDirectory() as folder:
        month, year = Path(folder, "month"), Path(folder, "year")
        fill(month, 30, end)
        fill(year, 365, end)
        print(
            f"Size: {month.stat().st_size / 1e6:.0f} MB, and after a year {year.stat().st_size / 1e6:.0f} MB"
        )
        for name, query in queries.items():
            ratio = statistics.median(seconds(year, query) / seconds(month, query) for _ in range(21))
            print(f"{name}: {1000 * seconds(month, query):.0f} ms, and after a year {ratio:.2f} times that")


if __name__ == "__main__":
    main()
