"""How the length of each axis of each tensor depends on the size of a model's input."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from edgesight.errors import InputError
from edgesight.graph.editor import ELEMENTWISE, OMITTED, Editor

X, Y = 0, 1
Growth = tuple[int, int]  # pixels added to the input's width and height


class Side(NamedTuple):
    """The width or height of a feature map, which gains a cell for every `stride` pixels of the input."""

    direction: int
    cells: int
    stride: Fraction


class Flattened(NamedTuple):
    """Several axes as one, in row-major order."""

    factors: tuple["Axis", ...]


class Joined(NamedTuple):
    """Axes end to end, such as the levels of a pyramid."""

    parts: tuple["Axis", ...]
    is_joined: bool = True  # so that it never equals a Flattened


Axis = int | Side | Flattened | Joined  # an int is a fixed length
Axes = tuple[Axis, ...]


def length(axis: Axis, growth: Growth = (0, 0)) -> int:
    """Its length once the input has grown."""
    if isinstance(axis, int):
        return axis
    if isinstance(axis, Side):
        return axis.cells + growth[axis.direction] * axis.stride.denominator // axis.stride.numerator
    if isinstance(axis, Flattened):
        return math.prod(length(one, growth) for one in axis.factors)
    return sum(length(one, growth) for one in axis.parts)


def varies(*axes: Axis) -> bool:
    """Whether any of them depends on the input's size."""
    return not all(isinstance(axis, int) for axis in axes)


def factors(axes: Sequence[Axis]) -> list[Axis]:
    """The axes with none flattened."""
    return [one for axis in axes for one in (axis.factors if isinstance(axis, Flattened) else [axis])]


class Shapes:
    """The axes of a model's first subgraph. Raises InputError, with the cause, if its size can't change."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        shape = editor.shape(editor.inputs[0]) if len(editor.inputs) == 1 else ()
        if len(shape) != 4 or min(shape[1], shape[3]) > 4:
            raise InputError("its input is not one picture")
        y = 1 if shape[3] <= 4 else 2
        self.size = shape[y + 1], shape[y]
        sides = Side(Y, shape[y], Fraction(1)), Side(X, shape[y + 1], Fraction(1))
        self.varying: dict[int, Axes] = {editor.inputs[0]: (*shape[:y], *sides, *shape[y + 2 :])}
        for operator in editor.operators:
            if any(index in self.varying for index in operator.inputs):
                self._follow(operator)
        self.sides = {one for axes in self.varying.values() for one in axes if isinstance(one, Side)}

    def axes(self, index: int) -> Axes:
        """The axes of a tensor."""
        return self.varying.get(index) or self._editor.shape(index)

    def _follow(self, operator: Any) -> None:
        editor, name = self._editor, self._editor.op_name(operator)
        if (rule := Shapes._elementwise if name in ELEMENTWISE else _RULES.get(name)) is None:
            raise InputError(f"it has an op that is tied to one size, {name}")
        inputs = [self.axes(index) for index in operator.inputs if index != OMITTED]
        try:
            axes = tuple(rule(self, operator, inputs, editor.shape(operator.outputs[0])))
        except (IndexError, ValueError, ZeroDivisionError):
            raise InputError(f"it doesn't state the shapes at one of its {name} ops") from None
        for output in map(int, operator.outputs):
            stated = editor.shape(output)
            pairs = list(zip(axes, stated, strict=False))
            if len(axes) != len(stated) or any(varies(axis) and length(axis) != n for axis, n in pairs):
                raise InputError(f"it doesn't state the shapes at one of its {name} ops")
            if varies(*axes):
                self.varying[output] = tuple(axis if varies(axis) else n for axis, n in pairs)

    def _setting(self, operator: Any, at: int) -> list[int]:
        if not self._editor.is_constant(operator.inputs[at]):
            raise InputError(f"it works out the settings of a {self._editor.op_name(operator)} as it runs")
        return list(map(int, self._editor.value(operator.inputs[at]).ravel()))

    def _elementwise(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        """A fixed operand that spans a varying axis is left to `grids`."""
        result = list(stated)
        for axes in inputs:
            for at, axis in enumerate(axes, len(stated) - len(axes)):
                if varies(axis):
                    result[at] = _same(axis, result[at]) if varies(result[at]) else axis
        return result

    def _window(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        editor, options, source = self._editor, operator.builtinOptions, inputs[0]
        _fixed("it has a convolution whose weights depend on its size", *(a for w in inputs[1:] for a in w))
        if is_pool := len(inputs) == 1:
            window: tuple[int, ...] = options.filterHeight, options.filterWidth
        else:
            window = editor.shape(operator.inputs[1])[1:3]
            _fixed("it has a fully connected layer", source[3])
        result = list(source)
        for at, taps, step in zip((1, 2), window, (options.strideH, options.strideW), strict=True):
            axis = source[at]
            if isinstance(axis, Side) and stated[at] == 1 and taps > 1 and taps == axis.cells:
                if not is_pool:
                    raise InputError("it has a fully connected layer")
                result[at] = 1  # a global pool
            elif varies(axis) and (taps, step) != (1, 1):
                result[at] = _stepped(axis, stated[at], Fraction(step))
        return result

    def _transposed_convolution(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        self._setting(operator, 0)
        (batch, rows, columns, _), options = inputs[2], operator.builtinOptions
        rows = _stepped(rows, stated[1], Fraction(1, options.strideH))
        return batch, rows, _stepped(columns, stated[2], Fraction(1, options.strideW)), stated[3]

    def _scaled(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        result, options = list(inputs[0]), operator.builtinOptions
        if len(inputs) > 1:
            self._setting(operator, 1)
        corner = int(getattr(options, "alignCorners", False))
        for at in (1, 2):
            before, after = length(result[at]), length(stated[at])
            if corner and (after - 1) % max(before - 1, 1) == 0 and after % before:
                before, after = before - 1, after - 1
            if varies(result[at]) and max(before, after) % min(before, after):
                raise InputError("it scales a feature map by a factor that isn't whole")
            result[at] = _stepped(result[at], stated[at], Fraction(before, after))
        return result

    def _pad(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        self._setting(operator, 1)
        pairs = zip(inputs[0], stated, strict=True)
        return [axis if length(axis) == n else _stepped(axis, n, Fraction(1)) for axis, n in pairs]

    def _slice(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        slices = self._editor.slices(operator)
        if slices is None or any(one.step < 0 for one in slices):
            raise InputError("it has a slice that can't be followed")
        result = list(inputs[0])
        for at, (axis, taken) in enumerate(zip(inputs[0], slices, strict=True)):
            if varies(axis) and len(taken) != length(axis):
                if 2 * len(taken) * taken.step <= length(axis):  # more than a margin is cut off
                    raise InputError("it takes a fixed part of a feature map")
                result[at] = _stepped(axis, len(taken), Fraction(taken.step))
        return result

    def _split(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        source, axis = (1, 0) if self._editor.op_name(operator) == "SPLIT" else (0, 2)
        _fixed("it takes a fixed part of a feature map", inputs[source][self._setting(operator, axis)[0]])
        return inputs[source]

    def _concatenation(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        along, result = operator.builtinOptions.axis % len(stated), []
        for at, axes in enumerate(zip(*inputs, strict=True)):
            if at != along or len(axes) == 1:
                result.append(_same(*axes))
            elif varies(*axes):
                parts = (one for axis in axes for one in (axis.parts if isinstance(axis, Joined) else [axis]))
                result.append(Joined(tuple(parts)))
            else:
                result.append(stated[at])
        return result

    def _transpose(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        return [inputs[0][at] for at in self._setting(operator, 1)]

    def _reshape(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        """Deals out the factors in order. Fixed ones can be merged and divided, and varying ones can't."""
        if any(varies(one) and length(one) == 1 for one in factors(inputs[0])):
            raise InputError("it reshapes a feature map of one cell")
        left, result = factors(inputs[0])[::-1], list[Axis]()
        for wanted in map(length, stated):
            taken: list[Axis] = []
            while wanted > 1:
                factor = left.pop()
                while isinstance(factor, int) and left and isinstance(left[-1], int):
                    factor *= length(left.pop())
                if isinstance(factor, int) and factor > wanted and factor % wanted == 0:
                    left.append(factor // wanted)
                    factor = wanted
                if wanted % length(factor):
                    raise InputError("it reshapes a feature map in a way that is tied to one size")
                wanted //= length(factor)
                taken += [factor] if factor != 1 else []
            if not varies(*taken):
                result.append(math.prod(map(length, taken)))
            else:
                result.append(taken[0] if len(taken) == 1 else Flattened(tuple(taken)))
        return result

    def _reduction(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        source = inputs[0]
        reduced = {at % len(source) for at in self._setting(operator, 1)}
        if self._editor.op_name(operator) not in ("MEAN", "REDUCE_MAX", "REDUCE_MIN"):
            _fixed("it adds up or numbers the cells of a feature map", *(source[at] for at in reduced))
        if len(stated) == len(source):
            return [1 if at in reduced else axis for at, axis in enumerate(source)]
        return [axis for at, axis in enumerate(source) if at not in reduced]

    def _unchanged(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        return inputs[0]

    def _fully_connected(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        *rows, columns = inputs[0]
        if columns != inputs[1][-1] or varies(columns, *inputs[1]) or len(stated) != len(inputs[0]):
            raise InputError("it has a fully connected layer")
        return [*rows, stated[-1]]

    def _matrix_product(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        (left, right), options = inputs, operator.builtinOptions
        rows, inner = left[-2:][:: -1 if options.adjX else 1]
        other, columns = right[-2:][:: -1 if options.adjY else 1]
        if inner != other:
            raise InputError("it has a fully connected layer")
        return [*self._elementwise(operator, [left[:-2], right[:-2]], stated[:-2]), rows, columns]

    def _top(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        """Indices among a pyramid's cells serve to gather rows. Those in one map may become coordinates."""
        if not isinstance(inputs[0][-1], Joined):
            _fixed("it adds up or numbers the cells of a feature map", inputs[0][-1])
        return [*inputs[0][:-1], *self._setting(operator, 1)]

    def _gather(self, operator: Any, inputs: list[Axes], stated: Axes) -> Sequence[Axis]:
        source, indices = inputs
        if varies(*indices) or self._editor.is_constant(operator.inputs[1]):
            raise InputError("it takes a fixed part of a feature map")
        if self._editor.op_name(operator) == "GATHER_ND":
            return [*indices[:-1], *source[length(indices[-1]) :]]
        along = operator.builtinOptions.axis % len(source)
        return [*source[:along], *indices[operator.builtinOptions.batchDims :], *source[along + 1 :]]


def _fixed(cause: str, *axes: Axis) -> None:
    if varies(*axes):
        raise InputError(cause)


def _same(first: Axis, *others: Axis) -> Axis:
    if any(other != first for other in others):
        raise InputError("it combines feature maps that would no longer match")
    return first


def _stepped(axis: Axis, cells: Axis, step: Fraction) -> Axis:
    if isinstance(axis, Side):
        return Side(axis.direction, length(cells), axis.stride * step)
    _fixed("it treats a flattened feature map as a picture", axis)
    return cells


_RULES: dict[str, Callable[[Shapes, Any, list[Axes], Axes], Sequence[Axis]]] = {
    name: rule
    for names, rule in {
        "CONV_2D DEPTHWISE_CONV_2D AVERAGE_POOL_2D MAX_POOL_2D": Shapes._window,
        "TRANSPOSE_CONV": Shapes._transposed_convolution,
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR DEPTH_TO_SPACE SPACE_TO_DEPTH": Shapes._scaled,
        "PAD PADV2 MIRROR_PAD": Shapes._pad,
        "SLICE STRIDED_SLICE": Shapes._slice,
        "SPLIT SPLIT_V": Shapes._split,
        "CONCATENATION": Shapes._concatenation,
        "TRANSPOSE": Shapes._transpose,
        "RESHAPE SQUEEZE EXPAND_DIMS": Shapes._reshape,
        "MEAN REDUCE_MAX REDUCE_MIN SUM ARG_MAX ARG_MIN": Shapes._reduction,
        "SOFTMAX LOG_SOFTMAX L2_NORMALIZATION": Shapes._unchanged,
        "FULLY_CONNECTED": Shapes._fully_connected,
        "BATCH_MATMUL": Shapes._matrix_product,
        "TOPK_V2": Shapes._top,
        "GATHER GATHER_ND": Shapes._gather,
    }.items()
    for name in names.split()
}
