"""The CPU, through a Python runtime: with XNNPACK's kernels, or with the runtime's own."""

import functools
import importlib.util

import numpy as np

from edgesight.backends.record import Absent, Backend, ModelRequest, Offer, Role
from edgesight.boards import system
from edgesight.boards.builds import XNNPACK_PACKAGE, why_unknown_xnnpack
from edgesight.models.model import Model
from edgesight.plumbing.files import file_fingerprint
from edgesight.worker.runtimes import COMPILED, LIBXNNPACK, WorkerSpec, interpreter
from edgesight.worker.runtimes.interpreter import NO_RUNTIME, PLAIN_KERNELS, RUNTIMES, may_have_xnnpack

NO_XNNPACK = f"{NO_RUNTIME}, nor Debian 13's {XNNPACK_PACKAGE}"


@functools.cache
def runtime_fingerprint() -> str | None:
    """The fingerprint of the Python runtime that a worker would load, or None if none is installed."""
    spec = next(filter(None, map(importlib.util.find_spec, RUNTIMES)), None)
    return f"{file_fingerprint(spec.origin or spec.name)} numpy {np.__version__}" if spec else None


def _probe_xnnpack(model: Model, request: ModelRequest) -> Offer | Absent:
    """The runtime's own, or else the system's library."""
    has_runtime, path = runtime_fingerprint() is not None, str(model.path)
    if model.promptable:
        spec = WorkerSpec(COMPILED, path, request.threads, options={"signatures": "all"})
        return Offer([spec]) if has_runtime else Absent(NO_RUNTIME)
    if has_runtime and may_have_xnnpack():
        return Offer([WorkerSpec(interpreter.__name__, path, request.threads)], takes_sizes=True)
    if (library := system.find_xnnpack()) is None:
        lacking = f"this build of tflite-runtime has no XNNPACK, and Debian 13's {XNNPACK_PACKAGE} isn't here"
        return Absent(lacking if has_runtime else NO_XNNPACK)
    if reason := why_unknown_xnnpack(library):
        return Absent(reason)
    spec = WorkerSpec(LIBXNNPACK, path, request.threads, str(library))
    return Offer([spec], file_fingerprint(library), is_translated=True)


def _probe_builtin(model: Model, request: ModelRequest) -> Offer | Absent:
    if runtime_fingerprint() is None:
        return Absent(NO_RUNTIME)
    return Offer([WorkerSpec(interpreter.__name__, str(model.path), request.threads, options=PLAIN_KERNELS)])


BACKENDS = (
    Backend(name="xnnpack", formats=("tflite",), probe=_probe_xnnpack, role=Role.CPU, runs_promptable=True),
    Backend(name="builtin", formats=("tflite",), probe=_probe_builtin, role=Role.CPU),
)
