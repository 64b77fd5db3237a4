"""Ops on each element that have no operator, such as activations, and softmax and top-k."""

import numpy as np

from edgesight.graph.checks import broadcast, require
from edgesight.graph.tensor import (
    BOOL,
    NUMBERS,
    Node,
    Operand,
    Tensor,
    alike,
    apply,
    axis_of,
    binary_op,
    integers,
    multiply,
    result_of,
    swapaxes,
    typed,
    unary_op,
)

ceil = unary_op("ceil", "CEIL")
cos = unary_op("cos", "COS")
elu = unary_op("elu", "ELU")
exp = unary_op("exp", "EXP")
floor = unary_op("floor", "FLOOR")
gelu = unary_op("gelu", "GELU", "GeluOptions")
hard_swish = unary_op("hard_swish", "HARD_SWISH")
log = unary_op("log", "LOG")
relu = unary_op("relu", "RELU")
relu6 = unary_op("relu6", "RELU6")
rsqrt = unary_op("rsqrt", "RSQRT")
sigmoid = unary_op("sigmoid", "LOGISTIC")
sin = unary_op("sin", "SIN")
sqrt = unary_op("sqrt", "SQRT")
square = unary_op("square", "SQUARE")
tanh = unary_op("tanh", "TANH")


equal = binary_op("equal", "EQUAL", gives="bool")
not_equal = binary_op("not_equal", "NOT_EQUAL", gives="bool")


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


def quantise(x: Operand, dtype: str, scale: float, zero_point: int = 0) -> Tensor:
    """Store round(x / scale) + zero_point, saturating."""
    x = typed("quantise", x)
    require(scale > 0, f"a scale must be positive, not {scale}")
    return result_of(Node("QUANTIZE", (x,)), x.shape, np.dtype(dtype).name, scale, zero_point)


def dequantise(x: Tensor) -> Tensor:
    """The float32 values that a quantised tensor stands for."""
    require(x.scale, f"dequantise takes a tensor with a scale, not {x}: cast it instead")
    return result_of(Node("DEQUANTIZE", (x,)), x.shape, "float32")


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
