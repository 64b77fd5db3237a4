"""The queue of events on a disk that fills, breaks or is shared."""

import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, nullcontext

import pytest

from edgesight.config.schema import DeviceConfig
from edgesight.store import outbox as outbox_module
from edgesight.store.outbox import Outbox
from tests.mqtt.device import event, full_disk
from tests.support.system import tool

PRINT_EVENTS = """
import pathlib, sys
from edgesight.config.schema import DeviceConfig
from edgesight.store.outbox import Outbox
outbox = Outbox(DeviceConfig(name="shed", state_dir=pathlib.Path(sys.argv[1])), 10)
print(*(event.seq for event in outbox.events_after(0, 10)))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "shed.sqlite3"


def opened(path, capacity=1000, name="shed"):
    return closing(Outbox(DeviceConfig(name=name, state_dir=path.parent), capacity))


def add(outbox, count):
    for _ in range(count):
        outbox.add("porch", event())
    outbox.save()


def deliver(outbox):
    numbers = []
    while oldest := outbox.events_after(0, 20):
        for stored in oldest:
            outbox.remove(stored.seq, delivered=True)
            numbers.append(stored.seq)
    return numbers


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def test_past_the_bound_the_oldest_go_and_are_counted(path, caplog):
    with opened(path, 100) as outbox:
        add(outbox, 100)
    size = path.stat().st_size
    with opened(path, 100) as outbox:
        for _ in range(30):
            add(outbox, 30)
    assert path.stat().st_size < 1.5 * size
    assert caplog.text.count("outbox is full") == 1
    with opened(path, 100) as outbox:
        assert (outbox.stats().depth, outbox.stats().dropped) == (100, 900)
        assert deliver(outbox) == list(range(901, 1001))


def test_the_file_shrinks_and_seq_goes_on(path):
    with opened(path) as outbox:
        add(outbox, 1000)
    size = path.stat().st_size
    with opened(path) as outbox:
        deliver(outbox)
    assert path.stat().st_size < size / 5
    with opened(path) as outbox:
        add(outbox, 1)
        assert deliver(outbox) == [1001]


def test_a_full_disk_holds_a_bounded_number_in_memory(path, monkeypatch, caplog):
    monkeypatch.setattr(outbox_module, "MAX_UNSAVED_EVENTS", 5)
    with opened(path) as outbox:
        add(outbox, 2)
        with full_disk():
            add(outbox, 4)
            add(outbox, 4)
            assert (outbox.stats().depth, outbox.stats().dropped) == (7, 3)
    assert caplog.text.count("can't be saved") == 1
    with opened(path) as outbox:
        assert deliver(outbox) == [1, 2, 6, 7, 8, 9, 10]


def test_a_full_disk_at_start_still_gives_up_its_events(path):
    with opened(path) as outbox:
        add(outbox, 2)
    with full_disk(), opened(path) as outbox:
        add(outbox, 1)
        assert deliver(outbox) == [1, 2, 3]


@pytest.mark.slow
def test_a_read_only_disk_at_start_still_gives_up_its_events(path):
    with opened(path) as outbox:
        add(outbox, 2)
        crashed = shutil.copytree(path.parent, path.parent.with_name("crashed"))  # with its log
    for folder in (path.parent, crashed):
        script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
        read_only = [tool("unshare"), "--map-root-user", "--mount", "sh", "-c", script, folder]
        if subprocess.run([*read_only, "true"], check=False).returncode:
            pytest.skip("this system allows no private mount namespace")
        output = subprocess.check_output([*read_only, sys.executable, "-c", PRINT_EVENTS, folder], text=True)
        assert output.split() == ["1", "2"]


def test_a_state_folder_that_cannot_be_made_yet(path):
    path.parent.write_text("a file is in the way")
    with opened(path) as outbox:
        add(outbox, 2)
        assert str(path.parent) in outbox.stats().problem
        path.parent.unlink()
    with opened(path) as outbox:
        assert deliver(outbox) == [1, 2]


DAMAGE = {
    "not a database": lambda path: path.write_bytes(b"rubbish" * 1000),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:20_000]),
    "pages overwritten": lambda path: path.write_bytes(path.read_bytes()[:8192].ljust(path.stat().st_size)),
    "table gone": lambda path: run_sql(path, "DROP TABLE events"),
    "event garbled": lambda path: run_sql(path, "UPDATE events SET payload = '[' WHERE seq = 1"),
}


@pytest.mark.parametrize(
    ("damage", "while_running"),
    [*((damage, False) for damage in DAMAGE), *((damage, True) for damage in list(DAMAGE)[:3])],
)  # a running daemon's lock keeps out other programs' SQL
def test_a_damaged_file_is_kept_aside_and_events_go_on(path, damage, while_running):
    with opened(path, 3000) as outbox:
        add(outbox, 2000)
        add(outbox, 1)
    if not while_running:
        DAMAGE[damage](path)
    with opened(path, 3000) as outbox:
        if while_running:
            DAMAGE[damage](path)
        check_recovery(outbox, path)
    with opened(path) as outbox:
        assert (outbox.stats().problem, len(deliver(outbox))) == (None, 3)


def check_recovery(outbox, path):
    salvaged = deliver(outbox)
    assert salvaged == sorted(set(salvaged))
    assert outbox.state.last_seq >= max([1, *salvaged])
    add(outbox, 3)
    (aside,) = path.parent.glob("*.damaged-*")
    assert aside.stat().st_size > 0
    assert aside.name in outbox.stats().problem


def test_garbled_facts_count_as_damage(path):
    with opened(path) as outbox:
        add(outbox, 1)
    run_sql(path, "UPDATE facts SET value = '[' WHERE id = 1")
    with opened(path) as outbox:
        check_recovery(outbox, path)


def test_a_file_deleted_while_running_is_made_again(path):
    with opened(path) as outbox:
        add(outbox, 2)
        path.unlink()
        add(outbox, 1)
    with opened(path) as outbox:
        assert (deliver(outbox), outbox.stats().dropped) == ([3], 2)


def test_a_newer_format_is_left_alone(path):
    with opened(path) as outbox:
        add(outbox, 1)
    run_sql(path, "PRAGMA user_version = 999")
    before = path.read_bytes()
    with opened(path) as outbox:
        add(outbox, 2)
        assert "from a newer edgesight" in outbox.stats().problem
        assert len(deliver(outbox)) == 2
    assert path.read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shed", "barn"])
def test_two_daemons_on_one_folder_keep_their_own_events(path, name):
    with opened(path) as first, opened(path, name=name) as second:
        add(first, 1)
        add(second, 2)
        assert ("in use by another daemon" in (second.stats().problem or "")) == (name == "shed")
    with opened(path) as first, opened(path, name=name) as second:
        assert (deliver(first), deliver(second)) == ([1], [1, 2])


@pytest.mark.parametrize("seed", range(5))
def test_every_event_is_delivered_in_order_or_counted(path, monkeypatch, seed):
    monkeypatch.setattr(outbox_module, "MAX_UNSAVED_EVENTS", 8)
    chance, made, delivered = random.Random(seed), 0, []
    for _ in range(4):
        with opened(path, 20) as outbox:
            for _ in range(25):
                with full_disk() if chance.random() < 0.5 else nullcontext():
                    count = chance.randrange(10)
                    made += count
                    add(outbox, count)
                    for stored in outbox.events_after(0, chance.randrange(8)):
                        outbox.remove(stored.seq, delivered=True)
                        delivered.append(stored.seq)
    with opened(path, 20) as outbox:
        delivered += deliver(outbox)
        assert len(delivered) + outbox.stats().dropped == made
    assert delivered == sorted(set(delivered))
