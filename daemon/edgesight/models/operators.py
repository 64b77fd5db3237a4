"""A model's operators as a graph, and what its last ones tell of the values in its outputs."""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from edgesight import limits
from edgesight.values.tensors import Array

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
CONVERSIONS = ("QUANTIZE", "DEQUANTIZE", "CAST")
POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN")
RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_SLICES = ("SLICE", "STRIDED_SLICE")
_SPLITS = ("SPLIT", "SPLIT_V")
SELECTION = "SELECTION"  # any op that only picks or repeats values
_MOVES = (
    *CONVERSIONS, *POOLS, *RESIZES, *RESHAPES, *_SLICES, *_SPLITS,
    "TRANSPOSE", "TILE", "BROADCAST_TO", SELECTION,
)  # fmt: skip


class Operator(NamedTuple):
    """One op, with the numbers of its tensors."""

    name: str
    inputs: list[int]
    outputs: list[int]
    table: Any  # as the file has it


class OperatorGraph(ABC):
    """A model's graph in any format. Tensors go by number, and ops by TFLite's names."""

    def __init__(self) -> None:
        self._origins: dict[int, Array] = {}
        self._mixed_values = 0

    @property
    @abstractmethod
    def input(self) -> int:
        """The picture."""

    @abstractmethod
    def output(self, position: int = 0) -> int:
        """The tensor of one of the model's outputs."""

    def output_origins(self, position: int) -> Array:
        """The `Origin` of each value of an output, in the output's shape."""
        tensor = self.output(position)
        return np.broadcast_to(self._trace(tensor), self.shape(tensor))

    def last_op(self, position: int) -> str:
        """The name of the last op before an output that does more than convert or reorder it."""
        operator = self.producer(self.output(position))
        for _ in range(MAX_TRACED):
            if operator is None or operator.name not in (*CONVERSIONS, *RESHAPES, "TRANSPOSE"):
                break
            operator = self.producer(operator.inputs[0])
        return operator.name if operator else ""

    @abstractmethod
    def shape(self, tensor: int) -> tuple[int, ...]:
        """A tensor's shape, which is empty for a scalar."""

    @abstractmethod
    def producer(self, tensor: int) -> Operator | None:
        """The op that writes this tensor. An input or a constant has none."""

    @abstractmethod
    def consumer(self, tensor: int) -> Operator | None:
        """The first op that reads a tensor."""

    @abstractmethod
    def constant(self, tensor: int) -> Array | None:
        """The real values of a tensor that is stored in the file, in any precision."""

    @abstractmethod
    def _has_activation(self, operator: Operator) -> bool:
        """Whether an activation is fused into it."""

    @abstractmethod
    def _axis(self, concatenation: Operator) -> int:
        """The axis along which it joins."""

    @abstractmethod
    def _order(self, transpose: Operator) -> list[int] | None:
        """Its order of axes, if that is fixed."""

    @abstractmethod
    def _begin(self, piece: Operator, rank: int) -> list[int] | None:
        """Where a slice begins on each axis. None unless that is fixed, and it skips no value."""

    def _trace(self, tensor: int) -> Array:
        """A tensor's origin: one value if it has only one, or else an array of its shape."""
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
        if self._has_activation(operator):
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
        joined = np.concatenate(list(map(np.broadcast_to, parts, shapes)), self._axis(operator))
        return joined if joined.shape == shape else _all(Origin.UNKNOWN)

    def _moved(self, operator: Operator, source: Array, tensor: int) -> Array:
        """The origins after an op that moves values, where those of its source differ."""
        shape, name = self.shape(tensor), operator.name
        moved = None
        if name in (*CONVERSIONS, *RESHAPES) and source.size == np.prod(shape, dtype=float):
            moved = source.reshape(shape)
        elif name == "TRANSPOSE" and (order := self._order(operator)):
            moved = source.transpose(order)
        elif len(shape) == source.ndim and (starts := self._starts(operator, source.shape, tensor)):
            moved = source[tuple(slice(at, at + length) for at, length in zip(starts, shape, strict=True))]
        return moved if moved is not None and moved.shape == shape else _all(Origin.UNKNOWN)

    def _starts(self, operator: Operator, whole: tuple[int, ...], tensor: int) -> list[int] | None:
        """Where a slice or one part of a split begins on each axis."""
        if operator.name in _SPLITS:
            earlier = [self.shape(each) for each in operator.outputs[: operator.outputs.index(tensor)]]
            return [sum(s[axis] for s in earlier if s[axis] != side) for axis, side in enumerate(whole)]
        begin = self._begin(operator, len(whole)) if operator.name in _SLICES else None
        return begin and [at % side for at, side in zip(begin, whole, strict=True)]


def _all(origin: int) -> Array:
    return np.array(origin, np.uint8)
