"""Ops on each element, with numpy's broadcasting, and reductions along an axis."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from edgesight.graph.shapes import reshape, swapaxes
from edgesight.graph.tensor import (
    BOOL,
    FLOAT,
    NUMBERS,
    Axes,
    Node,
    Operand,
    Tensor,
    alike,
    apply,
    as_tensor,
    axis_of,
    broadcast,
    integers,
    require,
    result_of,
    typed,
)

Unary = Callable[[Operand], Tensor]
Binary = Callable[[Operand, Operand], Tensor]

INT32 = 2  # the schema's TensorType


def _unary(name: str, op: str, table: str | None = None, dtypes: Sequence[str] = FLOAT) -> Unary:
    def unary(x: Operand) -> Tensor:
        x = typed(name, x, dtypes)
        return apply(op, [x], x.shape, table)

    return unary


def _binary(
    name: str, op: str, table: str | None = None, dtypes: Sequence[str] = NUMBERS, gives: str | None = None
) -> Binary:
    def binary(a: Operand, b: Operand) -> Tensor:
        a, b = (typed(name, operand, dtypes) for operand in alike(name, [a, b]))
        return result_of(Node(op, (a, b), table), broadcast(name, a.shape, b.shape), gives or a.dtype)

    return binary


absolute = _unary("absolute", "ABS")
ceil = _unary("ceil", "CEIL")
cos = _unary("cos", "COS")
elu = _unary("elu", "ELU")
exp = _unary("exp", "EXP")
floor = _unary("floor", "FLOOR")
gelu = _unary("gelu", "GELU", "GeluOptions")
hard_swish = _unary("hard_swish", "HARD_SWISH")

log = _unary("log", "LOG")
relu = _unary("relu", "RELU")
relu6 = _unary("relu6", "RELU6")
rsqrt = _unary("rsqrt", "RSQRT")
sigmoid = _unary("sigmoid", "LOGISTIC")
sin = _unary("sin", "SIN")
sqrt = _unary("sqrt", "SQRT")
square = _unary("square", "SQUARE")
tanh = _unary("tanh", "TANH")

add = _binary("add", "ADD", "AddOptions")
subtract = _binary("subtract", "SUB", "SubOptions")
multiply = _binary("multiply", "MUL", "MulOptions")
divide = _binary("divide", "DIV", "DivOptions", FLOAT)
power = _binary("power", "POW", dtypes=FLOAT)
maximum = _binary("maximum", "MAXIMUM")
minimum = _binary("minimum", "MINIMUM")

equal = _binary("equal", "EQUAL", gives="bool")
not_equal = _binary("not_equal", "NOT_EQUAL", gives="bool")
less = _binary("less", "LESS", gives="bool")
less_equal = _binary("less_equal", "LESS_EQUAL", gives="bool")
greater = _binary("greater", "GREATER", gives="bool")
greater_equal = _binary("greater_equal", "GREATER_EQUAL", gives="bool")

logical_and = _binary("logical_and", "LOGICAL_AND", dtypes=BOOL)
logical_or = _binary("logical_or", "LOGICAL_OR", dtypes=BOOL)
logical_not = _unary("logical_not", "LOGICAL_NOT", dtypes=BOOL)


def clip(x: Operand, lowest: Operand, highest: Operand) -> Tensor:
    """Limit each element to a range."""
    return minimum(maximum(x, lowest), highest)


def leaky_relu(x: Operand, slope: float = 0.01) -> Tensor:
    """x where it is positive, and `slope` times x elsewhere."""
    x = typed("leaky_relu", x)
    return apply("LEAKY_RELU", [x], x.shape, "LeakyReluOptions", alpha=slope)


def silu(x: Operand) -> Tensor:
    """x times sigmoid(x), also called swish."""
    return multiply(x, sigmoid(x))


def select(condition: Operand, chosen: Operand, otherwise: Operand) -> Tensor:
    """As numpy's `where`."""
    condition = typed("select", condition, BOOL)
    a, b = (typed("select", operand, NUMBERS) for operand in alike("select", [chosen, otherwise]))
    shape = broadcast("select", condition.shape, a.shape, b.shape)
    return result_of(Node("SELECT_V2", (condition, a, b)), shape, a.dtype)


def cast(x: Operand, dtype: DTypeLike) -> Tensor:
    """The same numbers in another type. Fractions are cut off towards zero."""
    x, dtype = as_tensor(x), np.dtype(dtype).name
    require(not x.scale, f"cast would ignore the scale of {x}: dequantise it instead")
    return x if x.dtype == dtype else result_of(Node("CAST", (x,)), x.shape, dtype)


def quantise(x: Operand, dtype: str, scale: float, zero_point: int = 0) -> Tensor:
    """Store round(x / scale) + zero_point, saturating."""
    x = typed("quantise", x)
    require(scale > 0, f"a scale must be positive, not {scale}")
    return result_of(Node("QUANTIZE", (x,)), x.shape, np.dtype(dtype).name, scale, zero_point)


def dequantise(x: Tensor) -> Tensor:
    """The float32 values that a quantised tensor stands for."""
    require(x.scale, f"dequantise takes a tensor with a scale, not {x}: cast it instead")
    return result_of(Node("DEQUANTIZE", (x,)), x.shape, "float32")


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


def top_k(x: Operand, k: int) -> tuple[Tensor, Tensor]:
    """The largest `k` along the last axis, largest first, and their indices."""
    x = typed("top_k", x, NUMBERS)
    require(0 < k <= x.shape[axis_of("top_k", x, -1)], f"top_k can't take {k} from the last axis of {x}")
    node, shape = Node("TOPK_V2", (x, integers(k))), (*x.shape[:-1], k)
    return result_of(node, shape, x.dtype), result_of(node, shape, "int32")


def softmax(x: Operand, axis: int = -1) -> Tensor:
    """Exponentials that sum to 1 along an axis."""
    x = typed("softmax", x)
    axis = axis_of("softmax", x, axis)
    if axis == x.rank - 1:
        return apply("SOFTMAX", [x], x.shape, "SoftmaxOptions", beta=1.0)
    return swapaxes(softmax(swapaxes(x, axis, -1)), axis, -1)
