"""Write a model op by op, then call it at once or save it as a .tflite. See docs/graph.md."""

from edgesight.graph.chain import Chain
from edgesight.graph.ops.elementwise import (
    absolute,
    add,
    cast,
    ceil,
    clip,
    cos,
    dequantise,
    divide,
    equal,
    exp,
    floor,
    gelu,
    greater,
    greater_equal,
    hard_swish,
    leaky_relu,
    less,
    less_equal,
    log,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    multiply,
    not_equal,
    power,
    quantise,
    relu,
    relu6,
    rsqrt,
    select,
    sigmoid,
    silu,
    sin,
    sqrt,
    square,
    subtract,
    tanh,
)
from edgesight.graph.ops.images import (
    average_pool,
    conv2d,
    depthwise_conv2d,
    max_pool,
    resize,
    transposed_conv2d,
)
from edgesight.graph.ops.layers import attention, fully_connected, layer_norm, matmul, rms_norm
from edgesight.graph.ops.reductions import (
    arg_max,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_sum,
    softmax,
    top_k,
)
from edgesight.graph.ops.shapes import (
    concatenate,
    expand_dims,
    gather,
    index,
    pad,
    reshape,
    split,
    stack,
    tile,
    transpose,
)
from edgesight.graph.program import Graph, save
from edgesight.graph.tensor import GraphError, Tensor, constant, placeholder
from edgesight.graph.weights import Weights

__all__ = [
    "Chain", "Graph", "GraphError", "Tensor", "Weights", "absolute", "add", "arg_max", "attention",
    "average_pool", "cast", "ceil", "clip", "concatenate", "constant", "conv2d", "cos", "depthwise_conv2d",
    "dequantise", "divide", "equal", "exp", "expand_dims", "floor", "fully_connected", "gather", "gelu",
    "greater", "greater_equal", "hard_swish", "index", "layer_norm", "leaky_relu", "less", "less_equal",
    "log", "logical_and", "logical_not", "logical_or", "matmul", "max_pool", "maximum", "minimum", "multiply",
    "not_equal", "pad", "placeholder", "power", "quantise", "reduce_max", "reduce_mean", "reduce_min",
    "reduce_sum", "relu", "relu6", "reshape", "resize", "rms_norm", "rsqrt", "save", "select", "sigmoid",
    "silu", "sin", "softmax", "split", "sqrt", "square", "stack", "subtract", "tanh", "tile", "top_k",
    "transpose", "transposed_conv2d",
]  # fmt: skip
