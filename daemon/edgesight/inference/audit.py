"""Running the first real frames on the CPU too: two backends that agree on drawn shapes prove little."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from edgesight.cameras.frame import Picture
from edgesight.geometry import Box
from edgesight.inference.agreement import compare, holds_something, raw_findings
from edgesight.inference.candidate import Candidate
from edgesight.inference.isolation import Cancelled, Errand, WorkerFailed
from edgesight.inference.starter import PATIENCE
from edgesight.inference.trial import make_input, warm_up
from edgesight.inference.verdicts import Verdict, Verdicts
from edgesight.inference.worker_process import Answer, WorkerProcess
from edgesight.results import Finding

log = logging.getLogger(__name__)

FRAMES_TO_TRUST = 5
FRAMES_TO_REJECT = 3
FIRST_FRAMES = 8  # checked whatever they hold
IDLE_SECONDS = 15.0  # the CPU worker goes after this long without work, to free its memory


@dataclass(frozen=True)
class Inference:
    """One picture's outputs, with all that it takes to decode them."""

    candidate: Candidate
    answer: Answer
    window: Box

    def raw_findings(self) -> tuple[Finding, ...]:
        return raw_findings(self.candidate.model, self.answer.outputs, self.window)


class Audit:
    def __init__(
        self, verdict: Verdict, reference: Candidate, verdicts: Verdicts, on_rejected: Callable[[], None]
    ) -> None:
        self._verdict = verdict
        self._reference = reference
        self._verdicts = verdicts
        self._on_rejected = on_rejected
        self._lock = threading.Lock()
        self._errand = Errand()
        self._frames = self._disagreements = 0
        self._used_at = 0.0
        self.worker: WorkerProcess | None = None
        self.finished = False

    def check(self, picture: Picture, inference: Inference) -> Inference:
        """The inference itself, or the CPU's in its place where the two disagree."""
        with self._lock:
            if self.finished:
                return inference
            self._frames += 1
            findings = inference.raw_findings()
            if not (holds_something(findings) or self._disagreements or self._is_spot_check()):
                return inference
            try:
                expected = self._ask_cpu(picture)
            except (WorkerFailed, Cancelled) as error:
                log.debug("no check against the CPU until the next start: %s", error)
                self._finish()
                return inference
            comparison = compare(inference.candidate.model.task, expected.raw_findings(), findings)
            if comparison.telling:
                self._count(inference.candidate, comparison.difference)
            return expected if comparison.difference else inference

    def rest(self) -> None:
        if time.monotonic() - self._used_at > IDLE_SECONDS and self._lock.acquire(blocking=False):
            try:
                self._dismiss_worker()
            finally:
                self._lock.release()

    def close(self) -> None:
        self._errand.cancel()
        with self._lock:
            self._finish()

    def _is_spot_check(self) -> bool:
        """A blind backend sees nothing anywhere, so empty answers are checked too, ever more rarely."""
        return self._frames <= FIRST_FRAMES or math.isqrt(self._frames) ** 2 == self._frames

    def _ask_cpu(self, picture: Picture) -> Inference:
        reference = self._reference
        if self.worker is None:
            self.worker = warm_up(reference, reference.launches[0], PATIENCE, self._errand).worker
        tensor, window = make_input(reference.model, picture)
        answer = self.worker.invoke([tensor], PATIENCE)
        self._used_at = time.monotonic()
        return Inference(reference, answer, window)

    def _count(self, candidate: Candidate, difference: str | None) -> None:
        if self._verdict.difference:
            return  # the CPU stands in until the next backend is up
        if difference is None:
            self._verdict = replace(self._verdict, agreed_frames=self._verdict.agreed_frames + 1)
        else:
            self._disagreements += 1
            if self._disagreements >= FRAMES_TO_REJECT:
                self._verdict = replace(self._verdict, difference=f"on real frames, {difference}")
        self._verdicts.put(candidate, self._verdict)
        if self._verdict.difference:
            self._on_rejected()
        elif self._verdict.agreed_frames >= FRAMES_TO_TRUST:
            self._finish()

    def _finish(self) -> None:
        self.finished = True
        self._dismiss_worker()

    def _dismiss_worker(self) -> None:
        if worker := self.worker:
            self.worker = None
            self._errand.release(worker.child)
            worker.close()
