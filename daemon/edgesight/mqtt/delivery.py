"""Sending the outbox's events in order, and taking them out as the broker acknowledges them."""

import time
from collections.abc import Callable
from functools import partial

from edgesight.mqtt import ages
from edgesight.mqtt.outbox import Outbox
from edgesight.mqtt.topics import Message
from edgesight.mqtt.wire import Wire
from edgesight.results import to_json


class Delivery:
    """Not thread-safe."""

    def __init__(self, outbox: Outbox, event_topic: Callable[[str], str]) -> None:
        self._outbox = outbox
        self._event_topic = event_topic
        self._sent_up_to = 0
        self._not_before = 0.0
        self._verdicts: dict[int, bool | None] = {}  # by `seq`, in the order sent; None while unanswered

    def begin_again(self, delay: float) -> None:
        """On a new connection, with whatever was not acknowledged."""
        self._sent_up_to = 0
        self._verdicts.clear()
        self._not_before = time.monotonic() + delay

    def hurry(self) -> None:
        self._not_before = 0.0

    @property
    def delay_left(self) -> float:
        return max(self._not_before - time.monotonic(), 0.0)

    def send(self, wire: Wire, up_to: int | None = None) -> None:
        if self.delay_left or not (room := wire.room(qos=1)):
            return
        for seq, made, payload in self._outbox.events_after(self._sent_up_to, room):
            text = to_json(payload | {"age": round(ages.age(made, ages.now()), 3)})
            message = Message(self._event_topic(payload["camera"]), text.encode(), qos=1)
            if (up_to is not None and seq > up_to) or not wire.send(message, partial(self._on_answer, seq)):
                return
            self._sent_up_to = seq
            self._verdicts[seq] = None

    def _on_answer(self, seq: int, accepted: bool) -> None:
        self._verdicts[seq] = accepted
        # Answers can come out of order, but events leave the outbox only from its front.
        for oldest, verdict in list(self._verdicts.items()):
            if verdict is None:
                break
            del self._verdicts[oldest]
            self._outbox.remove(oldest, delivered=verdict)
