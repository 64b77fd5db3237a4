"""Ops that sum up, or pick from, an axis."""

from collections.abc import Sequence

from edgesight.graph.ops.nodes import FLOAT, NUMBERS, apply, axis_of, integers, result_of, typed
from edgesight.graph.ops.shapes import transpose
from edgesight.graph.tensor import Node, Operand, Tensor, require

Axes = int | Sequence[int] | None  # None: all
INT32 = 2  # the schema's TensorType


def reduce_sum(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("SUM", typed("reduce_sum", x, NUMBERS), axis, keepdims)


def reduce_mean(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("MEAN", typed("reduce_mean", x, FLOAT), axis, keepdims)


def reduce_max(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("REDUCE_MAX", typed("reduce_max", x, NUMBERS), axis, keepdims)


def reduce_min(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("REDUCE_MIN", typed("reduce_min", x, NUMBERS), axis, keepdims)


def _reduce(op: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    given = range(x.rank) if axis is None else [axis] if isinstance(axis, int) else axis
    axes = sorted({axis_of("reduce", x, one) for one in given})
    if not axes:
        return x
    shape = [1 if at in axes else side for at, side in enumerate(x.shape) if keepdims or at not in axes]
    return apply(op, [x, integers(axes)], shape, "ReducerOptions", keepDims=keepdims)


def arg_max(x: Operand, axis: int = -1) -> Tensor:
    x = typed("arg_max", x, NUMBERS)
    axis = axis_of("arg_max", x, axis)
    node = Node("ARG_MAX", (x, integers([axis])), "ArgMaxOptions", {"outputType": INT32})
    return result_of(node, x.shape[:axis] + x.shape[axis + 1 :], "int32")


def top_k(x: Operand, k: int) -> tuple[Tensor, Tensor]:
    """The largest `k` along the last axis, largest first, and their indices."""
    x = typed("top_k", x, NUMBERS)
    require(0 < k <= x.shape[axis_of("top_k", x, -1)], f"top_k can't take {k} from the last axis of {x}")
    node, shape = Node("TOPK_V2", (x, integers(k))), (*x.shape[:-1], k)
    return result_of(node, shape, x.dtype), result_of(node, shape, "int32")


def softmax(x: Operand, axis: int = -1) -> Tensor:
    x = typed("softmax", x)
    axis = axis_of("softmax", x, axis)
    if axis == x.rank - 1:
        return apply("SOFTMAX", [x], x.shape, "SoftmaxOptions", beta=1.0)
    swapped = list(range(x.rank))
    swapped[axis], swapped[-1] = swapped[-1], axis
    return transpose(softmax(transpose(x, swapped)), swapped)
