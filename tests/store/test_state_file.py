"""What a device takes from one run to the next."""

import os
import shutil
import threading
import time

import pytest

from edgesight.store import state, writer
from edgesight.store.database import Database
from edgesight.values.results import Report, Snapshot
from edgesight.values.stats import Stats
from tests.mqtt.device import EVENTS, PORCH, RESULT, SHED, crossing, event, full_disk, retained
from tests.support.state_file import write_format_1
from tests.support.system import wait_for


def test_format_1_opens(broker, subscriber, start_device, tmp_path):
    write_format_1(tmp_path / "shed.sqlite3")
    subscriber.publish(f"{SHED}/garage/status", "online", retain=True)
    stats = start_device(broker).settle().outbox_stats()
    events = [got.json for got in subscriber.wait_count(EVENTS, 4)]
    assert [(got["seq"], got["type"]) for got in events] == list(
        enumerate(["start", "enter", "leave", "end"], start=41)
    )
    assert events[0]["id"] == "0123456789ab-41"
    assert events[0]["age"] >= state.MIN_AGE_AFTER_REBOOT
    assert (stats.dropped, stats.problem) == (3, None)
    held = retained(broker)
    assert held[f"{PORCH}/enabled"].text == "OFF"
    assert held[f"{PORCH}/line/gate/count"].json["right_to_left"] == 18
    assert f"{SHED}/garage/status" not in held


@pytest.mark.slow
def test_tracks_that_a_crash_left_open_end_once(broker, subscriber, start_device, tmp_path):
    broker.stop()
    with start_device(broker, folder=tmp_path / "live") as device:
        device.tell(event(track="a"), event(track="b"), event(track="c"), event("end", "c"))
        device.tell(*(event(kind, track, zone="steps") for kind, track in [("enter", "a"), ("enter", "b")]))
        device.tell(event("leave", "b", zone="steps"))
        crashed = shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    start_device(broker, folder=crashed).close()
    broker.start()
    subscriber.wait_subscribed()
    start_device(broker, folder=crashed, cameras={"garage": {"source": "clip.mp4"}}).settle()
    subscriber.catch_up()
    closing_events = [got.json for got in subscriber.received(EVENTS)[7:]]
    assert [(got["type"], got["track"], got.get("zone"), got.get("reason")) for got in closing_events] == [
        ("leave", "a", "steps", "crashed"),
        ("end", "a", None, "crashed"),
        ("end", "b", None, "crashed"),
    ]


@pytest.mark.slow
def test_an_idle_device_writes_nothing_but_how_long_it_has_watched(broker, start_device, tmp_path):
    def written():
        return {path: path.stat().st_mtime_ns for path in tmp_path.iterdir() if "history" not in path.name}

    with start_device(broker) as device:
        device.tell(crossing())
        device.settle()
    before = written()
    with start_device(broker).settle() as device:
        for people in range(3):
            device.camera_status("porch", True)
            device.count(people)
            device.tell(result=RESULT, snapshots=(Snapshot("a", "person", b"picture"),))
            parts = {"mqtt": device.mqtt_stats(), "outbox": device.outbox_stats()}
            device.publish_stats(Stats(device="shed", version="1", uptime=people, memory_mb=1, **parts))
            with device.lock:  # a save would come by itself within a second, if anything had changed
                request = device.writer.request_save()
            wait_for(lambda request=request: device.writer.has_saved(request))
        assert retained(broker)[f"{SHED}/stats"].json["outbox"] == {"depth": 0, "dropped": 0}
        broker.stop()
        broker.start()
        wait_for(lambda: f"{SHED}/status" in retained(broker))
    assert written() == before


@pytest.mark.slow
def test_events_and_switches_go_on_with_a_full_disk(broker, subscriber, start_device):
    with start_device(broker).settle() as device:
        with full_disk():
            device.tell(crossing())
            subscriber.publish(f"{PORCH}/enabled/set", "OFF")
            subscriber.wait(EVENTS)
            subscriber.wait_latest(f"{PORCH}/enabled", "OFF")
            assert "shed.sqlite3" in device.outbox_stats().problem
        wait_for(lambda: device.outbox_stats().problem is None)
    assert not start_device(broker).settle().is_enabled("porch")
    assert retained(broker)[f"{PORCH}/line/gate/count"].json["left_to_right"] == 1


@pytest.mark.slow
def test_order_ids_and_ages_ignore_the_wall_clock(broker, subscriber, start_device, monkeypatch):
    broker.stop()
    for wall in (2e9, 0.0, 0.0, 1e9):
        monkeypatch.setattr(time, "time", lambda wall=wall: wall)
        with start_device(broker) as device:
            device.tell(crossing())
    broker.start()
    subscriber.wait_subscribed()
    start_device(broker)
    events = [got.json for got in subscriber.wait_count(EVENTS, 4)]
    assert [got["seq"] for got in events] == [1, 2, 3, 4]
    assert len({got["id"] for got in events}) == 4
    assert all(0 < got["age"] < 60 for got in events)


def test_an_event_from_before_a_reboot_is_never_fresh():
    made = state.Timestamp("first", uptime=5.0, wall=5000.0)
    assert state.age(made, state.Timestamp("second", uptime=6.0, wall=0.0)) == state.MIN_AGE_AFTER_REBOOT
    assert state.age(made, state.Timestamp("second", uptime=6.0, wall=9000.0)) == 4000


def test_a_slow_disk_holds_up_no_other_message_and_nothing_unsaved_is_sent(
    broker, subscriber, start_device, monkeypatch
):
    device = start_device(broker).settle()
    wait_for(lambda: not device._session.outbox.needs_saving)
    writing, may_finish, save = threading.Event(), threading.Event(), Database.save

    def slow_save(*arguments):
        writing.set()
        assert may_finish.wait(60)
        save(*arguments)

    monkeypatch.setattr(Database, "save", slow_save)
    try:
        device.report("porch", Report(events=(crossing(),)))
        assert writing.wait(30)
        parts = {"mqtt": device.mqtt_stats(), "outbox": device.outbox_stats()}
        device.publish_stats(Stats(device="shed", version="1", uptime=1, memory_mb=1, **parts))
        subscriber.wait(f"{SHED}/stats")
        subscriber.publish("homeassistant/status", "online")  # which has all that is retained sent again
        subscriber.wait_count(f"{SHED}/stats", 2)
        assert subscriber.received(EVENTS) == []
        assert subscriber.received(f"{PORCH}/line/gate/count")[-1].json["left_to_right"] == 0
        assert not device.stalled
    finally:
        may_finish.set()
    subscriber.wait(EVENTS)
    subscriber.wait(f"{PORCH}/line/gate/count", lambda got: got.json["left_to_right"] == 1)


@pytest.mark.slow
def test_a_disk_that_hangs_is_reported_and_events_go_on(broker, subscriber, start_device, monkeypatch):
    device, may_finish, save = start_device(broker).settle(), threading.Event(), Database.save
    monkeypatch.setattr(writer, "DISK_TIMEOUT", 0.2)
    monkeypatch.setattr(Database, "save", lambda *arguments: may_finish.wait(60) and save(*arguments))
    try:
        device.report("porch", Report(events=(crossing(),)))
        subscriber.wait(EVENTS)
        assert "has not answered" in device.outbox_stats().problem
    finally:
        may_finish.set()
    wait_for(lambda: device.outbox_stats().problem is None)


def test_the_files_are_private_whatever_the_umask(broker, start_device, tmp_path):
    def open_to_others():
        return [path.name for path in (folder, *folder.iterdir()) if path.stat().st_mode & 0o077]

    folder, umask = tmp_path / "state", os.umask(0)
    try:
        with start_device(broker, folder=folder) as device:
            device.tell(crossing())
            assert (folder / "shed.sqlite3-wal").exists()
            assert open_to_others() == []
            folder = shutil.copytree(folder, tmp_path / "left by an earlier release")
        (folder / "shed.sqlite3.damaged-abcdef").touch()
        for path in folder.iterdir():
            path.chmod(0o644)
        device = start_device(broker, folder=folder)
        assert open_to_others() == []
        assert device.line_totals("porch")["gate"]["left_to_right"] == 1
    finally:
        os.umask(umask)
