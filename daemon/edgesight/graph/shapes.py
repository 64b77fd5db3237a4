"""Ops that join, split and repeat tensors, and change no element. They take any type, quantised too."""

from collections.abc import Sequence

from edgesight.graph.checks import listing, require
from edgesight.graph.tensor import (
    Operand,
    Tensor,
    alike,
    apply,
    as_tensor,
    axis_of,
    index,
    integers,
    reshape,
    typed,
)


def concatenate(parts: Sequence[Operand], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    require(len(parts), "concatenate takes at least one tensor")
    tensors = alike("concatenate", parts)
    axis = axis_of("concatenate", tensors[0], axis)
    others = {(part.rank, part.shape[:axis], part.shape[axis + 1 :]) for part in tensors}
    require(len(others) == 1, f"concatenate: {listing(tensors)} differ beyond axis {axis}")
    if len(tensors) == 1:
        return tensors[0]
    shape = list(tensors[0].shape)
    shape[axis] = sum(part.shape[axis] for part in tensors)
    return apply("CONCATENATION", tensors, shape, "ConcatenationOptions", axis=axis)


def stack(parts: Sequence[Operand], axis: int = 0) -> Tensor:
    """Join tensors along a new axis."""
    require(len(parts), "stack takes at least one tensor")
    return concatenate([expand_dims(part, axis) for part in alike("stack", parts)], axis)


def expand_dims(x: Operand, axis: int) -> Tensor:
    """Insert an axis of length 1."""
    x = as_tensor(x)
    require(-x.rank - 1 <= axis <= x.rank, f"expand_dims: {x} has no place {axis}")
    axis %= x.rank + 1
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def split(x: Operand, count: int, axis: int = 0) -> list[Tensor]:
    """Cut an axis into `count` equal parts."""
    x = as_tensor(x)
    axis = axis_of("split", x, axis)
    require(count > 0 and x.shape[axis] % count == 0, f"split: axis {axis} of {x} isn't {count} equal parts")
    step, before = x.shape[axis] // count, [slice(None)] * axis
    return [index(x, (*before, slice(start, start + step))) for start in range(0, x.shape[axis], step)]


def pad(x: Operand, widths: Sequence[tuple[int, int]]) -> Tensor:
    """Add zeros before and after, given a pair of counts for each axis."""
    x = as_tensor(x)
    require(len(widths) == x.rank <= 5, f"pad takes a pair for each of up to 5 axes, not {widths} for {x}")
    require(all(min(pair) >= 0 for pair in widths), f"pad can't take away: {widths}")
    shape = tuple(side + sum(pair) for side, pair in zip(x.shape, widths, strict=True))
    return x if shape == x.shape else apply("PAD", [x, integers(widths)], shape)


def tile(x: Operand, repeats: Sequence[int]) -> Tensor:
    """Repeat the tensor, with a count for each axis."""
    x = as_tensor(x)
    require(len(repeats) == x.rank, f"tile takes a count for each axis of {x}, not {list(repeats)}")
    return apply("TILE", [x, integers(repeats)], [a * b for a, b in zip(x.shape, repeats, strict=True)])


def gather(x: Operand, indices: Operand, axis: int = 0) -> Tensor:
    """As numpy's `take`, for indices from 0."""
    x, indices = as_tensor(x), typed("gather", indices, ["int32"])
    axis = axis_of("gather", x, axis)
    if indices.value is not None:
        inside = indices.value.min() >= 0 and indices.value.max() < x.shape[axis]
        require(inside, f"gather: an index is outside axis {axis} of {x}")
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return apply("GATHER", [x, indices], shape, "GatherOptions", axis=axis)
