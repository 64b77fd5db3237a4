"""Ops that move elements and change none. They take any type, quantised too."""

import math
from collections.abc import Sequence

from edgesight.graph.tensor import (
    Axes,
    Index,
    Operand,
    Tensor,
    alike,
    apply,
    as_tensor,
    axis_of,
    fixed_shape,
    integers,
    listing,
    require,
    typed,
)


def reshape(x: Operand, shape: Sequence[int]) -> Tensor:
    """One side may be -1: whatever is left."""
    x, shape = as_tensor(x), fixed_shape("reshape", shape)
    known = math.prod(side for side in shape if side != -1)
    sides = tuple(x.size // max(known, 1) if side == -1 else side for side in shape)
    fits = math.prod(sides) == x.size and list(shape).count(-1) <= 1
    require(fits, f"reshape: {x} has {x.size} elements, which don't make {list(shape)}")
    if x.node and x.node.op == "RESHAPE":
        x = x.node.inputs[0]
    return x if sides == x.shape else copy_as(x, sides)


def copy_as(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Always a new tensor, where `reshape` may give back the old one."""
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
    """`count` equal parts."""
    x = as_tensor(x)
    axis = axis_of("split", x, axis)
    require(count > 0 and x.shape[axis] % count == 0, f"split: axis {axis} of {x} isn't {count} equal parts")
    step, before = x.shape[axis] // count, [slice(None)] * axis
    return [index(x, (*before, slice(start, start + step))) for start in range(0, x.shape[axis], step)]


def pad(x: Operand, widths: Sequence[tuple[int, int]]) -> Tensor:
    """Zeros before and after, a pair of counts for each axis."""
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
