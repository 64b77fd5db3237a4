"""The order of a model's candidates, from what is known of each. It starts nothing and reads nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from edgesight.backends.record import Role
from edgesight.inference.benchmark import BenchmarkRecord
from edgesight.inference.candidate import Candidate


class Evidence(NamedTuple):
    """A candidate, and its record if it has one."""

    candidate: Candidate
    record: BenchmarkRecord | None

    @property
    def cost(self) -> float | None:
        """The candidate's cost, or None if it has not been timed."""
        return self.record.cost(self.candidate) if self.record and self.record.seconds else None


@dataclass
class Ranking:
    """Which candidates may run a model."""

    usable: list[Candidate] = field(default_factory=list)  # best first
    rejected: dict[str, str] = field(default_factory=dict)  # by label: why
    kept_despite: dict[str, str] = field(default_factory=dict)  # by label: why it would have been rejected

    def below(self, candidate: Candidate | None) -> list[Candidate]:
        """The usable candidates that rank after this one."""
        if candidate is None or candidate not in self.usable:
            return []
        return self.usable[self.usable.index(candidate) + 1 :]


def rank(evidence: Sequence[Evidence], listed: Sequence[str]) -> Ranking:
    """Order candidates as `listed`, which is the config's `backends`; or for `auto`, the cheapest first.

    A faster form comes before its original. Under `auto`, only a fallback is used without being timed.
    """
    ranking, auto = Ranking(), "auto" in listed
    plain_costs = {each.candidate.backend: each.cost for each in evidence if not each.candidate.optimized}
    kept = []
    for each in evidence:
        candidate, cost = each.candidate, each.cost
        objection = objection_to(each, listed)
        if candidate.optimized and cost and cost >= (plain_costs[candidate.backend] or 0):
            objection = objection or "it is no faster"
        needs_timing = candidate.optimized or (auto and candidate.traits.role is not Role.FALLBACK)
        if objection and not is_required(candidate, listed):
            ranking.rejected[candidate.label] = objection
        elif cost or not needs_timing:
            kept.append(each)
            ranking.kept_despite |= {candidate.label: objection} if objection else {}
    if auto:
        kept.sort(key=lambda each: each.cost or float("inf"))
    else:
        kept.sort(key=lambda each: (listed.index(each.candidate.backend), not each.candidate.optimized))
    ranking.usable = [each.candidate for each in kept]
    return ranking


def objection_to(evidence: Evidence, listed: Sequence[str]) -> str | None:
    """Why a candidate is not to be used, if there is a reason. A failure to start is none: it is retried."""
    (candidate, record), auto = evidence, "auto" in listed
    if auto and (candidate.emulated or (record and record.emulated)):
        return "it is emulated in software"
    if record is None or record.failure:
        return None
    if candidate.is_accelerator and not record.ops_claimed:
        return "it claims none of the model's ops"
    return record.difference and f"its answers disagree with the CPU's: {record.difference}"


def is_required(candidate: Candidate, listed: Sequence[str]) -> bool:
    """Whether it is kept despite an objection: the last in a list is, and so is a listed Coral."""
    is_named = candidate.backend == listed[-1] or (
        candidate.traits.is_dedicated and candidate.backend in listed
    )
    return is_named and not candidate.optimized
