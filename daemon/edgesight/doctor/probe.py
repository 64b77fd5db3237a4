"""A tiny quantised model whose answer is known, so that backends can be tried with nothing downloaded.

It is one convolution that copies colours into channels, and a reshape. It is written here by hand because
`edgesight.graph` needs LiteRT, which may be the very thing that is missing.
"""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from tflite.BuiltinOperator import BuiltinOperator
from tflite.BuiltinOptions import BuiltinOptions
from tflite.TensorType import TensorType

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
    flat_shape = np.array([1, CLASSES], np.int32)
    file = _Writer()
    picture = file.tensor("picture", PICTURE.shape, _PIXEL_SCALE)
    filters = file.constant("filters", weights, _WEIGHT_SCALE)
    biases = file.constant("biases", np.zeros(CHANNELS, np.int32), _PIXEL_SCALE * _WEIGHT_SCALE)
    channels = file.tensor("channels", (1, SIDE, SIDE, CHANNELS), _PIXEL_SCALE)
    scores = file.tensor("scores", flat_shape.tolist(), _PIXEL_SCALE)
    file.operator(
        BuiltinOperator.CONV_2D,
        [picture, filters, biases],
        channels,
        BuiltinOptionsType=BuiltinOptions.Conv2DOptions,
        BuiltinOptions=file.table("Conv2DOptions", StrideW=1, StrideH=1),
    )
    file.operator(BuiltinOperator.RESHAPE, [channels, file.constant("shape", flat_shape)], scores)
    path.write_bytes(file.finish(picture, scores))
    return path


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


class _Writer:
    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()
        self._buffers = [self.table("Buffer")]
        self._tensors: list[int] = []
        self._codes: list[int] = []
        self._operators: list[int] = []

    def tensor(self, name: str, shape: Sequence[int], scale: float, dtype: str = "uint8", **more: int) -> int:
        if scale:
            more["Quantization"] = self.table(
                "QuantizationParameters", Scale=np.array([scale], np.float32), ZeroPoint=np.zeros(1, np.int64)
            )
        kind, text = getattr(TensorType, dtype.upper()), self._builder.CreateString(name)
        self._tensors.append(self.table("Tensor", Name=text, Shape=_integers(shape), Type=kind, **more))
        return len(self._tensors) - 1

    def constant(self, name: str, values: Array, scale: float = 0) -> int:
        self._buffers.append(self.table("Buffer", Data=values.ravel().view(np.uint8)))
        return self.tensor(name, values.shape, scale, values.dtype.name, Buffer=len(self._buffers) - 1)

    def operator(self, code: int, inputs: list[int], output: int, **options: int) -> None:
        ends = {"Inputs": _integers(inputs), "Outputs": _integers([output])}
        self._operators.append(self.table("Operator", OpcodeIndex=len(self._codes), **ends, **options))
        self._codes.append(self.table("OperatorCode", DeprecatedBuiltinCode=code, BuiltinCode=code))

    def finish(self, given: int, wanted: int) -> bytes:
        ends = {"Inputs": _integers([given]), "Outputs": _integers([wanted])}
        graph = self.table("SubGraph", Tensors=self._tensors, Operators=self._operators, **ends)
        model = self.table(
            "Model", Version=3, OperatorCodes=self._codes, Subgraphs=[graph], Buffers=self._buffers
        )
        self._builder.Finish(model, b"TFL3")
        return bytes(self._builder.Output())

    def table(self, kind: str, **fields: int | Array | list[int]) -> int:
        """A list is of other tables."""
        values = {name: self._vector(v) if not isinstance(v, int) else v for name, v in fields.items()}
        schema = importlib.import_module(f"tflite.{kind}")
        getattr(schema, f"{kind}Start")(self._builder)
        for name, value in values.items():
            getattr(schema, f"{kind}Add{name}")(self._builder, value)
        return int(getattr(schema, f"{kind}End")(self._builder))

    def _vector(self, items: Array | list[int]) -> Any:
        if isinstance(items, np.ndarray):
            return self._builder.CreateNumpyVector(items)
        self._builder.StartVector(4, len(items), 4)
        for table in reversed(items):
            self._builder.PrependUOffsetTRelative(table)
        return self._builder.EndVector()


def _integers(values: Sequence[int]) -> Array:
    return np.array(values, np.int32)
