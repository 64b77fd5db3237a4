"""The retained messages that the broker should hold, and which of them it has yet to be sent."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from edgesight import limits
from edgesight.mqtt.connection import Connection
from edgesight.mqtt.topics import Message

PICTURE_BYTES = 4 * limits.MIB  # past this the oldest snapshots are forgotten, and not sent again


class Retained:
    """The newest value of each topic, so an outage of any length takes no more memory. Not thread-safe."""

    def __init__(self, on_cleared: Callable[[str], None]) -> None:
        self._on_cleared = on_cleared  # the broker no longer holds anything on this topic
        self._messages: dict[str, Message] = {}
        self._unsent: OrderedDict[str, None] = OrderedDict()
        self._picture_sizes: dict[str, int] = {}

    def __contains__(self, topic: str) -> bool:
        """Whether it has a message that the broker acknowledges."""
        return topic in self._messages and self._messages[topic].qos > 0

    def set(self, topic: str, payload: bytes, qos: int = 1) -> None:
        """An empty payload clears the topic."""
        message = Message(topic, payload, qos, retain=True)
        self._picture_sizes.pop(topic, None)
        if self._messages.get(topic) != message:
            self._messages[topic] = message
            self._unsent[topic] = None

    def set_picture(self, topic: str, jpeg: bytes) -> None:
        """It is sent even if it is the same as the last."""
        self._forget(topic)
        self.set(topic, jpeg, qos=0)
        self._picture_sizes[topic] = len(jpeg)
        while sum(self._picture_sizes.values()) > PICTURE_BYTES and len(self._picture_sizes) > 1:
            self._forget(next(iter(self._picture_sizes)))

    def resend(self, *topics: str) -> None:
        """Move these topics to the end of the queue."""
        for topic in topics:
            self._unsent.pop(topic, None)
            self._unsent[topic] = None

    def resend_all(self) -> None:
        """For a broker or a subscriber that may have lost them."""
        self._unsent = OrderedDict.fromkeys(self._messages)

    def is_sent(self, topic: str) -> bool:
        """Whether its newest value has been given to the connection."""
        return topic not in self._unsent

    @property
    def all_sent(self) -> bool:
        """Whether every newest value has been given to the connection."""
        return not self._unsent

    def send(self, connection: Connection, topic: str) -> None:
        """Ahead of the queue, if there is room."""
        if self._offer(connection, topic):
            del self._unsent[topic]

    def send_all(self, connection: Connection) -> None:
        """As many as there is room for, in order. Snapshots that don't fit hold nothing up."""
        sent = []
        for topic in self._unsent:
            if self._offer(connection, topic):
                sent.append(topic)
            elif self._messages[topic].qos:
                break
        for topic in sent:
            del self._unsent[topic]

    def _offer(self, connection: Connection, topic: str) -> bool:
        message = self._messages[topic]
        return connection.send(message, partial(self._on_ack, message))

    def _on_ack(self, message: Message, _accepted: bool) -> None:
        if not message.payload and self._messages.get(message.topic) is message:
            self._forget(message.topic)
            self._on_cleared(message.topic)

    def _forget(self, topic: str) -> None:
        self._messages.pop(topic, None)
        self._unsent.pop(topic, None)
        self._picture_sizes.pop(topic, None)
