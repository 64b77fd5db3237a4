"""A model's own tensors on LiteRT's GPU accelerator. The option `precision` is fp32 or fp16."""

from __future__ import annotations

from collections.abc import Sequence

from edgesight.backends.chain import Chain
from edgesight.backends.compiled import Gpu, Program, import_litert
from edgesight.backends.session import Launch, Session
from edgesight.tensors import Array


class GpuSession:
    def __init__(self, program: Program) -> None:
        self.placement = program.placement
        self._chain = Chain([program])

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self._chain.run(inputs)


def prepare() -> None:
    import_litert()


def open_session(launch: Launch) -> Session:
    gpu = Gpu(precision=launch.options.get("precision", "fp32"), threads=launch.threads)
    return GpuSession(gpu.compile(launch.model))
