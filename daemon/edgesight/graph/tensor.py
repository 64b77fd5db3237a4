"""A tensor, and the ops behind its operators and methods. Each op checks its operands, and adds a node.

The `Tensor` class comes last, because its operators are these functions. Other ops build on this module.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from edgesight.graph.checks import GraphError, Shape, broadcast, fixed_shape, listing, require
from edgesight.values.tensors import Array

DTYPES = ("float32", "int32", "int16", "int8", "uint8", "bool")
QUANTISED_DTYPES = ("int16", "int8", "uint8")
MAX_RANK = 6
INT32 = 2  # the schema's TensorType

Index: TypeAlias = int | slice | EllipsisType | None
Axes: TypeAlias = int | Sequence[int] | None  # None: all

FLOAT = ("float32",)
NUMBERS = ("float32", "int32")
BOOL = ("bool",)
NOT_ELEMENTWISE = "== and != don't compare a tensor's elements: use equal() or not_equal()"
_VALUES = (int, float, np.generic, np.ndarray, list, tuple)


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


def placeholder(
    name: str, shape: Sequence[int], dtype: str = "float32", *, scale: float = 0.0, zero_point: int = 0
) -> Tensor:
    """An input of a graph. With a `scale`, a stored value v stands for (v - zero_point) * scale."""
    return Tensor(fixed_shape("placeholder", shape), np.dtype(dtype).name, scale, zero_point, name=name)


def constant(value: Any, dtype: str | None = None, *, scale: float = 0.0, zero_point: int = 0) -> Tensor:
    """A copy of `value`, stored in the model. Floats become float32, and Python's integers int32."""
    require(not isinstance(value, _Identity), NOT_ELEMENTWISE)
    array = np.asarray(value)
    narrowed = {"float64": "float32", "float16": "float32", "int64": "int32"}
    array = array.astype(dtype or narrowed.get(array.dtype.name, array.dtype.name), order="C")
    return Tensor(array.shape, array.dtype.name, scale, zero_point, value=array)


def integers(values: Sequence[Any] | int) -> Tensor:
    """An int32 constant."""
    return constant(values, "int32")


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


def axis_of(name: str, tensor: Tensor, axis: int) -> int:
    """A checked axis, counted from 0."""
    require(-tensor.rank <= axis < tensor.rank, f"{name}: {tensor} has no axis {axis}")
    return axis % tensor.rank


def unary_op(
    name: str, op: str, table: str | None = None, dtypes: Sequence[str] = FLOAT
) -> Callable[[Operand], Tensor]:
    """Make the function for an op on each element of one tensor."""

    def unary(x: Operand) -> Tensor:
        x = typed(name, x, dtypes)
        return apply(op, [x], x.shape, table)

    return unary


def binary_op(
    name: str, op: str, table: str | None = None, dtypes: Sequence[str] = NUMBERS, gives: str | None = None
) -> Binary:
    """Make the function for an op on two tensors, which are broadcast. `gives` is the result's type."""

    def binary(a: Operand, b: Operand) -> Tensor:
        a, b = (typed(name, operand, dtypes) for operand in alike(name, [a, b]))
        return result_of(Node(op, (a, b), table), broadcast(name, a.shape, b.shape), gives or a.dtype)

    return binary


absolute = unary_op("absolute", "ABS")
add = binary_op("add", "ADD", "AddOptions")
subtract = binary_op("subtract", "SUB", "SubOptions")
multiply = binary_op("multiply", "MUL", "MulOptions")
divide = binary_op("divide", "DIV", "DivOptions", FLOAT)
power = binary_op("power", "POW", dtypes=FLOAT)
maximum = binary_op("maximum", "MAXIMUM")
minimum = binary_op("minimum", "MINIMUM")
less = binary_op("less", "LESS", gives="bool")
less_equal = binary_op("less_equal", "LESS_EQUAL", gives="bool")
greater = binary_op("greater", "GREATER", gives="bool")
greater_equal = binary_op("greater_equal", "GREATER_EQUAL", gives="bool")
logical_and = binary_op("logical_and", "LOGICAL_AND", dtypes=BOOL)
logical_or = binary_op("logical_or", "LOGICAL_OR", dtypes=BOOL)
logical_not = unary_op("logical_not", "LOGICAL_NOT", dtypes=BOOL)


def clip(x: Operand, lowest: Operand, highest: Operand) -> Tensor:
    """Limit each element to a range."""
    return minimum(maximum(x, lowest), highest)


def cast(x: Operand, dtype: DTypeLike) -> Tensor:
    """The same numbers in another type. Fractions are cut off towards zero."""
    x, dtype = as_tensor(x), np.dtype(dtype).name
    require(not x.scale, f"cast would ignore the scale of {x}: dequantise it instead")
    return x if x.dtype == dtype else result_of(Node("CAST", (x,)), x.shape, dtype)


def matmul(a: Operand, b: Operand, *, transpose_b: bool = False) -> Tensor:
    """Multiplies over the last two axes, and broadcasts over the others."""
    a, b = typed("matmul", a), typed("matmul", b)
    require(2 <= a.rank <= 5 and 2 <= b.rank <= 5, f"matmul takes 2 to 5 axes, not {a} and {b}")
    inner, columns = b.shape[:-3:-1] if transpose_b else b.shape[-2:]
    require(a.shape[-1] == inner, f"matmul: {a} has {a.shape[-1]} columns, but {b} has {inner} rows")
    shape = (*broadcast("matmul", a.shape[:-2], b.shape[:-2]), a.shape[-2], columns)
    return apply("BATCH_MATMUL", [a, b], shape, "BatchMatMulOptions", adjY=transpose_b)


def reduce_sum(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As numpy's `sum`."""
    return _reduce("SUM", typed("reduce_sum", x, NUMBERS), axis, keepdims)


def reduce_mean(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As numpy's `mean`."""
    return _reduce("MEAN", typed("reduce_mean", x, FLOAT), axis, keepdims)


def reduce_max(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As numpy's `max`."""
    return _reduce("REDUCE_MAX", typed("reduce_max", x, NUMBERS), axis, keepdims)


def reduce_min(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As numpy's `min`."""
    return _reduce("REDUCE_MIN", typed("reduce_min", x, NUMBERS), axis, keepdims)


def _reduce(op: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    given = range(x.rank) if axis is None else [axis] if isinstance(axis, int) else axis
    axes = sorted({axis_of("reduce", x, one) for one in given})
    if not axes:
        return x
    shape = [1 if at in axes else side for at, side in enumerate(x.shape) if keepdims or at not in axes]
    return apply(op, [x, integers(axes)], shape, "ReducerOptions", keepDims=keepdims)


def arg_max(x: Operand, axis: int = -1) -> Tensor:
    """The int32 index of the largest element along an axis."""
    x = typed("arg_max", x, NUMBERS)
    axis = axis_of("arg_max", x, axis)
    node = Node("ARG_MAX", (x, integers([axis])), "ArgMaxOptions", {"outputType": INT32})
    return result_of(node, x.shape[:axis] + x.shape[axis + 1 :], "int32")


def argmax(x: Operand, axis: int | None = None) -> Tensor:
    """As numpy's: with no axis it counts through all elements, where `arg_max` takes the last axis."""
    return arg_max(reshape(x, [-1])) if axis is None else arg_max(x, axis)


def reshape(x: Operand, shape: Sequence[int]) -> Tensor:
    """As numpy's `reshape`: one side may be -1, for whatever is left."""
    x, shape = as_tensor(x), fixed_shape("reshape", shape)
    known = math.prod(side for side in shape if side != -1)
    sides = tuple(x.size // max(known, 1) if side == -1 else side for side in shape)
    fits = math.prod(sides) == x.size and list(shape).count(-1) <= 1
    require(fits, f"reshape: {x} has {x.size} elements, which don't make {list(shape)}")
    if x.node and x.node.op == "RESHAPE":
        x = x.node.inputs[0]
    return x if sides == x.shape else copy_as(x, sides)


def copy_as(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Reshape into a new tensor, where `reshape` may give back the old one."""
    if not shape:
        return apply("RESHAPE", [x], shape, "ReshapeOptions", newShape=[])
    return apply("RESHAPE", [x, integers(shape)], shape)


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Tensor:
    """As numpy's `transpose`."""
    x = as_tensor(x)
    axes = range(x.rank)[::-1] if axes is None else axes
    order = [axis_of("transpose", x, axis) for axis in axes]
    require(sorted(order) == list(range(x.rank)), f"transpose: {list(axes)} isn't each axis of {x} once")
    shape = [x.shape[axis] for axis in order]
    moved = [axis for axis in order if x.shape[axis] > 1]
    return reshape(x, shape) if moved == sorted(moved) else apply("TRANSPOSE", [x, integers(order)], shape)


def swapaxes(x: Operand, first: int, second: int) -> Tensor:
    """As numpy's `swapaxes`."""
    x = as_tensor(x)
    first, second = axis_of("swapaxes", x, first), axis_of("swapaxes", x, second)
    return transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.rank)])


def squeeze(x: Operand, axis: Axes = None) -> Tensor:
    """Remove some axes of length 1, or all of them."""
    x = as_tensor(x)
    ones = {at for at, side in enumerate(x.shape) if side == 1}
    given = ones if axis is None else [axis] if isinstance(axis, int) else axis
    axes = {axis_of("squeeze", x, one) for one in given}
    require(axes <= ones, f"squeeze: axis {axis} of {x} is longer than 1")
    return reshape(x, [side for at, side in enumerate(x.shape) if at not in axes])


def index(x: Tensor, key: Index | tuple[Index, ...]) -> Tensor:
    """What `x[key]` does: numpy's integers, slices, `...` and None."""
    spans: list[range] = []
    shape: list[int] = []
    for item in _spelt_out(x, key if isinstance(key, tuple) else (key,)):
        if item is None:
            shape.append(1)
            continue
        side = x.shape[len(spans)]
        if isinstance(item, slice):
            spans.append(range(side)[item])
            shape.append(len(spans[-1]))
        else:
            require(-side <= item < side, f"index {item} is outside axis {len(spans)} of {x}")
            spans.append(range(side)[item:][:1])
    return reshape(_cut(x, spans), shape)


def _spelt_out(x: Tensor, key: tuple[Index, ...]) -> list[int | slice | None]:
    plain = all(isinstance(item, Index) for item in key)
    require(plain, "an index is made of integers, slices, ... and None: for lists and tensors use gather()")
    spare = x.rank - sum(isinstance(item, int | slice) for item in key)
    require(spare >= 0 and key.count(...) <= 1, f"too many indices for {x}")
    items: list[int | slice | None] = []
    for item in key if ... in key else (*key, ...):
        items += [slice(None)] * spare if item is ... else [item]
    return items


def _cut(x: Tensor, spans: Sequence[range]) -> Tensor:
    starts, shape = [span.start for span in spans], tuple(map(len, spans))
    if all(span == range(side) for span, side in zip(spans, x.shape, strict=True)):
        return x
    require(x.rank <= 5, f"only tensors of up to 5 axes can be sliced, not {x}")
    if all(span.step == 1 for span in spans):
        return apply("SLICE", [x, integers(starts), integers(shape)], shape)
    # Backwards to the very start, a range stops at -1, which TFLite would read as the last element.
    stops = [span.stop if span.stop >= 0 else -side - 1 for span, side in zip(spans, x.shape, strict=True)]
    steps = [span.step for span in spans]
    return apply("STRIDED_SLICE", [x, *map(integers, (starts, stops, steps))], shape, "StridedSliceOptions")


def _reflected(op: Binary) -> Binary:
    return lambda self, other: op(other, self)


def _unpacked(arguments: tuple[Any, ...]) -> Sequence[int]:
    """numpy's methods take `(2, 3)` or `2, 3`."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments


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

    @functools.cached_property
    def buffer_key(self) -> Hashable:
        """Equal for constants that may share a buffer in a file. Runtimes cache packed weights by buffer."""
        digest = hashlib.sha256(np.asarray(self.value).ravel().view(np.uint8).data).digest()
        scales = None if self.channel_scales is None else self.channel_scales.tobytes()
        return digest, self.shape, self.scale, scales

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

    __add__ = __radd__ = add
    __mul__ = __rmul__ = multiply
    __sub__, __rsub__ = subtract, _reflected(subtract)
    __truediv__, __rtruediv__ = divide, _reflected(divide)
    __pow__, __rpow__ = power, _reflected(power)
    __matmul__, __rmatmul__ = matmul, _reflected(matmul)
    __lt__, __le__, __gt__, __ge__ = less, less_equal, greater, greater_equal
    __and__, __or__, __invert__ = logical_and, logical_or, logical_not
    __abs__, __getitem__ = absolute, index
    swapaxes, squeeze, astype, clip, argmax = swapaxes, squeeze, cast, clip, argmax
    sum, mean, max, min = reduce_sum, reduce_mean, reduce_max, reduce_min

    def __neg__(self) -> Tensor:
        return multiply(self, -1)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """As numpy's: a shape, or its sides one by one."""
        return reshape(self, _unpacked(shape))

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        """As numpy's: with no axes, they are reversed."""
        return transpose(self, _unpacked(axes) if axes else None)

    def flatten(self) -> Tensor:
        """The same elements along one axis."""
        return self.reshape(-1)


Operand: TypeAlias = Tensor | Array | Sequence[Any] | float
Binary: TypeAlias = Callable[[Operand, Operand], Tensor]
