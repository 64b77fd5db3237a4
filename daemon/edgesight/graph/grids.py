"""The constants that turn a detector's offsets into boxes: grids of cells, and factors that normalise.

They are found by their values, and then followed to the outputs to prove that the boxes are in pixels or in
fractions of the input. All arrays here are collapsed: each side of a feature map has one entry.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgesight.errors import InputError
from edgesight.graph.axes import Axes, Axis, Flattened, Growth, Joined, Shapes, Side, length, varies
from edgesight.graph.editor import CONVERSIONS, CONVOLUTIONS, ELEMENTWISE, RESHAPES, SLICES, Editor
from edgesight.values.tensors import Array

ROUNDING = 0.002  # of a constant, as a share of its size: float16 has 0.0005
UNIT_TOLERANCE = 0.03  # of a product of quantised constants
UNKNOWN_UNITS = "it works out boxes in a way that is tied to one size"

# A trace has these on its last axis, for each value of a tensor.
SLOPE = slice(0, 2)  # how much it rises as its cell moves one pixel right, and one down
NORMALISED = slice(2, 4)  # 1 if it was divided by the input's width, and by its height
ABSOLUTE = 4  # above 0 if it is in cells or pixels, and so has a larger range in a larger input
TRACED = 5


@dataclass
class _Constant:
    """A constant that is `offset + slope · (x, y)` over the cells of each level."""

    axes: Axes
    offset: Array
    slope: Array  # for a cell, with x and y on a last axis
    normalised: Array  # likewise

    def at(self, size: tuple[int, int], growth: Growth) -> Array:
        entries, cells = _cells(Flattened(self.axes), growth)
        gain = np.where(self.normalised, np.divide(size, np.add(size, growth)), 1).prod(-1).ravel()
        values = self.offset.ravel()[entries] + (self.slope.reshape(-1, 2)[entries] * cells).sum(-1)
        return np.reshape(values * gain[entries], [length(axis, growth) for axis in self.axes])


class Grids:
    """The first subgraph's constants that depend on its size. Raises InputError if one is unclear."""

    def __init__(self, editor: Editor, shapes: Shapes) -> None:
        self._editor, self._shapes = editor, shapes
        self._constants: dict[tuple[int, int], _Constant] = {}  # by operator, and place among its inputs
        self._traces: dict[int, Array] = {}
        self._hidden: set[int] = set()  # tensors that a convolution depends on
        for operator in reversed(editor.operators):
            if editor.op_name(operator) in CONVOLUTIONS or not self._hidden.isdisjoint(operator.outputs):
                self._hidden.update(operator.inputs)
        for number, operator in enumerate(editor.operators):
            if editor.op_name(operator) in ELEMENTWISE:
                self._keep(operator.outputs[0], self._through_arithmetic(number, operator))
            elif any(index in self._traces for index in operator.inputs):
                for output, trace in zip(operator.outputs, self._through_move(operator), strict=True):
                    self._keep(output, trace)
        for output in editor.outputs:
            self._check_units(output)

    @property
    def exist(self) -> bool:
        """Whether the model holds grids, and doesn't leave them to the decoder."""
        return bool(self._constants)

    def regenerate(self, editor: Editor, growth: Growth) -> None:
        """Gives a copy of the subgraph the constants, and the quantised ranges, for its new size."""
        size = self._shapes.size
        for (number, at), constant in self._constants.items():
            inputs = editor.operators[number].inputs
            inputs[at] = _store(editor, constant.at(size, growth), inputs[at])
        if (factor := max(1 + more / side for more, side in zip(growth, size, strict=True))) <= 1:
            return
        wider = {index for index, trace in self._traces.items() if (trace[..., ABSOLUTE] > 0).any()}
        for operator in editor.operators:
            if editor.op_name(operator) not in ELEMENTWISE:  # it only moves values, so its scales must match
                ends = set(filter(editor.is_quantised, [*operator.inputs, *operator.outputs]))
                if ends & wider and ends - wider:
                    raise InputError("its boxes in pixels would outgrow a range that they share with scores")
        for index in filter(editor.is_quantised, wider):
            scale, zero_point = editor.quantisation(index)
            editor.set_quantisation(index, scale * factor, zero_point)

    def _keep(self, index: int, trace: Array | None) -> None:
        if trace is not None and trace.any():
            self._traces[int(index)] = np.broadcast_to(trace, (*self._collapsed(index), TRACED))

    def _collapsed(self, index: int) -> list[int]:
        return [_entry_count(axis) for axis in self._shapes.axes(index)]

    def _trace(self, index: int) -> Array:
        return self._traces.get(index, np.broadcast_to(0.0, (*self._collapsed(index), TRACED)))

    def _through_arithmetic(self, number: int, operator: Any) -> Array | None:
        name, result = self._editor.op_name(operator), int(operator.outputs[0])
        axes, inputs = self._shapes.axes(result), list(map(int, operator.inputs))
        is_traced = any(index in self._traces for index in inputs)
        if name in CONVERSIONS:
            return self._traces.get(inputs[0])
        if not varies(*axes):
            _refuse_if(is_traced)
            return None
        constants = {}
        for at, index in enumerate(inputs):
            if index not in self._shapes.varying and (constant := self._fit(index, result)):
                constants[at] = constant
                if varies(*constant.axes):
                    self._constants[number, at] = constant
        has_grid = any(constant.slope.any() for constant in constants.values())
        if name in ("ADD", "SUB") and (is_traced or has_grid):
            first, second = (
                self._of_grid(constants[at], axes) if at in constants else self._trace(index)
                for at, index in enumerate(inputs)
            )
            _refuse_if((first[..., NORMALISED] != second[..., NORMALISED]).any())
            _refuse_if(operator.builtinOptions and operator.builtinOptions.fusedActivationFunction)
            total: Array = np.maximum(first, second)
            total[..., SLOPE] = first[..., SLOPE] + second[..., SLOPE] * (1 if name == "ADD" else -1)
            return total
        if not has_grid and (name, list(constants)) in (("MUL", [0]), ("MUL", [1]), ("DIV", [1])):
            return self._through_factor(number, operator, *constants.popitem())
        _refuse_if(is_traced or has_grid)
        return None

    def _through_factor(self, number: int, operator: Any, at: int, constant: _Constant) -> Array:
        with np.errstate(divide="ignore"):
            factor = constant.offset if self._editor.op_name(operator) == "MUL" else 1 / constant.offset
        _refuse_if(not np.isfinite(factor).all())
        axes, source = self._shapes.axes(operator.outputs[0]), self._trace(operator.inputs[1 - at])
        trace = np.array(np.broadcast_to(source, (*map(_entry_count, axes), TRACED)))
        trace[..., SLOPE] *= factor[..., None]
        is_divisor = factor is not constant.offset
        step = 0 if is_divisor else self._editor.step(operator.inputs[at])
        along = None if trace[..., NORMALISED].any() else self._normalised_axis(factor, step, constant, axes)
        if along is not None:
            pairs = _pairs(axes, along)
            trace[..., NORMALISED], trace[..., ABSOLUTE] = pairs, 0
            offset, normalised = np.broadcast_arrays(constant.offset[..., None], pairs)
            own = (*constant.axes[:along], axes[along], *constant.axes[along + 1 :])
            kind = _Divisor if is_divisor else _Constant
            self._constants[number, at] = kind(own, offset[..., 0], np.zeros(offset.shape), normalised)
        return trace

    def _normalised_axis(self, factor: Array, step: float, constant: _Constant, axes: Axes) -> int | None:
        """If a factor turns pixels or cells into fractions, the axis on which x and y take turns."""
        spanned = [at for at, axis in enumerate(constant.axes) if axis in (2, 4)]
        for along in spanned[::-1] or [at for at, axis in enumerate(axes) if axis in (2, 4)][::-1]:
            for pixels in (1, _strides(axes)):
                expected = (_pairs(axes, along) * pixels / self._shapes.size).sum(-1)
                if (abs(factor - expected) <= step + ROUNDING * expected).all():
                    return along
        return None

    def _fit(self, index: int, result: int) -> _Constant | None:
        """The rule behind a fixed operand. None for one that is no constant, or that no box depends on."""
        editor, axes = self._editor, self._shapes.axes(result)
        shape = (1,) * (len(axes) - len(editor.shape(index))) + editor.shape(index)
        own = tuple(axis if n > 1 else 1 for axis, n in zip(axes, shape, strict=True))
        if result in self._hidden or (values := editor.numbers(index)) is None:
            if varies(*own):
                raise InputError("it holds weights for each cell")
            return None
        entries, cells = _cells(Flattened(own), (0, 0))
        values, counts = values.ravel(), np.bincount(entries)

        def mean(numbers: Array) -> Array:
            return np.bincount(entries, numbers) / counts

        collapsed = tuple(map(_entry_count, own))
        strides = np.broadcast_to(_strides(own), (*collapsed, 2)).reshape(-1, 2)
        slope, normalised = np.zeros(strides.shape), np.zeros(strides.shape, bool)
        for direction, side in enumerate(self._shapes.size):
            places = cells[:, direction] - mean(cells[:, direction])[entries]
            found = mean(places * values) / np.maximum(mean(places * places), 1e-9)
            stride = strides[:, direction]
            # The slope of no grid, and of one in cells, in pixels and in fractions.
            usual = np.stack([0 * stride, 1 + 0 * stride, stride, stride / side])
            nearest = abs(usual - found).argmin(0)
            slope[:, direction], normalised[:, direction] = nearest.choose(usual), nearest == 3
        rest = values - (slope[entries] * cells).sum(-1)
        offset = mean(rest)
        if not (abs(rest - offset[entries]) <= editor.step(index) + ROUNDING * abs(values).max()).all():
            raise InputError("it holds anchors for one size")
        pairs = (*collapsed, 2)
        return _Constant(own, offset.reshape(collapsed), slope.reshape(pairs), normalised.reshape(pairs))

    def _of_grid(self, constant: _Constant, axes: Axes) -> Array:
        trace = np.zeros((*map(_entry_count, axes), TRACED))
        trace[..., SLOPE] = constant.slope / np.maximum(_strides(axes), 1e-9)
        trace[..., NORMALISED] = constant.normalised
        trace[..., ABSOLUTE] = constant.slope.any(-1) & ~constant.normalised.any(-1)
        return trace

    def _through_move(self, operator: Any) -> list[Array]:
        editor, name = self._editor, self._editor.op_name(operator)
        source, shape = operator.inputs[int(name == "SPLIT")], (*self._collapsed(operator.outputs[0]), TRACED)
        trace, axes = self._trace(source), self._shapes.axes(source)
        if name in RESHAPES:
            return [trace.reshape(shape)]
        if name == "TRANSPOSE":
            return [trace.transpose(*editor.value(operator.inputs[1]) % len(axes), -1)]
        if name == "CONCATENATION":
            along = operator.builtinOptions.axis % len(axes)
            return [np.concatenate([self._trace(index) for index in operator.inputs], along)]
        if name in SLICES and (slices := editor.slices(operator)):
            pairs = zip(axes, slices, strict=True)
            return [
                trace[tuple(slice(None) if varies(a) else slice(s.start, s.stop, s.step) for a, s in pairs)]
            ]
        if name in ("SPLIT", "SPLIT_V"):
            along = editor.value(operator.inputs[0 if name == "SPLIT" else 2]).item() % len(axes)
            return np.split(
                trace, np.cumsum([editor.shape(one)[along] for one in operator.outputs])[:-1], along
            )
        _refuse_if(name not in ("GATHER", "GATHER_ND"))
        self._check_units(source)
        return [np.full(shape, np.nan)]  # finished boxes in an unknown order: they may only be moved

    def _check_units(self, index: int) -> None:
        """A position must be in pixels or fractions, and fractions must make up whole boxes."""
        if index not in self._traces:
            return
        rows = self._traces[index].reshape(-1, TRACED)
        rows = rows[~np.isnan(rows).any(-1)]
        normalised = rows[:, NORMALISED]
        slopes = rows[:, SLOPE] * np.where(
            normalised.any(-1, keepdims=True), normalised * self._shapes.size, 1
        )
        is_position = abs(slopes - 1) <= UNIT_TOLERANCE
        _refuse_if((~is_position & (abs(rows[:, SLOPE]) > 1e-9)).any())
        places = math.prod(_entry_count(axis) for axis in self._shapes.axes(index) if varies(axis))
        _refuse_if(0 < normalised.sum() < 4 * places)


class _Divisor(_Constant):
    """The input's size, or a level's, by which boxes are divided."""

    def at(self, size: tuple[int, int], growth: Growth) -> Array:
        inverse = _Constant(self.axes, 1 / self.offset, self.slope, self.normalised)
        return 1 / inverse.at(size, growth)


def _refuse_if(condition: object) -> None:
    if condition:
        raise InputError(UNKNOWN_UNITS)


def _store(editor: Editor, values: Array, like: int) -> int:
    """A constant of the same type as another, with a range of its own if that is quantised."""
    if not editor.is_quantised(like):
        return editor.add_constant(values, like)
    held = np.iinfo(editor.dtype(like))
    low, high = min(values.min(), 0), max(values.max(), 0)
    if held.bits == 8:
        scale = (high - low) / (held.max - held.min) or 1
        zero_point = held.min - round(low / scale)
    else:  # wider types have no zero point
        scale, zero_point = max(high, -low) / held.max or 1, 0
    index = editor.add_constant((values / scale + zero_point).round().clip(held.min, held.max), like)
    editor.set_quantisation(index, scale, zero_point)
    return index


def _entry_count(axis: Axis) -> int:
    """Its length when collapsed."""
    if isinstance(axis, Flattened):
        return math.prod(map(_entry_count, axis.factors))
    if isinstance(axis, Joined):
        return sum(map(_entry_count, axis.parts))
    return 1 if isinstance(axis, Side) else axis


def _cells(axis: Axis, growth: Growth) -> tuple[Array, Array]:
    """For each place along an axis, its entry in the collapsed axis, and its cell's x and y."""
    if isinstance(axis, int):
        return np.arange(axis), np.zeros((axis, 2))
    if isinstance(axis, Side):
        count = length(axis, growth)
        return np.zeros(count, int), np.outer(np.arange(count), np.eye(2)[axis.direction])
    if isinstance(axis, Joined):
        starts = np.cumsum([0, *map(_entry_count, axis.parts)])
        parts = [_cells(part, growth) for part in axis.parts]
        shifted = [entries + start for (entries, _), start in zip(parts, starts, strict=False)]
        return np.concatenate(shifted), np.concatenate([cells for _, cells in parts])
    entries, cells = _cells(1, growth)
    for factor in axis.factors:
        inner_entries, inner_cells = _cells(factor, growth)
        entries = (entries[:, None] * _entry_count(factor) + inner_entries).ravel()
        cells = (cells[:, None] + inner_cells).reshape(-1, 2)
    return entries, cells


def _strides(axes: Axes) -> Array:
    """The pixels from cell to cell, in x and in y, for each entry. They are 0 along a fixed axis."""
    total = np.zeros((1,) * len(axes) + (2,))
    for at, axis in enumerate(axes):
        if isinstance(axis, Side):
            own = np.eye(2)[axis.direction] * float(axis.stride)
        elif isinstance(axis, Joined):
            own = np.concatenate([np.broadcast_to(_strides((p,)), (_entry_count(p), 2)) for p in axis.parts])
        elif isinstance(axis, Flattened):
            own = np.broadcast_to(_strides(axis.factors), (*map(_entry_count, axis.factors), 2))
        else:
            continue
        total = total + own.reshape((1,) * at + (-1,) + (1,) * (len(axes) - at - 1) + (2,))
    return total


def _pairs(axes: Axes, along: int) -> Array:
    """Which of x and y each entry is, if they take turns along that axis."""
    shape = [length(axis) if at == along else 1 for at, axis in enumerate(axes)]
    return np.resize(np.eye(2), (*shape, 2))
