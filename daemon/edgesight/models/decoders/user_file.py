"""A detector whose outputs are read by `decode(outputs)` in the user's own Python file.

The file is code, so only a config file, a command's option or an argument of `load` may name it.
"""

import ast
import functools
import hashlib
import inspect
import logging
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from types import ModuleType

import numpy as np

from edgesight import limits
from edgesight.errors import DecoderFault
from edgesight.models.decoders import recognise
from edgesight.models.decoders.boxes import MAX_FRACTION, NMS_IOU, suppressed
from edgesight.models.model import Family, Model, ModelInfo, OutputLayout, Proposals
from edgesight.models.structure import UnreadableModel
from edgesight.plumbing.files import read_text
from edgesight.values.geometry import Box
from edgesight.values.results import Detection
from edgesight.values.tensors import Array

log = logging.getLogger(__name__)

MAX_CAUSE_LENGTH = 300
MAX_SCORE = 1.1  # quantisation can take a score a little past 1


def read_decoder_file(path: Path, info: ModelInfo) -> tuple[Family, OutputLayout]:
    """Run the file, and make a family of its `decode`. Raises InputError with the file and the line."""
    file = DecoderFile(path)
    family = Family(
        name=str(path),
        digest=file.digest,
        task="detection",
        propose=file.propose,
        decode=file.detect,
        takes_sizes=False,
    )
    layout = OutputLayout(None, output_order=tuple(range(len(info.structure.outputs))))
    return _with_usual_input(family, layout, info)


def _with_usual_input(family: Family, layout: OutputLayout, info: ModelInfo) -> tuple[Family, OutputLayout]:
    """A model that a known family would read too is given its pictures as that family's are."""
    with suppress(UnreadableModel):
        known, known_layout = recognise(info, info.metadata.task, info.metadata.decoder)
        if known.propose:
            layout = replace(layout, guesses_scaling=known_layout.guesses_scaling)
            family = replace(
                family,
                normalisation=known.normalisation,
                has_one_normalisation=known.has_one_normalisation,
                channel_order=known.channel_order,
                resize=known.resize,
                takes_crops=known.takes_crops,
            )
    return family, layout


def in_order_of(original: Model, twin: Model) -> Model:
    """The Edge TPU's compiler can reorder outputs, and a file is written for one order."""
    for key in (attrgetter("name"), attrgetter("shape")):
        wanted, present = (list(map(key, each.outputs)) for each in (original, twin))
        if len(set(wanted)) == len(wanted) and sorted(wanted) == sorted(present):
            return replace(twin, layout=replace(twin.layout, output_order=tuple(map(present.index, wanted))))
    return twin


class DecoderFile:
    """A user's file, run as a module. Threads take turns to call it, so it can keep state."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._has_warned = path, threading.Lock(), False
        source = read_text(path, limits.DECODER_BYTES)
        self.digest = hashlib.sha256(source.encode()).hexdigest()
        # It is compiled here and not imported, which would leave a __pycache__ and could reuse a stale one.
        module = ModuleType(f"edgesight_decoder_{self.digest[:12]}")
        # Its prints go to stderr, as commands write JSON to stdout.
        vars(module).update(__file__=str(path.absolute()), print=functools.partial(print, file=sys.stderr))
        sys.modules[module.__name__] = module  # dataclasses look their module up there
        with self._naming_faults(line=None):
            tree = ast.parse(source, str(path))
            exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
        if not callable(function := vars(module).get("decode")):
            raise DecoderFault(path, None, "it needs a function decode(outputs)")
        self._decode = function
        self._def_line, self._return_line = _lines_of_decode(tree)
        try:
            inspect.signature(function).bind([])
        except (TypeError, ValueError):
            raise DecoderFault(path, self._def_line, "decode must take one argument, outputs") from None

    def propose(self, model: Model, outputs: Sequence[Array], threshold: float) -> Proposals:
        """Its answers that score at least `threshold`. Raises DecoderFault."""
        real = [model.outputs[position].dequantise(outputs[position]) for position in model.output_order]
        with self._lock:
            with self._naming_faults(self._def_line):
                answer = self._decode(real)
            with self._naming_faults(self._return_line):
                found = _as_proposals(answer)
        return found.only(found.scores >= threshold)

    def detect(
        self, model: Model, outputs: Sequence[Array], window: Box, threshold: float
    ) -> list[Detection]:
        """Its answers after suppression, placed on the picture. Raises DecoderFault."""
        found = self.propose(model, outputs, threshold)
        if not self._has_warned and (doubt := _out_of_range(found)):
            self._has_warned = True
            log.warning("%s", DecoderFault(self._path, self._return_line, doubt))
        return list(model.to_detections(suppressed(found, NMS_IOU), window).values())

    @contextmanager
    def _naming_faults(self, line: int | None) -> Iterator[None]:
        """Whatever is raised becomes a DecoderFault: at its innermost line in the file, or else at `line`."""
        try:
            yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # sys.exit too, which would silently end a camera's thread
            for frame, number in traceback.walk_tb(error.__traceback__):
                line = number if frame.f_code.co_filename == str(self._path) else line
            text = str(error)
            if isinstance(error, SyntaxError) and error.filename == str(self._path):
                line, text = error.lineno, error.msg
            parts = (text,) if isinstance(error, _WrongAnswer) else (type(error).__name__, text)
            cause = " ".join(": ".join(filter(None, parts)).split())
            raise DecoderFault(self._path, line, cause[:MAX_CAUSE_LENGTH]) from error


class _WrongAnswer(Exception):
    """What `decode` returned is not boxes, scores and class ids."""


def _lines_of_decode(tree: ast.Module) -> tuple[int | None, int | None]:
    """The lines of its `def` and of its only `return`. With several returns, both are the first."""
    for node in reversed(tree.body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "decode":
            returns = [each.lineno for each in ast.walk(node) if isinstance(each, ast.Return)]
            return node.lineno, returns[0] if len(returns) == 1 else node.lineno
    return None, None


def _as_proposals(answer: object) -> Proposals:
    """Check what `decode` returned, and copy it, as the file may write to its own arrays again."""
    if not (isinstance(answer, tuple | list) and len(answer) == 3):
        given = f"{len(answer)} values" if isinstance(answer, tuple | list) else type(answer).__name__
        raise _WrongAnswer(
            f"decode must return (boxes, scores, class_ids), not {'None' if answer is None else given}"
        )
    boxes, scores, class_ids = (
        _numbers("boxes", answer[0], (4,)),
        _numbers("scores", answer[1], ()),
        _numbers("class_ids", answer[2], ()),
    )
    if not len(boxes) == len(scores) == len(class_ids):
        raise _WrongAnswer(
            "decode must return as many boxes as scores and class_ids, "
            f"not {len(boxes)}, {len(scores)} and {len(class_ids)}"
        )
    return Proposals(boxes, scores, class_ids, np.arange(len(scores)))


def _numbers(name: str, part: object, row_shape: tuple[int, ...]) -> Array:
    wanted = f"decode's {name} must be numbers of shape {'[N, 4]' if row_shape else '[N]'}"
    try:
        values = np.asarray(part)
    except ValueError:
        raise _WrongAnswer(f"{wanted}, not rows of different lengths") from None
    if not values.size:
        return np.empty((0, *row_shape), np.float32)
    if values.dtype.kind not in "iuf":
        raise _WrongAnswer(f"{wanted}, not {type(values.item(0)).__name__}")
    if not values.ndim or values.shape[1:] != row_shape:
        raise _WrongAnswer(f"{wanted}, not {list(values.shape) or 'a single number'}")
    return values.astype(np.float32)


def _out_of_range(found: Proposals) -> str | None:
    """The trial misses this where the file has its own threshold, and gives nothing for plain pictures."""
    if len(found.boxes) and (reach := np.median(found.boxes.max(axis=1))) > MAX_FRACTION:
        return f"decode's boxes reach {reach:.4g}, but must be fractions of the model's input, not pixels"
    if (best := found.scores.max(initial=0)) > MAX_SCORE:
        return f"decode's scores reach {best:.4g}, but must lie from 0 to 1"
    return None
