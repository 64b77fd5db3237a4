"""Starting workers: the timeouts, the warm-up inference, and a circuit breaker for each that fails."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from edgesight.backoff import Backoff
from edgesight.geometry import WHOLE
from edgesight.inference.agreement import raw_findings
from edgesight.inference.candidate import Candidate, ModelRequest
from edgesight.inference.pool import WorkerProcess
from edgesight.isolation import START_SECONDS, CancelScope, WorkerFailed
from edgesight.models.model import Model
from edgesight.tensors import Array
from edgesight.worker.backends import Placement, WorkerSpec

log = logging.getLogger(__name__)


STRIKES = 3  # this many lost workers within the window, and the model moves on
STRIKE_WINDOW = 120.0
STABLE_SECONDS = 600.0  # a worker that lasts this long clears its launch's record
RETRY_SECONDS = 2.0, 300.0  # the first wait, and the longest
UNLIKELY_RETRY_SECONDS = 30.0, 3600.0  # for what `auto` has never seen work
REST_SECONDS = 10.0, 600.0  # for what starts well, but doesn't last
LONGEST_WAIT_WHEN_DOWN = 15.0
POSTPONE_SECONDS = 5.0


DEADLINE = 10.0
SLOW_BACKEND_FACTOR = 10  # the deadline is at least this many times a worker's first inference
START_TIMEOUT = 60.0  # for a start that nothing else could stand in for
NUMPY_PATIENCE = 1800.0
LEAST_PATIENCE = 2.0
PATIENCE_AFTER_HANG = 1.0
CORAL_PATIENCE = 10.0  # the least: libedgetpu sleeps 1 s before it opens a USB Coral, and takes 2 to 3 s
MAX_DOUBLINGS = 6


@dataclass(frozen=True)
class WarmWorker:
    worker: WorkerProcess
    placement: Placement
    first_seconds: float


def warm_up(
    candidate: Candidate,
    spec: WorkerSpec,
    timeout: float,
    scope: CancelScope,
    import_timeout: float = START_SECONDS,
) -> WarmWorker:
    """A worker that has made one real inference, since loading alone proves little."""
    with ExitStack() as on_failure:
        worker = on_failure.enter_context(WorkerProcess(spec, candidate.python))
        scope.adopt(worker.child)
        placement = worker.start(timeout, import_timeout)
        taken = candidate.model.input
        reply = worker.invoke([np.zeros(taken.shape, taken.dtype)], timeout)
        _require_readable(candidate.model, reply.outputs)
        on_failure.pop_all()
    return WarmWorker(worker, placement, reply.seconds)


def _require_readable(model: Model, outputs: Sequence[Array]) -> None:
    try:
        raw_findings(model, outputs, WHOLE)
    except (ValueError, IndexError):
        shapes = ", ".join(str(list(output.shape)) for output in outputs)
        cause = f"its answers are wrong: outputs of shape {shapes} can't be read as {model.decoder}"
        raise WorkerFailed(cause, bad_input=True) from None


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

    def get(self, spec: WorkerSpec) -> Setback | None:
        return self._records.get(_key(spec))

    def failure(self, spec: WorkerSpec) -> WorkerFailed | None:
        return record.failure if (record := self.get(spec)) else None

    def wait_left(self, spec: WorkerSpec) -> float:
        record = self.get(spec)
        return (
            max(record.retry_at(down=self.down) - time.monotonic(), 0.0) if record and record.failure else 0.0
        )

    def started(self, spec: WorkerSpec) -> None:
        if record := self.get(spec):
            record.failure, record.retries, record.slow_starts = None, None, 0

    def failed_to_start(self, spec: WorkerSpec, failure: WorkerFailed, *, unlikely: bool = False) -> Setback:
        record = self._note(spec, failure)
        record.retries = record.retries or Backoff(*(UNLIKELY_RETRY_SECONDS if unlikely else RETRY_SECONDS))
        record.wait, record.last_resort = record.retries.next_delay(), False
        record.slow_starts = record.slow_starts + 1 if failure.timed_out else 0
        return record

    def lost(self, spec: WorkerSpec, failure: WorkerFailed, *, age: float, answered: bool) -> bool:
        """Note the end of a worker that was in service. True if it is to be replaced at once."""
        if age > STABLE_SECONDS:
            self._records.pop(_key(spec), None)
        record = self._note(spec, failure)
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

    def _note(self, spec: WorkerSpec, failure: WorkerFailed) -> Setback:
        record = self._records.setdefault(_key(spec), Setback())
        record.failure, record.failed_at = failure, time.monotonic()
        return record


def _key(spec: WorkerSpec) -> str:
    return repr(vars(spec))


def deadline_for(request: ModelRequest, warm: WarmWorker) -> float:
    return request.settings.deadline or max(DEADLINE, SLOW_BACKEND_FACTOR * warm.first_seconds)


def start_timeout(candidate: Candidate) -> float:
    return NUMPY_PATIENCE if candidate.backend == "numpy" else START_TIMEOUT


class Starter:
    def __init__(self, request: ModelRequest) -> None:
        self._request = request
        self.setbacks = Setbacks()
        self.scope = CancelScope()
        self._took: dict[str, float] = {}  # by label: the seconds of its last start

    def due(self, candidate: Candidate) -> list[WorkerSpec]:
        return [spec for spec in candidate.specs if not self.setbacks.wait_left(spec)]

    def failure(self, candidate: Candidate) -> WorkerFailed | None:
        """Why none of its launches runs, if that is so."""
        failures = [self.setbacks.failure(spec) for spec in candidate.specs]
        return failures[0] if all(failures) else None

    def start(self, candidate: Candidate, spec: WorkerSpec) -> WarmWorker:
        """A start that takes many times as long as the last one has frozen, and callers are waiting."""
        began, timeout, import_timeout = time.monotonic(), self._timeout(candidate, spec), START_SECONDS
        if candidate.backend == "edgetpu":
            timeout = max(timeout, CORAL_PATIENCE)
        if took := self._took.pop(candidate.label, None):
            import_timeout = max(DEADLINE, SLOW_BACKEND_FACTOR * took)
            timeout = min(timeout, import_timeout)
        warm = warm_up(candidate, spec, timeout, self.scope, import_timeout)
        self._took[candidate.label] = time.monotonic() - began
        return warm

    def note_failure(
        self, candidate: Candidate, spec: WorkerSpec, failure: WorkerFailed, *, unlikely: bool = False
    ) -> None:
        # A first failure is told in the line that says what runs instead, and a repeat is no news.
        earlier = self.setbacks.failure(spec)
        level = logging.WARNING if earlier and str(earlier) != str(failure) else logging.DEBUG
        log.log(level, "model %s: %s didn't start: %s", self._request.name, candidate.label, failure)
        self.setbacks.failed_to_start(spec, failure, unlikely=unlikely)

    def _timeout(self, candidate: Candidate, spec: WorkerSpec) -> float:
        """Short at first, so that the next backend is soon at work; then longer, as NPUs compile slowly."""
        settings, record = self._request.settings, self.setbacks.get(spec)
        is_last = candidate.backend == settings.backends[-1]
        if candidate.on_cpu:
            first = start_timeout(candidate)
        elif record and record.failure and record.failure.timed_out and not record.wait and not is_last:
            return PATIENCE_AFTER_HANG
        else:
            first = max(settings.deadline or (START_TIMEOUT if is_last else DEADLINE), LEAST_PATIENCE)
        return float(first * 2 ** min(record.slow_starts if record else 0, MAX_DOUBLINGS))
