"""Segment Anything in one worker: a picture and a prompt in, a mask out."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from edgesight.boards.system import gpu_nodes, spare_cores
from edgesight.cameras.frame import Picture, RgbPicture
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import InputError, Unavailable
from edgesight.geometry import Box, Point
from edgesight.inference.launcher import DEADLINE, SLOW_BACKEND_FACTOR
from edgesight.inference.pool import WorkerProcess
from edgesight.isolation import CancelScope
from edgesight.models.catalogue import SAM_SIDES, build_from_checkpoint
from edgesight.models.decoders.sam import choose_mask, encode_prompt
from edgesight.tensors import Array
from edgesight.worker.backends import WorkerSpec

BACKENDS = ("gpu", "xnnpack")
START_TIMEOUT = 900.0  # for loading, and for the first picture
MAX_MASK_SIDE = 1024
PROOF_SIDE, PROOF_OVERLAP = 256, 0.9


class OutlinerWorker:
    """For one thread at a time."""

    def __init__(self, backend: str, spec: WorkerSpec, side: int, deadline: float | None) -> None:
        self.backend = backend
        self.process = WorkerProcess(spec)
        self.seconds = 0.0  # that the latest answer took
        self._side = side
        self._deadline = deadline
        self._slowest = 0.0
        self._encoded: weakref.ref[Picture] | None = None  # whose features the worker still holds

    def mask(self, picture: Picture, points: Sequence[Point] = (), box: Box | None = None) -> Array:
        prompt = encode_prompt(points, box)
        known = self._encoded is not None and self._encoded() is picture
        reply = self.process.invoke(prompt if known else [self._pixels(picture), *prompt], self._timeout())
        self._slowest = max(self._slowest, reply.seconds)
        self._encoded, self.seconds = weakref.ref(picture), reply.seconds
        masks, scores, _ = reply.outputs
        logits = choose_mask(masks, scores, ambiguous=len(points) == 1 and box is None)
        zoom = min(MAX_MASK_SIDE / max(picture.width, picture.height), 1)
        size = max(round(picture.width * zoom), 1), max(round(picture.height * zoom), 1)
        return cv2.resize(logits, size) > 0

    def prove(self) -> None:
        """A GPU that runs out of something can answer with zeros and no error, so it must outline a disc."""
        middle = PROOF_SIDE // 2
        disc = cv2.circle(np.zeros((PROOF_SIDE,) * 2, np.uint8), (middle, middle), middle // 2, 1, cv2.FILLED)
        found = self.mask(RgbPicture(np.dstack([disc * 220] * 3)), box=(0.25, 0.25, 0.75, 0.75))
        if (found & disc).sum() < PROOF_OVERLAP * (found | disc).sum():
            raise Unavailable("it runs, but gets the outline of a plain disc wrong")

    def _timeout(self) -> float:
        if not self._slowest:
            return START_TIMEOUT
        return self._deadline or max(DEADLINE, SLOW_BACKEND_FACTOR * self._slowest)

    def _pixels(self, picture: Picture) -> Array:
        """Pillow smooths as it shrinks, as in SAM's training. Beside the model, that costs nothing."""
        resized = Image.fromarray(picture.rgb()).resize((self._side,) * 2, Image.Resampling.BILINEAR)
        return np.asarray(resized, np.float32)[None]


def start_best(settings: ModelConfig, config: Config, scope: CancelScope) -> tuple[OutlinerWorker, str]:
    """The first listed backend that works, or with `auto` the fastest, and why it was chosen."""
    auto = "auto" in settings.backends
    listed = (BACKENDS if gpu_nodes() else ["xnnpack"]) if auto else settings.backends
    if not (backends := [backend for backend in listed if backend in BACKENDS]):
        raise InputError(f"{settings.name} runs only on {' or '.join(BACKENDS)}, not {', '.join(listed)}")
    path = build_from_checkpoint(str(settings.name), settings.checkpoint)
    working: list[OutlinerWorker] = []
    faults = []
    with ExitStack() as on_failure:
        for backend in backends:
            try:
                working.append(_start(backend, path, settings, config, scope))
                on_failure.enter_context(working[-1].process)
            except Unavailable as error:
                faults.append(f"{backend}: {error}")
            if working and not auto:
                break
        on_failure.pop_all()
    if not working:
        raise Unavailable("; ".join(faults))
    best, *slower = sorted(working, key=lambda worker: worker.seconds)
    for worker in slower:
        worker.process.close()
    return best, "; ".join(["the fastest here" if auto else "the first listed that works", *faults])


def _start(
    backend: str, path: Path, settings: ModelConfig, config: Config, scope: CancelScope
) -> OutlinerWorker:
    options = {"precision": str(config.gpu.precision)} if backend == "gpu" else {}
    spec = WorkerSpec("sam", str(path), settings.threads or spare_cores(), options=options)
    worker = OutlinerWorker(backend, spec, SAM_SIDES[str(settings.name)], settings.deadline)
    with ExitStack() as on_failure:
        on_failure.enter_context(worker.process)
        scope.adopt(worker.process.child)
        emulated = worker.process.start(START_TIMEOUT).emulated
        if emulated and "auto" in settings.backends:
            raise Unavailable("it is a software GPU")
        if gpu_nodes() and not emulated:  # a real GPU must be checked, and timed beside the CPU
            worker.prove()
        on_failure.pop_all()
    return worker
