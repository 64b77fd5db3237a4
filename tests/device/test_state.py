"""What the state keeps for whom, for how long, and through which damage."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from edgesight.config.loading import config_from_table
from edgesight.device import state as state_module
from edgesight.device.following import KEPT_DAYS
from edgesight.device.state import DeviceState, Feed
from edgesight.values.results import Report
from tests.mqtt.device import crossing

GATE = {"start": [0.5, 1], "end": [0.5, 0]}
DOOR = {"start": [0.2, 1], "end": [0.2, 0]}
GARAGE = {"classes": ["open", "closed"], "examples": "00c0ffee"}
PORCH = {"source": "rtsp://me:pw@porch.example/1", "lines": {"gate": GATE}, "states": {"garage": GARAGE}}
SHOP = {"source": "rtsp://shop.example/1"}


@pytest.fixture
def config(tmp_path):
    def make(name="shed", **cameras):
        return config_from_table({"device": {"name": name, "state_dir": "."}, "cameras": cameras}, tmp_path)

    return make


@pytest.fixture
def state(config):
    """Its porch is off, and has counted one crossing."""
    with closing(DeviceState(config(porch=PORCH, shop=SHOP))) as state:
        state.start()
        state.take(Feed("porch"), None, Report(events=(crossing(),)))
        state.set_enabled("porch", False)
        yield state


def totals(state, camera="porch"):
    return {line: tuple(each.values()) for line, each in state.line_totals(camera).items()}


@pytest.mark.parametrize(
    ("cameras", "heir"),
    [
        ({"porch": PORCH | {"source": "rtsp://new.example/1"}}, "porch"),
        ({"door": PORCH | {"source": "rtsp://me:other@porch.example/1"}, "shop": SHOP}, "door"),
        ({"shop": PORCH, "porch": SHOP}, "shop"),
        ({"shop": PORCH, "till": SHOP}, "shop"),
        ({"copy": PORCH | {"states": {}}, "porch": PORCH}, "porch"),
        ({"porch": PORCH | SHOP, "shop": {"source": PORCH["source"]}}, "porch"),
    ],
    ids=[
        "new address",
        "new name and password",
        "names swapped",
        "names shifted",
        "copied",
        "addresses swapped",
    ],
)
def test_which_camera_is_the_same(state, config, cameras, heir):
    state.configure(config(**cameras))
    assert [name for name in cameras if not state.is_enabled(name)] == [heir]
    assert totals(state, heir) == {"gate": (1, 0)}


def test_a_line_that_moves_to_where_another_once_was_keeps_its_own_totals(state, config):
    for lines in ({"gate": GATE, "door": DOOR}, {"gate": GATE}, {"gate": DOOR}):
        state.configure(config(porch=PORCH | {"lines": lines}))
    assert totals(state) == {"gate": (1, 0)}


def test_a_crossing_of_the_frame_in_hand_follows_its_line(state, config):
    feed = Feed("porch", state.shapes("porch"))
    state.configure(config(porch=PORCH | {"lines": {"door": {"start": GATE["end"], "end": GATE["start"]}}}))
    state.take(feed, None, Report(events=(crossing(),)))
    assert totals(state) == {"door": (0, 2)}


@pytest.mark.parametrize("days", [KEPT_DAYS, KEPT_DAYS + 1])
@pytest.mark.parametrize(
    "rest", [{"shop": SHOP}, {"porch": {"source": PORCH["source"]}}], ids=["camera", "shapes"]
)
def test_what_has_no_name_waits_for_90_days_of_running(state, config, tmp_path, days, rest):
    (examples := tmp_path / "taught/00c0ffee").mkdir(parents=True)
    state.configure(config(**rest))
    state._day_began -= days * state_module.DAY_SECONDS
    for _ in range(2 * days):
        state.keep_time()
    state.configure(config(porch=PORCH))
    is_kept = days <= KEPT_DAYS
    assert (totals(state), examples.exists()) == ({"gate": (int(is_kept), 0)}, is_kept)


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def without_spare(path, statement):
    path.with_name(f"{path.name}-spare").unlink()
    run_sql(path, statement)


DAMAGE = {
    "overwritten": lambda path: path.write_bytes(b"rubbish" * 1000),
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:1500]),
    "deleted": lambda path: path.unlink(),
    "one row garbled": lambda path: without_spare(path, "UPDATE facts SET value = '[' WHERE id = 1"),
    "one row wrong": lambda path: without_spare(
        path, "UPDATE facts SET value = '[]' WHERE name LIKE '%dropped%'"
    ),
    "newer": lambda path: without_spare(path, "PRAGMA user_version = 999"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_off_stays_off_totals_stay_and_no_seq_repeats(state, config, tmp_path, damage):
    state.close()
    DAMAGE[damage](tmp_path / "shed.sqlite3")
    for _ in ("at once", "after a restart"):
        with closing(DeviceState(config(porch=PORCH))) as again:
            assert (again.is_enabled("porch"), totals(again)) == (False, {"gate": (1, 0)})
            assert again.outbox.state.last_seq > 1
            assert again.outbox.depth == ("row" in damage)


@pytest.mark.parametrize("board", ["this", "another"])
def test_a_copy_under_another_name_clears_only_this_boards_topics(
    state, config, tmp_path, monkeypatch, board
):
    state.outbox.state.retained["edgesight/shed/status"] = True
    state.outbox.state.touch("retained", "edgesight/shed/status")
    state.close()
    shutil.copy(tmp_path / "shed.sqlite3", tmp_path / "barn.sqlite3")
    if board == "another":
        monkeypatch.setattr(state_module, "hardware_suffix", lambda: "abcdef")
    with closing(DeviceState(config("barn", porch=PORCH))) as copy:
        assert bool(copy.outbox.state.retained) == (board == "this")
