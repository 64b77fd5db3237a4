"""Whether each backend can take a model here. Probing reads only /sys, /dev and paths, so it is cheap."""

import functools
import importlib.util
import json
import os
from pathlib import Path

import numpy as np

from edgesight import limits
from edgesight.boards import system
from edgesight.boards.coral import Coral, find_corals, select, setup_fault
from edgesight.boards.system import C_LIBRARY, default_threads, find_c_library, find_plugins, options_as_text
from edgesight.config.schema import Config, EdgeTpuConfig, ModelConfig, MqttConfig, PluginConfig
from edgesight.files import file_fingerprint
from edgesight.inference.candidate import (
    CPU_BACKENDS,
    PYTHON_RUNTIME_BACKENDS,
    Absent,
    Candidate,
    Need,
    Offer,
    staged,
)
from edgesight.inference.tpus import TpuAllocator, share_out
from edgesight.models.catalogue import CATALOGUE, CORAL_DETECTOR
from edgesight.models.model import Twins
from edgesight.models.reading import open_twins, twin_path
from edgesight.worker.backends import Launch
from edgesight.worker.backends.edgetpu import LIBRARY
from edgesight.worker.backends.interpreter import NO_RUNTIME, RUNTIMES

NO_CORAL = "no Coral is connected"
NO_GPU = "this machine has no GPU"
NO_VULKAN_DRIVER = "no Vulkan driver is installed"
_LOADER_CACHE = Path("/etc/ld.so.cache")  # it changes whenever a library is installed

REMOTE_DEADLINE = 10.0


def make_need(
    name: str,
    settings: ModelConfig,
    config: Config,
    *,
    spare_tpu: bool = False,
    tpus: TpuAllocator | None = None,
) -> Need:
    twins, threads = open_twins(settings), settings.threads or default_threads()
    return Need(
        name=name,
        twins=twins,
        settings=settings,
        config=config,
        threads=threads,
        spare_tpu=spare_tpu,
        tpus=tpus,
    )


def accelerator_names(config: Config) -> list[str]:
    return ["edgetpu", "gpu", *find_plugins(config)]


def local_backend_names(config: Config) -> list[str]:
    return [*accelerator_names(config), *CPU_BACKENDS]


def offer(backend: str, need: Need) -> Offer:
    if need.twins.cpu is None and backend not in ("edgetpu", "remote"):
        return Absent(backend, missing_cpu_twin(need))
    if backend in OFFERS:
        return OFFERS[backend](need)
    if backend in PYTHON_RUNTIME_BACKENDS:
        return _offer_python_runtime(backend, need)
    return _offer_plugin(backend, need)


def missing_cpu_twin(need: Need) -> str:
    compiled = need.twins.either
    twin = twin_path(compiled)
    return f"{compiled.path.name} runs only on an Edge TPU; without one, its CPU twin {twin} is needed"


@functools.cache
def runtime_fingerprint() -> str | None:
    """Of the Python runtime that a worker would load, or None if none is installed."""
    spec = next(filter(None, map(importlib.util.find_spec, RUNTIMES)), None)
    return f"{file_fingerprint(spec.origin or spec.name)} numpy {np.__version__}" if spec else None


def _offer_python_runtime(backend: str, need: Need) -> Offer:
    if runtime_fingerprint() is None:
        return Absent(backend, NO_RUNTIME)
    model = need.twins.either
    return Candidate(backend=backend, model=model, launches=(Launch(backend, str(model.path), need.threads),))


def _offer_plugin(name: str, need: Need) -> Offer:
    plugin = find_plugins(need.config).get(name)
    if plugin is None:
        return Absent(
            name, f"no such plugin is installed or configured; name its library in [plugins.{name}]"
        )
    if not plugin.library.is_file():
        return Absent(name, f"{plugin.library} is not there", notable=True)
    model = need.twins.either
    launch: Launch | None
    if runtime_fingerprint():
        launch = Launch("plugin", str(model.path), need.threads, str(plugin.library), options_as_text(plugin))
    else:
        launch = capi_launch(need, plugin)
    if launch is None:
        return Absent(name, f"{NO_RUNTIME}, nor libtensorflowlite_c.so", notable=True)
    return Candidate(
        backend=name, model=model, launches=(launch,), fingerprint=file_fingerprint(plugin.library)
    )


def offer_edgetpu(need: Need) -> Offer:
    if not (present := find_corals()):
        return Absent("edgetpu", NO_CORAL)
    if (model := need.twins.edgetpu) is None:
        return Absent("edgetpu", why_no_twin(need.settings, need.twins), notable=not need.spare_tpu)
    corals = _share(need, present)
    if isinstance(corals, Absent):
        return corals
    settings = need.config.edgetpu
    return Candidate(
        backend="edgetpu",
        model=model,
        launches=tuple(edgetpu_launch(coral, model.path, settings) for coral in corals),
        python=settings.python,
        fingerprint=" ".join(
            [*_library_fingerprints(settings), *(f"{c.port}@{c.link_mbps}" for c in corals)]
        ),
    )


def edgetpu_launch(coral: Coral, model: Path, settings: EdgeTpuConfig) -> Launch:
    options = {"port": coral.port} | ({"clock": settings.clock} if settings.clock else {})
    return Launch("edgetpu", str(model), library=str(settings.library or LIBRARY), options=options)


def offer_gpu(need: Need) -> Offer:
    nodes, named_drivers = system.gpu_nodes(), system.named_vulkan_drivers()
    if not (nodes or named_drivers):
        return Absent("gpu", NO_GPU)
    if not (drivers := named_drivers or system.installed_vulkan_drivers()):
        return Absent("gpu", NO_VULKAN_DRIVER)
    if (model := need.twins.cpu) is None:
        return Absent("gpu", f"it needs the CPU twin, {twin_path(need.twins.either)}")
    launch = Launch("gpu", str(model.path), need.threads, options={"precision": need.config.gpu.precision})
    fingerprint = " ".join([*map(str, nodes), *map(file_fingerprint, drivers)])
    return staged(Candidate(backend="gpu", model=model, launches=(launch,), fingerprint=fingerprint), need)


def _share(need: Need, present: list[Coral]) -> list[Coral] | Absent:
    """The Corals that are this model's, or why it has none."""
    allowed = select(present, need.config.edgetpu.devices)
    mine = [coral for coral in select(present, need.settings.edgetpu_devices) if coral in allowed]
    if not mine:
        reason = f"the config allows it none of the Corals here: {', '.join(map(str, present))}"
        return Absent("edgetpu", reason, notable=True)
    faults = {coral: setup_fault(coral) for coral in allowed}
    if all(faults[coral] for coral in mine):
        return Absent("edgetpu", str(faults[mine[0]]), notable=True)
    wishes = (need.tpus or TpuAllocator(need.config)).wishes(need.name, need.settings, present)
    owners = share_out([coral for coral in allowed if not faults[coral]], wishes)
    if share := [coral for coral in mine if owners.get(coral) == need.name]:
        return share
    taken = ", ".join(f"{coral.name} runs {owners[coral]}" for coral in mine if coral in owners)
    return Absent("edgetpu", f"no Coral is spare: {taken}", notable=not need.spare_tpu)


def why_no_twin(settings: ModelConfig, twins: Twins) -> str:
    name = settings.name
    if name is None:
        twin = twin_path(twins.either)
        return f"a Coral needs the model compiled for it: put that at {twin}, or set edgetpu_path"
    if CATALOGUE[name].edgetpu:
        return f"the Edge TPU twin of {name} is not here yet; `edgesight models fetch {name}` gets it"
    return f'{name} has no Edge TPU twin; to use the Coral, choose a model with one, like "{CORAL_DETECTOR}"'


def _library_fingerprints(settings: EdgeTpuConfig) -> list[str]:
    if settings.library:
        return [file_fingerprint(settings.library)]
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return [file_fingerprint(path) for path in (_LOADER_CACHE, *(Path(f, LIBRARY) for f in folders))]


def offer_capi(need: Need) -> Offer:
    if launch := capi_launch(need):
        fingerprint = file_fingerprint(str(launch.library))
        return Candidate(backend="capi", model=need.twins.either, launches=(launch,), fingerprint=fingerprint)
    if named := need.config.capi.library:
        return Absent("capi", f"{named} is not there", notable=True)
    return Absent("capi", f"{C_LIBRARY} is not installed; put it in /usr/local/lib, or set capi.library")


def capi_launch(need: Need, plugin: PluginConfig | None = None) -> Launch | None:
    if (library := find_c_library(need.config)) is None:
        return None
    options = {}
    if plugin:
        options = {"plugin": str(plugin.library), "plugin_options": json.dumps(options_as_text(plugin))}
    return Launch("capi", str(need.twins.either.path), need.threads, str(library), options)


def offer_numpy(need: Need) -> Offer:
    model = need.twins.either
    return Candidate(backend="numpy", model=model, launches=(Launch("numpy", str(model.path)),))


def offer_remote(need: Need) -> Offer:
    model = need.twins.either
    if need.settings.serve:
        return Absent("remote", "this model has serve = true, so it would send requests to itself")
    if max(model.input.nbytes, sum(output.nbytes for output in model.outputs)) > limits.REQUEST_BYTES:
        return Absent("remote", f"its tensors pass the limit of {limits.describe_size(limits.REQUEST_BYTES)}")
    options = {
        "broker": _broker_as_json(need.config.mqtt),
        "digest": model.digest,
        "outputs": json.dumps([(output.dtype, output.shape) for output in model.outputs]),
        "ops": str(model.op_count),
        "deadline": str(need.settings.deadline or REMOTE_DEADLINE),
    }
    launch = Launch("remote", str(model.path), options=options)
    return Candidate(backend="remote", model=model, launches=(launch,))


def _broker_as_json(mqtt: MqttConfig) -> str:
    password = mqtt.password.reveal() if mqtt.password else None
    keys = vars(mqtt) | {"password": password, "tls": mqtt.tls and vars(mqtt.tls)}
    return json.dumps(keys, default=os.fspath)


OFFERS = {
    "edgetpu": offer_edgetpu,
    "gpu": offer_gpu,
    "capi": offer_capi,
    "numpy": offer_numpy,
    "remote": offer_remote,
}
