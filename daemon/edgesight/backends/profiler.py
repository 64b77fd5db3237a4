"""The time that each operator takes, and who runs it."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterable
from contextlib import nullcontext
from typing import TypedDict

from edgesight.backends import litert_c
from edgesight.backends.gpu_log import GpuLog, capture_gpu_log
from edgesight.errors import InputError, Unavailable

BACKENDS = ("xnnpack", "builtin", "gpu")
ENOUGH_SECONDS = 10  # no further run starts after this long
_OPERATOR, _KERNEL = 2, 8  # kinds of event
_GPU_PARTITION = "LITERT_"  # how the tag of the operator that stands for the GPU's part of the graph begins
_GPU_PRECISION = {"fp16": 1, "fp32": 2}


class Step(TypedDict):
    """An operator, or a kernel into which XNNPACK or the GPU has fused some."""

    name: str
    ran_by: str
    ms: float


class Profile(TypedDict):
    device: str
    runs: int
    steps: list[Step]


def profile(path: str, backend: str, threads: int, precision: str, runs: int) -> Profile:
    """Median times over `runs` inferences, or fewer if they are slow. For a throw-away process."""
    on_gpu = backend == "gpu"
    kernels = "builtin" if backend == "builtin" else "delegate"
    settings = {
        "cpu_options": f'num_threads = {threads}\nkernel_mode = "{kernels}"',
        "gpu_options": f"precision = {_GPU_PRECISION[precision]}",
    }
    try:
        with capture_gpu_log() if on_gpu else nullcontext(GpuLog()) as log:
            model = litert_c.ProfiledModel(path, litert_c.CPU | (litert_c.GPU if on_gpu else 0), settings)
        timings = _time(model, runs)
    except RuntimeError as error:
        raise (Unavailable if on_gpu else InputError)(f"{path}: LiteRT can't profile it: {error}") from None
    steps = [
        Step(name=same[0]["name"], ran_by=same[0]["ran_by"], ms=statistics.median(s["ms"] for s in same))
        for same in zip(*timings, strict=True)
    ]
    return Profile(device=log.adapter() if on_gpu else "cpu", runs=len(timings), steps=steps)


def _time(model: litert_c.ProfiledModel, runs: int) -> list[list[Step]]:
    model.run()  # the first run also packs weights and fills caches
    end = time.monotonic() + ENOUGH_SECONDS
    timings = [steps_of(model.run())]
    while len(timings) < runs and time.monotonic() < end:
        timings.append(steps_of(model.run()))
    return timings


def steps_of(events: Iterable[litert_c.Event]) -> list[Step]:
    """Counts no time twice: the GPU's part is an operator, which its kernels replace if it reports them.

    XNNPACK's parts have no such operator. Each one begins where the kernels' positions start again.
    """
    steps: list[Step] = []
    next_gpu_kernel = None
    for event in events:
        if event.kind == _OPERATOR:
            is_gpu = event.tag.startswith(_GPU_PARTITION)
            ran_by, next_gpu_kernel = ("gpu", 0) if is_gpu else ("builtin", None)
        elif event.kind != _KERNEL:
            continue
        elif event.position == next_gpu_kernel:
            if event.position == 0:
                steps.pop()
            ran_by, next_gpu_kernel = "gpu", event.position + 1
        else:
            ran_by, next_gpu_kernel = "xnnpack", None
        steps.append(Step(name=event.tag, ran_by=ran_by, ms=event.microseconds / 1000))
    return steps
