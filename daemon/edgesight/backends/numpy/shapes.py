"""Ops that move values and change none."""

from typing import Any

import numpy as np

from edgesight.backends.numpy.program import Kernel, Op
from edgesight.tensors import Array


def reshape(op: Op, values: Array, *_how: Array) -> Array:
    """Shapes are fixed, so the file has the outcome, whichever way the op was told."""
    return values.reshape(op.outputs[0].shape)


def plain_slice(op: Op, values: Array, begin: Array, size: Array) -> Array:
    spans = zip(begin.tolist(), size.tolist(), strict=True)
    return values[tuple(slice(start, None if length < 0 else start + length) for start, length in spans)]


def strided_slice(op: Op, values: Array, begin: Array, end: Array, strides: Array) -> Array:
    options = op.options

    def pick(axis: int, start: int, stop: int, step: int) -> Any:
        bit = 1 << axis
        if options.ellipsis_mask & bit:
            return ...
        if options.new_axis_mask & bit:
            return np.newaxis
        if options.shrink_axis_mask & bit:
            return 0 if options.begin_mask & bit else start
        return slice(
            None if options.begin_mask & bit else start, None if options.end_mask & bit else stop, step
        )

    index = tuple(map(pick, range(len(begin)), begin.tolist(), end.tolist(), strides.tolist()))
    return np.asarray(values[index])


def gather(op: Op, values: Array, indices: Array) -> Array:
    if op.options.batch_dims:
        raise ValueError("it has batch dimensions")
    return values.take(indices, op.options.axis)


KERNELS: dict[str, Kernel] = {
    "CONCATENATION": lambda op, *parts: np.concatenate(parts, op.options.axis),
    "EXPAND_DIMS": reshape,
    "GATHER": gather,
    "GATHER_ND": lambda op, values, indices: values[tuple(np.moveaxis(indices, -1, 0))],
    "PACK": lambda op, *parts: np.stack(parts, op.options.axis),
    "PAD": lambda op, values, margins: np.pad(values, margins),
    "RESHAPE": reshape,
    "SLICE": plain_slice,
    "SPLIT": lambda op, axis, values: np.split(values, len(op.outputs), axis.item()),
    "SQUEEZE": reshape,
    "STRIDED_SLICE": strided_slice,
    "TILE": lambda op, values, times: np.tile(values, times),
    "TRANSPOSE": lambda op, values, order: values.transpose(order),
    "UNPACK": lambda op, values: list(np.moveaxis(values, op.options.axis, 0)),
}
