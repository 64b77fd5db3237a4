"""Small graphs that between them use each op of the numpy backend and of the system's XNNPACK."""

import numpy as np
from hypothesis import strategies as st

from edgesight import graph as g
from edgesight.graph.objects import load_schema, pack
from edgesight.graph.tensor import Node, apply, integers, result_of

SHAPE = (2, 5, 6, 4)
STORED = {"int8": -7, "uint8": 121}  # the zero point of each type


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def pairs(lowest, highest):
    return st.tuples(st.integers(lowest, highest), st.integers(lowest, highest))


def model_of(function, shape):
    x = g.placeholder("x", shape)
    return g.Graph(x, function(x)).to_bytes()


def sliding_windows(size, stride, dilation, padding):
    def layers(x):
        sliding = {"stride": stride, "padding": padding}
        return [
            g.conv2d(x, noise(5, *size, 3), noise(5), dilation=dilation, **sliding),
            g.depthwise_conv2d(x, noise(1, *size, 6), noise(6), dilation=dilation, **sliding),
            g.transposed_conv2d(x, noise(5, *size, 3), noise(5), **sliding),
            g.max_pool(x, size, **sliding),
            g.average_pool(x, size, **sliding),
        ]

    return layers


def split(x):
    node = Node("SPLIT", (integers(3), x), "SplitOptions", {"numSplits": 2})
    return [result_of(node, (2, 5, 6, 2), "float32") for _ in range(2)]


def masked_slice(x):
    """x[1, ..., None, :3]"""
    operands = [x, *map(integers, ([1, 0, 0, 2], [2, 0, 0, 3], [1, 1, 1, 1]))]
    masks = {"shrinkAxisMask": 1, "ellipsisMask": 2, "newAxisMask": 4, "beginMask": 8}
    return apply("STRIDED_SLICE", operands, (5, 6, 1, 3), "StridedSliceOptions", **masks)


FUNCTIONS = {
    "unary": lambda x: [f(x * 4) for f in (g.absolute, g.hard_swish, g.relu, g.square, g.tanh, g.sigmoid)],
    "powers": lambda x: [g.exp(x), g.sqrt(g.exp(x)), g.rsqrt(g.exp(x)), g.leaky_relu(x, 0.2)],
    "relu6": lambda x: apply("RELU6", [x * 9], x.shape),
    "binary": lambda x: [f(x, noise(4)) for f in (g.add, g.subtract, g.divide, g.maximum, g.minimum)],
    "fused": lambda x: [
        apply("ADD", [x * 9, x], x.shape, "AddOptions", fusedActivationFunction=kind) for kind in (1, 2, 3)
    ],
    "reductions": lambda x: [g.reduce_min(x, -1), g.reduce_max(x), g.reduce_sum(x, (1, 2), keepdims=True)],
    "softmax": lambda x: [g.softmax(x * 100), g.arg_max(x, 2)],
    "products": lambda x: [g.matmul(x, x, transpose_b=True), g.fully_connected(x, noise(3, 4), noise(3))],
    "slices": lambda x: [x[1, 1:4], x[:, ::-1, ::2], masked_slice(x), *split(x)],
    "moves": lambda x: [g.tile(x, (1, 2, 1, 3)), g.gather(x, [2, 0], 1), g.transpose(x, (3, 0, 2, 1))],
    "expand": lambda x: apply("EXPAND_DIMS", [x, integers(1)], (2, 1, 5, 6, 4)),
    "casts": lambda x: [g.cast(x * 9, "int32"), g.dequantise(g.quantise(x, "int8", 0.01, -30))],
    "top k": lambda x: [*g.top_k(x, 3), g.less(x, 0.3), apply("FLOOR_MOD", [x, g.constant(0.7)], x.shape)],
    "prelu": lambda x: apply("PRELU", [x, g.constant(noise(1, 1, 4))], x.shape),
    "shape": lambda x: result_of(Node("SHAPE", (x,), "ShapeOptions", {"outType": 2}), (4,), "int32"),
    "groups": lambda x: apply(
        "CONV_2D",
        [x, g.constant(noise(6, 3, 3, 2)), g.constant(noise(6))],
        (2, 5, 6, 6),
        "Conv2DOptions",
        strideH=1,
        strideW=1,
    ),
    "an output that is read again": lambda x: [y := g.relu(x), g.quantise(y, "uint8", 0.5), y + 1],
}


def fused(kind):
    return lambda x: apply("ADD", [x, x], x.shape, "AddOptions", fusedActivationFunction=kind)


def plain_slice(x):
    return apply("SLICE", [x, integers([0, 1, 2, 0]), integers([1, -1, 3, 4])], (1, 4, 3, 4))


def wide(x):
    """Enough channels for a kernel's main loop, and some left over."""
    return g.concatenate([x] * 9 + [x[..., :1]], -1)


# Those that the system's XNNPACK runs whole.
NATIVE = {
    "activations": lambda x: [f(x) for f in (g.hard_swish, g.relu, g.tanh, g.sigmoid, g.elu, g.softmax)],
    "slopes": lambda x: [g.leaky_relu(x, 0.2), g.leaky_relu(x, 0), apply("RELU6", [x], x.shape)],
    "powers": lambda x: [g.square(x), g.exp(x), g.sqrt(g.relu(x)), g.rsqrt(g.absolute(x) + 1)],
    "arithmetic": lambda x: [x + g.tanh(x), x - noise(4), noise(6, 1) - x, x * x, x * 0.5, x / 3],
    "extremes": lambda x: [g.maximum(x, noise(4)), g.minimum(x, noise(4))],
    "fused activations": lambda x: [fused(kind)(x) for kind in (1, 2, 3)],
    "reductions": lambda x: [g.reduce_mean(x, (1, 2)), g.reduce_sum(x, (0, -1), keepdims=True)],
    "shapes": lambda x: [
        g.reshape(x, (10, 24)),
        g.transpose(x, (3, 0, 2, 1)),
        g.pad(x, [(0, 1), (2, 0)] * 2),
    ],
    "slices": lambda x: [x[1, 1:4], x[:, -3:, :-1, -1], plain_slice(x), *split(x)],
    "many parts": lambda x: [g.concatenate([x[:, n % 5 :] for n in range(count)], 1) for count in (2, 6, 11)],
    "mixed parts": lambda x: g.concatenate([x, g.tanh(x), g.constant(noise(*SHAPE))], -1),
    "pools": lambda x: [f(x, 3, stride=2, padding="same") for f in (g.max_pool, g.average_pool)],
    "resizes": lambda x: [g.resize(x, 9, 4), g.resize(x, 10, 18, "nearest")],
    "products": lambda x: [g.matmul(x, g.tanh(x), transpose_b=True), g.fully_connected(x, noise(3, 4))],
    "convolutions": lambda x: [
        g.conv2d(x, noise(6, 3, 3, 2) / 4, noise(6), groups=2),
        g.depthwise_conv2d(x, noise(1, 3, 3, 8) / 4, noise(8)),
        g.transposed_conv2d(x, noise(3, 2, 2, 4) / 4, noise(3), stride=2),
    ],
    "wide convolutions": lambda x: [
        *(g.conv2d(wide(x), noise(19, side, side, 37) / 20, noise(19)) for side in (1, 3)),
        *(g.depthwise_conv2d(wide(x), noise(1, side, side, 37) / 8, noise(37)) for side in (2, 3, 5, 6)),
    ],
    "one pixel": lambda x: [
        g.conv2d(x, noise(9, 5, 6, 4) / 16, padding="valid"),
        g.conv2d(x, noise(9, 1, 1, 4) / 4, stride=6),
        g.conv2d(x[:1, :1, :1], noise(9, 1, 1, 4) / 4),
        g.depthwise_conv2d(x, noise(1, 5, 6, 8) / 8, padding="valid"),
    ],
    "nodes that XNNPACK merges": lambda x: g.relu(g.conv2d(x, noise(3, 3, 3, 4) / 4, stride=2, padding=1)),
}


def quantised(content, dtype, step_of):
    """The same graph in 8 bits. `step_of` gives a tensor's scale from its number."""
    schema = load_schema()
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph, names = model.subgraphs[0], schema.BuiltinOperator
    roles = {}  # by tensor: its type, scale and zero point
    for op in graph.operators:
        code = model.operatorCodes[op.opcodeIndex].builtinCode
        if code in (names.CONV_2D, names.DEPTHWISE_CONV_2D, names.FULLY_CONNECTED, names.TRANSPOSE_CONV):
            source, filters, bias = op.inputs if len(op.inputs) == 3 else op.inputs[[2, 1, 3]]
            roles[filters] = dtype, 1 / 32, 0 if dtype == "int8" else 131
            roles[bias] = "int32", step_of(source) / 32, 0
    for number, tensor in enumerate(graph.tensors):
        if tensor.type == schema.TensorType.FLOAT32:
            kind, scale, zero = roles.get(number, (dtype, step_of(number), STORED[dtype]))
            tensor.type = getattr(schema.TensorType, kind.upper())
            tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero])
            if (data := model.buffers[tensor.buffer].data) is not None:
                levels = np.rint(data.view("f") / scale + zero).clip(np.iinfo(kind).min, np.iinfo(kind).max)
                tensor.buffer = len(model.buffers)
                model.buffers.append(schema.BufferT(data=levels.astype(kind).view(np.uint8)))
    return pack(model)


def many_scales(number):
    return 0.05 + number / 500


def levels(dtype):
    return np.random.default_rng(0).integers(0, 256, SHAPE).astype(dtype)
