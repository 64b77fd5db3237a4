"""LiteRT's compiled model: the way to its GPU accelerator, and to buffers that stay there between models."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from types import ModuleType
from typing import Any

import numpy as np

from edgesight.backends.gpu_log import GpuLog, capture_gpu_log
from edgesight.backends.interpreter import describe_runtime, load_runtime
from edgesight.backends.session import Placement
from edgesight.errors import InputError, Unavailable
from edgesight.tensors import Array

Buffer = Any  # LiteRT's TensorBuffer
Source = str | bytes  # a model's path, or its content
LONGEST_WAITS = 100
HOST_MEMORY = 1  # among LiteRT's kinds of buffer


class Device:
    """Models compiled for the same device can hand buffers to each other."""

    def __init__(self, options: Any) -> None:
        self._options = options
        self._environment = None

    def compile(self, source: Source) -> Program:
        """A model's first signature, ready to run."""
        return self.compile_signatures(source)[0]

    def compile_signatures(self, source: Source) -> list[Program]:
        """Each has the placement of the whole file."""
        factory = import_litert().CompiledModel
        create = factory.from_file if isinstance(source, str) else factory.from_buffer
        with capture_gpu_log() as log:
            compiled = create(source, environment=self._environment, options=self._options)
        self._environment = compiled.environment
        subgraphs = _subgraphs(source)
        placement = self._placement(log, sum(subgraph.OperatorsLength() for subgraph in subgraphs))
        return [Program(compiled, at, subgraph, placement) for at, subgraph in enumerate(subgraphs)]

    def _placement(self, log: GpuLog, ops: int) -> Placement:
        return Placement(describe_runtime(load_runtime()), ops, ops)


class Cpu(Device):
    """XNNPACK, with the plain kernels behind it."""

    def __init__(self, *, threads: int = 1) -> None:
        litert = import_litert()
        cpu = litert.CpuOptions(num_threads=threads)
        super().__init__(litert.Options(litert.HardwareAccelerator.CPU, cpu_options=cpu))

    def compile_signatures(self, source: Source) -> list[Program]:
        try:
            return super().compile_signatures(source)
        except Unavailable:
            name = source if isinstance(source, str) else "this model"
            raise InputError(f"LiteRT can't compile {name}") from None


class Gpu(Device):
    def __init__(self, *, precision: str = "fp32", threads: int = 1) -> None:
        litert = import_litert()
        options = litert.Options(
            # Few models are wholly supported (no SSD is), so the CPU takes what is left.
            litert.HardwareAccelerator.GPU | litert.HardwareAccelerator.CPU,
            cpu_options=litert.CpuOptions(num_threads=threads),
            gpu_options=litert.GpuOptions(enforce_f32=precision == "fp32"),
        )
        super().__init__(options)
        self._first_log: GpuLog | None = None

    def _placement(self, log: GpuLog, ops: int) -> Placement:
        self._first_log = first = self._first_log or log  # the adapter is chosen, and named, only once
        runtime = describe_runtime(load_runtime())
        return Placement(runtime, log.ops_on_gpu(ops), ops, first.adapter(), first.is_software())


class Program:
    """One signature. Its buffers are listed in the file's own order, which a signature needn't keep."""

    def __init__(self, compiled: Any, index: int, subgraph: Any, placement: Placement) -> None:
        self.compiled = compiled
        self.placement = placement
        self._index = index
        self._has_run = False
        self._signature = compiled.get_signature_by_index(index)
        self._key = key = self._signature["key"]
        self.inputs = _in_order(compiled.get_input_tensor_details(key), subgraph.InputsAsNumpy())
        self.outputs = _in_order(compiled.get_output_tensor_details(key), subgraph.OutputsAsNumpy())

    def new_inputs(self, first: int = 0) -> list[Buffer]:
        return [self.compiled.create_input_buffer_by_name(self._key, n) for n in list(self.inputs)[first:]]

    def new_outputs(self) -> list[Buffer]:
        return [self.compiled.create_output_buffer_by_name(self._key, name) for name in self.outputs]

    def reads_on_gpu(self, at: int) -> bool:
        place = self._signature["inputs"].index(list(self.inputs)[at])
        return (
            HOST_MEMORY
            not in self.compiled.get_input_buffer_requirements(place, self._index)["supported_types"]
        )

    def writes_on_gpu(self, at: int) -> bool:
        place = self._signature["outputs"].index(list(self.outputs)[at])
        return (
            HOST_MEMORY
            not in self.compiled.get_output_buffer_requirements(place, self._index)["supported_types"]
        )

    def run(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        given = dict(zip(self.inputs, inputs, strict=True))
        with nullcontext() if self._has_run else capture_gpu_log():  # a driver may object only now
            self.compiled.run_by_name(self._key, given, dict(zip(self.outputs, outputs, strict=True)))
        self._has_run = True

    def fetch(self, outputs: Sequence[Buffer]) -> list[Array]:
        """LiteRT waits only seconds for a GPU, and a read that gives up spoils its buffer. A software GPU
        can take minutes, so spare buffers do the waiting."""
        for _ in range(LONGEST_WAITS if self.placement.emulated else 0):
            with suppress(RuntimeError):
                read(self.new_outputs()[-1])
                break
        return [read(buffer) for buffer in outputs]


def read(buffer: Buffer) -> Array:
    details = buffer.get_tensor_details()
    flat: Array = buffer.read(math.prod(details["shape"]), details["dtype"])
    return flat.reshape(details["shape"])


def _subgraphs(source: Source) -> list[Any]:
    """One for each signature. A file that names none has one, for its first subgraph."""
    schema = importlib.import_module("ai_edge_litert.schema_py_generated")
    model = schema.Model.GetRootAs(np.memmap(source, mode="r").data if isinstance(source, str) else source)
    places = [model.SignatureDefs(at).SubgraphIndex() for at in range(model.SignatureDefsLength())]
    return [model.Subgraphs(place) for place in places or [0]]


def _in_order(details: dict[str, Any], order: Array) -> dict[str, Any]:
    names = {tensor["index"]: name for name, tensor in details.items()}
    return {names[index]: details[names[index]] for index in order}


def import_litert() -> ModuleType:
    try:
        from ai_edge_litert import compiled_model
    except ImportError as error:
        raise Unavailable(f"this needs ai-edge-litert, which can't be imported: {error}") from None
    module: ModuleType = compiled_model
    return module
