"""What every op needs: checking operands, and adding a node."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgesight.graph.tensor import GraphError, Node, Operand, Shape, Tensor, as_tensor, constant, require

FLOAT = ("float32",)
NUMBERS = ("float32", "int32")
BOOL = ("bool",)


def result_of(node: Node, shape: Sequence[int], dtype: str, scale: float = 0.0, zero: int = 0) -> Tensor:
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
    require(len(kinds) == 1, f"{name} takes one type, not {tensors}: cast or dequantise first")
    return tensors


def _exactly(name: str, value: Any, dtype: str) -> Tensor:
    tensor = constant(value, dtype)
    kept = dtype == "float32" or np.array_equal(np.asarray(value, dtype), value)
    require(kept, f"{name}: {dtype} can't hold {value}: cast the tensor first")
    return tensor


def broadcast(name: str, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise GraphError(f"{name}: shapes {listed} don't broadcast") from None


def axis_of(name: str, tensor: Tensor, axis: int) -> int:
    require(-tensor.rank <= axis < tensor.rank, f"{name}: {tensor} has no axis {axis}")
    return axis % tensor.rank


def integers(values: Sequence[Any] | int) -> Tensor:
    return constant(values, "int32")
