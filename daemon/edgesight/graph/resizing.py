"""The same network for an input of another size."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgesight.errors import InputError
from edgesight.graph.axes import Growth, Shapes, length, varies
from edgesight.graph.editor import SLICES, Editor, copy_subgraph, set_options
from edgesight.graph.folding import fold_half_floats
from edgesight.graph.grids import Grids
from edgesight.graph.objects import load_schema

MAX_SIDE = 4096
MAX_SUBGRAPHS = 4  # XNNPACK packs the weights again for each
STATING_OPS = {*SLICES, "RESIZE_BILINEAR", "TOPK_V2", "TRANSPOSE_CONV"}  # their settings hold a size
ANCHOR_METADATA = b"DETECTOR_METADATA"  # MediaPipe's


def resize(model: Any, size: Sequence[int]) -> None:
    """Gives an unpacked model an input of this width and height.

    Raises InputError, with the cause, if its graph doesn't allow that. The model is then as it was.
    """
    Resizer(model).add(size)
    original, resized = model.subgraphs
    resized.name = original.name
    *signatures, added = model.signatureDefs
    for signature in signatures:
        signature.inputs, signature.outputs = added.inputs, added.outputs
    model.subgraphs, model.signatureDefs = [resized], signatures
    for unused in {one.buffer for one in original.tensors} - {one.buffer for one in resized.tensors}:
        model.buffers[unused].data = None


def add_sizes(model: Any, sizes: Sequence[Sequence[int]]) -> list[list[list[int]]]:
    """Makes a model take further sizes. For each that its graph allows, the shapes of its input and outputs.

    If no op has to state a size, the one graph takes them all, and a runtime holds its weights once.
    Otherwise each of the first few sizes gets a subgraph, and a signature named "WxH".
    """
    try:
        resizer = Resizer(model)
    except InputError:
        return []
    others = [size for size in dict.fromkeys(map(tuple, sizes)) if size != resizer.size]
    if not (others := list(filter(resizer.allows, others))):
        return []
    model.subgraphs = [copy_subgraph(model.subgraphs[0])]
    editor = Editor(model, 0)
    editor.replace_operators(fold_half_floats(editor, editor.operators))
    resizer = Resizer(model)
    if not any(signature.subgraphIndex == 0 for signature in model.signatureDefs or ()):
        model.signatureDefs = [_signature(model, 0, resizer.size)]
    shapes = list(map(resizer.shapes_of_ends, others))
    if resizer.leave_size_open():
        return shapes
    for size in others[:MAX_SUBGRAPHS]:
        resizer.add(size)
    return shapes[:MAX_SUBGRAPHS]


class Resizer:
    """Studies a model's graph once, and then copies it at any number of sizes that share its weights."""

    def __init__(self, model: Any) -> None:
        if len(model.subgraphs) != 1:
            raise InputError("it has several graphs")
        self._model = model
        editor = Editor(model, 0)
        self._shapes = Shapes(editor)
        if any(editor.numbers(index) is not None for index in editor.outputs):
            raise InputError("it holds anchors for one size")
        if any(ANCHOR_METADATA in bytes(_data(model, entry)) for entry in model.metadata or ()):
            raise InputError("its metadata holds anchors for one size")
        self._grids = Grids(editor, self._shapes)
        self.size = self._shapes.size

    def allows(self, size: Sequence[int]) -> bool:
        """Whether `add` would succeed."""
        try:
            self._with_size(size)
        except InputError:
            return False
        return True

    def add(self, size: Sequence[int]) -> None:
        """Appends a subgraph and its signature, or raises InputError and changes nothing."""
        vars(self._model).update(vars(self._with_size(size)))

    def shapes_of_ends(self, size: Sequence[int]) -> list[list[int]]:
        """The shapes of the input and then of each output, at that size."""
        editor, growth = Editor(self._model, 0), self._growth(size)
        ends = map(self._shapes.axes, (*editor.inputs, *editor.outputs))
        return [[length(axis, growth) for axis in axes] for axes in ends]

    def leave_size_open(self) -> bool:
        """Replaces the ops that state a size with ones that don't. False if it can't, and no op changed."""
        if self._grids.exist:
            return False
        editor, operators = Editor(self._model, 0), list[Any]()
        for operator in editor.operators:
            is_varying = any(index in self._shapes.varying for index in operator.inputs)
            opened = self._without_size(editor, operator) if is_varying else [operator]
            if not opened:
                return False
            operators += opened
        editor.replace_operators(operators)
        return True

    def _without_size(self, editor: Editor, operator: Any) -> list[Any] | None:
        name, source, result = editor.op_name(operator), operator.inputs[0], operator.outputs[0]
        if name == "RESHAPE":
            shape = [-1 if varies(axis) else length(axis) for axis in self._shapes.axes(result)]
            return [editor.new_operator(name, source, result, shape)] if shape.count(-1) == 1 else None
        if name == "RESIZE_NEAREST_NEIGHBOR":
            return _as_depth_to_space(editor, operator)
        is_global_pool = name.endswith("POOL_2D") and not varies(*self._shapes.axes(result))
        return None if is_global_pool or name in STATING_OPS else [operator]

    def _with_size(self, size: Sequence[int]) -> Any:
        model, growth, index = copy.copy(self._model), self._growth(size), len(self._model.subgraphs)
        model.subgraphs = [*model.subgraphs, copy_subgraph(model.subgraphs[0])]
        model.subgraphs[index].name = _key(size)
        model.signatureDefs = [*(model.signatureDefs or ()), _signature(model, index, size)]
        model.buffers = list(model.buffers)
        self._grow(Editor(model, index), growth)
        return model

    def _growth(self, size: Sequence[int]) -> Growth:
        """The pixels that each side gains: multiples of every stride, or SAME padding would shift cells."""
        if not all(0 < side <= MAX_SIDE for side in size):
            raise InputError(f"sides must be from 1 to {MAX_SIDE}")
        growth, sides = (size[0] - self.size[0], size[1] - self.size[1]), self._shapes.sides
        for direction, own in enumerate(self.size):
            step = math.lcm(*(side.stride.numerator for side in sides if side.direction == direction))
            if growth[direction] % step:
                more = f"{own % step} more than " if own % step else ""
                raise InputError(f"sides must be {more}multiples of {step}")
        if any(length(side, growth) < 1 for side in sides):
            raise InputError("that is too small for its layers")
        return growth

    def _grow(self, editor: Editor, growth: Growth) -> None:
        shapes = {
            index: [length(axis, growth) for axis in axes] for index, axes in self._shapes.varying.items()
        }
        choices: dict[int, int] = {}
        for operator in editor.operators:
            if any(index in shapes for index in operator.inputs):
                self._update_settings(editor, operator, shapes)
            _update_index_arithmetic(editor, operator, shapes, choices)
        self._grids.regenerate(editor, growth)
        for index, shape in shapes.items():
            tensor = editor.tensors[index] = copy.copy(editor.tensors[index])
            tensor.shape, tensor.shapeSignature = shape, None
        editor.replace_operators(editor.needed(editor.operators))

    def _update_settings(self, editor: Editor, operator: Any, shapes: dict[int, list[int]]) -> None:
        """Rewrites the constants and options that state a shape. The editor still has the old shapes."""
        name, source, result = editor.op_name(operator), operator.inputs[0], int(operator.outputs[0])
        shape = np.array(shapes.get(result, editor.shape(result)), np.int32)
        if name == "RESHAPE":
            operator.inputs = [source, editor.add_constant(shape)]
            operator.builtinOptions, operator.builtinOptionsType = None, 0
        elif name == "TRANSPOSE_CONV":
            operator.inputs[0] = editor.add_constant(shape)
        elif name.startswith("RESIZE_"):
            operator.inputs[1] = editor.add_constant(shape[1:3])
        elif name in SLICES:
            axes = zip(editor.slices(operator) or (), editor.shape(source), shapes[source], strict=True)
            editor.set_slices(operator, [range(s.start, s.stop + new - old, s.step) for s, old, new in axes])
        elif name.endswith("POOL_2D"):
            before, after = self._shapes.axes(source), self._shapes.axes(result)
            for at, window, step in ((1, "filterHeight", "strideH"), (2, "filterWidth", "strideW")):
                if varies(before[at]) and not varies(after[at]):  # a global pool
                    set_options(operator, **dict.fromkeys((window, step), shapes[source][at]))


def _as_depth_to_space(editor: Editor, resize: Any) -> list[Any] | None:
    """Ops that enlarge by a whole factor and state no size: they stack copies, and deal them out."""
    source, result = resize.inputs[0], resize.outputs[0]
    (batch, height, width, channels), after = editor.shape(source), editor.shape(result)
    factor = after[1] // height
    if factor < 2 or after[1:3] != (factor * height, factor * width) or resize.builtinOptions.alignCorners:
        return None
    stacked = editor.add_like(source, (batch, height, width, factor**2 * channels))
    stack = editor.new_operator("CONCATENATION", source, stacked)
    stack.inputs *= factor**2
    editor.give_options(stack, "ConcatenationOptions", axis=3)
    deal = editor.new_operator("DEPTH_TO_SPACE", stacked, result)
    editor.give_options(deal, "DepthToSpaceOptions", blockSize=factor)
    return [stack, deal]


def _update_index_arithmetic(
    editor: Editor, operator: Any, shapes: dict[int, list[int]], choices: dict[int, int]
) -> None:
    """Update the number of cells in (index + cells) % cells, with which exports wrap the best indices.

    `choices` gathers the old and new number of cells at each choice of the best.
    """
    name = editor.op_name(operator)
    if name == "TOPK_V2" and (source := operator.inputs[0]) in shapes:
        choices[editor.shape(source)[-1]] = shapes[source][-1]
        if shapes[source][-1] < (best := editor.shape(operator.outputs[0])[-1]):
            raise InputError(f"it lists the best {best} cells, and would have only {shapes[source][-1]}")
    elif choices and name in ("ADD", "FLOOR_MOD", "MUL"):
        for at, index in enumerate(operator.inputs):
            if editor.is_constant(index) and editor.dtype(index) in ("int32", "int64"):
                value = editor.value(index)
                if value.size == 1 and value.item() in choices:
                    operator.inputs[at] = editor.add_constant(np.full_like(value, choices[value.item()]))


def _data(model: Any, entry: Any) -> Any:
    data = model.buffers[entry.buffer].data
    return b"" if data is None else data


def _key(size: Sequence[int]) -> bytes:
    return b"%dx%d" % tuple(size)


def _signature(model: Any, index: int, size: Sequence[int]) -> Any:
    """A signature for a subgraph that still has the first one's tensors, with the same names of ends."""
    schema, subgraph = load_schema(), model.subgraphs[index]
    own = next((one for one in model.signatureDefs or () if one.subgraphIndex == 0), None)
    signature = schema.SignatureDefT(signatureKey=_key(size), subgraphIndex=index)
    for kind in ("inputs", "outputs"):
        names = {end.tensorIndex: end.name for end in getattr(own, kind, None) or ()}
        ends = [
            schema.TensorMapT(name=names.get(tensor, f"{kind[:-1]}_{at}".encode()), tensorIndex=tensor)
            for at, tensor in enumerate(map(int, getattr(subgraph, kind)))
        ]
        setattr(signature, kind, ends)
    return signature
