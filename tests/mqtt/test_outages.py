"""Brokers that are absent, restart, stop reading or refuse, and devices that share a name."""

import os
import shutil
import tracemalloc

import pytest

from edgesight import limits
from edgesight.values.results import Report, Snapshot
from edgesight.values.stats import Stats
from tests.mqtt.device import CAMERA, EVENTS, PORCH, RESULT, SHED, crossing, event, make_config, retained
from tests.support.broker import Broker, Subscriber
from tests.support.system import wait_for


def stop(broker, device):
    broker.stop()
    wait_for(lambda: device.mqtt_stats().problem)


@pytest.mark.slow
def test_a_broker_that_is_down_at_start_holds_nothing_up(broker, start_device):
    broker.stop()
    device = start_device(broker)
    device.report("porch", Report(result=RESULT, events=(event(),)), wait=True)
    assert f"127.0.0.1:{broker.port}" in wait_for(lambda: device.mqtt_stats().problem)
    assert (device.mqtt_stats().dropped_messages, device.outbox_stats().depth) == (1, 1)
    broker.start()
    device.settle()
    assert (device.mqtt_stats().problem, device.outbox_stats().depth) == (None, 0)


def test_a_broker_that_forgot_everything_is_told_the_present_state(broker, subscriber, start_device):
    device = start_device(broker).settle()
    before = retained(broker)
    device.count(5)
    stop(broker, device)
    device.tell(crossing(), snapshots=(Snapshot("a", "person", b"picture"),))
    device.count(2)
    broker.start()
    device.settle()
    after = retained(broker)
    assert after.keys() == {*before, f"{PORCH}/snapshot/person"}
    assert after[f"{PORCH}/count/person"].text == "2"
    assert after[f"{PORCH}/line/gate/count"].json["left_to_right"] == 1
    subscriber.wait_subscribed()
    subscriber.publish(f"{PORCH}/enabled/set", "OFF")
    subscriber.wait_latest(f"{PORCH}/enabled", "OFF")


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [False, True])
def test_what_a_crashed_broker_restores_is_cleared_again(start_device, tmp_path, restarts):
    stale = {f"{PORCH}/zone/steps/count/person", f"{PORCH}/snapshot/person"}
    with Broker(persistent=True) as broker:
        device = start_device(broker)
        device.count(1, "steps")
        device.tell(event(), snapshots=(Snapshot("a", "person", b"picture"),))
        device.settle()
        stop(broker, device)  # which saves
        broker.start()
        assert stale <= (device.settle() and retained(broker).keys())
        masked = CAMERA | {"zones": {}, "privacy_masks": [[[0, 0], [1, 0], [1, 1]]]}
        device.configure(make_config(broker.port, tmp_path, cameras={"porch": masked}))
        assert stale.isdisjoint(device.settle() and retained(broker))
        if restarts:  # the daemon that starts next has no picture to send in place of the stale one
            newer = Snapshot("a", "person", b"masked", masks=(((0, 0), (1, 0), (1, 1)),))
            device.tell(event(), snapshots=(newer,))
            assert retained(device.settle() and broker)[f"{PORCH}/snapshot/person"].payload == b"masked"
        broker.kill()
        wait_for(lambda: device.mqtt_stats().problem)
        if restarts:
            device.close()
            device = start_device(broker, cameras={"porch": masked})
        broker.start()
        assert stale.isdisjoint(device.settle() and retained(broker))


def test_a_former_name_is_left_to_the_device_that_takes_it(broker, start_device, tmp_path):
    start_device(broker).settle().close()
    (tmp_path / "shed.sqlite3").rename(tmp_path / "barn.sqlite3")
    start_device(broker, name="barn").settle().close()
    assert f"{SHED}/status" not in retained(broker)
    start_device(broker, folder=tmp_path / "other").settle()
    before = retained(broker).keys()
    start_device(broker, name="barn").settle()
    assert f"{SHED}/status" in before <= retained(broker).keys()


@pytest.mark.slow
def test_the_backlog_waits_for_subscribers_and_nothing_overtakes_it(broker, start_device):
    device = start_device(broker, backlog_delay=3).settle()
    stop(broker, device)
    device.tell(*[crossing()] * 100)
    broker.start()
    assert device.wait_connected(30)
    device.tell(event())
    with Subscriber(broker.port) as latecomer:
        events = [got.json for got in latecomer.wait_count(EVENTS, 101)]
    assert [got["seq"] for got in events] == list(range(1, 102))
    assert events[0]["age"] >= 3


def test_a_first_connection_has_no_delay_and_says_online_first(broker, subscriber, start_device):
    start_device(broker, backlog_delay=600).tell(event())
    subscriber.wait(EVENTS)
    topics = [got.topic for got in subscriber.messages]
    assert topics.index(f"{SHED}/status") < topics.index(EVENTS)


@pytest.mark.slow
def test_a_persistent_subscription_misses_nothing(start_device):
    with Broker(persistent=True) as broker:
        Subscriber(broker.port, EVENTS, client_id="logger").close()
        with start_device(broker).settle() as device:
            device.tell(event())
            stop(broker, device.settle())
            device.tell(event("end"))
            broker.start()
            device.settle()
        with Subscriber(broker.port, EVENTS, client_id="logger") as logger:
            assert [got.json["seq"] for got in logger.wait_count(EVENTS, 2)] == [1, 2]


@pytest.mark.slow
def test_an_event_stays_until_it_is_acknowledged(broker, start_device):
    device = start_device(broker, keepalive=2).settle()
    broker.freeze()
    device.tell(event())
    assert "lost the connection" in wait_for(lambda: device.mqtt_stats().problem)
    assert device.outbox_stats().depth == 1
    broker.thaw()
    assert device.settle().outbox_stats().dropped == 0


@pytest.mark.slow
def test_memory_is_bounded_while_the_broker_does_not_read(broker, start_device):
    device = start_device(broker).settle()
    broker.freeze()
    tracemalloc.start()
    try:
        for _ in range(400):
            picture = os.urandom(200 * limits.KIB)
            device.tell(result=RESULT, snapshots=(Snapshot("a", "person", picture),))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * limits.MIB
    wait_for(lambda: [device.tell(result=RESULT), device.mqtt_stats().dropped_messages][-1])
    broker.thaw()
    device.settle()
    wait_for(lambda: retained(broker)[f"{PORCH}/snapshot/person"].payload == picture)


@pytest.mark.slow
def test_the_will_speaks_for_a_device_that_stops_on_a_blocked_connection(broker, subscriber, start_device):
    with start_device(broker).settle() as device:
        broker.freeze()
        device.tell(*[crossing()] * 50)
    broker.thaw()
    subscriber.wait_latest(f"{SHED}/status", "offline")
    start_device(broker)
    wait_for(lambda: len({got.json["id"] for got in subscriber.received(EVENTS)}) == 50)


def test_a_message_too_large_for_the_broker_is_reported_and_skipped(start_device):
    with Broker("allow_anonymous true\nmax_packet_size 2000") as broker, Subscriber(broker.port) as listener:
        device = start_device(broker, home_assistant=False, protocol="5").settle()
        device.tell(event(), snapshots=(Snapshot("a", "person", bytes(3000)),))
        listener.wait(EVENTS)
        assert "snapshot/person (Packet too large)" in wait_for(lambda: device.mqtt_stats().problem)
        stop(broker, device)
        broker.config_path.write_text(broker.config_path.read_text().replace("size 2000", "size 9000"))
        broker.start()
        wait_for(lambda: not device.mqtt_stats().problem)


def test_stats_that_were_too_large_are_a_problem_only_until_the_broker_takes_some(start_device):
    def publish(version):
        parts = {"mqtt": device.mqtt_stats(), "outbox": device.outbox_stats(), "cameras": {}, "models": {}}
        device.publish_stats(Stats(device="shed", version=version, uptime=1, memory_mb=1, **parts))
        device.settle()

    with Broker("allow_anonymous true\nmax_packet_size 2000") as broker:
        device = start_device(broker, home_assistant=False, protocol="5").settle()
        publish("1")
        publish("2" * 3000)
        assert "stats (Packet too large)" in wait_for(lambda: device.mqtt_stats().problem)
        publish("3")
        wait_for(lambda: not device.mqtt_stats().problem)


def test_an_event_that_the_broker_forbids_is_counted_and_reported(start_device, tmp_path):
    rules = tmp_path / "acl"
    rules.write_text(f"topic deny {EVENTS}\ntopic readwrite #\n")
    with Broker(f"allow_anonymous true\nacl_file {rules}") as broker:
        device = start_device(broker, protocol="5")
        device.tell(event())
        assert device.settle().outbox_stats().dropped == 1
        assert f"{EVENTS} (Not authorized)" in device.mqtt_stats().problem


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["own", "shared", "cloned"])
def test_namesakes_both_stay_and_report_the_clash(broker, subscriber, start_device, tmp_path, folder):
    first = start_device(broker, folder=tmp_path / "shared").settle()
    if folder == "cloned":
        shutil.copytree(tmp_path / "shared", tmp_path / "cloned")
    with start_device(broker, folder=tmp_path / folder) as second:
        devices = first, second
        wait_for(lambda: all("name clash" in (each.mqtt_stats().problem or "") for each in devices))
        for device in devices:
            device.tell(event())
            device.settle()
        subscriber.catch_up()
        statuses = len(subscriber.received(f"{SHED}/status"))
        for device in devices * 3:  # round trips, in which either would answer the other
            device.tell(event())
            device.settle()
        subscriber.catch_up()
        assert len(subscriber.received(f"{SHED}/status")) == statuses
        assert len({got.json["id"] for got in subscriber.received(EVENTS)}) == 8
        assert first._session._identity.client_id != second._session._identity.client_id
    wait_for(lambda: first.mqtt_stats().problem is None)
    first.settle()
    assert retained(broker)[f"{SHED}/status"].text == "online"
