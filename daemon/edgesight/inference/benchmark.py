"""Every backend on this board, timed afresh on one model and held against the CPU's answers."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from edgesight.cameras.frame import Picture
from edgesight.inference.agreement import holds_something
from edgesight.inference.candidate import CPU_BACKENDS, NATIVE_CPU_BACKENDS, Absent, Candidate, Need, label_of
from edgesight.inference.isolation import Errand, WorkerFailed
from edgesight.inference.offers import accelerator_names, offer
from edgesight.inference.rewriting import rewritten_candidate
from edgesight.inference.starter import deadline_for, full_patience
from edgesight.inference.trial import Effort, Trial, differences, run_trial, warm_up
from edgesight.inference.verdicts import Verdict


@dataclass(frozen=True, kw_only=True)
class Measurement:
    backend: str
    optimized: bool = False
    usable: bool = False  # it ran
    problem: str | None = None  # why it didn't, or why `auto` would pass it over
    runtime: str | None = None
    device: str | None = None
    latency_ms: float | None = None  # the median
    cpu_ms: float | None = None
    cost: float | None = None  # what `auto` ranks by
    runs: int = 0
    ops_claimed: int | None = None
    ops_total: int | None = None
    agrees: bool | None = None  # None: there is no CPU to hold it against

    @property
    def label(self) -> str:
        return label_of(self.backend, self.optimized)


class Benchmark:
    """The first CPU backend that works is the reference for the rest."""

    def __init__(self, need: Need, pictures: Sequence[Picture], effort: Effort) -> None:
        self._need = need
        self._pictures = pictures
        self._effort = effort
        self._reference: Trial | None = None

    @property
    def pictures_tell(self) -> bool:
        """Whether the CPU was sure of anything. If not, agreement proves little."""
        return self._reference is not None and any(map(holds_something, self._reference.findings))

    def run(self, backends: Sequence[str] = ()) -> Iterator[Measurement]:
        everything = [*CPU_BACKENDS, *accelerator_names(self._need.config)]
        for backend in [*everything, *(name for name in backends if name == "remote")]:
            is_reference = self._reference is None and backend in NATIVE_CPU_BACKENDS
            if is_reference or not backends or backend in backends:
                yield from self._measure_backend(backend, with_rewrite=is_reference)

    def _measure_backend(self, backend: str, *, with_rewrite: bool) -> Iterator[Measurement]:
        offered = offer(backend, self._need)
        if isinstance(offered, Absent):
            yield Measurement(backend=backend, problem=offered.reason)
            return
        for launch in offered.launches:
            yield self._measure(replace(offered, launches=(launch,)))
        may_rewrite = with_rewrite and self._reference and self._need.settings.optimize
        if may_rewrite and (rewritten := rewritten_candidate(offered, Errand())):
            yield self._measure(rewritten)

    def _measure(self, candidate: Candidate) -> Measurement:
        named = Measurement(backend=candidate.backend, optimized=candidate.optimized)
        patience = full_patience(candidate)
        if not candidate.on_cpu:
            patience = self._need.settings.deadline or patience
        try:
            warm = warm_up(candidate, candidate.launches[0], patience, Errand())
            trial = run_trial(candidate, warm, self._pictures, self._effort, deadline_for(self._need, warm))
        except WorkerFailed as failure:
            return replace(named, problem=str(failure))
        if self._reference is None and candidate.is_plain:
            self._reference = trial
        found = differences(candidate.model, self._reference, trial) if self._reference else []
        verdict = Verdict.from_trial(trial, found)
        return replace(
            named,
            usable=True,
            problem=verdict.objection(candidate),
            runtime=trial.placement.runtime,
            device=trial.placement.device,
            latency_ms=statistics.median(trial.times) * 1000,
            cpu_ms=statistics.median(trial.cpu_times) * 1000,
            cost=verdict.cost(candidate) * 1000,
            runs=len(trial.times),
            ops_claimed=trial.placement.ops_claimed,
            ops_total=trial.placement.ops_total,
            agrees=verdict.difference is None if self._reference else None,
        )
