"""Starting workers: the timeouts, the warm-up inference, and a circuit breaker for each that fails."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from edgesight.backends.fallbacks import NUMPY_START_TIMEOUT
from edgesight.backends.record import ModelRequest
from edgesight.backends.registry import fixed_backends
from edgesight.config.schema import ModelConfig
from edgesight.errors import DecoderFault
from edgesight.inference.candidate import Candidate
from edgesight.inference.pool import WorkerProcess, start_worker
from edgesight.inference.trial import require_trial
from edgesight.models.decoders import sam
from edgesight.models.preprocess import preprocess
from edgesight.plumbing.backoff import Backoff
from edgesight.plumbing.isolation import IMPORT_TIMEOUT, CancelScope, WorkerFailed
from edgesight.worker.runtimes import WorkerSpec

log = logging.getLogger(__name__)

INFERENCE_TIMEOUT = 10.0
SLOW_BACKEND_FACTOR = 10  # a timeout is at least this many times as long as the same work took before
START_TIMEOUT = 60.0  # for a backend that has no fallback
PROMPTABLE_TIMEOUT = 900.0  # for loading, and for the first picture
MIN_START_TIMEOUT = 2.0
START_TIMEOUT_AFTER_HANG = 1.0
MAX_DOUBLINGS = 6

CRASH_LIMIT, CRASH_WINDOW = 3, 120.0  # this many crashes within these seconds open a breaker
STABLE_SECONDS = 600.0  # a worker that lasts this long clears its breaker's history
RETRY_SECONDS = 2.0, 300.0  # after a failed start: the first wait, and the longest
UNLIKELY_RETRY_SECONDS = 30.0, 3600.0  # for what `auto` has never seen work
COOLDOWN_SECONDS = 10.0, 600.0  # for what starts well, but keeps crashing
MAX_URGENT_WAIT = 15.0  # while no backend works
POSTPONE_SECONDS = 5.0


class WarmWorker(NamedTuple):
    """A worker that is ready for service."""

    worker: WorkerProcess
    first_seconds: float | None  # of its first inference; None if it has made none


def inference_timeout(settings: ModelConfig, first_seconds: float | None) -> float:
    """The time allowed for one inference, given how long the worker's first took."""
    if first_seconds is None:
        return PROMPTABLE_TIMEOUT
    return settings.deadline or max(INFERENCE_TIMEOUT, SLOW_BACKEND_FACTOR * first_seconds)


def start_timeout(candidate: Candidate) -> float:
    """The time allowed for loading and warming up, where no caller is waiting."""
    if candidate.is_translated:  # which may leave most ops to numpy
        return NUMPY_START_TIMEOUT
    is_large = candidate.model.promptable or candidate.model.family.is_slow
    return max(PROMPTABLE_TIMEOUT if is_large else START_TIMEOUT, candidate.traits.start_timeout)


def warm_up(
    candidate: Candidate,
    spec: WorkerSpec,
    timeout: float,
    scope: CancelScope | None = None,
    import_timeout: float = IMPORT_TIMEOUT,
) -> WarmWorker:
    """Start a worker and have it make one real inference, since loading alone proves little."""
    worker = start_worker(spec, candidate.python, timeout, scope, import_timeout, candidate.file)
    try:
        return WarmWorker(worker, _first_inference(candidate, worker, timeout))
    except BaseException:
        worker.close()
        raise


def _first_inference(candidate: Candidate, worker: WorkerProcess, timeout: float) -> float | None:
    model = candidate.model
    if model.promptable:
        if candidate.on_cpu or worker.placement.emulated:  # there it would take seconds, or minutes
            return None
        reply = worker.invoke(preprocess(model, sam.disc_picture()).tensors, timeout)
        if not sam.outlines_the_disc(reply.outputs):
            raise WorkerFailed("it runs, but gets the outline of a plain disc wrong")
        return reply.seconds
    reply = worker.invoke([np.zeros(model.input.shape, model.input.dtype)], timeout)
    try:
        model.decode(reply.outputs, threshold=0.5)
    except (ValueError, IndexError):
        shapes = ", ".join(str(list(output.shape)) for output in reply.outputs)
        cause = f"its answers are wrong: outputs of shape {shapes} can't be read as {model.decoder}"
        raise WorkerFailed(cause, bad_input=True) from None
    return reply.seconds


class CircuitBreaker:
    """The failures of one worker spec, and when it may be started again."""

    def __init__(self) -> None:
        self.failure: WorkerFailed | None = None  # None while the breaker is closed
        self.failed_at: float | None = None
        self.wait = 0.0  # after `failed_at`
        self.slow_starts = 0  # starts in a row that timed out
        self._skip_wait_if_urgent = False
        self._retries: Backoff | None = None
        self._cooldowns = Backoff(*COOLDOWN_SECONDS)
        self._half_open = False  # one more early crash reopens it
        self._crashes: deque[float] = deque(maxlen=CRASH_LIMIT)

    def wait_left(self, *, urgent: bool = False) -> float:
        """Seconds until the next try. They are fewer if `urgent`, which says that no backend works."""
        if self.failure is None or self.failed_at is None:
            return 0.0
        wait = min(self.wait, 0.0 if self._skip_wait_if_urgent else MAX_URGENT_WAIT) if urgent else self.wait
        return max(self.failed_at + wait - time.monotonic(), 0.0)

    def record_start(self) -> None:
        """Close the breaker, as a worker has started well."""
        self.failure, self._retries, self.slow_starts = None, None, 0

    def record_failed_start(self, failure: WorkerFailed, *, unlikely: bool = False) -> None:
        """Open the breaker. An `unlikely` backend waits longer for its retry."""
        self._retries = self._retries or Backoff(*(UNLIKELY_RETRY_SECONDS if unlikely else RETRY_SECONDS))
        self.failure, self.failed_at, self.wait = failure, time.monotonic(), self._retries.next_delay()
        self.slow_starts = self.slow_starts + 1 if failure.timed_out else 0
        self._skip_wait_if_urgent = False

    def record_cached_failure(self, cause: str) -> None:
        """Open the breaker for a failure from before the restart. It is retried at once if nothing works."""
        if self.failed_at is None:
            self.record_failed_start(WorkerFailed(cause), unlikely=True)
            self._skip_wait_if_urgent = True

    def record_crash(self, failure: WorkerFailed, *, age: float, answered: bool) -> bool:
        """Note that a worker in service crashed or hung. Returns whether to replace it at once."""
        if age > STABLE_SECONDS:
            self._crashes.clear()
            self._cooldowns.reset()
        self.failure, self.failed_at = failure, time.monotonic()
        self._crashes.append(self.failed_at)
        repeated = len(self._crashes) == CRASH_LIMIT and self.failed_at - self._crashes[0] < CRASH_WINDOW
        hung_at_once = failure.timed_out and not answered  # a replacement would most likely hang too
        self._half_open = repeated or hung_at_once or (self._half_open and age < CRASH_WINDOW)
        self.wait = self._cooldowns.next_delay() if self._half_open else 0.0
        self._skip_wait_if_urgent = answered or failure.timed_out  # either way, a retry is no busy loop
        return not self._half_open

    def postpone(self) -> None:
        """Make any wait last at least POSTPONE_SECONDS more."""
        if self.wait and self.failed_at is not None:
            self.wait = max(self.wait, time.monotonic() + POSTPONE_SECONDS - self.failed_at)


class Launcher:
    """Starts one model's workers, as their circuit breakers allow. For the supervisor's thread alone."""

    def __init__(self, request: ModelRequest) -> None:
        self.scope = CancelScope()
        self._request = request
        cpu_formats = (name for each in fixed_backends() if each.on_cpu for name in each.formats)
        self._lacks_cpu_file = request.variants.in_format(*cpu_formats) is None  # to tell whose a fault is
        self._urgent = False
        self._breakers: defaultdict[str, CircuitBreaker] = defaultdict(CircuitBreaker)
        self._start_seconds: dict[str, float] = {}  # of each candidate's last start, by label

    def begin_round(self, scope: CancelScope, *, urgent: bool) -> None:
        """Start workers in `scope` from now on. `urgent` says that no backend works."""
        self.scope, self._urgent = scope, urgent

    def breaker(self, spec: WorkerSpec) -> CircuitBreaker:
        """The circuit breaker of this spec."""
        return self._breakers[repr(vars(spec))]

    def wait_left(self, spec: WorkerSpec) -> float:
        """Seconds until this spec may be started."""
        return self.breaker(spec).wait_left(urgent=self._urgent)

    def due(self, candidate: Candidate) -> list[WorkerSpec]:
        """Its specs that may be started now."""
        return [spec for spec in candidate.specs if not self.wait_left(spec)]

    def failure(self, candidate: Candidate) -> WorkerFailed | None:
        """Why none of its workers runs, if that is so."""
        failures = [self.breaker(spec).failure for spec in candidate.specs]
        return failures[0] if all(failures) else None

    def postpone_retries(self) -> None:
        """Keep retries that are due from holding up a replacement."""
        for breaker in self._breakers.values():
            breaker.postpone()

    def start(self, candidate: Candidate, spec: WorkerSpec) -> WarmWorker:
        """Start a worker. Callers may be waiting, so a restart times out at a multiple of the last start."""
        began, import_timeout = time.monotonic(), IMPORT_TIMEOUT
        timeout = max(self._timeout(candidate, spec), candidate.traits.start_timeout)
        if took := self._start_seconds.pop(candidate.label, None):
            import_timeout = max(INFERENCE_TIMEOUT, SLOW_BACKEND_FACTOR * took)
            timeout = min(timeout, import_timeout)
        with self.blaming_backend(candidate):
            warm = warm_up(candidate, spec, timeout, self.scope, import_timeout)
        self._start_seconds[candidate.label] = time.monotonic() - began
        try:
            each_timeout = inference_timeout(self._request.settings, warm.first_seconds)
            with self.blaming_backend(candidate):
                require_trial(candidate, warm.worker, each_timeout, is_only=self._lacks_cpu_file)
        except BaseException:
            warm.worker.close()
            raise
        return warm

    @contextmanager
    def blaming_backend(self, candidate: Candidate) -> Iterator[None]:
        """Off the CPU, a decoder file's fault is WorkerFailed, since wrong outputs may be its cause."""
        try:
            yield
        except DecoderFault as fault:
            if candidate.is_plain or self._lacks_cpu_file:
                raise
            raise WorkerFailed(str(fault)) from None

    def record_failed_start(
        self, candidate: Candidate, spec: WorkerSpec, failure: WorkerFailed, *, unlikely: bool = False
    ) -> None:
        """Log the failure, and open the spec's breaker."""
        # A first failure is logged in the line that says what runs instead, and a repeat not at all.
        earlier = self.breaker(spec).failure
        level = logging.WARNING if earlier and str(earlier) != str(failure) else logging.DEBUG
        log.log(level, "model %s: %s didn't start: %s", self._request.name, candidate.label, failure)
        self.breaker(spec).record_failed_start(failure, unlikely=unlikely)

    def _timeout(self, candidate: Candidate, spec: WorkerSpec) -> float:
        """The time allowed for a start: short at first for quick failover, then longer for compilers."""
        settings, breaker = self._request.settings, self.breaker(spec)
        is_last = candidate.backend == settings.backends[-1]
        if candidate.on_cpu or candidate.model.promptable or candidate.model.family.is_slow:
            first = start_timeout(candidate)
        elif breaker.failure and breaker.failure.timed_out and not breaker.wait and not is_last:
            return START_TIMEOUT_AFTER_HANG
        else:
            first = max(
                settings.deadline or (START_TIMEOUT if is_last else INFERENCE_TIMEOUT), MIN_START_TIMEOUT
            )
        return float(first * 2 ** min(breaker.slow_starts, MAX_DOUBLINGS))
