"""A model's inputs and outputs, and reading those of a .tflite with no runtime: damage can crash one."""

import struct
from dataclasses import dataclass, field, replace
from typing import Any

from flatbuffers import flexbuffers
from tflite.Model import Model
from tflite.TensorType import TensorType

from edgesight import limits
from edgesight.values.opcodes import SSD_OP
from edgesight.values.tensors import TensorSpec

EDGETPU_OP = "edgetpu-custom-op"
ETHOS_U_OP = "ethos-u"
DTYPES = {
    TensorType.FLOAT32: "float32",
    TensorType.FLOAT16: "float16",
    TensorType.INT64: "int64",
    TensorType.INT32: "int32",
    TensorType.INT16: "int16",
    TensorType.INT8: "int8",
    TensorType.UINT8: "uint8",
    TensorType.BOOL: "bool",
}
MAX_AXES = 8
MAX_ENDPOINTS = 64
SSD_OPTIONS_BYTES = 1024
# What the flatbuffers readers raise when an offset points at nonsense.
DAMAGE = (struct.error, ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


class UnreadableModel(Exception):
    """Why a file isn't a model that can be used."""


@dataclass(frozen=True)
class SsdHead:
    """What TFLite's detection post-process op tells of a model."""

    output_order: tuple[int, ...]  # boxes, classes, scores, count
    class_count: int


@dataclass(frozen=True)
class Structure:
    """A model's inputs, outputs and ops, in any format."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    custom_ops: frozenset[str] = frozenset()
    op_count: int = 0
    ssd: SsdHead | None = None
    metadata: bytes = b""  # TFLite's
    format: str = "tflite"
    is_dynamic: bool = False  # it takes pictures of other sizes too
    is_vision_transformer: bool = False  # its first layer cuts the picture into patches
    constants: dict[str, list[float]] = field(default_factory=dict)  # for its inputs beside the picture
    # By name, the quantised tensors behind a float input or output, in a graph that converts them itself.
    quantised: dict[str, TensorSpec] = field(default_factory=dict)

    @property
    def steps(self) -> tuple[float, ...]:
        """The step to which each output's values are quantised, or 0."""
        return tuple(self.quantised.get(spec.name, spec).scale for spec in self.outputs)


def is_tflite(content: bytes) -> bool:
    """Whether the first eight bytes hold TFLite's identifier."""
    return content[4:8] == b"TFL3"


def read_structure(content: bytes) -> Structure:
    """Parse a whole file. Raises UnreadableModel."""
    if not is_tflite(content):
        raise UnreadableModel(f"not a TFLite model{guess_kind(content)}")
    try:
        return _read(Model.GetRootAs(content), len(content))
    except (*DAMAGE, RecursionError):
        raise UnreadableModel("the model file is truncated or damaged; fetch it again") from None


def guess_kind(content: bytes) -> str:
    """Words that go after "not a model", for the usual results of a download that went wrong."""
    start = content[:64].lstrip().lower()
    if start.startswith((b"<!doctype", b"<html")):
        return " but a web page; download the raw file"
    if start.startswith(b"version https://git-lfs"):
        return " but a Git LFS pointer; run `git lfs pull`"
    if content.startswith(b"PK\x03\x04"):
        return " but a zip; unzip it first"
    return "" if content else ": the file is empty"


def _read(model: Any, size: int) -> Structure:
    for buffer in map(model.Buffers, _bounded(model.BuffersLength())):
        buffer.DataAsNumpy()  # raises if the weights run past the end
        if buffer.Offset() + buffer.Size() > size:
            raise IndexError
    graph = model.Subgraphs(0)
    codes = [model.OperatorCodes(n).CustomCode() for n in _bounded(model.OperatorCodesLength())]
    custom = [_text(code) for code in codes]
    operators = [graph.Operators(n) for n in _bounded(graph.OperatorsLength())]
    used = [custom[operator.OpcodeIndex()] for operator in operators]
    input_ids = [graph.Inputs(n) for n in _bounded(graph.InputsLength(), MAX_ENDPOINTS)]
    output_ids = [graph.Outputs(n) for n in _bounded(graph.OutputsLength(), MAX_ENDPOINTS)]
    outputs = [_spec(graph, index) for index in output_ids]
    ssd = _ssd_head(operators[used.index(SSD_OP) :], output_ids, outputs) if SSD_OP in used else None
    inputs = [_spec(graph, index) for index in input_ids]
    check_size(inputs + outputs)
    custom_ops, kind = frozenset(used) - {""}, "edgetpu" if EDGETPU_OP in used else "tflite"
    return Structure(tuple(inputs), tuple(outputs), custom_ops, len(operators), ssd, _metadata(model), kind)


def check_size(tensors: list[TensorSpec]) -> None:
    """Raises UnreadableModel past the limit."""
    if sum(spec.nbytes for spec in tensors) > limits.MODEL_TENSOR_BYTES:
        raise UnreadableModel(
            f"its tensors pass the limit of {limits.describe_size(limits.MODEL_TENSOR_BYTES)}"
        )


def _bounded(length: int, limit: int = limits.MODEL_PARTS) -> range:
    if length > limit:
        raise ValueError
    return range(length)


def _text(raw: bytes | None) -> str:
    return (raw or b"")[:200].decode(errors="replace")


def _spec(graph: Any, index: int) -> TensorSpec:
    if not 0 <= index < graph.TensorsLength():
        raise IndexError
    tensor = graph.Tensors(index)
    name = _text(tensor.Name()) or f"tensor {index}"
    shape = tuple(tensor.Shape(axis) for axis in _bounded(tensor.ShapeLength(), MAX_AXES))
    if tensor.Type() not in DTYPES or min(shape, default=1) < 1:
        raise UnreadableModel(f'its tensor "{name}" is not an array of numbers with a fixed size')
    spec = TensorSpec(name, shape, DTYPES[tensor.Type()])
    quantisation = tensor.Quantization()
    if "int" not in spec.dtype or not (quantisation and quantisation.ScaleLength()):
        return spec
    if not 0 <= quantisation.Scale(0) < 1e30:
        raise ValueError
    return replace(spec, scale=quantisation.Scale(0), zero_point=quantisation.ZeroPoint(0))


def _ssd_head(operators: list[Any], output_ids: list[int], outputs: list[TensorSpec]) -> SsdHead | None:
    """Follow the post-process op's outputs to the graph's, and give those the shapes that the file omits."""
    head, *after = operators
    ends = [head.Outputs(n) for n in range(4)]
    for operator in after:
        ends = [operator.Outputs(0) if operator.Inputs(0) == end else end for end in ends]
    if not set(ends) <= set(output_ids):
        return None
    raw = head.CustomOptionsAsNumpy()[:SSD_OPTIONS_BYTES].tobytes()
    options = flexbuffers.GetRoot(raw).AsMap
    rows = options["max_detections"].AsInt * options["max_classes_per_detection"].AsInt
    if rows < 1:
        raise ValueError
    order = tuple(output_ids.index(end) for end in ends)
    for position, shape in zip(order, [(1, rows, 4), (1, rows), (1, rows), (1,)], strict=True):
        outputs[position] = replace(outputs[position], shape=shape)
    return SsdHead(order, options["num_classes"].AsInt)


def _metadata(model: Any) -> bytes:
    for entry in map(model.Metadata, _bounded(model.MetadataLength())):
        if entry.Name() == b"TFLITE_METADATA" and (buffer := model.Buffers(entry.Buffer())).DataLength():
            return bytes(buffer.DataAsNumpy())
    return b""
