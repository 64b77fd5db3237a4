"""What the broker has refused, kept for as long as health should show it."""

import logging
import math
import time

from edgesight.mqtt.connection import Ack, Outcome

log = logging.getLogger(__name__)

LOST_SECONDS = 600.0  # for a message that was refused for good, and isn't retained
RETRY_SECONDS = 10.0  # for a refusal that is retried
ENDED_SECONDS = 60.0  # for the reason that the broker gave for ending a connection
_RETRY, _ENDED = "#retry", "#ended"  # keys that no topic can have


class Refusals:
    """The refusals that health shows. Each is logged once, when it begins to show. Not thread-safe."""

    def __init__(self) -> None:
        self._shown: dict[str, tuple[str, float]] = {}  # by topic: the text, and until when it shows

    @property
    def problem(self) -> str | None:
        """The first refusal, and how many others there are."""
        texts = [text for text, until in self._shown.values() if time.monotonic() < until]
        if len(texts) > 1:
            return f"{texts[0]}, and {len(texts) - 1} more refusals"
        return texts[0] if texts else None

    def connected(self) -> None:
        """Forget the refusals that have no expiry, since a new connection tries them all again."""
        self._shown = {key: each for key, each in self._shown.items() if each[1] < math.inf}

    def answered(self, ack: Ack, *, is_retained: bool) -> None:
        """Show a refused message: a retained one until the broker takes it, and any other for a while."""
        text = f"the broker refused a message on {ack.topic} ({ack.reason})"
        if ack.outcome is Outcome.RETRY:
            self._show(_RETRY, f"{text}, so it is sent again more slowly", RETRY_SECONDS)
        elif ack.outcome is Outcome.REFUSED:
            self._show(ack.topic, text, math.inf if is_retained else LOST_SECONDS)
        elif is_retained:
            self._shown.pop(ack.topic, None)

    def subscription_refused(self, topic_filter: str, reason: str) -> None:
        """Show a refused subscription, until the next connection."""
        text = f"the broker refused the subscription to {topic_filter} ({reason}); check its ACL"
        self._show(f"#{topic_filter}", text, math.inf)

    def connection_ended(self, reason: str) -> None:
        """Show why the broker hung up, for long enough that the next connection can publish it."""
        self._show(_ENDED, f"the broker ended the last connection ({reason})", ENDED_SECONDS)

    def _show(self, key: str, text: str, seconds: float) -> None:
        if time.monotonic() >= self._shown.get(key, ("", 0.0))[1]:
            log.error("%s", text)
        self._shown[key] = text, time.monotonic() + seconds
