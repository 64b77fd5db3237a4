"""The formats of model files. To add one, write a function that describes such a file, and list it here."""

import functools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgesight.models.first_layer import guess_normalisation
from edgesight.models.metadata import Metadata, read_metadata
from edgesight.models.model import Description
from edgesight.models.onnx_file import describe_onnx, is_onnx
from edgesight.models.operators import Origin
from edgesight.models.structure import (
    DAMAGE,
    EDGETPU_OP,
    ETHOS_U_OP,
    Structure,
    UnreadableModel,
    guess_kind,
    is_tflite,
    read_structure,
)
from edgesight.models.tflite_graph import TfliteGraph


class Format(NamedTuple):
    """A kind of model file."""

    title: str
    matches: Callable[[bytes], bool]  # by the first 64 bytes
    describe: Callable[[bytes, Path], Description]  # raises UnreadableModel


def describe_tflite(content: bytes, structure: Structure, metadata: Metadata) -> Description:
    """Describe a .tflite, with what its last ops tell of each output."""
    graph, origins, last_ops = TfliteGraph(content), [], []
    for position, spec in enumerate(structure.outputs):
        origin, last_op = np.array(Origin.UNKNOWN, np.uint8), ""
        with suppress(*DAMAGE, RecursionError):  # the runtime reports a graph that is really damaged
            origin = np.broadcast_to(graph.output_origins(position), spec.shape)
            last_op = graph.last_op(position)
        origins.append(origin)
        last_ops.append(last_op)
    guess = functools.partial(guess_normalisation, graph)
    return Description(content, structure, metadata, origins, last_ops, guess)


def _read_tflite(content: bytes, _path: Path) -> Description:
    structure = read_structure(content)
    is_compiled = bool(structure.custom_ops & {EDGETPU_OP, ETHOS_U_OP})
    metadata = read_metadata(content, structure.metadata, is_compiled=is_compiled)
    return describe_tflite(content, structure, metadata)


FORMATS = (Format("TFLite model", is_tflite, _read_tflite), Format("ONNX model", is_onnx, describe_onnx))


def format_of(content: bytes) -> Format | None:
    """A file's format, by its first bytes and whatever its name."""
    return next((each for each in FORMATS if each.matches(content)), None)


def describe(content: bytes, path: Path) -> Description:
    """Describe the model file that was read from `path`. Raises UnreadableModel."""
    if found := format_of(content):
        return found.describe(content, path)
    raise UnreadableModel(f"not a {' or '.join(each.title for each in FORMATS)}{guess_kind(content)}")
