"""Elementwise ops, reductions and matrix products."""

import numpy as np

from edgesight.backends.numpy.program import Kernel, Op
from edgesight.tensors import Array

ELEMENTWISE: dict[str, Kernel] = {
    "ABS": np.abs,
    "ADD": np.add,
    "DEQUANTIZE": np.asarray,  # values are real already
    "DIV": np.divide,
    "EXP": np.exp,
    "FLOOR_DIV": np.floor_divide,
    "HARD_SWISH": lambda x: x * (x + 3).clip(0, 6) / 6,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "QUANTIZE": np.asarray,  # every result is rounded to its tensor's steps
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: x.clip(0, 6),
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SQRT": np.sqrt,
    "SQUARE": np.square,
    "SUB": np.subtract,
    "TANH": np.tanh,
}
REDUCTIONS: dict[str, Kernel] = {"MEAN": np.mean, "REDUCE_MAX": np.max, "REDUCE_MIN": np.min, "SUM": np.sum}


def elementwise(op: Op, *operands: Array) -> Array:
    return np.asarray(ELEMENTWISE[op.name](*operands))


def reduce(op: Op, values: Array, axes: Array) -> Array:
    distinct = {axis % values.ndim for axis in axes.ravel().tolist()}
    return np.asarray(REDUCTIONS[op.name](values, tuple(distinct), keepdims=op.options.keep_dims))


def cast(op: Op, values: Array) -> Array:
    """The one op that converts what is stored, not what that stands for."""
    (source,), (target,) = op.inputs, op.outputs
    assert source is not None
    return target.real(source.stored(values).astype(target.dtype))


def softmax(op: Op, logits: Array) -> Array:
    powers = np.exp((logits - logits.max(axis=-1, keepdims=True)) * op.options.beta)
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def fully_connected(op: Op, values: Array, weights: Array, bias: Array | None = None) -> Array:
    result = values.reshape(-1, weights.shape[1]) @ weights.T + (0 if bias is None else bias)
    return np.asarray(result.reshape(*values.shape[:-1], -1) if op.options.keep_num_dims else result)


def multiply_matrices(op: Op, left: Array, right: Array) -> Array:
    left = left.swapaxes(-1, -2) if op.options.adj_x else left
    return np.asarray(left @ (right.swapaxes(-1, -2) if op.options.adj_y else right))


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(ELEMENTWISE, elementwise),
    **dict.fromkeys(REDUCTIONS, reduce),
    "ARG_MAX": lambda op, values, axis: values.argmax(axis.item()),
    "BATCH_MATMUL": multiply_matrices,
    "CAST": cast,
    "FULLY_CONNECTED": fully_connected,
    "LEAKY_RELU": lambda op, values: np.where(values < 0, values * op.options.alpha, values),
    "SOFTMAX": softmax,
}
