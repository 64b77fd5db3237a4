"""The numpy runtime's ops and tensors, and a kernel for each op."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgesight.values.opcodes import SSD_OP
from edgesight.values.tensors import Array
from edgesight.worker.runtimes.numpy_ssd import post_process

UNBOUNDED = (-math.inf, math.inf)
ACTIVATION_BOUNDS = {0: UNBOUNDED, 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}  # none, RELU, RELU_N1_TO_1, RELU6

# Takes the op and its inputs, which it must not change. Gives an array, or a list of one for each output.
Kernel = Callable[..., Any]

ELEMENTWISE: dict[str, Kernel] = {
    "ABS": np.abs,
    "ADD": np.add,
    "DEQUANTIZE": np.asarray,  # values are real already
    "DIV": np.divide,
    "ELU": lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
    "EXP": np.exp,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "HARD_SWISH": lambda x: x * (x + 3).clip(0, 6) / 6,
    "LESS": np.less,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "PRELU": lambda x, slope: np.where(x < 0, x * slope, x),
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

SAME_PADDING = 0
PATCH_VALUES = 1 << 18  # unfolded at a time: 1 MiB


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor's shape, type and quantisation, and its value if it is a constant."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    constant: Array | None
    scale: Array | None  # None unless it is quantised; shaped to broadcast if there is one for each channel
    zero_point: Array

    def real(self, stored: Array) -> Array:
        """The values that stored levels stand for."""
        if self.scale is None:
            return stored
        real = stored.astype(np.float32)
        real -= self.zero_point
        real *= self.scale
        return real

    def stored(self, real: Array) -> Array:
        """The levels that stand for real values."""
        levels = real if self.scale is None else np.rint(real / self.scale) + self.zero_point
        return np.asarray(levels, self.dtype)

    def settle(self, real: Array, bounds: tuple[float, float]) -> Array:
        """The nearest values within `bounds` that this tensor can hold. It may overwrite `real`."""
        if self.scale is None:
            return np.asarray(real if bounds == UNBOUNDED else real.clip(*bounds), self.dtype)
        scale, zero, span = self.scale.item(), self.zero_point.item(), np.iinfo(self.dtype)
        levels = np.asarray(real, np.float32)
        levels *= 1 / scale
        levels.clip(max(span.min - zero, bounds[0] / scale), min(span.max - zero, bounds[1] / scale), levels)
        np.rint(levels, out=levels)
        levels *= scale
        return levels


@dataclass(frozen=True)
class Options:
    """The fields of all the schema's option tables that kernels read, under the schema's names."""

    fused_activation_function: int = 0
    padding: int = 0
    stride_h: int = 1
    stride_w: int = 1
    dilation_h_factor: int = 1
    dilation_w_factor: int = 1
    filter_height: int = 1
    filter_width: int = 1
    align_corners: bool = False
    half_pixel_centers: bool = False
    axis: int = 0
    batch_dims: int = 0
    keep_dims: bool = False
    keep_num_dims: bool = False
    adj_x: bool = False
    adj_y: bool = False
    alpha: float = 0.0
    beta: float = 0.0
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    offset: bool = False
    weights_format: int = 0
    custom: Mapping[str, Any] = field(default_factory=dict)

    @property
    def bounds(self) -> tuple[float, float]:
        if self.fused_activation_function not in ACTIVATION_BOUNDS:
            raise ValueError("its fused activation is not a kind of ReLU")
        return ACTIVATION_BOUNDS[self.fused_activation_function]


@dataclass(frozen=True, eq=False)
class Op:
    """One operator, under its name in the schema."""

    name: str
    inputs: tuple[Tensor | None, ...]  # None for one that is optional and left out
    outputs: tuple[Tensor, ...]
    options: Options


@dataclass(frozen=True)
class Program:
    """A model's ops in running order."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    ops: tuple[Op, ...]


def elementwise(op: Op, *operands: Array) -> Array:
    """Any op in ELEMENTWISE."""
    return np.asarray(ELEMENTWISE[op.name](*operands))


def reduce(op: Op, values: Array, axes: Array) -> Array:
    """Any op in REDUCTIONS."""
    distinct = {axis % values.ndim for axis in axes.ravel().tolist()}
    return np.asarray(REDUCTIONS[op.name](values, tuple(distinct), keepdims=op.options.keep_dims))


def cast(op: Op, values: Array) -> Array:
    """Convert the stored levels, where every other op works on the values that they stand for."""
    (source,), (target,) = op.inputs, op.outputs
    assert source is not None
    return target.real(source.stored(values).astype(target.dtype))


def softmax(op: Op, logits: Array) -> Array:
    """Softmax along the last axis."""
    powers = np.exp((logits - logits.max(axis=-1, keepdims=True)) * op.options.beta)
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def fully_connected(op: Op, values: Array, weights: Array, bias: Array | None = None) -> Array:
    """A dense layer, whose `weights` are outputs x inputs."""
    if op.options.weights_format:
        raise ValueError("its weights are shuffled")
    result = values.reshape(-1, weights.shape[1]) @ weights.T + (0 if bias is None else bias)
    return np.asarray(result.reshape(*values.shape[:-1], -1) if op.options.keep_num_dims else result)


def multiply_matrices(op: Op, left: Array, right: Array) -> Array:
    """Multiply over the last two axes, either of which the options may swap."""
    left = left.swapaxes(-1, -2) if op.options.adj_x else left
    return np.asarray(left @ (right.swapaxes(-1, -2) if op.options.adj_y else right))


def top_k(op: Op, values: Array, count: Array) -> list[Array]:
    """The largest along the last axis, and their places. Of equals, the earlier comes first."""
    places = np.argsort(-values, kind="stable")[..., : count.item()]
    return [np.take_along_axis(values, places, -1), places]


_ARITHMETIC_KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(ELEMENTWISE, elementwise),
    **dict.fromkeys(REDUCTIONS, reduce),
    "ARG_MAX": lambda op, values, axis: values.argmax(axis.item()),
    "BATCH_MATMUL": multiply_matrices,
    "CAST": cast,
    "FULLY_CONNECTED": fully_connected,
    "LEAKY_RELU": lambda op, values: np.where(values < 0, values * op.options.alpha, values),
    "SOFTMAX": softmax,
    "TOPK_V2": top_k,
}


def reshape(op: Op, values: Array, *_how: Array) -> Array:
    """Reshape to the output's stated shape. Shapes are fixed, so the op's settings aren't needed."""
    return values.reshape(op.outputs[0].shape)


def plain_slice(op: Op, values: Array, begin: Array, size: Array) -> Array:
    """Slice by a start and a size for each axis. A size of -1 runs to the end."""
    spans = zip(begin.tolist(), size.tolist(), strict=True)
    return values[tuple(slice(start, None if length < 0 else start + length) for start, length in spans)]


def strided_slice(op: Op, values: Array, begin: Array, end: Array, strides: Array) -> Array:
    """numpy's indexing, spelt with a bit mask for each special form."""
    options = op.options
    if options.offset:
        end = begin + end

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
    """As numpy's `take`."""
    if op.options.batch_dims:
        raise ValueError("it has batch dimensions")
    return values.take(indices, op.options.axis)


_SHAPE_KERNELS: dict[str, Kernel] = {
    "CONCATENATION": lambda op, *parts: np.concatenate(parts, op.options.axis),
    "EXPAND_DIMS": reshape,
    "GATHER": gather,
    "GATHER_ND": lambda op, values, indices: values[tuple(np.moveaxis(indices, -1, 0))],
    "PACK": lambda op, *parts: np.stack(parts, op.options.axis),
    "PAD": lambda op, values, margins: np.pad(values, margins),
    "RESHAPE": reshape,
    "SHAPE": lambda op, values: np.array(values.shape),
    "SLICE": plain_slice,
    "SPLIT": lambda op, axis, values: np.split(values, len(op.outputs), axis.item()),
    "SQUEEZE": reshape,
    "STRIDED_SLICE": strided_slice,
    "TILE": lambda op, values, times: np.tile(values, times),
    "TRANSPOSE": lambda op, values, order: values.transpose(order),
    "UNPACK": lambda op, values: list(np.moveaxis(values, op.options.axis, 0)),
}


def convolve(op: Op, images: Array, filters: Array, bias: Array | None = None) -> Array:
    """Convolve by matrix products over a few rows at a time, to bound the memory."""
    count, height, width, channels = filters.shape
    if (groups := images.shape[-1] // channels) > 1:
        pairs = zip(np.split(images, groups, -1), np.split(filters, groups), strict=True)
        return _biased(np.concatenate([convolve(op, *pair) for pair in pairs], -1), bias)
    windows = _windows(images, (height, width), op.options)
    matrix = filters.reshape(count, -1).T
    result = np.empty((*windows.shape[:3], count), np.float32)
    rows = max(PATCH_VALUES // windows[0, 0].size, 1)
    for image, answer in zip(windows, result, strict=True):
        for top in range(0, len(image), rows):
            patches = image[top : top + rows].reshape(-1, len(matrix))
            np.matmul(np.ascontiguousarray(patches), matrix, out=answer[top : top + rows].reshape(-1, count))
    return _biased(result, bias)


def convolve_depthwise(op: Op, images: Array, filters: Array, bias: Array | None = None) -> Array:
    """Convolve each channel with its own filters."""
    if (multiplier := filters.shape[-1] // images.shape[-1]) > 1:
        images = images.repeat(multiplier, axis=-1)
    windows = _windows(images, filters.shape[1:3], op.options)
    return _biased(np.einsum("nhwijc,ijc->nhwc", windows, filters[0]), bias)


def convolve_transposed(
    op: Op, shape: Array, filters: Array, images: Array, bias: Array | None = None
) -> Array:
    """Each pixel adds a weighted copy of the filters to the larger picture."""
    count, height, width, _ = filters.shape
    (batch, rows, columns, _), down, across = images.shape, op.options.stride_h, op.options.stride_w
    wanted, reach = shape.tolist()[1:3], ((rows - 1) * down + height, (columns - 1) * across + width)
    result = np.zeros((batch, *np.maximum(reach, wanted), count), np.float32)
    for y, x in np.ndindex(height, width):
        result[:, y::down, x::across][:, :rows, :columns] += images @ filters[:, y, x].T
    top, left = np.subtract(result.shape[1:3], wanted) // 2
    return _biased(result[:, top : top + wanted[0], left : left + wanted[1]], bias)


def max_pool(op: Op, images: Array) -> Array:
    """The largest value in each window, not counting padding."""
    size = op.options.filter_height, op.options.filter_width
    windows = _windows(images, size, op.options, beyond=-math.inf)
    return functools.reduce(np.maximum, (windows[:, :, :, y, x] for y, x in np.ndindex(size)))


def average_pool(op: Op, images: Array) -> Array:
    """The mean of each window, not counting padding."""
    size = op.options.filter_height, op.options.filter_width
    inside = np.ones_like(images[:1, :, :, :1])
    total, count = (_windows(each, size, op.options).sum(axis=(3, 4)) for each in (images, inside))
    return np.asarray(total / count)


def resize_bilinear(op: Op, images: Array, size: Array) -> Array:
    """Resize by two matrix products, which need no copy as large as the result."""
    (batch, height, width, _), (new_height, new_width) = images.shape, size.tolist()
    rows = (_blends(width, new_width, op.options) @ images).reshape(batch, height, -1)
    return np.reshape(_blends(height, new_height, op.options) @ rows, (batch, new_height, new_width, -1))


def resize_nearest(op: Op, images: Array, size: Array) -> Array:
    """Resize to the height and width in `size`, by the nearest pixel."""
    for axis, length in enumerate(size.tolist(), start=1):
        places = _source_places(images.shape[axis], length, op.options) + 0.5 * op.options.align_corners
        images = images.take(places.astype(np.intp), axis, mode="clip")
    return images


def _blends(source: int, target: int, options: Options) -> Array:
    """How much of each source pixel goes into each target pixel."""
    places = (_source_places(source, target, options) - 0.5 * options.half_pixel_centers).clip(0, source - 1)
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(source, dtype=np.float32)), 0))


def _source_places(source: int, target: int, options: Options) -> Array:
    step = (source - 1) / (target - 1) if options.align_corners and target > 1 else source / target
    return (np.arange(target, dtype=np.float32) + 0.5 * options.half_pixel_centers) * step


def _windows(images: Array, size: tuple[int, ...], options: Options, beyond: float = 0.0) -> Array:
    """A view of each output pixel's window: batch, row, column, row in it, column in it, channel."""
    down, across = options.stride_h, options.stride_w
    gap_down, gap_across = options.dilation_h_factor, options.dilation_w_factor
    reach = (size[0] - 1) * gap_down + 1, (size[1] - 1) * gap_across + 1
    if options.padding == SAME_PADDING and reach != (1, 1):
        margins = map(same_margins, images.shape[1:3], reach, (down, across))
        images = np.pad(images, [(0, 0), *margins, (0, 0)], constant_values=beyond)
    windows = sliding_window_view(images, reach, axis=(1, 2))
    return np.moveaxis(windows[:, ::down, ::across, :, ::gap_down, ::gap_across], 3, -1)


def same_margins(length: int, reach: int, stride: int) -> tuple[int, int]:
    """The padding before and after an axis, for "same"."""
    total = max((length - 1) // stride * stride + reach - length, 0)
    return total // 2, total - total // 2


def _biased(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += bias
    return result


_IMAGE_KERNELS: dict[str, Kernel] = {
    "AVERAGE_POOL_2D": average_pool,
    "CONV_2D": convolve,
    "DEPTHWISE_CONV_2D": convolve_depthwise,
    "MAX_POOL_2D": max_pool,
    "RESIZE_BILINEAR": resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": resize_nearest,
    "TRANSPOSE_CONV": convolve_transposed,
}
KERNELS: dict[str, Kernel] = _ARITHMETIC_KERNELS | _SHAPE_KERNELS | _IMAGE_KERNELS
KERNELS[SSD_OP] = lambda op, *operands: post_process(op.options.custom, *operands)
