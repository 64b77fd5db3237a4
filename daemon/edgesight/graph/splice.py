"""New .tflite files that hold all or part of an old one, with no need of a runtime.

A flatbuffer's offsets point forwards. The old file therefore goes in whole at the end of the new one, whose
own tables refer to its tensors, operators and weights where they lie.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tflite.Model import Model
from tflite.TensorType import TensorType

from edgesight.graph.tensor import Node, Tensor, integers
from edgesight.graph.writer import ALIGNMENT, ModelWriter, Signature

PREFIX = "taught"  # of the names of the tensors that `wrap` adds


def wrap(content: bytes, before: Signature, last: int, after: Signature) -> bytes:
    """A model that runs `before`, then the old model up to its tensor `last`, then `after`.

    Each graph has one input and one output. They meet the old model in floats, which are converted to fit it.
    """
    splice = _Splice(content)
    ((name, first),), (given,) = before.inputs.items(), before.outputs.values()
    (taken,), (result,) = after.inputs.values(), after.outputs.values()
    inputs = {name: splice.number(first, PREFIX, name)}
    splice.add_nodes([*before.nodes, _conversion(splice, given)], PREFIX)
    for operator in splice.old_operators():
        splice.operators.append(splice.offset_of(operator))
        if last in operator.OutputsAsNumpy():
            break
    if splice.old.Tensors(last).Type() == TensorType.FLOAT32:
        splice.numbers[taken] = last
    else:
        splice.add_nodes([Node("DEQUANTIZE", (splice.old_tensor(last),), outputs=[taken])], PREFIX)
    splice.add_nodes(after.nodes, PREFIX)
    splice.end_graph(inputs, {"output": splice.numbers[result]})
    return splice.to_bytes()


def shorten(content: bytes, op_count: int, last: int) -> bytes:
    """The first ops of a file that `wrap` wrote, with `last` as the output, and none of the later bytes."""
    splice = _Splice(content, op_count)
    splice.end_graph({"input": splice.old.Inputs(0)}, {"output": last})
    return splice.to_bytes()


def extend(content: bytes, tail: Signature) -> bytes:
    """A model of one graph that `serialise` wrote, followed by `tail`, whose inputs are its outputs."""
    splice = _Splice(content)
    old = splice.old
    splice.operators += map(splice.offset_of, splice.old_operators())
    splice.numbers.update(zip(tail.inputs.values(), old.OutputsAsNumpy().tolist(), strict=True))
    inputs = {old.Tensors(at).Name().decode(): at for at in old.InputsAsNumpy().tolist()}
    outputs = {name: splice.number(tensor, "tail", name) for name, tensor in tail.outputs.items()}
    splice.add_nodes(tail.nodes, "tail")
    splice.end_graph(inputs, outputs, signature=old.Name().decode())
    return splice.to_bytes()


def output_shapes(content: bytes) -> list[tuple[int, ...]]:
    """The shapes of the outputs of a model's first graph."""
    graph = Model.GetRootAs(content).Subgraphs(0)
    return [tuple(graph.Tensors(at).ShapeAsNumpy().tolist()) for at in graph.OutputsAsNumpy()]


class _Splice(ModelWriter):
    """A writer that begins with an old file's tensors, buffers and op codes, under their old numbers.

    With `op_count`, it also begins with that many of the old ops, and holds only the bytes that they need.
    """

    def __init__(self, content: bytes, op_count: int = 0) -> None:
        super().__init__(len(content))
        model = Model.GetRootAs(content)
        self.old, self._content = model.Subgraphs(0), content
        operators = [self.old.Operators(n) for n in range(op_count)]
        tensors, buffers, codes = _tables_for(model, operators)
        cut = min(map(_first_byte, [*operators, *tensors, *buffers, *codes])) if operators else 0
        kept = bytes(cut % ALIGNMENT) + content[cut:]
        # Where the old file's first byte is, or would be. A vector begins with its length.
        self._start = self._offset(np.frombuffer(kept, np.uint8)) - 4 + len(content) - len(kept)
        self.tensors += map(self.offset_of, tensors)
        self.codes += map(self.offset_of, codes)
        self.buffers += map(self._old_buffer, buffers)
        self.operators += map(self.offset_of, operators)

    def old_operators(self) -> list[Any]:
        """The tables of the old graph's ops."""
        return [self.old.Operators(n) for n in range(self.old.OperatorsLength())]

    def old_tensor(self, number: int) -> Tensor:
        """A stand-in for an old tensor, for a new node to read or write. Its shape and type are unused."""
        tensor = Tensor((), "float32")
        self.numbers[tensor] = number
        return tensor

    def offset_of(self, table: Any) -> int:
        """Where a table of the old file is in the new one."""
        return int(self._start - table._tab.Pos)

    def _old_buffer(self, buffer: Any) -> int:
        if buffer.Offset() <= 1:
            return self.offset_of(buffer)
        # These weights are found by their place in the file, which has moved.
        return self.table(
            "Buffer", Data=np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        )

    def _code_number(self, op: str) -> int:
        """A new code for each op, as in stored taught models: only bases with equal bytes share a worker."""
        return self._new_code(op)


def _conversion(splice: _Splice, floats: Tensor) -> Node:
    """The op that writes `floats` to the old model's input."""
    number = splice.old.Inputs(0)
    entry, outputs = splice.old.Tensors(number), [splice.old_tensor(number)]
    if entry.Type() == TensorType.FLOAT32:
        return Node("RESHAPE", (floats, integers(floats.shape)), outputs=outputs)
    is_quantised = entry.Quantization() and entry.Quantization().ScaleLength()
    return Node("QUANTIZE" if is_quantised else "CAST", (floats,), outputs=outputs)


def _tables_for(model: Any, operators: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The tensors, buffers and op codes, each up to the last that these ops use. For no ops, all."""
    graph = model.Subgraphs(0)
    tensors, buffers, codes = graph.TensorsLength(), model.BuffersLength(), model.OperatorCodesLength()
    if operators:
        used = np.concatenate(
            [ends for op in operators for ends in (op.InputsAsNumpy(), op.OutputsAsNumpy())]
        )
        tensors = min(tensors, 1 + int(used.max()))
        buffers = min(buffers, 1 + max(graph.Tensors(n).Buffer() for n in range(tensors)))
        codes = min(codes, 1 + max(op.OpcodeIndex() for op in operators))
    return (
        [graph.Tensors(n) for n in range(tensors)],
        [model.Buffers(n) for n in range(buffers)],
        [model.OperatorCodes(n) for n in range(codes)],
    )


def _first_byte(old: Any) -> int:
    """The start of a table or of its vtable, whichever is first. A table begins with their distance."""
    at = int(old._tab.Pos)
    return at - max(int.from_bytes(old._tab.Bytes[at : at + 4], "little", signed=True), 0)
