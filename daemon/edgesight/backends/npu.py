"""The npu backend: LiteRT's compiled model, on the libraries of whichever vendor is installed.

LiteRT's wheel has a compiler plugin and a dispatch library for one vendor, and both need that vendor's own
libraries. The plugin turns a model into a file in which the NPU's ops are precompiled. We keep that file, so
the compiler runs only once.
"""

from __future__ import annotations

import ctypes
import hashlib
import importlib
import importlib.util
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgesight.backends.record import Absent, Backend, ModelRequest, Offer
from edgesight.errors import Unavailable
from edgesight.plumbing.files import (
    cache_folder,
    file_fingerprint,
    record_checksum,
    verified_checksum,
    write_atomically,
)
from edgesight.worker.runtimes import Session, WorkerSpec

if TYPE_CHECKING:
    from edgesight.models.model import Model
    from edgesight.worker.runtimes.compiled import Device

DEV, SYS = Path("/dev"), Path("/sys")
START_TIMEOUT = 300.0  # a vendor's compiler can take minutes on a small board
DISPATCH_OP = b"DISPATCH_OP"  # in a compiled file, each stands for a run of ops that the NPU took


@dataclass(frozen=True)
class Vendor:
    """A maker of NPUs whose dispatch library LiteRT's wheel may hold."""

    folder: str  # under the wheel's `vendors`
    device: str
    libraries: tuple[str, ...]  # its own, in the order that they load
    package: str  # a Python package that holds them; it is never imported here
    subfolder: str | None  # where in that package; None if LiteRT asks the package itself
    advice: str
    nodes: str  # a pattern under /dev
    driver: str | None = None  # for nodes of the `accel` class, which all makers share
    emulator: str | None = None  # the device that stands in when there is no node


INTEL = Vendor(
    folder="intel_openvino",
    device="Intel NPU",
    libraries=("libopenvino.so.2650", "libopenvino_tensorflow_lite_frontend.so.2650"),
    package="openvino",
    subfolder="libs",
    advice="run `pip install --no-deps openvino==2026.5.0` in edgesight's environment",
    nodes="accel/accel*",
    driver="intel_vpu",
    emulator="OpenVINO's CPU device",
)
QUALCOMM = Vendor(
    folder="qualcomm",
    device="Qualcomm NPU",
    libraries=("libQnnSystem.so", "libQnnHtp.so"),
    package="ai_edge_litert_sdk_qualcomm",
    subfolder=None,
    advice="install ai-edge-litert-sdk-qualcomm, or put Qualcomm's QNN libraries on LD_LIBRARY_PATH",
    nodes="fastrpc-cdsp*",
)
VENDORS = {vendor.folder: vendor for vendor in (INTEL, QUALCOMM)}


def probe(model: Model, request: ModelRequest) -> Offer | Absent:
    """The NPU of the vendor that this wheel of LiteRT serves, or else that vendor's emulator."""
    litert = _package_folder("ai_edge_litert")
    dispatch = next(litert.glob("vendors/*/dispatch/*.so"), None) if litert else None
    if dispatch is None or (vendor := VENDORS.get(dispatch.parents[1].name)) is None:
        return Absent("it needs ai-edge-litert, on x86_64 for an Intel NPU or on aarch64 for a Qualcomm one")
    nodes = _nodes(vendor)
    if not (nodes or vendor.emulator):
        return Absent(f"no {vendor.device} is present")
    package = _package_folder(vendor.package)
    if (libraries := _libraries(vendor, package)) is None:
        reason = f"the {vendor.device} needs {' and '.join(vendor.libraries)}: {vendor.advice}"
        return Absent(reason, notable=bool(nodes))
    if nodes and not any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        return Absent(f"this user can't open {nodes[0]}: add it to that file's group", notable=True)

    # A compiled file suits only the libraries and the kind of device that it was made for.
    files = map(file_fingerprint, [str(dispatch), *(libraries or [f"{package}/__init__.py"])])
    fingerprint = " ".join([*files, *map(_hardware_id, nodes)])
    name = f"{model.digest[:32]}-{hashlib.sha256(fingerprint.encode()).hexdigest()[:16]}.tflite"
    options = {
        "vendor": vendor.folder,
        "libraries": os.pathsep.join(libraries),
        "compiled": str(cache_folder() / "npu" / name),
        "emulator": "" if nodes else str(vendor.emulator),
    }
    spec = WorkerSpec(__name__, str(model.path), request.threads, options=options)
    return Offer([spec], fingerprint=fingerprint, emulated=not nodes)


def _package_folder(name: str) -> Path | None:
    found = importlib.util.find_spec(name)
    return Path(found.origin).parent if found and found.origin else None


def _libraries(vendor: Vendor, package: Path | None) -> list[str] | None:
    """The vendor's libraries that a worker must load itself, or None if one is missing."""
    from edgesight.boards.system import find_library  # not at the top: a worker needs none of that module

    if package and vendor.subfolder is None:
        return []
    packaged = [f"{package}/{vendor.subfolder}/{name}" for name in vendor.libraries]
    if package and all(map(os.path.isfile, packaged)):
        return packaged
    found = [find_library(name) for name in vendor.libraries]
    return list(map(str, found)) if all(found) else None


def _nodes(vendor: Vendor) -> list[Path]:
    nodes = sorted(DEV.glob(vendor.nodes))
    if vendor.driver is None:
        return nodes
    return [node for node in nodes if (_in_sysfs(node) / "driver").resolve().name == vendor.driver]


def _in_sysfs(node: Path) -> Path:
    return SYS / "class/accel" / node.name / "device"


def _hardware_id(node: Path) -> str:
    pci_id = _in_sysfs(node) / "device"
    return pci_id.read_text().strip() if pci_id.exists() else node.name


def prepare(spec: WorkerSpec) -> None:
    """Load LiteRT and the vendor's libraries. By itself, LiteRT looks for those in few places."""
    from edgesight.worker.runtimes.compiled import import_litert

    import_litert()
    for library in filter(None, spec.options["libraries"].split(os.pathsep)):
        try:
            ctypes.CDLL(library)
        except OSError as error:
            raise Unavailable(f"the NPU's library can't be loaded: {error}") from None


def open_session(spec: WorkerSpec) -> Session:
    """Load the compiled file, which is made first if the cache lacks a sound one."""
    from edgesight.worker.runtimes.compiled import CompiledSession, Device, custom_codes

    compiled, emulator = Path(spec.options["compiled"]), spec.options["emulator"]
    if not verified_checksum(compiled):
        _compile(spec, compiled)
    npu = Device(_options(spec), _environment(), name="NPU")
    if emulator:
        _select_cpu_device(npu)
    session = CompiledSession([npu.compile(str(compiled))])
    ops = len(custom_codes(spec.model))
    left_over = sum(code != DISPATCH_OP for code in custom_codes(str(compiled)))
    session.placement = replace(
        session.placement,
        ops_claimed=ops - left_over,
        ops_total=ops,
        device=emulator or VENDORS[spec.options["vendor"]].device,
        emulated=bool(emulator),
    )
    return session


def _compile(spec: WorkerSpec, target: Path) -> None:
    """LiteRT's own cache is the only way to get at the file. Ours is also checked against damage."""
    from edgesight.worker.runtimes.compiled import capture_native_log, import_litert

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            with capture_native_log("NPU") as log:
                create = import_litert().CompiledModel.from_file
                create(spec.model, environment=_environment(scratch), options=_options(spec)).close()
            # When the plugin fails or takes no op, LiteRT goes on with the CPU alone, and writes no file.
            if (made := next(Path(scratch).rglob("*.tflite"), None)) is None:
                raise Unavailable(_why_not_compiled(log.text, spec.options["emulator"]))
            with write_atomically(target) as file:
                file.write(made.read_bytes())
        record_checksum(target)
    except OSError as error:
        raise Unavailable(f"the compiled model can't be kept in {target.parent}: {error.strerror}") from None


def _why_not_compiled(log: str, emulator: str) -> str:
    if emulator and "Compiling partition 1" in log:  # LiteRT's Python API sets only the first part's device
        return f"an op that the NPU lacks cuts this model in parts, and {emulator} takes only one"
    if cause := re.search(r"^ERROR: (?:\[.*?\] )?(\w.*(?:\n(?![A-Z]+: ).+)*)", log, re.MULTILINE):
        return f"the NPU's compiler failed: {cause[1].splitlines()[-1]}"
    return "the NPU's compiler takes none of this model's ops"


def _environment(cache: str = "") -> Any:
    from edgesight.worker.runtimes.compiled import import_litert, quietly

    with quietly():  # a path with nothing under it keeps LiteRT from loading its GPU library
        return import_litert().Environment.create(runtime_path=os.devnull, compiler_cache_dir=cache)


def _options(spec: WorkerSpec) -> Any:
    """The CPU takes the ops that the NPU lacks, such as an SSD's last one."""
    litert = importlib.import_module("ai_edge_litert.options")
    kinds = litert.HardwareAccelerator
    options = litert.Options(kinds.NPU | kinds.CPU, cpu_options=litert.CpuOptions(num_threads=spec.threads))
    if spec.options["emulator"]:
        options.intel_openvino_options.graph_backend = litert.IntelOpenVinoGraphBackend.CPU
        options.intel_openvino_options.configs_map["INFERENCE_NUM_THREADS"] = str(spec.threads)
    return options


def _select_cpu_device(npu: Device) -> None:
    """Run a tiny graph on OpenVINO's CPU device.

    Intel's dispatch library asks the NPU's driver for each buffer until a graph has run on another device.
    This one can run before that, as its tensors are flat and so can be in our own memory.
    """
    import numpy as np

    from edgesight import graph as g
    from edgesight.worker.runtimes.compiled import quietly

    buffers = importlib.import_module("ai_edge_litert.tensor_buffer").TensorBuffer
    value = g.placeholder("value", (1,))
    primer = npu.compile(g.Graph(value, value + 1).to_bytes())
    with quietly():
        given, made = (buffers.create_from_host_memory(np.zeros(1, np.float32)) for _ in range(2))
    primer.run([given], [made])


BACKENDS = (Backend(name="npu", formats=("tflite",), probe=probe, start_timeout=START_TIMEOUT),)
