"""One Coral Edge TPU. The option `port` says which, and `clock` how fast it runs."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import socket
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from edgesight.boards.coral import (
    Coral,
    claim_coral,
    find_corals,
    held_by_edgesight,
    lock_for_opening,
    owner_fault,
    setup_fault,
)
from edgesight.errors import Unavailable
from edgesight.values.tensors import Array
from edgesight.worker.runtimes import Session, WorkerSpec
from edgesight.worker.runtimes.interpreter import (
    InterpreterSession,
    describe_runtime,
    load_plugin,
    load_runtime,
)

LIBRARY = "libedgetpu.so.1"
NO_LIBRARY = "libedgetpu is not installed, or can't be loaded"
_BUSES = ("pci", "usb")  # by libedgetpu's number for each


class EdgeTpuSession:
    """An interpreter on a Coral, and the claim on that Coral."""

    def __init__(self, session: InterpreterSession, claim: socket.socket) -> None:
        self.placement = session.placement
        self._session = session
        self._claim = claim

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self._session.invoke(inputs)

    def close(self) -> None:
        self._session.close()
        self._claim.close()


def open_session(spec: WorkerSpec) -> Session:
    """Claim the Coral, open it, and load the model on it."""
    driver = open_driver(spec.library or LIBRARY)
    _note_for_crash(
        f"a crash now suggests that libedgetpu was not built for {describe_runtime(driver.runtime)}"
    )
    with lock_for_opening():
        coral = _find(spec.options["port"])
        claim = _claim(coral)
        options = {"device": _listed_name(coral, driver.devices())}
        if clock := spec.options.get("clock"):
            options["Performance"] = clock.capitalize()
        try:
            delegate = driver.delegate(options)
        except Unavailable:
            raise Unavailable(f"libedgetpu lists {coral}, but failed to open it") from None
    session = InterpreterSession(spec, [delegate], str(coral), driver.runtime)
    _note_for_crash(f"running on {coral}")
    return EdgeTpuSession(session, claim)


def _find(port: str) -> Coral:
    for coral in find_corals():
        if coral.port == port:
            return coral
    raise Unavailable(f"the Coral at {port} is gone")


def _claim(coral: Coral) -> socket.socket:
    if fault := owner_fault(coral) or setup_fault(coral):
        raise Unavailable(str(fault))
    if claim := claim_coral(coral):
        return claim
    raise Unavailable(str(held_by_edgesight(coral)))


def _listed_name(coral: Coral, devices: list[tuple[str, str]]) -> str:
    """libedgetpu's name for a Coral. It lists those with no firmware first, so its numbers change."""
    paths = [path for bus, path in devices if bus == coral.bus]
    if coral.path in paths:
        return f"{coral.bus}:{paths.index(coral.path)}"
    if len(paths) == len(find_corals([coral.bus])) == 1:  # however it spells the path, there is no other
        return f"{coral.bus}:0"
    raise Unavailable(f"the kernel shows {coral}, but libedgetpu doesn't list it")


def _note_for_crash(text: str) -> None:
    """Print a line that explains a crash: if a worker dies, the user is shown its last line."""
    print(text, file=sys.stderr, flush=True)


class _Device(ctypes.Structure):
    _fields_ = (("bus", ctypes.c_int), ("path", ctypes.c_char_p))


class DirectDriver:
    """libedgetpu as a plain delegate of the installed runtime."""

    def __init__(self, library: str) -> None:
        self.runtime = load_runtime()
        self._name = library
        self._library = _load_library(library)

    def devices(self) -> list[tuple[str, str]]:
        """The bus and path of each, in the order that gives them their numbers."""
        count = ctypes.c_size_t()
        self._library.edgetpu_list_devices.restype = ctypes.POINTER(_Device)
        listed = self._library.edgetpu_list_devices(ctypes.byref(count))
        devices = [(_BUSES[device.bus], device.path.decode()) for device in listed[: count.value]]
        self._library.edgetpu_free_devices(listed)
        return devices

    def delegate(self, options: Mapping[str, str]) -> Any:
        """Open one Coral."""
        return load_plugin(self._name, options, self.runtime.load_delegate)


class PycoralDriver:
    """libedgetpu through pycoral, and the matching tflite_runtime that comes with it."""

    def __init__(self, pycoral: ModuleType) -> None:
        self.runtime = importlib.import_module("tflite_runtime.interpreter")
        self._pycoral = pycoral

    def devices(self) -> list[tuple[str, str]]:
        """The type and path of each Coral."""
        return [(device["type"], device["path"]) for device in self._pycoral.list_edge_tpus()]

    def delegate(self, options: Mapping[str, str]) -> Any:
        """Open one Coral."""
        try:
            return self._pycoral.load_edgetpu_delegate(dict(options))
        except ValueError:
            raise Unavailable("pycoral returned no delegate") from None


def open_driver(library: str) -> DirectDriver | PycoralDriver:
    """Open libedgetpu through Google's pycoral if that is installed, and otherwise directly."""
    _load_library(library)  # first, so that pycoral gets this one and not the system's
    if pycoral_kind() == "real":
        try:
            return PycoralDriver(importlib.import_module("pycoral.utils.edgetpu"))
        except (ImportError, OSError) as error:
            raise Unavailable(f"pycoral is installed, but can't be imported: {error}") from None
    return DirectDriver(library)


def describe(library: str) -> str:
    """The runtime that a worker would pair with the library. No device is opened."""
    driver = open_driver(library)
    return describe_runtime(driver.runtime) + (" with pycoral" if isinstance(driver, PycoralDriver) else "")


def _load_library(library: str) -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(library)
    except OSError as error:
        raise Unavailable(f"{NO_LIBRARY}: {error}") from None
    if not hasattr(loaded, "edgetpu_list_devices"):
        raise Unavailable(f"{NO_LIBRARY}: {library} is some other library")
    return loaded


def pycoral_kind() -> str | None:
    """Which pycoral is installed: "real" for Google's, or "unrelated" for PyPI's, which is never used."""
    package = importlib.util.find_spec("pycoral")
    if package is None:
        return None
    folders = package.submodule_search_locations or ()
    return "real" if any(Path(folder, "utils/edgetpu.py").exists() for folder in folders) else "unrelated"
