"""The sections of `doctor`'s report. Each does its work as it is read, so lines can be shown as they come."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from edgesight.boards.builds import XNNPACK_PACKAGE
from edgesight.boards.system import find_plugins, gpu_nodes
from edgesight.config.schema import Config, ModelConfig, MqttConfig
from edgesight.doctor import probe
from edgesight.doctor.checks import TIMEOUT, Check, numpy_mismatch
from edgesight.doctor.corals import check_corals
from edgesight.doctor.system import (
    check_board,
    check_configured_cameras,
    check_libraries,
    check_local_cameras,
)
from edgesight.inference.candidate import Absent, ModelRequest
from edgesight.inference.pool import start_worker
from edgesight.inference.probing import NO_GPU, NO_VULKAN_DRIVER, probe_backend
from edgesight.inference.tpus import TpuAllocator
from edgesight.isolation import WorkerFailed
from edgesight.models.reading import open_variants
from edgesight.mqtt.connection import address, check_broker
from edgesight.worker.backends import Placement
from edgesight.worker.backends.compiled import NO_ADAPTER

_ON_THE_CPU = ("xnnpack", "builtin", "capi", "numpy")
_VULKAN_FIX = "run `sudo apt install libvulkan1 mesa-vulkan-drivers`, or install the GPU maker's driver"
_REMOTE = Check("remote", "on_request", "used where `backends` names it and another device has serve = true")


def diagnose(config: Config, config_file: Path | None) -> dict[str, Iterator[Check]]:
    """With no config file, nothing touches the network."""
    sections = {
        "board": check_board(config),
        "runtime": check_libraries(),
        "backends": check_backends(config),
        "cameras": check_local_cameras(),
    }
    if config_file:
        configured = check_configured_cameras(config, config_file)
        sections["cameras"] = itertools.chain(sections["cameras"], configured)
        sections["broker"] = _check_broker(config.mqtt)
    return sections


def _check_broker(mqtt: MqttConfig) -> Iterator[Check]:
    if not mqtt.enabled:
        return
    if problem := check_broker(mqtt):
        yield Check(
            address(mqtt), "failed", problem, "check [mqtt] in the config, and that the broker is running"
        )
    else:
        yield Check(address(mqtt), "ok", "it accepted the connection")


def check_backends(config: Config) -> Iterator[Check]:
    """Run the probe model on each backend."""
    with tempfile.TemporaryDirectory() as folder:
        request = _request_for_probe(config, Path(folder))
        yield from check_corals(config, request.variants.primary)
        for backend in ("gpu", *find_plugins(config), *_ON_THE_CPU):
            yield _check(backend, request)
    yield _REMOTE


def _request_for_probe(config: Config, folder: Path) -> ModelRequest:
    labels = folder / "labels.txt"
    labels.write_text("".join(f"class{number}\n" for number in range(probe.CLASSES)))
    # Like a served model, it takes and gives raw tensors, so no backend adds stages of its own.
    settings = ModelConfig(path=probe.write_probe(folder / "probe.tflite"), labels_file=labels, serve=True)
    return ModelRequest(
        name="",
        variants=open_variants(settings),
        settings=settings,
        config=config,
        threads=1,
        tpus=TpuAllocator(config),
    )


def _check(backend: str, request: ModelRequest) -> Check:
    probed = probe_backend(backend, request)
    if isinstance(probed, Absent):
        return _explain_absence(probed)
    try:
        with start_worker(probed.specs[0], probed.python, TIMEOUT) as worker:
            outputs = worker.invoke([probe.PICTURE], TIMEOUT).outputs
    except WorkerFailed as failure:
        if probed.is_translated:
            return Check(backend, "failed", str(failure), f"run `sudo apt reinstall {XNNPACK_PACKAGE}`")
        return _explain_failure(backend, failure)
    if not probe.is_right(outputs):
        fix = "update its library or driver; until then, keep it out of `backends`"
        return Check(backend, "wrong_answers", "it ran the probe model, and got it wrong", fix)
    return _describe(backend, worker.placement)


def _explain_absence(absent: Absent) -> Check:
    if absent.reason == NO_GPU:
        return Check(absent.backend, "no_device", absent.reason)
    if absent.reason == NO_VULKAN_DRIVER:
        return Check(absent.backend, "unavailable", absent.reason, _VULKAN_FIX)
    return Check(absent.backend, "failed" if absent.notable else "unavailable", absent.reason)


def _explain_failure(backend: str, failure: WorkerFailed) -> Check:
    if mismatch := numpy_mismatch(backend, "the runtime", failure):
        return mismatch
    if str(failure) == NO_ADAPTER:
        return _gpu_permission() or Check(backend, "unavailable", NO_ADAPTER, _VULKAN_FIX)
    if backend in _ON_THE_CPU:
        return Check(backend, "failed", str(failure), "reinstall the runtime that suits this board")
    fix = "check that its device is there, and that its library was built for this runtime"
    return Check(backend, "failed", str(failure), fix)


def _describe(backend: str, placement: Placement) -> Check:
    if placement.emulated:
        detail = f"{placement.device} is software and slower than the CPU, so `auto` passes it over"
        fix = _VULKAN_FIX if gpu_nodes() else None
        return _gpu_permission() or Check(backend, "software", detail, fix)
    if placement.ops_claimed == 0:
        detail = "it loads, but claimed no op of the probe model"
        return Check(
            backend, "claims_nothing", detail, "`edgesight bench --model M` tries it on your own model"
        )
    where = "" if placement.device == "cpu" else f" on {placement.device}"
    return Check(backend, "ok", f"{placement.runtime} gave the right answer{where}")


def _gpu_permission() -> Check | None:
    nodes = gpu_nodes()
    if not nodes or any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        return None
    fix = "run `sudo usermod -aG render,video $USER` and log in again"
    return Check("gpu", "no_permission", f"no permission to open {nodes[0]}", fix)
