"""A tensor, and what every op does: check its operands, and add a node."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from edgesight import graph  # the operators below are the package's ops, looked up when they are used
from edgesight.errors import InputError
from edgesight.values.tensors import Array

DTYPES = ("float32", "int32", "int16", "int8", "uint8", "bool")
QUANTISED_DTYPES = ("int16", "int8", "uint8")
MAX_RANK = 6

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = int | slice | EllipsisType | None
Axes: TypeAlias = int | Sequence[int] | None  # None: all


FLOAT = ("float32",)
NUMBERS = ("float32", "int32")
BOOL = ("bool",)
NOT_ELEMENTWISE = "== and != don't compare a tensor's elements: use equal() or not_equal()"
_VALUES = (int, float, np.generic, np.ndarray, list, tuple)


class GraphError(InputError):
    """The line that raised this would make a graph that can't run."""


def require(condition: object, message: str) -> None:
    """Raises GraphError with `message` unless the condition holds."""
    if not condition:
        raise GraphError(message)


class _Identity(int):
    """What == gives for two tensors. Lists and dicts can use it, but no op takes it as a value."""


@dataclass(frozen=True, eq=False)
class Node:
    """One operator. `op`, `table` and the keys of `options` are names in the TFLite schema."""

    op: str
    inputs: tuple[Tensor, ...]
    table: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    outputs: list[Tensor] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A placeholder has a `name`, a constant has a `value`, and any other tensor has a `node`."""

    shape: Shape
    dtype: str
    scale: float = 0.0  # 0 means not quantised
    zero_point: int = 0
    name: str | None = None
    value: Array | None = None
    node: Node | None = None
    channel_scales: Array | None = None  # of a layer's int8 weights; it broadcasts against `value`

    __array_ufunc__ = None  # makes numpy leave `array + tensor` to us

    def __post_init__(self) -> None:
        require(self.dtype in DTYPES, f"{self.dtype} is not one of {', '.join(DTYPES)}")
        require(all(side > 0 for side in self.shape), f"{self} would be empty")
        require(self.rank <= MAX_RANK, f"{self} has more than {MAX_RANK} axes")
        if self.scale:
            require(self.dtype in QUANTISED_DTYPES, f"{self.dtype} can't be quantised")
            require(self.scale > 0, f"a scale must be positive, not {self.scale}")
            span = np.iinfo(self.dtype)
            require(span.min <= self.zero_point <= span.max, f"{self.dtype} has no {self.zero_point}")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return self.rank

    @property
    def T(self) -> Tensor:  # noqa: N802
        return self.transpose()

    def __str__(self) -> str:
        return f"{'quantised ' if self.scale else ''}{self.dtype}{list(self.shape)}"

    def __repr__(self) -> str:
        origin = f"from {self.node.op}" if self.node else "constant" if self.name is None else repr(self.name)
        scale = f", scale={self.scale:g}, zero_point={self.zero_point}" if self.scale else ""
        return f"Tensor({self}{scale}, {origin})"

    def __bool__(self) -> bool:
        raise GraphError("a tensor has no value until its graph runs: choose with select(), not `if`")

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        require(not isinstance(other, _VALUES), NOT_ELEMENTWISE)
        return _Identity(self is other)

    def __ne__(self, other: object) -> Any:
        return _Identity(not self == other)

    def __add__(self, other: Operand) -> Tensor:
        return graph.add(self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return graph.add(self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return graph.subtract(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return graph.subtract(other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return graph.multiply(self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return graph.multiply(self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return graph.divide(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return graph.divide(other, self)

    def __pow__(self, other: Operand) -> Tensor:
        return graph.power(self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return graph.power(other, self)

    def __matmul__(self, other: Operand) -> Tensor:
        return graph.matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return graph.matmul(other, self)

    def __neg__(self) -> Tensor:
        return graph.multiply(self, -1)

    def __abs__(self) -> Tensor:
        return graph.absolute(self)

    def __lt__(self, other: Operand) -> Tensor:
        return graph.less(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return graph.less_equal(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return graph.greater(self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return graph.greater_equal(self, other)

    def __and__(self, other: Operand) -> Tensor:
        return graph.logical_and(self, other)

    def __or__(self, other: Operand) -> Tensor:
        return graph.logical_or(self, other)

    def __invert__(self) -> Tensor:
        return graph.logical_not(self)

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Tensor:
        return graph.index(self, key)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """As numpy's: a shape, or its sides one by one."""
        return graph.reshape(self, _unpacked(shape))

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        """As numpy's: with no axes, they are reversed."""
        return graph.transpose(self, _unpacked(axes) if axes else None)

    def swapaxes(self, first: int, second: int) -> Tensor:
        """With two axes exchanged."""
        return graph.swapaxes(self, first, second)

    def squeeze(self, axis: Axes = None) -> Tensor:
        """Without axes of length 1."""
        return graph.squeeze(self, axis)

    def flatten(self) -> Tensor:
        """With one axis."""
        return self.reshape(-1)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """Cast to another type."""
        return graph.cast(self, dtype)

    def clip(self, lowest: Operand, highest: Operand) -> Tensor:
        """Held between two bounds."""
        return graph.clip(self, lowest, highest)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Along `axis`, or of all values."""
        return graph.reduce_sum(self, axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Along `axis`, or of all values."""
        return graph.reduce_mean(self, axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Along `axis`, or of all values."""
        return graph.reduce_max(self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Along `axis`, or of all values."""
        return graph.reduce_min(self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None) -> Tensor:
        """The index of the largest value along `axis`."""
        return graph.argmax(self, axis)


def _unpacked(arguments: tuple[Any, ...]) -> Sequence[int]:
    """numpy's methods take `(2, 3)` or `2, 3`."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments


def listing(tensors: Iterable[Tensor]) -> str:
    """Their types and shapes, for an error."""
    return f"[{', '.join(map(str, tensors))}]"


Operand: TypeAlias = Tensor | Array | Sequence[Any] | float


def placeholder(
    name: str, shape: Sequence[int], dtype: str = "float32", *, scale: float = 0.0, zero_point: int = 0
) -> Tensor:
    """An input of a graph. With a `scale`, a stored value v stands for (v - zero_point) * scale."""
    return Tensor(fixed_shape("placeholder", shape), np.dtype(dtype).name, scale, zero_point, name=name)


def fixed_shape(name: str, shape: Sequence[Any]) -> Shape:
    """A shape whose sides are whole numbers. `name` is the op's, for the error."""
    is_whole = all(isinstance(side, int | float | np.number) and float(side).is_integer() for side in shape)
    require(is_whole, f"{name}: every side must be a fixed whole number, as 1 is for a batch: {list(shape)}")
    return tuple(map(int, shape))


def constant(value: Any, dtype: str | None = None, *, scale: float = 0.0, zero_point: int = 0) -> Tensor:
    """A copy of `value`, stored in the model. Floats become float32, and Python's integers int32."""
    require(not isinstance(value, _Identity), NOT_ELEMENTWISE)
    array = np.asarray(value)
    narrowed = {"float64": "float32", "float16": "float32", "int64": "int32"}
    array = array.astype(dtype or narrowed.get(array.dtype.name, array.dtype.name), order="C")
    return Tensor(array.shape, array.dtype.name, scale, zero_point, value=array)


def as_tensor(operand: Operand, dtype: str | None = None) -> Tensor:
    """A tensor as it is, and anything else as a constant."""
    return operand if isinstance(operand, Tensor) else constant(operand, dtype)


def result_of(node: Node, shape: Sequence[int], dtype: str, scale: float = 0.0, zero: int = 0) -> Tensor:
    """Add an output to a node."""
    tensor = Tensor(tuple(map(int, shape)), dtype, scale, zero, node=node)
    node.outputs.append(tensor)
    return tensor


def apply(
    op: str, inputs: Sequence[Tensor], shape: Sequence[int], table: str | None = None, **options: Any
) -> Tensor:
    """Add a node whose one result has the type of its first input."""
    first = inputs[0]
    node = Node(op, tuple(inputs), table, options)
    return result_of(node, shape, first.dtype, first.scale, first.zero_point)


def typed(name: str, operand: Operand, dtypes: Sequence[str] = FLOAT, rank: int | None = None) -> Tensor:
    """The operand as a tensor, checked for its type and rank. `name` is the op's, for the error."""
    tensor = as_tensor(operand, dtypes[0] if len(dtypes) == 1 else None)
    cure = "dequantise" if tensor.scale else "cast"
    require(tensor.dtype in dtypes, f"{name} takes {' or '.join(dtypes)}, not {tensor}: {cure} it first")
    require(rank in (None, tensor.rank), f"{name} takes a tensor with {rank} axes here, not {tensor}")
    return tensor


def alike(name: str, operands: Sequence[Operand]) -> list[Tensor]:
    """Tensors of one type. Plain numbers and arrays take that of the tensors among them."""
    model = as_tensor(next((item for item in operands if isinstance(item, Tensor)), operands[0]))
    tensors = [item if isinstance(item, Tensor) else _exactly(name, item, model.dtype) for item in operands]
    kinds = {(tensor.dtype, tensor.scale, tensor.zero_point) for tensor in tensors}
    require(len(kinds) == 1, f"{name} takes one type, not {listing(tensors)}: cast or dequantise first")
    return tensors


def _exactly(name: str, value: Any, dtype: str) -> Tensor:
    tensor = constant(value, dtype)
    kept = dtype == "float32" or np.array_equal(np.asarray(value, dtype), value)
    require(kept, f"{name}: {dtype} can't hold {value}: cast the tensor first")
    return tensor


def broadcast(name: str, *shapes: Shape) -> Shape:
    """The shape that numpy would broadcast these to."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise GraphError(f"{name}: shapes {listed} don't broadcast") from None


def axis_of(name: str, tensor: Tensor, axis: int) -> int:
    """A checked axis, counted from 0."""
    require(-tensor.rank <= axis < tensor.rank, f"{name}: {tensor} has no axis {axis}")
    return axis % tensor.rank


def integers(values: Sequence[Any] | int) -> Tensor:
    """An int32 constant."""
    return constant(values, "int32")
