"""Turning tensors and nodes into the bytes of a .tflite."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from edgesight.graph.flatbuffer import load_schema, opcode_index, pack
from edgesight.graph.tensor import Node, Tensor

SCHEMA_VERSION = 3


class Signature(Protocol):
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    nodes: Sequence[Node]


def serialise(signatures: Mapping[str, Signature]) -> bytes:
    writer = _Writer()
    for name, signature in signatures.items():
        writer.add_signature(name, signature)
    return pack(writer.model)


class _Writer:
    def __init__(self) -> None:
        self._schema = schema = load_schema()
        self._buffers: dict[Tensor, int] = {}  # signatures share their constants
        self.model = schema.ModelT(
            version=SCHEMA_VERSION,
            description="edgesight.graph",
            buffers=[schema.BufferT()],  # the format keeps the first one empty
            operatorCodes=[],
            subgraphs=[],
            signatureDefs=[],
        )

    def add_signature(self, name: str, signature: Signature) -> None:
        schema, ends = self._schema, signature.inputs | signature.outputs
        inner = (tensor for node in signature.nodes for tensor in (*node.inputs, *node.outputs))
        places = {tensor: at for at, tensor in enumerate(dict.fromkeys([*ends.values(), *inner]))}
        names = {tensor: key for key, tensor in ends.items()}

        def mapped(tensors: Mapping[str, Tensor]) -> list[Any]:
            return [schema.TensorMapT(name=key, tensorIndex=places[one]) for key, one in tensors.items()]

        definition = schema.SignatureDefT(
            signatureKey=name,
            subgraphIndex=len(self.model.subgraphs),
            inputs=mapped(signature.inputs),
            outputs=mapped(signature.outputs),
        )
        subgraph = schema.SubGraphT(
            name=name,
            tensors=[
                self._tensor(tensor, names.get(tensor, f"{name}/{at}")) for tensor, at in places.items()
            ],
            inputs=[places[tensor] for tensor in signature.inputs.values()],
            outputs=[places[tensor] for tensor in signature.outputs.values()],
            operators=[self._operator(node, places) for node in signature.nodes],
        )
        self.model.signatureDefs.append(definition)
        self.model.subgraphs.append(subgraph)

    def _tensor(self, tensor: Tensor, name: str) -> Any:
        schema = self._schema
        kind = getattr(schema.TensorType, tensor.dtype.upper())
        entry = schema.TensorT(name=name, shape=list(tensor.shape), type=kind, hasRank=True)
        if tensor.scale:
            scale, zero_point = [tensor.scale], [tensor.zero_point]
            entry.quantization = schema.QuantizationParametersT(scale=scale, zeroPoint=zero_point)
        if tensor.value is not None:
            if tensor not in self._buffers:
                self._buffers[tensor] = len(self.model.buffers)
                self.model.buffers.append(schema.BufferT(data=tensor.value.reshape(-1).view(np.uint8)))
            entry.buffer = self._buffers[tensor]
        return entry

    def _operator(self, node: Node, places: Mapping[Tensor, int]) -> Any:
        operator = self._schema.OperatorT(
            opcodeIndex=opcode_index(self.model, node.op),
            inputs=[places[tensor] for tensor in node.inputs],
            outputs=[places[tensor] for tensor in node.outputs],
        )
        if node.table:
            operator.builtinOptionsType = getattr(self._schema.BuiltinOptions, node.table)
            operator.builtinOptions = getattr(self._schema, f"{node.table}T")(**node.options)
        return operator
