"""A tensor: a shape, a type, and where its values come from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from edgesight import graph  # the operators below are the package's ops, looked up when they are used
from edgesight.errors import InputError
from edgesight.tensors import Array

DTYPES = ("float32", "int32", "int16", "int8", "uint8", "bool")
QUANTISED_DTYPES = ("int16", "int8", "uint8")
MAX_RANK = 6

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = int | slice | EllipsisType | None


class GraphError(InputError):
    """The line that raised this would make a graph that can't run."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise GraphError(message)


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

    def __repr__(self) -> str:
        return f"{'quantised ' if self.scale else ''}{self.dtype}{list(self.shape)}"

    def __bool__(self) -> bool:
        raise GraphError("a tensor has no value until its graph runs: choose with select(), not `if`")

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

    def reshape(self, *shape: int) -> Tensor:
        return graph.reshape(self, shape)

    def transpose(self, *axes: int) -> Tensor:
        return graph.transpose(self, axes)


Operand: TypeAlias = Tensor | Array | Sequence[Any] | float


def placeholder(
    name: str, shape: Sequence[int], dtype: str = "float32", *, scale: float = 0.0, zero_point: int = 0
) -> Tensor:
    """An input of a graph. With a `scale`, a stored value v stands for (v - zero_point) * scale."""
    return Tensor(tuple(map(int, shape)), np.dtype(dtype).name, scale, zero_point, name=name)


def constant(value: Any, dtype: str | None = None, *, scale: float = 0.0, zero_point: int = 0) -> Tensor:
    """A copy of `value`, stored in the model. Floats become float32, and Python's integers int32."""
    array = np.asarray(value)
    narrowed = {"float64": "float32", "float16": "float32", "int64": "int32"}
    array = array.astype(dtype or narrowed.get(array.dtype.name, array.dtype.name), order="C")
    return Tensor(array.shape, array.dtype.name, scale, zero_point, value=array)


def as_tensor(operand: Operand, dtype: str | None = None) -> Tensor:
    return operand if isinstance(operand, Tensor) else constant(operand, dtype)
