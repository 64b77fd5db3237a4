"""The sections of `doctor`'s report. Each does its work as it is read, so lines can be shown as they come."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from edgesight.backends.gpu import NO_GPU, NO_VULKAN_DRIVER
from edgesight.backends.record import Absent, Backend, ModelRequest, Role
from edgesight.backends.tpus import TpuAllocator
from edgesight.boards.builds import XNNPACK_PACKAGE, onnx_advice
from edgesight.boards.system import gpu_nodes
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
from edgesight.errors import EdgesightError
from edgesight.inference import probing
from edgesight.inference.pool import start_worker
from edgesight.models.onnx_file import has_onnx_runtime
from edgesight.models.reading import open_variants
from edgesight.mqtt.connection import address, check_broker
from edgesight.plumbing.isolation import WorkerFailed, call_isolated
from edgesight.worker.runtimes import Placement
from edgesight.worker.runtimes.compiled import NO_ADAPTER

_VULKAN_FIX = "run `sudo apt install libvulkan1 mesa-vulkan-drivers`, or install the GPU maker's driver"
_REMOTE = Check("remote", "on_request", "used where `backends` names it and another device has serve = true")


def diagnose(config: Config, config_file: Path | None) -> dict[str, Iterator[Check]]:
    """The checks of each section, by its name. With no config file, nothing touches the network."""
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
        fix = "check [mqtt] in the config, and that the broker is running"
        yield Check(address(mqtt), "failed", problem, fix)
    else:
        yield Check(address(mqtt), "ok", "it accepted the connection")


def check_backends(config: Config) -> Iterator[Check]:
    """Run the probe model on each backend."""
    with tempfile.TemporaryDirectory() as folder:
        request = _request_for_probe(config, probe.write_probe(Path(folder, "probe.tflite")))
        yield from check_corals(config, request.variants.primary)
        yield from _check_each(request)
        yield from _check_onnx(config, Path(folder, "probe.onnx"))
    yield _REMOTE


def _check_each(request: ModelRequest) -> Iterator[Check]:
    """The local backends that take the probe model as it is, with the accelerators first."""
    for backend in sorted(probing.backends_for(request), key=lambda each: each.on_cpu):
        if request.variants.in_format(*backend.formats) and backend.role is not Role.ON_REQUEST:
            yield _check(backend, request)


def _check_onnx(config: Config, path: Path) -> Iterator[Check]:
    if not has_onnx_runtime():
        detail = "ONNX Runtime is not installed; only .onnx files need it"
        yield Check("onnx", "unavailable", detail, onnx_advice())
        return
    try:
        call_isolated(f"{probe.__name__}:write_onnx_probe", path, timeout=TIMEOUT)
        request = _request_for_probe(config, path)
    except EdgesightError as error:
        mismatch = numpy_mismatch("onnx", "ONNX Runtime", error)
        yield mismatch or Check("onnx", "failed", str(error), onnx_advice())
        return
    yield from _check_each(request)


def _request_for_probe(config: Config, path: Path) -> ModelRequest:
    labels = path.with_name("labels.txt")
    labels.write_text("".join(f"class{number}\n" for number in range(probe.CLASSES)))
    # Like a served model, it takes and gives raw tensors, so no backend adds stages of its own.
    settings = ModelConfig(path=path, labels_file=labels, serve=True)
    return ModelRequest(
        name="",
        variants=open_variants(settings),
        settings=settings,
        config=config,
        threads=1,
        tpus=TpuAllocator(config),
    )


def _check(record: Backend, request: ModelRequest) -> Check:
    backend, probed = record.name, probing.probe(record, request)
    if isinstance(probed, Absent):
        return _explain_absence(backend, probed)
    try:
        with start_worker(probed.specs[0], probed.python, TIMEOUT) as worker:
            outputs = worker.invoke([probe.PICTURE], TIMEOUT).outputs
    except WorkerFailed as failure:
        if probed.is_translated:
            return Check(backend, "failed", str(failure), f"run `sudo apt reinstall {XNNPACK_PACKAGE}`")
        return _explain_failure(backend, failure, on_cpu=record.on_cpu)
    if not probe.is_right(outputs):
        fix = "update its library or driver; until then, keep it out of `backends`"
        return Check(backend, "wrong_answers", "it ran the probe model, and got it wrong", fix)
    return _describe(backend, worker.placement)


def _explain_absence(backend: str, absent: Absent) -> Check:
    if absent.reason == NO_GPU:
        return Check(backend, "no_device", absent.reason)
    if absent.reason == NO_VULKAN_DRIVER:
        return Check(backend, "unavailable", absent.reason, _VULKAN_FIX)
    return Check(backend, "failed" if absent.notable else "unavailable", absent.reason)


def _explain_failure(backend: str, failure: WorkerFailed, *, on_cpu: bool) -> Check:
    if mismatch := numpy_mismatch(backend, "the runtime", failure):
        return mismatch
    if str(failure) == NO_ADAPTER:
        return _gpu_permission() or Check(backend, "unavailable", NO_ADAPTER, _VULKAN_FIX)
    if on_cpu:
        return Check(backend, "failed", str(failure), "reinstall the runtime that suits this board")
    fix = "check that its device is there, and that its library was built for this runtime"
    return Check(backend, "failed", str(failure), fix)


def _describe(backend: str, placement: Placement) -> Check:
    if placement.emulated:
        detail = f"{placement.device} is emulated in software, so `auto` passes it over"
        if backend != "gpu":
            return Check(backend, "software", detail)
        return _gpu_permission() or Check(backend, "software", detail, _VULKAN_FIX if gpu_nodes() else None)
    if placement.ops_claimed == 0:
        detail = "it loads, but claimed no op of the probe model"
        fix = "`edgesight bench --model M` tries it on your own model"
        return Check(backend, "claims_nothing", detail, fix)
    where = "" if placement.device == "cpu" else f" on {placement.device}"
    return Check(backend, "ok", f"{placement.runtime} gave the right answer{where}")


def _gpu_permission() -> Check | None:
    nodes = gpu_nodes()
    if not nodes or any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        return None
    fix = "run `sudo usermod -aG render,video $USER` and log in again"
    return Check("gpu", "no_permission", f"no permission to open {nodes[0]}", fix)
