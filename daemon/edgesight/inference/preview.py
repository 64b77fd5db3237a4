"""A model in a temporary worker on the CPU: for `check` and `inspect`, which choose no backend."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from edgesight.backends.record import ModelRequest
from edgesight.cameras.frame import Picture
from edgesight.errors import InputError, Unavailable
from edgesight.inference.candidate import Candidate
from edgesight.inference.launcher import start_timeout, warm_up
from edgesight.inference.pool import WorkerProcess
from edgesight.inference.probing import backends_for, missing_cpu_twin, probe
from edgesight.inference.trial import require_trial, trial_warnings
from edgesight.models.model import PixelFormat
from edgesight.models.preprocess import preprocess, usual_formats
from edgesight.models.trial import has_trial
from edgesight.plumbing.isolation import WorkerFailed
from edgesight.values.results import Finding

LOW_THRESHOLD = 0.25


class ScaledAnswer(NamedTuple):
    """What a model finds in a picture under one scaling and channel order."""

    pixels: PixelFormat
    findings: tuple[Finding, ...]


def try_on_cpu(request: ModelRequest) -> list[str] | None:
    """The trial's warnings; None if there is no trial, or no CPU backend for it. Raises InputError."""
    model, listed = request.variants.primary, request.settings.backends
    if not has_trial(model):
        return None
    may_use_cpu = request.auto or any(each.on_cpu and each.name in listed for each in backends_for(request))
    if trial_warnings(model) is None and may_use_cpu:
        with suppress(Unavailable), _cpu_worker(request) as (candidate, worker):
            require_trial(candidate, worker, start_timeout(candidate), is_only=False)
    return trial_warnings(model)


def try_scalings(request: ModelRequest, picture: Picture) -> list[ScaledAnswer]:
    """Under the model's present scaling, and then each usual one that its input can hold."""
    model, answers = request.variants.primary, []
    threshold = 0.0 if model.task == "classification" else LOW_THRESHOLD
    if model.task == "segmentation":  # here the threshold decides the area
        threshold = request.settings.threshold
    try:
        with _cpu_worker(request) as (candidate, worker):
            for pixels in usual_formats(model):
                scaled = replace(model, pixels=pixels)
                given = preprocess(scaled, picture)
                outputs = worker.invoke(given.tensors, start_timeout(candidate)).outputs
                answers.append(
                    ScaledAnswer(pixels, scaled.decode(outputs, given.window, threshold=threshold))
                )
    except Unavailable as error:
        raise InputError(f"{model.path}: it can't be tried on the CPU: {error}") from None
    return answers


@contextmanager
def _cpu_worker(request: ModelRequest) -> Iterator[tuple[Candidate, WorkerProcess]]:
    """On the first CPU backend that runs the model. Raises Unavailable."""
    causes = []
    for backend in backends_for(request):
        if backend.on_cpu and isinstance(candidate := probe(backend, request), Candidate):
            try:
                worker = warm_up(candidate, candidate.specs[0], start_timeout(candidate)).worker
            except WorkerFailed as failure:
                causes.append(str(failure))
                continue
            with worker:
                yield candidate, worker
            return
    raise Unavailable(causes[0] if causes else missing_cpu_twin(request))
