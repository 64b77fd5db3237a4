import time
import tracemalloc

import pytest

from edgesight import limits
from edgesight.device.state import DeviceState
from edgesight.mqtt import client, connection
from edgesight.store.state import now
from tests.mqtt.device import EVENTS, PORCH, crossing, event, retained
from tests.support.broker import Broker, Subscriber
from tests.support.relay import PUBACK, Cut
from tests.support.system import wait_for

SWITCH = f"{PORCH}/enabled/set"
TOTALS = f"{PORCH}/line/gate/count"


@pytest.mark.slow
@pytest.mark.parametrize("embedded", [False, True])
def test_the_switch_zeroes_counts_and_outlasts_a_restart(start_device, monkeypatch, embedded):
    monkeypatch.setattr(client, "FIRST_LOGIN_SECONDS", 0.3)  # the embedded broker ignores MQTT 5
    with Broker(embedded=embedded) as broker, Subscriber(broker.port) as subscriber:
        with start_device(broker).settle() as device:
            device.count(1)
            subscriber.wait_latest(f"{PORCH}/count/person", "1")
            subscriber.publish(SWITCH, " off\r\n")
            subscriber.wait_latest(f"{PORCH}/enabled", "OFF")
            subscriber.wait_latest(f"{PORCH}/count/person", "0")
        with start_device(broker).settle() as device:
            assert not device.is_enabled("porch")
            subscriber.publish(SWITCH, "ON")
            subscriber.wait_latest(f"{PORCH}/enabled", "ON")


@pytest.mark.slow
def test_the_last_of_many_switches_stands(broker, subscriber, start_device):
    device = start_device(broker).settle()
    for word in ["OFF", "ON"] * 100 + ["OFF"]:
        subscriber.publish(SWITCH, word)
    subscriber.catch_up()
    device.tell(event())  # its acknowledgement comes after all the commands
    assert not device.settle().is_enabled("porch")


@pytest.mark.parametrize("topic", [f"{TOTALS}/reset", f"{PORCH}/line/gate/reset"])
def test_reset_zeroes_a_line_for_good(broker, subscriber, start_device, topic):
    with start_device(broker).settle() as device:
        device.tell(crossing())
        before = subscriber.wait(TOTALS, lambda got: got.json["left_to_right"]).json
        subscriber.publish(topic, b"\xff")
        after = subscriber.wait(TOTALS, lambda got: got.json["since"] > before["since"]).json
    assert (after["left_to_right"], after["labels"]) == (0, {})
    start_device(broker).settle()
    assert retained(broker)[TOTALS].json == after


@pytest.mark.parametrize(
    ("topic", "payload", "reason"),
    [
        (SWITCH, b"\xff\xfe", "expected ON or OFF"),
        (SWITCH, b"", "expected ON or OFF"),
        (SWITCH, b"OFF".ljust(limits.COMMAND_BYTES + 1), "larger than the limit of 1 KiB"),
        (f"{PORCH}/line/door/reset", b"", "no such camera or line"),
    ],
    ids=["not UTF-8", "empty", "too large", "unknown line"],
)
def test_a_bad_command_is_logged_once_and_publishing_goes_on(
    broker, subscriber, start_device, caplog, topic, payload, reason
):
    device = start_device(broker).settle()
    for _ in range(3):
        subscriber.publish(topic, payload)
    device.tell(event())
    subscriber.wait(EVENTS)
    device.settle()
    assert caplog.text.count(reason) == 1
    assert device.is_enabled("porch")


@pytest.mark.slow
def test_a_huge_command_is_never_held_in_memory(broker, start_device, caplog):
    with Subscriber(broker.port, "nothing") as sender:
        sender.publish(SWITCH, bytes(32 * limits.MIB), retain=True)
    tracemalloc.start()
    try:
        device = start_device(broker).settle()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "Ignored the command" in caplog.text
    assert peak < 8 * limits.MIB
    assert device.mqtt_stats().connected


def test_a_retained_command_is_not_obeyed_at_each_connection(broker, subscriber, start_device, caplog):
    subscriber.publish(SWITCH, "OFF", retain=True)
    device = start_device(broker).settle()
    wait_for(lambda: "retained message" in caplog.text)
    assert device.is_enabled("porch")


def test_an_exception_in_a_callback_stops_nothing(broker, subscriber, start_device, caplog, monkeypatch):
    monkeypatch.setattr(DeviceState, "set_enabled", lambda *_: 1 / 0)
    device = start_device(broker).settle()
    subscriber.publish(SWITCH, "OFF")
    wait_for(lambda: "ZeroDivisionError" in caplog.text)
    device.tell(event())
    subscriber.wait(EVENTS)
    assert "MQTT is down" not in caplog.text


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@pytest.mark.parametrize("retain", [False, True])
def test_a_command_for_a_stopped_device_is_obeyed_once(broker, subscriber, start_device, protocol, retain):
    with start_device(broker, protocol=protocol) as device:
        device.tell(crossing())
        device.settle()
    subscriber.publish(f"{TOTALS}/reset", "now", retain=retain)
    subscriber.publish(SWITCH, "OFF", retain=retain)
    with start_device(broker, protocol=protocol).settle() as device:
        assert not device.is_enabled("porch")
        assert device.line_totals("porch")["gate"]["left_to_right"] == 0
        device.tell(crossing())
    device = start_device(broker, protocol=protocol).settle()
    assert device.line_totals("porch")["gate"]["left_to_right"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_redelivered_command_is_not_obeyed_again(subscriber, relay, start_device, protocol):
    def lose_the_acknowledgement(packet, _link):
        if relay.connections == 1 and packet.topic == EVENTS:
            raise Cut
        return relay.connections > 1 or packet.kind != PUBACK

    deliveries = []
    relay.upward = lose_the_acknowledgement
    relay.downward = lambda packet, _link: deliveries.append(packet.topic) or True
    device = start_device(relay, protocol=protocol).settle()
    since = subscriber.wait(TOTALS).json["since"]
    subscriber.publish(f"{TOTALS}/reset", "now")
    subscriber.wait(TOTALS, lambda got: got.json["since"] > since)
    device.tell(crossing())
    device.settle()
    assert deliveries.count(f"{TOTALS}/reset") == 2
    assert device.line_totals("porch")["gate"]["left_to_right"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_stale_command_is_not_obeyed(subscriber, relay, start_device, short_waits, monkeypatch, protocol):
    def cut(*_):
        raise Cut

    monkeypatch.setattr(connection, "SESSION_SECONDS", 1)
    device = start_device(relay, protocol=protocol).settle()
    passing, relay.upward = relay.upward, cut
    device.tell(event())
    wait_for(lambda: not device.mqtt_stats().connected)
    subscriber.publish(SWITCH, "OFF")
    if protocol == "5":
        time.sleep(3.5)  # the clock is Mosquitto's, which looks for expired sessions each second
    else:
        later = now()._replace(uptime=now().uptime + client.SESSION_SECONDS + 1)
        monkeypatch.setattr(client, "now", lambda: later)
        tries = relay.connections
        wait_for(lambda: relay.connections > tries + 1)  # a login from before the clock's jump has failed
    relay.upward = passing
    assert device.settle().is_enabled("porch")
    subscriber.publish(SWITCH, "OFF")
    wait_for(lambda: not device.is_enabled("porch"))


@pytest.mark.slow
def test_a_daemon_that_overlaps_takes_no_command_from_the_other(broker, subscriber, start_device):
    first = start_device(broker).settle()
    with start_device(broker).settle():
        first.close()
        subscriber.publish(SWITCH, "OFF")
    assert not start_device(broker).settle().is_enabled("porch")
