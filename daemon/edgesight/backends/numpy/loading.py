"""From a .tflite file to a `Program`."""

import math
import mmap
import struct
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from edgesight import limits
from edgesight.backends.numpy.detection import SSD_OP
from edgesight.backends.numpy.program import Op, Options, Program, Tensor
from edgesight.errors import InputError
from edgesight.tensors import Array

NUMBER_TYPES = ("BOOL", "FLOAT16", "FLOAT32", "INT8", "INT16", "INT32", "INT64", "UINT8")
DTYPES = {getattr(tflite.TensorType, name): np.dtype(name.lower()) for name in NUMBER_TYPES}
OPTION_TABLES = {code: name for name, code in vars(tflite.BuiltinOptions).items() if name.endswith("Options")}
OPTION_GETTERS = {option.name: option.name.title().replace("_", "") for option in fields(Options)}


def load_program(path: str) -> Program:
    with Path(path).open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        model = tflite.Model.GetRootAs(content)
        graph = model.Subgraphs(0)
        tensors = [_tensor(graph.Tensors(n), model, content) for n in range(graph.TensorsLength())]
        return Program(
            inputs=tuple(tensors[n] for n in _numbers(graph.InputsAsNumpy())),
            outputs=tuple(tensors[n] for n in _numbers(graph.OutputsAsNumpy())),
            ops=tuple(_op(graph.Operators(n), model, tensors) for n in range(graph.OperatorsLength())),
        )
    except (struct.error, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"the model file is damaged: {error}") from None


def _numbers(vector: Array | int) -> list[Any]:
    """The generated readers give 0 for a vector that is absent."""
    return [] if isinstance(vector, int) else list(vector.tolist())


def _tensor(tensor: Any, model: Any, content: mmap.mmap) -> Tensor:
    name = (tensor.Name() or b"")[:200].decode(errors="replace")
    if tensor.Type() not in DTYPES or tensor.Sparsity():
        raise InputError(f'the numpy backend lacks the type or the sparse layout of the tensor "{name}"')
    shape, dtype = tuple(_numbers(tensor.ShapeAsNumpy())), DTYPES[tensor.Type()]
    if math.prod(shape) * dtype.itemsize > limits.MODEL_TENSOR_BYTES:
        limit = limits.describe_size(limits.MODEL_TENSOR_BYTES)
        raise InputError(f'its tensor "{name}" passes the limit of {limit}')
    data = _data(model.Buffers(tensor.Buffer()), content) if tensor.Buffer() else None
    constant = None if data is None else data.view(dtype).reshape(shape)
    quantisation = tensor.Quantization()
    if dtype.kind not in "iu" or not quantisation or not any(_numbers(quantisation.ScaleAsNumpy())):
        return Tensor(shape, dtype, constant, None, np.zeros(()))
    scale, zero_point = quantisation.ScaleAsNumpy(), quantisation.ZeroPointAsNumpy().astype(np.float32)
    # Some converters give a bias the axis of its filter.
    later_axes = max(len(shape) - 1 - quantisation.QuantizedDimension(), 0)
    spread = (-1, *[1] * later_axes) if scale.size > 1 else ()
    return Tensor(shape, dtype, constant, scale.reshape(spread), zero_point.reshape(spread))


def _data(buffer: Any, content: mmap.mmap) -> Array | None:
    if buffer.Offset() > 1:  # weights that follow the flatbuffer
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    return buffer.DataAsNumpy() if buffer.DataLength() else None


def _op(operator: Any, model: Any, tensors: list[Tensor]) -> Op:
    code = model.OperatorCodes(operator.OpcodeIndex())
    builtin = tflite.BUILTIN_OPCODE2NAME.get(code.BuiltinCode(), f"number {code.BuiltinCode()}")
    name = (code.CustomCode() or b"")[:200].decode(errors="replace") or builtin
    inputs = tuple(None if n < 0 else tensors[n] for n in _numbers(operator.InputsAsNumpy()))
    outputs = tuple(tensors[n] for n in _numbers(operator.OutputsAsNumpy()))
    return Op(name, inputs, outputs, _options(name, operator))


def _options(name: str, operator: Any) -> Options:
    if name == SSD_OP:
        return Options(custom=flexbuffers.Loads(operator.CustomOptionsAsNumpy().tobytes()))
    table, kind = operator.BuiltinOptions(), OPTION_TABLES.get(operator.BuiltinOptionsType())
    if not (table and kind):
        return Options()
    reader = getattr(tflite, kind)()
    reader.Init(table.Bytes, table.Pos)
    getters = {option: getattr(reader, getter, None) for option, getter in OPTION_GETTERS.items()}
    return Options(**{option: get() for option, get in getters.items() if get})
