"""MQTT over WebSockets, against Mosquitto."""

import os
import socket
from types import SimpleNamespace

import pytest

from edgesight.mqtt.connection import MQTT_3, Connection, check_broker
from edgesight.mqtt.topics import Message
from tests.mqtt.device import EVENTS, PORCH, event, make_config
from tests.support.broker import Broker, Subscriber
from tests.support.certificates import self_signed
from tests.support.system import free_port, is_listening, wait_for


@pytest.fixture(params=["plain", "tls"])
def websockets(request, tmp_path):
    """A broker with both kinds of listener, a subscriber on the usual one, and the keys for the other."""
    port = free_port()
    settings = f"allow_anonymous true\nlistener {port} 127.0.0.1\nprotocol websockets\nsocket_domain ipv4\n"
    keys = {"transport": "websockets"}
    if request.param == "tls":
        certificate = self_signed(tmp_path, "broker", "/CN=broker", "subjectAltName=IP:127.0.0.1")
        settings += f"certfile {certificate}\nkeyfile {tmp_path}/broker.key"
        keys["tls"] = {"ca_file": str(certificate)}
    with Broker(settings) as broker, Subscriber(broker.port) as subscriber:
        wait_for(lambda: is_listening(port))
        yield SimpleNamespace(broker=broker, subscriber=subscriber, port=port, keys=keys)


@pytest.mark.slow
def test_events_go_out_and_commands_come_in(websockets, start_device, tmp_path):
    assert check_broker(make_config(websockets.port, tmp_path, **websockets.keys).mqtt) is None
    device = start_device(websockets, **websockets.keys)
    device.tell(*(event(track=str(number)) for number in range(100)))
    heard = websockets.subscriber.wait_count(EVENTS, 100)
    assert [got.json["track"] for got in heard] == [str(number) for number in range(100)]
    websockets.subscriber.publish(f"{PORCH}/enabled/set", "OFF")
    wait_for(lambda: not device.is_enabled("porch"))


@pytest.mark.slow
def test_messages_that_fill_the_socket_arrive_whole(websockets, tmp_path):
    mqtt = make_config(websockets.port, tmp_path, **websockets.keys).mqtt
    connection = Connection(mqtt, "sender", MQTT_3)
    assert connection.log_in(30)
    with socket.socket(fileno=os.dup(connection._client.socket().fileno())) as duplicate:
        duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16_384)
    payloads = [bytes([number]) * 300_000 for number in range(4)]
    websockets.broker.freeze()
    assert all(connection.send(Message("large", payload)) for payload in payloads)
    assert not connection.is_idle
    websockets.broker.thaw()
    assert connection.wait_for(lambda: connection.is_idle, 30)
    assert [got.payload for got in websockets.subscriber.wait_count("large", 4)] == payloads
    connection.close()


def test_the_wrong_transport_says_what_to_check(websockets, tmp_path):
    to_tcp = make_config(websockets.broker.port, tmp_path, transport="websockets")
    assert "did not accept a WebSocket; check mqtt.port" in check_broker(to_tcp.mqtt)
    to_websockets = make_config(websockets.port, tmp_path, **websockets.keys | {"transport": "tcp"})
    assert "mqtt.transport" in check_broker(to_websockets.mqtt)
