"""The messages of remote inference, and the MQTT 5 connection for either end. See docs/fallbacks.md."""

import math
import queue
import re
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from edgesight import limits
from edgesight.config.schema import MqttConfig
from edgesight.errors import InputError, Unavailable
from edgesight.mqtt.connection import (
    ANSWER_SECONDS,
    address,
    describe_error,
    describe_refusal,
    describe_silence,
    make_client,
)
from edgesight.values.tensors import Array

CORRELATION_BYTES = 16
REFUSAL = "refusal"  # the user property of a reply that has no tensors
REFUSAL_LENGTH = 200

Layout = Sequence[tuple[str, Sequence[int]]]  # each tensor's type and shape


UNSENT_BYTES = 2 * limits.REQUEST_BYTES
HEADER_BYTES = limits.KIB  # about what a message costs beyond its payload


@dataclass(frozen=True)
class RpcTopics:
    """The topics of requests and replies."""

    prefix: str

    @property
    def _root(self) -> str:
        """Beside the prefix, so that subscribers to everything under it get no tensors."""
        return f"{self.prefix}-remote/v1"

    def requests(self, digest: str) -> str:
        """Where to ask for the model with this digest."""
        return f"{self._root}/request/{digest}"

    def shared_requests(self, digest: str) -> str:
        """The same as a shared subscription, so that only one server gets each request."""
        return f"$share/edgesight/{self.requests(digest)}"

    def new_replies(self) -> str:
        """A topic for one client's replies, which no other can guess."""
        return f"{self._root}/reply/{secrets.token_hex(16)}"

    def is_for_replies(self, topic: str) -> bool:
        """Whether `new_replies` could have made it."""
        return bool(re.fullmatch(rf"{re.escape(self._root)}/reply/[0-9a-f]{{32}}", topic))


@dataclass(frozen=True)
class Sender:
    """Where a request's reply goes, and until when it is wanted."""

    topic: str
    correlation: bytes
    expiry: float  # on the monotonic clock


def read_sender(request: MQTTMessage, topics: RpcTopics) -> Sender:
    """Nobody may use a server to write to some other topic, such as a camera's switch."""
    topic = getattr(request.properties, "ResponseTopic", "")
    if not topics.is_for_replies(topic):
        raise InputError("its response topic is not one of those for replies")
    if not 0 < len(correlation := correlation_of(request)) <= CORRELATION_BYTES:
        raise InputError(f"its correlation data is not 1 to {CORRELATION_BYTES} bytes")
    seconds = getattr(request.properties, "MessageExpiryInterval", limits.REQUEST_SECONDS)
    return Sender(topic, correlation, time.monotonic() + min(seconds, limits.REQUEST_SECONDS))


def correlation_of(message: MQTTMessage) -> bytes:
    """The bytes that tie a reply to its request."""
    return bytes(getattr(message.properties, "CorrelationData", b""))


def refusal_of(reply: MQTTMessage) -> str | None:
    """Why the server gave no tensors, if it refused."""
    text = dict(getattr(reply.properties, "UserProperty", ())).get(REFUSAL)
    return text and _one_line(text)


def request_properties(replies: str, correlation: bytes, seconds: float) -> Properties:
    """Where to reply, and for how long a reply is wanted."""
    return _properties(
        ResponseTopic=replies, CorrelationData=correlation, MessageExpiryInterval=math.ceil(seconds)
    )


def reply_properties(sender: Sender, refusal: str | None = None) -> Properties:
    """The request's correlation data, and any refusal."""
    said = {"UserProperty": (REFUSAL, _one_line(refusal))} if refusal else {}
    return _properties(CorrelationData=sender.correlation, **said)


def pack(tensors: Sequence[Array]) -> bytes:
    """The tensors' values, end to end."""
    return b"".join(tensor.tobytes() for tensor in tensors)


def unpack(payload: bytes, layout: Layout) -> list[Array]:
    """Both ends have the model, so a payload holds only values, and only its length can be wrong."""
    sizes = [np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in layout]
    if len(payload) > limits.REQUEST_BYTES:
        raise InputError(f"it is larger than the limit of {limits.describe_size(limits.REQUEST_BYTES)}")
    if len(payload) != sum(sizes):
        raise InputError(f"it has {len(payload)} bytes where the model has {sum(sizes)}")
    return [np.ndarray(shape, dtype, payload, sum(sizes[:n])) for n, (dtype, shape) in enumerate(layout)]


def _properties(**values: Any) -> Properties:
    properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:REFUSAL_LENGTH])


class RpcConnection:
    """An MQTT 5 connection with its own thread. It never reconnects: its owner makes another."""

    def __init__(
        self,
        mqtt: MqttConfig,
        on_message: Callable[[MQTTMessage], None],
        on_acknowledged: Callable[[ReasonCode], None] = lambda _: None,
    ) -> None:
        self.problem: str | None = None  # why it has ended
        self._mqtt = mqtt
        self._unsent = 0  # bytes, since paho's queue was last empty
        # The broker's refusal, or None, of the login and then of the subscription.
        self._answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="remote calls", daemon=True)
        client_id = f"edgesight-{secrets.token_hex(6)}"
        self._client = client = make_client(mqtt, client_id, MQTTProtocolVersion.MQTTv5)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = lambda _client, _data, message: on_message(message)
        client.on_publish = lambda _client, _data, _mid, answer, _terms: on_acknowledged(answer)
        client.on_socket_register_write = lambda *_: None  # or publishers would write beside the loop

    def open(self, topic_filter: str, keepalive: int) -> None:
        """Connect and subscribe. Raises Unavailable."""
        try:
            self._client.connect(self._mqtt.host, self._mqtt.port, keepalive)
        except (OSError, UnicodeError) as error:
            raise Unavailable(describe_error(self._mqtt, error)) from None
        self._thread.start()
        self._await_reply()
        self._client.subscribe(topic_filter)
        self._await_reply()

    def publish(self, topic: str, payload: bytes, properties: Properties, qos: int = 0) -> None:
        """Dropped if too much is unsent already: paho would queue for ever, and a caller asks again."""
        self._unsent = self._unsent + len(payload) + HEADER_BYTES if self._client.want_write() else 0
        if self._unsent <= UNSENT_BYTES:
            self._client.publish(topic, payload, qos, properties=properties)

    def close(self) -> None:
        """Disconnect for good."""
        self.problem = self.problem or "the connection is closed"
        self._client.disconnect()

    def _await_reply(self) -> None:
        try:
            refusal = self._answers.get(timeout=ANSWER_SECONDS)
        except queue.Empty:
            refusal = describe_silence(self._mqtt)
        if refusal:
            self.close()
            raise Unavailable(f"{refusal} (remote inference needs MQTT 5, with shared subscriptions)")

    def _on_connect(self, _client: Client, _data: None, _flags: Any, answer: ReasonCode, _terms: Any) -> None:
        self._answers.put(describe_refusal(self._mqtt, answer) if answer.is_failure else None)

    def _on_subscribe(
        self, _client: Client, _data: None, _mid: int, answers: list[ReasonCode], _: Any
    ) -> None:
        refused = answers[0].is_failure
        self._answers.put(f"the broker refused the subscription ({answers[0]})" if refused else None)

    def _run(self) -> None:
        problem = f"lost the connection to the broker at {address(self._mqtt)}"
        try:
            while self.problem is None and self._client.loop() == MQTTErrorCode.MQTT_ERR_SUCCESS:
                pass
        except Exception as error:  # paho raises on some properties that brokers pass on
            problem += f": {error!r}"
        if socket := self._client.socket():
            socket.close()
        self.problem = problem
        self._answers.put(problem)
