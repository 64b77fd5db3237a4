"""A model on the GPU between two graphs of ours: a frame goes up once, and only a small answer comes down.

Beside `precision`, the options are `pixels` and perhaps `condense`: JSON keywords for those two graphs,
which use only ops that stay on the GPU.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgesight import graph as g
from edgesight.graph.rewrites import with_float_ends
from edgesight.plumbing.memory import import_only_named_modules_of
from edgesight.values.geometry import LETTERBOX_GREY, Size, fit
from edgesight.values.tensors import Array
from edgesight.worker.runtimes import Session, WorkerSpec
from edgesight.worker.runtimes.compiled import BufferChain, Gpu, import_litert

FRAME_SIZES = 4  # whose chains are kept; the one unused for longest is dropped

LUMA = (0.299, 0.587, 0.114)


class StagedSession:
    """The model with its stages before and after, compiled for each size of frame."""

    def __init__(self, spec: WorkerSpec) -> None:
        self._gpu = gpu = Gpu(precision=spec.options["precision"], threads=spec.threads)
        self._pixels = json.loads(spec.options["pixels"])
        after = spec.options.get("condense")
        content, added_ops = with_float_ends(Path(spec.model).read_bytes(), outputs=bool(after))
        self._model = model = gpu.compile(content)
        self._after = [gpu.compile(condense(**json.loads(after)).to_bytes())] if after else []
        # Count only the model's own ops, not those added around it.
        claimed, total = model.placement.ops_claimed - added_ops, model.placement.ops_total - added_ops
        self.placement = replace(model.placement, ops_claimed=max(claimed, 0), ops_total=total)
        self.chain_for = functools.lru_cache(FRAME_SIZES)(self._new_chain)

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        _, height, width, _ = inputs[0].shape
        return self.chain_for((width, height)).run(inputs)

    def _new_chain(self, frame: Size) -> BufferChain:
        (taken,) = self._model.inputs.values()
        before = frame_to_input(frame, taken["dtype"], **self._pixels)
        return BufferChain([self._gpu.compile(before.to_bytes()), self._model, *self._after])


def prepare(spec: WorkerSpec) -> None:
    """Import LiteRT, and arrange to import only the parts of `tflite` that writing the stages needs."""
    import_only_named_modules_of("tflite")
    import_litert()


def open_session(spec: WorkerSpec) -> Session:
    """Load a model on the GPU, with the stages that the options describe."""
    return StagedSession(spec)


def frame_to_input(
    frame: Size,
    dtype: str,
    *,
    size: Size,
    channels: int,
    channels_first: bool,
    mean: Sequence[float],
    std: Sequence[float],
    resize: str,
    channel_order: str = "rgb",
) -> g.Graph:
    """RGB bytes to what a model takes. The keywords are a PixelFormat's. A frame to crop comes cropped."""
    rgb = g.placeholder("frame", (1, frame[1], frame[0], 3), "uint8")
    _, (width, height), (top, bottom, left, right), _ = fit(resize, frame, size)
    x = g.resize(g.cast(rgb, "float32"), height, width)
    if (width, height) != tuple(size):
        x = g.pad(x - LETTERBOX_GREY, [(0, 0), (top, bottom), (left, right), (0, 0)]) + LETTERBOX_GREY
    if channels == 1:
        x = g.conv2d(x, np.reshape(LUMA, (1, 1, 1, 3)))
    elif channel_order == "bgr":
        x = g.conv2d(x, np.eye(3)[::-1].reshape(3, 1, 1, 3))
    x = (x - np.resize(mean, channels)) * (1 / np.resize(std, channels))
    if dtype != "float32":
        x = g.cast(g.floor(g.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max) + 0.5), dtype)
    return g.Graph(rgb, x.transpose(0, 3, 1, 2) if channels_first else x)


def condense(shape: Sequence[int], decoder: str, *, transposed: bool) -> g.Graph:
    """A graph that reduces each place's class scores to the best score and its class."""
    scores = g.placeholder("scores", shape)
    if decoder == "segmentation":
        return g.Graph(scores, g.arg_max(scores, 1 if transposed else 3))
    is_v5 = decoder == "yolov5"
    rows = scores.transpose(0, 2, 1) if transposed else scores
    by_class = rows[..., 5:] if is_v5 else rows[..., 4:]
    best = g.reduce_max(by_class, -1, keepdims=True)
    class_ids = g.cast(g.arg_max(by_class), "float32")[..., None]
    return g.Graph(
        scores, g.concatenate([rows[..., :4], best * rows[..., 4:5] if is_v5 else best, class_ids], -1)
    )
