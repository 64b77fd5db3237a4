"""A network's layers: convolutions and pools on batch, height, width and channels, and a transformer's."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from edgesight.graph.checks import GraphError, listing, require
from edgesight.graph.elementwise import rsqrt, softmax
from edgesight.graph.shapes import concatenate, pad, split
from edgesight.graph.tensor import (
    Node,
    Operand,
    Tensor,
    apply,
    constant,
    integers,
    matmul,
    reduce_mean,
    result_of,
    typed,
)
from edgesight.values.tensors import Array

Pair = int | tuple[int, int]  # down, across
Padding = Literal["same", "valid"]
PADDINGS = {"same": 0, "valid": 1}  # the schema's Padding
INT8_PEAK = 127
MIN_WEIGHT_SCALE = 1e-20  # XNNPACK refuses 0, which a pruned channel would have


def conv2d(
    x: Operand,
    filters: Operand,
    bias: Operand | None = None,
    *,
    stride: Pair = 1,
    dilation: Pair = 1,
    padding: Padding | int = "same",
    groups: int = 1,
    int8: bool = False,
) -> Tensor:
    """Convolve with `filters` of outputs x height x width x a group's inputs.

    A number as `padding` adds zeros, as PyTorch does. `int8` is as for `fully_connected`.
    """
    x, filters = typed("conv2d", x, rank=4), typed("conv2d", filters, rank=4)
    channels = "the channels" if groups == 1 else f"1/{groups} of the channels"
    fits = filters.shape[3] * groups == x.shape[3]
    require(fits, f"conv2d: filters {filters} don't end in {channels} of {x}")
    require(filters.shape[0] % groups == 0, f"conv2d: {groups} groups can't share the outputs of {filters}")
    bias = bias_for("conv2d", bias, filters.shape[0])
    if int8 and groups > 1:  # the plain kernels run no grouped convolution on int8 weights
        parts = zip(
            split(x, groups, 3), *(_split_weights(each, groups) for each in (filters, bias)), strict=True
        )
        options: dict[str, Any] = {"stride": stride, "dilation": dilation, "padding": padding, "int8": True}
        return concatenate([conv2d(*part, **options) for part in parts], 3)
    filters = _as_int8("conv2d", filters) if int8 else filters
    return _convolve("CONV_2D", "Conv2DOptions", x, filters, bias, stride, dilation, padding)


def depthwise_conv2d(
    x: Operand,
    filters: Operand,
    bias: Operand | None = None,
    *,
    stride: Pair = 1,
    dilation: Pair = 1,
    padding: Padding | int = "same",
    int8: bool = False,
) -> Tensor:
    """Convolve each channel alone. `filters` is 1 x height x width x a multiple of the channels."""
    name = "depthwise_conv2d"
    x, filters = typed(name, x, rank=4), typed(name, filters, rank=4)
    multiplier, left_over = divmod(filters.shape[3], x.shape[3])
    fits = filters.shape[0] == 1 and not left_over
    require(fits, f"{name}: filters for {x} are [1, height, width, n * {x.shape[3]}], not {filters}")
    bias = bias_for(name, bias, filters.shape[3])
    filters = _as_int8(name, filters, axis=3) if int8 else filters
    op, table = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"
    return _convolve(op, table, x, filters, bias, stride, dilation, padding, depthMultiplier=multiplier)


def transposed_conv2d(
    x: Operand, filters: Operand, bias: Operand | None = None, *, stride: Pair = 1, padding: Padding = "valid"
) -> Tensor:
    """Enlarge with `filters` of outputs x height x width x inputs: with "same", by just `stride` times."""
    name = "transposed_conv2d"
    x, filters = typed(name, x, rank=4), typed(name, filters, rank=4)
    require(filters.shape[3] == x.shape[3], f"{name}: filters {filters} don't end in the channels of {x}")
    strides, options = _pair(stride), _sliding(stride, padding)
    sides = [
        side * step if padding == "same" else (side - 1) * step + kernel
        for side, step, kernel in zip(x.shape[1:3], strides, filters.shape[1:3], strict=True)
    ]
    shape = (x.shape[0], *sides, filters.shape[0])
    inputs = (integers(shape), filters, x, bias_for(name, bias, filters.shape[0]))
    return result_of(Node("TRANSPOSE_CONV", inputs, "TransposeConvOptions", options), shape, x.dtype)


def max_pool(x: Operand, size: Pair, *, stride: Pair | None = None, padding: Padding = "valid") -> Tensor:
    """The largest value in each window. `stride` defaults to `size`."""
    return _pool("MAX_POOL_2D", typed("max_pool", x, rank=4), size, stride or size, padding)


def average_pool(x: Operand, size: Pair, *, stride: Pair | None = None, padding: Padding = "valid") -> Tensor:
    """The mean of each window, not counting padding. `stride` defaults to `size`."""
    return _pool("AVERAGE_POOL_2D", typed("average_pool", x, rank=4), size, stride or size, padding)


def resize(x: Operand, height: int, width: int, method: Literal["linear", "nearest"] = "linear") -> Tensor:
    """Resize by sampling at pixel centres, as OpenCV's INTER_LINEAR and INTER_NEAREST_EXACT do."""
    x = typed("resize", x, rank=4)
    ops = {
        "linear": ("RESIZE_BILINEAR", "ResizeBilinearOptions"),
        "nearest": ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions"),
    }
    require(method in ops, f'resize: the method is "linear" or "nearest", not {method!r}')
    (op, table), shape = ops[method], (x.shape[0], height, width, x.shape[3])
    if shape == x.shape:
        return x
    return apply(op, [x, integers([height, width])], shape, table, halfPixelCenters=True)


def bias_for(name: str, bias: Operand | None, outputs: int) -> Tensor:
    """A layer's checked bias, or zeros."""
    tensor = constant(np.zeros(outputs)) if bias is None else typed(name, bias)
    require(tensor.shape == (outputs,), f"{name}: the bias for {outputs} outputs can't be {tensor}")
    return tensor


def _as_int8(name: str, weights: Tensor, axis: int = 0) -> Tensor:
    """Weights as symmetric int8, with a scale for each output, which `axis` counts."""
    values = weights.value
    if values is None or not np.isfinite(values).all():
        raise GraphError(f"{name}: int8 weights must be constant and finite")
    peaks = np.abs(values).max(tuple(at for at in range(values.ndim) if at != axis), keepdims=True)
    scales = np.maximum(peaks / INT8_PEAK, np.float32(MIN_WEIGHT_SCALE))
    return Tensor(
        weights.shape, "int8", value=np.rint(values / scales).astype(np.int8), channel_scales=scales
    )


def _split_weights(weights: Tensor, count: int) -> Sequence[Operand]:
    return split(weights, count) if weights.value is None else np.split(weights.value, count)


def _convolve(
    op: str,
    table: str,
    x: Tensor,
    filters: Tensor,
    bias: Tensor,
    stride: Pair,
    dilation: Pair,
    padding: Padding | int,
    **options: Any,
) -> Tensor:
    down, across = _pair(dilation)
    reach = ((filters.shape[1] - 1) * down + 1, (filters.shape[2] - 1) * across + 1)
    if isinstance(padding, int):
        if _pair(stride) == (1, 1) and reach == _pair(2 * padding + 1):
            padding = "same"  # the same sums, with no padded copy
        else:
            x, padding = pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)]), "valid"
    options |= _sliding(stride, padding) | {"dilationHFactor": down, "dilationWFactor": across}
    shape = (x.shape[0], *_positions(x, reach, stride, padding), bias.size)
    return apply(op, [x, filters, bias], shape, table, **options)


def _pool(op: str, x: Tensor, size: Pair, stride: Pair, padding: Padding) -> Tensor:
    height, width = _pair(size)
    # Fields are stored in this order, and stored taught models share a worker only with equal bytes.
    options = {"padding": None, "filterHeight": height, "filterWidth": width} | _sliding(stride, padding)
    shape = (x.shape[0], *_positions(x, (height, width), stride, padding), x.shape[3])
    return apply(op, [x], shape, "Pool2DOptions", **options)


def _positions(x: Tensor, window: tuple[int, int], stride: Pair, padding: Padding) -> list[int]:
    """How many times the window fits down and across."""
    spans = [
        side if padding == "same" else side - n + 1 for side, n in zip(x.shape[1:3], window, strict=True)
    ]
    require(min(spans) > 0, f"a window of {window[0]}x{window[1]} doesn't fit in {x}")
    return [-(-span // step) for span, step in zip(spans, _pair(stride), strict=True)]


def _sliding(stride: Pair, padding: Padding) -> dict[str, Any]:
    require(padding in PADDINGS, f'padding is "same" or "valid", not {padding!r}')
    down, across = _pair(stride)
    return {"padding": PADDINGS[padding], "strideH": down, "strideW": across}


def _pair(value: Pair) -> tuple[int, int]:
    pair = (value, value) if isinstance(value, int) else value
    require(len(pair) == 2 and min(pair) > 0, f"sizes and steps are one or two positive numbers, not {value}")
    return pair


def fully_connected(
    x: Operand, weight: Operand, bias: Operand | None = None, *, int8: bool = False
) -> Tensor:
    """A dense layer on the last axis. `weight` is outputs x inputs, as in PyTorch.

    `int8` stores the weights in a byte each. A CPU then rounds the input to bytes too, as it runs.
    """
    name = "fully_connected"
    x, weight = typed(name, x), typed(name, weight, rank=2)
    require(x.shape[-1:] == weight.shape[1:], f"{name}: weight {weight} and {x} differ in their last axis")
    inputs = [x, _as_int8(name, weight) if int8 else weight, bias_for(name, bias, weight.shape[0])]
    shape = (*x.shape[:-1], weight.shape[0])
    options = {"keepNumDims": x.rank != 2, "asymmetricQuantizeInputs": int8}
    return apply("FULLY_CONNECTED", inputs, shape, "FullyConnectedOptions", **options)


def rms_norm(x: Operand, weight: Operand | None = None, *, epsilon: float = 1e-6) -> Tensor:
    """Divide by the root mean square of the last axis."""
    x = typed("rms_norm", x)
    normalised = x * rsqrt(reduce_mean(x * x, -1, keepdims=True) + epsilon)
    return normalised if weight is None else normalised * weight


def layer_norm(
    x: Operand, weight: Operand | None = None, bias: Operand | None = None, *, epsilon: float = 1e-5
) -> Tensor:
    """Give the last axis a mean of 0 and a variance of 1, then scale and shift it."""
    x = typed("layer_norm", x)
    normalised = rms_norm(x - reduce_mean(x, -1, keepdims=True), weight, epsilon=epsilon)
    return normalised if bias is None else normalised + bias


def batch_norm(
    x: Operand,
    mean: Operand,
    variance: Operand,
    weight: Operand | None = None,
    bias: Operand | None = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalise by the statistics of training, which have a number for each channel of the last axis."""
    name, x = "batch_norm", typed("batch_norm", x)
    ones = np.ones(x.shape[-1:])
    given = (mean, variance, ones if weight is None else weight, 0 * ones if bias is None else bias)
    parts = [typed(name, part) for part in given]
    require(
        all(p.shape == ones.shape for p in parts), f"{name}: {listing(parts)} don't fit the channels of {x}"
    )
    centre, spread, gain, shift = (part if part.value is None else part.value for part in parts)
    gain = gain * (spread + epsilon) ** -0.5  # constants fold here, which leaves two ops
    return x * gain + (shift - centre * gain)


def rotary(
    x: Operand, angles: ArrayLike | None = None, *, base: float = 10_000.0, interleaved: bool = False
) -> Tensor:
    """Rotary positions, over ... x tokens x channels. `angles` is tokens x pairs of channels, in radians.

    By default, pair p of token t turns by t / base ** (p / pairs). A pair is one channel from each half,
    as in Llama, or with `interleaved`, two neighbours.
    """
    x = typed("rotary", x)
    require(x.rank >= 2 and x.shape[-1] % 2 == 0, f"rotary takes tokens with pairs of channels, not {x}")
    tokens, pairs = x.shape[-2], x.shape[-1] // 2
    require(not isinstance(angles, Tensor), "rotary: angles is an array, not a tensor")
    if angles is None:
        angles = np.outer(np.arange(tokens), base ** -(np.arange(pairs) / pairs))
    turns = np.asarray(angles, np.float64)
    require(
        turns.shape == (tokens, pairs),
        f"rotary: angles for {x} are {[tokens, pairs]}, not {list(turns.shape)}",
    )

    def by_channel(first: Array, second: Array) -> Array:
        return np.stack([first, second], 2 if interleaved else 1).reshape((1,) * (x.rank - 2) + x.shape[-2:])

    halves = split(x.reshape(1, -1, pairs, 2) if interleaved else x, 2, -1)
    partners = concatenate(halves[::-1], -1).reshape(x.shape)
    return x * by_channel(np.cos(turns), np.cos(turns)) + partners * by_channel(-np.sin(turns), np.sin(turns))


def attention(
    query: Operand, key: Operand, value: Operand, *, heads: int = 1, mask: Operand | None = None
) -> Tensor:
    """Scaled dot-product attention over batch x tokens x channels. `mask` is added to the scores."""
    query, key, value = (_by_head(typed("attention", x, rank=3), heads) for x in (query, key, value))
    scores = matmul(query * query.shape[-1] ** -0.5, key, transpose_b=True)
    mixed = softmax(scores if mask is None else scores + mask) @ value
    return mixed.transpose(0, 2, 1, 3).reshape(mixed.shape[0], mixed.shape[2], -1)


def _by_head(x: Tensor, heads: int) -> Tensor:
    require(
        heads > 0 and x.shape[2] % heads == 0, f"attention: {heads} heads can't share the channels of {x}"
    )
    return x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)
