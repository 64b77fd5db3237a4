"""Running the first real frames on the CPU too: two backends that agree on drawn shapes prove little."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from edgesight.cameras.frame import Picture
from edgesight.inference.agreement import Comparison, compare, holds_something, raw_findings
from edgesight.inference.benchmark import BenchmarkCache, BenchmarkRecord
from edgesight.inference.candidate import Candidate
from edgesight.inference.launcher import START_TIMEOUT, warm_up
from edgesight.inference.pool import Reply, WorkerProcess
from edgesight.inference.sizes import preprocess_like
from edgesight.models.model import Model
from edgesight.plumbing.isolation import Cancelled, CancelScope, WorkerFailed
from edgesight.values.geometry import Box
from edgesight.values.results import Finding

log = logging.getLogger(__name__)


FRAMES_TO_TRUST = 5
FRAMES_TO_REJECT = 3
FIRST_FRAMES = 8  # of a backend's first run: checked whatever they hold
IDLE_SECONDS = 5.0  # the CPU worker goes after this long without work, to free its memory


class Inference(NamedTuple):
    """One picture's outputs, with all that it takes to decode them."""

    backend: str
    model: Model
    reply: Reply
    window: Box

    def raw_findings(self) -> tuple[Finding, ...]:
        """The findings that are compared between backends."""
        return raw_findings(self.model, self.reply.outputs, self.window)


def is_settled(record: BenchmarkRecord) -> bool:
    """Whether enough real frames have been compared to trust or reject the backend."""
    return record.agreed_frames >= FRAMES_TO_TRUST or record.difference is not None


class ShadowChecker:
    """Repeats a backend's first frames on the CPU. With `use_cpu`, it corrects any that differ.

    No caller waits for the CPU worker to start, nor for another's check unless the backend is in doubt.
    """

    def __init__(
        self,
        candidate: Candidate,
        reference: Candidate,
        records: BenchmarkCache,
        *,
        use_cpu: bool,
        on_rejected: Callable[[], None],
    ) -> None:
        self._candidate = candidate
        self._reference = reference
        self._records = records
        self._record = records.get(candidate) or BenchmarkRecord()
        self._use_cpu = use_cpu
        self._on_rejected = on_rejected
        self._lock = threading.Lock()
        self._scope = CancelScope()
        self._first_frames = 0 if self._record.spot_checked else FIRST_FRAMES
        self._frames = 0
        self._used_at = 0.0
        self._is_starting = False
        self._is_owed = False  # a spot check fell due while the CPU worker was away
        self.worker: WorkerProcess | None = None
        self.finished = False

    def start_worker(self) -> None:
        """Start the CPU worker and wait for it. Otherwise it starts in the background when it is needed."""
        reference = self._reference
        try:
            worker = warm_up(reference, reference.specs[0], START_TIMEOUT, self._scope).worker
        except (WorkerFailed, Cancelled) as error:
            log.debug("no check against the CPU until the next start: %s", error)
            worker = None
        with self._lock:
            self.worker, self._used_at, self._is_starting = worker, time.monotonic(), False
            if self.finished or not worker:
                self._finish()

    def check(self, picture: Picture, inference: Inference) -> Inference | None:
        """The inference to use. None: the backend was rejected meanwhile, so run the picture again."""
        if self.finished or not self._lock.acquire(blocking=self._is_in_doubt):
            return self._unchecked(inference)
        try:
            return self._unchecked(inference) if self.finished else self._check(picture, inference)
        finally:
            self._lock.release()

    def release_if_idle(self) -> None:
        """Close the CPU worker if it has had no work lately."""
        is_idle = time.monotonic() - self._used_at > IDLE_SECONDS and not self._is_in_doubt
        if is_idle and self._lock.acquire(blocking=False):
            try:
                self._close_worker()
            finally:
                self._lock.release()

    def close(self) -> None:
        """Stop checking, and end its worker."""
        self._scope.cancel()
        with self._lock:
            self._finish()

    @property
    def _is_in_doubt(self) -> bool:
        return self._record.disagreed_frames > 0

    def _check(self, picture: Picture, inference: Inference) -> Inference | None:
        findings = inference.raw_findings()
        self._frames += 1
        self._is_owed |= self._is_spot_check()
        if not (holds_something(findings) or self._is_in_doubt or self._is_owed):
            return inference
        if self.worker is None:
            if not self._is_starting:
                self._is_starting = True
                threading.Thread(target=self.start_worker, name="checker", daemon=True).start()
            return self._unchecked(inference)
        self._is_owed = False
        try:
            expected = self._ask_cpu(self.worker, picture, inference.model)
        except (WorkerFailed, Cancelled) as error:
            log.debug("no check against the CPU until the next start: %s", error)
            self._finish()
            return self._unchecked(inference)
        comparison = compare(self._candidate.model.task, expected.raw_findings(), findings)
        if not is_settled(self._record):
            self._count(comparison)
        return expected if comparison.difference and self._use_cpu else inference

    def _unchecked(self, inference: Inference) -> Inference | None:
        return None if self._record.difference and self._use_cpu else inference

    def _is_spot_check(self) -> bool:
        """Whether to check this frame even if it is empty, since a broken backend may find nothing at all."""
        return self._frames <= self._first_frames or math.sqrt(self._frames) % FIRST_FRAMES == 0

    def _ask_cpu(self, worker: WorkerProcess, picture: Picture, checked: Model) -> Inference:
        reference = self._reference
        tensors, window, _, _ = preprocess_like(reference.model, checked, picture)
        reply = worker.invoke(tensors, START_TIMEOUT)
        self._used_at = time.monotonic()
        return Inference(reference.backend, reference.model, reply, window)

    def _count(self, comparison: Comparison) -> None:
        self._record = record = _after(self._record, comparison)
        self._records.put(self._candidate, record)
        if comparison.difference:
            level = logging.DEBUG if self._candidate.optimized else logging.WARNING
            log.log(level, "%s disagrees with the CPU: %s", self._candidate.label, comparison.difference)
        if record.difference:
            self._on_rejected()
        # After a rejection, the CPU's outputs are used until the next backend is up.
        if is_settled(record) and not (record.difference and self._use_cpu):
            self._finish()

    def _finish(self) -> None:
        self.finished = True
        self._close_worker()

    def _close_worker(self) -> None:
        if worker := self.worker:
            self.worker = None
            self._scope.release(worker.child)
            worker.close()


def _after(record: BenchmarkRecord, comparison: Comparison) -> BenchmarkRecord:
    if comparison.difference is None:
        agreed = record.agreed_frames + comparison.is_conclusive
        return replace(record, spot_checked=True, agreed_frames=agreed)
    count = record.disagreed_frames + 1
    difference = f"on real frames, {comparison.difference}" if count >= FRAMES_TO_REJECT else None
    return replace(record, disagreed_frames=count, difference=difference)
