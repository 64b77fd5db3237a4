"""Reading an ONNX file in a temporary process: its weights, its inputs, and the shapes that a run gives."""

import ast
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message

from edgesight import limits
from edgesight.errors import InputError
from edgesight.models.first_layer import guess_normalisation
from edgesight.models.model import IMAGENET, MINUS_ONE_TO_ONE
from edgesight.models.onnx_graph import OnnxGraph
from edgesight.models.operators import Origin
from edgesight.models.structure import DAMAGE, MAX_ENDPOINTS, UnreadableModel, check_size
from edgesight.plumbing.files import read_limited
from edgesight.values.tensors import Array, TensorSpec

DETECTOR_SIDE, CLASSIFIER_SIDE = 640, 224  # for an input that has no size of its own
MAX_ORIGINS = 100_000
DAMAGED = "the model file is truncated or damaged; fetch it again"
_SHAPE = "{}/edgesight shape"


def survey(copy: str, path: str) -> dict[str, Any]:
    """Describe the model in the file `copy`, which was read from `path`. Raises InputError.

    Separate weights are joined to the model, and `copy` is overwritten with the result.
    """
    content = Path(copy).read_bytes()
    try:
        model = onnx.load_model_from_string(content)
        if joined := _join_weights(model, Path(path), limits.MODEL_BYTES - len(content)):
            Path(copy).write_bytes(model.SerializeToString())
        return _describe(model) | {"joined": joined}
    except DecodeError:
        raise InputError(DAMAGED) from None
    except UnreadableModel as error:
        raise InputError(str(error)) from None


def _join_weights(model: Any, path: Path, room: int) -> bool:
    """Whether any were separate. A model names their files itself, so it is held to its own folder."""
    files: dict[str, bytes] = {}
    too_large = f"with its weights, it is larger than the limit of {limits.describe_size(limits.MODEL_BYTES)}"
    for tensor in _separate_tensors(model):
        place = {entry.key: entry.value for entry in tensor.external_data}
        if (name := place.get("location", "")) not in files:
            file = _beside(path, name)
            if file.stat().st_size + sum(map(len, files.values())) > limits.MODEL_BYTES:
                raise UnreadableModel(too_large)
            files[name] = read_limited(file, limits.MODEL_BYTES)
        start, length = place.get("offset", "0"), place.get("length")
        if not (start + (length or "")).isdecimal() or int(start) + int(length or 0) > len(files[name]):
            raise UnreadableModel(f"its weights in {name} are truncated or damaged; fetch them again")
        tensor.raw_data = files[name][int(start) :][: int(length)] if length else files[name][int(start) :]
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
        if (room := room - len(tensor.raw_data)) < 0:
            raise UnreadableModel(too_large)
    return bool(files)


def _separate_tensors(message: Any) -> Iterator[Any]:
    """At any depth: they can be in branches, functions and attributes too."""
    if isinstance(message, onnx.TensorProto):
        yield from [message] if message.data_location == onnx.TensorProto.EXTERNAL else ()
        return
    for kind, value in message.ListFields():
        for part in () if kind.message_type is None else [value] if isinstance(value, Message) else value:
            yield from _separate_tensors(part)


def _beside(model: Path, name: str) -> Path:
    """The file of this name beside the model. Links are followed: Hugging Face's cache links both files."""
    with suppress(OSError, ValueError, RuntimeError):
        file = (model.parent / name).resolve()
        if file.parent in (model.parent.resolve(), model.resolve().parent):
            if file.is_file():
                return file
            raise UnreadableModel(f"its weights are in a separate file; put {file.name} beside it")
    raise UnreadableModel(
        f"its weights are in {name[:200]!r}, and are read only from a file beside the model"
    )


def _describe(model: Any) -> dict[str, Any]:
    graph, properties = model.graph, {entry.key: entry.value for entry in model.metadata_props}
    if not (graph.node and 0 < len(graph.output) <= MAX_ENDPOINTS and len(graph.node) <= limits.MODEL_PARTS):
        raise UnreadableModel(DAMAGED)
    weights = {tensor.name for tensor in graph.initializer}  # old exports list those as inputs
    declared = [_declared(each) for each in graph.input if each.name not in weights]
    pictures = [spec for spec in declared if len(spec.shape) == 4]
    if len(pictures) != 1:
        raise UnreadableModel(f"its input is not one picture, but {'; '.join(map(str, declared[:8]))}")
    picture, names, op_count = pictures[0], [each.name for each in graph.output], len(graph.node)
    top = 1 if picture.shape[3] in (1, 3) else 2
    shape = _picture_shape(picture, top, _default_size(graph, properties))
    is_dynamic = not any(picture.shape[top : top + 2]) and len(declared) == 1
    constants = {
        spec.name: _constant(spec, *shape[top : top + 2]) for spec in declared if spec is not picture
    }
    picture = replace(picture, shape=shape)
    check_size([picture])

    feed = {
        spec.name: np.array([constants[spec.name]], spec.dtype) for spec in declared if spec.name in constants
    }
    traced = OnnxGraph(graph, picture.name)
    results = _run(model, feed | {picture.name: np.zeros(shape, picture.dtype)}, traced)
    outputs = [_spec_of(name, results[name]) for name in names]
    check_size([picture, *outputs])
    ends = [(picture, traced.quantisation(traced.consumer(traced.input), "QUANTIZE"))] + [
        (spec, traced.quantisation(traced.producer(traced.output(at)), "DEQUANTIZE"))
        for at, spec in enumerate(outputs)
    ]
    return {
        "inputs": [asdict(_as_given(picture))],
        "outputs": [asdict(_as_given(spec)) for spec in outputs],
        "quantised": [asdict(TensorSpec(spec.name, spec.shape, *found)) for spec, found in ends if found],
        "constants": constants,
        "is_dynamic": is_dynamic,
        "is_vision_transformer": traced.cuts_patches(),
        "op_count": op_count,
        "properties": properties,
        "origins": [_origins(traced, at, spec).tolist() for at, spec in enumerate(outputs)],
        "last_ops": [traced.last_op(at) for at in range(len(outputs))],
        # Channels come first in PyTorch, whose models mostly take ImageNet's scaling.
        "guess": guess_normalisation(traced, IMAGENET if top == 2 else MINUS_ONE_TO_ONE),
    }


def _declared(value: Any) -> TensorSpec:
    """An input as the file declares it, with 0 for an axis of no fixed length."""
    kind = value.type.tensor_type
    try:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)).name
    except KeyError:
        raise UnreadableModel(f'its tensor "{value.name[:200]}" is not an array of numbers') from None
    return TensorSpec(value.name, tuple(max(axis.dim_value, 0) for axis in kind.shape.dim), dtype)


def _default_size(graph: Any, properties: dict[str, str]) -> tuple[int, int]:
    """The height and width for an input that has none."""
    with suppress(*DAMAGE, SyntaxError):
        height, width = map(int, ast.literal_eval(properties["imgsz"][:100]))
        if min(height, width) > 0:
            return height, width
    ranks = [len(each.type.tensor_type.shape.dim) for each in graph.output]
    return (CLASSIFIER_SIDE,) * 2 if ranks == [2] else (DETECTOR_SIDE,) * 2


def _picture_shape(picture: TensorSpec, top: int, size: tuple[int, int]) -> tuple[int, ...]:
    usual = (1, *size, 3) if top == 1 else (1, 3, *size)
    return tuple(own or default for own, default in zip(picture.shape, usual, strict=True))


def _constant(spec: TensorSpec, height: int, width: int) -> list[float]:
    """The value for an input that scales the boxes, such that they come in the picture input's own pixels."""
    values = {"size": [width, height], "shape": [height, width], "scale": [1, 1]}
    for word, pair in values.items():
        if word in spec.name.lower() and len(spec.shape) == 2 and spec.shape[1] in (0, 2):
            return list(pair)
    raise UnreadableModel(f"it has an input beside the picture that edgesight can't fill: {spec}")


def _run(model: Any, feed: dict[str, Array], traced: OnnxGraph) -> dict[str, Any]:
    """The outputs by name. It adds outputs to the model, for what `traced` needs."""
    graph, (tensors, bounds) = model.graph, traced.needs()
    graph.node.extend(onnx.helper.make_node("Shape", [name], [_SHAPE.format(name)]) for name in tensors)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in (*map(_SHAPE.format, tensors), *bounds))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        values = session.run(None, feed)
    except Exception as error:  # its errors share no other base class
        cause = re.sub(
            r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+:\d+ .*?\) ", "", " ".join(str(error).split())
        )
        raise UnreadableModel(f"ONNX Runtime can't run it: {cause[:400]}") from None
    results = dict(zip((each.name for each in graph.output), values, strict=True))
    traced.shapes = {name: tuple(results[_SHAPE.format(name)].tolist()) for name in tensors}
    traced.values = {name: results[name] for name in bounds}
    return results


def _spec_of(name: str, value: Any) -> TensorSpec:
    """An output as a run gave it. A list that is empty for a blank picture is given one row."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiub":
        raise UnreadableModel(f'its tensor "{name[:200]}" is not an array of numbers')
    return TensorSpec(name, (*value.shape[:1], *(side or 1 for side in value.shape[1:])), value.dtype.name)


def _as_given(spec: TensorSpec) -> TensorSpec:
    """A worker takes and gives float32, whatever the model's own precision."""
    return replace(spec, dtype="float32") if spec.dtype.startswith("float") else spec


def _origins(traced: OnnxGraph, position: int, spec: TensorSpec) -> Array:
    """An output's origins, with a length of 1 on each axis along which they are all alike."""
    with suppress(*DAMAGE, RecursionError):
        origins = np.broadcast_to(traced.output_origins(position), spec.shape)
        for axis in range(origins.ndim):
            first = origins.take([0], axis)
            origins = first if (origins == first).all() else origins
        if math.prod(origins.shape) <= MAX_ORIGINS:
            return origins
    return np.array(Origin.UNKNOWN)
