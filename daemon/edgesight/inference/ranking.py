"""The order in which to use the backends: as listed, or for `auto`, by what trials measured."""

from dataclasses import dataclass, field, replace

from edgesight.inference.candidate import (
    NATIVE_CPU_BACKENDS,
    PYTHON_RUNTIME_BACKENDS,
    Absent,
    Candidate,
    Need,
)
from edgesight.inference.judge import Judge
from edgesight.inference.offers import accelerator_names, offer
from edgesight.inference.rewriting import rewritten_candidate
from edgesight.inference.starter import Starter
from edgesight.inference.verdicts import Verdict

CLOSE_CALL = 2.0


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


class Ranker:
    def __init__(self, need: Need, starter: Starter, judge: Judge) -> None:
        self._need = need
        self._starter = starter
        self._judge = judge
        self._rewrites: dict[str, Candidate | None] = {}
        self.once_used: set[str] = set()  # backends that have been at work, and so are missed if they go

    def rank(self) -> Ranking:
        """Runs the trials that are missing and due. With none, it is cheap."""
        ranking = Ranking()
        if self._need.auto:
            self._rank_by_cost(ranking)
        else:
            self._rank_as_listed(ranking)
        return ranking

    def objects_to(self, candidate: Candidate, verdict: Verdict) -> bool:
        return bool(self._objection(candidate, verdict)) and not self.insists_on(candidate)

    def insists_on(self, candidate: Candidate) -> bool:
        """A list overrules an objection when it names nothing further, or a twin that the user supplied."""
        named = candidate.backend in ("edgetpu", self._need.settings.backends[-1])
        return named and not self._need.auto and not candidate.optimized

    def _rank_as_listed(self, ranking: Ranking) -> None:
        listed = self._gather(list(self._need.settings.backends), ranking)
        native = next((each for each in listed if each.backend in NATIVE_CPU_BACKENDS), None)
        for candidate in listed:
            if candidate is native:
                ranking.usable += self._faster_rewrite(native, ranking)
            verdict = self._judge.verdicts.get(candidate)
            if verdict is None or verdict.failure or self._accepts(candidate, verdict, ranking):
                ranking.usable.append(candidate)

    def _rank_by_cost(self, ranking: Ranking) -> None:
        runtimes = self._gather(list(PYTHON_RUNTIME_BACKENDS), ranking)
        tried = [each for each in runtimes if self._passes(each, ranking)]
        failures = [self._starter.failure(each) for each in runtimes]
        no_runtime_works = all(failure and not failure.bad_input for failure in failures)
        fallbacks = self._gather(["capi", "numpy"], ranking) if no_runtime_works else []
        if native := next((each for each in tried + fallbacks if each.backend in NATIVE_CPU_BACKENDS), None):
            tried += self._faster_rewrite(native, ranking)
        accelerators = self._gather(accelerator_names(self._need.config), ranking)
        tried += [each for each in accelerators if self._passes(each, ranking)]
        ranking.usable = self._cheapest_first(tried) + fallbacks

    def _gather(self, backends: list[str], ranking: Ranking) -> list[Candidate]:
        offers = [offer(backend, self._need) for backend in backends]
        candidates = [each for each in offers if isinstance(each, Candidate)]
        absent = [each for each in offers if isinstance(each, Absent)]
        ranking.absent += [
            replace(each, notable=each.notable or each.backend in self.once_used) for each in absent
        ]
        ranking.present += candidates
        return candidates

    def _faster_rewrite(self, original: Candidate, ranking: Ranking) -> list[Candidate]:
        if not self._need.settings.optimize:
            return []
        if original.backend not in self._rewrites:
            self._rewrites[original.backend] = rewritten_candidate(original, self._starter.errand)
        rewritten = self._rewrites[original.backend]
        if rewritten is None or self._judge.verdict(original) is None:
            return []
        ranking.present.append(rewritten)
        if not self._passes(rewritten, ranking):
            return []
        if self._cheapest_first([original, rewritten])[0] is original:
            ranking.objections[rewritten.label] = "it is no faster"
            return []
        return [rewritten]

    def _passes(self, candidate: Candidate, ranking: Ranking) -> bool:
        verdict = self._judge.verdict(candidate)
        return verdict is not None and self._accepts(candidate, verdict, ranking)

    def _accepts(self, candidate: Candidate, verdict: Verdict, ranking: Ranking) -> bool:
        if objection := self._objection(candidate, verdict):
            (ranking.doubts if self.insists_on(candidate) else ranking.objections)[candidate.label] = (
                objection
            )
        return not self.objects_to(candidate, verdict)

    def _objection(self, candidate: Candidate, verdict: Verdict) -> str | None:
        return verdict.objection(candidate, listed=not self._need.auto)

    def _cheapest_first(self, candidates: list[Candidate]) -> list[Candidate]:
        """A verdict lasts, so a CPU that loses narrowly is timed again: the board may have been busy."""
        for candidate in sorted(candidates, key=self._cost)[1:]:
            if candidate.on_cpu and self._cost(candidate) < CLOSE_CALL * min(map(self._cost, candidates)):
                self._judge.time_again(candidate)
        return sorted(candidates, key=self._cost)

    def _cost(self, candidate: Candidate) -> float:
        verdict = self._judge.verdicts.get(candidate)
        assert verdict is not None
        return verdict.cost(candidate)
