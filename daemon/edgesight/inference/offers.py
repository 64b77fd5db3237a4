"""What each backend has to offer a model. Asking is cheap, and loads no runtime."""

import functools
import importlib.util

import numpy as np

from edgesight.backends.interpreter import NO_RUNTIME, RUNTIMES
from edgesight.backends.session import Launch
from edgesight.boards.cpu import default_threads
from edgesight.config.schema import Config, ModelConfig
from edgesight.inference import accelerators, fallbacks
from edgesight.inference.candidate import (
    CPU_BACKENDS,
    PYTHON_RUNTIME_BACKENDS,
    Absent,
    Candidate,
    Need,
    Offer,
    file_fingerprint,
)
from edgesight.inference.plugins import find_plugins, options_as_text
from edgesight.inference.tpu_shares import TpuAllocator
from edgesight.models.twins import open_twins, twin_path

OFFERS = {
    "edgetpu": accelerators.offer_edgetpu,
    "gpu": accelerators.offer_gpu,
    "capi": fallbacks.offer_capi,
    "numpy": fallbacks.offer_numpy,
    "remote": fallbacks.offer_remote,
}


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
        launch = fallbacks.capi_launch(need, plugin)
    if launch is None:
        return Absent(name, f"{NO_RUNTIME}, nor libtensorflowlite_c.so", notable=True)
    return Candidate(
        backend=name, model=model, launches=(launch,), fingerprint=file_fingerprint(plugin.library)
    )
