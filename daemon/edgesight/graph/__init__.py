"""Write a model op by op, then call it at once or save it as a .tflite. See docs/graph.md."""

from edgesight.graph.checks import GraphError
from edgesight.graph.elementwise import (
    ceil,
    cos,
    dequantise,
    elu,
    equal,
    exp,
    floor,
    gelu,
    hard_swish,
    leaky_relu,
    log,
    not_equal,
    quantise,
    relu,
    relu6,
    rsqrt,
    select,
    sigmoid,
    silu,
    sin,
    softmax,
    sqrt,
    square,
    tanh,
    top_k,
)
from edgesight.graph.layers import (
    attention,
    average_pool,
    batch_norm,
    conv2d,
    depthwise_conv2d,
    fully_connected,
    layer_norm,
    max_pool,
    resize,
    rms_norm,
    rotary,
    transposed_conv2d,
)
from edgesight.graph.program import Chain, Graph, save
from edgesight.graph.shapes import concatenate, expand_dims, gather, pad, split, stack, tile
from edgesight.graph.tensor import (
    Tensor,
    absolute,
    add,
    arg_max,
    argmax,
    cast,
    clip,
    constant,
    divide,
    greater,
    greater_equal,
    index,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    matmul,
    maximum,
    minimum,
    multiply,
    placeholder,
    power,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_sum,
    reshape,
    squeeze,
    subtract,
    swapaxes,
    transpose,
)
from edgesight.graph.weights import Weights

# The names that numpy and MLX use.
abs, sum, mean, max, min = absolute, reduce_sum, reduce_mean, reduce_max, reduce_min
where, concat, quantize, dequantize = select, concatenate, quantise, dequantise

__all__ = [
    "Chain", "Graph", "GraphError", "Tensor", "Weights", "abs", "absolute", "add", "arg_max", "argmax",
    "attention", "average_pool", "batch_norm", "cast", "ceil", "clip", "concat", "concatenate", "constant",
    "conv2d", "cos", "depthwise_conv2d", "dequantise", "dequantize", "divide", "elu", "equal", "exp",
    "expand_dims", "floor", "fully_connected", "gather", "gelu", "greater", "greater_equal", "hard_swish",
    "index", "layer_norm", "leaky_relu", "less", "less_equal", "log", "logical_and", "logical_not",
    "logical_or", "matmul", "max", "max_pool", "maximum", "mean", "min", "minimum", "multiply", "not_equal",
    "pad", "placeholder", "power", "quantise", "quantize", "reduce_max", "reduce_mean", "reduce_min",
    "reduce_sum", "relu", "relu6", "reshape", "resize", "rms_norm", "rotary", "rsqrt", "save", "select",
    "sigmoid", "silu", "sin", "softmax", "split", "sqrt", "square", "squeeze", "stack", "subtract", "sum",
    "swapaxes", "tanh", "tile", "top_k", "transpose", "transposed_conv2d", "where",
]  # fmt: skip
