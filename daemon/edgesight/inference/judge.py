"""Verdicts on candidates: from the cache, or else from a trial beside the CPU."""

import functools
import signal

from edgesight.cameras.frame import Picture
from edgesight.inference.candidate import NATIVE_CPU_BACKENDS, Candidate, Need
from edgesight.inference.isolation import WorkerFailed
from edgesight.inference.offers import offer
from edgesight.inference.starter import Starter, deadline_for
from edgesight.inference.trial import Effort, Trial, differences, drawn_pictures, run_trial
from edgesight.inference.verdicts import Verdict, Verdicts


class Judge:
    def __init__(self, need: Need, starter: Starter) -> None:
        self._need = need
        self._starter = starter
        self._cpu_trials: dict[str, Trial] = {}
        self.verdicts = Verdicts(need)

    def verdict(self, candidate: Candidate) -> Verdict | None:
        """None if it doesn't run. It is then tried again as its back-off allows."""
        known = self.verdicts.get(candidate)
        if known and known.failure is None:
            return known
        if known and known.failure and self._is_unlikely(candidate):
            self._recall_failure(candidate, known.failure)
        if not self._starter.due(candidate):
            return None
        reference = self._reference_trial(candidate)
        if (trial := self._try(candidate)) is None:
            return None
        found = differences(candidate.model, reference, trial) if reference else []
        verdict = Verdict(
            seconds=trial.seconds,
            cpu_seconds=trial.cpu_seconds,
            ops_claimed=trial.placement.ops_claimed,
            emulated=trial.placement.emulated,
            difference=found[0] if 2 * len(found) > len(trial.findings) else None,
        )
        self.verdicts.put(candidate, verdict)
        return verdict

    def reference(self, candidate: Candidate) -> Candidate | None:
        """What its answers are held against: the unchanged model on the CPU, which itself needs none."""
        if candidate.backend == "remote" or (candidate.on_cpu and not candidate.optimized):
            return None
        for backend in [candidate.backend] if candidate.optimized else NATIVE_CPU_BACKENDS:
            if isinstance(cpu := offer(backend, self._need), Candidate) and self.verdict(cpu):
                return cpu
        return None

    @functools.cached_property
    def _pictures(self) -> list[Picture]:
        return drawn_pictures()

    def _reference_trial(self, candidate: Candidate) -> Trial | None:
        reference = self.reference(candidate)
        return reference and (self._cpu_trials.get(reference.label) or self._try(reference))

    def _try(self, candidate: Candidate) -> Trial | None:
        for launch in self._starter.due(candidate):
            try:
                warm = self._starter.start(candidate, launch)
                trial = run_trial(candidate, warm, self._pictures, Effort(), deadline_for(self._need, warm))
            except WorkerFailed as failure:
                self._starter.note_failure(
                    candidate, launch, failure, unlikely=self._will_last(candidate, failure)
                )
                if self._will_last(candidate, failure):
                    self.verdicts.put(candidate, Verdict(failure=str(failure)))
            else:
                self._starter.setbacks.started(launch)
                if candidate.on_cpu:
                    self._cpu_trials[candidate.label] = trial
                return trial
        return None

    def _is_unlikely(self, candidate: Candidate) -> bool:
        """Whether a failed trial is likely to fail again. A Coral, or a listed backend, is meant to work."""
        return self._need.auto and candidate.backend != "edgetpu"

    def _will_last(self, candidate: Candidate, failure: WorkerFailed) -> bool:
        by_chance = failure.timed_out or failure.killed_by in (signal.SIGKILL, signal.SIGTERM)
        bad_model = candidate.on_cpu and failure.bad_input and not candidate.optimized
        return self._is_unlikely(candidate) and not by_chance and not bad_model

    def _recall_failure(self, candidate: Candidate, cause: str) -> None:
        """What failed before the restart is tried again later, while something else is at work."""
        setbacks = self._starter.setbacks
        for launch in candidate.launches:
            if not setbacks.get(launch):
                setbacks.failed_to_start(launch, WorkerFailed(cause), unlikely=True).last_resort = True
