"""The faster form of a CPU candidate: a rewritten copy of its model, or the model at several sizes."""

import importlib.util
import logging
import zlib
from collections.abc import Sequence
from pathlib import Path

from edgesight import __version__, limits
from edgesight.backends.record import ModelRequest
from edgesight.errors import EdgesightError
from edgesight.inference.candidate import Candidate
from edgesight.inference.sizes import at_size, read_resized, sizes_to_make
from edgesight.models.file import ModelFile, inherited_path
from edgesight.models.model import Model
from edgesight.plumbing.files import (
    cache_folder,
    checksum_path,
    read_limited,
    record_checksum,
    verified_checksum,
)
from edgesight.plumbing.isolation import CancelScope, call_isolated
from edgesight.values.geometry import Size

log = logging.getLogger(__name__)

REWRITE_SECONDS = 300.0
WRITER_PACKAGE = "ai_edge_litert"  # 32-bit systems lack it
REWRITER = "edgesight.graph.rewrites:rewrite"


def faster_form(original: Candidate, request: ModelRequest, scope: CancelScope) -> Candidate | None:
    """The same backend with the model in a form that may be faster, if there is one. It is made once."""
    model = original.model
    sizes = (
        sizes_to_make(model)
        if original.takes_sizes and request.name in request.config.first_stage_models
        else []
    )
    if model.format == "tflite":
        copy, resized = _rewritten(model, sizes, scope)
    else:
        copy, resized = None, tuple(at_size(model, size) for size in sizes if model.is_dynamic)
    return original.in_form(copy, resized) if copy or resized else None


def rewritten_path(model: Model, sizes: Sequence[Size] = ()) -> Path:
    """Where the rewritten copy is cached. An empty file there records that no rewrite applies."""
    kind = f"{zlib.crc32(repr(sizes).encode()):08x}" if sizes else "own"
    return cache_folder() / "rewrites" / f"{model.digest[:32]}-{__version__}-{kind}.tflite"


def _rewritten(
    model: Model, sizes: Sequence[Size], scope: CancelScope
) -> tuple[ModelFile | None, tuple[Model, ...]]:
    """The copy if a rewrite applies, and the model at each further size that it holds."""
    path = rewritten_path(model, sizes)
    try:
        if not verified_checksum(path):
            if not (model.file and importlib.util.find_spec(WRITER_PACKAGE)):
                return None, ()
            if checksum_path(path).exists():
                log.warning("%s is damaged, so it is made again", path)
            _rewrite(model.file, path, sizes, scope)
        content = read_limited(path, limits.MODEL_BYTES)
    except (OSError, EdgesightError) as error:
        log.info("%s stays as it is, as it can't be rewritten: %s", model.path.name, error)
        return None, ()
    if not content:
        return None, ()
    return ModelFile(path, content), read_resized(model, content) if sizes else ()


def _rewrite(original: ModelFile, target: Path, sizes: Sequence[Size], scope: CancelScope) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    for other in target.parent.glob(f"{target.name.partition('-')[0]}-*"):
        if other.name.startswith(target.name) or f"-{__version__}-" not in other.name:  # damaged or outdated
            other.unlink(missing_ok=True)
    with original.open() as source:
        arguments = REWRITER, inherited_path(source), target, "", sizes
        if not call_isolated(*arguments, timeout=REWRITE_SECONDS, scope=scope, descriptors=[source.fileno()]):
            target.touch()
    record_checksum(target)
