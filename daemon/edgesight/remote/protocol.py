"""The topics and messages of remote inference. See docs/hardware.md."""

import math
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from paho.mqtt.client import MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from edgesight import limits
from edgesight.errors import InputError
from edgesight.values.tensors import Array

CORRELATION_BYTES = 16
REFUSAL = "refusal"  # the user property of a reply that has no tensors
REFUSAL_LENGTH = 200

Layout = Sequence[tuple[str, Sequence[int]]]  # each tensor's type and shape


@dataclass(frozen=True)
class RpcTopics:
    """The topics of requests and replies."""

    prefix: str

    @property
    def _root(self) -> str:
        """A root beside the prefix, so that subscribers to everything under that get no tensors."""
        return f"{self.prefix}-remote/v1"

    def requests(self, digest: str) -> str:
        """Where to ask for the model with this digest."""
        return f"{self._root}/request/{digest}"

    def shared_requests(self, digest: str) -> str:
        """The requests' topic as a shared subscription, so that only one server gets each request."""
        return f"$share/edgesight/{self.requests(digest)}"

    def new_replies(self) -> str:
        """A topic for one client's replies, which no other can guess."""
        return f"{self._root}/reply/{secrets.token_hex(16)}"

    def is_for_replies(self, topic: str) -> bool:
        """Whether `new_replies` could have made this topic."""
        return bool(re.fullmatch(rf"{re.escape(self._root)}/reply/[0-9a-f]{{32}}", topic))


@dataclass(frozen=True)
class Sender:
    """Where a request's reply goes, and until when it is wanted."""

    topic: str
    correlation: bytes
    expiry: float  # on the monotonic clock


def read_sender(request: MQTTMessage, topics: RpcTopics) -> Sender:
    """Read where to reply. Raises InputError for any other topic, so that nobody can set a switch by it."""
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
    """Split a payload into tensors. It holds only values, so only its length can be wrong."""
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
