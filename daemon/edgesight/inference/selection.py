"""Which backend a model uses and why: the evidence for `ranking.py`, and the result in words."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from edgesight.backends.record import Absent, Backend, ModelRequest, Role
from edgesight.backends.registry import all_backends
from edgesight.errors import EdgesightError, InputError, Unavailable
from edgesight.inference.benchmark import BenchmarkRecord
from edgesight.inference.benchmarker import Benchmarker
from edgesight.inference.candidate import Candidate
from edgesight.inference.launcher import Launcher
from edgesight.inference.optimising import faster_form
from edgesight.inference.probing import backends_for, missing_cpu_twin, probe
from edgesight.inference.ranking import Evidence, Ranking, is_required, objection_to, rank
from edgesight.inference.shadowing import ShadowChecker, is_settled
from edgesight.models.reading import TWIN_FORMATS
from edgesight.values.opcodes import SSD_OP
from edgesight.worker.runtimes import Placement

CLOSE_COST_RATIO = 2.0  # a CPU that loses by less is timed again


class BackendSelector:
    """Probes the backends for one model, has those benchmarked that need it, and keeps their ranking."""

    def __init__(self, request: ModelRequest, launcher: Launcher) -> None:
        self.ranking = Ranking()
        self.present: list[Candidate] = []  # usable or not
        self.absent: dict[str, Absent] = {}  # by backend
        self._request, self._launcher, self._listed = request, launcher, request.settings.backends
        self._benchmarker = Benchmarker(request, launcher)
        self._records = self._benchmarker.records
        self._backends: dict[str, Backend] = {}
        self._faster_forms: dict[str, Candidate | None] = {}
        self._once_used: set[str] = set()  # backends whose absence is worth reporting

    def rank(self) -> list[Candidate]:
        """The usable candidates, best first. With no benchmark to run, it is cheap."""
        self.absent = {}
        if self._request.auto:
            self._backends = {each.name: each for each in backends_for(self._request)}
            self.present = self._gather_for_auto()
        else:
            self._backends = all_backends(self._request)
            listed = self._probe(self._backends[name] for name in self._listed)
            self.present = listed + self._faster_form(listed)
        self._time_again([each for each in self.present if self._request.auto and self._is_sound(each)])
        self.ranking = rank([self._evidence(each) for each in self.present], self._listed)
        return self.ranking.usable

    @property
    def awaits_device(self) -> bool:
        """Whether a device that could run the model may be plugged in, or a missing backend turn up."""
        request = self._request
        return any(each.notable or not request.auto for each in self.absent.values()) or any(
            each.is_dedicated and request.variants.in_format(*each.formats)
            for each in self._backends.values()
            if request.auto or each.name in self._listed
        )

    def close(self) -> None:
        """Free the memory that holds the model's files."""
        for holder in (*self._request.variants.models, *self._faster_forms.values()):
            if holder and holder.file:
                holder.file.close()

    def admit(self, candidate: Candidate, placement: Placement) -> bool:
        """Whether a worker that has just started may serve. A listed accelerator has had no benchmark."""
        if candidate.is_accelerator or candidate.is_translated:
            known = self._records.get(candidate) or BenchmarkRecord()
            record = replace(
                known, failure=None, ops_claimed=placement.ops_claimed, emulated=placement.emulated
            )
            self._records.put(candidate, record)
            if objection_to(Evidence(candidate, record), self._listed) and not is_required(
                candidate, self._listed
            ):
                return False
        self._once_used.add(candidate.backend)
        return True

    def checker_for(self, candidate: Candidate, on_rejected: Callable[[], None]) -> ShadowChecker | None:
        """A check of its real frames against the CPU, if one is due. SAM is too large to hold twice."""
        request, record = self._request, self._records.get(candidate)
        if not record or is_settled(record) or candidate.model.promptable:
            return None
        if (reference := self._benchmarker.reference(candidate)) is None:
            return None
        may_use_cpu = request.auto or reference.backend in request.settings.backends
        use_cpu = may_use_cpu and not is_required(candidate, self._listed)
        return ShadowChecker(candidate, reference, self._records, use_cpu=use_cpu, on_rejected=on_rejected)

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
        dedicated = (name for name, each in self._backends.items() if each.is_dedicated)
        wanted = {*dedicated, *request.settings.backends, *request.config.plugins}
        return "; ".join([lead, *_grouped(problems)]), bool(ranking.kept_despite or wanted & problems.keys())

    def explain_none(self) -> EdgesightError:
        """Why no backend works. It is an InputError if the model is at fault, so that no wait can help."""
        request, model = self._request, self._request.variants.primary
        named = [each for each in self._backends.values() if request.auto or each.name in self._listed]
        # A missing twin may yet be downloaded, so it leaves the model unavailable and not refused.
        awaits_twin = model.format in TWIN_FORMATS and any(each.without_twin for each in named)
        if not (awaits_twin or any(request.variants.in_format(*each.formats) for each in named)):
            return InputError(self.absent[named[0].name].reason)
        on_cpu = [self._launcher.failure(each) for each in self.present if each.is_plain]
        if on_cpu and all(each and each.bad_input for each in on_cpu) and not self._plugin_may_help():
            return InputError(f"{model.path}: the runtime can't run this model: {on_cpu[0]}")
        problems = self._problems(None)
        if request.auto and not any(each.is_plain for each in self.present):
            takers = (each.name for each in named if model.format in each.formats)
            problems |= {name: self.absent[name].reason for name in takers if name in self.absent}
            problems |= {"the CPU": missing_cpu_twin(request)} if model.needs_edgetpu else {}
        return Unavailable(f"no backend can run {model.path.name}: {'; '.join(_grouped(problems))}")

    def _gather_for_auto(self) -> list[Candidate]:
        """Every candidate that `auto` considers, each benchmarked if that can change the outcome."""
        backends = self._backends.values()
        runtimes = self._probe(each for each in backends if each.role is Role.CPU)
        is_slow = self._request.variants.primary.family.is_slow
        passed: list[Candidate] = []
        for runtime in runtimes:
            # Plain kernels would take minutes over the benchmark of a slow model, and then lose.
            if not (passed and is_slow) and self._passes(runtime):
                passed.append(runtime)
        fallbacks = []
        if all(each.is_translated or self._launcher.failure(each) for each in runtimes):
            fallbacks = self._probe(each for each in backends if each.role is Role.FALLBACK)
        # With no vector kernels for this CPU, the system's XNNPACK may be slower than a fallback.
        working = [each for each in fallbacks if is_slow or not passed or self._passes(each)]
        faster = self._faster_form(passed + working)
        accelerators = self._probe(each for each in backends if each.role is Role.ACCELERATOR)
        for accelerator in accelerators:
            if not accelerator.emulated:
                self._benchmarker.record_of(accelerator)
        return runtimes + fallbacks + faster + accelerators

    def _probe(self, backends: Iterable[Backend]) -> list[Candidate]:
        candidates = []
        for backend in backends:
            if isinstance(found := probe(backend, self._request), Candidate):
                candidates.append(found)
            else:
                self.absent[backend.name] = replace(
                    found, notable=found.notable or backend.name in self._once_used
                )
        return candidates

    def _faster_form(self, candidates: list[Candidate]) -> list[Candidate]:
        """The faster form of the first native CPU backend, if it has one. Both are benchmarked."""
        original = next((each for each in candidates if each.on_cpu and each.traits.is_native), None)
        model = self._request.variants.primary
        if (
            original is None
            or not self._request.settings.optimize
            or model.promptable
            or model.family.is_slow
        ):
            return []
        if original.backend not in self._faster_forms:
            self._faster_forms[original.backend] = faster_form(original, self._request, self._launcher.scope)
        if (faster := self._faster_forms[original.backend]) is None or not self._benchmarker.record_of(
            original
        ):
            return []
        if self._passes(faster):
            self._time_again([original, faster])
        return [faster]

    def _evidence(self, candidate: Candidate) -> Evidence:
        return Evidence(candidate, self._records.get(candidate))

    def _passes(self, candidate: Candidate) -> bool:
        return bool(self._benchmarker.record_of(candidate)) and self._is_sound(candidate)

    def _is_sound(self, candidate: Candidate) -> bool:
        evidence = self._evidence(candidate)
        return evidence.cost is not None and not objection_to(evidence, self._listed)

    def _time_again(self, rivals: list[Candidate]) -> None:
        def cost(candidate: Candidate) -> float:
            return self._evidence(candidate).cost or 0.0

        for candidate in sorted(rivals, key=cost)[1:]:
            if candidate.on_cpu and cost(candidate) < CLOSE_COST_RATIO * min(map(cost, rivals)):
                self._benchmarker.time_again(candidate)

    def _problems(self, chosen: Candidate | None) -> dict[str, str]:
        """What a user would expect to work and doesn't, by label. Nothing below `chosen` is retried."""
        ranking, in_reserve = self.ranking, self.ranking.below(chosen)
        found = {
            name: each.reason for name, each in self.absent.items() if each.notable or not self._request.auto
        }
        for candidate in self.present:
            failures = [self._launcher.breaker(spec).failure for spec in candidate.specs]
            if candidate not in in_reserve and (failed := [failure for failure in failures if failure]):
                share = "" if all(failures) else f"{len(failed)} of its {len(failures)} workers failed: "
                found[candidate.label] = f"{share}{failed[0]}"
        return found | ranking.rejected

    def _plugin_may_help(self) -> bool:
        """Whether the model has a custom op that a plugin may know, once the plugin's device is up."""
        plugins = [each for each in self.present if each.backend in self._request.config.plugins]
        waiting = any("custom op" not in str(self._launcher.failure(each)) for each in plugins)
        return waiting and bool(self._request.variants.primary.custom_ops - {SSD_OP})


def _grouped(problems: dict[str, str]) -> list[str]:
    labels: dict[str, list[str]] = {}
    for label, cause in problems.items():
        labels.setdefault(cause, []).append(label)
    return [f"{', '.join(names)}: {cause}" for cause, names in labels.items()]
