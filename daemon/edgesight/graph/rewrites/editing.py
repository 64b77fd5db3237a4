"""Reading and changing one subgraph of an unpacked model."""

from typing import Any

import numpy as np

from edgesight.graph.flatbuffer import builtin_code, load_schema, opcode_index
from edgesight.tensors import Array

OMITTED = -1  # in place of an optional input


class Editor:
    """Tensors are given by their index."""

    def __init__(self, model: Any, subgraph_index: int) -> None:
        self._schema = schema = load_schema()
        self._model = model
        self._subgraph = model.subgraphs[subgraph_index]
        self._signatures = [one for one in model.signatureDefs or () if one.subgraphIndex == subgraph_index]
        self._op_names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
        self.tensors: list[Any] = self._subgraph.tensors
        self.operators: list[Any] = self._subgraph.operators or []
        self.inputs: list[int] = list(map(int, self._subgraph.inputs))
        self.outputs: list[int] = list(map(int, self._subgraph.outputs))

    def op_name(self, operator: Any) -> str:
        code = self._model.operatorCodes[operator.opcodeIndex]
        return str(code.customCode.decode() if code.customCode else self._op_names.get(builtin_code(code)))

    def is_quantised_uint8(self, index: int) -> bool:
        is_uint8 = index != OMITTED and self.tensors[index].type == self._schema.TensorType.UINT8
        return is_uint8 and self.is_quantised(index)

    def is_quantised(self, index: int) -> bool:
        parameters = self.tensors[index].quantization
        return parameters is not None and parameters.scale is not None and len(parameters.scale) == 1

    def quantisation(self, index: int) -> tuple[float, int]:
        parameters = self.tensors[index].quantization
        zero_point = 0 if parameters.zeroPoint is None else parameters.zeroPoint[0]
        return float(parameters.scale[0]), int(zero_point)

    def is_constant(self, index: int) -> bool:
        data = self._model.buffers[self.tensors[index].buffer].data
        return data is not None and len(data) > 0

    def value(self, index: int, dtype: str) -> Array:
        tensor = self.tensors[index]
        shape = () if tensor.shape is None else tensor.shape
        return np.asarray(self._model.buffers[tensor.buffer].data).view(dtype).reshape(shape)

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
        """A tensor with the shape of another. Several `scales` are one for each place along `axis`."""
        schema, original = self._schema, self.tensors[like]
        tensor = schema.TensorT(
            name=b"%b/%b" % (original.name or b"", dtype.encode()),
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
            tensor.buffer = len(self._model.buffers)
            self._model.buffers.append(schema.BufferT(data=value.astype(dtype).ravel().view(np.uint8)))
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def new_operator(self, op: str, source: int, result: int) -> Any:
        return self._schema.OperatorT(
            opcodeIndex=opcode_index(self._model, op), inputs=[source], outputs=[result]
        )

    def replace_end(self, old: int, new: int) -> None:
        """Makes another tensor the subgraph's input or output."""
        for kind in ("inputs", "outputs"):
            setattr(
                self._subgraph, kind, [new if one == old else one for one in getattr(self._subgraph, kind)]
            )
            for end in (end for signature in self._signatures for end in getattr(signature, kind)):
                end.tensorIndex = new if end.tensorIndex == old else end.tensorIndex

    def replace_operators(self, operators: list[Any]) -> None:
        """Also drops the tensors, and the weights, that nothing uses any more."""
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
