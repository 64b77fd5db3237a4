"""Reading and changing the graph of a ready model."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgesight.graph.objects import load_schema
from edgesight.values.tensors import Array

OMITTED = -1  # in place of an optional input

# Ops that work out each value from the values in the same place, with broadcasting
CONVERSIONS = {"CAST", "DEQUANTIZE", "QUANTIZE"}
ELEMENTWISE = CONVERSIONS | {
    "ABS", "ADD", "CEIL", "COS", "DIV", "ELU", "EQUAL", "EXP", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "GELU",
    "GREATER", "GREATER_EQUAL", "HARD_SWISH", "LEAKY_RELU", "LESS", "LESS_EQUAL", "LOG", "LOGISTIC",
    "MAXIMUM", "MINIMUM", "MUL", "NEG", "NOT_EQUAL", "POW", "PRELU", "RELU", "RELU6", "RELU_0_TO_1",
    "RELU_N1_TO_1", "ROUND", "RSQRT", "SELECT_V2", "SIN", "SQRT", "SQUARE", "SQUARED_DIFFERENCE", "SUB",
    "TANH",
}  # fmt: skip
RESHAPES = {"EXPAND_DIMS", "RESHAPE", "SQUEEZE"}
SLICES = {"SLICE", "STRIDED_SLICE"}
CONVOLUTIONS = {"CONV_2D", "DEPTHWISE_CONV_2D"}


def copy_subgraph(subgraph: Any) -> Any:
    """A copy with operators of its own. Tensors and options are shared, so replace them to change them."""
    subgraph = copy.copy(subgraph)
    subgraph.tensors = list(subgraph.tensors)
    subgraph.operators = [copy.copy(operator) for operator in subgraph.operators or ()]
    for operator in subgraph.operators:
        operator.inputs, operator.outputs = list(map(int, operator.inputs)), list(map(int, operator.outputs))
    return subgraph


def set_options(operator: Any, **values: object) -> None:
    """Change a copy of an operator's options, as another operator may share the original."""
    operator.builtinOptions = copy.copy(operator.builtinOptions)
    for name, value in values.items():
        setattr(operator.builtinOptions, name, value)


def producers_of(operators: Sequence[Any]) -> dict[int, Any]:
    """The operator that writes each tensor."""
    return {int(output): operator for operator in operators for output in operator.outputs}


def _builtin_code(code: Any) -> int:
    """An op's number, which older files keep in another field."""
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))


class Editor:
    """Reads and changes one subgraph of a model object. Tensors are given by their index."""

    def __init__(self, model: Any, subgraph_index: int) -> None:
        self._schema = schema = load_schema()
        self._model = model
        self._subgraph = model.subgraphs[subgraph_index]
        self._signatures = [one for one in model.signatureDefs or () if one.subgraphIndex == subgraph_index]
        self._op_names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
        self._types = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
        self.tensors: list[Any] = self._subgraph.tensors
        self.operators: list[Any] = self._subgraph.operators or []
        self.inputs: list[int] = list(map(int, self._subgraph.inputs))
        self.outputs: list[int] = list(map(int, self._subgraph.outputs))

    def op_name(self, operator: Any) -> str:
        """A built-in op's name in the schema, or a custom op's own."""
        code = self._model.operatorCodes[operator.opcodeIndex]
        return str(code.customCode.decode() if code.customCode else self._op_names.get(_builtin_code(code)))

    def is_quantised_uint8(self, index: int) -> bool:
        """Whether a tensor is uint8 with one scale. False for an input that is omitted."""
        is_uint8 = index != OMITTED and self.tensors[index].type == self._schema.TensorType.UINT8
        return is_uint8 and self.is_quantised(index)

    def is_quantised(self, index: int) -> bool:
        """Whether it has one scale for all of its values."""
        parameters = self.tensors[index].quantization
        return parameters is not None and parameters.scale is not None and len(parameters.scale) == 1

    def quantisation(self, index: int) -> tuple[float, int]:
        """Its scale and zero point."""
        parameters = self.tensors[index].quantization
        zero_point = 0 if parameters.zeroPoint is None else parameters.zeroPoint[0]
        return float(parameters.scale[0]), int(zero_point)

    def is_constant(self, index: int) -> bool:
        """Whether the file holds its value."""
        data = self._model.buffers[self.tensors[index].buffer].data
        return data is not None and len(data) > 0

    def shape(self, index: int) -> tuple[int, ...]:
        """A tensor's shape, as the file states it."""
        shape = self.tensors[index].shape
        return () if shape is None else tuple(map(int, shape))

    def dtype(self, index: int) -> str:
        """The name of its type, in lower case."""
        return str(self._types[self.tensors[index].type])

    def value(self, index: int, dtype: str | None = None) -> Array:
        """A view of a constant."""
        data = np.asarray(self._model.buffers[self.tensors[index].buffer].data)
        return data.view(dtype or self.dtype(index)).reshape(self.shape(index))

    def numbers(self, index: int) -> Array | None:
        """What a constant stands for, even behind a DEQUANTIZE. None for any other tensor."""
        index = self._dequantised.get(index, index)
        parameters = self.tensors[index].quantization
        is_per_channel = parameters is not None and parameters.scale is not None and len(parameters.scale) > 1
        if not self.is_constant(index) or is_per_channel or self.tensors[index].sparsity:
            return None
        scale, zero_point = self.quantisation(index) if self.is_quantised(index) else (1.0, 0)
        return np.asarray((self.value(index).astype(np.float64) - zero_point) * scale)

    def step(self, index: int) -> float:
        """The scale of a quantised constant, even behind a DEQUANTIZE. 0 for any other tensor."""
        index = self._dequantised.get(index, index)
        return self.quantisation(index)[0] if self.is_quantised(index) else 0.0

    @functools.cached_property
    def _dequantised(self) -> dict[int, int]:
        found = (one for one in self.operators if self.op_name(one) == "DEQUANTIZE")
        return {int(one.outputs[0]): int(one.inputs[0]) for one in found}

    def add_like(self, like: int, shape: Sequence[int]) -> int:
        """A tensor with the type and quantisation of another, and no value."""
        tensor = copy.copy(self.tensors[like])
        tensor.name = b"%b/%d" % (tensor.name or b"", len(self.tensors))  # unique
        tensor.shape, tensor.shapeSignature, tensor.buffer = list(shape), None, 0
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def add_constant(self, value: Array, like: int | None = None) -> int:
        """A constant with the type and quantisation of the tensor `like`, or else with the array's type."""
        if like is None:
            kind = getattr(self._schema.TensorType, value.dtype.name.upper())
            name = b"constant/%d" % len(self._model.buffers)
            self.tensors.append(self._schema.TensorT(name=name, shape=list(value.shape), type=kind))
        else:
            value = value.astype(self.dtype(self.add_like(like, value.shape)))
        self.tensors[-1].buffer = len(self._model.buffers)
        self._model.buffers.append(self._schema.BufferT(data=value.ravel().view(np.uint8)))
        return len(self.tensors) - 1

    def set_quantisation(self, index: int, scale: float, zero_point: int) -> None:
        """Set a scale and a zero point on a copy of the tensor, as another subgraph may share it."""
        tensor = self.tensors[index] = copy.copy(self.tensors[index])
        tensor.quantization = self._schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero_point])

    def needed(self, operators: list[Any]) -> list[Any]:
        """The operators that an output depends on, in their order."""
        wanted, kept = set(map(int, self._subgraph.outputs)), []
        for operator in reversed(operators):
            if len(operator.outputs) == 0 or not wanted.isdisjoint(operator.outputs):
                wanted.update(map(int, operator.inputs))
                kept.append(operator)
        return kept[::-1]

    def add_tensor(
        self,
        like: int,
        dtype: str,
        scales: Array | list[float] | None = None,
        zero_point: int = 0,
        *,
        value: Array | None = None,
        axis: int = 0,
    ) -> int:
        """A tensor with the shape of `value`, or else of `like`. Several `scales` go along `axis`."""
        schema, original = self._schema, self.tensors[like]
        tensor = schema.TensorT(
            name=b"%b/%b/%d" % (original.name or b"", dtype.encode(), len(self.tensors)),  # unique
            shape=original.shape,
            shapeSignature=original.shapeSignature,
            type=getattr(schema.TensorType, dtype.upper()),
        )
        if scales is not None:
            tensor.quantization = schema.QuantizationParametersT(
                scale=np.asarray(scales, np.float32),
                zeroPoint=np.full(len(scales), zero_point, np.int64),
                quantizedDimension=axis,
            )
        if value is not None:
            tensor.shape, tensor.shapeSignature = list(value.shape), None
            tensor.buffer = len(self._model.buffers)
            self._model.buffers.append(schema.BufferT(data=value.astype(dtype).ravel().view(np.uint8)))
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def new_operator(self, op: str, source: int, result: int, *settings: Sequence[int]) -> Any:
        """An operator from one tensor to another, with `settings` as int32 inputs. Not yet in the graph."""
        inputs = [source, *(self.add_constant(np.array(one, np.int32)) for one in settings)]
        return self._schema.OperatorT(opcodeIndex=self._opcode_index(op), inputs=inputs, outputs=[result])

    def give_options(self, operator: Any, table: str, **values: object) -> None:
        """Give an operator a new table of options, named as in the schema."""
        operator.builtinOptionsType = getattr(self._schema.BuiltinOptions, table)
        operator.builtinOptions = getattr(self._schema, f"{table}T")(**values)

    def _opcode_index(self, op: str) -> int:
        """Where a builtin op is in the model's table of codes. Adds it if need be."""
        known, codes = self._schema.BuiltinOperator, self._model.operatorCodes
        builtin = getattr(known, op)
        if builtin not in map(_builtin_code, codes):
            short = min(builtin, known.PLACEHOLDER_FOR_GREATER_OP_CODES)
            codes.append(self._schema.OperatorCodeT(deprecatedBuiltinCode=short, builtinCode=builtin))
        return list(map(_builtin_code, codes)).index(builtin)

    def replace_end(self, old: int, new: int) -> None:
        """Makes another tensor the subgraph's input or output."""
        for kind in ("inputs", "outputs"):
            setattr(
                self._subgraph, kind, [new if one == old else one for one in getattr(self._subgraph, kind)]
            )
            for end in (end for signature in self._signatures for end in getattr(signature, kind)):
                end.tensorIndex = new if end.tensorIndex == old else end.tensorIndex

    def replace_operators(self, operators: list[Any]) -> None:
        """Give the subgraph these operators, and drop the tensors and weights that nothing uses any more."""
        lists = [(self._subgraph, "inputs"), (self._subgraph, "outputs")]
        for operator in operators:
            kinds = ("inputs", "outputs", "intermediates")
            lists += [(operator, kind) for kind in kinds if getattr(operator, kind) is not None]
        used = sorted({int(index) for owner, kind in lists for index in getattr(owner, kind)} - {OMITTED})
        moved = {old: new for new, old in enumerate(used)} | {OMITTED: OMITTED}
        for owner, kind in lists:
            setattr(owner, kind, [moved[index] for index in getattr(owner, kind)])
        for signature in self._signatures:
            for end in (*signature.inputs, *signature.outputs):
                end.tensorIndex = moved[end.tensorIndex]
        self._subgraph.operators = operators
        self._subgraph.tensors = [self.tensors[index] for index in used]
        kept = {tensor.buffer for subgraph in self._model.subgraphs for tensor in subgraph.tensors}
        for buffer in {tensor.buffer for tensor in self.tensors} - kept:
            self._model.buffers[buffer].data = None

    def slices(self, operator: Any) -> list[range] | None:
        """What a SLICE or STRIDED_SLICE takes of each axis. None if it is computed or changes the rank."""
        source, *bounds = operator.inputs
        shape, options = self.shape(source), operator.builtinOptions
        if not all(self.is_constant(one) and self.shape(one) == (len(shape),) for one in bounds):
            return None
        rows = zip(shape, *(self.value(one).tolist() for one in bounds), strict=True)
        if self.op_name(operator) == "SLICE":
            return [range(start, length if size < 0 else start + size) for length, start, size in rows]
        if options.ellipsisMask or options.newAxisMask or options.shrinkAxisMask or options.offset:
            return None
        starts, stops = options.beginMask, options.endMask
        return [
            range(length)[None if starts >> at & 1 else start : None if stops >> at & 1 else stop : step]
            for at, (length, start, stop, step) in enumerate(rows)
        ]

    def set_slices(self, operator: Any, slices: Sequence[range]) -> None:
        """Makes a SLICE or STRIDED_SLICE take these, which must step forwards."""
        if self.op_name(operator) == "SLICE":
            bounds = [[one.start for one in slices], [len(one) for one in slices]]
        else:
            bounds = [[getattr(one, part) for one in slices] for part in ("start", "stop", "step")]
            self.give_options(operator, "StridedSliceOptions")
        operator.inputs = [operator.inputs[0], *(self.add_constant(np.array(row, "int32")) for row in bounds)]
