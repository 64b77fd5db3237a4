"""libedgetpu, reached through Google's pycoral where that is installed, and directly where it is not."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from edgesight.backends.interpreter import describe_runtime, load_runtime
from edgesight.backends.plugin import load_plugin
from edgesight.errors import Unavailable

LIBRARY = "libedgetpu.so.1"
NO_LIBRARY = "libedgetpu is not installed, or can't be loaded"
_BUSES = ("pci", "usb")  # by libedgetpu's number for each


class _Device(ctypes.Structure):
    _fields_ = (("bus", ctypes.c_int), ("path", ctypes.c_char_p))


class Direct:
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
        return load_plugin(self._name, options, self.runtime)


class Pycoral:
    """It comes with a tflite_runtime that matches it, so that one is used."""

    def __init__(self, pycoral: ModuleType) -> None:
        self.runtime = importlib.import_module("tflite_runtime.interpreter")
        self._pycoral = pycoral

    def devices(self) -> list[tuple[str, str]]:
        return [(device["type"], device["path"]) for device in self._pycoral.list_edge_tpus()]

    def delegate(self, options: Mapping[str, str]) -> Any:
        try:
            return self._pycoral.load_edgetpu_delegate(dict(options))
        except ValueError:
            raise Unavailable("pycoral returned no delegate") from None


def reach(library: str) -> Direct | Pycoral:
    _load_library(library)  # first, so that pycoral gets this one and not the system's
    if pycoral_kind() == "real":
        try:
            return Pycoral(importlib.import_module("pycoral.utils.edgetpu"))
        except (ImportError, OSError) as error:
            raise Unavailable(f"pycoral is installed, but can't be imported: {error}") from None
    return Direct(library)


def describe(library: str) -> str:
    """The runtime that a worker would pair with the library. It opens no device."""
    driver = reach(library)
    return describe_runtime(driver.runtime) + (" with pycoral" if isinstance(driver, Pycoral) else "")


def _load_library(library: str) -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(library)
    except OSError as error:
        raise Unavailable(f"{NO_LIBRARY}: {error}") from None
    if not hasattr(loaded, "edgetpu_list_devices"):
        raise Unavailable(f"{NO_LIBRARY}: {library} is some other library")
    return loaded


def pycoral_kind() -> str | None:
    """Google's is "real". PyPI's package of that name is "unrelated", and is never imported."""
    package = importlib.util.find_spec("pycoral")
    if package is None:
        return None
    folders = package.submodule_search_locations or ()
    return "real" if any(Path(folder, "utils/edgetpu.py").exists() for folder in folders) else "unrelated"
