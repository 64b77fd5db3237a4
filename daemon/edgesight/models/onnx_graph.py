"""The operators of an ONNX file, under the names that `OperatorGraph` knows. For a temporary process."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx

from edgesight.models.operators import SELECTION, Operator, OperatorGraph
from edgesight.values.tensors import Array

_ONNX_NAMES = {
    "CONV_2D": "Conv ConvInteger QLinearConv",
    "TRANSPOSE_CONV": "ConvTranspose",
    "FULLY_CONNECTED": "Gemm MatMul MatMulInteger QLinearMatMul QGemm",
    "LOGISTIC": "Sigmoid QLinearSigmoid",
    "SOFTMAX": "Softmax QLinearSoftmax",
    "EXP": "Exp",
    "ADD": "Add QLinearAdd",
    "SUB": "Sub",
    "MUL": "Mul QLinearMul",
    "DIV": "Div",
    "TANH": "Tanh",
    "MINIMUM": "Min",
    "MAXIMUM": "Max",
    "RELU": "Relu LeakyRelu PRelu HardSwish Gelu LpNormalization",
    "CAST": "Cast Identity Dropout BatchNormalization",
    "QUANTIZE": "QuantizeLinear",
    "DEQUANTIZE": "DequantizeLinear",
    "MEAN": "ReduceMean GlobalAveragePool QLinearGlobalAveragePool",
    "AVERAGE_POOL_2D": "AveragePool",
    "MAX_POOL_2D": "MaxPool GlobalMaxPool",
    "RESIZE_BILINEAR": "Resize Upsample",
    "RESHAPE": "Reshape Flatten Squeeze Unsqueeze",
    "TRANSPOSE": "Transpose",
    "CONCATENATION": "Concat",
    "SLICE": "Slice",
    "SPLIT_V": "Split",
    "PAD": "Pad",
    "ARG_MAX": "ArgMax",
    SELECTION: "Gather GatherElements GatherND TopK ReduceMax Tile Expand",
}
_NAMES = {theirs: ours for ours, names in _ONNX_NAMES.items() for theirs in names.split()}
_LINEAR = ("CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
_CONVERSIONS = ("CAST", "QUANTIZE", "DEQUANTIZE")
_OPERANDS = {"QLinearAdd": (0, 3), "QLinearMul": (0, 3), "QLinearConv": (0, 3, 8)}  # between the scales
MAX_LINKS = 8
MIN_PATCH_SIDE = 8


class OnnxGraph(OperatorGraph):
    """A file's main graph. ONNX needn't state shapes, so a run of the model fills `shapes` and `values`."""

    def __init__(self, graph: Any, picture: str) -> None:
        super().__init__()
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.values: dict[str, Array] = {}
        self._graph, self._picture = graph, picture
        self._outputs = [each.name for each in graph.output]
        self._stored = {each.name: each for each in graph.initializer}
        self._nodes = {name: node for node in graph.node for name in node.output}
        named = (name for node in graph.node for name in (*node.input, *node.output))
        self._names = list(dict.fromkeys([picture, *self._outputs, *named]))
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._variable = {picture}  # whatever depends on the pixels
        for node in graph.node:
            if node.op_type != "Shape" and not self._variable.isdisjoint(node.input):
                self._variable.update(node.output)

    @property
    def input(self) -> int:
        return self._numbers[self._picture]

    def output(self, position: int = 0) -> int:
        return self._numbers[self._outputs[position]]

    def needs(self) -> tuple[list[str], list[str]]:
        """The tensors after the last layers, whose shapes tracing needs; and the bounds of their slices."""
        tensors: dict[str, None] = {}
        bounds: list[str] = []
        waiting = list(self._outputs)
        while waiting:
            if (name := waiting.pop()) and name not in tensors:
                tensors[name] = None
                node = self._nodes.get(name)
                if name in self._variable and node and _NAMES.get(node.op_type) not in (None, *_LINEAR):
                    waiting += node.input
                    bounds += filter(None, node.input[1:]) if node.op_type == "Slice" else ()
        return list(tensors), [name for name in dict.fromkeys(bounds) if name not in self._stored]

    def shape(self, tensor: int) -> tuple[int, ...]:
        return self.shapes[self._names[tensor]]

    def producer(self, tensor: int) -> Operator | None:
        name = self._names[tensor]
        if (node := self._nodes.get(name)) is None or name not in self._variable:
            return None
        if node.op_type == "TopK" and name != node.output[0]:
            return self._operator(node)._replace(name="ARG_MAX")
        if layer := self._layer_before(node):
            return Operator("CAST", [self._numbers[layer]], [tensor], node)
        return self._operator(node)

    def consumer(self, tensor: int) -> Operator | None:
        readers = (node for node in self._graph.node if self._names[tensor] in node.input)
        return next((self._operator(node) for node in readers if node.op_type != "Shape"), None)

    def constant(self, tensor: int) -> Array | None:
        return self._value(self._names[tensor])

    def quantisation(self, operator: Operator | None, kind: str) -> tuple[str, float, int] | None:
        """The type, scale and zero point of a QUANTIZE or DEQUANTIZE op with one scale."""
        if operator is None or operator.name != kind:
            return None
        scale, zero = map(self._value, [*operator.table.input, ""][1:3])
        zero = np.zeros(1, np.uint8) if zero is None else zero
        if scale is None or scale.size != 1 or zero.dtype.kind not in "iu":
            return None
        return zero.dtype.name, scale.item(), zero.item()

    def cuts_patches(self) -> bool:
        """Whether a convolution takes the picture in large steps, as a vision transformer's first does."""
        layers = (
            node for node in self._graph.node if node.op_type == "Conv" and node.input[0] == self._picture
        )
        return any(min(_attribute(node, "strides") or [1]) >= MIN_PATCH_SIDE for node in layers)

    def _value(self, name: str) -> Array | None:
        node = self._nodes.get(name)
        stored = _attribute(node, "value") if node and node.op_type == "Constant" else self._stored.get(name)
        return self.values.get(name) if stored is None else np.asarray(onnx.numpy_helper.to_array(stored))

    def _operator(self, node: Any) -> Operator:
        places = _OPERANDS.get(node.op_type, range(len(node.input)))
        inputs = (name for at, name in enumerate(node.input) if at in places and name)
        name = _NAMES.get(node.op_type, node.op_type)
        return Operator(name, self._numbered(inputs), self._numbered(node.output), node)

    def _numbered(self, names: Iterable[str]) -> list[int]:
        return [self._numbers[name] for name in names]

    def _layer_before(self, node: Any) -> str | None:
        """The input of a node that only adds a layer's bias, or scales its integers. TFLite fuses those."""
        if _NAMES.get(node.op_type) != "ADD" and node.op_type != "Mul":
            return None
        variable = [name for name in node.input if name in self._variable]
        source = self._nodes.get(variable[0])
        for _ in range(MAX_LINKS):
            if source is None or _NAMES.get(source.op_type) not in (*_CONVERSIONS, "MUL"):
                break
            source = self._nodes.get(source.input[0]) if self._is_link(source) else None
        if source is None or _NAMES.get(source.op_type) not in _LINEAR:
            return None
        is_part = source.op_type.endswith("Integer") if node.op_type == "Mul" else len(variable) == 1
        return variable[0] if is_part and self._is_link(node) else None

    def _is_link(self, node: Any) -> bool:
        """Whether a node only converts. A product does if it scales a dynamic quantisation's cast."""
        first = self._nodes.get(node.input[0])
        return _NAMES[node.op_type] != "MUL" or (first is not None and first.op_type == "Cast")

    def _has_activation(self, operator: Operator) -> bool:
        return False

    def _axis(self, concatenation: Operator) -> int:
        return int(_attribute(concatenation.table, "axis"))

    def _order(self, transpose: Operator) -> list[int] | None:
        return list(_attribute(transpose.table, "perm") or ())

    def _begin(self, piece: Operator, rank: int) -> list[int] | None:
        node = piece.table
        starts, _, axes, steps = map(self._value, [*node.input[1:], "", "", "", ""][:4])
        if len(node.input) == 1:  # before opset 10
            starts, axes = _attribute(node, "starts"), _attribute(node, "axes")
        if starts is None or (steps is not None and (steps != 1).any()):
            return None
        begin = [0] * rank
        for axis, start in zip(range(rank) if axes is None else axes, starts, strict=False):
            begin[axis] = int(start)
        return begin


def _attribute(node: Any, name: str) -> Any:
    return next((onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name), None)
