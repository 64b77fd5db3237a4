"""Which launches have failed, and when each may be tried again."""

import time
from collections import deque
from dataclasses import dataclass, field

from edgesight.backends.session import Launch
from edgesight.backoff import Backoff
from edgesight.inference.isolation import WorkerFailed

STRIKES = 3  # this many lost workers within the window, and the model moves on
STRIKE_WINDOW = 120.0
STABLE_SECONDS = 600.0  # a worker that lasts this long clears its launch's record
RETRY_SECONDS = 2.0, 300.0  # the first wait, and the longest
UNLIKELY_RETRY_SECONDS = 30.0, 3600.0  # for what `auto` has never seen work
REST_SECONDS = 10.0, 600.0  # for what starts well, but doesn't last
LONGEST_WAIT_WHEN_DOWN = 15.0
POSTPONE_SECONDS = 5.0


@dataclass
class Setback:
    retries: Backoff | None = None
    rests: Backoff = field(default_factory=lambda: Backoff(*REST_SECONDS))
    on_probation: bool = False  # its last loss earned it a rest, so one more early loss earns another
    failure: WorkerFailed | None = None  # None while it runs again
    failed_at: float = 0.0
    wait: float = 0.0
    slow_starts: int = 0  # starts in a row that ran out of time
    last_resort: bool = False  # worth a try at once, if nothing else works
    strikes: deque[float] = field(default_factory=lambda: deque(maxlen=STRIKES))

    def retry_at(self, *, down: bool) -> float:
        if down:
            return self.failed_at + min(self.wait, 0.0 if self.last_resort else LONGEST_WAIT_WHEN_DOWN)
        return self.failed_at + self.wait


class Setbacks:
    """`down` says that no backend works, which makes every retry more urgent."""

    def __init__(self) -> None:
        self._records: dict[str, Setback] = {}
        self.down = False

    def get(self, launch: Launch) -> Setback | None:
        return self._records.get(_key(launch))

    def failure(self, launch: Launch) -> WorkerFailed | None:
        return record.failure if (record := self.get(launch)) else None

    def wait_left(self, launch: Launch) -> float:
        record = self.get(launch)
        return (
            max(record.retry_at(down=self.down) - time.monotonic(), 0.0) if record and record.failure else 0.0
        )

    def started(self, launch: Launch) -> None:
        if record := self.get(launch):
            record.failure, record.retries, record.slow_starts = None, None, 0

    def failed_to_start(self, launch: Launch, failure: WorkerFailed, *, unlikely: bool = False) -> Setback:
        record = self._note(launch, failure)
        record.retries = record.retries or Backoff(*(UNLIKELY_RETRY_SECONDS if unlikely else RETRY_SECONDS))
        record.wait, record.last_resort = record.retries.next_delay(), False
        record.slow_starts = record.slow_starts + 1 if failure.timed_out else 0
        return record

    def lost(self, launch: Launch, failure: WorkerFailed, *, age: float, answered: bool) -> bool:
        """Note the end of a worker that was in service. True if it is to be replaced at once."""
        if age > STABLE_SECONDS:
            self._records.pop(_key(launch), None)
        record = self._note(launch, failure)
        record.strikes.append(record.failed_at)
        repeated = len(record.strikes) == STRIKES and record.failed_at - record.strikes[0] < STRIKE_WINDOW
        # Replacing a worker that hung on its very first frame would most likely cost a second deadline.
        hopeless = failure.timed_out and not answered
        record.on_probation = repeated or hopeless or (record.on_probation and age < STRIKE_WINDOW)
        record.wait = record.rests.next_delay() if record.on_probation else 0.0
        record.last_resort = answered or failure.timed_out  # either way, retrying at once is no busy loop
        return not record.on_probation

    def postpone_retries(self) -> None:
        """Keep retries that are due from holding up a replacement."""
        for record in self._records.values():
            if record.wait:
                record.wait = max(record.wait, time.monotonic() + POSTPONE_SECONDS - record.failed_at)

    def _note(self, launch: Launch, failure: WorkerFailed) -> Setback:
        record = self._records.setdefault(_key(launch), Setback())
        record.failure, record.failed_at = failure, time.monotonic()
        return record


def _key(launch: Launch) -> str:
    return repr(vars(launch))
