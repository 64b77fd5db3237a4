"""LiteRT's compiled-model API, for a GPU, an NPU and SAM. Buffers stay on the device between models."""

from __future__ import annotations

import ctypes
import functools
import importlib
import itertools
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from edgesight.boards.builds import why_no_gpu_accelerator
from edgesight.errors import InputError, Unavailable
from edgesight.values.tensors import Array
from edgesight.worker.runtimes import Placement, Session, WorkerSpec
from edgesight.worker.runtimes.empty_library import preempt_library
from edgesight.worker.runtimes.interpreter import describe_runtime, load_runtime

Buffer = Any  # LiteRT's TensorBuffer
Source = str | bytes  # a model's path, or its content
MAX_WAITS = 100
HOST_MEMORY = 1  # among LiteRT's kinds of buffer

GPU_LIBRARY = "libLiteRtWebGpuAccelerator.so"
NO_ADAPTER = "no GPU has a Vulkan driver that LiteRT can use"
_STDERR = 2


class Device:
    """Compiles models for one accelerator. Those of the same device can hand buffers to each other."""

    def __init__(self, options: Any, environment: Any = None, *, name: str = "GPU") -> None:
        self._options = options
        self._environment = environment
        self._name = name

    def compile(self, source: Source) -> Signature:
        """A model's first signature, ready to run."""
        return self.compile_signatures(source)[0]

    def compile_signatures(self, source: Source) -> list[Signature]:
        """All of a model's signatures, ready to run. Each has the placement of the whole file."""
        litert = import_litert()
        factory = litert.CompiledModel
        create = factory.from_file if isinstance(source, str) else factory.from_buffer
        with capture_native_log(self._name) as log:
            if self._environment is None and why_no_gpu_accelerator():  # the default one loads it by its path
                self._environment = litert.Environment.create(runtime_path=os.devnull)
            compiled = create(source, environment=self._environment, options=self._options)
        self._environment = compiled.environment
        subgraphs = _subgraphs(source)
        placement = self._placement(log, sum(subgraph.OperatorsLength() for subgraph in subgraphs))
        return [Signature(compiled, at, each, placement, self._name) for at, each in enumerate(subgraphs)]

    def _placement(self, log: NativeLog, ops: int) -> Placement:
        return Placement(describe_runtime(load_runtime()), ops, ops)


class Cpu(Device):
    """XNNPACK, with the plain kernels behind it."""

    def __init__(self, *, threads: int = 1) -> None:
        litert = import_litert()
        cpu = litert.CpuOptions(num_threads=threads)
        super().__init__(litert.Options(litert.HardwareAccelerator.CPU, cpu_options=cpu))

    def compile_signatures(self, source: Source) -> list[Signature]:
        try:
            return super().compile_signatures(source)
        except Unavailable:
            name = source if isinstance(source, str) else "this model"
            raise InputError(f"LiteRT can't compile {name}") from None


class Gpu(Device):
    """LiteRT's WebGPU accelerator, with the CPU for the ops that it lacks."""

    def __init__(self, *, precision: str = "fp32", threads: int = 1) -> None:
        if reason := why_no_gpu_accelerator():
            raise Unavailable(reason)
        litert = import_litert()
        options = litert.Options(
            # Few models are wholly supported (no SSD is), so the CPU takes what is left.
            litert.HardwareAccelerator.GPU | litert.HardwareAccelerator.CPU,
            cpu_options=litert.CpuOptions(num_threads=threads),
            gpu_options=litert.GpuOptions(enforce_f32=precision == "fp32"),
        )
        super().__init__(options)
        self._first_log: NativeLog | None = None

    def _placement(self, log: NativeLog, ops: int) -> Placement:
        self._first_log = first = self._first_log or log  # the adapter is chosen, and named, only once
        runtime = describe_runtime(load_runtime())
        return Placement(runtime, log.ops_on_gpu(ops), ops, first.adapter(), first.is_software())


class Signature:
    """One signature. Its buffers are listed in the file's own order, which a signature needn't keep."""

    def __init__(self, compiled: Any, index: int, subgraph: Any, placement: Placement, device: str) -> None:
        self.compiled = compiled
        self._device = device
        self.placement = placement
        self._index = index
        self._has_run = False
        self._signature = compiled.get_signature_by_index(index)
        self._key = key = self._signature["key"]
        self.inputs = _in_order(compiled.get_input_tensor_details(key), subgraph.InputsAsNumpy())
        self.outputs = _in_order(compiled.get_output_tensor_details(key), subgraph.OutputsAsNumpy())

    def new_inputs(self, first: int = 0) -> list[Buffer]:
        """A buffer for each input from `first` on."""
        return [self.compiled.create_input_buffer_by_name(self._key, n) for n in list(self.inputs)[first:]]

    def new_outputs(self) -> list[Buffer]:
        """A buffer for each output."""
        return [self.compiled.create_output_buffer_by_name(self._key, name) for name in self.outputs]

    def is_on_gpu(self, side: str, at: int) -> bool:
        """Whether the buffer of an "input" or an "output" must be in the GPU's memory."""
        names = list(self.inputs if side == "input" else self.outputs)
        requirements = getattr(self.compiled, f"get_{side}_buffer_requirements")
        place = self._signature[f"{side}s"].index(names[at])
        return HOST_MEMORY not in requirements(place, self._index)["supported_types"]

    def run(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        """One inference, from buffers to buffers."""
        given = dict(zip(self.inputs, inputs, strict=True))
        with nullcontext() if self._has_run else capture_native_log(self._device):  # it may object only now
            self.compiled.run_by_name(self._key, given, dict(zip(self.outputs, outputs, strict=True)))
        self._has_run = True

    def fetch(self, outputs: Sequence[Buffer]) -> list[Array]:
        """Copy the output buffers to arrays.

        LiteRT waits only seconds for a GPU, and a read that gives up spoils its buffer. A software GPU
        can take minutes, so spare buffers do the waiting.
        """
        for _ in range(MAX_WAITS if self.placement.emulated else 0):
            with suppress(RuntimeError):
                read(self.new_outputs()[-1])
                break
        return [read(buffer) for buffer in outputs]


def read(buffer: Buffer) -> Array:
    """Copy a buffer to an array."""
    details = buffer.get_tensor_details()
    flat: Array = buffer.read(math.prod(details["shape"]), details["dtype"])
    return flat.reshape(details["shape"])


def custom_codes(source: Source) -> list[bytes | None]:
    """For each op of the first signature: its name if it is a custom op."""
    model, subgraph = _flatbuffer(source), _subgraphs(source)[0]
    ops = map(subgraph.Operators, range(subgraph.OperatorsLength()))
    return [model.OperatorCodes(op.OpcodeIndex()).CustomCode() for op in ops]


def _flatbuffer(source: Source) -> Any:
    schema = importlib.import_module("ai_edge_litert.schema_py_generated")
    return schema.Model.GetRootAs(np.memmap(source, mode="r").data if isinstance(source, str) else source)


def _subgraphs(source: Source) -> list[Any]:
    """The subgraph of each signature. A file that names none has one, for its first subgraph."""
    model = _flatbuffer(source)
    places = [model.SignatureDefs(at).SubgraphIndex() for at in range(model.SignatureDefsLength())]
    return [model.Subgraphs(place) for place in places or [0]]


def _in_order(details: dict[str, Any], order: Array) -> dict[str, Any]:
    names = {tensor["index"]: name for name, tensor in details.items()}
    return {names[index]: details[names[index]] for index in order}


def import_litert() -> ModuleType:
    """LiteRT's `compiled_model` module. Raises Unavailable."""
    try:
        from ai_edge_litert import compiled_model
    except ImportError as error:
        raise Unavailable(f"this needs ai-edge-litert, which can't be imported: {error}") from None
    if why_no_gpu_accelerator():
        # LiteRT makes environments of its own, even for the CPU. Each loads this, and no option stops it.
        preempt_library(GPU_LIBRARY)
    module: ModuleType = compiled_model
    return module


class BufferChain:
    """A stage's first inputs are the outputs of the stage before. Its other inputs come from the caller."""

    def __init__(self, stages: Sequence[Signature], after: BufferChain | None = None) -> None:
        """With `after`, begin with that chain's stages, and share their buffers."""
        self._stages: list[Signature] = [*after._stages, *stages] if after else [*stages]
        self._inputs: list[list[Buffer]] = [*after._inputs] if after else []
        self._outputs: list[list[Buffer]] = [*after._outputs] if after else []
        self._open: list[list[Buffer]] = [*after._open] if after else []
        handed = self._outputs[-1] if after else []
        for stage in stages:
            self._open.append(stage.new_inputs(len(handed)))
            self._inputs.append(handed + self._open[-1])
            self._outputs.append(handed := stage.new_outputs())

    def input_shapes(self, first: int = 0) -> list[tuple[int, ...]]:
        """The shapes of the arrays that `run` takes."""
        return [
            tuple(details["shape"])
            for stage, given in zip(self._stages[first:], self._open[first:], strict=True)
            for details in list(stage.inputs.values())[len(stage.inputs) - len(given) :]
        ]

    @property
    def stays_on_gpu(self) -> bool:
        """Whether all that passes between the stages is written and read in the GPU's own memory."""
        links = zip(self._stages, self._stages[1:], strict=False)
        return all(
            giver.is_on_gpu("output", at) and taker.is_on_gpu("input", at)
            for (giver, taker), handed in zip(links, self._outputs, strict=False)
            for at in range(len(handed))
        )

    def run(self, inputs: Sequence[Array], first: int = 0) -> list[Array]:
        """The last stage's outputs. Stages before `first` keep what they gave last time."""
        buffers = [buffer for stage in self._open[first:] for buffer in stage]
        for buffer, tensor in zip(buffers, inputs, strict=True):
            buffer.write(tensor)
        for at in range(first, len(self._stages)):
            self._stages[at].run(self._inputs[at], self._outputs[at])
        return self._stages[-1].fetch(self._outputs[-1])


@dataclass
class NativeLog:
    """What LiteRT's native code printed, which is its only account of how it used a GPU or an NPU."""

    text: str = ""

    def adapter(self) -> str:
        """The GPU's name."""
        found = re.search(r"Selected adapter: (.+?), arch=", self.text)
        return found[1] if found else "gpu"

    def is_software(self) -> bool:
        """Whether the GPU is emulated on the CPU."""
        return "adapterType=CPU" in self.text

    def ops_on_gpu(self, ops: int) -> int:
        """How many of the model's `ops` the GPU took."""
        if "-based API from graph" not in self.text:  # no kernel was made
            return 0
        left_over = re.findall(r"the remaining (\d+) operations will run on the CPU", self.text)
        return ops - sum(map(int, left_over))  # each signature has its own line

    def failure(self, device: str) -> str:
        """The cause of a failed compilation."""
        if "No adapters found" in self.text:
            return NO_ADAPTER
        errors = re.findall(r"^(?:ERROR: (?:\[.*?\] )?|E\d{4} .*?\] )(\w.*)$", self.text, re.MULTILINE)
        reason = "; ".join(errors[-3:]) or "it gives no reason"
        return f"LiteRT can't compile the model for the {device}: {reason}"


@contextmanager
def capture_native_log(device: str = "GPU") -> Iterator[NativeLog]:
    """Collects what native code prints in the block. A RuntimeError from it becomes the reason it gave."""
    log = NativeLog()
    try:
        with _standard_error_into(log):
            yield log
    except RuntimeError:
        raise Unavailable(log.failure(device)) from None
    if refusal := re.search(r"Validation error.*", log.text):  # LiteRT would go on, and answer with zeros
        raise Unavailable(f"the GPU's driver refused the model: {refusal[0]}")


def quietly() -> AbstractContextManager[None]:
    """Drops what native code prints in the block."""
    return _standard_error_into(NativeLog())


@functools.cache
def silence_buffers() -> None:
    """Silence the runtime that LiteRT starts at the first use of a buffer, which logs then and at exit.

    LiteRT has no setting for that. C's exit handlers run last first, and after Python has finished, so one
    that is added now closes standard error just before that runtime ends.
    """
    buffers = importlib.import_module("ai_edge_litert.tensor_buffer")
    with quietly():
        read(buffers.TensorBuffer.create_from_host_memory(np.zeros(1, np.float32)))
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.close, ctypes.c_void_p(_STDERR), None)


@contextmanager
def _standard_error_into(log: NativeLog) -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(_STDERR)
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        os.dup2(file.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
            file.seek(0)
            log.text = file.read()


class CompiledSession:
    """A model's first signature, and any others, each of which goes on from the first one's outputs.

    The shapes of a request's tensors choose among those. SAM thus takes a picture and a prompt, or a
    prompt alone for the picture that it has just encoded.
    """

    def __init__(self, programs: Sequence[Signature]) -> None:
        self.placement = programs[0].placement
        trunk = BufferChain(programs[:1])
        self.chains = [BufferChain([branch], after=trunk) for branch in programs[1:]] or [trunk]

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        if len(self.chains) == 1 and len(inputs) == len(self.chains[0].input_shapes()):
            return self.chains[0].run(inputs)
        shapes = [tensor.shape for tensor in inputs]
        for chain, first in itertools.product(self.chains, (0, 1)):
            if chain.input_shapes(first) == shapes:
                return chain.run(inputs, first)
        raise InputError(f"no signature of this model takes tensors of the shapes {shapes}")


def prepare(spec: WorkerSpec) -> None:
    """Import LiteRT."""
    import_litert()


def open_session(spec: WorkerSpec) -> Session:
    """Load a model on the GPU at the option `precision`, fp32 or fp16. SAM without it runs on XNNPACK."""
    precision, threads = spec.options.get("precision"), spec.threads
    if "signatures" not in spec.options:
        return CompiledSession([Gpu(precision=precision or "fp32", threads=threads).compile(spec.model)])
    device = Gpu(precision=precision, threads=threads) if precision else Cpu(threads=threads)
    return CompiledSession(device.compile_signatures(spec.model))
