"""The thread that keeps a model on the best backend that works: replacing workers, failing over and back."""

import logging
import threading
from collections.abc import Callable
from enum import Enum, auto

from edgesight.backends.record import ModelRequest
from edgesight.errors import DecoderFault, EdgesightError, InputError, Unavailable
from edgesight.inference.candidate import Candidate
from edgesight.inference.launcher import Launcher, inference_timeout
from edgesight.inference.pool import Slot, WorkerPool
from edgesight.inference.probing import probe
from edgesight.inference.selection import BackendSelector
from edgesight.inference.shadowing import IDLE_SECONDS, ShadowChecker
from edgesight.inference.trial import trial_warnings
from edgesight.models.model import Model
from edgesight.plumbing.backoff import Backoff
from edgesight.plumbing.isolation import Cancelled, CancelScope, WorkerFailed
from edgesight.worker.runtimes import WorkerSpec

log = logging.getLogger(__name__)

HOTPLUG_POLL_SECONDS = 3.0
OPEN_RETRY_SECONDS = 2.0, 120.0  # for a download that fails: the first wait, and the longest
CLOSE_SECONDS = 0.5


class Phase(Enum):
    """Where a model stands. Only the supervisor's thread changes it."""

    STARTING = auto()  # it is being fetched, read or benchmarked; callers are refused
    RUNNING = auto()  # at least one worker serves
    REPLACING = auto()  # the last worker has gone; callers wait for another
    DOWN = auto()  # no backend works; callers are refused, and retries come sooner


class Supervisor:
    """Keeps `pool` filled with workers for one model. Its public methods and fields are for any thread."""

    def __init__(self, name: str, make_request: Callable[[], ModelRequest]) -> None:
        self.phase = Phase.STARTING
        self.reason = "starting"  # why this backend, or why none
        self.is_degraded = False  # something that the user listed or plugged in is out of use
        self.model: Model | None = None  # None until the file is there and read
        self.fatal: InputError | None = None  # the model itself is bad, and the thread has ended
        self.active: Candidate | None = None  # the latest to have served
        self.checker: ShadowChecker | None = None
        self.failures = 0
        self.warnings: tuple[str, ...] = ()  # from reading the model, and from its trial
        self.settled = threading.Event()  # the first try is over, whether or not it worked
        self.pool = WorkerPool(on_failure=self._wake)
        self.pool.refuse(f"model {name} is starting")
        self._name, self._make_request = name, make_request
        self._scope = CancelScope()
        self._logged_problem: str | None = None
        self._wakeup, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"model {name}", daemon=True)

    def start(self) -> None:
        """Start the thread. `settled` is set after its first try."""
        self._thread.start()

    def close(self) -> None:
        """End its workers and its thread."""
        self._closed.set()
        self._scope.cancel()
        self._wakeup.set()
        self.pool.close(f"model {self._name} is closed")
        if self.checker:
            self.checker.close()
        if self.model:  # else it may be downloading, which can't be cut short
            self._thread.join(CLOSE_SECONDS)

    def review_corals(self) -> None:
        """Let go of any Coral that the allocator now gives to another model, and wait until that is done."""
        if self._release_changed_corals():
            self._scope.cancel()  # it may be opening one of those
            self._wakeup.set()

    def _wake(self) -> None:
        """Cancel any retry of a better backend after a worker fails, so that its replacement comes first."""
        if self.phase is Phase.RUNNING:
            self._scope.cancel()
        self._wakeup.set()

    def _run(self) -> None:
        backoff = Backoff(*OPEN_RETRY_SECONDS)
        while not (self._closed.is_set() or self.fatal):
            try:
                if self.model is None:
                    self._open()
                self._reconcile()
                self._logged_problem = None
            except InputError as error:
                if isinstance(error, DecoderFault) and self.active:  # it has worked, and so may again
                    self._report(error)
                else:
                    self._refuse(str(error))
                    self.fatal = error
            except Exception as error:  # whatever it was, this thread must live to try again
                self._report(error)
            self.settled.set()
            if not (self._closed.is_set() or self.fatal):
                self._wakeup.wait(self._seconds_to_next_round() if self.model else backoff.next_delay())
        if self.model:
            self._selector.close()
        self.settled.set()

    def _open(self) -> None:
        self._request = self._make_request()
        self._launcher = Launcher(self._request)
        self._selector = BackendSelector(self._request, self._launcher)
        self.model = self._request.variants.primary

    def _reconcile(self) -> None:
        """Take steps until there is nothing left to improve. Raises why no backend works, if none does."""
        while not self._closed.is_set():
            self._scope = CancelScope()
            self._launcher.begin_round(self._scope, urgent=self.phase is Phase.DOWN)
            self._wakeup.clear()
            try:
                if not self._closed.is_set() and not self._step():
                    break
            except Cancelled:
                self._launcher.postpone_retries()
        if self.checker:
            self.checker.release_if_idle()
        if not (self.pool.slots or self._closed.is_set()):
            error = self._selector.explain_none()
            raise Unavailable(str(error)) if self.active else error  # if it ran before, it isn't at fault

    def _step(self) -> bool:
        """Start one worker that is missing. False if none is."""
        self._record_crashes()
        self._release_changed_corals()
        if self.phase is Phase.RUNNING and not self.pool.slots:
            self.phase = Phase.REPLACING
        for candidate in self._selector.rank():
            running = [slot.worker.spec for slot in self.pool.slots if slot.candidate == candidate]
            if missing := [spec for spec in self._launcher.due(candidate) if spec not in running]:
                self._launch(candidate, missing[0])
                return True
            if running:
                self._explain(candidate)
                return False
        self.pool.clear()  # whatever still runs has been rejected
        before, self.phase = self.phase, Phase.DOWN
        return before is not Phase.DOWN  # some retries are due only now

    def _record_crashes(self) -> None:
        for slot in self.pool.take_failed():
            assert slot.failure is not None
            self.failures += 1
            breaker, label = self._launcher.breaker(slot.worker.spec), slot.candidate.label
            replacing = breaker.record_crash(slot.failure, age=slot.age, answered=slot.answered)
            next_step = "Replacing it" if replacing else "Pausing that backend"
            log.warning("model %s: the %s worker failed: %s. %s", self._name, label, slot.failure, next_step)

    def _release_changed_corals(self) -> bool:
        """End every worker if the model's Corals have changed, so that none is ever open twice."""
        active = self.active
        if not active or not active.traits.is_dedicated or probe(active.traits, self._request) == active:
            return False
        self.pool.clear()
        return True

    def _launch(self, candidate: Candidate, spec: WorkerSpec) -> None:
        try:
            worker, first_seconds = self._launcher.start(candidate, spec)
        except WorkerFailed as failure:
            self._launcher.record_failed_start(candidate, spec, failure)
            return
        self._scope.release(worker.child)
        self._launcher.breaker(spec).record_start()
        if not self._selector.admit(candidate, worker.placement):
            worker.close()
            return
        self.warnings = (*candidate.model.warnings, *(trial_warnings(candidate.model) or ()))
        moved, old_checker = candidate != self.active, self.checker
        if moved:
            self.active, self.checker = candidate, self._selector.checker_for(candidate, self._wake)
            if self.checker and self.phase is Phase.STARTING:  # so that the very first frames are checked
                self.checker.start_worker()
        self._explain(candidate, moved=moved)
        self.phase = Phase.RUNNING
        timeout = first_seconds and inference_timeout(self._request.settings, first_seconds)
        self.pool.add(Slot(candidate, worker, timeout, self.checker))
        if moved and old_checker:
            old_checker.close()

    def _explain(self, chosen: Candidate, *, moved: bool = False) -> None:
        reason, is_degraded = self._selector.explain(chosen)
        if moved or reason != self.reason:
            level = logging.WARNING if is_degraded else logging.INFO
            log.log(level, "model %s runs on %s: %s", self._name, chosen.label, reason)
        self.reason, self.is_degraded = reason, is_degraded

    def _refuse(self, problem: str) -> None:
        if not self.pool.slots and not self._closed.is_set():
            self.phase, self.reason = Phase.DOWN if self.model else Phase.STARTING, problem
            self.pool.refuse(problem)

    def _report(self, error: Exception) -> None:
        expected = isinstance(error, EdgesightError)
        problem = str(error) if expected else f"{type(error).__name__}: {error}"
        self._refuse(problem)
        if not self.settled.is_set():
            self.settled.set()
            self._closed.wait(CLOSE_SECONDS)  # a one-shot command now prints the failure itself, and closes
        if problem != self._logged_problem and not (expected and self._closed.is_set()):
            log.warning("model %s: %s. Trying again", self._name, problem, exc_info=not expected)
        self._logged_problem = problem

    def _seconds_to_next_round(self) -> float | None:
        """How long the thread may sleep. None on the best backend, where only a failure needs it."""
        ranking, launcher = self._selector.ranking, self._launcher
        worse = ranking.below(self.active) if self.pool.slots else []
        wanted = [
            each
            for each in self._selector.present
            if each not in worse and each.label not in ranking.rejected
        ]
        failed = [spec for each in wanted for spec in each.specs if launcher.breaker(spec).failure]
        waits = [max(launcher.wait_left(spec), 0.1) for spec in failed]
        if self._selector.awaits_device or not self.pool.slots:
            waits.append(HOTPLUG_POLL_SECONDS)
        if self.checker and not self.checker.finished:
            waits.append(IDLE_SECONDS)
        return min(waits, default=None)
