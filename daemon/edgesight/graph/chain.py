"""Graphs and model files that run in turn, through shared buffers."""

import os
from pathlib import Path
from typing import Any, Literal

from numpy.typing import ArrayLike

from edgesight import limits
from edgesight.backends import chain, compiled
from edgesight.graph.program import Graph, fitted
from edgesight.graph.tensor import Tensor, placeholder, require


class Chain:
    """A stage's first inputs are the outputs of the stage before. A call gives all the others, in order.

    A file adds one stage for each of its signatures.
    """

    def __init__(
        self, *stages: Graph | str | os.PathLike[str], backend: Literal["xnnpack", "gpu"] = "xnnpack"
    ) -> None:
        require(stages, "a chain needs at least one stage")
        require(backend in ("xnnpack", "gpu"), f'a chain runs on "xnnpack" or "gpu", not {backend!r}')
        device = compiled.Gpu() if backend == "gpu" else compiled.Cpu()
        programs = [program for stage in stages for program in device.compile_signatures(_content(stage))]
        self.inputs: list[Tensor] = []
        handed: list[Tensor] = []
        for number, program in enumerate(programs, 1):
            taken = _tensors(program.inputs)
            fits = [(t.shape, t.dtype) for t in handed] == [(t.shape, t.dtype) for t in taken[: len(handed)]]
            require(fits, f"stage {number} takes {taken}, but the one before it gives {handed}")
            self.inputs += taken[len(handed) :]
            handed = _tensors(program.outputs)
        self._chain = chain.Chain(programs)

    @property
    def stays_on_gpu(self) -> bool:
        """Whether nothing is read back between the stages."""
        return self._chain.stays_on_gpu

    def __call__(self, *arrays: ArrayLike) -> Any:
        """Runs in this process. The answer is the last stage's one output, or a list of them."""
        names = [str(tensor.name) for tensor in self.inputs]
        require(len(arrays) == len(names), f"this chain takes one array for each of {names}")
        outputs = self._chain.run(list(map(fitted, names, arrays, self.inputs)))
        return outputs[0] if len(outputs) == 1 else outputs


def _content(stage: Graph | str | os.PathLike[str]) -> bytes:
    return (
        stage.to_bytes() if isinstance(stage, Graph) else limits.read_limited(Path(stage), limits.MODEL_BYTES)
    )


def _tensors(details: dict[str, Any]) -> list[Tensor]:
    return [placeholder(name, tensor["shape"], tensor["dtype"]) for name, tensor in details.items()]
