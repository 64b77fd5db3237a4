"""Verdicts on candidates: from the cache, or else from a trial beside the CPU."""

import functools
import signal
from dataclasses import replace

from edgesight.backends.session import Placement
from edgesight.cameras.frame import Picture
from edgesight.inference.candidate import NATIVE_CPU_BACKENDS, Candidate, Need
from edgesight.inference.isolation import WorkerFailed
from edgesight.inference.offers import offer
from edgesight.inference.starter import Starter, deadline_for
from edgesight.inference.trial import Effort, Trial, differences, drawn_pictures, run_trial
from edgesight.inference.verdicts import Verdict, Verdicts

FIRST_EFFORT = Effort()
SECOND_EFFORT = Effort(runs=50, seconds=0.8)  # long enough to outlast a burst of other work


class Judge:
    def __init__(self, need: Need, starter: Starter) -> None:
        self._need = need
        self._starter = starter
        self._cpu_trials: dict[str, Trial] = {}
        self.verdicts = Verdicts(need)

    def verdict(self, candidate: Candidate) -> Verdict | None:
        """None if it doesn't run. It is then tried again as its back-off allows."""
        known = self.verdicts.get(candidate)
        if known and known.seconds:
            return known
        if known and known.failure and self._is_unlikely(candidate):
            self._recall_failure(candidate, known.failure)
        if not self._starter.due(candidate) or (trial := self._try(candidate)) is None:
            return None
        reference = self._reference_trial(candidate)
        found = differences(candidate.model, reference, trial) if reference else []
        self.verdicts.put(candidate, verdict := Verdict.from_trial(trial, found))
        return verdict

    def time_again(self, candidate: Candidate) -> None:
        """Once. Other work on the board can only add to a time, so the lower one stands."""
        known = self.verdicts.get(candidate)
        if known and not known.timed_twice and (trial := self._try(candidate, SECOND_EFFORT)):
            seconds, cpu_seconds = min(known.seconds, *trial.times), min(known.cpu_seconds, *trial.cpu_times)
            self.verdicts.put(
                candidate, replace(known, seconds=seconds, cpu_seconds=cpu_seconds, timed_twice=True)
            )

    def note_placement(self, candidate: Candidate, placement: Placement) -> Verdict:
        """What a listed accelerator claims is learnt as it starts: it has no trial, as nothing is ranked."""
        known = self.verdicts.get(candidate)
        verdict = replace(
            known or Verdict(), failure=None, ops_claimed=placement.ops_claimed, emulated=placement.emulated
        )
        self.verdicts.put(candidate, verdict)
        return verdict

    def reference(self, candidate: Candidate) -> Candidate | None:
        """What its answers are held against: the unchanged model on the CPU, which itself needs none."""
        if not (candidate.is_accelerator or candidate.optimized):
            return None
        listed_first = sorted(NATIVE_CPU_BACKENDS, key=lambda name: name not in self._need.settings.backends)
        for backend in [candidate.backend] if candidate.optimized else listed_first:
            if isinstance(cpu := offer(backend, self._need), Candidate) and not self._starter.failure(cpu):
                return cpu
        return None

    @functools.cached_property
    def _pictures(self) -> list[Picture]:
        return drawn_pictures()

    def _reference_trial(self, candidate: Candidate) -> Trial | None:
        reference = self.reference(candidate)
        return (self._cpu_trials.get(reference.label) or self._try(reference)) if reference else None

    def _try(self, candidate: Candidate, effort: Effort = FIRST_EFFORT) -> Trial | None:
        for launch in self._starter.due(candidate):
            try:
                warm = self._starter.start(candidate, launch)
                trial = run_trial(candidate, warm, self._pictures, effort, deadline_for(self._need, warm))
            except WorkerFailed as failure:
                will_last = self._will_last(candidate, failure)
                self._starter.note_failure(candidate, launch, failure, unlikely=will_last)
                if will_last and not candidate.is_plain:  # a wrong verdict on the CPU would cost too much
                    self.verdicts.put(candidate, Verdict(failure=str(failure)))
            else:
                self._starter.setbacks.started(launch)
                if candidate.is_plain:
                    self._cpu_trials[candidate.label] = trial
                return trial
        return None

    def _is_unlikely(self, candidate: Candidate) -> bool:
        """Whether a failed trial is likely to fail again. A Coral, or a listed backend, is meant to work."""
        return self._need.auto and candidate.backend != "edgetpu"

    def _will_last(self, candidate: Candidate, failure: WorkerFailed) -> bool:
        by_chance = failure.timed_out or failure.killed_by in (signal.SIGKILL, signal.SIGTERM)
        return self._is_unlikely(candidate) and not by_chance

    def _recall_failure(self, candidate: Candidate, cause: str) -> None:
        """What failed before the restart is tried again later, while something else is at work."""
        setbacks = self._starter.setbacks
        for launch in candidate.launches:
            if not setbacks.get(launch):
                setbacks.failed_to_start(launch, WorkerFailed(cause), unlikely=True).last_resort = True
