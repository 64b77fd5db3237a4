"""A real broker on loopback, and a real subscriber."""

import getpass
import json
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client, topic_matches_sub

from edgesight.config.schema import MqttConfig
from tests.support.system import find_tool, free_port, is_listening, tool, wait_for

RUN_EMBEDDED = """
import signal, sys
from edgesight.cli.demo import embedded_broker
with embedded_broker(int(sys.argv[1])):
    signal.pause()
"""


class Broker:
    """Mosquitto where it is installed, else the embedded broker. It keeps its port when started again.

    `settings` (lines of mosquitto.conf) and `persistent` need Mosquitto, and skip the test without it.
    """

    def __init__(self, settings="", *, persistent=False, embedded=False):
        self.port = free_port()
        self._folder = tempfile.TemporaryDirectory(prefix="broker-")
        self._process = None
        mosquitto = tool("mosquitto") if settings or persistent else find_tool("mosquitto")
        if embedded or not mosquitto:
            self._command = [sys.executable, "-c", RUN_EMBEDDED, str(self.port)]
            return
        self.config_path = path = Path(self._folder.name, "mosquitto.conf")
        path.write_text(
            f"user {getpass.getuser()}\nlog_dest none\nset_tcp_nodelay true\nmax_queued_messages 100000\n"
            f"persistence {str(persistent).lower()}\npersistence_location {self._folder.name}/\n"
            f"listener {self.port} 127.0.0.1\n{settings or 'allow_anonymous true'}\n"
        )
        self._command = [mosquitto, "-c", path]

    def config(self, **keys):
        return MqttConfig(host="127.0.0.1", port=self.port, **keys)

    def start(self):
        errors = Path(self._folder.name, "stderr")
        with errors.open("w") as stderr:
            self._process = subprocess.Popen(self._command, stderr=stderr)
        wait_for(lambda: is_listening(self.port) or self._process.poll() is not None)
        assert self._process.poll() is None, f"the broker did not start: {errors.read_text()}"

    def stop(self):
        if self._process:
            self._process.terminate()
            self.thaw()
            self._process.wait()
            self._process = None

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process = None

    def freeze(self):
        """Stop reading, but keep every connection open."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int
    retain: bool
    arrived: float  # Unix seconds

    @property
    def text(self):
        return self.payload.decode()

    @property
    def json(self):
        return json.loads(self.payload)


def broker_with_login(folder, username, password):
    """One that lets only this user in."""
    passwords = folder / "passwords"
    subprocess.run([tool("mosquitto_passwd"), "-b", "-c", passwords, username, password], check=True)
    return Broker(f"password_file {passwords}")


class Subscriber:
    """Collects messages, and comes back after an outage. With `client_id` its subscription is persistent."""

    def __init__(self, port, topic_filter="#", *, client_id=""):
        self.messages = []
        self._subscribed = threading.Event()
        self._client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=not client_id)
        self._client.on_connect = lambda client, *_: client.subscribe(topic_filter, qos=1)
        self._client.on_subscribe = lambda *_: self._subscribed.set()
        self._client.on_disconnect = lambda *_: self._subscribed.clear()
        self._client.on_message = lambda _client, _data, got: self._keep(got)
        self._client.reconnect_delay_set(0.1, 0.1)
        self._client.connect("127.0.0.1", port)
        self._client.loop_start()
        self.wait_subscribed()

    def _keep(self, got):
        self.messages.append(Message(got.topic, got.payload, got.qos, bool(got.retain), time.time()))

    def wait_subscribed(self):
        assert self._subscribed.wait(30), "the broker did not accept the subscription"

    def received(self, topic_filter, where=None):
        """The messages so far that match."""
        on_topic = [got for got in list(self.messages) if topic_matches_sub(topic_filter, got.topic)]
        return list(filter(where, on_topic))

    def wait(self, topic_filter, where=None, *, seconds=30):
        """The first message that matches, whether it came already or comes in time."""
        return wait_for(lambda: self.received(topic_filter, where), seconds)[0]

    def wait_count(self, topic_filter, count, *, seconds=30):
        """All the messages that match, once there are at least `count`."""
        wait_for(lambda: len(self.received(topic_filter)) >= count, seconds)
        return self.received(topic_filter)

    def latest(self, topic):
        """The text of the newest message on a topic, or None."""
        messages = self.received(topic)
        return messages[-1].text if messages else None

    def wait_latest(self, topic, text, *, seconds=30):
        wait_for(lambda: self.latest(topic) == text, seconds)

    def publish(self, topic, payload, *, retain=False):
        self._client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(30)

    def catch_up(self):
        """Wait for all that the broker had for this subscriber, which must listen to everything."""
        mark = secrets.token_hex(4)
        self.publish("test/mark", mark)
        self.wait("test/mark", lambda got: got.text == mark)

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@pytest.fixture
def broker():
    with Broker() as running:
        yield running


@pytest.fixture
def subscriber(broker):
    with Subscriber(broker.port) as listening:
        yield listening
