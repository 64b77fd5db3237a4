"""The one writer of new .tflite files. It needs no runtime, so it works on 32-bit boards too."""

import importlib
import zipfile
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import flatbuffers
import numpy as np

from edgesight.graph.tensor import Node, Tensor
from edgesight.plumbing.files import write_atomically
from edgesight.values.tensors import Array

ALIGNMENT = 16  # of weights, as the schema asks
SCHEMA_VERSION = 3


class Signature(Protocol):
    """What the writer needs of a graph."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    nodes: Sequence[Node]


def serialise(signatures: Mapping[str, Signature]) -> bytes:
    """Graphs as the signatures of one flatbuffer."""
    tensors = {one for graph in signatures.values() for node in graph.nodes for one in node.inputs}
    weights = {one.buffer_key: one.value.nbytes for one in tensors if one.value is not None}
    writer = ModelWriter(sum(weights.values()))
    writer.buffers.append(writer.table("Buffer"))  # the format keeps the first one empty
    for name, graph in signatures.items():
        inputs = {key: writer.number(one, name, key) for key, one in graph.inputs.items()}
        outputs = {key: writer.number(one, name, key) for key, one in graph.outputs.items()}
        writer.add_nodes(graph.nodes, name)
        writer.end_graph(inputs, outputs, signature=name)
    return writer.to_bytes()


def write_model(path: Path, flatbuffer: bytes, packed_files: Mapping[str, bytes]) -> None:
    """Write a model, and after it a zip of the files, which is where TFLite's own tools keep labels."""
    with write_atomically(path) as file:
        file.write(flatbuffer)
        if packed_files:
            with zipfile.ZipFile(file, "w") as archive:
                for name, content in packed_files.items():
                    archive.writestr(zipfile.ZipInfo(name), content)  # undated: equal models, equal files


class AligningBuilder(flatbuffers.Builder):  # type: ignore[misc]
    """A flatbuffer builder that aligns weights. It starts with room for them, as growing would double it."""

    def __init__(self, weight_bytes: int) -> None:
        super().__init__(weight_bytes + weight_bytes // 16 + 4096)

    def CreateNumpyVector(self, array: Array) -> Any:  # noqa: N802
        if array.dtype == "uint8":
            self.Prep(ALIGNMENT, array.nbytes)
        return super().CreateNumpyVector(array)

    def to_bytes(self, model: int) -> bytes:
        """Finish the file, given the offset of its Model table."""
        self.Finish(model, file_identifier=b"TFL3")
        return bytes(memoryview(self.Bytes)[self.Head() :])


class ModelWriter:
    """Writes nodes in the order given, each just after those of its tensors that aren't written yet.

    The lists hold the offsets of tables. A file refers to a table by its number in such a list.
    """

    def __init__(self, weight_bytes: int) -> None:
        self.builder = AligningBuilder(weight_bytes)
        self.buffers: list[int] = []
        self.codes: list[int] = []
        self.tensors: list[int] = []  # of the current graph, as are the next two
        self.operators: list[int] = []
        self.numbers: dict[Tensor, int] = {}
        self._graphs: list[int] = []
        self._signatures: list[int] = []
        self._buffer_numbers: dict[Hashable, int] = {}  # equal constants are stored once in a file
        self._code_numbers: dict[str, int] = {}
        self._names: set[str] = set()

    def number(self, tensor: Tensor, prefix: str, name: str = "") -> int:
        """A tensor's number in the current graph. Writes a new one, named `name` or else PREFIX/NUMBER."""
        if tensor not in self.numbers:
            number = self.numbers[tensor] = len(self.tensors)
            name = name or f"{prefix}/{number}"
            while name in self._names:  # Google's quantizer needs each to be unique in the whole file
                name = f"{prefix}/{name}"
            self._names.add(name)
            self.tensors.append(self._tensor(tensor, name))
        return self.numbers[tensor]

    def add_nodes(self, nodes: Iterable[Node], prefix: str) -> None:
        """Append ops to the current graph. `prefix` begins the names of their new tensors."""
        for node in nodes:
            inputs = [self.number(tensor, prefix) for tensor in node.inputs]
            outputs = [self.number(tensor, prefix) for tensor in node.outputs]
            fields = {"OpcodeIndex": self._code_number(node.op)}
            fields |= {"Inputs": self._offset(inputs), "Outputs": self._offset(outputs)}
            if node.table:
                options = {key[0].upper() + key[1:]: value for key, value in node.options.items()}
                fields["BuiltinOptions"] = self.table(node.table, **options)
                fields["BuiltinOptionsType"] = _enum("BuiltinOptions", node.table)
            self.operators.append(self.table("Operator", **fields))

    def end_graph(
        self, inputs: Mapping[str, int], outputs: Mapping[str, int], signature: str | None = None
    ) -> None:
        """Close the current graph, given its ends' numbers by name. Only a signature stores the names."""

        def tensor_maps(ends: Mapping[str, int]) -> int:
            return self._vector(
                [self.table("TensorMap", Name=key, TensorIndex=at) for key, at in ends.items()]
            )

        if signature is not None:
            ends = {"Inputs": tensor_maps(inputs), "Outputs": tensor_maps(outputs)}
            self._signatures.append(
                self.table("SignatureDef", SignatureKey=signature, SubgraphIndex=len(self._graphs), **ends)
            )
        graph = self.table(
            "SubGraph",
            Name=signature,
            Tensors=self._vector(self.tensors),
            Operators=self._vector(self.operators),
            Inputs=list(inputs.values()),
            Outputs=list(outputs.values()),
        )
        self._graphs.append(graph)
        self.tensors, self.operators, self.numbers = [], [], {}

    def to_bytes(self) -> bytes:
        """Finish the file."""
        model = self.table(
            "Model",
            Version=SCHEMA_VERSION,
            Description="edgesight.graph",
            OperatorCodes=self._vector(self.codes),
            Subgraphs=self._vector(self._graphs),
            Buffers=self._vector(self.buffers),
            SignatureDefs=self._vector(self._signatures),
        )
        return self.builder.to_bytes(model)

    def table(self, kind: str, **fields: Any) -> int:
        """Write one of the schema's tables, and return its offset. A field that is None is left out."""
        values = {name: self._offset(value) for name, value in fields.items() if value is not None}
        module = importlib.import_module(f"tflite.{kind}")
        getattr(module, f"{kind}Start")(self.builder)
        for name, value in values.items():
            getattr(module, f"{kind}Add{name}")(self.builder, value)
        return int(getattr(module, f"{kind}End")(self.builder))

    def _offset(self, value: Any) -> Any:
        """Write a text, an array or a list of int32, and return its offset. A number is returned as it is."""
        if isinstance(value, str):
            return self.builder.CreateString(value)
        if isinstance(value, list | tuple):
            value = np.array(value, np.int32)
        return self.builder.CreateNumpyVector(value) if isinstance(value, np.ndarray) else value

    def _vector(self, tables: Sequence[int]) -> int:
        self.builder.StartVector(4, len(tables), 4)
        for offset in reversed(tables):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def _code_number(self, op: str) -> int:
        if op not in self._code_numbers:
            self._code_numbers[op] = self._new_code(op)
        return self._code_numbers[op]

    def _new_code(self, op: str) -> int:
        code = _enum("BuiltinOperator", op)
        short = min(code, _enum("BuiltinOperator", "PLACEHOLDER_FOR_GREATER_OP_CODES"))
        self.codes.append(self.table("OperatorCode", DeprecatedBuiltinCode=short, BuiltinCode=code))
        return len(self.codes) - 1

    def _tensor(self, tensor: Tensor, name: str) -> int:
        return self.table(
            "Tensor",
            Name=name,
            Shape=tensor.shape,
            Type=_enum("TensorType", tensor.dtype.upper()),
            Buffer=self._buffer_number(tensor),
            Quantization=self._quantisation(tensor),
            HasRank=not tensor.shape,  # tells a scalar from a tensor of unknown rank
        )

    def _buffer_number(self, tensor: Tensor) -> int:
        if tensor.value is None:
            return 0
        if (key := tensor.buffer_key) not in self._buffer_numbers:
            self._buffer_numbers[key] = len(self.buffers)
            self.buffers.append(self.table("Buffer", Data=tensor.value.reshape(-1).view(np.uint8)))
        return self._buffer_numbers[key]

    def _quantisation(self, tensor: Tensor) -> int | None:
        scales = np.array([tensor.scale]) if tensor.channel_scales is None else tensor.channel_scales
        if not scales.any():
            return None
        return self.table(
            "QuantizationParameters",
            Scale=scales.ravel().astype(np.float32),
            ZeroPoint=np.full(scales.size, tensor.zero_point, np.int64),
            QuantizedDimension=int(np.argmax(scales.shape)),
        )


def _enum(kind: str, name: str) -> int:
    """A value of one of the schema's enums, from the one module of `tflite` that holds it."""
    return int(getattr(getattr(importlib.import_module(f"tflite.{kind}"), kind), name))
