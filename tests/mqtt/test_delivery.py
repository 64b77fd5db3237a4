"""Brokers with limits, slow logins and slow subscribers: events still arrive, or are counted."""

import time
from contextlib import closing

import pytest

from edgesight.mqtt import client
from edgesight.store import writer
from edgesight.values.results import Snapshot
from tests.mqtt.device import EVENTS, crossing, event
from tests.support.broker import Broker, Subscriber
from tests.support.relay import Relay
from tests.support.system import wait_for

pytestmark = pytest.mark.slow


ANYONE = "allow_anonymous true\n"


@pytest.fixture(autouse=True)
def short_timers(monkeypatch):
    monkeypatch.setattr(client, "FIRST_LOGIN_SECONDS", 0.6)
    monkeypatch.setattr(writer, "SCAN_SECONDS", 0.1)


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@pytest.mark.parametrize("limit", ["message_size_limit", "max_packet_size"])
def test_discovery_that_is_too_large_blocks_no_event(start_device, short_waits, limit, protocol):
    with Broker(f"{ANYONE}{limit} 4096") as broker, Subscriber(broker.port) as listener:
        device = start_device(broker, protocol=protocol)
        device.tell(event(), snapshots=(Snapshot("a", "person", b"picture"),))
        listener.wait(EVENTS, seconds=60)
        device.tell(event("end"))
        assert [got.json["seq"] for got in listener.wait_count(EVENTS, 2)] == [1, 2]
        assert device.settle().outbox_stats().dropped == 0
        if (limit, protocol) != ("message_size_limit", "3.1.1"):  # there Mosquitto drops it, and says nothing
            wait_for(lambda: "homeassistant/device/" in (device.mqtt_stats().problem or ""))


@pytest.mark.parametrize("seconds", [0.3, 0.75])
def test_a_slow_login_keeps_mqtt_5(broker, start_device, seconds, caplog):
    with closing(Relay(broker.port, first_answer_delay=seconds)) as slow:
        assert start_device(slow).settle().mqtt_stats().protocol == "5"
    assert "3.1.1" not in caplog.text


def test_the_fall_to_3_1_1_is_logged(start_device, caplog):
    with Broker(embedded=True) as broker:
        assert start_device(broker).settle().mqtt_stats().protocol == "3.1.1"
    assert "3.1.1 is used" in caplog.text


class SlowSubscriber(Subscriber):
    """Takes 400 messages a second. It goes by the clock, so a busy machine's late wake-ups don't add up."""

    def _keep(self, message):
        if self.messages:
            due = self.messages[0].arrived + len(self.messages) / 400
            time.sleep(max(due - time.time(), 0))
        super()._keep(message)


def test_a_backlog_is_paced_for_a_slow_subscriber_of_a_stock_mosquitto(start_device, count=2500):
    with Broker(f"{ANYONE}max_queued_messages 1000") as broker:
        broker.stop()
        device = start_device(broker, backlog_delay=600)
        device.tell(*[crossing()] * count)
        device.close()
        broker.start()
        with SlowSubscriber(broker.port, EVENTS) as slow:
            start_device(broker)
            wait_for(lambda: len(slow.messages) >= count, 120)
    assert [got.json["seq"] for got in slow.messages] == list(range(1, count + 1))


def test_events_of_a_daemon_that_overlapped_are_sent(start_device):
    # The subscription is persistent, because the device may be back at the broker before its subscriber.
    with Broker(persistent=True) as broker, Subscriber(broker.port, EVENTS, client_id="logger") as logger:
        broker.stop()
        first = start_device(broker)
        with start_device(broker) as second:
            first.tell(crossing())
            second.tell(event(track="b"))
        broker.start()
        events = [got.json for got in logger.wait_count(EVENTS, 3)]
        assert [(got["seq"], got["type"]) for got in events] == [(1, "cross"), (2, "start"), (3, "end")]
        assert first.settle().outbox_stats().stranded is None


def test_another_daemons_events_are_reported_until_sent(broker, start_device):
    broker.stop()
    device = start_device(broker)
    device.tell(crossing(), crossing())
    device.close()
    device = start_device(broker, name="barn")
    stats = device.outbox_stats()
    assert (stats.stranded, "shed.sqlite3" in stats.problem) == (2, True)
    broker.start()
    with Subscriber(broker.port) as listener, start_device(broker).settle():
        listener.wait_count(EVENTS, 2)
    wait_for(lambda: device.outbox_stats().problem is None)
