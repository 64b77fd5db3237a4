"""What a backend is asked for, and what it answers: a way to run the model, or why there is none."""

from dataclasses import dataclass
from pathlib import Path

from edgesight.backends.session import Launch
from edgesight.config.schema import Config, ModelConfig
from edgesight.inference.tpu_shares import TpuAllocator
from edgesight.models.model import Model, Twins

PYTHON_RUNTIME_BACKENDS = ("xnnpack", "builtin")
NATIVE_CPU_BACKENDS = (*PYTHON_RUNTIME_BACKENDS, "capi")
CPU_BACKENDS = (*NATIVE_CPU_BACKENDS, "numpy")


@dataclass(frozen=True, kw_only=True)
class Need:
    name: str  # the model's key in the config
    twins: Twins
    settings: ModelConfig
    config: Config
    threads: int
    tpus: TpuAllocator | None = None  # the daemon's; a command has none
    spare_tpu: bool = False  # a refine-only model: it gets a TPU only if the detectors leave one

    @property
    def auto(self) -> bool:
        return "auto" in self.settings.backends


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """Two equal candidates run the same file in the same way on the same devices."""

    backend: str
    model: Model  # the twin that it runs
    launches: tuple[Launch, ...]  # a worker each, and frames are spread over them
    python: Path | None = None  # for its workers; None: the daemon's own
    fingerprint: str = ""  # of the libraries and hardware behind it: a change voids a cached verdict
    optimized: bool = False  # it runs a rewritten copy of the model

    @property
    def label(self) -> str:
        return label_of(self.backend, self.optimized)

    @property
    def on_cpu(self) -> bool:
        return self.backend in CPU_BACKENDS

    @property
    def is_accelerator(self) -> bool:
        return not self.on_cpu and self.backend != "remote"

    @property
    def is_plain(self) -> bool:
        """The user's own file on the CPU, which is what all others are measured against."""
        return self.on_cpu and not self.optimized


@dataclass(frozen=True)
class Absent:
    backend: str
    reason: str
    notable: bool = False  # the hardware is there but can't be used, so even `auto` should say why


Offer = Candidate | Absent


def label_of(backend: str, optimized: bool) -> str:
    return f"{backend} (rewritten)" if optimized else backend


def file_fingerprint(path: Path | str) -> str:
    try:
        status = Path(path).stat()
    except OSError:
        return str(path)
    return f"{path}:{status.st_size}:{status.st_mtime_ns}"
