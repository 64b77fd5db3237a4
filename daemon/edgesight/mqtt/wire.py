"""One connection to the broker, with a bound on what may wait in it."""

import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from edgesight import limits
from edgesight.config.schema import MqttConfig
from edgesight.mqtt.topics import Message

UNACKNOWLEDGED = 20  # QoS 1 messages
UNSENT_MESSAGES = 500  # QoS 0 messages that the socket hasn't taken; paho itself would queue for ever
UNSENT_BYTES = 2 * limits.MIB
PACKET_OVERHEAD = 16

OnAnswer = Callable[[bool], None]  # told whether the broker accepted the message


class Answer(NamedTuple):
    topic: str
    refusal: str | None
    callback: OnAnswer


class Wire:
    """Any thread may send, and writes straight to the socket. One thread calls `exchange`, over and over."""

    def __init__(self, client: Client, wake: Callable[[], None]) -> None:
        self.greeting: ReasonCode | None = None
        self._client = client
        self._wake = wake
        self._lock = threading.Condition()
        self._window = UNACKNOWLEDGED
        self._largest_packet = float("inf")
        self._unacknowledged: dict[int, tuple[str, OnAnswer]] = {}
        self._unsent_messages = self._unsent_bytes = 0  # since paho's queue was last empty
        self._answers: list[Answer] = []
        self._received: list[Message] = []
        client.max_inflight_messages = 0  # or paho would let QoS 0 overtake QoS 1
        client.on_connect = self._on_connect
        client.on_message = self._on_message
        client.on_publish = self._on_publish

    def open(self, mqtt: MqttConfig, will: Message) -> None:
        """Blocks, and raises OSError. The broker's `greeting` comes later."""
        self._client.will_set(*will)
        self._client.connect(mqtt.host, mqtt.port, mqtt.keepalive)

    def close(self) -> None:
        with self._lock:
            if self.is_idle:  # else `offline` may not have got through, and the will must say it
                self._client.disconnect()
            self._client.on_connect = self._client.on_message = self._client.on_publish = None
            if connection := self._client.socket():
                connection.close()
            self._lock.notify_all()

    @property
    def is_open(self) -> bool:
        connection = self._client.socket()
        return connection is not None and connection.fileno() >= 0

    @property
    def is_idle(self) -> bool:
        return not (self._unacknowledged or self._client.want_write())

    def room(self, qos: int) -> int:
        """How many more messages it takes just now."""
        with self._lock:
            if qos:
                return self._window - len(self._unacknowledged)
            if not self._client.want_write():
                self._unsent_messages = self._unsent_bytes = 0
            return UNSENT_MESSAGES - self._unsent_messages if self._unsent_bytes < UNSENT_BYTES else 0

    def subscribe(self, topic_filters: list[str]) -> None:
        with self._lock:
            self._client.subscribe([(topic_filter, 0) for topic_filter in topic_filters])

    def send(self, message: Message, on_answer: OnAnswer = lambda _: None, *, wait: bool = False) -> bool:
        """False if there is no room, or no connection. `wait` waits for room while there is a connection."""
        with self._lock:
            if wait:
                self._lock.wait_for(lambda: self.room(message.qos) or not self.is_open)
            if not (self.is_open and self.room(message.qos)):
                return False
            size = len(message.topic.encode()) + len(message.payload) + PACKET_OVERHEAD
            if size > self._largest_packet:  # the broker would hang up, at every try
                self._answers.append(Answer(message.topic, "Packet too large", on_answer))
            elif message.qos:
                self._unacknowledged[self._publish(message)] = message.topic, on_answer
            else:
                self._publish(message)
                self._unsent_messages += 1
                self._unsent_bytes += size
            if self._answers or self._client.want_write() or not self.is_open:
                self._wake()
            return True

    def exchange(self, alarm: socket.socket, timeout: float) -> tuple[list[Answer], list[Message]]:
        """Wait for the broker, the alarm or the timeout, and then read and write what is ready."""
        with self._lock:
            connection = self._client.socket()
            waiting = select.poll()
            waiting.register(alarm, select.POLLIN)
            if connection:
                waiting.register(connection, select.POLLIN | (select.POLLOUT * self._client.want_write()))
            # TLS, bare or under a WebSocket, can hold bytes that poll doesn't see.
            is_ready = not connection or (hasattr(connection, "pending") and connection.pending())
        waiting.poll(0 if is_ready else timeout * 1000)
        with suppress(BlockingIOError):
            alarm.recv(4096)
        with self._lock:
            self._client.on_publish = self._on_publish
            self._client.loop_read()
            self._client.loop_write()
            self._client.loop_misc()
            self._lock.notify_all()
            answers, self._answers = self._answers, []
            received, self._received = self._received, []
            return answers, received

    def _publish(self, message: Message) -> int:
        self._client.on_publish = None  # paho would build its costly arguments for each QoS 0 message too
        return self._client.publish(*message).mid

    def _on_connect(self, _client: Client, _data: None, _flags: Any, answer: ReasonCode, terms: Any) -> None:
        self.greeting = answer
        self._window = min(getattr(terms, "ReceiveMaximum", UNACKNOWLEDGED), UNACKNOWLEDGED)
        self._largest_packet = getattr(terms, "MaximumPacketSize", self._largest_packet)

    def _on_message(self, _client: Client, _data: None, message: MQTTMessage) -> None:
        self._received.append(Message(message.topic, bytes(message.payload), retain=bool(message.retain)))

    def _on_publish(self, _client: Client, _data: None, mid: int, answer: ReasonCode, _terms: Any) -> None:
        if mid in self._unacknowledged:
            topic, callback = self._unacknowledged.pop(mid)
            self._answers.append(Answer(topic, str(answer) if answer.is_failure else None, callback))
