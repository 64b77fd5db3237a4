"""Giving a model its trial on plain pictures in a worker, once: a pass is cached."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from edgesight import __version__
from edgesight.errors import InputError
from edgesight.inference.candidate import Candidate
from edgesight.inference.pool import WorkerProcess
from edgesight.models.model import Model
from edgesight.models.reading import warn_once
from edgesight.models.structure import UnreadableModel
from edgesight.models.trial import has_trial, try_plain_pictures
from edgesight.plumbing.files import cache_folder, write_atomically
from edgesight.plumbing.isolation import WorkerFailed

_passes: dict[Path, list[str]] = {}  # for a cache that can't be written


def require_trial(candidate: Candidate, worker: WorkerProcess, timeout: float, *, is_only: bool) -> None:
    """Give a model its trial. Raises InputError if it is misread, or WorkerFailed for a bad backend.

    `is_only` says that there is no CPU file to tell which of the two it is.
    """
    model = candidate.model
    if not has_trial(model):
        return
    if (warnings := trial_warnings(model)) is None:
        try:
            warning = try_plain_pictures(model, lambda tensors: worker.invoke(tensors, timeout).outputs)
        except UnreadableModel as error:
            if candidate.is_plain or is_only:
                raise InputError(f"{model.path}: {error}") from None
            raise WorkerFailed(str(error)) from None
        warnings = _passes[_path(model)] = [warning] if warning else []
        with suppress(OSError), write_atomically(_path(model)) as file:
            file.write(json.dumps(warnings).encode())
    for warning in warnings:
        warn_once(f"{model.path}: {warning}")


def trial_warnings(model: Model) -> list[str] | None:
    """The warnings with which the model passed its trial, or None if it hasn't passed."""
    path = _path(model)
    if path not in _passes:
        with suppress(OSError, ValueError, TypeError):
            _passes[path] = list(map(str, json.loads(path.read_bytes())))
    return _passes.get(path)


def _path(model: Model) -> Path:
    layout = model.layout
    key = (
        __version__,
        model.digest,
        model.decoder,
        model.family.digest,
        model.pixels,
        layout.class_count,
        layout.sure,
        layout.confirmed,
    )
    return cache_folder() / "trials" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"
