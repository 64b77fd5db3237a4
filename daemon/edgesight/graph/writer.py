"""The bytes of a .tflite, through LiteRT's object API, for both authored and rewritten graphs."""

import hashlib
import importlib
import zipfile
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import flatbuffers
import numpy as np

from edgesight.errors import Unavailable
from edgesight.graph.tensor import Node, Tensor
from edgesight.plumbing.files import write_atomically
from edgesight.values.tensors import Array

ALIGNMENT = 16  # of weights, as the schema asks


SCHEMA_VERSION = 3


def load_schema() -> Any:
    """LiteRT's generated classes for the TFLite schema."""
    try:
        return importlib.import_module("ai_edge_litert.schema_py_generated")
    except ImportError:
        raise Unavailable(
            "writing a model needs the ai-edge-litert package, which is built only for 64-bit systems. "
            "Write the model on one of those, and copy the file here"
        ) from None


class _AligningBuilder(flatbuffers.Builder):  # type: ignore[misc]
    def CreateNumpyVector(self, array: Array) -> Any:  # noqa: N802
        if array.dtype == "uint8":
            self.Prep(ALIGNMENT, array.nbytes)
        return super().CreateNumpyVector(array)


def unpack(content: bytes) -> Any | None:
    """None if the model's weights lie outside its flatbuffer, at places that packing it again would move."""
    model = load_schema().ModelT.InitFromPackedBuf(content, 0)
    return None if any(buffer.offset > 1 for buffer in model.buffers or ()) else model


def pack(model: Any) -> bytes:
    """A model object as a flatbuffer."""
    weights = sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None)
    builder = _AligningBuilder(weights + weights // 16 + 4096)  # growing would double it
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


def write_model(path: Path, flatbuffer: bytes, packed_files: Mapping[str, bytes]) -> None:
    """The files go in a zip after the model, which is where TFLite's own tools keep labels."""
    with write_atomically(path) as file:
        file.write(flatbuffer)
        if packed_files:
            with zipfile.ZipFile(file, "w") as archive:
                for name, content in packed_files.items():
                    archive.writestr(zipfile.ZipInfo(name), content)  # undated: equal models, equal files


def opcode_index(model: Any, op: str) -> int:
    """Where a builtin op is in the model's table of codes. Adds it if need be."""
    schema = load_schema()
    builtin = getattr(schema.BuiltinOperator, op)
    codes = [builtin_code(code) for code in model.operatorCodes]
    if builtin in codes:
        return codes.index(builtin)
    short = min(builtin, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=short, builtinCode=builtin))
    return len(codes)


def builtin_code(code: Any) -> int:
    """An op's number, which older files keep in another field."""
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))


class Signature(Protocol):
    """What the writer needs of a graph."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    nodes: Sequence[Node]


def serialise(signatures: Mapping[str, Signature]) -> bytes:
    """Graphs as the signatures of one flatbuffer."""
    writer = _Writer()
    for name, signature in signatures.items():
        writer.add_signature(name, signature)
    return pack(writer.model)


def output_shapes(content: bytes) -> list[tuple[int, ...]]:
    """Of a model's first graph."""
    graph = load_schema().Model.GetRootAs(content).Subgraphs(0)
    return [tuple(graph.Tensors(at).ShapeAsNumpy().tolist()) for at in graph.OutputsAsNumpy()]


def extend(content: bytes, tail: Signature) -> bytes:
    """A model of one graph that was written here, followed by `tail`, whose inputs are its outputs."""
    writer = _Writer()
    writer.model = model = load_schema().ModelT.InitFromPackedBuf(content, 0)
    writer.add_signature("tail", tail)
    added, added_ends = model.subgraphs.pop(), model.signatureDefs.pop()
    (graph,), (ends,) = model.subgraphs, model.signatureDefs
    places = dict(zip(added.inputs, map(int, graph.outputs), strict=True))
    for at, tensor in enumerate(added.tensors):
        if at not in places:
            places[at] = len(graph.tensors)
            graph.tensors.append(tensor)
    for operator in added.operators:
        operator.inputs, operator.outputs = (
            [places[at] for at in end] for end in (operator.inputs, operator.outputs)
        )
    for output in added_ends.outputs:
        output.tensorIndex = places[output.tensorIndex]
    graph.operators += added.operators
    graph.outputs, ends.outputs = [places[at] for at in added.outputs], added_ends.outputs
    return pack(model)


class _Writer:
    def __init__(self) -> None:
        self._schema = schema = load_schema()
        self._buffers: dict[Hashable, int] = {}  # equal constants are stored once, across signatures too
        self._names: set[str] = set()
        self.model = schema.ModelT(
            version=SCHEMA_VERSION,
            description="edgesight.graph",
            buffers=[schema.BufferT()],  # the format keeps the first one empty
            operatorCodes=[],
            subgraphs=[],
            signatureDefs=[],
        )

    def add_signature(self, name: str, signature: Signature) -> None:
        schema, ends = self._schema, signature.inputs | signature.outputs
        inner = (tensor for node in signature.nodes for tensor in (*node.inputs, *node.outputs))
        places = {tensor: at for at, tensor in enumerate(dict.fromkeys([*ends.values(), *inner]))}
        names = {tensor: key for key, tensor in ends.items()}

        def mapped(tensors: Mapping[str, Tensor]) -> list[Any]:
            return [schema.TensorMapT(name=key, tensorIndex=places[one]) for key, one in tensors.items()]

        definition = schema.SignatureDefT(
            signatureKey=name,
            subgraphIndex=len(self.model.subgraphs),
            inputs=mapped(signature.inputs),
            outputs=mapped(signature.outputs),
        )
        subgraph = schema.SubGraphT(
            name=name,
            tensors=[
                self._tensor(tensor, self._unused(names.get(tensor, f"{name}/{at}"), name))
                for tensor, at in places.items()
            ],
            inputs=[places[tensor] for tensor in signature.inputs.values()],
            outputs=[places[tensor] for tensor in signature.outputs.values()],
            operators=[self._operator(node, places) for node in signature.nodes],
        )
        self.model.signatureDefs.append(definition)
        self.model.subgraphs.append(subgraph)

    def _unused(self, name: str, signature: str) -> str:
        """Google's quantizer needs each name to be unique in the whole file."""
        while name in self._names:
            name = f"{signature}/{name}"
        self._names.add(name)
        return name

    def _tensor(self, tensor: Tensor, name: str) -> Any:
        schema = self._schema
        kind = getattr(schema.TensorType, tensor.dtype.upper())
        entry = schema.TensorT(name=name, shape=list(tensor.shape), type=kind, hasRank=True)
        if tensor.scale:
            scale, zero_point = [tensor.scale], [tensor.zero_point]
            entry.quantization = schema.QuantizationParametersT(scale=scale, zeroPoint=zero_point)
        if (scales := tensor.channel_scales) is not None:
            entry.quantization = schema.QuantizationParametersT(
                scale=scales.ravel(),
                zeroPoint=np.zeros(scales.size, np.int64),
                quantizedDimension=int(np.argmax(scales.shape)),
            )
        if tensor.value is not None:
            data = tensor.value.reshape(-1).view(np.uint8)
            # A runtime may cache packed weights by their buffer, so the shape and scales must match too.
            digest = hashlib.sha256(data.data).digest()
            key = (digest, tensor.shape, tensor.scale, None if scales is None else scales.tobytes())
            if key not in self._buffers:
                self._buffers[key] = len(self.model.buffers)
                self.model.buffers.append(schema.BufferT(data=data))
            entry.buffer = self._buffers[key]
        return entry

    def _operator(self, node: Node, places: Mapping[Tensor, int]) -> Any:
        operator = self._schema.OperatorT(
            opcodeIndex=opcode_index(self.model, node.op),
            inputs=[places[tensor] for tensor in node.inputs],
            outputs=[places[tensor] for tensor in node.outputs],
        )
        if node.table:
            operator.builtinOptionsType = getattr(self._schema.BuiltinOptions, node.table)
            operator.builtinOptions = getattr(self._schema, f"{node.table}T")(**node.options)
        return operator
