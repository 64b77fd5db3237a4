"""The order in which to use the backends: as listed, or for `auto`, by what trials measured."""

from dataclasses import dataclass, field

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

LEAST_GAIN = 1.1  # a rewrite or an accelerator must beat the plain CPU by more than timing noise


@dataclass
class Ranking:
    usable: list[Candidate] = field(default_factory=list)  # best first
    present: list[Candidate] = field(default_factory=list)  # usable or not
    absent: list[Absent] = field(default_factory=list)
    objections: dict[str, str] = field(default_factory=dict)  # by label: why it isn't used
    doubts: dict[str, str] = field(default_factory=dict)  # by label: it disagrees, but the list insists


class Ranker:
    def __init__(self, need: Need, starter: Starter, judge: Judge) -> None:
        self._need = need
        self._starter = starter
        self._judge = judge
        self._rewrites: dict[str, Candidate | None] = {}

    def rank(self) -> Ranking:
        """Runs the trials that are missing and due. With none, it is cheap."""
        ranking = Ranking()
        if self._need.auto:
            self._rank_by_cost(ranking)
        else:
            self._rank_as_listed(ranking)
        return ranking

    def must_agree(self, candidate: Candidate) -> bool:
        """A list overrules a disagreement when it names nothing further, or a twin that the user supplied."""
        insisted = candidate.backend in ("edgetpu", self._need.settings.backends[-1])
        return self._need.auto or candidate.optimized or not insisted

    def _rank_as_listed(self, ranking: Ranking) -> None:
        listed = self._gather(list(self._need.settings.backends), ranking)
        native = next((each for each in listed if each.backend in NATIVE_CPU_BACKENDS), None)
        rewritten = self._faster_rewrite(native, ranking) if native else []
        for candidate in listed:
            if candidate is native:
                ranking.usable += rewritten
            if candidate.on_cpu or candidate.backend == "remote" or self._passes(candidate, ranking):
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
        ranking.usable = sorted(tried, key=self._cost) + fallbacks

    def _gather(self, backends: list[str], ranking: Ranking) -> list[Candidate]:
        offers = [offer(backend, self._need) for backend in backends]
        candidates = [each for each in offers if isinstance(each, Candidate)]
        ranking.absent += [each for each in offers if isinstance(each, Absent)]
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
        if self._cost(rewritten) >= self._cost(original):
            ranking.objections[rewritten.label] = "it is no faster"
            return []
        return [rewritten]

    def _passes(self, candidate: Candidate, ranking: Ranking) -> bool:
        verdict = self._judge.verdict(candidate)
        if verdict is None:
            return False
        if objection := self._objection(candidate, verdict):
            ranking.objections[candidate.label] = objection
        elif verdict.difference:
            ranking.doubts[candidate.label] = verdict.difference
        return objection is None

    def _objection(self, candidate: Candidate, verdict: Verdict) -> str | None:
        if not candidate.on_cpu and not verdict.ops_claimed:
            return "it claims none of the model's ops"
        if verdict.emulated and self._need.auto:
            return "it is a software GPU"
        if verdict.difference and self.must_agree(candidate):
            return f"its answers disagree with the CPU's: {verdict.difference}"
        return None

    def _cost(self, candidate: Candidate) -> float:
        verdict = self._judge.verdicts.get(candidate)
        assert verdict is not None
        return verdict.cost * (1 if candidate.on_cpu and not candidate.optimized else LEAST_GAIN)
