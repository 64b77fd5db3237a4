"""Adds float ops before and after part of a .tflite, with no runtime: 32-bit boards have no LiteRT to do it.

A flatbuffer's offsets point forwards. So the old file goes in whole at the end of the new one, whose own
tables then refer to its tensors, operators and weights where they lie.
"""

import importlib
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import ArrayLike
from tflite.BuiltinOperator import BuiltinOperator
from tflite.BuiltinOptions import BuiltinOptions
from tflite.Model import Model
from tflite.TensorType import TensorType

from edgesight.graph.writer import ALIGNMENT, SCHEMA_VERSION
from edgesight.values.tensors import Array, TensorSpec

_OPTIONS = {"ADD": "AddOptions", "SUB": "SubOptions", "MUL": "MulOptions", "DIV": "DivOptions"}


class Splice:
    """Tensors are known by their numbers. Ops run in the order in which they are added.

    With `op_count`, it begins with that many of the old file's ops, and holds only the bytes from their
    tables on. For a file that a Splice wrote, that leaves out all that was added after those ops.
    """

    def __init__(self, content: bytes, op_count: int = 0) -> None:
        self._builder = flatbuffers.Builder(2 * len(content))
        model = Model.GetRootAs(content)
        self._graph, self._content = model.Subgraphs(0), content
        operators = [self._graph.Operators(n) for n in range(op_count)]
        tensors, buffers, codes = _tables_for(model, operators)
        cut = min(map(_first_byte, [*operators, *tensors, *buffers, *codes])) if operators else 0
        kept = bytes(cut % ALIGNMENT) + content[cut:]
        # Where the old file's first byte is, or would be. A vector begins with its length.
        self._start = self._bytes(np.frombuffer(kept, np.uint8)) - 4 + len(content) - len(kept)
        self._tensors, self._codes = list(map(self._place_of, tensors)), list(map(self._place_of, codes))
        self._buffers = list(map(self._old_buffer, buffers))
        self._operators = list(map(self._place_of, operators))
        self._shapes: dict[int, tuple[int, ...]] = {}

    def tensor(self, spec: TensorSpec, buffer: int = 0) -> int:
        """A new one."""
        builder, fields = self._builder, {}
        if spec.scale:
            scale = builder.CreateNumpyVector(np.array([spec.scale], np.float32))
            zero_point = builder.CreateNumpyVector(np.array([spec.zero_point], np.int64))
            fields["Quantization"] = self._table("QuantizationParameters", Scale=scale, ZeroPoint=zero_point)
        number, kind = len(self._tensors), getattr(TensorType, spec.dtype.upper())
        name, shape = builder.CreateString(spec.name or f"taught/{number}"), self._integers(spec.shape)
        self._tensors.append(
            self._table("Tensor", Name=name, Shape=shape, Type=kind, Buffer=buffer, **fields)
        )
        self._shapes[number] = spec.shape
        return number

    def constant(self, values: ArrayLike, dtype: str = "float32") -> int:
        """A tensor that is stored in the file."""
        array = np.ascontiguousarray(values, dtype)
        self._buffers.append(self._table("Buffer", Data=self._bytes(array.reshape(-1).view(np.uint8))))
        return self.tensor(TensorSpec("", array.shape, dtype), len(self._buffers) - 1)

    def add(
        self, op: str, inputs: Sequence[int], shape: Sequence[int], table: str = "", **options: Any
    ) -> int:
        """An op with one float output."""
        output = self.tensor(TensorSpec("", tuple(shape), "float32"))
        self._add(op, inputs, output, table, options)
        return output

    def arithmetic(self, op: str, first: int, second: int | float | Array) -> int:
        """`second` is a tensor's number, or else a constant."""
        other = second if isinstance(second, int) else self.constant(second)
        shape = np.broadcast_shapes(self._shapes[first], self._shapes[other])
        return self.add(op, [first, other], shape, _OPTIONS.get(op, ""))

    def reduce(self, op: str, tensor: int) -> int:
        """Over every axis but the batch's, each kept with a length of 1."""
        rank = len(self._shapes[tensor])
        axes = self.constant(range(1, rank), "int32")
        return self.add(op, [tensor, axes], (1,) * rank, "ReducerOptions", KeepDims=True)

    def dense(self, tensor: int, weights: Array, bias: Array) -> int:
        """`weights` has a row for each output."""
        inputs = [tensor, self.constant(weights), self.constant(bias)]
        return self.add("FULLY_CONNECTED", inputs, (1, len(bias)), "FullyConnectedOptions")

    def run_base(self, real_input: int, last: int) -> int:
        """The old file's ops, from its input up to its tensor `last`. Returns that tensor's real values."""
        graph = self._graph
        entry = graph.Tensors(graph.Inputs(0))
        is_quantised = (
            entry.Type() != TensorType.FLOAT32 and entry.Quantization() and entry.Quantization().ScaleLength()
        )
        if is_quantised:
            self._add("QUANTIZE", [real_input], graph.Inputs(0))
        elif entry.Type() == TensorType.FLOAT32:
            self._add(
                "RESHAPE", [real_input, self.constant(self._shapes[real_input], "int32")], graph.Inputs(0)
            )
        else:
            self._add("CAST", [real_input], graph.Inputs(0))
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            self._operators.append(self._place_of(operator))
            if last in operator.OutputsAsNumpy():
                break
        self._shapes[last] = shape = tuple(graph.Tensors(last).ShapeAsNumpy().tolist())
        return (
            last
            if graph.Tensors(last).Type() == TensorType.FLOAT32
            else self.add("DEQUANTIZE", [last], shape)
        )

    def to_bytes(self, first: int, last: int) -> bytes:
        """The new file, with this input and this output."""
        ends = {"Inputs": self._integers([first]), "Outputs": self._integers([last])}
        graph = self._table(
            "SubGraph", Tensors=self._tables(self._tensors), Operators=self._tables(self._operators), **ends
        )
        model = self._table(
            "Model",
            Version=SCHEMA_VERSION,
            OperatorCodes=self._tables(self._codes),
            Subgraphs=self._tables([graph]),
            Buffers=self._tables(self._buffers),
        )
        self._builder.Finish(model, file_identifier=b"TFL3")
        return bytes(self._builder.Output())

    def _add(
        self,
        op: str,
        inputs: Sequence[int],
        output: int,
        table: str = "",
        options: dict[str, Any] | None = None,
    ) -> None:
        code = getattr(BuiltinOperator, op)
        self._codes.append(
            self._table("OperatorCode", DeprecatedBuiltinCode=code, BuiltinCode=code, Version=1)
        )
        fields = {"Inputs": self._integers(inputs), "Outputs": self._integers([output])}
        if table:
            fields["BuiltinOptions"] = self._table(table, **options or {})
            fields["BuiltinOptionsType"] = getattr(BuiltinOptions, table)
        self._operators.append(self._table("Operator", OpcodeIndex=len(self._codes) - 1, **fields))

    def _place_of(self, old: Any) -> int:
        return int(self._start - old._tab.Pos)

    def _old_buffer(self, buffer: Any) -> int:
        if buffer.Offset() <= 1:
            return self._place_of(buffer)
        # These weights are found by their place in the file, which has moved.
        return self._table(
            "Buffer", Data=self._bytes(np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset()))
        )

    def _table(self, kind: str, **fields: Any) -> int:
        module = importlib.import_module(f"tflite.{kind}")
        getattr(module, f"{kind}Start")(self._builder)
        for name, value in fields.items():
            getattr(module, f"{kind}Add{name}")(self._builder, value)
        return int(getattr(module, f"{kind}End")(self._builder))

    def _tables(self, places: Sequence[int]) -> int:
        self._builder.StartVector(4, len(places), 4)
        for place in reversed(places):
            self._builder.PrependUOffsetTRelative(place)
        return int(self._builder.EndVector())

    def _integers(self, values: Sequence[int]) -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, np.int32)))

    def _bytes(self, array: Array) -> int:
        self._builder.Prep(ALIGNMENT, array.nbytes)
        return int(self._builder.CreateNumpyVector(array))


def _tables_for(model: Any, operators: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The tensors, buffers and op codes, each up to the last that these ops use. For no ops, all."""
    graph = model.Subgraphs(0)
    tensors, buffers, codes = graph.TensorsLength(), model.BuffersLength(), model.OperatorCodesLength()
    if operators:
        used = np.concatenate(
            [ends for op in operators for ends in (op.InputsAsNumpy(), op.OutputsAsNumpy())]
        )
        tensors = min(tensors, 1 + int(used.max()))
        buffers = min(buffers, 1 + max(graph.Tensors(n).Buffer() for n in range(tensors)))
        codes = min(codes, 1 + max(op.OpcodeIndex() for op in operators))
    return (
        [graph.Tensors(n) for n in range(tensors)],
        [model.Buffers(n) for n in range(buffers)],
        [model.OperatorCodes(n) for n in range(codes)],
    )


def _first_byte(old: Any) -> int:
    """A table begins with the distance to its vtable, which may lie before it."""
    at = int(old._tab.Pos)
    return at - max(int.from_bytes(old._tab.Bytes[at : at + 4], "little", signed=True), 0)
