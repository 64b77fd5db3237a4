"""What keeps events flowing: a pace that subscribers can follow, and a guard against a fatal message."""

import time
from collections import deque

from edgesight.mqtt.connection import Connection

# Mosquitto queues 1,000 messages for a subscriber by default, and drops the rest without a word.
EVENTS_PER_SECOND, EVENT_BURST = 200, 500
FAILURES_TO_SEARCH, HANG_UPS_TO_BLOCK = 2, 3


class TokenBucket:
    """Allows EVENT_BURST events at once, and EVENTS_PER_SECOND in the long run."""

    def __init__(self) -> None:
        self._tokens, self._filled_at = float(EVENT_BURST), time.monotonic()

    def available(self) -> int:
        """How many may be sent now."""
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._filled_at) * EVENTS_PER_SECOND, EVENT_BURST)
        self._filled_at = now
        return int(self._tokens)

    def take(self) -> None:
        """One has been sent."""
        self._tokens -= 1


class HangUpGuard:
    """Finds a message on which the broker hangs up, which is the only refusal that MQTT 3.1.1 has.

    Sent again at each connection, it would keep everything behind it from the broker.
    """

    def __init__(self) -> None:
        self._failures = 0  # connections in a row that were lost before all was sent
        self._suspects: deque[list[tuple[str, int]]] = deque(maxlen=HANG_UPS_TO_BLOCK)
        self._blocked: dict[str, int] = {}

    def connected(self, connection: Connection) -> None:
        """After a few failures, messages go one at a time, so that the one at fault can be told."""
        connection.one_at_a_time, connection.blocked = self._failures >= FAILURES_TO_SEARCH, self._blocked
        self._failures += 1

    def caught_up(self, connection: Connection) -> None:
        """The broker has taken all that there was to send."""
        self._failures, connection.one_at_a_time = 0, False
        self._suspects.clear()

    def disconnected(self, connection: Connection) -> None:
        """Blocks a message that was the only one under way at several hang-ups in a row."""
        suspect = connection.unacknowledged if connection.one_at_a_time else []
        self._suspects.append(suspect)
        topics = {topic for each in self._suspects for topic, _ in each}
        if len(self._suspects) == HANG_UPS_TO_BLOCK and all(self._suspects) and len(topics) == 1:
            self._blocked[topics.pop()] = min(size for each in self._suspects for _, size in each)
            self._suspects.clear()
