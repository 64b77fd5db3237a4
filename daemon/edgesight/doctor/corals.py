"""Every reason why a Coral may not work, told apart."""

import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from edgesight.backends.edgetpu import NO_CORAL, edgetpu_spec, why_no_twin
from edgesight.boards.builds import LIBEDGETPU_RELEASES, RUNTIMES
from edgesight.boards.coral import PCIE_STEPS, Coral, find_corals, owner_fault, select, setup_fault
from edgesight.config.schema import Config, EdgeTpuConfig, ModelConfig
from edgesight.doctor.checks import TIMEOUT, Check, numpy_mismatch, pip
from edgesight.doctor.system import installed_runtime
from edgesight.errors import EdgesightError, Unavailable
from edgesight.inference.pool import start_worker
from edgesight.models.catalogue import CATALOGUE, CORAL_DETECTOR
from edgesight.models.model import Model, ModelVariants
from edgesight.models.reading import open_variants
from edgesight.plumbing.isolation import WorkerFailed, call_isolated
from edgesight.worker.runtimes import edgetpu

NAME = "edgetpu"
THROTTLE_CELSIUS = 85
GASKET_PAGE_BYTES = 4096
_MISMATCH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS)  # a failed transfer aborts instead
_MISMATCH_MESSAGE = "Unsupported data type in custom op handler"
_FAULT_FIXES = {
    "usb": "plug it in again with its own cable, and try a powered hub: it most often lacks power",
    "pci": f"look for apex or gasket in `sudo dmesg`; {PCIE_STEPS} has the boot options that boards need",
}


def check_corals(config: Config, probe: Model) -> Iterator[Check]:
    """Check libedgetpu, each Coral, and whether the config's models can use one."""
    settings = config.edgetpu
    yield from _check_pycoral(settings.python)
    if not (corals := find_corals()):
        yield Check(NAME, "no_device", NO_CORAL)
        return
    runtime = _find_runtime(settings)
    if isinstance(runtime, Check):
        yield runtime
    chosen, variants = select(corals, settings.devices), _local_variants(config.models)
    yield from _check_libusb(chosen)
    for coral in corals:
        if coral not in chosen:
            yield Check(NAME, "not_chosen", f"{coral} is left out by edgetpu.devices")
            continue
        if fault := owner_fault(coral) or setup_fault(coral):
            yield Check(NAME, *fault)
        elif isinstance(runtime, str):
            yield _try_coral(coral, settings, runtime, _compiled_model(variants) or probe)
        yield from _check_conditions(coral)
    for name, pair in variants.items():
        if pair.in_format(NAME) is None and {"auto", NAME} & set(config.models[name].backends):
            yield Check(NAME, "no_twin", f"{name} can't use a Coral", why_no_twin(config.models[name], pair))


def _check_pycoral(python: Path | None) -> Iterator[Check]:
    try:
        kind = call_isolated(f"{edgetpu.__name__}:pycoral_kind", timeout=TIMEOUT, python=python)
    except Unavailable:
        return  # if there is a Coral, the search for its runtime says what is wrong with this Python
    if kind == "unrelated":
        detail = "the `pycoral` that is installed is PyPI's, which has nothing to do with the Coral"
        fix = f"{pip('uninstall', 'pycoral', python=python)}; edgesight needs no pycoral"
        yield Check(NAME, "wrong_pycoral", detail, fix)


def _find_runtime(settings: EdgeTpuConfig) -> str | Check:
    """The runtime that will drive libedgetpu, or what is wrong with either."""
    library = settings.library or edgetpu.LIBRARY
    try:
        target = f"{edgetpu.__name__}:describe"
        return str(call_isolated(target, library, timeout=TIMEOUT, python=settings.python))
    except Unavailable as error:
        cause = str(error)
    if cause.startswith(edgetpu.NO_LIBRARY):
        return Check(NAME, "no_library", cause, _install_library(installed_runtime() or ""))
    fix = "edgetpu.python must name a Python with numpy and tflite-runtime" if settings.python else None
    mismatch = numpy_mismatch(NAME, "the runtime", Unavailable(cause), settings.python)
    return mismatch or Check(NAME, "no_runtime", cause, fix)


def _try_coral(coral: Coral, settings: EdgeTpuConfig, runtime: str, model: Model) -> Check:
    """Run a model on a Coral. A mismatched library crashes with any model, even the probe."""
    blank = np.zeros(model.input.shape, model.input.dtype)
    try:
        spec = edgetpu_spec(coral, model.path, settings)
        with start_worker(spec, settings.python, TIMEOUT, file=model.file) as worker:
            worker.invoke([blank], TIMEOUT)
    except WorkerFailed as failure:
        return _explain(failure, coral, runtime, settings.python)
    if model.needs_edgetpu:
        return Check(NAME, "ok", f"{coral} ran {model.path.name} on {runtime}")
    detail = f"{coral} opens, and libedgetpu matches {runtime}; no compiled model is here to run on it"
    return Check(NAME, "ok", detail, f"for a full test, run `edgesight models fetch {CORAL_DETECTOR}` first")


def _explain(failure: WorkerFailed, coral: Coral, runtime: str, python: Path | None) -> Check:
    if mismatch := numpy_mismatch(NAME, runtime, failure, python):
        return mismatch
    if failure.killed_by in _MISMATCH_SIGNALS or _MISMATCH_MESSAGE in str(failure):
        detail = f"libedgetpu doesn't match {runtime}: it crashed when the two met on {coral}"
        return Check(NAME, "library_mismatch", detail, _install_library(runtime))
    return Check(NAME, "failed", f"{coral}: {failure}", _FAULT_FIXES[coral.bus])


def _install_library(runtime: str) -> str:
    """How to install the libedgetpu for `runtime`, which begins with a package's name."""
    known = next((each for each in RUNTIMES if runtime.startswith(each.name)), None)
    if known is None or "pycoral" in runtime:
        return f"install the libedgetpu1-std for this runtime's TensorFlow release from {LIBEDGETPU_RELEASES}"
    by_hand = f"install libedgetpu1-std {known.libedgetpu} from {LIBEDGETPU_RELEASES}"
    if not known.libedgetpu_release:
        return f"{by_hand} (untried)"
    return f"{by_hand}; unless edgesight came as a .deb, `sudo scripts/install --libedgetpu` does that"


def _check_conditions(coral: Coral) -> Iterator[Check]:
    if coral.is_on_usb2:
        detail = f"{coral} is connected at USB 2 speed ({coral.link_mbps} Mbit/s), so the CPU may be faster"
        yield Check(NAME, "usb2", detail, "use a USB 3 port (blue) and a USB 3 cable")
    if coral.bus == "pci" and (page := os.sysconf("SC_PAGE_SIZE")) != GASKET_PAGE_BYTES:
        detail = f"this kernel has {page // 1024} KiB pages, and the driver of {coral} is written for 4 KiB"
        fix = "on a Pi 5, add kernel=kernel8.img to /boot/firmware/config.txt, and reboot"
        yield Check(NAME, "page_size", detail, fix)
    if (celsius := coral.temperature()) and celsius >= THROTTLE_CELSIUS:
        detail = f"{coral} is at {celsius:.0f} °C, and slows down from {THROTTLE_CELSIUS} °C"
        yield Check(NAME, "hot", detail, "fit a heat sink or a fan, or lower edgetpu.clock")


def _check_libusb(corals: list[Coral]) -> Iterator[Check]:
    """Check that libusb sees each USB Coral. Call it before any is opened, which gives it a new node."""
    if not (on_usb := [coral for coral in corals if coral.bus == "usb"]):
        return
    try:
        nodes = call_isolated("edgesight.boards.coral:visible_nodes", timeout=TIMEOUT)
        problems = [f"that can't see {coral}" for coral in on_usb if str(coral.node) not in nodes]
    except Unavailable as error:
        problems = [str(error)]
    fix = "install libusb-1.0-0; in a container, pass /dev/bus/usb through to it"
    for problem in problems:
        yield Check(NAME, "no_libusb", f"libedgetpu needs libusb, but {problem}", fix)


def _local_variants(models: dict[str, ModelConfig]) -> dict[str, ModelVariants]:
    """The models whose files are here and sound. `check` reports on the others."""
    found = {}
    for name, settings in models.items():
        with suppress(EdgesightError):
            found[name] = open_variants(settings, download=False)
    return found


def _compiled_model(configured: dict[str, ModelVariants]) -> Model | None:
    """A model compiled for a Coral: the config's own, or else any that has been downloaded."""
    listed = {name: ModelConfig(name=name) for name, entry in CATALOGUE.items() if entry.edgetpu}
    pairs = [*configured.values(), *_local_variants(listed).values()]
    return next(filter(None, (pair.in_format(NAME) for pair in pairs)), None)
