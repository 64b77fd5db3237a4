"""What a backend says of itself: the formats that it takes, its probe and its traits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgesight.backends.tpus import TpuAllocator
    from edgesight.config.schema import Config, ModelConfig
    from edgesight.models.model import Model, ModelVariants
    from edgesight.worker.runtimes import WorkerSpec


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """A model that is to be run, with all the settings that bear on where."""

    name: str  # the model's key in the config
    variants: ModelVariants
    settings: ModelConfig
    config: Config
    threads: int
    tpus: TpuAllocator
    refine_only: bool = False  # it gets crops of all sizes, and a Coral only if the detectors leave one

    @property
    def auto(self) -> bool:
        return "auto" in self.settings.backends


@dataclass(frozen=True)
class Offer:
    """How a backend would run a model on this board."""

    specs: Sequence[WorkerSpec]  # a worker each, and frames are spread over them
    fingerprint: str = ""  # of the libraries and hardware behind it: a change voids its cached benchmark
    model: Model | None = None  # as its workers take it, if that differs from the model that was probed
    python: Path | None = None  # for its workers; None: the daemon's own
    is_translated: bool = False  # no runtime reads the file: edgesight translates it, so it is checked too
    takes_sizes: bool = False  # it can run a detector at several input sizes, at no cost for a change
    emulated: bool = False  # its device is software on the CPU, so `auto` passes it over untried


@dataclass(frozen=True)
class Absent:
    """Why a backend can't take a model here."""

    reason: str
    notable: bool = False  # the hardware is there but can't be used, so even `auto` should say why


class Role(Enum):
    """When `auto` considers a backend."""

    CPU = auto()  # always; the others' answers are checked against one of these
    FALLBACK = auto()  # on the CPU too, but only if no such backend works
    ACCELERATOR = auto()  # always, and it must agree with the CPU
    ON_REQUEST = auto()  # never: the config has to list it


@dataclass(frozen=True, kw_only=True)
class Backend:
    """One way to run models. `probe` is called every few seconds, so it reads only /sys, /dev and paths."""

    name: str  # as `backends` in the config has it
    formats: tuple[str, ...]  # values of `Model.format`; `probe` gets only a model in one of them
    probe: Callable[[Model, ModelRequest], Offer | Absent]
    role: Role = Role.ACCELERATOR
    # Why it is absent for a model that lacks a twin in its format, if there is more to say than that.
    without_twin: Callable[[ModelRequest], Absent] | None = None
    runs_promptable: bool = False
    is_native: bool = True  # False: its kernels are Python, too slow to check an accelerator or be optimised
    # Its devices come and go, and each serves one model. Someone plugged it in, so it is expected to work.
    is_dedicated: bool = False
    start_timeout: float = 0.0  # the least time that a worker gets to load a model, in seconds

    @property
    def on_cpu(self) -> bool:
        return self.role in (Role.CPU, Role.FALLBACK)
