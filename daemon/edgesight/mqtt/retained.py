"""What the broker should be retaining, and which of it is still to be sent."""

from collections.abc import Collection, Iterable
from functools import partial

from edgesight import limits
from edgesight.mqtt.topics import Message
from edgesight.mqtt.wire import Wire

PICTURE_BYTES = 4 * limits.MIB  # past this the oldest snapshots are forgotten, and not sent again


class Retained:
    """The newest value of each topic, so an outage of any length takes no more memory. Not thread-safe."""

    def __init__(self, topics_in_use: list[str]) -> None:
        self._in_use = topics_in_use  # kept up to date, so that a later run can clear them
        self._wanted: Collection[str] = ()
        self._messages: dict[str, Message] = {}
        self._unsent: dict[str, None] = {}  # an ordered set
        self._picture_sizes: dict[str, int] = {}

    def set(self, topic: str, payload: bytes, qos: int = 1) -> None:
        message = Message(topic, payload, qos, retain=True)
        if self._messages.get(topic) != message:
            self._messages[topic] = message
            self._unsent[topic] = None

    def set_picture(self, topic: str, jpeg: bytes) -> None:
        self._forget(topic)
        self.set(topic, jpeg, qos=0)
        self._picture_sizes[topic] = len(jpeg)
        while sum(self._picture_sizes.values()) > PICTURE_BYTES and len(self._picture_sizes) > 1:
            self._forget(next(iter(self._picture_sizes)))

    def keep_only(self, topics: Iterable[str]) -> None:
        """Clear every other topic that this run or an earlier one has used."""
        wanted = dict.fromkeys(topics)
        for topic in self._in_use:
            if topic not in wanted:
                self._picture_sizes.pop(topic, None)
                self.set(topic, b"")
        self._in_use[:] = dict.fromkeys([*self._in_use, *wanted])
        self._wanted = wanted

    def resend(self, *topics: str) -> None:
        """Move these topics to the end of the queue."""
        for topic in topics:
            self._unsent.pop(topic, None)
            self._unsent[topic] = None

    def resend_all(self) -> None:
        self._unsent = dict.fromkeys(self._messages)

    def is_sent(self, topic: str) -> bool:
        return topic not in self._unsent

    @property
    def all_sent(self) -> bool:
        return not self._unsent

    def send(self, wire: Wire, topic: str) -> bool:
        sent = wire.send(self._messages[topic], partial(self._on_answer, topic))
        if sent:
            del self._unsent[topic]
        return sent

    def send_all(self, wire: Wire) -> None:
        """As many as there is room for, in order. Snapshots that don't fit hold nothing up."""
        for topic in list(self._unsent):
            if not self.send(wire, topic) and self._messages[topic].qos:
                break

    def _on_answer(self, topic: str, _accepted: bool) -> None:
        if topic not in self._wanted and topic in self._in_use and self.is_sent(topic):
            self._in_use.remove(topic)
            self._forget(topic)

    def _forget(self, topic: str) -> None:
        self._messages.pop(topic, None)
        self._unsent.pop(topic, None)
        self._picture_sizes.pop(topic, None)
