"""Getting the benchmark record of each of a model's candidates: from the cache, or else from a worker."""

import signal
from collections.abc import Sequence
from dataclasses import replace

from edgesight.backends.record import ModelRequest
from edgesight.inference.benchmark import (
    BenchmarkCache,
    BenchmarkRecord,
    Timing,
    TimingLimits,
    differences,
    drawn_pictures,
    size_difference,
    time_candidate,
)
from edgesight.inference.candidate import Candidate
from edgesight.inference.launcher import Launcher
from edgesight.inference.probing import backends_for, probe
from edgesight.models.model import Model
from edgesight.plumbing.isolation import WorkerFailed

FIRST_TIMING = TimingLimits()
SECOND_TIMING = TimingLimits(runs=50, seconds=0.8)  # long enough to outlast a burst of other work


class Benchmarker:
    """Times candidates and compares them with the CPU, once each. A failure opens that worker's breaker."""

    def __init__(self, request: ModelRequest, launcher: Launcher) -> None:
        self.records = BenchmarkCache(request)
        self._request, self._launcher = request, launcher
        self._cpu_timings: dict[str, Timing] = {}

    def record_of(self, candidate: Candidate) -> BenchmarkRecord | None:
        """A candidate's record, from the cache or a run. None if it fails; its breaker times the retry."""
        known = self.records.get(candidate)
        if known and known.seconds:
            return known
        if known and known.failure and self._is_unlikely(candidate):
            for spec in candidate.specs:
                self._launcher.breaker(spec).record_cached_failure(known.failure)
        if (timing := self._first_timing(candidate, candidate.resized)) is None:
            return None
        cpu = self.reference(candidate)
        expected = cpu and self._first_timing(cpu, candidate.resized)
        record = BenchmarkRecord.from_timing(
            timing, differences(candidate.model, expected, timing) if expected else []
        )
        if expected and (difference := size_difference(candidate.model, expected, timing)):
            record = replace(record, difference=difference)
        self.records.put(candidate, record)
        return record

    def time_again(self, candidate: Candidate) -> None:
        """Time a candidate once more, for longer, and keep its best. A record is cached for good."""
        known = self.records.get(candidate)
        if known and not known.timed_twice and (timing := self._time(candidate, SECOND_TIMING)):
            seconds, cpu_seconds = (
                min(known.seconds, *timing.times),
                min(known.cpu_seconds, *timing.cpu_times),
            )
            self.records.put(
                candidate, replace(known, seconds=seconds, cpu_seconds=cpu_seconds, timed_twice=True)
            )

    def reference(self, candidate: Candidate) -> Candidate | None:
        """What its outputs are compared with: the unchanged model on the CPU."""
        on_cpu = [each for each in backends_for(self._request) if each.on_cpu]
        if candidate.optimized:
            backends = [candidate.traits]
        elif candidate.is_accelerator:
            native = (each for each in on_cpu if each.is_native)
            backends = sorted(native, key=lambda each: each.name not in self._request.settings.backends)
        elif candidate.is_translated and not candidate.model.family.is_slow:
            backends = [each for each in on_cpu if each.name != candidate.backend]
        else:
            return None
        probed = (probe(backend, self._request) for backend in backends)
        return next(
            (cpu for cpu in probed if isinstance(cpu, Candidate) and not self._launcher.failure(cpu)), None
        )

    def _first_timing(self, candidate: Candidate, resized: Sequence[Model]) -> Timing | None:
        known = None if resized else self._cpu_timings.get(candidate.label)
        return known or self._time(candidate, FIRST_TIMING, resized)

    def _time(
        self, candidate: Candidate, limits: TimingLimits, resized: Sequence[Model] = ()
    ) -> Timing | None:
        for spec in self._launcher.due(candidate):
            try:
                warm = self._launcher.start(candidate, spec)
                pictures = drawn_pictures(candidate.model)
                with self._launcher.blaming_backend(candidate):
                    timing = time_candidate(
                        candidate, warm, pictures, limits, self._request.settings, resized
                    )
            except WorkerFailed as failure:
                by_chance = failure.timed_out or failure.killed_by in (signal.SIGKILL, signal.SIGTERM)
                will_last = self._is_unlikely(candidate) and not by_chance
                self._launcher.record_failed_start(candidate, spec, failure, unlikely=will_last)
                if will_last and not candidate.is_plain:  # wrongly ruling out the CPU would cost too much
                    self.records.put(candidate, BenchmarkRecord(failure=str(failure)))
            else:
                self._launcher.breaker(spec).record_start()
                if candidate.is_plain:
                    self._cpu_timings[candidate.label] = timing
                return timing
        return None

    def _is_unlikely(self, candidate: Candidate) -> bool:
        """Whether a failed timing is likely to fail again. A Coral, or a listed backend, is meant to work."""
        return self._request.auto and not candidate.traits.is_dedicated
