"""The runtimes that a worker can load. Each is a module with `open_session(spec) -> Session`.

A module may also have `prepare(spec)`, which imports its libraries first, and a session may have `close()`.
They raise `InputError` when the model is at fault, and `Unavailable` when anything else is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from edgesight.values.tensors import Array

# Modules that the daemon names without importing them.
CAPI, COMPILED, GPU_STAGES, LIBXNNPACK, NUMPY = (
    f"{__name__}.{name}" for name in ("capi", "compiled", "gpu_stages", "libxnnpack", "numpy")
)


@dataclass(frozen=True)
class WorkerSpec:
    """All that a worker needs to load a model. Sent as JSON over a private pipe."""

    module: str  # the one that has `open_session`
    model: str
    threads: int = 1
    library: str | None = None
    options: dict[str, str] = field(default_factory=dict, repr=False)
    is_resized: bool = False  # the model was rewritten to take several sizes of input


@dataclass(frozen=True)
class Placement:
    """Where a loaded model runs."""

    runtime: str  # such as "ai-edge-litert 2.4.1"
    ops_claimed: int  # by the chosen device itself, not by a CPU fallback behind it
    ops_total: int
    device: str = "cpu"
    emulated: bool = False  # the device is software on the CPU


class Session(Protocol):
    """A model that is loaded in one runtime."""

    placement: Placement

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """Run on tensors in the model's own order and types. The outputs are valid until the next call."""
