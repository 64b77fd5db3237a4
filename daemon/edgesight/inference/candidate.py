"""One way to run one model on this board."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from edgesight.backends.record import Backend, Role
from edgesight.models.file import ModelFile
from edgesight.models.model import Model
from edgesight.values.geometry import Size
from edgesight.worker.runtimes import WorkerSpec


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A backend's `Offer`. Two that are equal run the same file in the same way on the same devices."""

    backend: str
    traits: Backend = field(compare=False)
    model: Model  # the twin that it runs
    specs: tuple[WorkerSpec, ...]
    python: Path | None = None
    fingerprint: str = ""
    is_translated: bool = False
    takes_sizes: bool = False
    emulated: bool = False
    rewrite: ModelFile | None = None  # a rewritten copy of the model, which it runs in its place
    resized: tuple[Model, ...] = ()  # the model at the smaller input sizes that it runs too

    @property
    def optimized(self) -> bool:
        return bool(self.rewrite or self.resized)

    @property
    def file(self) -> ModelFile | None:
        """What its workers load."""
        return self.rewrite or self.model.file

    def model_at(self, size: Size | None) -> Model:
        """The model with an input of that size, or else at its own."""
        return next((each for each in self.resized if each.pixels.size == size), self.model)

    def in_form(self, rewrite: ModelFile | None, resized: tuple[Model, ...] = ()) -> "Candidate":
        """The same backend on a rewritten copy of the model, or at more sizes, or both."""
        path, sizes = str((rewrite or self.model).path), [each.pixels.size for each in resized]
        specs = tuple(replace(spec, model=path, is_resized=bool(resized)) for spec in self.specs)
        fingerprint = f"{self.fingerprint} {rewrite.digest if rewrite else sizes}"
        return replace(self, specs=specs, fingerprint=fingerprint, rewrite=rewrite, resized=resized)

    @property
    def label(self) -> str:
        """Its name in logs and tables."""
        form = " (rewritten)" if self.rewrite else " (resized)" if self.resized else ""
        return self.backend + form

    @property
    def on_cpu(self) -> bool:
        return self.traits.on_cpu

    @property
    def is_accelerator(self) -> bool:
        return self.traits.role is Role.ACCELERATOR

    @property
    def is_plain(self) -> bool:
        """The user's own file on the CPU, which is what all others are measured against."""
        return self.on_cpu and not self.optimized
