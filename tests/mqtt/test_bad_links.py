"""Links that drop and brokers that throttle: every event arrives in order, and retained topics end right."""

import random
import time
from dataclasses import replace

import pytest

from edgesight.config.schema import MqttConfig
from edgesight.mqtt import client, connection
from edgesight.store.state import MIN_AGE_AFTER_REBOOT
from edgesight.values.results import FRESH_SECONDS, Place, Report, Snapshot
from tests.mqtt.device import EVENTS, PORCH, RESULT, SHED, crossing, event, retained
from tests.support.broker import Broker, Subscriber
from tests.support.relay import DISCONNECT, PUBACK, SUBACK, Cut
from tests.support.system import tool, wait_for

pytestmark = pytest.mark.slow


COUNT, STATUS, PICTURE = f"{PORCH}/count/person", f"{PORCH}/status", f"{PORCH}/snapshot/person"
QUOTA_EXCEEDED = 0x97
PROTOCOLS = ["5", "3.1.1"]


@pytest.fixture(autouse=True)
def needs_mosquitto():
    tool("mosquitto")


def first_arrivals(subscriber):
    subscriber.catch_up()
    return list(dict.fromkeys(got.json["seq"] for got in subscriber.received(EVENTS)))


def problem_with(device, words):
    return wait_for(lambda: words in (problem := device.mqtt_stats().problem or "") and problem)


class BadLink:
    """Cuts the link, also within a packet; refuses messages; and delays acknowledgements."""

    def __init__(self, seed, cuts, *, refuses):
        self.cuts_left, self.refusals, self.late = cuts, 0, 0
        self._random, self._refuses = random.Random(seed), refuses

    def upward(self, packet, link):
        self._maybe_cut(packet, link.broker)
        if self.cuts_left and self._refuses and packet.qos and self._random.random() < 0.1:
            self.refusals += 1
            link.client.sendall(packet.refusal(self._random.choice((QUOTA_EXCEEDED, 0x80, 0x83))))
            return False
        return True

    def downward(self, packet, link):
        self._maybe_cut(packet, link.client)
        if self.cuts_left and packet.kind == PUBACK and self._random.random() < 0.03:
            self.late += 1
            time.sleep(self._random.uniform(0, 0.02))
        return True

    def _maybe_cut(self, packet, target):
        if self.cuts_left and self._random.random() < 0.03:
            self.cuts_left -= 1
            target.sendall(packet.raw[: self._random.randrange(len(packet.raw) + 1)])
            raise Cut


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("seed", "cuts"), [(1, 20), (2, 200)])
def test_nothing_is_lost_or_reordered(
    broker, subscriber, relay, start_device, short_waits, protocol, seed, cuts
):
    link, chance = BadLink(seed, cuts, refuses=protocol == "5"), random.Random(seed)
    relay.upward, relay.downward = link.upward, link.downward
    device, told = start_device(relay, protocol=protocol), 0
    while link.cuts_left:
        if device.outbox_stats().depth > 30:
            time.sleep(0.01)
            continue
        people, online, picture = chance.randrange(4), chance.random() < 0.8, chance.randbytes(3000)
        device.camera_status("porch", online)
        counts, snapshots = {Place(None, "person"): people}, (Snapshot("a", "person", picture),)
        device.tell(event(), crossing(), counts=counts, snapshots=snapshots, result=RESULT)
        told += 2
    wait_for(lambda: device.drain(1) and not device._session.retained.problem, 60)

    assert first_arrivals(subscriber) == list(range(1, told + 1))
    assert device.outbox_stats().dropped == 0
    held = retained(broker)
    assert held[f"{SHED}/status"].text == "online"
    assert (held[STATUS].text, held[COUNT].json) == (("online", people) if online else ("offline", 0))
    assert held[f"{PORCH}/line/gate/count"].json["left_to_right"] == told // 2
    assert held[PICTURE].payload == picture
    wanted = device._session.retained._messages
    assert {topic: got.payload for topic, got in held.items()} == {
        m.topic: m.payload for m in wanted.values()
    }
    assert link.late > 0
    assert link.refusals > 0 or protocol != "5"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_backlog_outlasts_a_link_that_drops_at_each_event(
    subscriber, relay, start_device, short_waits, protocol
):
    cuts = iter(range(12))

    def cut_at_events(packet, _link):
        if packet.topic == EVENTS and next(cuts, None) is not None:
            raise Cut
        return True

    relay.upward = cut_at_events
    device = start_device(relay, protocol=protocol)
    device.tell(*[crossing()] * 600)
    assert device.settle().outbox_stats().dropped == 0
    assert first_arrivals(subscriber) == list(range(1, 601))


def test_connections_shorter_than_the_backlog_delay_add_up(subscriber, relay, start_device, short_waits):
    def is_delivered():
        subscriber.publish(f"{PORCH}/line/none/reset", "cut")
        time.sleep(0.2)
        return not device.outbox_stats().depth

    def cut_at_commands(packet, _link):
        if packet.topic.endswith("/reset") and not packet.raw[0] & 8:  # not a redelivery
            raise Cut
        return True

    relay.downward = cut_at_commands
    device = start_device(relay, backlog_delay=1.5).settle()
    subscriber.publish(f"{PORCH}/line/none/reset", "cut")
    wait_for(lambda: relay.connections > 1)
    device.tell(event())
    wait_for(is_delivered)


def test_a_rate_limit_is_waited_out_in_order(broker, subscriber, relay, start_device):
    device = start_device(relay, protocol="5")
    device.count(1)
    device.settle()
    refused = []

    def refuse(packet, link):
        if packet.qos:
            refused.append(packet.topic)
            link.client.sendall(packet.refusal(QUOTA_EXCEEDED))
        return not packet.qos

    relay.upward = refuse
    device.tell(event(), crossing(), event("end"), counts={})
    problem_with(device, "(Quota exceeded), so it is sent again more slowly")
    wait_for(lambda: refused.count(EVENTS) >= 3)
    assert refused.count(EVENTS) < 10
    relay.upward = lambda *_: True
    assert device.settle().outbox_stats().dropped == 0
    assert first_arrivals(subscriber) == [1, 2, 3]
    wait_for(lambda: retained(broker)[COUNT].text == "0")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_overdue_acknowledgement_is_a_problem_and_then_a_new_connection(
    subscriber, relay, start_device, monkeypatch, protocol
):
    monkeypatch.setattr(client, "OVERDUE_SECONDS", 0.2)
    monkeypatch.setattr(client, "FIRST_ACK_TIMEOUT", 2.5)
    device = start_device(relay, protocol=protocol).settle()
    before = relay.connections
    relay.upward = lambda packet, _link: packet.topic != EVENTS or relay.connections > before
    device.tell(event(), event("end"))
    problem_with(device, "has not acknowledged a message")
    device.settle()
    assert relay.connections > before
    assert first_arrivals(subscriber) == [1, 2]
    wait_for(lambda: device.mqtt_stats().problem is None)


def test_a_frozen_broker_is_noticed_when_idle_and_not_blamed_on_the_keys(
    broker, start_device, monkeypatch, caplog
):
    assert MqttConfig().keepalive / connection.PINGS_PER_KEEPALIVE + client.OVERDUE_SECONDS + 1 < 10
    device = start_device(broker, protocol="5", keepalive=10).settle()
    monkeypatch.setattr(client, "OVERDUE_SECONDS", 0.2)
    monkeypatch.setattr(client, "ANSWER_SECONDS", 0.2)
    device._session.client._ack_timeout = 2.5
    broker.freeze()
    problem_with(device, "has not acknowledged")
    problem_with(device, "has stopped answering")
    assert "mqtt.tls" not in caplog.text


@pytest.mark.parametrize("oversized", ["snapshot", "result"])
def test_a_broker_that_hangs_up_on_large_messages_gets_every_event(start_device, short_waits, oversized):
    with Broker("allow_anonymous true\nmax_packet_size 2000") as broker, Subscriber(broker.port) as listener:
        device = start_device(broker, protocol="3.1.1", home_assistant=False).settle()
        large = {
            "snapshot": {"snapshots": (Snapshot("a", "person", bytes(3000)),)},
            "result": {"result": replace(RESULT, model="m" * 3000)},
        }[oversized]
        for _ in range(20):
            device.tell(event(), **large)
        wait_for(lambda: not device.outbox_stats().depth)
        assert first_arrivals(listener) == list(range(1, 21))
        if oversized == "snapshot":
            problem_with(device, f"did not take the 3000 bytes on {PICTURE}")
            device.tell(snapshots=(Snapshot("a", "person", b"small"),))
            listener.wait_latest(PICTURE, "small")
            wait_for(lambda: device.mqtt_stats().problem is None)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_refused_subscription_is_a_problem(relay, start_device, protocol):
    def refuse_the_last(packet, link):
        if packet.kind == SUBACK:
            link.client.sendall(packet.raw[:-1] + b"\x80")
        return packet.kind != SUBACK

    relay.downward = refuse_the_last
    stats = start_device(relay, protocol=protocol).settle().mqtt_stats()
    assert f"refused the subscription to {SHED}/mode/set" in stats.problem


def test_the_reason_for_a_disconnect_shows_on_the_next_connection(relay, start_device):
    def end_the_first(packet, link):
        if packet.topic == EVENTS and relay.connections == 1:
            link.client.sendall(bytes([DISCONNECT << 4, 2, 0x96, 0]))
            return False
        return True

    relay.upward = end_the_first
    device = start_device(relay, protocol="5")
    device.tell(event())
    stats = device.settle().mqtt_stats()
    assert (stats.connected, "Message rate too high" in stats.problem) == (True, True)


@pytest.mark.parametrize("link", ["good", "refusing"])
def test_a_camera_that_drops_never_shows_an_empty_scene(subscriber, relay, start_device, short_waits, link):
    chance = random.Random(3)

    def refuse_some(packet, link):
        if is_refused := packet.qos and chance.random() < 0.15:
            link.client.sendall(packet.refusal(QUOTA_EXCEEDED))
        return not is_refused

    device = start_device(relay, protocol="5")
    device.count(1)
    device.settle()
    if link == "refusing":
        relay.upward = refuse_some
    for _ in range(30):
        device.camera_status("porch", False)
        device.report("porch", Report(events=(event("end"),), counts={}))
        if chance.random() < 0.5:
            device.settle()
        device.report("porch", Report(events=(event(),), counts={Place(None, "person"): 1}))
        device.camera_status("porch", True)
        if chance.random() < 0.5:
            device.settle()
    device.settle()
    subscriber.catch_up()
    latest, shown = {}, []
    for got in subscriber.messages:
        latest[got.topic] = got.payload
        shown.append(latest.get(COUNT) if latest.get(STATUS) == b"online" else "unavailable")
    shown = shown[shown.index(b"1") :]
    assert (set(shown), shown[-1]) == ({b"1", "unavailable"}, b"1")


@pytest.mark.parametrize("topic", ["homeassistant/status", "other/status"])
def test_home_assistants_birth_is_heard_and_ends_the_wait(broker, subscriber, start_device, topic):
    device = start_device(broker, discovery_prefix="other", backlog_delay=600).settle()
    broker.stop()
    wait_for(lambda: device.mqtt_stats().problem)
    device.tell(event())
    broker.start()
    assert device.wait_connected(30)
    subscriber.wait_subscribed()
    subscriber.catch_up()
    assert not subscriber.received(EVENTS)
    announced = len(subscriber.received("other/device/+/config"))
    subscriber.publish(topic, "online")
    subscriber.wait(EVENTS)
    assert len(subscriber.received("other/device/+/config")) > announced


def test_the_default_waits_let_home_assistant_return_and_leave_an_event_fresh():
    home_assistant_retry, outage = 10, 30
    delay = MqttConfig().backlog_delay
    assert delay > home_assistant_retry
    assert outage + client.LONGEST_RECONNECT_SECONDS + delay < FRESH_SECONDS <= MIN_AGE_AFTER_REBOOT
