"""A vision sensor for small boards. `load` and `edgesight.graph` are public; all else is private."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgesight.api import load

__all__ = ["__version__", "load"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Workers import this package too, and must not pay for OpenCV.
    if name == "load":
        from edgesight.api import load

        return load
    if name == "graph":
        return importlib.import_module("edgesight.graph")
    raise AttributeError(f"module 'edgesight' has no attribute {name!r}")
