"""The operators of a .tflite file, read as they are asked about."""

import functools
import importlib
from typing import Any

from tflite.Model import Model

from edgesight import limits
from edgesight.models.operators import Operator, OperatorGraph
from edgesight.models.structure import DTYPES
from edgesight.values.opcodes import op_name
from edgesight.values.tensors import Array

_FUSING = {
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
}


class TfliteGraph(OperatorGraph):
    """A file's first subgraph. Its methods raise DAMAGE for a damaged file."""

    def __init__(self, content: bytes) -> None:
        super().__init__()
        self._model = Model.GetRootAs(content)
        self._graph = self._model.Subgraphs(0)

    @property
    def input(self) -> int:
        return int(self._graph.Inputs(0))

    def output(self, position: int = 0) -> int:
        return int(self._graph.Outputs(position))

    def shape(self, tensor: int) -> tuple[int, ...]:
        entry = self._graph.Tensors(tensor)
        return tuple(entry.ShapeAsNumpy()[:8].tolist()) if entry.ShapeLength() else ()

    def producer(self, tensor: int) -> Operator | None:
        number = self._producers.get(tensor)
        return None if number is None else self._operator(number)

    def consumer(self, tensor: int) -> Operator | None:
        operators = map(self._operator, range(self._graph.OperatorsLength()))
        return next((operator for operator in operators if tensor in operator.inputs), None)

    def constant(self, tensor: int) -> Array | None:
        if (operator := self.producer(tensor)) and operator.name == "DEQUANTIZE":
            tensor = operator.inputs[0]
        entry = self._graph.Tensors(tensor)
        buffer = self._model.Buffers(entry.Buffer())
        if not buffer.DataLength() or entry.Sparsity() or entry.Type() not in DTYPES:
            return None
        values: Array = buffer.DataAsNumpy().view(DTYPES[entry.Type()]).reshape(self.shape(tensor))
        quantisation = entry.Quantization()
        if values.dtype.kind == "f" or not (quantisation and quantisation.ScaleLength()):
            return values
        # A filter's scales go by its first axis.
        real: Array = ((values.T - quantisation.ZeroPointAsNumpy()) * quantisation.ScaleAsNumpy()).T
        return real

    @functools.cached_property
    def _producers(self) -> dict[int, int]:
        operators = map(self._graph.Operators, range(self._graph.OperatorsLength()))
        return {tensor: at for at, each in enumerate(operators) for tensor in _numbers(each.OutputsAsNumpy())}

    def _operator(self, number: int) -> Operator:
        table = self._graph.Operators(number)
        name = op_name(self._model.OperatorCodes(table.OpcodeIndex()))
        return Operator(name, _numbers(table.InputsAsNumpy()), _numbers(table.OutputsAsNumpy()), table)

    def _has_activation(self, operator: Operator) -> bool:
        kind = _FUSING.get(operator.name)
        return bool(kind and _options(operator, kind).FusedActivationFunction())

    def _axis(self, concatenation: Operator) -> int:
        return int(_options(concatenation, "ConcatenationOptions").Axis())

    def _order(self, transpose: Operator) -> list[int] | None:
        order = self.constant(transpose.inputs[1])
        return None if order is None else order.tolist()

    def _begin(self, piece: Operator, rank: int) -> list[int] | None:
        begin = self.constant(piece.inputs[1])
        if begin is None or len(begin) != rank:
            return None
        ignored = 0
        if piece.name == "STRIDED_SLICE":
            strides = self.constant(piece.inputs[3])
            if strides is None or strides.tolist() != [1] * rank:
                return None
            ignored = _options(piece, "StridedSliceOptions").BeginMask()
        return [0 if ignored >> axis & 1 else at for axis, at in enumerate(begin.tolist())]


def _numbers(vector: Array | int) -> list[int]:
    """The generated readers give 0 for a vector that is absent."""
    return [] if isinstance(vector, int) else list(vector[: limits.MODEL_PARTS].tolist())


def _options(operator: Operator, kind: str) -> Any:
    # By its module: the command line doesn't run the package's __init__.
    options = getattr(importlib.import_module(f"tflite.{kind}"), kind)()
    table = operator.table.BuiltinOptions()
    options.Init(table.Bytes, table.Pos)
    return options
