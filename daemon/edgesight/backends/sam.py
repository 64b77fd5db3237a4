"""Segment Anything, on XNNPACK or, with the option `precision`, on the GPU.

A request is the picture and the prompt, or the prompt alone for another question about the same picture.
The answer is the four masks and their scores.
"""

from __future__ import annotations

from collections.abc import Sequence

from edgesight.backends.chain import Chain
from edgesight.backends.compiled import Cpu, Gpu, import_litert
from edgesight.backends.session import Launch, Session
from edgesight.tensors import Array

PROMPT_TENSORS = 2


class SamSession:
    def __init__(self, device: Cpu | Gpu, path: str) -> None:
        encoder, decoder = device.compile_signatures(path)
        self.placement = encoder.placement
        self.chain = Chain([encoder, decoder])

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self.chain.run(inputs, first=1 if len(inputs) == PROMPT_TENSORS else 0)


def prepare() -> None:
    import_litert()


def open_session(launch: Launch) -> Session:
    if precision := launch.options.get("precision"):
        return SamSession(Gpu(precision=precision, threads=launch.threads), launch.model)
    return SamSession(Cpu(threads=launch.threads), launch.model)
