"""Describing an ONNX file. A temporary process does the reading, and what it finds is cached."""

import hashlib
import importlib.util
import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgesight import __version__
from edgesight.boards.builds import onnx_advice
from edgesight.errors import InputError
from edgesight.models.file import in_memory, inherited_path
from edgesight.models.metadata import metadata_from_properties
from edgesight.models.model import Description, Normalisation
from edgesight.models.structure import Structure, UnreadableModel
from edgesight.plumbing.files import cache_folder, write_atomically
from edgesight.plumbing.isolation import WorkerFailed, call_isolated
from edgesight.values.tensors import TensorSpec

PACKAGES = ("onnxruntime", "onnx")
SURVEYOR = "edgesight.models.onnx_survey:survey"
SURVEY_SECONDS = 900.0  # it runs the model once
_START = re.compile(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]")  # a version, then another field


def is_onnx(content: bytes) -> bool:
    """Whether the first bytes are those of an ONNX model."""
    return bool(_START.match(content))


def has_onnx_runtime() -> bool:
    """Whether the packages of the `onnx` extra are installed."""
    return all(map(importlib.util.find_spec, PACKAGES))


def describe_onnx(content: bytes, path: Path) -> Description:
    """Its content includes any weights that were in a separate file. Raises UnreadableModel."""
    if not has_onnx_runtime():
        raise UnreadableModel(f"it is an ONNX model, and ONNX Runtime is not installed; {onnx_advice()}")
    cached = cache_folder() / "onnx" / f"{hashlib.sha256(content).hexdigest()[:32]}-{__version__}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        return _description(content, json.loads(cached.read_bytes()))
    found, joined = _survey(content, path)
    if not joined:  # separate weights can change on their own
        with suppress(OSError), write_atomically(cached) as file:
            file.write(json.dumps(found).encode())
    return _description(joined or content, found)


def _survey(content: bytes, path: Path) -> tuple[dict[str, Any], bytes]:
    """What `onnx_survey` finds, and the model joined with its weights if those are separate."""
    with in_memory(content) as file:
        try:
            found = call_isolated(
                SURVEYOR, inherited_path(file), path, timeout=SURVEY_SECONDS, descriptors=[file.fileno()]
            )
        except InputError as error:
            raise UnreadableModel(str(error)) from None
        except WorkerFailed as failure:
            raise UnreadableModel(f"ONNX Runtime can't read it: {failure}") from None
        file.seek(0)
        return found, file.read() if found["joined"] else b""


def _description(content: bytes, found: dict[str, Any]) -> Description:
    structure = Structure(
        tuple(map(_spec, found["inputs"])),
        tuple(map(_spec, found["outputs"])),
        op_count=found["op_count"],
        format="onnx",
        is_dynamic=found["is_dynamic"],
        is_vision_transformer=found["is_vision_transformer"],
        constants=found["constants"],
        quantised={spec.name: spec for spec in map(_spec, found["quantised"])},
    )
    origins = [np.array(each, np.uint8) for each in found["origins"]]
    metadata, guess = (
        metadata_from_properties(found["properties"]),
        Normalisation(*map(tuple, found["guess"])),
    )
    return Description(content, structure, metadata, origins, found["last_ops"], lambda: guess)


def _spec(fields: dict[str, Any]) -> TensorSpec:
    return replace(TensorSpec(**fields), shape=tuple(fields["shape"]))
