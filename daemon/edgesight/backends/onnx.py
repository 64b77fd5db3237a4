"""ONNX Runtime: `onnx` on the CPU, and a backend such as `onnx:cuda` for each other execution provider."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import pkgutil
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from edgesight.backends.record import Absent, Backend, ModelRequest, Offer, Role
from edgesight.errors import EdgesightError, InputError, Unavailable
from edgesight.values.tensors import Array
from edgesight.worker.runtimes import Placement, WorkerSpec

if TYPE_CHECKING:
    from edgesight.models.model import Model

PROVIDER_PREFIX = "onnx:"
CPU = "CPUExecutionProvider"
NOT_LOCAL = "AzureExecutionProvider"  # it calls a web service
PACKAGE_PREFIX = "onnxruntime_"  # of the packages that add a provider
SIMULATED_CHIP = "57"  # Qualcomm's number for the Snapdragon 8 Gen 3
LIST_SECONDS = 120.0
COMPILE_SECONDS = 600.0
_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}  # the others have numpy's names


def discover(request: ModelRequest) -> list[Backend]:
    """A backend for each provider that is installed or listed. Only an ONNX model has them looked for."""
    installed = _providers() if request.variants.in_format("onnx") else {}
    listed = (name for name in request.settings.backends if name.startswith(PROVIDER_PREFIX))
    return [
        Backend(
            name=name,
            formats=("onnx",),
            probe=functools.partial(_probe_provider, name),
            start_timeout=COMPILE_SECONDS,
        )
        for name in dict.fromkeys([*installed, *listed])
    ]


@functools.cache
def _providers() -> dict[str, dict[str, str]]:
    from edgesight.plumbing.isolation import call_isolated

    with suppress(EdgesightError):
        return dict(call_isolated(f"{__name__}:list_providers", timeout=LIST_SECONDS))
    return {}


def _probe_provider(name: str, model: Model, request: ModelRequest) -> Offer | Absent:
    if (options := _providers().get(name)) is None:
        return Absent(f"ONNX Runtime has no such provider; it has {', '.join(['onnx', *_providers()])}")
    spec = _spec(model, request, options)
    return Offer([spec], _fingerprint("onnxruntime", options.get("package")), emulated="emulated" in options)


def _probe_cpu(model: Model, request: ModelRequest) -> Offer:
    return Offer([_spec(model, request, {"provider": CPU})], _fingerprint("onnxruntime"), takes_sizes=True)


def _spec(model: Model, request: ModelRequest, options: dict[str, str]) -> WorkerSpec:
    about = {"constants": json.dumps(model.constants), "ops": str(model.op_count)}
    shape = {"shape": json.dumps(model.input.shape)}
    return WorkerSpec(__name__, str(model.path), request.threads, options=options | about | shape)


def _fingerprint(*packages: str | None) -> str:
    from edgesight.plumbing.files import file_fingerprint

    found = filter(None, map(importlib.util.find_spec, filter(None, packages)))
    return " ".join(file_fingerprint(spec.origin or spec.name) for spec in found)


BACKENDS = (Backend(name="onnx", formats=("onnx",), probe=_probe_cpu, role=Role.CPU),)


# The rest runs in child processes, where `isolation.py` has turned the runtime's telemetry off.


def list_providers() -> dict[str, dict[str, str]]:
    """The options for each provider's workers, by the name of its backend."""
    import onnxruntime

    found = [{"provider": name} for name in onnxruntime.get_available_providers()]
    for package in (each.name for each in pkgutil.iter_modules() if each.name.startswith(PACKAGE_PREFIX)):
        with suppress(Exception):  # not all of them hold a provider, and one may be broken
            device = _register(package)[0]
            emulated = {"emulated": "yes"} if device.device.type.name == "CPU" else {}
            found.append({"provider": device.ep_name, "package": package, **emulated})
    return {
        PROVIDER_PREFIX + each["provider"].removesuffix("ExecutionProvider").lower(): each
        for each in found
        if each["provider"] not in (CPU, NOT_LOCAL)
    }


def _register(package: str) -> list[Any]:
    """Load a package's provider. Returns its devices: NPUs first, then GPUs."""
    import onnxruntime

    module = importlib.import_module(package)
    onnxruntime.register_execution_provider_library(module.get_ep_name(), module.get_library_path())
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == module.get_ep_name()]
    return sorted(devices, key=lambda each: ["NPU", "GPU", "CPU"].index(each.device.type.name))


class OnnxSession:
    """A model on one provider. The CPU takes the ops that the provider leaves."""

    def __init__(self, spec: WorkerSpec) -> None:
        import onnxruntime

        self._provider = spec.options["provider"]
        try:
            self._session = self._open(spec)
        except Exception as error:  # its errors share no other base class
            raise self._explain(error) from None
        self._session.disable_fallback()  # failover is the supervisor's job
        constants, types = json.loads(spec.options["constants"]), {}
        for each in self._session.get_inputs():
            types[each.name] = _DTYPES.get(each.type) or each.type.removeprefix("tensor(").removesuffix(")")
        self._constants = {name: np.array([values], types.pop(name)) for name, values in constants.items()}
        ((self._input, self._dtype),) = types.items()
        self.placement = Placement(
            f"onnxruntime {onnxruntime.__version__}",
            *self._count_ops(int(spec.options["ops"])),
            device=self._provider.removesuffix("ExecutionProvider").replace("CPU", "cpu"),
            emulated="emulated" in spec.options,
        )

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """Floats go in and come out as float32, as numpy is slow in half precision."""
        try:
            feed = self._constants | {self._input: inputs[0].astype(self._dtype, copy=False)}
            outputs = self._session.run(None, feed)
        except Exception as error:
            raise self._explain(error) from None
        return [each.astype(np.float32, copy=False) if each.dtype.kind == "f" else each for each in outputs]

    def _open(self, spec: WorkerSpec) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = spec.threads, 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # idle threads burn a core
        if self._provider != CPU:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            _fix_dimensions(options, spec)
        if package := spec.options.get("package"):
            options.add_provider_for_devices(_register(package)[:1], _provider_options(package, spec))
            return onnxruntime.InferenceSession(spec.model, options)
        return onnxruntime.InferenceSession(spec.model, options, list(dict.fromkeys([self._provider, CPU])))

    def _count_ops(self, total: int) -> tuple[int, int]:
        """How many ops the provider claimed, and of how many. Older runtimes only say whether it started."""
        if self._provider != CPU and hasattr(self._session, "get_provider_graph_assignment_info"):
            parts = [
                (p.ep_name, len(p.get_nodes())) for p in self._session.get_provider_graph_assignment_info()
            ]
            return sum(count for name, count in parts if name == self._provider), sum(n for _, n in parts)
        return total if self._provider in self._session.get_providers() else 0, total

    def _explain(self, error: Exception) -> Exception:
        return (InputError if self._provider == CPU else Unavailable)(" ".join(str(error).split())[:400])


def _provider_options(package: str, spec: WorkerSpec) -> dict[str, str]:
    """Qualcomm's provider must be told its NPU's library, and its simulator a chip that has floats."""
    if package != "onnxruntime_qnn":
        return {}
    chip = {"soc_model": SIMULATED_CHIP} if "emulated" in spec.options else {}
    return {"backend_path": importlib.import_module(package).get_qnn_htp_path(), **chip}


def _fix_dimensions(options: Any, spec: WorkerSpec) -> None:
    """Give a dynamic input its one size, since an NPU's compiler claims no op of an unknown shape."""
    import onnx

    shape = json.loads(spec.options["shape"])
    for each in onnx.load(spec.model, format="protobuf").graph.input:
        axes = each.type.tensor_type.shape.dim
        for axis, length in zip(axes, shape if len(axes) == len(shape) else shape[:1], strict=False):
            if axis.dim_param:
                options.add_free_dimension_override_by_name(axis.dim_param, length)


def prepare(spec: WorkerSpec) -> None:
    """Import the runtime."""
    try:
        importlib.import_module("onnxruntime")
    except ImportError as error:
        raise Unavailable(f"onnxruntime can't be imported: {error}") from None


open_session = OnnxSession
