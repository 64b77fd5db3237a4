"""Cancelling the transposes that a conversion from channels-first leaves round each convolution."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from edgesight.graph.editor import ELEMENTWISE, OMITTED, RESHAPES, SLICES, Editor, set_options

Order = tuple[int, ...]
PADS = {"PAD", "PADV2", "MIRROR_PAD"}
REDUCTIONS = {"MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"}


class _View(NamedTuple):
    """A tensor of the old graph, as `stored.transpose(order)`."""

    stored: int
    order: Order


def cancel_transposes(editor: Editor, operators: list[Any]) -> list[Any]:
    """The operators, with each transpose put off until an op needs it. Most then cancel.

    The operators are changed in place, and tensors are added.
    """
    return _Deferral(editor).run(operators)


def transposed_values(editor: Editor, operators: Sequence[Any]) -> int:
    """How many values those operators transpose in one run."""
    transposes = (one for one in operators if editor.op_name(one) == "TRANSPOSE")
    return sum(math.prod(editor.shape(one.outputs[0])) for one in transposes)


class _Deferral:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._operators: list[Any] = []
        self._views: dict[int, _View] = {}
        self._made: dict[_View, int] = {}

    def run(self, operators: list[Any]) -> list[Any]:
        editor = self._editor
        for operator in operators:
            if (order := self._as_transpose(operator)) is not None:
                stored, earlier = self._view(operator.inputs[0])
                self._views[operator.outputs[0]] = _View(stored, tuple(earlier[axis] for axis in order))
            else:
                if not (any(index in self._views for index in operator.inputs) and self._deferred(operator)):
                    operator.inputs = [self._plain(index) for index in operator.inputs]
                self._operators.append(operator)
        for output in dict.fromkeys(editor.outputs):
            if output in self._views:
                self._finish(output)
        return editor.needed(self._operators)

    def _finish(self, output: int) -> None:
        """Write an output to its own tensor, which has its name and its place in the signature."""
        editor, made = self._editor, self._plain(output)
        if made in (*editor.inputs, *editor.outputs) or editor.is_constant(made):
            self._operators.append(editor.new_operator("RESHAPE", made, output, editor.shape(output)))
            return
        for operator in self._operators:
            for ends in (operator.inputs, operator.outputs):
                ends[:] = [output if index == made else index for index in ends]
        self._made = {view: output if index == made else index for view, index in self._made.items()}
        for index, view in self._views.items():
            self._views[index] = view._replace(stored=output) if view.stored == made else view

    def _as_transpose(self, operator: Any) -> Order | None:
        """The op's order of axes if it is a transpose, or a reshape that moves only axes of length 1."""
        editor, name = self._editor, self._editor.op_name(operator)
        if name != "TRANSPOSE" and name not in RESHAPES:
            return None
        before, after = editor.shape(operator.inputs[0]), editor.shape(operator.outputs[0])
        if not before or len(before) != len(after):
            return None
        if not all(map(editor.is_constant, operator.inputs[1:])) or editor.is_constant(operator.inputs[0]):
            return None
        if name == "TRANSPOSE":
            return tuple((editor.value(operator.inputs[1]) % len(before)).tolist())
        if [n for n in before if n != 1] != [n for n in after if n != 1]:
            return None
        ones, others = ([at for at, n in enumerate(before) if (n == 1) == kind] for kind in (True, False))
        return tuple((ones if n == 1 else others).pop(0) for n in after)

    def _view(self, index: int) -> _View:
        return self._views.get(index) or _View(index, tuple(range(len(self._editor.shape(index)))))

    def _plain(self, index: int) -> int:
        """The tensor as the old graph had it."""
        if index == OMITTED or index not in self._views:
            return index
        return self._stored_as(index, tuple(range(len(self._editor.shape(index)))))

    def _stored_as(self, index: int, order: Order) -> int:
        """A tensor that `order` would transpose into this one of the old graph."""
        editor, (stored, own) = self._editor, self._view(index)
        if editor.is_constant(index) or len(own) < len(order):
            return self._broadcast_as(index, order)
        view = _View(stored, tuple(_undone(own, order)))
        before = editor.shape(stored)
        after, moved = tuple(before[at] for at in view.order), [at for at in view.order if before[at] != 1]
        if moved == sorted(moved) and before == after:
            return stored
        if view not in self._made:
            op, setting = ("RESHAPE", after) if moved == sorted(moved) else ("TRANSPOSE", view.order)
            self._made[view] = editor.add_like(stored, after)
            self._operators.append(editor.new_operator(op, stored, self._made[view], setting))
        return self._made[view]

    def _broadcast_as(self, index: int, order: Order) -> int:
        editor, shape = self._editor, self._editor.shape(index)
        if math.prod(shape) == 1:
            return self._plain(index)
        value = editor.value(index) if editor.is_constant(index) else editor.numbers(index)
        assert value is not None
        value = value.reshape((1,) * (len(order) - len(shape)) + shape)
        return editor.add_constant(value.transpose(np.argsort(order)), index)

    def _deferred(self, operator: Any) -> bool:
        """Makes an op work on its inputs as they are stored. False if it can't, and then nothing changed."""
        editor, name, inputs = self._editor, self._editor.op_name(operator), operator.inputs
        viewed = [index for index in inputs if index in self._views]
        order = self._views[max(viewed, key=lambda index: math.prod(editor.shape(index)))].order
        if order == tuple(sorted(order)):
            return False
        if name in RESHAPES:
            return self._deferred_reshape(operator)
        if any(len(editor.shape(output)) != len(order) for output in operator.outputs):
            return False
        if name in ELEMENTWISE or name == "CONCATENATION":
            can_follow = all(self._can_follow(index, len(order)) for index in inputs)
            if not can_follow or self._has_channels(operator):
                return False
            if name == "CONCATENATION":
                set_options(operator, axis=order[operator.builtinOptions.axis])
            operator.inputs = [self._stored_as(index, order) for index in inputs]
        elif not self._with_moved_settings(operator, order):
            return False
        for at, output in enumerate(operator.outputs):
            operator.outputs[at] = editor.add_like(output, _undone(editor.shape(output), order))
            self._views[output] = _View(operator.outputs[at], order)
        return True

    def _can_follow(self, index: int, rank: int) -> bool:
        editor, shape = self._editor, self._editor.shape(index)
        if editor.is_constant(index) or len(shape) < rank:
            return editor.numbers(index) is not None
        return True

    def _has_channels(self, operator: Any) -> bool:
        """Whether a tensor has a scale for each place on an axis, which would have to move too."""
        found = (self._editor.tensors[index].quantization for index in (*operator.inputs, *operator.outputs))
        return any(one and one.scale is not None and len(one.scale) > 1 for one in found)

    def _with_moved_settings(self, operator: Any, order: Order) -> bool:
        """Defer past an op whose other inputs describe each axis, or name one, by reordering those."""
        editor, name, inputs = self._editor, self._editor.op_name(operator), operator.inputs
        source = int(name == "SPLIT")
        if not all(editor.is_constant(index) for at, index in enumerate(inputs) if at != source):
            return False
        if name in SLICES:
            if not (slices := editor.slices(operator)) or any(one.step < 0 for one in slices):
                return False
            editor.set_slices(operator, _undone(slices, order))
        elif name in PADS:
            inputs[1] = editor.add_constant(editor.value(inputs[1])[np.argsort(order)])
        elif name in ("SPLIT", "SPLIT_V", *REDUCTIONS):
            at = {"SPLIT": 0, "SPLIT_V": 2}.get(name, 1)
            inputs[at] = editor.add_constant(np.asarray(np.array(order, np.int32)[editor.value(inputs[at])]))
        else:
            return False
        operator.inputs[source] = self._stored_as(inputs[source], order)
        return True

    def _deferred_reshape(self, operator: Any) -> bool:
        """Defer past a reshape that merges axes which are stored side by side, like height and width."""
        editor, (source, *_), (output,) = self._editor, operator.inputs, operator.outputs
        if editor.op_name(operator) != "RESHAPE" or source not in self._views:
            return False
        (stored, order), after = self._views[source], editor.shape(output)
        left = [(axis, n) for axis, n in zip(order, editor.shape(source), strict=True) if n != 1]
        ranks = {axis: rank for rank, (axis, _) in enumerate(sorted(left))}
        starts = []
        for wanted in after:
            group, merged = list[int](), 1
            while merged < wanted and left:
                axis, n = left.pop(0)
                group.append(ranks[axis])
                merged *= n
            if merged != wanted or (np.diff(group) != 1).any():
                return False
            starts.append(group[0] if group else -1)
        if left or not after:
            return False
        order = tuple(np.argsort(np.argsort(starts, kind="stable")).tolist())
        shape = _undone(after, order)
        operator.inputs = [stored, editor.add_constant(np.array(shape, np.int32))]
        operator.outputs = [editor.add_like(output, shape)]
        operator.builtinOptions, operator.builtinOptionsType = None, 0
        self._views[output] = _View(operator.outputs[0], order)
        return True


def _undone(items: Sequence[Any], order: Order) -> list[Any]:
    """Something of each axis, in the order that the axes had before a transpose."""
    return [items[order.index(axis)] for axis in range(len(order))]
