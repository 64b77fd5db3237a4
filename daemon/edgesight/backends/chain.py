"""Compiled models that run in turn, each on the very buffers that the one before it wrote."""

from __future__ import annotations

from collections.abc import Sequence

from edgesight.backends.compiled import Buffer, Program
from edgesight.tensors import Array


class Chain:
    """A stage's first inputs are the outputs of the stage before. Its other inputs come from the caller."""

    def __init__(self, stages: Sequence[Program]) -> None:
        self._stages = stages
        self._inputs: list[list[Buffer]] = []
        self._outputs: list[list[Buffer]] = []
        self._open: list[list[Buffer]] = []
        handed: list[Buffer] = []
        for stage in stages:
            self._open.append(stage.new_inputs(len(handed)))
            self._inputs.append(handed + self._open[-1])
            self._outputs.append(handed := stage.new_outputs())

    @property
    def stays_on_gpu(self) -> bool:
        """Whether all that passes between the stages is written and read in the GPU's own memory."""
        links = zip(self._stages, self._stages[1:], strict=False)
        return all(
            giver.writes_on_gpu(at) and taker.reads_on_gpu(at)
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
