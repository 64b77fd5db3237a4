"""A model's operators as a graph, and what its last ones tell of the values in its outputs."""

import functools
import importlib
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from tflite.Model import Model

from edgesight import limits
from edgesight.models.structure import DTYPES
from edgesight.opcodes import op_name
from edgesight.tensors import Array

MAX_TRACED = 400  # tensors, for all of a model's outputs
MAX_MIXED_VALUES = limits.MODEL_TENSOR_BYTES  # in all the traced tensors whose values differ in origin


class Origin(IntEnum):
    """The last op that changed a value. Ops that only move, quantise or resize it don't count."""

    UNKNOWN = 0  # as behind the one op that an accelerator's compiler leaves
    CONSTANT = 1
    LINEAR = 2  # a convolution or a dense layer with no activation: logits, or offsets from anchors
    SIGMOID = 3
    SOFTMAX = 4
    EXPONENTIAL = 5  # perhaps times a constant
    ARITHMETIC = 6
    FEATURE = 7  # a hidden layer's activation, or a vector of length 1


_BY_OP = {
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"], Origin.LINEAR),
    **dict.fromkeys(["ADD", "SUB", "MUL", "DIV", "TANH", "MINIMUM", "MAXIMUM"], Origin.ARITHMETIC),
    **dict.fromkeys(
        ["RELU", "RELU6", "LEAKY_RELU", "PRELU", "HARD_SWISH", "GELU", "L2_NORMALIZATION"], Origin.FEATURE
    ),
    "Convolution2DTransposeBias": Origin.LINEAR,  # MediaPipe's
    "LOGISTIC": Origin.SIGMOID,
    "SOFTMAX": Origin.SOFTMAX,
    "EXP": Origin.EXPONENTIAL,
}
_FUSING = {
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
}
CONVERSIONS = ("QUANTIZE", "DEQUANTIZE", "CAST")
POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN")
RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_SLICES = ("SLICE", "STRIDED_SLICE")
_SPLITS = ("SPLIT", "SPLIT_V")
_MOVES = (*CONVERSIONS, *POOLS, *RESIZES, *RESHAPES, *_SLICES, *_SPLITS, "TRANSPOSE", "TILE", "BROADCAST_TO")


class Operator(NamedTuple):
    """One op, under its name in the schema, with the numbers of its tensors."""

    name: str
    inputs: list[int]
    outputs: list[int]
    table: Any


class OperatorGraph:
    """A file's first subgraph, read as it is asked about. Its methods raise DAMAGE for a damaged file."""

    def __init__(self, content: bytes) -> None:
        self._model = Model.GetRootAs(content)
        self._graph = self._model.Subgraphs(0)
        self._origins: dict[int, Array] = {}
        self._mixed_values = 0

    @property
    def input(self) -> int:
        return int(self._graph.Inputs(0))

    @property
    def output(self) -> int:
        return int(self._graph.Outputs(0))

    def output_origins(self, position: int) -> Array:
        """The `Origin` of each value of an output, in the output's shape."""
        tensor = self._graph.Outputs(position)
        return np.broadcast_to(self._trace(tensor), self.shape(tensor))

    def last_op(self, position: int) -> str:
        """The name of the last op before an output that does more than convert or reorder it."""
        operator = self.producer(self._graph.Outputs(position))
        for _ in range(MAX_TRACED):
            if operator is None or operator.name not in (*CONVERSIONS, *RESHAPES, "TRANSPOSE"):
                break
            operator = self.producer(operator.inputs[0])
        return operator.name if operator else ""

    def shape(self, tensor: int) -> tuple[int, ...]:
        """Empty for a scalar."""
        entry = self._graph.Tensors(tensor)
        return tuple(entry.ShapeAsNumpy()[:8].tolist()) if entry.ShapeLength() else ()

    def producer(self, tensor: int) -> Operator | None:
        """The op that writes this tensor. An input or a constant has none."""
        number = self._producers.get(tensor)
        return None if number is None else self._operator(number)

    def consumer(self, tensor: int) -> Operator | None:
        """The first op that reads a tensor."""
        operators = map(self._operator, range(self._graph.OperatorsLength()))
        return next((operator for operator in operators if tensor in operator.inputs), None)

    def constant(self, tensor: int) -> Array | None:
        """The real values of a tensor that is stored in the file, in any precision."""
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

    def _trace(self, tensor: int) -> Array:
        """One value if the whole tensor has one origin, else an array of its shape."""
        if tensor not in self._origins:
            self._origins[tensor] = _all(Origin.UNKNOWN)  # also ends a cycle in a damaged file
            if len(self._origins) <= MAX_TRACED:
                found = self._origins_of(tensor)
                self._origins[tensor] = _all(found.max()) if found.min() == found.max() else found
        return self._origins[tensor]

    def _origins_of(self, tensor: int) -> Array:
        if (operator := self.producer(tensor)) is None:
            return _all(Origin.UNKNOWN if tensor == self.input else Origin.CONSTANT)
        if operator.name == "CONCATENATION":
            return self._joined(operator, self.shape(tensor))
        if operator.name in _MOVES:
            source = self._trace(operator.inputs[operator.name == "SPLIT"])  # whose first input is the axis
            return self._moved(operator, source, tensor) if source.ndim else source
        if operator.name in _FUSING and _options(operator, _FUSING[operator.name]).FusedActivationFunction():
            return _all(Origin.FEATURE)
        if operator.name in ("MUL", "DIV"):
            return _all(self._product(operator))
        return _all(_BY_OP.get(operator.name, Origin.UNKNOWN))

    def _product(self, operator: Operator) -> Origin:
        first, second = map(self.producer, operator.inputs)
        for factor, other in ((first, operator.inputs[1]), (second, operator.inputs[0])):
            if factor and factor.name == "LOGISTIC" and factor.inputs == [other]:
                return Origin.FEATURE  # SiLU
        kinds = {int(kind) for tensor in operator.inputs for kind in np.unique(self._trace(tensor))}
        return Origin.EXPONENTIAL if kinds == {Origin.EXPONENTIAL, Origin.CONSTANT} else Origin.ARITHMETIC

    def _joined(self, operator: Operator, shape: tuple[int, ...]) -> Array:
        parts = [self._trace(tensor) for tensor in operator.inputs]
        if all(not part.ndim and part == parts[0] for part in parts):
            return parts[0]
        shapes = [self.shape(tensor) for tensor in operator.inputs]
        self._mixed_values += sum(int(np.prod(each, dtype=float)) for each in shapes)
        if self._mixed_values > MAX_MIXED_VALUES:
            return _all(Origin.UNKNOWN)
        axis = _options(operator, "ConcatenationOptions").Axis()
        joined = np.concatenate(list(map(np.broadcast_to, parts, shapes)), axis)
        return joined if joined.shape == shape else _all(Origin.UNKNOWN)

    def _moved(self, operator: Operator, source: Array, tensor: int) -> Array:
        """For a source whose values differ in origin."""
        shape, name = self.shape(tensor), operator.name
        moved = None
        if name in (*CONVERSIONS, *RESHAPES) and source.size == np.prod(shape, dtype=float):
            moved = source.reshape(shape)
        elif name == "TRANSPOSE" and (order := self.constant(operator.inputs[1])) is not None:
            moved = source.transpose(order.tolist())
        elif len(shape) == source.ndim and (starts := self._starts(operator, source.shape, tensor)):
            moved = source[tuple(slice(at, at + length) for at, length in zip(starts, shape, strict=True))]
        return moved if moved is not None and moved.shape == shape else _all(Origin.UNKNOWN)

    def _starts(self, operator: Operator, whole: tuple[int, ...], tensor: int) -> list[int] | None:
        """Where a slice or one part of a split begins on each axis."""
        if operator.name in _SPLITS:
            earlier = [self.shape(each) for each in operator.outputs[: operator.outputs.index(tensor)]]
            return [sum(s[axis] for s in earlier if s[axis] != side) for axis, side in enumerate(whole)]
        begin = self.constant(operator.inputs[1]) if operator.name in _SLICES else None
        if begin is None or len(begin) != len(whole):
            return None
        ignored = 0
        if operator.name == "STRIDED_SLICE":
            if not np.array_equal(self.constant(operator.inputs[3]), [1] * len(whole)):  # type: ignore[arg-type]
                return None
            ignored = _options(operator, "StridedSliceOptions").BeginMask()
        return [0 if ignored >> axis & 1 else at % whole[axis] for axis, at in enumerate(begin.tolist())]


def _all(origin: int) -> Array:
    return np.array(origin, np.uint8)


def _numbers(vector: Array | int) -> list[int]:
    """The generated readers give 0 for a vector that is absent."""
    return [] if isinstance(vector, int) else list(vector[: limits.MODEL_PARTS].tolist())


def _options(operator: Operator, kind: str) -> Any:
    # By its module: the command line doesn't run the package's __init__.
    options = getattr(importlib.import_module(f"tflite.{kind}"), kind)()
    table = operator.table.BuiltinOptions()
    options.Init(table.Bytes, table.Pos)
    return options
