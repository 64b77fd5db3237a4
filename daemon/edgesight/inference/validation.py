"""Running the first real frames on the CPU too: two backends that agree on drawn shapes prove little."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from edgesight.cameras.frame import Picture
from edgesight.geometry import Box
from edgesight.inference.agreement import Comparison, compare, holds_something, raw_findings
from edgesight.inference.benchmark import Verdict, Verdicts
from edgesight.inference.candidate import Candidate
from edgesight.inference.launcher import PATIENCE, warm_up
from edgesight.inference.pool import Answer, WorkerProcess
from edgesight.isolation import Cancelled, Errand, WorkerFailed
from edgesight.models.preprocess import make_input
from edgesight.results import Finding

log = logging.getLogger(__name__)


FRAMES_TO_TRUST = 5
FRAMES_TO_REJECT = 3
FIRST_FRAMES = 8  # of a backend's first run: checked whatever they hold
IDLE_SECONDS = 5.0  # the CPU worker goes after this long without work, to free its memory


@dataclass(frozen=True)
class Inference:
    """One picture's outputs, with all that it takes to decode them."""

    candidate: Candidate
    answer: Answer
    window: Box

    def raw_findings(self) -> tuple[Finding, ...]:
        return raw_findings(self.candidate.model, self.answer.outputs, self.window)


def is_settled(verdict: Verdict) -> bool:
    return verdict.agreed_frames >= FRAMES_TO_TRUST or verdict.difference is not None


class Audit:
    """With `stands_in`, the CPU's answer takes the place of one that disagrees."""

    def __init__(
        self,
        candidate: Candidate,
        reference: Candidate,
        verdicts: Verdicts,
        *,
        stands_in: bool,
        on_rejected: Callable[[], None],
    ) -> None:
        self._candidate = candidate
        self._reference = reference
        self._verdicts = verdicts
        self._verdict = verdicts.get(candidate) or Verdict()
        self._stands_in = stands_in
        self._on_rejected = on_rejected
        self._lock = threading.Lock()
        self._errand = Errand()
        self._first_frames = 0 if self._verdict.spot_checked else FIRST_FRAMES
        self._frames = 0
        self._used_at = 0.0
        self.worker: WorkerProcess | None = None
        self.finished = False

    def check(self, picture: Picture, inference: Inference) -> Inference | None:
        """None if the backend was rejected while it worked on this picture, and the CPU has left."""
        with self._lock:
            if self.finished:
                return self._unchecked(inference)
            self._frames += 1
            findings = inference.raw_findings()
            if not (holds_something(findings) or self._verdict.disagreed_frames or self._is_spot_check()):
                return inference
            try:
                expected = self._ask_cpu(picture)
            except (WorkerFailed, Cancelled) as error:
                log.debug("no check against the CPU until the next start: %s", error)
                self._finish()
                return self._unchecked(inference)
            comparison = compare(self._candidate.model.task, expected.raw_findings(), findings)
            if not is_settled(self._verdict):
                self._count(comparison)
            return expected if comparison.difference and self._stands_in else inference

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

    def _unchecked(self, inference: Inference) -> Inference | None:
        return None if self._verdict.difference and self._stands_in else inference

    def _is_spot_check(self) -> bool:
        """A blind backend sees nothing anywhere, so empty answers are checked too, ever more rarely."""
        return self._frames <= self._first_frames or math.sqrt(self._frames) % FIRST_FRAMES == 0

    def _ask_cpu(self, picture: Picture) -> Inference:
        reference = self._reference
        if self.worker is None:
            self.worker = warm_up(reference, reference.launches[0], PATIENCE, self._errand).worker
        tensor, window = make_input(reference.model, picture)
        answer = self.worker.invoke([tensor], PATIENCE)
        self._used_at = time.monotonic()
        return Inference(reference, answer, window)

    def _count(self, comparison: Comparison) -> None:
        self._verdict = verdict = _after(self._verdict, comparison)
        self._verdicts.put(self._candidate, verdict)
        if comparison.difference:
            level = logging.DEBUG if self._candidate.optimized else logging.WARNING
            log.log(level, "%s disagrees with the CPU: %s", self._candidate.label, comparison.difference)
        if verdict.difference:
            self._on_rejected()
        # After a rejection, a CPU that stands in does so until the next backend is up.
        if is_settled(verdict) and not (verdict.difference and self._stands_in):
            self._finish()

    def _finish(self) -> None:
        self.finished = True
        self._dismiss_worker()

    def _dismiss_worker(self) -> None:
        if worker := self.worker:
            self.worker = None
            self._errand.release(worker.child)
            worker.close()


def _after(verdict: Verdict, comparison: Comparison) -> Verdict:
    if comparison.difference is None:
        return replace(verdict, spot_checked=True, agreed_frames=verdict.agreed_frames + comparison.telling)
    count = verdict.disagreed_frames + 1
    difference = f"on real frames, {comparison.difference}" if count >= FRAMES_TO_REJECT else None
    return replace(verdict, disagreed_frames=count, difference=difference)
