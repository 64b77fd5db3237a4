"""TFLite's ops as XNNPACK's nodes. A form with no exact translation raises Unsupported.

A quantised op that XNNPACK has only for floats, or only for other scales, runs between two conversions.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edgesight.worker.runtimes.numpy_ops import (
    SAME_PADDING,
    UNBOUNDED,
    Op,
    Tensor,
    resize_nearest,
    same_margins,
)
from edgesight.worker.runtimes.xnnpack_api import Subgraph, Unsupported

# The values of xnn_unary_operator, xnn_binary_operator and xnn_reduce_operator.
CONVERT, CLAMP = 0, 1
UNARY = {
    "ABS": 2, "ELU": 5, "EXP": 6, "HARD_SWISH": 9, "LEAKY_RELU": 10, "LOGISTIC": 13, "SQUARE": 14, "SQRT": 15,
    "RSQRT": 16, "TANH": 17,
}  # fmt: skip
BINARY = {"ADD": 0, "SUB": 1, "MUL": 2, "DIV": 3, "MAXIMUM": 4, "MINIMUM": 5, "PRELU": 8}
REDUCTIONS = {"SUM": 0, "MEAN": 1}
TRANSPOSE_B, PAD_AS_TENSORFLOW, LEGACY_RESIZE, ALIGN_CORNERS, KEEP_DIMS = 0x1, 0x4, 0x4, 0x8, 0x40  # flags
MAX_CONCATENATED = 5

CLAMPS = {"RELU": [0, math.inf], "RELU6": [0, 6]}
FILTER_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}  # of outputs
LOOKED_UP = ("HARD_SWISH", "LOGISTIC", "TANH")  # in a table, when quantised
RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
KEEP_QUANTISATION = (
    *CLAMPS, *RESHAPES, "MAX_POOL_2D", "PAD", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SPLIT",
    "STRIDED_SLICE", "TRANSPOSE",
)  # fmt: skip
CONVERTING = ("QUANTIZE", "DEQUANTIZE", "CONCATENATION")
FUSE_ACTIVATION = (*FILTER_AXES, *BINARY, "AVERAGE_POOL_2D", "MAX_POOL_2D")


def translate(graph: Subgraph, op: Op) -> None:
    """Add the nodes that compute `op`."""
    _require(op.name in TRANSLATORS and (op.name in FUSE_ACTIVATION or op.options.bounds == UNBOUNDED))
    if op.name in CONVERTING or _runs_quantised(op):
        TRANSLATORS[op.name](graph, op, *op.inputs)
        return
    inputs = tuple(each and _as_float(graph, each) for each in op.inputs)
    outputs = tuple(each if each.scale is None else _float_like(each) for each in op.outputs)
    TRANSLATORS[op.name](graph, replace(op, inputs=inputs, outputs=outputs), *inputs)
    for made, wanted in zip(outputs, op.outputs, strict=True):
        if made is not wanted:
            _convert(graph, made, wanted)


def _require(condition: object) -> None:
    if not condition:
        raise Unsupported("XNNPACK has no node for this form of the op")


def _runs_quantised(op: Op) -> bool:
    """Whether an op can stay quantised. Beyond these limits on scales, XNNPACK aborts the process."""
    result = op.outputs[0]
    operands = [each for each in op.inputs if each and (each.scale is not None or each.dtype.kind == "f")]
    if not (operands and _is_8_bit(result)):
        return False
    if op.name in KEEP_QUANTISATION:
        return all(_same_steps(each, result) for each in (*operands, *op.outputs))
    if op.name in FILTER_AXES:
        return not _crashes_a_cortex_a7(op, *operands) and _filters_quantised(op, *operands)
    if not all(_is_8_bit(each) and each.dtype == result.dtype for each in operands):
        return False
    if op.name in ("ADD", "SUB"):
        return all(2**-9 < _step(each) / _step(result) < 2**7 for each in operands)
    if op.name == "MUL":
        return 2**-15 < math.prod(map(_step, operands)) / _step(result) < 2**7
    return op.name in LOOKED_UP


def _crashes_a_cortex_a7(op: Op, source: Tensor, filters: Tensor, *_bias: Tensor) -> bool:
    """For a Cortex-A5 or A7, this version lists the wrong function as its int8 kernel for one output pixel.

    All but pointwise convolutions can reach it. They run as floats on every CPU, so that any can test that.
    """
    if op.name == "TRANSPOSE_CONV":
        return True
    is_pointwise = (*filters.shape[1:3], op.options.stride_h, op.options.stride_w) == (1, 1, 1, 1)
    is_one_pixel = op.name != "FULLY_CONNECTED" and op.outputs[0].shape[1:3] == (1, 1)
    return source.dtype == np.int8 and is_one_pixel and not is_pointwise


def _filters_quantised(op: Op, source: Tensor, filters: Tensor, *_bias: Tensor) -> bool:
    (result,), axis = op.outputs, FILTER_AXES[op.name]
    if not (_is_8_bit(source) and source.dtype == filters.dtype == result.dtype) or filters.scale is None:
        return False
    factors = filters.scale * _step(source) / _step(result)
    if filters.dtype == np.uint8:
        return factors.ndim == 0 and bool(2**-31 < factors < 2**7)
    by_output = factors.ndim == len(filters.shape) - axis and factors.size == filters.shape[axis]
    in_range = filters.scale.min() >= np.finfo(np.float32).tiny and factors.max() < 2**7
    return bool((by_output or factors.ndim == 0) and in_range and not filters.zero_point.any())


def _is_8_bit(tensor: Tensor) -> bool:
    return tensor.dtype.itemsize == 1 and tensor.scale is not None and tensor.scale.ndim == 0


def _step(tensor: Tensor) -> float:
    assert tensor.scale is not None
    return float(tensor.scale)


def _same_steps(one: Tensor, other: Tensor) -> bool:
    if one.dtype != other.dtype or not (_is_8_bit(one) and _is_8_bit(other)):
        return one.dtype == other.dtype == np.float32
    return bool(one.scale == other.scale and one.zero_point == other.zero_point)


def _float_like(tensor: Tensor) -> Tensor:
    return Tensor(tensor.shape, np.dtype(np.float32), None, None, np.zeros(()))


def _temporary(like: Tensor, shape: Sequence[int]) -> Tensor:
    return replace(like, shape=tuple(shape), constant=None)


def _as_float(graph: Subgraph, tensor: Tensor) -> Tensor:
    if tensor.scale is None:
        return tensor
    if tensor.constant is not None:
        return replace(_float_like(tensor), constant=tensor.real(tensor.constant))
    return _convert(graph, tensor, _float_like(tensor))


def _convert(graph: Subgraph, source: Tensor, result: Tensor) -> Tensor:
    _require(all(_is_8_bit(each) or each.dtype == np.float32 for each in (source, result)))
    _require(source.scale is not None or result.scale is not None)
    # Between like types it multiplies in 256ths, which is too coarse for a result with much larger steps.
    if source.dtype == result.dtype and not 2**-7 < _step(source) / _step(result) < 2**6:
        source = _as_float(graph, source)
    graph.add("unary", CONVERT, None, source, result)
    return result


def _reshape(graph: Subgraph, source: Tensor, result: Tensor) -> Tensor:
    _require(math.prod(source.shape) == math.prod(result.shape))
    graph.add("static_reshape", len(result.shape), list(result.shape), source, result)
    return result


def _integers(tensor: Tensor) -> list[int]:
    if tensor.constant is None or tensor.dtype.kind != "i":
        raise Unsupported("an op's setting is computed as the model runs")
    return list(tensor.constant.ravel().tolist())


def _unary(graph: Subgraph, op: Op, source: Tensor) -> None:
    alpha = 1.0 if op.name == "ELU" else op.options.alpha
    graph.add("unary", UNARY[op.name], [alpha, 0], source, *op.outputs)


def _clamp(graph: Subgraph, op: Op, source: Tensor) -> None:
    graph.add("unary", CLAMP, CLAMPS[op.name], source, *op.outputs)


def _binary(graph: Subgraph, op: Op, left: Tensor, right: Tensor) -> None:
    graph.add("binary", BINARY[op.name], list(op.options.bounds), left, right, *op.outputs)


def _reduce(graph: Subgraph, op: Op, source: Tensor, axes: Tensor) -> None:
    distinct = sorted({axis % len(source.shape) for axis in _integers(axes)})
    _require(distinct)
    flags = KEEP_DIMS if op.options.keep_dims else 0
    graph.add("static_reduce", REDUCTIONS[op.name], len(distinct), distinct, source, *op.outputs, flags=flags)


def _softmax(graph: Subgraph, op: Op, source: Tensor) -> None:
    _require(op.options.beta == 1 and source.shape)
    graph.add("softmax", source, *op.outputs)


def _multiply_matrices(graph: Subgraph, op: Op, left: Tensor, right: Tensor) -> None:
    _require(not op.options.adj_x and len(left.shape) == len(right.shape) > 2)
    _require(left.constant is None and right.constant is None and left.shape[:-2] == right.shape[:-2])
    flags = TRANSPOSE_B if op.options.adj_y else 0
    graph.add("batch_matrix_multiply", left, right, *op.outputs, flags=flags)


def _weights(op: Op, filters: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """Filters and a bias as XNNPACK takes them: always a bias, and for int8 a scale for each output."""
    axis = FILTER_AXES[op.name]
    count, scale = filters.shape[axis], filters.scale
    kind = np.dtype(np.float32 if scale is None else np.int32)
    offsets = np.zeros(count, kind) if bias is None else bias.constant
    _require(filters.constant is not None)
    _require(offsets is not None and (offsets.shape, offsets.dtype) == ((count,), kind))
    if scale is not None and filters.dtype == np.int8:
        scale = np.broadcast_to(scale.ravel(), count)
        filters = replace(filters, scale=scale.reshape(count, *[1] * (len(filters.shape) - 1 - axis)))
    # As in TFLite, a bias is in steps of the input's times the filter's, whatever scale it is given.
    return filters, Tensor((count,), kind, offsets, scale, np.zeros(()))


def _window(op: Op, source: Tensor, filters: Tensor) -> tuple[int, ...]:
    """Padding (top, right, bottom, left), and then size, stride and dilation, each down and across."""
    options, size = op.options, filters.shape[1:3]
    strides = options.stride_h, options.stride_w
    gaps = options.dilation_h_factor, options.dilation_w_factor
    _require(len(source.shape) == len(filters.shape) == 4 and min(*strides, *gaps) > 0)
    (top, bottom), (left, right) = (
        same_margins(side, (length - 1) * gap + 1, stride) if options.padding == SAME_PADDING else (0, 0)
        for side, length, stride, gap in zip(source.shape[1:3], size, strides, gaps, strict=True)
    )
    return top, right, bottom, left, *size, *strides, *gaps


def _convolve(graph: Subgraph, op: Op, source: Tensor, filters: Tensor, bias: Tensor | None = None) -> None:
    window, (count, *_, channels) = _window(op, source, filters), filters.shape
    groups, left_over = divmod(source.shape[3], channels)
    _require(groups and not left_over and count % groups == 0)
    ends = *op.options.bounds, source, *_weights(op, filters, bias), *op.outputs
    graph.add("convolution_2d", *window, groups, channels, count // groups, *ends)


def _convolve_depthwise(
    graph: Subgraph, op: Op, source: Tensor, filters: Tensor, bias: Tensor | None = None
) -> None:
    window = _window(op, source, filters)
    multiplier, left_over = divmod(filters.shape[3], source.shape[3])
    _require(filters.shape[0] == 1 and not left_over)
    ends = *op.options.bounds, source, *_weights(op, filters, bias), *op.outputs
    graph.add("depthwise_convolution_2d", *window, multiplier, source.shape[3], *ends)


def _convolve_transposed(
    graph: Subgraph, op: Op, shape: Tensor, filters: Tensor, source: Tensor, bias: Tensor | None = None
) -> None:
    (result,), (count, height, width, channels) = op.outputs, filters.shape
    strides = op.options.stride_h, op.options.stride_w
    _require(tuple(_integers(shape)) == result.shape and source.shape[3:] == (channels,))
    spans = zip(source.shape[1:3], result.shape[1:3], (height, width), strides, strict=True)
    down, across = ((side - 1) * stride + length - wanted for side, wanted, length, stride in spans)
    if op.options.padding == SAME_PADDING:
        fits = np.array_equal(np.multiply(source.shape[1:3], strides), result.shape[1:3])
        _require(fits and min(down, across) >= 0)
    else:
        _require(down == across == 0)
    padding = down // 2, across - across // 2, down - down // 2, across // 2
    ends = *op.options.bounds, source, *_weights(op, filters, bias), result
    graph.add("deconvolution_2d", *padding, 0, 0, height, width, *strides, 1, 1, 1, channels, count, *ends)


def _fully_connected(
    graph: Subgraph, op: Op, source: Tensor, filters: Tensor, bias: Tensor | None = None
) -> None:
    _, channels = filters.shape
    _require(not op.options.weights_format)
    if not op.options.keep_num_dims and source.shape[1:] != (channels,):
        source = _reshape(graph, source, _temporary(source, (math.prod(source.shape) // channels, channels)))
    _require(source.shape[-1:] == (channels,))
    graph.add("fully_connected", *op.options.bounds, source, *_weights(op, filters, bias), *op.outputs)


def _pool(graph: Subgraph, op: Op, source: Tensor) -> None:
    options = op.options
    window = options.filter_height, options.filter_width, options.stride_h, options.stride_w
    _require(len(source.shape) == 4 and min(window) > 0 and window[:2] != (1, 1))
    node, dilation = ("max", (1, 1)) if op.name == "MAX_POOL_2D" else ("average", ())
    arguments = 0, 0, 0, 0, *window, *dilation, *options.bounds, source, *op.outputs
    flags = PAD_AS_TENSORFLOW if options.padding == SAME_PADDING else 0
    graph.add(f"{node}_pooling_2d", *arguments, flags=flags)


def _resize_bilinear(graph: Subgraph, op: Op, source: Tensor, size: Tensor) -> None:
    corners, centres = op.options.align_corners, op.options.half_pixel_centers
    _require(len(source.shape) == 4 and not (corners and centres))
    flags = ALIGN_CORNERS if corners else 0 if centres else LEGACY_RESIZE
    height, width = _integers(size)
    graph.add("static_resize_bilinear_2d", height, width, source, *op.outputs, flags=flags)


def _resize_nearest(graph: Subgraph, op: Op, source: Tensor, size: Tensor) -> None:
    """Resize by concatenation, as XNNPACK has no such node. The op must only repeat pixels and rows."""
    (result,), (batch, height, width, channels) = op.outputs, source.shape
    new_height, new_width = _integers(size)
    down, across = new_height // height, new_width // width
    _require(result.shape == (batch, new_height, new_width, channels) and min(down, across) > 1)
    pixels = np.arange(height * width).reshape(1, height, width, 1)
    taken = resize_nearest(op, pixels, np.array([new_height, new_width]))
    _require(np.array_equal(taken, pixels.repeat(down, 1).repeat(across, 2)))
    wide = _temporary(source, (batch, height, width, across * channels))
    _join(graph, [source] * across, 3, wide)
    rows = _reshape(graph, wide, _temporary(source, (batch, height, new_width * channels)))
    tall = _temporary(source, (batch, height, down * new_width * channels))
    _join(graph, [rows] * down, 2, tall)
    _reshape(graph, tall, result)


def _concatenate(graph: Subgraph, op: Op, *parts: Tensor) -> None:
    (result,) = op.outputs
    alike = [
        part if _same_steps(part, result) else _convert(graph, part, _temporary(result, part.shape))
        for part in parts
    ]
    _join(graph, alike, op.options.axis % len(result.shape), result)


def _join(graph: Subgraph, parts: list[Tensor], axis: int, result: Tensor) -> None:
    others = {(len(each.shape), *each.shape[:axis], *each.shape[axis + 1 :]) for each in (*parts, result)}
    _require(len(parts) > 1 and len(others) == 1)
    if len(parts) <= MAX_CONCATENATED:
        graph.add(f"concatenate{len(parts)}", axis, *parts, result)
        return
    # The last are joined first: a detector's are its smallest, and these are copied twice.
    count = min(len(parts) - MAX_CONCATENATED + 1, MAX_CONCATENATED)
    shape = list(result.shape)
    shape[axis] = sum(part.shape[axis] for part in parts[-count:])
    tail = _temporary(result, shape)
    _join(graph, parts[-count:], axis, tail)
    _join(graph, [*parts[:-count], tail], axis, result)


def _pad(graph: Subgraph, op: Op, source: Tensor, margins: Tensor) -> None:
    widths = _integers(margins)
    _require(len(widths) == 2 * len(source.shape) and min(widths) >= 0)
    graph.add("static_constant_pad", widths[::2], widths[1::2], 0.0, source, *op.outputs)


def _transpose(graph: Subgraph, op: Op, source: Tensor, order: Tensor) -> None:
    axes = [axis % len(source.shape) for axis in _integers(order)]
    _require(len(axes) == len(source.shape))
    graph.add("static_transpose", len(axes), axes, source, *op.outputs)


def _cut(graph: Subgraph, source: Tensor, spans: Sequence[slice], result: Tensor) -> None:
    ranges = [range(side)[span] for side, span in zip(source.shape, spans, strict=True)]
    sizes = [len(each) for each in ranges]
    _require(all(ranges) and all(each.step == 1 for each in ranges))
    piece = result if result.shape == tuple(sizes) else _temporary(result, sizes)
    graph.add("static_slice", len(sizes), [each.start for each in ranges], sizes, source, piece)
    if piece is not result:
        _reshape(graph, piece, result)


def _slice(graph: Subgraph, op: Op, source: Tensor, begin: Tensor, size: Tensor) -> None:
    spans = zip(_integers(begin), _integers(size), strict=True)
    _cut(graph, source, [slice(start, None if n < 0 else start + n) for start, n in spans], *op.outputs)


def _strided_slice(graph: Subgraph, op: Op, source: Tensor, *limits: Tensor) -> None:
    options, spans = op.options, []
    _require(not (options.ellipsis_mask or options.new_axis_mask or options.offset))
    for axis, (begin, end, step) in enumerate(zip(*map(_integers, limits), strict=True)):
        start = 0 if options.begin_mask >> axis & 1 else begin
        stop = None if options.end_mask >> axis & 1 else end
        if options.shrink_axis_mask >> axis & 1:
            stop = start + 1 or None
        spans.append(slice(start, stop, step))
    _cut(graph, source, spans, *op.outputs)


def _split(graph: Subgraph, op: Op, which_axis: Tensor, source: Tensor) -> None:
    (axis,), spans = _integers(which_axis), [slice(None)] * len(source.shape)
    size, left_over = divmod(source.shape[axis], len(op.outputs))
    _require(not left_over)
    for number, result in enumerate(op.outputs):
        spans[axis] = slice(number * size, (number + 1) * size)
        _cut(graph, source, spans, result)


# Each takes the subgraph, the op and the op's inputs.
TRANSLATORS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(UNARY, _unary),
    **dict.fromkeys(CLAMPS, _clamp),
    **dict.fromkeys(BINARY, _binary),
    **dict.fromkeys(REDUCTIONS, _reduce),
    **dict.fromkeys(RESHAPES, lambda graph, op, source, *_how: _reshape(graph, source, *op.outputs)),
    **dict.fromkeys(
        ["QUANTIZE", "DEQUANTIZE"], lambda graph, op, source: _convert(graph, source, *op.outputs)
    ),
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D"], _pool),
    "BATCH_MATMUL": _multiply_matrices,
    "CONCATENATION": _concatenate,
    "CONV_2D": _convolve,
    "DEPTHWISE_CONV_2D": _convolve_depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "PAD": _pad,
    "RESIZE_BILINEAR": _resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "SLICE": _slice,
    "SOFTMAX": _softmax,
    "SPLIT": _split,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": _transpose,
    "TRANSPOSE_CONV": _convolve_transposed,
}
