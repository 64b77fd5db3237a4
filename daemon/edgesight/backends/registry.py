"""Every backend: the `BACKENDS` of each file here, and whatever a file's `discover(request)` finds."""

import functools
import importlib
import pkgutil
from types import ModuleType

from edgesight import backends
from edgesight.backends.record import Backend, ModelRequest


@functools.cache
def _modules() -> list[ModuleType]:
    names = sorted(each.name for each in pkgutil.iter_modules(backends.__path__))
    return [importlib.import_module(f"{backends.__name__}.{name}") for name in names]


def fixed_backends() -> list[Backend]:
    """The backends that exist whatever is installed."""
    return [backend for module in _modules() for backend in getattr(module, "BACKENDS", ())]


def all_backends(request: ModelRequest) -> dict[str, Backend]:
    """Every backend by name, in the order of their roles. A plugin replaces another of its name."""
    discoverers = (module.discover for module in _modules() if hasattr(module, "discover"))
    found = [*fixed_backends(), *(backend for discover in discoverers for backend in discover(request))]
    by_name = {backend.name: backend for backend in found}
    return dict(sorted(by_name.items(), key=lambda each: each[1].role.value))
