"""Whether each backend can take a model here. Probing reads only /sys, /dev and paths, so it is cheap."""

import functools
import importlib.util
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgesight import limits
from edgesight.boards import system
from edgesight.boards.builds import XNNPACK_PACKAGE, why_no_gpu_accelerator, why_unknown_xnnpack
from edgesight.boards.coral import Coral, find_corals, select, setup_fault
from edgesight.boards.system import C_LIBRARY, find_c_library, find_plugins, options_as_text
from edgesight.config.schema import Config, EdgeTpuConfig, ModelConfig, MqttConfig, PluginConfig
from edgesight.errors import InputError
from edgesight.files import file_fingerprint
from edgesight.inference.candidate import (
    CPU_BACKENDS,
    PYTHON_RUNTIME_BACKENDS,
    Absent,
    Candidate,
    ModelRequest,
    ProbeResult,
    staged,
)
from edgesight.inference.tpus import TpuAllocator
from edgesight.models.catalogue import CATALOGUE, CORAL_DETECTOR, SAM_SIDES, catalogue_files, is_promptable
from edgesight.models.decoders import sam
from edgesight.models.model import Model, ModelVariants
from edgesight.models.reading import open_variants, twin_path
from edgesight.models.structure import ETHOS_U_OP
from edgesight.worker.backends import WorkerSpec
from edgesight.worker.backends.edgetpu import LIBRARY
from edgesight.worker.backends.interpreter import NO_RUNTIME, RUNTIMES, may_have_xnnpack

NO_CORAL = "no Coral is connected"
NO_GPU = "this machine has no GPU"
NO_VULKAN_DRIVER = "no Vulkan driver is installed"
NO_XNNPACK = f"{NO_RUNTIME}, nor Debian 13's {XNNPACK_PACKAGE}"
_LOADER_CACHE = Path("/etc/ld.so.cache")  # it changes whenever a library is installed

REMOTE_DEADLINE = 10.0
PROMPTABLE_BACKENDS = ("gpu", "xnnpack")


def make_request(
    name: str, settings: ModelConfig, config: Config, tpus: TpuAllocator | None = None
) -> ModelRequest:
    """Fetch, build and read the model's files as needed. The daemon gives its own `tpus`."""
    if is_promptable(settings):
        if not {"auto", *PROMPTABLE_BACKENDS} & set(settings.backends):
            wanted, listed = " or ".join(PROMPTABLE_BACKENDS), ", ".join(settings.backends)
            raise InputError(f"{settings.name} runs only on {wanted}, not {listed}")
        model = sam.describe(catalogue_files(settings)[0], SAM_SIDES[str(settings.name)])
        variants, threads = ModelVariants(model, None), system.spare_cores()
    else:
        variants, threads = open_variants(settings), system.default_threads()
        require_plugin(variants.primary, config)
    return ModelRequest(
        name=name,
        variants=variants,
        settings=settings,
        config=config,
        threads=settings.threads or threads,
        tpus=tpus or TpuAllocator(config),
        refine_only=tpus is not None and name not in config.first_stage_models,
    )


def require_plugin(model: Model, config: Config) -> None:
    """Raises InputError for a model that is compiled for an NPU, if no plugin is there to run it."""
    if ETHOS_U_OP in model.custom_ops and not find_plugins(config):
        raise InputError(
            f"{model.path}: Vela has compiled it for an Arm Ethos-U NPU, so it needs the Ethos-U plugin. "
            "Name libethosu_delegate.so in a [plugins] table, or use the .tflite that Vela was given"
        )


def accelerator_names(config: Config) -> list[str]:
    """The backends that aren't the CPU or another device."""
    return ["edgetpu", "gpu", *find_plugins(config)]


def local_backend_names(config: Config) -> list[str]:
    """Every backend but `remote`."""
    return [*accelerator_names(config), *CPU_BACKENDS]


def probe_backend(backend: str, request: ModelRequest) -> ProbeResult:
    """A candidate for this backend, or why there is none."""
    if request.variants.primary.promptable:
        return _probe_promptable(backend, request)
    if request.variants.cpu is None and backend not in ("edgetpu", "remote"):
        return Absent(backend, missing_cpu_twin(request))
    if backend in PROBES:
        return PROBES[backend](request)
    if backend in PYTHON_RUNTIME_BACKENDS:
        return _probe_python_runtime(backend, request)
    return _probe_plugin(backend, request)


def missing_cpu_twin(request: ModelRequest) -> str:
    """The message for a model that is here only in its Edge TPU form."""
    compiled = request.variants.primary
    twin = twin_path(compiled)
    return f"{compiled.path.name} runs only on an Edge TPU; without one, its CPU twin {twin} is needed"


@functools.cache
def runtime_fingerprint() -> str | None:
    """Of the Python runtime that a worker would load, or None if none is installed."""
    spec = next(filter(None, map(importlib.util.find_spec, RUNTIMES)), None)
    return f"{file_fingerprint(spec.origin or spec.name)} numpy {np.__version__}" if spec else None


def _probe_promptable(backend: str, request: ModelRequest) -> ProbeResult:
    if backend not in PROMPTABLE_BACKENDS:
        return Absent(backend, f"{request.settings.name} runs only on {' or '.join(PROMPTABLE_BACKENDS)}")
    found = _probe_gpu(request) if backend == "gpu" else _probe_python_runtime(backend, request)
    return (
        found if isinstance(found, Absent) else replace(found, specs=(replace(found.specs[0], kind="sam"),))
    )


def _probe_python_runtime(backend: str, request: ModelRequest) -> ProbeResult:
    if runtime_fingerprint() is None:
        return Absent(backend, NO_RUNTIME)
    model = request.variants.primary
    return Candidate(
        backend=backend, model=model, specs=(WorkerSpec(backend, str(model.path), request.threads),)
    )


def _probe_xnnpack(request: ModelRequest) -> ProbeResult:
    """The runtime's own, or else the system's library."""
    has_runtime = runtime_fingerprint() is not None
    if has_runtime and may_have_xnnpack():
        return _probe_python_runtime("xnnpack", request)
    if (library := system.find_xnnpack()) is None:
        lacking = f"this build of tflite-runtime has no XNNPACK, and Debian 13's {XNNPACK_PACKAGE} isn't here"
        return Absent("xnnpack", lacking if has_runtime else NO_XNNPACK)
    if reason := why_unknown_xnnpack(library):
        return Absent("xnnpack", reason)
    model = request.variants.primary
    spec = WorkerSpec("libxnnpack", str(model.path), request.threads, str(library))
    return Candidate(backend="xnnpack", model=model, specs=(spec,), fingerprint=file_fingerprint(library))


def _probe_plugin(name: str, request: ModelRequest) -> ProbeResult:
    plugin = find_plugins(request.config).get(name)
    if plugin is None:
        return Absent(
            name, f"no such plugin is installed or configured; name its library in [plugins.{name}]"
        )
    if not plugin.library.is_file():
        return Absent(name, f"{plugin.library} is not there", notable=True)
    model = request.variants.primary
    spec: WorkerSpec | None
    if runtime_fingerprint():
        spec = WorkerSpec(
            "plugin", str(model.path), request.threads, str(plugin.library), options_as_text(plugin)
        )
    else:
        spec = _capi_spec(request, plugin)
    if spec is None:
        return Absent(name, f"{NO_RUNTIME}, nor libtensorflowlite_c.so", notable=True)
    return Candidate(backend=name, model=model, specs=(spec,), fingerprint=file_fingerprint(plugin.library))


def _probe_edgetpu(request: ModelRequest) -> ProbeResult:
    if not (present := find_corals()):
        return Absent("edgetpu", NO_CORAL)
    if (model := request.variants.edgetpu) is None:
        return Absent(
            "edgetpu", why_no_twin(request.settings, request.variants), notable=not request.refine_only
        )
    corals = _share(request, present)
    if isinstance(corals, Absent):
        return corals
    settings = request.config.edgetpu
    return Candidate(
        backend="edgetpu",
        model=model,
        specs=tuple(edgetpu_spec(coral, model.path, settings) for coral in corals),
        python=settings.python,
        fingerprint=" ".join(
            [*_library_fingerprints(settings), *(f"{c.port}@{c.link_mbps}" for c in corals)]
        ),
    )


def edgetpu_spec(coral: Coral, model: Path, settings: EdgeTpuConfig) -> WorkerSpec:
    """The worker for one Coral."""
    options = {"port": coral.port} | ({"clock": settings.clock} if settings.clock else {})
    return WorkerSpec("edgetpu", str(model), library=str(settings.library or LIBRARY), options=options)


def _probe_gpu(request: ModelRequest) -> ProbeResult:
    nodes, named_drivers = system.gpu_nodes(), system.named_vulkan_drivers()
    if not (nodes or named_drivers):
        return Absent("gpu", NO_GPU)
    if reason := why_no_gpu_accelerator():
        return Absent("gpu", reason)
    if not (drivers := named_drivers or system.installed_vulkan_drivers()):
        return Absent("gpu", NO_VULKAN_DRIVER)
    if (model := request.variants.cpu) is None:
        return Absent("gpu", f"it needs the CPU twin, {twin_path(request.variants.primary)}")
    spec = WorkerSpec(
        "gpu", str(model.path), request.threads, options={"precision": request.config.gpu.precision}
    )
    fingerprint = " ".join([*map(str, nodes), *map(file_fingerprint, drivers)])
    return staged(Candidate(backend="gpu", model=model, specs=(spec,), fingerprint=fingerprint), request)


def _share(request: ModelRequest, present: list[Coral]) -> list[Coral] | Absent:
    """The Corals that are this model's, or why it has none."""
    allowed = select(present, request.config.edgetpu.devices)
    mine = [coral for coral in select(present, request.settings.edgetpu_devices) if coral in allowed]
    if not mine:
        reason = f"the config allows it none of the Corals here: {', '.join(map(str, present))}"
        return Absent("edgetpu", reason, notable=True)
    faults = {coral: setup_fault(coral) for coral in allowed}
    if all(faults[coral] for coral in mine):
        return Absent("edgetpu", str(faults[mine[0]]), notable=True)
    usable = [coral for coral in allowed if not faults[coral]]
    owners = request.tpus.owners(request.name, request.settings, present, usable)
    if share := [coral for coral in mine if owners.get(coral) == request.name]:
        return share
    taken = ", ".join(f"{coral.name} runs {owners[coral]}" for coral in mine if coral in owners)
    return Absent("edgetpu", f"no Coral is spare: {taken}", notable=not request.refine_only)


def why_no_twin(settings: ModelConfig, variants: ModelVariants) -> str:
    """The message for a model that has no Edge TPU form, with the fix."""
    name = settings.name
    if name is None:
        twin = twin_path(variants.primary)
        return f"a Coral needs the model compiled for it: put that at {twin}, or set edgetpu_path"
    if CATALOGUE[name].edgetpu:
        return f"the Edge TPU twin of {name} is not here yet; `edgesight models fetch {name}` gets it"
    return f'{name} has no Edge TPU twin; to use the Coral, choose a model with one, like "{CORAL_DETECTOR}"'


def _library_fingerprints(settings: EdgeTpuConfig) -> list[str]:
    if settings.library:
        return [file_fingerprint(settings.library)]
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return [file_fingerprint(path) for path in (_LOADER_CACHE, *(Path(f, LIBRARY) for f in folders))]


def _probe_capi(request: ModelRequest) -> ProbeResult:
    if spec := _capi_spec(request):
        fingerprint = file_fingerprint(str(spec.library))
        return Candidate(
            backend="capi", model=request.variants.primary, specs=(spec,), fingerprint=fingerprint
        )
    if named := request.config.capi.library:
        return Absent("capi", f"{named} is not there", notable=True)
    return Absent("capi", f"{C_LIBRARY} is not installed; put it in /usr/local/lib, or set capi.library")


def _capi_spec(request: ModelRequest, plugin: PluginConfig | None = None) -> WorkerSpec | None:
    if (library := find_c_library(request.config)) is None:
        return None
    options = {}
    if plugin:
        options = {"plugin": str(plugin.library), "plugin_options": json.dumps(options_as_text(plugin))}
    return WorkerSpec("capi", str(request.variants.primary.path), request.threads, str(library), options)


def _probe_numpy(request: ModelRequest) -> ProbeResult:
    model = request.variants.primary
    return Candidate(backend="numpy", model=model, specs=(WorkerSpec("numpy", str(model.path)),))


def _probe_remote(request: ModelRequest) -> ProbeResult:
    model = request.variants.primary
    if request.settings.serve:
        return Absent("remote", "this model has serve = true, so it would send requests to itself")
    if max(model.input.nbytes, sum(output.nbytes for output in model.outputs)) > limits.REQUEST_BYTES:
        return Absent("remote", f"its tensors pass the limit of {limits.describe_size(limits.REQUEST_BYTES)}")
    options = {
        "broker": _broker_as_json(request.config.mqtt),
        "digest": model.digest,
        "outputs": json.dumps([(output.dtype, output.shape) for output in model.outputs]),
        "ops": str(model.op_count),
        "deadline": str(request.settings.deadline or REMOTE_DEADLINE),
    }
    spec = WorkerSpec("remote", str(model.path), options=options)
    return Candidate(backend="remote", model=model, specs=(spec,))


def _broker_as_json(mqtt: MqttConfig) -> str:
    password = mqtt.password.reveal() if mqtt.password else None
    keys = vars(mqtt) | {"password": password, "tls": mqtt.tls and vars(mqtt.tls)}
    return json.dumps(keys, default=os.fspath)


PROBES = {
    "edgetpu": _probe_edgetpu,
    "gpu": _probe_gpu,
    "xnnpack": _probe_xnnpack,
    "capi": _probe_capi,
    "numpy": _probe_numpy,
    "remote": _probe_remote,
}
