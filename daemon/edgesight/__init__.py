"""A vision sensor for small boards. Only `load`, `replay`, `watch` and `edgesight.graph` are public."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgesight.api import load, replay, watch

__all__ = ["__version__", "load", "replay", "watch"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # Workers import this package too, and must not pay for OpenCV.
    if name in ("load", "replay", "watch"):
        return getattr(importlib.import_module("edgesight.api"), name)
    if name == "graph":
        return importlib.import_module("edgesight.graph")
    raise AttributeError(f"module 'edgesight' has no attribute {name!r}")
