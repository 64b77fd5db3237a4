"""Folding ops into convolutions and constants. No answer changes."""

from typing import Any

import numpy as np

from edgesight.graph.editor import CONVOLUTIONS, SLICES, Editor, producers_of, set_options
from edgesight.graph.layers import PADDINGS

SAME, VALID = PADDINGS["same"], PADDINGS["valid"]
CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
MAX_FOCUS_CHANNELS = 4  # a picture's: with more, the convolution would cost more than the slices


def fold_pads(editor: Editor, operators: list[Any]) -> list[Any]:
    """Turns a PAD and a VALID convolution into a SAME one, where that pads by just the same.

    With a stride of 2 it usually doesn't: SAME then pads an even side only at its end.
    """
    producers = producers_of(operators)
    for operator in operators:
        if editor.op_name(operator) not in CONVOLUTIONS or operator.builtinOptions.padding != VALID:
            continue
        pad, options = producers.get(operator.inputs[0]), operator.builtinOptions
        if not pad or editor.op_name(pad) != "PAD" or not editor.is_constant(pad.inputs[1]):
            continue
        sides, taps = editor.shape(pad.inputs[0])[1:3], editor.shape(operator.inputs[1])[1:3]
        steps = (options.strideH, options.dilationHFactor), (options.strideW, options.dilationWFactor)
        same = [
            _same_padding(side, count, *step) for side, count, step in zip(sides, taps, steps, strict=False)
        ]
        if editor.value(pad.inputs[1]).tolist() == [[0, 0], *same, [0, 0]]:
            operator.inputs[0] = pad.inputs[0]
            set_options(operator, padding=SAME)
    return editor.needed(operators)


def _same_padding(side: int, taps: int, stride: int, dilation: int) -> list[int]:
    total = max((taps - 1) * dilation - (side - 1) % max(stride, 1), 0)
    return [total // 2, total - total // 2]


def fold_focus(editor: Editor, operators: list[Any]) -> list[Any]:
    """Turns a Focus layer, which stacks slices of every other pixel, into a convolution that picks them.

    XNNPACK has no slice with a step. One larger convolution could also replace the layer that follows,
    but XNNPACK keeps a pointer for each tap of each output, and those would take three times the memory.
    """
    producers, result = producers_of(operators), []
    for operator in operators:
        is_stack = editor.op_name(operator) == "CONCATENATION"
        result += (is_stack and _focus_as_convolution(editor, producers, operator)) or [operator]
    return editor.needed(result)


def _focus_as_convolution(editor: Editor, producers: dict[int, Any], stack: Any) -> list[Any] | None:
    (output,), options = stack.outputs, stack.builtinOptions
    pictures, parts = zip(*(_sliced_from(editor, producers, index) for index in stack.inputs), strict=True)
    picture, shape = pictures[0], editor.shape(pictures[0])
    if len(set(pictures)) > 1 or len(shape) != 4 or editor.dtype(picture) != "float32":
        return None
    if options.axis % 4 not in (1, 3) or options.fusedActivationFunction:
        return None
    order = CHANNELS_LAST if options.axis % 4 == 1 else (0, 1, 2, 3)
    batch, height, width, channels = (shape[axis] for axis in order)
    step = parts[0][order[1]].step
    if step < 2 or height % step or width % step or channels > MAX_FOCUS_CHANNELS:
        return None
    filters = np.zeros((len(parts), channels, step, step, channels), np.float32)
    for taps, part in zip(filters, parts, strict=True):
        y, x = part[order[1]].start, part[order[2]].start
        wanted = [range(batch), range(y, height, step), range(x, width, step), range(channels)]
        if max(y, x) >= step or [part[axis] for axis in order] != wanted:
            return None
        taps[:, y, x] = np.eye(channels)
    filters = filters.reshape(-1, step, step, channels)
    source = editor.add_like(picture, (batch, height, width, channels))
    picked = editor.add_like(output, (batch, height // step, width // step, len(filters)))
    convolution = editor.new_operator("CONV_2D", source, picked)
    convolution.inputs += [editor.add_constant(one) for one in (filters, np.zeros(len(filters), np.float32))]
    editor.give_options(convolution, "Conv2DOptions", padding=VALID, strideW=step, strideH=step)
    back = CHANNELS_FIRST if order == CHANNELS_LAST else order
    return [
        editor.new_operator("TRANSPOSE", picture, source, order),
        convolution,
        editor.new_operator("TRANSPOSE", picked, output, back),
    ]


def _sliced_from(editor: Editor, producers: dict[int, Any], index: int) -> tuple[int, list[range]]:
    """The tensor from which any slices in a row cut this one, and what they take of each axis."""
    producer = producers.get(index)
    slices = editor.slices(producer) if producer and editor.op_name(producer) in SLICES else None
    if not (producer and slices) or any(one.step < 0 for one in slices):
        return index, list(map(range, editor.shape(index)))
    source, earlier = _sliced_from(editor, producers, producer.inputs[0])
    return source, [
        whole[one.start : one.stop : one.step] for whole, one in zip(earlier, slices, strict=True)
    ]


def fold_half_floats(editor: Editor, operators: list[Any]) -> list[Any]:
    """Stores float16 weights as float32, which doubles them in the file.

    A runtime maps float32 weights from the file, but unpacks float16 ones into memory, for each subgraph.
    """
    unpacked: dict[int, int] = {}
    for operator in operators:
        operator.inputs = [unpacked.get(index, index) for index in operator.inputs]
        if editor.op_name(operator) == "DEQUANTIZE" and editor.dtype(operator.inputs[0]) == "float16":
            (source,), (result,) = operator.inputs, operator.outputs
            if editor.is_constant(source) and not editor.tensors[source].sparsity:
                unpacked[result] = editor.add_constant(editor.value(source), result)
    return editor.needed(operators)
