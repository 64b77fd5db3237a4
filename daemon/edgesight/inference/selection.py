"""Which backend a model uses and why: as listed, or for `auto`, the cheapest that agrees with the CPU."""

import functools
import signal
from dataclasses import dataclass, field, replace

from edgesight.cameras.frame import Picture
from edgesight.errors import EdgesightError, InputError, Unavailable
from edgesight.inference.benchmark import (
    BenchmarkCache,
    BenchmarkRecord,
    Trial,
    TrialLimits,
    differences,
    drawn_pictures,
    run_trial,
)
from edgesight.inference.candidate import (
    NATIVE_CPU_BACKENDS,
    PYTHON_RUNTIME_BACKENDS,
    Absent,
    Candidate,
    ModelRequest,
    rewritten_candidate,
)
from edgesight.inference.launcher import Starter, deadline_for
from edgesight.inference.probing import accelerator_names, missing_cpu_twin, probe_backend
from edgesight.isolation import WorkerFailed
from edgesight.models.model import SSD_OP
from edgesight.worker.backends import Placement

CLOSE_CALL = 2.0


FIRST_EFFORT = TrialLimits()
SECOND_EFFORT = TrialLimits(runs=50, seconds=0.8)  # long enough to outlast a burst of other work


@dataclass
class Ranking:
    usable: list[Candidate] = field(default_factory=list)  # best first
    present: list[Candidate] = field(default_factory=list)  # usable or not
    absent: list[Absent] = field(default_factory=list)
    objections: dict[str, str] = field(default_factory=dict)  # by label: why it isn't used
    doubts: dict[str, str] = field(default_factory=dict)  # by label: an objection that the list overrules

    def below(self, candidate: Candidate | None) -> list[Candidate]:
        return (
            self.usable[self.usable.index(candidate) + 1 :] if candidate and candidate in self.usable else []
        )


class Judge:
    def __init__(self, request: ModelRequest, starter: Starter) -> None:
        self._request = request
        self._starter = starter
        self._cpu_trials: dict[str, Trial] = {}
        self.records = BenchmarkCache(request)

    def record(self, candidate: Candidate) -> BenchmarkRecord | None:
        """None if it doesn't run. It is then tried again as its back-off allows."""
        known = self.records.get(candidate)
        if known and known.seconds:
            return known
        if known and known.failure and self._is_unlikely(candidate):
            self._recall_failure(candidate, known.failure)
        if not self._starter.due(candidate) or (trial := self._try(candidate)) is None:
            return None
        reference = self._reference_trial(candidate)
        found = differences(candidate.model, reference, trial) if reference else []
        self.records.put(candidate, record := BenchmarkRecord.from_trial(trial, found))
        return record

    def time_again(self, candidate: Candidate) -> None:
        """Once. Other work on the board can only add to a time, so the lower one stands."""
        known = self.records.get(candidate)
        if known and not known.timed_twice and (trial := self._try(candidate, SECOND_EFFORT)):
            seconds, cpu_seconds = min(known.seconds, *trial.times), min(known.cpu_seconds, *trial.cpu_times)
            self.records.put(
                candidate, replace(known, seconds=seconds, cpu_seconds=cpu_seconds, timed_twice=True)
            )

    def note_placement(self, candidate: Candidate, placement: Placement) -> BenchmarkRecord:
        """What a listed accelerator claims is learnt as it starts: it has no trial, as nothing is ranked."""
        known = self.records.get(candidate)
        record = replace(
            known or BenchmarkRecord(),
            failure=None,
            ops_claimed=placement.ops_claimed,
            emulated=placement.emulated,
        )
        self.records.put(candidate, record)
        return record

    def reference(self, candidate: Candidate) -> Candidate | None:
        """What its answers are held against: the unchanged model on the CPU, which itself needs none."""
        if not (candidate.is_accelerator or candidate.optimized):
            return None
        listed_first = sorted(
            NATIVE_CPU_BACKENDS, key=lambda name: name not in self._request.settings.backends
        )
        for backend in [candidate.backend] if candidate.optimized else listed_first:
            if isinstance(
                cpu := probe_backend(backend, self._request), Candidate
            ) and not self._starter.failure(cpu):
                return cpu
        return None

    @functools.cached_property
    def _pictures(self) -> list[Picture]:
        return drawn_pictures()

    def _reference_trial(self, candidate: Candidate) -> Trial | None:
        reference = self.reference(candidate)
        return (self._cpu_trials.get(reference.label) or self._try(reference)) if reference else None

    def _try(self, candidate: Candidate, trial_limits: TrialLimits = FIRST_EFFORT) -> Trial | None:
        for spec in self._starter.due(candidate):
            try:
                warm = self._starter.start(candidate, spec)
                trial = run_trial(
                    candidate, warm, self._pictures, trial_limits, deadline_for(self._request, warm)
                )
            except WorkerFailed as failure:
                will_last = self._will_last(candidate, failure)
                self._starter.note_failure(candidate, spec, failure, unlikely=will_last)
                if will_last and not candidate.is_plain:  # a wrong verdict on the CPU would cost too much
                    self.records.put(candidate, BenchmarkRecord(failure=str(failure)))
            else:
                self._starter.setbacks.started(spec)
                if candidate.is_plain:
                    self._cpu_trials[candidate.label] = trial
                return trial
        return None

    def _is_unlikely(self, candidate: Candidate) -> bool:
        """Whether a failed trial is likely to fail again. A Coral, or a listed backend, is meant to work."""
        return self._request.auto and candidate.backend != "edgetpu"

    def _will_last(self, candidate: Candidate, failure: WorkerFailed) -> bool:
        by_chance = failure.timed_out or failure.killed_by in (signal.SIGKILL, signal.SIGTERM)
        return self._is_unlikely(candidate) and not by_chance

    def _recall_failure(self, candidate: Candidate, cause: str) -> None:
        """What failed before the restart is tried again later, while something else is at work."""
        setbacks = self._starter.setbacks
        for spec in candidate.specs:
            if not setbacks.get(spec):
                setbacks.failed_to_start(spec, WorkerFailed(cause), unlikely=True).last_resort = True


class Ranker:
    def __init__(self, request: ModelRequest, starter: Starter, judge: Judge) -> None:
        self._request = request
        self._starter = starter
        self._judge = judge
        self._rewrites: dict[str, Candidate | None] = {}
        self.once_used: set[str] = set()  # backends that have been at work, and so are missed if they go

    def rank(self) -> Ranking:
        """Runs the trials that are missing and due. With none, it is cheap."""
        ranking = Ranking()
        if self._request.auto:
            self._rank_by_cost(ranking)
        else:
            self._rank_as_listed(ranking)
        return ranking

    def objects_to(self, candidate: Candidate, record: BenchmarkRecord) -> bool:
        return bool(self._objection(candidate, record)) and not self.insists_on(candidate)

    def insists_on(self, candidate: Candidate) -> bool:
        """A list overrules an objection when it names nothing further, or a twin that the user supplied."""
        named = candidate.backend in ("edgetpu", self._request.settings.backends[-1])
        return named and not self._request.auto and not candidate.optimized

    def _rank_as_listed(self, ranking: Ranking) -> None:
        listed = self._gather(list(self._request.settings.backends), ranking)
        native = next((each for each in listed if each.backend in NATIVE_CPU_BACKENDS), None)
        for candidate in listed:
            if candidate is native:
                ranking.usable += self._faster_rewrite(native, ranking)
            record = self._judge.records.get(candidate)
            if record is None or record.failure or self._accepts(candidate, record, ranking):
                ranking.usable.append(candidate)

    def _rank_by_cost(self, ranking: Ranking) -> None:
        runtimes = self._gather(list(PYTHON_RUNTIME_BACKENDS), ranking)
        tried = [each for each in runtimes if self._passes(each, ranking)]
        failures = [self._starter.failure(each) for each in runtimes]
        no_runtime_works = all(failure and not failure.bad_input for failure in failures)
        fallbacks = self._gather(["capi", "numpy"], ranking) if no_runtime_works else []
        if native := next((each for each in tried + fallbacks if each.backend in NATIVE_CPU_BACKENDS), None):
            tried += self._faster_rewrite(native, ranking)
        accelerators = self._gather(accelerator_names(self._request.config), ranking)
        tried += [each for each in accelerators if self._passes(each, ranking)]
        ranking.usable = self._cheapest_first(tried) + fallbacks

    def _gather(self, backends: list[str], ranking: Ranking) -> list[Candidate]:
        probed = [probe_backend(backend, self._request) for backend in backends]
        candidates = [each for each in probed if isinstance(each, Candidate)]
        absent = [each for each in probed if isinstance(each, Absent)]
        ranking.absent += [
            replace(each, notable=each.notable or each.backend in self.once_used) for each in absent
        ]
        ranking.present += candidates
        return candidates

    def _faster_rewrite(self, original: Candidate, ranking: Ranking) -> list[Candidate]:
        if not self._request.settings.optimize:
            return []
        if original.backend not in self._rewrites:
            self._rewrites[original.backend] = rewritten_candidate(original, self._starter.scope)
        rewritten = self._rewrites[original.backend]
        if rewritten is None or self._judge.record(original) is None:
            return []
        ranking.present.append(rewritten)
        if not self._passes(rewritten, ranking):
            return []
        if self._cheapest_first([original, rewritten])[0] is original:
            ranking.objections[rewritten.label] = "it is no faster"
            return []
        return [rewritten]

    def _passes(self, candidate: Candidate, ranking: Ranking) -> bool:
        record = self._judge.record(candidate)
        return record is not None and self._accepts(candidate, record, ranking)

    def _accepts(self, candidate: Candidate, record: BenchmarkRecord, ranking: Ranking) -> bool:
        if objection := self._objection(candidate, record):
            (ranking.doubts if self.insists_on(candidate) else ranking.objections)[candidate.label] = (
                objection
            )
        return not self.objects_to(candidate, record)

    def _objection(self, candidate: Candidate, record: BenchmarkRecord) -> str | None:
        return record.objection(candidate, listed=not self._request.auto)

    def _cheapest_first(self, candidates: list[Candidate]) -> list[Candidate]:
        """A verdict lasts, so a CPU that loses narrowly is timed again: the board may have been busy."""
        for candidate in sorted(candidates, key=self._cost)[1:]:
            if candidate.on_cpu and self._cost(candidate) < CLOSE_CALL * min(map(self._cost, candidates)):
                self._judge.time_again(candidate)
        return sorted(candidates, key=self._cost)

    def _cost(self, candidate: Candidate) -> float:
        record = self._judge.records.get(candidate)
        assert record is not None
        return record.cost(candidate)


def problems(
    request: ModelRequest, ranking: Ranking, starter: Starter, chosen: Candidate | None = None
) -> dict[str, str]:
    """By label, whatever a user would expect to work and doesn't. What ranks below `chosen` isn't retried."""
    in_reserve = ranking.below(chosen)
    found = {each.backend: each.reason for each in ranking.absent if each.notable or not request.auto}
    for candidate in ranking.present:
        failures = [starter.setbacks.failure(spec) for spec in candidate.specs]
        if candidate not in in_reserve and (failed := [failure for failure in failures if failure]):
            share = "" if all(failures) else f"{len(failed)} of its {len(failures)} workers failed: "
            found[candidate.label] = f"{share}{failed[0]}"
    return found | ranking.objections


def is_worrying(request: ModelRequest, chosen: Candidate, ranking: Ranking, starter: Starter) -> bool:
    """Whether something that the user chose or plugged in is out of use. What `auto` merely tried isn't."""
    wanted = {"edgetpu", *request.settings.backends, *request.config.plugins}
    return bool(ranking.doubts or wanted & problems(request, ranking, starter, chosen).keys())


def why_chosen(
    request: ModelRequest, chosen: Candidate, ranking: Ranking, starter: Starter, records: BenchmarkCache
) -> str:
    found = problems(request, ranking, starter, chosen)
    working = [each for each in ranking.usable if each == chosen or each.label not in found]
    timed = [(each.label, records.get(each)) for each in working]
    times = [
        f"{label} {record.seconds * 1000:.1f} ms" for label, record in timed if record and record.seconds
    ]
    if request.auto and not records.get(chosen):
        lead = "no Python runtime works here"
    elif request.auto:
        lead = f"the best measured ({', '.join(times)})"
    else:
        lead = "the first in its list that works" if found else "as listed"
    if doubt := ranking.doubts.get(chosen.label):
        lead += f", though {doubt}"
    return "; ".join([lead, *_grouped(found)])


def why_none(request: ModelRequest, ranking: Ranking, starter: Starter) -> EdgesightError:
    """An InputError if the model is at fault, so that no wait can help."""
    path = request.variants.primary.path
    if request.variants.cpu is None and not (
        request.auto or {"edgetpu", "remote"} & set(request.settings.backends)
    ):
        return InputError(missing_cpu_twin(request))
    on_cpu = [starter.failure(each) for each in ranking.present if each.is_plain]
    if (
        on_cpu
        and all(each and each.bad_input for each in on_cpu)
        and not _plugin_may_help(request, ranking, starter)
    ):
        return InputError(f"{path}: the runtime can't run this model: {on_cpu[-1]}")
    found = problems(request, ranking, starter)
    if request.variants.cpu is None and request.auto:
        found |= {each.backend: each.reason for each in ranking.absent if each.backend == "edgetpu"}
        found["the CPU"] = missing_cpu_twin(request)
    return Unavailable(f"no backend can run {path.name}: {'; '.join(_grouped(found))}")


def _plugin_may_help(request: ModelRequest, ranking: Ranking, starter: Starter) -> bool:
    """A model that was converted for an NPU has an op that only its plugin knows, once its device is up."""
    plugins = [each for each in ranking.present if each.backend in request.config.plugins]
    waiting = any("custom op" not in str(starter.failure(each)) for each in plugins)
    return waiting and bool(request.variants.primary.custom_ops - {SSD_OP})


def _grouped(found: dict[str, str]) -> list[str]:
    labels: dict[str, list[str]] = {}
    for label, cause in found.items():
        labels.setdefault(cause, []).append(label)
    return [f"{', '.join(names)}: {cause}" for cause, names in labels.items()]
