"""A model on the GPU between two graphs of ours: a frame goes up once, and only a small answer comes down.

Beside `precision`, the options are `pixels` and perhaps `condense`: JSON keywords for `graph.stages`.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgesight.backends.chain import Chain
from edgesight.backends.compiled import Gpu, import_litert
from edgesight.backends.session import Launch, Session
from edgesight.geometry import Size
from edgesight.graph import stages
from edgesight.graph.rewrites.float_ends import with_float_ends
from edgesight.tensors import Array

FRAME_SIZES = 4  # whose chains are kept; the one unused for longest is dropped


class StagedSession:
    def __init__(self, launch: Launch) -> None:
        self._gpu = gpu = Gpu(precision=launch.options["precision"], threads=launch.threads)
        self._pixels = json.loads(launch.options["pixels"])
        condense = launch.options.get("condense")
        content, added_ops = with_float_ends(Path(launch.model).read_bytes(), outputs=bool(condense))
        self._model = model = gpu.compile(content)
        self._after = [gpu.compile(stages.condense(**json.loads(condense)).to_bytes())] if condense else []
        # The ops that we added are no merit of the GPU's.
        claimed, total = model.placement.ops_claimed - added_ops, model.placement.ops_total - added_ops
        self.placement = replace(model.placement, ops_claimed=max(claimed, 0), ops_total=total)
        self.chain_for = functools.lru_cache(FRAME_SIZES)(self._new_chain)

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        _, height, width, _ = inputs[0].shape
        return self.chain_for((width, height)).run(inputs)

    def _new_chain(self, frame: Size) -> Chain:
        (taken,) = self._model.inputs.values()
        before = stages.frame_to_input(frame, taken["dtype"], **self._pixels)
        return Chain([self._gpu.compile(before.to_bytes()), self._model, *self._after])


def prepare() -> None:
    import_litert()


def open_session(launch: Launch) -> Session:
    return StagedSession(launch)
