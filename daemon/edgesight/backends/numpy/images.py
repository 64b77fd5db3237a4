"""Convolutions, pools and resizes, on tensors of batch, height, width and channels."""

import functools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgesight.backends.numpy.program import Kernel, Op, Options
from edgesight.tensors import Array

SAME_PADDING = 0
PATCH_VALUES = 1 << 18  # unfolded at a time: 1 MiB


def convolve(op: Op, images: Array, filters: Array, bias: Array | None = None) -> Array:
    count, height, width, channels = filters.shape
    if channels != images.shape[-1]:
        raise ValueError("it is a grouped convolution")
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
    if (multiplier := filters.shape[-1] // images.shape[-1]) > 1:
        images = images.repeat(multiplier, axis=-1)
    windows = _windows(images, filters.shape[1:3], op.options)
    return _biased(np.einsum("nhwijc,ijc->nhwc", windows, filters[0]), bias)


def max_pool(op: Op, images: Array) -> Array:
    size = op.options.filter_height, op.options.filter_width
    windows = _windows(images, size, op.options, beyond=-math.inf)
    return functools.reduce(np.maximum, (windows[:, :, :, y, x] for y, x in np.ndindex(size)))


def average_pool(op: Op, images: Array) -> Array:
    size = op.options.filter_height, op.options.filter_width
    inside = np.ones_like(images[:1, :, :, :1])
    total, count = (_windows(each, size, op.options).sum(axis=(3, 4)) for each in (images, inside))
    return np.asarray(total / count)


def resize_bilinear(op: Op, images: Array, size: Array) -> Array:
    """As two matrix products, which need no copy as large as the result."""
    (batch, height, width, _), (new_height, new_width) = images.shape, size.tolist()
    rows = (_blends(width, new_width, op.options) @ images).reshape(batch, height, -1)
    return np.reshape(_blends(height, new_height, op.options) @ rows, (batch, new_height, new_width, -1))


def resize_nearest(op: Op, images: Array, size: Array) -> Array:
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
        margins = _margins(images.shape[1], reach[0], down), _margins(images.shape[2], reach[1], across)
        images = np.pad(images, [(0, 0), *margins, (0, 0)], constant_values=beyond)
    windows = sliding_window_view(images, reach, axis=(1, 2))
    return np.moveaxis(windows[:, ::down, ::across, :, ::gap_down, ::gap_across], 3, -1)


def _margins(length: int, reach: int, stride: int) -> tuple[int, int]:
    total = max((length - 1) // stride * stride + reach - length, 0)
    return total // 2, total - total // 2


def _biased(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += bias
    return result


KERNELS: dict[str, Kernel] = {
    "AVERAGE_POOL_2D": average_pool,
    "CONV_2D": convolve,
    "DEPTHWISE_CONV_2D": convolve_depthwise,
    "MAX_POOL_2D": max_pool,
    "RESIZE_BILINEAR": resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": resize_nearest,
}
