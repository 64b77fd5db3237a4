"""A rewritten copy of a model, made once in a throw-away process and kept in the cache."""

import importlib.util
import logging
from dataclasses import replace
from pathlib import Path

from edgesight import __version__
from edgesight.errors import EdgesightError
from edgesight.folders import cache_folder
from edgesight.inference.candidate import Candidate, file_fingerprint
from edgesight.inference.isolation import Errand, call_isolated
from edgesight.models.model import Model

log = logging.getLogger(__name__)

REWRITE_SECONDS = 300.0
WRITER_PACKAGE = "ai_edge_litert"  # 32-bit systems lack it
REWRITER = "edgesight.graph.rewrites:rewrite"


def rewritten_path(model: Model) -> Path:
    """An empty file here records that no rewrite applies."""
    return cache_folder() / "rewrites" / f"{model.digest[:32]}-{__version__}.tflite"


def rewritten_candidate(original: Candidate, errand: Errand) -> Candidate | None:
    path = rewritten_path(original.model)
    try:
        if not path.exists():
            if not importlib.util.find_spec(WRITER_PACKAGE):
                return None
            _rewrite(original.model.path, path, errand)
        if path.stat().st_size == 0:
            return None
    except (OSError, EdgesightError) as error:
        log.info("%s stays as it is, as it can't be rewritten: %s", original.model.path.name, error)
        return None
    return replace(
        original,
        launches=tuple(replace(launch, model=str(path)) for launch in original.launches),
        fingerprint=f"{original.fingerprint} {file_fingerprint(path)}",
        optimized=True,
    )


def _rewrite(source: Path, target: Path, errand: Errand) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    for from_older_release in target.parent.glob(f"{target.name.partition('-')[0]}-*"):
        if from_older_release != target:
            from_older_release.unlink(missing_ok=True)
    if not call_isolated(REWRITER, source, target, deadline=REWRITE_SECONDS, errand=errand):
        target.touch()
