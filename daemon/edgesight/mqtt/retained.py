"""The retained messages that the broker should hold, and which of them it has yet to acknowledge."""

import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from enum import IntEnum
from functools import partial

from edgesight import limits
from edgesight.mqtt.connection import Connection, Outcome
from edgesight.mqtt.topics import OFFLINE, ONLINE, Message

PICTURE_BYTES = 4 * limits.MIB  # past this the oldest snapshots are forgotten, and not sent again
FAILURES_TO_POSTPONE = 5  # in a row, of one topic
FIRST_POSTPONEMENT, LONGEST_POSTPONEMENT = 2.0, 900.0


class _Phase(IntEnum):
    """Messages of different phases are never in flight together, so a refusal can't reorder them."""

    OFFLINE = 0
    VALUE = 1
    ONLINE = 2


class Retained:
    """The newest value of each topic, so an outage of any length takes no more memory. Not thread-safe.

    A status goes `offline` before the values that are queued, and `online` after them. A topic that keeps
    failing is postponed, so that it holds up nothing else, and is tried again until the broker has it.
    """

    def __init__(self, on_cleared: Callable[[str], None]) -> None:
        self._on_cleared = on_cleared  # the broker no longer holds anything on this topic
        self._messages: dict[str, Message] = {}
        self._unsent: OrderedDict[str, None] = OrderedDict()
        self._in_flight: dict[str, Message] = {}
        self._accepted: set[str] = set()  # on this connection
        self._failures: Counter[str] = Counter()
        self._postponed: dict[str, float] = {}  # until when
        self._picture_sizes: dict[str, int] = {}
        self._after_clearing: dict[str, bytes] = {}  # pictures that wait for their topic to be cleared

    def __contains__(self, topic: str) -> bool:
        return topic in self._messages

    @property
    def all_sent(self) -> bool:
        """Whether every newest value has been given to the connection, or is postponed."""
        return not self._unsent and self._after_clearing.keys().isdisjoint(self._in_flight)

    @property
    def problem(self) -> str | None:
        """A message about a topic that keeps failing, if there is one."""
        for topic, failures in self._failures.items():
            if failures >= FAILURES_TO_POSTPONE:
                size = len(self._messages[topic].payload)
                return (
                    f"the broker did not take the {size} bytes on {topic} in {failures} tries, "
                    "so they are tried less often; check its size limit and its ACL"
                )
        return None

    def is_sent(self, topic: str) -> bool:
        """Whether its newest value has been given to the connection, or is postponed."""
        return not (topic in self._unsent or (topic in self._after_clearing and topic in self._in_flight))

    def is_picture_in_flight(self, topic: str) -> bool:
        """Whether the connection has been given a picture for this snapshot topic, and has no answer yet."""
        return topic in self._in_flight and bool(self._in_flight[topic].payload)

    def is_answered(self, topic: str) -> bool:
        """Whether it is sent, and awaits no acknowledgement."""
        return self.is_sent(topic) and topic not in self._in_flight

    def set(self, topic: str, payload: bytes, qos: int = 1) -> None:
        """Queue a topic's value, if it has changed. An empty payload clears the topic."""
        message = Message(topic, payload, qos, retain=True)
        self._after_clearing.pop(topic, None)
        if self._messages.get(topic) == message:
            return
        if not payload:
            self._forget(topic)
        self._messages[topic] = message
        self.resend(topic)

    def set_picture(self, topic: str, jpeg: bytes) -> None:
        """Queue a picture, changed or not. It waits for any clearing, since it could itself be refused."""
        if topic in self._messages and not self._messages[topic].payload:
            self._after_clearing[topic] = jpeg
        else:
            self._messages[topic] = Message(topic, jpeg, qos=1, retain=True)
            self.resend(topic)
        self._picture_sizes.pop(topic, None)
        self._picture_sizes[topic] = len(jpeg)
        while sum(self._picture_sizes.values()) > PICTURE_BYTES and len(self._picture_sizes) > 1:
            del self._picture_sizes[oldest := next(iter(self._picture_sizes))]
            if not self._after_clearing.pop(oldest, None) and self._messages[oldest].payload:
                self._forget(oldest)

    def resend(self, topic: str) -> None:
        """Queue a topic. A value that is already queued keeps its place."""
        if topic not in self._postponed:
            self._unsent[topic] = None
            if (phase := _phase(self._messages[topic])) != _Phase.VALUE:
                self._unsent.move_to_end(topic, last=phase == _Phase.ONLINE)

    def resend_all(self) -> None:
        """Queue every topic, pictures last, for a broker or a subscriber that may have lost them."""
        messages = sorted(self._messages.values(), key=lambda each: (self._is_picture(each), _phase(each)))
        self._unsent = OrderedDict.fromkeys(m.topic for m in messages if m.topic not in self._postponed)

    def disconnected(self) -> None:
        """Count a failure for each message in flight, as an MQTT 3.1.1 broker refuses by hanging up."""
        for message in list(self._in_flight.values()):
            self._on_ack(message, Outcome.RETRY)
        self._accepted.clear()

    def send_due(self, connection: Connection, *, pictures: bool) -> None:
        """Send as many as there is room for, in order. Without `pictures`, those stay queued."""
        for topic in [topic for topic, until in self._postponed.items() if until <= time.monotonic()]:
            del self._postponed[topic]
            self.resend(topic)
        sent = []
        for topic in self._unsent:
            message = self._messages[topic]
            if pictures or not self._is_picture(message):
                if self._offer(connection, message):
                    sent.append(topic)
                elif message.qos or topic not in self._accepted:
                    break
        for topic in sent:
            del self._unsent[topic]

    def _is_picture(self, message: Message) -> bool:
        return bool(message.payload) and message.topic in self._picture_sizes

    def _offer(self, connection: Connection, message: Message) -> bool:
        # A QoS 0 topic goes with QoS 1 at first and after a refusal, to learn whether the broker accepts it.
        if not message.qos and message.topic in self._accepted:
            return connection.send(message, lambda _refused: self._accepted.discard(message.topic))
        if message.topic in self._in_flight:
            return False
        other = next(iter(self._in_flight.values()), None)
        # One that has failed goes alone, so that another failure counts against no other topic.
        has_failed = other and self._failures.keys() & {other.topic, message.topic}
        if has_failed or (other and _phase(other) != _phase(message)):
            return False
        if not connection.send(message._replace(qos=1), partial(self._on_ack, message)):
            return False
        self._in_flight[message.topic] = message
        return True

    def _on_ack(self, message: Message, outcome: Outcome) -> None:
        topic = message.topic
        if self._in_flight.get(topic) is not message:
            return
        del self._in_flight[topic]
        if topic not in self._messages:
            return
        if outcome is Outcome.RETRY:
            self._retry(topic)
            return
        del self._failures[topic]
        if outcome is Outcome.ACCEPTED:
            self._accepted.add(topic)
        if not message.payload and self._messages[topic] is message:
            picture = self._after_clearing.pop(topic, None)
            if outcome is Outcome.ACCEPTED:  # else the next connection tries again
                self._forget(topic)
                self._on_cleared(topic)
                if picture:
                    self.set_picture(topic, picture)

    def _retry(self, topic: str) -> None:
        self._failures[topic] += 1
        if (excess := self._failures[topic] - FAILURES_TO_POSTPONE) >= 0:
            seconds = min(FIRST_POSTPONEMENT * 2 ** min(excess, 16), LONGEST_POSTPONEMENT)
            self._postponed[topic] = time.monotonic() + seconds
            self._unsent.pop(topic, None)
        elif topic not in self._unsent or _phase(self._messages[topic]) != _Phase.ONLINE:
            # Back to the front, but behind any `offline`, which its newest value may depend on.
            offline = [each for each in self._unsent if _phase(self._messages[each]) == _Phase.OFFLINE]
            self._unsent[topic] = None
            for each in (topic, *offline):
                self._unsent.move_to_end(each, last=False)

    def _forget(self, topic: str) -> None:
        for table in (self._messages, self._unsent, self._failures, self._postponed, self._picture_sizes):
            table.pop(topic, None)


def _phase(message: Message) -> _Phase:
    if message.topic.endswith("/status") and message.payload in (OFFLINE, ONLINE):
        return _Phase.ONLINE if message.payload == ONLINE else _Phase.OFFLINE
    return _Phase.VALUE
