"""The time that each operator takes, through LiteRT's C API: its Python package has no profiler."""

from __future__ import annotations

import ctypes
import statistics
import time
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from edgesight.errors import InputError, Unavailable
from edgesight.worker.runtimes.compiled import GPU_LIBRARY, NativeLog, capture_native_log

CPU, GPU = 1, 2  # bits of a set of accelerators
_ABI_MAJOR = "1"  # the layouts below hold within it
_SIGNATURE = c_size_t(0)
_KEEP = ctypes.CFUNCTYPE(None, c_void_p)(lambda payload: None)  # a deleter for memory that Python owns

BACKENDS = ("xnnpack", "builtin", "gpu")
ENOUGH_SECONDS = 10  # no further run starts after this long
_OPERATOR, _KERNEL = 2, 8  # kinds of event
_GPU_PARTITION = "LITERT_"  # how the tag of the operator that stands for the GPU's part of the graph begins
_GPU_PRECISION = {"fp16": 1, "fp32": 2}


class Event(NamedTuple):
    """One entry from LiteRT's profiler."""

    tag: str
    kind: int
    position: int  # of an operator in the graph, or of a kernel in its delegate's part of it
    microseconds: int


class _Event(ctypes.Structure):
    _fields_ = (
        ("tag", c_char_p),
        ("kind", c_int),
        ("start", c_uint64),
        ("elapsed", c_uint64),
        ("memory", c_size_t * 6),
        ("position", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_int),
    )


class _Layout(ctypes.Structure):
    _fields_ = (("rank", ctypes.c_uint), ("dimensions", c_int * 8), ("strides", ctypes.c_uint * 8))


class _TensorType(ctypes.Structure):
    _fields_ = (("element", c_int), ("layout", _Layout))


class ProfiledModel:
    """A model compiled with the profiler on. Nothing is freed, so use it in a temporary process."""

    def __init__(self, path: str, accelerators: int, settings: Mapping[str, str]) -> None:
        """`settings` holds a TOML text for each of LiteRT's groups of options, such as "cpu_options"."""
        self._library = _load_library(with_gpu=bool(accelerators & GPU))
        groups = {**settings, "runtime_options_string": "enable_profiling = true"}
        self._settings = {group.encode(): text.encode() for group, text in groups.items()}
        self._environment = self._get("CreateEnvironment", 0, None)
        model = self._get("CreateModelFromFile", self._environment, path.encode())
        self._compiled = self._get(
            "CreateCompiledModel", self._environment, model, self._make_options(accelerators)
        )
        self._signature = self._get("GetModelSignature", model, _SIGNATURE)
        self._inputs = self._make_inputs()
        self._outputs = self._make_outputs()
        self._profiler = self._get("CompiledModelGetProfiler", self._compiled)

    def run(self) -> list[Event]:
        """What happened in one inference on a blank input."""
        self._call("ResetProfiler", self._profiler)
        self._call("StartProfiler", self._profiler)
        inputs, outputs = _counted(self._inputs), _counted(self._outputs)
        self._call("RunCompiledModel", self._compiled, _SIGNATURE, *inputs, *outputs)
        count = c_int()
        self._call("GetNumProfilerEvents", self._profiler, byref(count))
        events = (_Event * count.value)()
        self._call("GetProfilerEvents", self._profiler, count, events)
        return [Event(event.tag.decode(), event.kind, event.position, event.elapsed) for event in events]

    def _make_options(self, accelerators: int) -> c_void_p:
        options = self._get("CreateOptions")
        self._call("SetOptionsHardwareAccelerators", options, accelerators)
        for group, text in self._settings.items():
            self._call("AddOpaqueOptions", options, self._get("CreateOpaqueOptions", group, text, _KEEP))
        return options

    def _make_inputs(self) -> list[c_void_p]:
        buffers = [self._make_buffer("Input", i, kind) for i, kind in enumerate(self._tensor_types("Input"))]
        for buffer in buffers:
            self._call("ClearTensorBuffer", buffer)
        return buffers

    def _make_outputs(self) -> list[c_void_p]:
        kinds = self._tensor_types("Output")
        # The file may leave shapes empty, as SSD's do: ask for the ones that allocation gives.
        layouts = (_Layout * len(kinds))()
        count, allocate = c_size_t(len(kinds)), True
        self._call(
            "GetCompiledModelOutputTensorLayouts", self._compiled, _SIGNATURE, count, layouts, allocate
        )
        return [
            self._make_buffer("Output", index, _TensorType(kind.element, layouts[index]))
            for index, kind in enumerate(kinds)
        ]

    def _tensor_types(self, side: str) -> list[_TensorType]:
        count = c_size_t()
        self._call(f"GetNumSignature{side}s", self._signature, byref(count))
        kinds = [_TensorType() for _ in range(count.value)]
        for index, kind in enumerate(kinds):
            tensor = self._get(f"GetSignature{side}TensorByIndex", self._signature, c_size_t(index))
            self._call("GetRankedTensorType", tensor, byref(kind))
        return kinds

    def _make_buffer(self, side: str, index: int, kind: _TensorType) -> c_void_p:
        needs = self._get(
            f"GetCompiledModel{side}BufferRequirements", self._compiled, _SIGNATURE, c_size_t(index)
        )
        return self._get("CreateManagedTensorBufferFromRequirements", self._environment, byref(kind), needs)

    def _get(self, function: str, *arguments: Any) -> c_void_p:
        """Calls a function whose last argument receives a handle."""
        handle = c_void_p()
        self._call(function, *arguments, byref(handle))
        return handle

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, f"LiteRt{function}")(*arguments):
            raise RuntimeError(f"LiteRt{function} failed with status {status}")


def _counted(handles: list[c_void_p]) -> tuple[c_size_t, Any]:
    return c_size_t(len(handles)), (c_void_p * len(handles))(*handles)


def _load_library(*, with_gpu: bool) -> ctypes.CDLL:
    package = find_spec("ai_edge_litert")
    if package is None or package.origin is None:
        raise Unavailable("only ai-edge-litert has a profiler, and it is not installed")
    library = ctypes.CDLL(str(Path(package.origin).with_name("libLiteRt.so")))
    version = c_char_p(b"")
    if hasattr(library, "LiteRtGetRuntimeAbiVersion"):
        library.LiteRtGetRuntimeAbiVersion(byref(version))
    if (version.value or b"").decode().partition(".")[0] != _ABI_MAJOR:
        raise Unavailable(f"profiling needs an ai-edge-litert with version {_ABI_MAJOR} of the C interface")
    if with_gpu:  # LiteRT asks for it by bare name, which finds it only if it is loaded already
        ctypes.CDLL(str(Path(package.origin).with_name(GPU_LIBRARY)))
    return library


class Step(TypedDict):
    """An operator, or a kernel into which XNNPACK or the GPU has fused some."""

    name: str
    ran_by: str
    ms: float


class Profile(TypedDict):
    """A model's median time for each step."""

    device: str
    runs: int
    steps: list[Step]


def profile(path: str, backend: str, threads: int, precision: str, runs: int) -> Profile:
    """Median times over `runs` inferences, or fewer if they are slow. For a temporary process."""
    on_gpu = backend == "gpu"
    kernels = "builtin" if backend == "builtin" else "delegate"
    settings = {
        "cpu_options": f'num_threads = {threads}\nkernel_mode = "{kernels}"',
        "gpu_options": f"precision = {_GPU_PRECISION[precision]}",
    }
    try:
        with capture_native_log() if on_gpu else nullcontext(NativeLog()) as log:
            model = ProfiledModel(path, CPU | (GPU if on_gpu else 0), settings)
        timings = _time(model, runs)
    except RuntimeError as error:
        raise (Unavailable if on_gpu else InputError)(f"{path}: LiteRT can't profile it: {error}") from None
    steps = [
        Step(name=same[0]["name"], ran_by=same[0]["ran_by"], ms=statistics.median(s["ms"] for s in same))
        for same in zip(*timings, strict=True)
    ]
    return Profile(device=log.adapter() if on_gpu else "cpu", runs=len(timings), steps=steps)


def _time(model: ProfiledModel, runs: int) -> list[list[Step]]:
    model.run()  # the first run also packs weights and fills caches
    end = time.monotonic() + ENOUGH_SECONDS
    timings = [steps_of(model.run())]
    while len(timings) < runs and time.monotonic() < end:
        timings.append(steps_of(model.run()))
    return timings


def steps_of(events: Iterable[Event]) -> list[Step]:
    """Turn events into steps, and count no time twice.

    The GPU's part of the graph is an operator, which its kernels replace if it reports them.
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
