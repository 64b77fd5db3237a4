"""Sends the outbox's events in order, each just after its snapshot, at a pace that subscribers can follow."""

import math
import time
from collections import deque
from collections.abc import Callable, Collection
from functools import partial

from edgesight.mqtt.connection import Connection, Outcome
from edgesight.mqtt.retained import PICTURE_BYTES, Retained
from edgesight.mqtt.topics import Message
from edgesight.mqtt.view import PictureMessage
from edgesight.plumbing.token_bucket import TokenBucket
from edgesight.store.outbox import Outbox
from edgesight.store.state import age, now
from edgesight.store.writer import StoreWriter
from edgesight.values.results import to_json

# Mosquitto queues 1,000 messages for a subscriber by default, and drops the rest without a word.
EVENTS_PER_SECOND, EVENT_BURST = 200, 500
PACE_SECONDS = 0.05  # between the batches of a backlog


class EventSender:
    """Sends one event at a time: with more in flight, one could overtake another that is refused.

    An event leaves the outbox only when the broker accepts it or refuses it for good. Use it under the
    outbox's lock.
    """

    def __init__(
        self, outbox: Outbox, writer: StoreWriter, retained: Retained, topic_of: Callable[[str], str]
    ) -> None:
        self.released_up_to = 0  # later events are still being saved
        self._outbox, self._writer, self._retained, self._topic_of = outbox, writer, retained, topic_of
        self._pace = TokenBucket(EVENT_BURST, EVENTS_PER_SECOND)
        self._not_before = 0.0
        self._in_flight: int | None = None
        self._pictures: deque[PictureMessage] = deque()  # each waits for its event's turn
        self._picture_bytes = self._last_pictured = 0
        self._next_picture: str | None = None  # the topic of the next event's picture

    @property
    def hold_left(self) -> float:
        """The seconds for which events are still held back."""
        return max(self._not_before - time.monotonic(), 0.0)

    @property
    def seconds_to_next(self) -> float:
        """The seconds until the hold or the pace lets another event go."""
        if self._outbox.depth and not self._pace.has_token(time.monotonic()):
            return PACE_SECONDS
        return self.hold_left or math.inf

    def hold(self, seconds: float) -> None:
        """Send no event for this long, in place of any earlier hold."""
        self._not_before = time.monotonic() + seconds

    def disconnected(self) -> None:
        """Have the event in flight sent again."""
        self._in_flight = None

    def add_picture(self, picture: PictureMessage) -> None:
        """Queue a snapshot. Past PICTURE_BYTES, the oldest no longer wait for their events."""
        if picture.before_seq:
            self._last_pictured = picture.before_seq
        elif self._pictures:  # it has no event, and must not replace an earlier event's picture
            picture = picture._replace(before_seq=self._last_pictured + 1)
        else:
            self._retained.set_picture(picture.topic, picture.jpeg)
            return
        self._pictures.append(picture)
        self._picture_bytes += len(picture.jpeg)
        while self._picture_bytes > PICTURE_BYTES and len(self._pictures) > 1:
            self._release_picture()

    def drop_pictures(self, topics: Collection[str]) -> None:
        """Forget the snapshots that wait to go to these topics."""
        self._pictures = deque(picture for picture in self._pictures if picture.topic not in topics)
        self._picture_bytes = sum(len(picture.jpeg) for picture in self._pictures)

    def send_due(self, connection: Connection, *, pictures: bool) -> None:
        """Send the oldest event, if it may go now. With `pictures`, its snapshot goes first."""
        if self._in_flight is not None:
            return
        if (events := self._outbox.cached_after(0, 1)) is None:
            self._writer.request_read(0)
            return
        if not events:
            if self._release_pictures(self._last_pictured + 1):
                self._retained.send_due(connection, pictures=pictures)
            return
        seq, made, payload = events[0]
        if seq > self.released_up_to or self.hold_left or not self._pace.has_token(time.monotonic()):
            return
        if self._release_pictures(seq):
            self._retained.send_due(connection, pictures=pictures)
        if pictures and self._next_picture and not self._retained.is_sent(self._next_picture):
            return
        self._next_picture = None
        text = to_json(payload | {"age": round(age(made, now()), 3)})
        message = Message(self._topic_of(payload["camera"]), text.encode(), qos=1)
        if connection.send(message, partial(self._on_ack, seq)):
            self._pace.take()
            self._in_flight = seq

    def _release_pictures(self, up_to_seq: int) -> bool:
        waiting = len(self._pictures)
        while self._pictures and self._pictures[0].before_seq <= up_to_seq:
            self._next_picture = self._release_picture()
        return len(self._pictures) < waiting

    def _release_picture(self) -> str:
        _, topic, jpeg = self._pictures.popleft()
        self._picture_bytes -= len(jpeg)
        self._retained.set_picture(topic, jpeg)
        return topic

    def _on_ack(self, seq: int, outcome: Outcome) -> None:
        if seq == self._in_flight:
            self._in_flight = None
        if outcome is not Outcome.RETRY:
            self._outbox.remove(seq, delivered=outcome is Outcome.ACCEPTED)
