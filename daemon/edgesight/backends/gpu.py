"""LiteRT's GPU accelerator. The option `precision` is fp32 or fp16."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from edgesight.backends.compiled import Gpu, Program, import_litert, read
from edgesight.backends.gpu_log import capture_gpu_log
from edgesight.backends.session import Launch, Session
from edgesight.tensors import Array


class GpuSession:
    def __init__(self, program: Program) -> None:
        self.placement = program.placement
        self._program = program
        self._inputs = program.new_inputs()
        self._outputs = program.new_outputs()
        self._has_run = False

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        for buffer, tensor in zip(self._inputs, inputs, strict=True):
            buffer.write(tensor)
        with nullcontext() if self._has_run else capture_gpu_log():  # a driver may object only now
            self._program.run(self._inputs, self._outputs)
        self._has_run = True
        return [read(buffer) for buffer in self._outputs]


def prepare() -> None:
    import_litert()


def open_session(launch: Launch) -> Session:
    gpu = Gpu(precision=launch.options.get("precision", "fp32"), threads=launch.threads)
    return GpuSession(gpu.compile(launch.model))
