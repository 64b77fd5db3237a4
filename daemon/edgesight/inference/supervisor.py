"""Keeps a model on the best backend that works: replacing workers, moving on, and moving back."""

import logging
import threading

from edgesight.errors import EdgesightError, InputError, Unavailable
from edgesight.inference import selection
from edgesight.inference.candidate import Candidate, ModelRequest
from edgesight.inference.launcher import Starter, WarmWorker, deadline_for
from edgesight.inference.pool import Slot, WorkerPool
from edgesight.inference.probing import probe_backend
from edgesight.inference.selection import Judge, Ranker, Ranking
from edgesight.inference.validation import IDLE_SECONDS, ShadowValidator, is_settled
from edgesight.isolation import Cancelled, CancelScope, WorkerFailed
from edgesight.worker.backends import WorkerSpec

log = logging.getLogger(__name__)

LOOK_AGAIN_SECONDS = 3.0  # for hardware that may be plugged in


class Supervisor:
    """One thread calls `tend` and `wait` in turn. The rest is for any thread."""

    def __init__(self, request: ModelRequest) -> None:
        self._request = request
        self._starter = Starter(request)
        self._judge = Judge(request, self._starter)
        self._ranker = Ranker(request, self._starter, self._judge)
        self._ranking = Ranking()
        self._alarm = threading.Event()
        self._serving = False  # at the start of the present round
        self._closed = False
        self.pool = WorkerPool(on_failure=self._wake)
        self.pool.refuse(f"model {request.name} is starting")
        self.validator: ShadowValidator | None = None
        self.active: Candidate | None = None
        self.reason = "starting"
        self.failures = 0

    def tend(self) -> None:
        """Do all that is due. Raises why no backend works, if none does."""
        while not self._closed:
            self._starter.scope = CancelScope()
            self._alarm.clear()
            try:
                if not self._closed and not self._improve():
                    break
            except Cancelled:
                self._starter.setbacks.postpone_retries()
        if self.validator:
            self.validator.rest()
        if not self.pool.slots and not self._closed:
            raise self._give_up()

    def wait(self) -> None:
        """Until a worker fails or something else is due. On the best backend there is, that is for ever."""
        setbacks = self._starter.setbacks
        specs = [spec for each in self._wanted() for spec in each.specs]
        waits = [max(setbacks.wait_left(spec), 0.1) for spec in specs if setbacks.failure(spec)]
        if self._hardware_may_come():
            waits.append(LOOK_AGAIN_SECONDS)
        if self.validator and not self.validator.finished:
            waits.append(IDLE_SECONDS)
        if not self._closed:
            self._alarm.wait(min(waits, default=None))

    def close(self) -> None:
        self._closed = True
        self._starter.scope.cancel()
        self._alarm.set()
        self.pool.close(f"model {self._request.name} is closed")
        if self.validator:
            self.validator.close()

    def review_corals(self) -> None:
        if self._release_changed_devices():
            self._starter.scope.cancel()  # it may be opening one of those
            self._alarm.set()

    def _wake(self) -> None:
        """A retry of some better backend must not hold up the replacement of the one at work."""
        if self._serving:
            self._starter.scope.cancel()
        self._alarm.set()

    def _improve(self) -> bool:
        """Take one step. False if there was nothing to do."""
        self._serving = True
        self._note_losses()
        self._release_changed_devices()
        self._serving = bool(self.pool.slots)
        self._ranking = self._ranker.rank()
        for candidate in self._ranking.usable:
            running = [slot.worker.spec for slot in self.pool.slots if slot.candidate == candidate]
            if missing := [spec for spec in self._starter.due(candidate) if spec not in running]:
                self._launch(candidate, missing[0])
                return True
            if running:
                self._explain()
                return False
        self.pool.clear()  # whatever still runs has been rejected
        was_down, self._starter.setbacks.down = self._starter.setbacks.down, True
        return not was_down

    def _note_losses(self) -> None:
        for slot in self.pool.take_failed():
            assert slot.failure is not None
            self.failures += 1
            replacing = self._starter.setbacks.lost(
                slot.worker.spec, slot.failure, age=slot.age, answered=slot.answered
            )
            next_step = "Replacing it" if replacing else "Giving that backend a rest"
            label = slot.candidate.label
            log.warning(
                "model %s: the %s worker failed: %s. %s", self._request.name, label, slot.failure, next_step
            )

    def _release_changed_devices(self) -> bool:
        """When its Corals change, all are opened afresh, and none can be open twice."""
        active = self.active
        changed = (
            active is not None
            and active.backend == "edgetpu"
            and probe_backend("edgetpu", self._request) != active
        )
        if changed:
            self.pool.clear()
        return changed

    def _launch(self, candidate: Candidate, spec: WorkerSpec) -> None:
        try:
            warm = self._starter.start(candidate, spec)
        except WorkerFailed as failure:
            self._starter.note_failure(candidate, spec, failure)
            return
        self._starter.scope.release(warm.worker.child)
        self._starter.setbacks.started(spec)
        if candidate.is_accelerator and self._ranker.objects_to(
            candidate, self._judge.note_placement(candidate, warm.placement)
        ):
            warm.worker.close()
        else:
            self._put_to_work(candidate, warm)

    def _put_to_work(self, candidate: Candidate, warm: WarmWorker) -> None:
        self._starter.setbacks.down = False
        self._ranker.once_used.add(candidate.backend)
        moved, old_audit = candidate != self.active, self.validator
        if moved:
            self.active, self.validator = candidate, self._new_audit(candidate)
        self._explain(moved=moved)
        self.pool.add(Slot(candidate, warm.worker, deadline_for(self._request, warm), self.validator))
        if moved and old_audit:
            old_audit.close()

    def _new_audit(self, candidate: Candidate) -> ShadowValidator | None:
        records, request = self._judge.records, self._request
        record = records.get(candidate)
        if not record or is_settled(record) or not (reference := self._judge.reference(candidate)):
            return None
        allowed = request.auto or reference.backend in request.settings.backends
        stands_in = allowed and not self._ranker.insists_on(candidate)
        return ShadowValidator(candidate, reference, records, stands_in=stands_in, on_rejected=self._wake)

    def _explain(self, *, moved: bool = False) -> None:
        assert self.active is not None
        request, ranking = self._request, self._ranking
        reason = selection.why_chosen(request, self.active, ranking, self._starter, self._judge.records)
        if moved or reason != self.reason:
            worrying = selection.is_worrying(request, self.active, ranking, self._starter)
            level = logging.WARNING if worrying else logging.INFO
            log.log(level, "model %s runs on %s: %s", request.name, self.active.label, reason)
        self.reason = reason

    def _give_up(self) -> EdgesightError:
        error = selection.why_none(self._request, self._ranking, self._starter)
        if isinstance(error, InputError) and self.active:  # it ran before, so the model isn't at fault
            error = Unavailable(str(error))
        self.pool.refuse(str(error))
        self.reason = str(error)
        return error

    def _wanted(self) -> list[Candidate]:
        """Those that may be better than the one at work, and that one itself."""
        worse = self._ranking.below(self.active) if self.pool.slots else []
        rejected = self._ranking.objections
        return [each for each in self._ranking.present if each not in worse and each.label not in rejected]

    def _hardware_may_come(self) -> bool:
        request = self._request
        wants_coral = request.variants.edgetpu is not None and (
            request.auto or "edgetpu" in request.settings.backends
        )
        missing = any(each.notable or not request.auto for each in self._ranking.absent)
        return wants_coral or missing or not self.pool.slots
