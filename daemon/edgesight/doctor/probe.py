"""A tiny quantised model whose answer is known, so that backends can be tried with nothing downloaded.

The model is one convolution that copies colours into channels, and a reshape.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgesight import graph as g
from edgesight.graph.tensor import apply
from edgesight.values.tensors import Array

SIDE, CHANNELS = 8, 8
CLASSES = SIDE * SIDE * CHANNELS
PICTURE = np.random.default_rng(0).integers(0, 256, (1, SIDE, SIDE, 3), dtype=np.uint8)

_COLOUR_OF_CHANNEL = np.arange(CHANNELS) % 3
_PIXEL_SCALE, _WEIGHT_SCALE = 1 / 256, 1 / 128
_TOLERANCE = 2  # levels, for rounding and half precision


def is_right(outputs: Sequence[Array]) -> bool:
    """Whether these are the probe model's outputs for PICTURE."""
    expected = PICTURE[..., _COLOUR_OF_CHANNEL].reshape(1, -1).astype(int)
    return outputs[0].shape == expected.shape and np.abs(outputs[0] - expected).max() <= _TOLERANCE


def write_probe(path: Path) -> Path:
    """Write the probe model to `path`, and return that."""
    weights = (np.eye(3)[_COLOUR_OF_CHANNEL] / _WEIGHT_SCALE).astype(np.uint8).reshape(CHANNELS, 1, 1, 3)
    picture = g.placeholder("picture", PICTURE.shape, "uint8", scale=_PIXEL_SCALE)
    filters = g.constant(weights, scale=_WEIGHT_SCALE)
    bias_scale = np.array([_PIXEL_SCALE * _WEIGHT_SCALE])
    biases = g.Tensor((CHANNELS,), "int32", value=np.zeros(CHANNELS, np.int32), channel_scales=bias_scale)
    shape = (1, SIDE, SIDE, CHANNELS)
    # `conv2d` takes only floats.
    channels = apply("CONV_2D", [picture, filters, biases], shape, "Conv2DOptions", strideW=1, strideH=1)
    return g.Graph(picture, {"scores": channels.reshape(1, CLASSES)}).save(path)


def write_onnx_probe(path: str) -> None:
    """Write the same model in ONNX, with floats inside. Runs in a child process."""
    from onnx import TensorProto, helper, numpy_helper, save

    filters = np.eye(3, dtype=np.float32)[_COLOUR_OF_CHANNEL].reshape(CHANNELS, 3, 1, 1)
    nodes = [
        helper.make_node("Cast", ["picture"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["planes", "filters"], ["channels"]),
        helper.make_node("Transpose", ["channels"], ["pixels"], perm=[0, 2, 3, 1]),
        helper.make_node("Flatten", ["pixels"], ["scores"]),
    ]
    picture = helper.make_tensor_value_info("picture", TensorProto.UINT8, PICTURE.shape)
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, (1, CLASSES))
    graph = helper.make_graph(
        nodes, "probe", [picture], [scores], [numpy_helper.from_array(filters, "filters")]
    )
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path)
