"""The CPU, through numpy alone, for boards that no runtime supports.

Kernels see real numbers, as float32, so that a convolution is a matrix product for BLAS and one kernel
serves float and quantised models alike. Each result is rounded as its tensor would have stored it.
"""

import math
import mmap
import struct
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from edgesight import limits
from edgesight.errors import InputError
from edgesight.values.opcodes import SSD_OP, op_name
from edgesight.values.tensors import Array
from edgesight.worker.runtimes import Placement, Session, WorkerSpec
from edgesight.worker.runtimes.numpy_ops import KERNELS, Op, Options, Program, Tensor

NUMBER_TYPES = ("BOOL", "FLOAT16", "FLOAT32", "INT8", "INT16", "INT32", "INT64", "UINT8")
DTYPES = {getattr(tflite.TensorType, name): np.dtype(name.lower()) for name in NUMBER_TYPES}
OPTION_TABLES = {code: name for name, code in vars(tflite.BuiltinOptions).items() if name.endswith("Options")}
OPTION_GETTERS = {option.name: option.name.title().replace("_", "") for option in fields(Options)}


def open_session(spec: WorkerSpec) -> Session:
    """Load a model. Raises InputError if it has an op with no kernel."""
    return NumpySession(load_program(spec.model))


class NumpySession:
    """Runs a program's ops in order, and frees each tensor after its last use."""

    def __init__(self, program: Program) -> None:
        if missing := sorted({op.name for op in program.ops} - KERNELS.keys()):
            raise InputError(f"the numpy backend lacks the op {', '.join(missing)}")
        self.placement = Placement(f"numpy {np.__version__}", len(program.ops), len(program.ops))
        self._program = program
        self._last_reader = {tensor: op for op in program.ops for tensor in op.inputs}

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        program = self._program
        values = {tensor: tensor.real(given) for tensor, given in zip(program.inputs, inputs, strict=True)}
        with np.errstate(all="ignore"):  # as in any runtime, an overflow is infinity and no more
            for op in program.ops:
                self._run(op, values)
            return [tensor.stored(_read(tensor, values)) for tensor in program.outputs]

    def _run(self, op: Op, values: dict[Tensor, Array]) -> None:
        try:
            operands = [_read(tensor, values) if tensor else None for tensor in op.inputs]
            made = KERNELS[op.name](op, *operands)
            for tensor, value in zip(op.outputs, made if isinstance(made, list) else [made], strict=True):
                values[tensor] = tensor.settle(_own(np.asarray(value), operands), op.options.bounds)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"the numpy backend can't run its {op.name} op: {error}") from None
        for spent in filter(None, op.inputs):
            if self._last_reader[spent] is op and spent not in self._program.outputs:
                values.pop(spent, None)


def _read(tensor: Tensor, values: dict[Tensor, Array]) -> Array:
    """A tensor's real values. Weights are dequantised for one op at a time, to save memory."""
    return values[tensor] if tensor.constant is None else tensor.real(tensor.constant)


def _own(value: Array, operands: Sequence[Array | None]) -> Array:
    borrowed = any(np.may_share_memory(value, operand) for operand in operands if operand is not None)
    return value.copy() if borrowed else value


def load_program(path: str) -> Program:
    """Read a .tflite, with its weights left in the mapped file."""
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
    name = op_name(model.OperatorCodes(operator.OpcodeIndex()))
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
