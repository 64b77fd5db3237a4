"""LiteRT's compiled model: the way to its GPU accelerator, and to buffers that stay there between models."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from edgesight.backends.gpu_log import GpuLog, capture_gpu_log
from edgesight.backends.interpreter import _count_ops, describe_runtime, load_runtime
from edgesight.backends.session import Placement
from edgesight.errors import Unavailable
from edgesight.tensors import Array

Buffer = Any  # LiteRT's TensorBuffer


class Gpu:
    """The machine's GPU. Models compiled for the same one can hand buffers to each other."""

    def __init__(self, *, precision: str = "fp32", threads: int = 1) -> None:
        self._litert = litert = import_litert()
        self._options = litert.Options(
            # Few models are wholly supported (no SSD is), so the CPU takes what is left.
            litert.HardwareAccelerator.GPU | litert.HardwareAccelerator.CPU,
            cpu_options=litert.CpuOptions(num_threads=threads),
            gpu_options=litert.GpuOptions(enforce_f32=precision == "fp32"),
        )
        self._environment = None
        self._first_log: GpuLog | None = None

    def compile(self, path: str) -> Program:
        """The first subgraph of a model file, ready to run."""
        with capture_gpu_log() as log:
            compiled = self._litert.CompiledModel.from_file(
                path, environment=self._environment, options=self._options
            )
        self._environment = compiled.environment
        self._first_log = self._first_log or log  # the adapter is chosen, and named, only once
        runtime = load_runtime()
        structure = runtime.Interpreter(model_path=path)  # never allocated, so it costs little
        _, ops = _count_ops(structure)
        placement = Placement(
            runtime=describe_runtime(runtime),
            ops_claimed=log.ops_on_gpu(ops),
            ops_total=ops,
            device=self._first_log.adapter(),
            emulated=self._first_log.is_software(),
        )
        return Program(compiled, structure, placement)


class Program:
    """A compiled model. Its buffers are listed in the file's own order, which a signature needn't keep."""

    def __init__(self, compiled: Any, structure: Any, placement: Placement) -> None:
        self.compiled = compiled
        self.placement = placement
        self._signature = key = compiled.get_signature_by_index(0)["key"]
        self._input_names = _names(compiled.get_input_tensor_details(key), structure.get_input_details())
        self._output_names = _names(compiled.get_output_tensor_details(key), structure.get_output_details())

    def new_inputs(self) -> list[Buffer]:
        return [self.compiled.create_input_buffer_by_name(self._signature, n) for n in self._input_names]

    def new_outputs(self) -> list[Buffer]:
        return [self.compiled.create_output_buffer_by_name(self._signature, n) for n in self._output_names]

    def run(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        self.compiled.run_by_name(
            self._signature,
            dict(zip(self._input_names, inputs, strict=True)),
            dict(zip(self._output_names, outputs, strict=True)),
        )


def read(buffer: Buffer) -> Array:
    details = buffer.get_tensor_details()
    flat: Array = buffer.read(math.prod(details["shape"]), details["dtype"])
    return flat.reshape(details["shape"])


def _names(in_signature: dict[str, Any], in_file: list[dict[str, Any]]) -> list[str]:
    by_index = {tensor["index"]: name for name, tensor in in_signature.items()}
    return [by_index[tensor["index"]] for tensor in in_file]


def import_litert() -> ModuleType:
    try:
        from ai_edge_litert import compiled_model
    except ImportError as error:
        raise Unavailable(f"the GPU needs ai-edge-litert, which can't be imported: {error}") from None
    module: ModuleType = compiled_model
    return module
