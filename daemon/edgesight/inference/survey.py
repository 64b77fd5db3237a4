"""Which backends on this board can take a model, found by loading it in throw-away workers."""

from dataclasses import dataclass

from edgesight.backends.session import Placement
from edgesight.inference.candidate import Absent, Candidate, Need
from edgesight.inference.isolation import WorkerFailed
from edgesight.inference.offers import local_backend_names, offer
from edgesight.inference.starter import full_patience
from edgesight.inference.worker_process import WorkerProcess


@dataclass(frozen=True)
class Fit:
    backend: str
    usable: bool
    detail: str


def survey(need: Need) -> list[Fit]:
    offers = (offer(backend, need) for backend in local_backend_names(need.config))
    return [
        Fit(each.backend, False, each.reason) if isinstance(each, Absent) else _fit(each) for each in offers
    ]


def _fit(candidate: Candidate) -> Fit:
    try:
        with WorkerProcess(candidate.launches[0], candidate.python) as worker:
            placement = worker.start(full_patience(candidate))
    except WorkerFailed as failure:
        return Fit(candidate.backend, False, str(failure))
    return Fit(candidate.backend, candidate.on_cpu or placement.ops_claimed > 0, _describe(placement))


def _describe(placement: Placement) -> str:
    device = "" if placement.device == "cpu" else f" on {placement.device}"
    caveat = ", a software GPU" if placement.emulated else ""
    return f"claims {placement.ops_claimed} of {placement.ops_total} ops{device}{caveat}"
