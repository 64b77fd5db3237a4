"""Which backend a model uses and why: as listed, or for `auto`, the cheapest that agrees with the CPU."""

import signal
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from edgesight.errors import EdgesightError, InputError, Unavailable
from edgesight.inference.benchmark import (
    BenchmarkCache,
    BenchmarkRecord,
    Trial,
    TrialLimits,
    differences,
    drawn_pictures,
    run_trial,
    size_difference,
)
from edgesight.inference.candidate import (
    CPU_BACKENDS,
    NATIVE_CPU_BACKENDS,
    PYTHON_RUNTIME_BACKENDS,
    Absent,
    Candidate,
    ModelRequest,
    rewritten_candidate,
)
from edgesight.inference.launcher import Launcher
from edgesight.inference.probing import accelerator_names, missing_cpu_twin, probe_backend
from edgesight.inference.validation import ShadowValidator, is_settled
from edgesight.isolation import WorkerFailed
from edgesight.models.model import Model
from edgesight.models.structure import SSD_OP
from edgesight.worker.backends import Placement

FIRST_TRIAL = TrialLimits()
SECOND_TRIAL = TrialLimits(runs=50, seconds=0.8)  # long enough to outlast a burst of other work
SECOND_TRIAL_COST_RATIO = 2.0  # a CPU that loses by less is timed again


@dataclass
class Ranking:
    """What each backend can do for a model at this moment."""

    usable: list[Candidate] = field(default_factory=list)  # best first
    present: list[Candidate] = field(default_factory=list)  # usable or not
    absent: list[Absent] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)  # by label: why
    kept_despite: dict[str, str] = field(default_factory=dict)  # by label: why `auto` would reject it

    def below(self, candidate: Candidate | None) -> list[Candidate]:
        """The usable candidates that rank after this one."""
        return (
            self.usable[self.usable.index(candidate) + 1 :] if candidate and candidate in self.usable else []
        )


class BackendSelector:
    """Ranks one model's candidates by their benchmark records, running the trials that are missing."""

    def __init__(self, request: ModelRequest, launcher: Launcher) -> None:
        self.ranking = Ranking()
        self._request, self._launcher = request, launcher
        self._records = BenchmarkCache(request)
        self._cpu_trials: dict[str, Trial] = {}
        self._rewrites: dict[str, Candidate | None] = {}
        self._once_used: set[str] = set()  # backends whose absence is worth reporting

    def rank(self) -> list[Candidate]:
        """The usable candidates, best first. With no trial to run, it is cheap."""
        ranking = Ranking()
        if self._request.auto:
            self._rank_by_cost(ranking)
        else:
            self._rank_as_listed(ranking)
        self.ranking = ranking
        return ranking.usable

    def close(self) -> None:
        """Free the memory that holds the model's files."""
        variants = self._request.variants
        for holder in (variants.cpu, variants.edgetpu, *self._rewrites.values()):
            if holder and holder.file:
                holder.file.close()

    def admit(self, candidate: Candidate, placement: Placement) -> bool:
        """Whether a worker that has just started may serve. A listed accelerator has had no trial before."""
        if candidate.is_accelerator or candidate.is_translated:
            known = self._records.get(candidate) or BenchmarkRecord()
            record = replace(
                known, failure=None, ops_claimed=placement.ops_claimed, emulated=placement.emulated
            )
            self._records.put(candidate, record)
            if record.objection(candidate, listed=not self._request.auto) and not self._is_required(
                candidate
            ):
                return False
        self._once_used.add(candidate.backend)
        return True

    def validator_for(self, candidate: Candidate, on_rejected: Callable[[], None]) -> ShadowValidator | None:
        """None if there is nothing left to check. A promptable model is too large to hold twice."""
        request, record = self._request, self._records.get(candidate)
        if not record or is_settled(record) or candidate.model.promptable:
            return None
        if (reference := self._reference(candidate)) is None:
            return None
        may_use_cpu = request.auto or reference.backend in request.settings.backends
        use_cpu = may_use_cpu and not self._is_required(candidate)
        return ShadowValidator(candidate, reference, self._records, use_cpu=use_cpu, on_rejected=on_rejected)

    def explain(self, chosen: Candidate) -> tuple[str, bool]:
        """Why it was chosen, and whether something that the user listed or plugged in is out of use."""
        request, ranking, problems = self._request, self.ranking, self._problems(chosen)
        working = [each for each in ranking.usable if each == chosen or each.label not in problems]
        timed = [(each.label, self._records.get(each)) for each in working]
        times = [
            f"{label} {record.seconds * 1000:.1f} ms" for label, record in timed if record and record.seconds
        ]
        if not request.auto:
            lead = "the first in its list that works" if problems else "as listed"
        elif self._records.get(chosen):
            lead = f"the best measured ({', '.join(times)})"
        else:
            lead = "no Python runtime can run it here"
        if objection := ranking.kept_despite.get(chosen.label):
            lead += f", though {objection}"
        wanted = {"edgetpu", *request.settings.backends, *request.config.plugins}
        return "; ".join([lead, *_grouped(problems)]), bool(ranking.kept_despite or wanted & problems.keys())

    def explain_none(self) -> EdgesightError:
        """Why no backend works. It is an InputError if the model is at fault, so that no wait can help."""
        request, path = self._request, self._request.variants.primary.path
        lacks_cpu_twin = request.variants.cpu is None
        if lacks_cpu_twin and not (request.auto or {"edgetpu", "remote"} & set(request.settings.backends)):
            return InputError(missing_cpu_twin(request))
        on_cpu = [self._launcher.failure(each) for each in self.ranking.present if each.is_plain]
        if on_cpu and all(each and each.bad_input for each in on_cpu) and not self._plugin_may_help():
            return InputError(f"{path}: the runtime can't run this model: {on_cpu[0]}")
        problems = self._problems(None)
        if lacks_cpu_twin and request.auto:
            problems |= {
                each.backend: each.reason for each in self.ranking.absent if each.backend == "edgetpu"
            }
            problems["the CPU"] = missing_cpu_twin(request)
        return Unavailable(f"no backend can run {path.name}: {'; '.join(_grouped(problems))}")

    def _rank_as_listed(self, ranking: Ranking) -> None:
        listed = self._probe(self._request.settings.backends, ranking)
        native = next((each for each in listed if each.backend in NATIVE_CPU_BACKENDS), None)
        for candidate in listed:
            if candidate is native:
                ranking.usable += self._faster_rewrite(native, ranking)
            record = self._records.get(candidate)
            if record is None or record.failure or self._accepts(candidate, record, ranking):
                ranking.usable.append(candidate)

    def _rank_by_cost(self, ranking: Ranking) -> None:
        runtimes = self._probe(PYTHON_RUNTIME_BACKENDS, ranking)
        passed: list[Candidate] = []
        for runtime in runtimes:
            # Plain kernels would take minutes over the trial of a slow model, and then lose.
            if not (passed and runtime.model.family.is_slow) and self._passes(runtime, ranking):
                passed.append(runtime)
        no_runtime_works = all(each.is_translated or self._launcher.failure(each) for each in runtimes)
        fallbacks = self._probe(["capi", "numpy"], ranking) if no_runtime_works else []
        if passed and fallbacks and not passed[0].model.family.is_slow:
            # With no vector kernels for this CPU, the system's XNNPACK may be the slower.
            passed, fallbacks = passed + [each for each in fallbacks if self._passes(each, ranking)], []
        if native := next((each for each in passed + fallbacks if each.backend in NATIVE_CPU_BACKENDS), None):
            passed += self._faster_rewrite(native, ranking)
        accelerators = self._probe(accelerator_names(self._request.config), ranking)
        passed += [each for each in accelerators if self._passes(each, ranking)]
        ranking.usable = self._cheapest_first(passed) + fallbacks

    def _probe(self, backends: Iterable[str], ranking: Ranking) -> list[Candidate]:
        results = [probe_backend(backend, self._request) for backend in backends]
        candidates = [each for each in results if isinstance(each, Candidate)]
        absent = [each for each in results if isinstance(each, Absent)]
        ranking.absent += [
            replace(each, notable=True) if each.backend in self._once_used else each for each in absent
        ]
        ranking.present += candidates
        return candidates

    def _faster_rewrite(self, original: Candidate, ranking: Ranking) -> list[Candidate]:
        if not self._request.settings.optimize or original.model.promptable or original.model.family.is_slow:
            return []
        if original.backend not in self._rewrites:
            self._rewrites[original.backend] = rewritten_candidate(
                original, self._request, self._launcher.scope
            )
        rewritten = self._rewrites[original.backend]
        if rewritten is None or self._benchmark(original) is None:
            return []
        ranking.present.append(rewritten)
        if not self._passes(rewritten, ranking):
            return []
        if self._cheapest_first([original, rewritten])[0] is original:
            ranking.rejected[rewritten.label] = "it is no faster"
            return []
        return [rewritten]

    def _passes(self, candidate: Candidate, ranking: Ranking) -> bool:
        record = self._benchmark(candidate)
        return record is not None and self._accepts(candidate, record, ranking)

    def _accepts(self, candidate: Candidate, record: BenchmarkRecord, ranking: Ranking) -> bool:
        objection, required = (
            record.objection(candidate, listed=not self._request.auto),
            self._is_required(candidate),
        )
        if objection:
            (ranking.kept_despite if required else ranking.rejected)[candidate.label] = objection
        return required or not objection

    def _is_required(self, candidate: Candidate) -> bool:
        """A listed backend is kept whatever its record says if it is the last in the list, or a Coral."""
        named = candidate.backend in ("edgetpu", self._request.settings.backends[-1])
        return named and not self._request.auto and not candidate.optimized

    def _cheapest_first(self, candidates: list[Candidate]) -> list[Candidate]:
        """Records are cached for good, so a CPU that loses narrowly is timed again, and keeps its best."""
        for candidate in sorted(candidates, key=self._cost)[1:]:
            known, lowest = self._records.get(candidate), min(map(self._cost, candidates))
            is_close = candidate.on_cpu and self._cost(candidate) < SECOND_TRIAL_COST_RATIO * lowest
            if (
                is_close
                and known
                and not known.timed_twice
                and (trial := self._trial(candidate, SECOND_TRIAL))
            ):
                seconds, cpu_seconds = (
                    min(known.seconds, *trial.times),
                    min(known.cpu_seconds, *trial.cpu_times),
                )
                self._records.put(
                    candidate, replace(known, seconds=seconds, cpu_seconds=cpu_seconds, timed_twice=True)
                )
        return sorted(candidates, key=self._cost)

    def _cost(self, candidate: Candidate) -> float:
        record = self._records.get(candidate)
        assert record is not None
        return record.cost(candidate)

    def _benchmark(self, candidate: Candidate) -> BenchmarkRecord | None:
        """From the cache, or else from a trial. None if it doesn't run; its breaker times the next try."""
        known = self._records.get(candidate)
        if known and known.seconds:
            return known
        if known and known.failure and self._is_unlikely(candidate):
            for spec in candidate.specs:
                self._launcher.breaker(spec).record_cached_failure(known.failure)
        if (trial := self._first_trial(candidate, candidate.resized)) is None:
            return None
        cpu = self._reference(candidate)
        expected = cpu and self._first_trial(cpu, candidate.resized)
        record = BenchmarkRecord.from_trial(
            trial, differences(candidate.model, expected, trial) if expected else []
        )
        if expected and (difference := size_difference(candidate.model, expected, trial)):
            record = replace(record, difference=difference)
        self._records.put(candidate, record)
        return record

    def _first_trial(self, candidate: Candidate, resized: Sequence[Model]) -> Trial | None:
        known = None if resized else self._cpu_trials.get(candidate.label)
        return known or self._trial(candidate, FIRST_TRIAL, resized)

    def _trial(
        self, candidate: Candidate, limits: TrialLimits, resized: Sequence[Model] = ()
    ) -> Trial | None:
        for spec in self._launcher.due(candidate):
            try:
                warm = self._launcher.start(candidate, spec)
                pictures = drawn_pictures(candidate.model)
                trial = run_trial(candidate, warm, pictures, limits, self._request.settings, resized)
            except WorkerFailed as failure:
                by_chance = failure.timed_out or failure.killed_by in (signal.SIGKILL, signal.SIGTERM)
                will_last = self._is_unlikely(candidate) and not by_chance
                self._launcher.record_failed_start(candidate, spec, failure, unlikely=will_last)
                if will_last and not candidate.is_plain:  # wrongly ruling out the CPU would cost too much
                    self._records.put(candidate, BenchmarkRecord(failure=str(failure)))
            else:
                self._launcher.breaker(spec).record_start()
                if candidate.is_plain:
                    self._cpu_trials[candidate.label] = trial
                return trial
        return None

    def _is_unlikely(self, candidate: Candidate) -> bool:
        """Whether a failed trial is likely to fail again. A Coral, or a listed backend, is meant to work."""
        return self._request.auto and candidate.backend != "edgetpu"

    def _reference(self, candidate: Candidate) -> Candidate | None:
        """What its outputs are compared with: the unchanged model on the CPU."""
        if candidate.optimized:
            backends = [candidate.backend]
        elif candidate.is_accelerator:
            backends = sorted(
                NATIVE_CPU_BACKENDS, key=lambda name: name not in self._request.settings.backends
            )
        elif candidate.is_translated and not candidate.model.family.is_slow:
            backends = [name for name in CPU_BACKENDS if name != candidate.backend]
        else:
            return None
        for backend in backends:
            cpu = probe_backend(backend, self._request)
            if isinstance(cpu, Candidate) and not self._launcher.failure(cpu):
                return cpu
        return None

    def _problems(self, chosen: Candidate | None) -> dict[str, str]:
        """By label, what a user would expect to work and doesn't. What ranks below `chosen` isn't retried."""
        ranking, in_reserve = self.ranking, self.ranking.below(chosen)
        found = {
            each.backend: each.reason for each in ranking.absent if each.notable or not self._request.auto
        }
        for candidate in ranking.present:
            failures = [self._launcher.breaker(spec).failure for spec in candidate.specs]
            if candidate not in in_reserve and (failed := [failure for failure in failures if failure]):
                share = "" if all(failures) else f"{len(failed)} of its {len(failures)} workers failed: "
                found[candidate.label] = f"{share}{failed[0]}"
        return found | ranking.rejected

    def _plugin_may_help(self) -> bool:
        """A model converted for an NPU has an op that only its plugin knows, once its device is up."""
        plugins = [each for each in self.ranking.present if each.backend in self._request.config.plugins]
        waiting = any("custom op" not in str(self._launcher.failure(each)) for each in plugins)
        return waiting and bool(self._request.variants.primary.custom_ops - {SSD_OP})


def _grouped(problems: dict[str, str]) -> list[str]:
    labels: dict[str, list[str]] = {}
    for label, cause in problems.items():
        labels.setdefault(cause, []).append(label)
    return [f"{', '.join(names)}: {cause}" for cause, names in labels.items()]
