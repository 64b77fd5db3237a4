"""Starting a candidate's workers: how long to wait for one, and what a failure means for the next try."""

import logging
import time

from edgesight.backends.session import Launch
from edgesight.inference.candidate import Candidate, Need
from edgesight.inference.isolation import START_SECONDS, Errand, WorkerFailed
from edgesight.inference.setbacks import Setbacks
from edgesight.inference.trial import WarmWorker, warm_up

log = logging.getLogger(__name__)

DEADLINE = 10.0
SLOW_BACKEND_FACTOR = 10  # the deadline is at least this many times a worker's first inference
PATIENCE = 60.0  # for a start that nothing else could stand in for
NUMPY_PATIENCE = 1800.0
LEAST_PATIENCE = 2.0
PATIENCE_AFTER_HANG = 1.0
CORAL_PATIENCE = 10.0  # the least: libedgetpu sleeps 1 s before it opens a USB Coral, and takes 2 to 3 s
MOST_DOUBLINGS = 6


def deadline_for(need: Need, warm: WarmWorker) -> float:
    return need.settings.deadline or max(DEADLINE, SLOW_BACKEND_FACTOR * warm.first_seconds)


def full_patience(candidate: Candidate) -> float:
    return NUMPY_PATIENCE if candidate.backend == "numpy" else PATIENCE


class Starter:
    def __init__(self, need: Need) -> None:
        self._need = need
        self.setbacks = Setbacks()
        self.errand = Errand()
        self._took: dict[str, float] = {}  # by label: the seconds of its last start

    def due(self, candidate: Candidate) -> list[Launch]:
        return [launch for launch in candidate.launches if not self.setbacks.wait_left(launch)]

    def failure(self, candidate: Candidate) -> WorkerFailed | None:
        """Why none of its launches runs, if that is so."""
        failures = [self.setbacks.failure(launch) for launch in candidate.launches]
        return failures[0] if all(failures) else None

    def start(self, candidate: Candidate, launch: Launch) -> WarmWorker:
        """A start that takes many times as long as the last one has frozen, and callers are waiting."""
        began, patience, import_deadline = time.monotonic(), self._patience(candidate, launch), START_SECONDS
        if candidate.backend == "edgetpu":
            patience = max(patience, CORAL_PATIENCE)
        if took := self._took.pop(candidate.label, None):
            import_deadline = max(DEADLINE, SLOW_BACKEND_FACTOR * took)
            patience = min(patience, import_deadline)
        warm = warm_up(candidate, launch, patience, self.errand, import_deadline)
        self._took[candidate.label] = time.monotonic() - began
        return warm

    def note_failure(
        self, candidate: Candidate, launch: Launch, failure: WorkerFailed, *, unlikely: bool = False
    ) -> None:
        # A first failure is told in the line that says what runs instead, and a repeat is no news.
        earlier = self.setbacks.failure(launch)
        level = logging.WARNING if earlier and str(earlier) != str(failure) else logging.DEBUG
        log.log(level, "model %s: %s didn't start: %s", self._need.name, candidate.label, failure)
        self.setbacks.failed_to_start(launch, failure, unlikely=unlikely)

    def _patience(self, candidate: Candidate, launch: Launch) -> float:
        """Short at first, so that the next backend is soon at work; then longer, as NPUs compile slowly."""
        settings, record = self._need.settings, self.setbacks.get(launch)
        is_last = candidate.backend == settings.backends[-1]
        if candidate.on_cpu:
            first = full_patience(candidate)
        elif record and record.failure and record.failure.timed_out and not record.wait and not is_last:
            return PATIENCE_AFTER_HANG
        else:
            first = max(settings.deadline or (PATIENCE if is_last else DEADLINE), LEAST_PATIENCE)
        return float(first * 2 ** min(record.slow_starts if record else 0, MOST_DOUBLINGS))
