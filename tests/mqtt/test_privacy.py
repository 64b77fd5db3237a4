"""A picture that a mask or the switch should hide is cleared on the broker, and is never sent again."""

import shutil
import threading

import pytest

from edgesight.store.database import Database
from edgesight.store.outbox import Outbox
from edgesight.values.results import Report, Snapshot
from tests.mqtt.device import CAMERA, EVENTS, PORCH, event, make_config, retained
from tests.support.broker import Broker, Subscriber
from tests.support.system import wait_for

MASK = ((0.0, 0.0), (0.5, 0.0), (0.5, 0.5))
OTHER_MASK = ((1.0, 1.0), (0.5, 1.0), (0.5, 0.5))
PICTURE = f"{PORCH}/snapshot/person"
SECRET = b"what the mask hides"


def masked(*masks, **keys):
    return {"porch": CAMERA | {"privacy_masks": [[list(point) for point in mask] for mask in masks]} | keys}


def visit(jpeg=SECRET, masks=()):
    places = {}, {"zone": "steps"}, {"line": "gate"}
    snapshots = tuple(Snapshot("a", "person", jpeg, masks=masks, **place) for place in places)
    return Report(events=(event(), event("enter", zone="steps")), snapshots=snapshots)


def pictures(broker):
    return [got.payload for topic, got in retained(broker).items() if "snapshot" in topic]


def assert_never_sent_again(broker, device):
    with Subscriber(broker.port) as watcher:
        watcher.publish("homeassistant/status", "online")
        watcher.wait(f"{PORCH}/enabled", lambda got: not got.retain)
        device.settle()
        watcher.catch_up()
        assert SECRET not in [got.payload for got in watcher.messages]


@pytest.mark.slow
@pytest.mark.parametrize("by", ["reload", "reload with other mqtt keys", "restart"])
@pytest.mark.parametrize(
    "after",
    [
        masked(MASK, OTHER_MASK),
        masked(MASK, rotate=90),
        masked(MASK, flip="horizontal"),
        masked(MASK, source="b.mp4"),
    ],
    ids=["mask", "rotate", "flip", "source"],
)
def test_a_change_under_the_masks_clears_the_pictures(broker, start_device, tmp_path, after, by):
    device = start_device(broker, cameras=masked(MASK))
    device.report("porch", visit(masks=(MASK,)))
    device.settle()
    assert pictures(broker) == [SECRET] * 3
    if by == "restart":
        device.close()
        device = start_device(broker, cameras=after)
    else:
        keys = {} if by == "reload" else {"keepalive": 20}
        device.configure(make_config(broker.port, tmp_path, cameras=after, **keys))
    assert_never_sent_again(broker, device.settle())
    assert pictures(broker) == []


def test_pictures_stay_while_the_masks_do(broker, start_device, tmp_path, monkeypatch):
    monkeypatch.setattr("edgesight.mqtt.session.BROKER_SAVE_SECONDS", 0.0)
    with start_device(broker, cameras=masked(MASK)) as device:
        device.settle()  # a reload drops the pictures of topics that the broker has yet to clear
        device.report("porch", visit(b"masked", (MASK,)))
        device.configure(make_config(broker.port, tmp_path, cameras=masked(MASK, fps=2)))
        device.settle()
    start_device(broker, cameras=masked(MASK)).settle()
    assert pictures(broker) == [b"masked"] * 3


def test_a_restore_clears_the_pictures_made_since_the_backup(broker, start_device, tmp_path, monkeypatch):
    monkeypatch.setattr("edgesight.mqtt.session.BROKER_SAVE_SECONDS", 0.0)
    start_device(broker, cameras=masked(MASK)).settle().close()
    backup = shutil.copy(tmp_path / "shed.sqlite3", tmp_path / "backup.db")
    with start_device(broker, cameras=masked()).settle() as device:
        device.report("porch", visit())
        assert pictures(device.settle() and broker) == [SECRET] * 3
    Outbox(make_config(broker.port, tmp_path).device, 100, restored=backup).close()
    start_device(broker, cameras=masked(MASK)).settle()
    assert pictures(broker) == []


def test_a_snapshot_from_before_the_mask_is_dropped_and_its_event_is_not(broker, subscriber, start_device):
    device = start_device(broker, cameras=masked(MASK, OTHER_MASK))
    device.report("porch", visit(masks=(MASK,)))
    device.report("porch", visit(b"masked", (OTHER_MASK, MASK)))
    subscriber.wait_count(EVENTS, 4)
    device.settle()
    assert SECRET not in [got.payload for got in subscriber.messages]
    assert pictures(broker) == [b"masked"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [False, True])
def test_a_mask_that_is_added_while_the_broker_is_away(start_device, tmp_path, restarts):
    with Broker(persistent=True) as broker:
        device = start_device(broker)
        device.report("porch", visit(b"retained"))
        device.settle()
        Subscriber(broker.port, client_id="watcher").close()
        broker.stop()
        wait_for(lambda: device.mqtt_stats().problem)
        device.report("porch", visit(), wait=True)
        device.configure(make_config(broker.port, tmp_path, cameras=masked(MASK)))
        if restarts:
            device.close()
            device = start_device(broker, cameras=masked(MASK))
        broker.start()
        assert_never_sent_again(broker, device.settle())
        assert pictures(broker) == []
        with Subscriber(broker.port, client_id="watcher") as watcher:
            watcher.catch_up()
            assert len(watcher.received(EVENTS)) >= 2
            assert SECRET not in [got.payload for got in watcher.messages]


def test_a_picture_that_waits_for_the_disk_is_dropped(
    broker, subscriber, start_device, tmp_path, monkeypatch
):
    device, may_finish, save = start_device(broker).settle(), threading.Event(), Database.save
    monkeypatch.setattr(Database, "save", lambda *arguments: may_finish.wait(60) and save(*arguments))
    device.report("porch", visit())
    device.configure(make_config(broker.port, tmp_path, cameras=masked(MASK)))
    may_finish.set()
    device.settle()
    subscriber.catch_up()
    assert len(subscriber.received(EVENTS)) == 2
    assert SECRET not in [got.payload for got in subscriber.messages]


@pytest.mark.slow
def test_a_picture_that_waits_for_the_socket_is_dropped(broker, subscriber, start_device, tmp_path):
    device = start_device(broker).settle()
    broker.freeze()
    device.report("porch", Report(snapshots=(Snapshot("a", "person", SECRET * 1_000_000),)))
    device.configure(make_config(broker.port, tmp_path, cameras=masked(MASK)))
    broker.thaw()
    device.settle()
    subscriber.catch_up()
    assert [len(got.payload) for got in subscriber.received(PICTURE)] == [0]


def test_switching_a_camera_off_clears_its_pictures(broker, subscriber, start_device):
    device = start_device(broker)
    device.report("porch", visit())
    device.settle()
    subscriber.publish(f"{PORCH}/enabled/set", "OFF")
    subscriber.wait_latest(f"{PORCH}/enabled", "OFF")
    device.report("porch", visit())  # the frame that was in hand
    assert_never_sent_again(broker, device.settle())
    subscriber.publish(f"{PORCH}/enabled/set", "ON")
    subscriber.wait_latest(f"{PORCH}/enabled", "ON")
    assert_never_sent_again(broker, device)
    device.report("porch", visit(b"new"))
    device.settle()
    assert pictures(broker) == [b"new"] * 3


def test_a_forbidden_snapshot_topic_holds_up_no_event(start_device, tmp_path):
    rules = tmp_path / "acl"
    rules.write_text(f"topic deny {PICTURE}\ntopic readwrite #\n")
    with Broker(f"allow_anonymous true\nacl_file {rules}") as broker, Subscriber(broker.port) as listener:
        device = start_device(broker, cameras=masked(MASK)).settle()
        device.report("porch", visit(masks=(MASK,)))
        listener.wait_count(EVENTS, 2)
        assert f"{PICTURE} (Not authorized)" in device.settle().mqtt_stats().problem
