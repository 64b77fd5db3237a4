"""The history through kills, daylight saving, wrong clocks, renames and age."""

import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from edgesight import limits
from edgesight.config.loading import config_from_table
from edgesight.device.state import DeviceState, Feed
from edgesight.history import tables
from edgesight.history.file import HOUR, connect
from edgesight.history.reading import reading
from edgesight.values.results import Report
from tests.mqtt.device import CAMERA, crossing, event, full_disk
from tests.support.plugins import compile_c
from tests.support.system import ROOT, wait_for

GATE = CAMERA["lines"]["gate"]
KILLED_AT_EACH_CHANGE = """
import ctypes, itertools, os, pathlib, sys
from tests.history.test_totals import cross, running
for changes in itertools.count(1, 2):
    folder = pathlib.Path(sys.argv[1], f"try-{changes}")
    if not os.fork():
        with running(folder) as state:
            ctypes.c_int.in_dll(ctypes.CDLL(None), "changes_until_kill").value = changes
            for seq in range(1, 4):
                cross(state)
                state.outbox.remove(seq, delivered=True)
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


def config_of(folder, **cameras):
    tables = {"device": {"name": "shed", "state_dir": "."}, "cameras": cameras or {"porch": CAMERA}}
    return config_from_table(tables, folder)


@contextmanager
def running(folder, **cameras):
    with closing(DeviceState(config_of(folder, **cameras))) as state:
        state.start()
        yield state


def tell(state, *events, camera="porch"):
    events = tuple(replace(each, time=time.time()) for each in events)
    state.take(Feed(camera, is_lossless=True), None, Report(events=events))


def cross(state):
    tell(state, crossing())


def totals(folder, by="hour", **span):
    with reading(folder / "shed.sqlite3-history") as history:
        return list(history.totals(by, **span))


def visits(folder):
    with reading(folder / "shed.sqlite3-history") as history:
        return history.visits(1000)


@pytest.fixture
def clock(monkeypatch):
    """A function that sets the wall clock. With `passes`, that much time has really gone by."""
    wall, boot, offsets = time.time, time.clock_gettime, {"wall": 0.0, "boot": 0.0}
    monkeypatch.setattr(time, "time", lambda: wall() + offsets["wall"])
    monkeypatch.setattr(time, "clock_gettime", lambda kind: boot(kind) + offsets["boot"])

    def set_to(moment, *, passes=False):
        step = (
            datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment
        ) - time.time()
        offsets.update(wall=offsets["wall"] + step, boot=offsets["boot"] + step * passes)

    return set_to


@pytest.mark.slow
def test_a_kill_at_any_point_leaves_the_totals_equal_to_the_events(tmp_path):
    library = compile_c(ROOT / "tests/store/kill.c", tmp_path / "libkill.so")
    command = [sys.executable, "-c", KILLED_AT_EACH_CHANGE, tmp_path]
    subprocess.run(command, env=os.environ | {"LD_PRELOAD": str(library)}, cwd=ROOT, check=True)
    found = Counter()
    for folder in tmp_path.glob("try-*"):
        with running(folder) as state:
            crossings = state.line_totals("porch")["gate"]["left_to_right"]
        assert sum(each.count for each in totals(folder)) == crossings, folder.name
        found[crossings] += 1
    assert found.keys() == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Amsterdam", "2026-03-29", 23),
        ("Europe/Amsterdam", "2026-10-25", 25),
        ("Asia/Kathmandu", "2026-05-05", 24),
    ],
)
def test_each_local_hour_has_its_crossing_and_each_day_its_hours(tmp_path, in_zone, clock, zone, day, hours):
    in_zone(zone)
    clock(f"{day} 00:00:01")
    midnight = round(time.time()) - 1
    with running(tmp_path) as state:
        state.set_online("porch", True)
        for hour in range(hours):
            clock(midnight + HOUR * hour + 1800, passes=True)
            cross(state)
            wait_for(lambda: not state.history.waiting)
    rows = totals(tmp_path)
    assert [(row.start - midnight, row.count) for row in rows] == [(HOUR * hour, 1) for hour in range(hours)]
    assert [round(row.watched, 1) for row in rows] == [1] * (hours - 1) + [0.5]
    ((whole),) = totals(tmp_path, "day")
    assert (whole.start, whole.count, whole.watched) == (
        midnight,
        hours,
        pytest.approx(1 - 0.5 / hours, abs=0.001),
    )


@pytest.mark.parametrize("wrong", [86_400, "2026-04-28 19:00", "2046-01-01 00:00"])
def test_what_was_counted_by_a_wrong_clock_moves_when_that_is_set(tmp_path, clock, wrong):
    for at_boot in ("2026-05-01 09:30", wrong):
        clock(at_boot)
        with running(tmp_path) as state:
            state.set_online("porch", True)
            tell(state, event(track=str(at_boot), arrived=True), crossing(track=str(at_boot)))
            wait_for(lambda: not state.history.waiting)
            if at_boot == wrong:
                clock("2026-05-01 10:30")
                cross(state)
                wait_for(lambda: [dict(each) for each in state.history.today.values()] == [{"person": 2}])
    rows = [
        (datetime.fromtimestamp(row.start).isoformat(), row.count)
        for row in totals(tmp_path)
        if row.kind == "line"
    ]
    assert rows == [("2026-05-01T09:00:00", 1), ("2026-05-01T10:00:00", 2)]
    assert {datetime.fromtimestamp(each["start"]).isoformat()[:10] for each in visits(tmp_path)} == {
        "2026-05-01"
    }


def test_a_dead_camera_is_no_empty_shop(tmp_path, clock):
    clock("2026-05-01 09:00:00")
    with running(tmp_path) as state:
        cross(state)
        for hour, is_online in ((10, True), (11, False), (12, False)):
            clock(f"2026-05-01 {hour}:00:01", passes=True)
            state.set_online("porch", is_online)
    assert [(row.count, round(row.watched)) for row in totals(tmp_path)] == [(1, 0), (0, 1), (0, 0), (0, 0)]


def test_a_visit_is_one_row_that_follows_renames_and_a_flip(tmp_path):
    story = event(arrived=True, picture="a.jpg"), replace(crossing(picture="b.jpg"), score=0.95)
    with running(tmp_path) as state:
        tell(state, *story, event("end", duration=4.0, clip="c.mp4"), event(track="parked", arrived=False))
        state.configure(
            config_of(
                tmp_path, door=CAMERA | {"lines": {"way": {"start": GATE["end"], "end": GATE["start"]}}}
            )
        )
    visit = next(each for each in visits(tmp_path) if each["track"] == "a")
    assert (visit["camera"], visit["duration"], visit["picture"], visit["clip"]) == (
        "door",
        4,
        "b.jpg",
        "c.mp4",
    )
    assert (visit["steps"][1]["line"], visit["steps"][1]["direction"]) == ("way", "right_to_left")
    assert [row[1:7] for row in totals(tmp_path, "day")] == [
        ("door", "line", "way", "person", "right_to_left", 1),
        ("door", "visits", "", "person", "", 1),
    ]


def test_old_visits_go_totals_stay_and_no_camera_pushes_out_another(tmp_path, clock, monkeypatch):
    def prune(days):
        with closing(connect(tmp_path / "shed.sqlite3-history", to_write=True)) as database, database:
            tables.prune(database, time.time(), days)
        return Counter(each["camera"] for each in visits(tmp_path))

    clock("2026-05-01 09:00")
    with running(tmp_path, porch=CAMERA, quiet=CAMERA | {"source": "b.mp4"}) as state:
        state.set_online("porch", True)
        tell(state, event(track="q"), camera="quiet")
        clock("2026-05-04 09:00", passes=True)
        for number in range(9):
            tell(state, event(track=f"t{number}"))
    monkeypatch.setattr(limits, "VISITS", 5)
    clock("2046-01-01 00:00")
    assert prune(90) == {"porch": 5, "quiet": 1}
    assert prune(2) == {"porch": 5}
    assert sum(row.count for row in totals(tmp_path)) == 10


def test_net_is_zeroed_each_night_even_after_being_down_and_the_totals_stay(tmp_path, clock):
    porch = CAMERA | {"lines": {"gate": GATE | {"reset_at": "03:00"}}}
    nets = []
    for moment in (
        "2026-05-01 20:00",
        "2026-05-02 02:59",
        86_400,
        "2026-05-02 02:59",
        "2026-05-02 08:00",
        "2026-05-02 23:00",
    ):
        clock(moment)
        with running(tmp_path, porch=porch) as state:
            state.keep_time()
            cross(state)
            nets.append((line := state.outbox.state.cameras["porch"].lines["gate"]).net)
    assert (nets, line.left_to_right) == ([1, 2, 3, 4, 1, 2], 6)


@pytest.mark.slow
def test_a_full_disk_delays_it_and_damage_stops_nothing(tmp_path):
    with running(tmp_path) as state:
        with full_disk():
            cross(state)
            wait_for(lambda: state.history.problem)
        wait_for(lambda: not state.stats().problem)
        state.outbox.remove(1, delivered=True)
    assert sum(row.count for row in totals(tmp_path)) == 1
    (tmp_path / "shed.sqlite3-history").write_bytes(b"rubbish" * 1000)
    with running(tmp_path) as state:
        cross(state)
        assert "was damaged" in state.stats().problem
    assert sum(row.count for row in totals(tmp_path)) == 1


def test_the_pages_old_list_is_taken_over_once(tmp_path):
    for _ in ("a kill can leave it there", "again"):
        shutil.copy(
            Path(__file__).with_name("recent-events-1.jsonl"), old := tmp_path / "recent-events.jsonl"
        )
        with old.open("a") as file:
            file.write(
                '\n{"serial": 1700000000000002, "camera": "gate", "type": "end", "track": "t0", '
                '"label": "fox", "time": 1700000003, "source": "\\udce9.jpg"}'
            )
        with running(tmp_path):
            wait_for(lambda old=old: not old.exists())
    (fox,) = visits(tmp_path)
    assert (fox["camera"], fox["picture"], fox["steps"][1]["source"]) == (
        "gate",
        "2023-11-14/a.jpg",
        "\\xe9.jpg",
    )
