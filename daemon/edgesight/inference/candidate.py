"""A way to run a model, and the faster forms of one: rewritten for the CPU, or staged on the GPU."""

import importlib.util
import json
import logging
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from edgesight import __version__, limits
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import EdgesightError
from edgesight.files import cache_folder, checksum_path, read_limited, record_checksum, verified_checksum
from edgesight.geometry import Size
from edgesight.inference.sizes import read_resized, sizes_to_make
from edgesight.inference.tpus import TpuAllocator
from edgesight.isolation import CancelScope, call_isolated
from edgesight.models.file import ModelFile, inherited_path
from edgesight.models.model import RAW, Model, ModelVariants, PixelFormat
from edgesight.tensors import TensorSpec
from edgesight.worker.backends import WorkerSpec

log = logging.getLogger(__name__)


PYTHON_RUNTIME_BACKENDS = ("xnnpack", "builtin")
NATIVE_CPU_BACKENDS = (*PYTHON_RUNTIME_BACKENDS, "capi")
CPU_BACKENDS = (*NATIVE_CPU_BACKENDS, "numpy")


REWRITE_SECONDS = 300.0
WRITER_PACKAGE = "ai_edge_litert"  # 32-bit systems lack it
REWRITER = "edgesight.graph.rewrites:rewrite"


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


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One way to run a model. Two that are equal run the same file in the same way on the same devices."""

    backend: str
    model: Model  # the twin that it runs
    specs: tuple[WorkerSpec, ...]  # a worker each, and frames are spread over them
    python: Path | None = None  # for its workers; None: the daemon's own
    fingerprint: str = ""  # of the libraries and hardware behind it: a change voids its cached benchmark
    rewrite: ModelFile | None = None  # a rewritten copy of the model, which it runs in its place
    resized: tuple[Model, ...] = ()  # the model at the smaller input sizes that the copy holds too

    @property
    def optimized(self) -> bool:
        return self.rewrite is not None

    @property
    def file(self) -> ModelFile | None:
        """What its workers load."""
        return self.rewrite or self.model.file

    def model_at(self, size: Size | None) -> Model:
        """The model with an input of that size, or else at its own."""
        return next((each for each in self.resized if each.pixels.size == size), self.model)

    def with_rewrite(self, rewrite: ModelFile, resized: tuple[Model, ...] = ()) -> "Candidate":
        """The same backend on a rewritten copy."""
        specs = tuple(replace(spec, model=str(rewrite.path), is_resized=bool(resized)) for spec in self.specs)
        fingerprint = f"{self.fingerprint} {rewrite.digest}"
        return replace(self, specs=specs, fingerprint=fingerprint, rewrite=rewrite, resized=resized)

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
    def is_translated(self) -> bool:
        """No runtime reads its model: edgesight itself translates that for the system's XNNPACK."""
        return self.specs[0].kind == "libxnnpack"

    @property
    def is_plain(self) -> bool:
        """The user's own file on the CPU, which is what all others are measured against."""
        return self.on_cpu and not self.optimized


@dataclass(frozen=True)
class Absent:
    """Why a backend can't take a model here."""

    backend: str
    reason: str
    notable: bool = False  # the hardware is there but can't be used, so even `auto` should say why


ProbeResult = Candidate | Absent


def label_of(backend: str, optimized: bool) -> str:
    """A candidate's name in logs and tables."""
    return f"{backend} (rewritten)" if optimized else backend


def rewritten_path(model: Model, sizes: Sequence[Size] = ()) -> Path:
    """An empty file here records that no rewrite applies."""
    kind = f"{zlib.crc32(repr(sizes).encode()):08x}" if sizes else "own"
    return cache_folder() / "rewrites" / f"{model.digest[:32]}-{__version__}-{kind}.tflite"


def rewritten_candidate(original: Candidate, request: ModelRequest, scope: CancelScope) -> Candidate | None:
    """The same backend on a rewritten copy, made if need be. None if no rewrite applies."""
    takes_sizes = original.specs[0].kind == "xnnpack" and request.name in request.config.first_stage_models
    sizes = sizes_to_make(original.model) if takes_sizes else []
    path = rewritten_path(original.model, sizes)
    try:
        if not verified_checksum(path):
            if not (original.file and importlib.util.find_spec(WRITER_PACKAGE)):
                return None
            if checksum_path(path).exists():
                log.warning("%s is damaged, so it is made again", path)
            _rewrite(original.file, path, sizes, scope)
        content = read_limited(path, limits.MODEL_BYTES)
    except (OSError, EdgesightError) as error:
        log.info("%s stays as it is, as it can't be rewritten: %s", original.model.path.name, error)
        return None
    if not content:
        return None
    resized = read_resized(original.model, content) if sizes else ()
    return original.with_rewrite(ModelFile(path, content), resized)


def _rewrite(original: ModelFile, target: Path, sizes: Sequence[Size], scope: CancelScope) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    for other in target.parent.glob(f"{target.name.partition('-')[0]}-*"):
        if other.name.startswith(target.name) or f"-{__version__}-" not in other.name:  # damaged or outdated
            other.unlink(missing_ok=True)
    with original.open() as source:
        arguments = REWRITER, inherited_path(source), target, "", sizes
        if not call_isolated(*arguments, timeout=REWRITE_SECONDS, scope=scope, descriptors=[source.fileno()]):
            target.touch()
    record_checksum(target)


def staged(candidate: Candidate, request: ModelRequest) -> Candidate:
    """A GPU candidate with its preprocessing, and perhaps part of its decoding, moved to the GPU too."""
    model, (spec,) = candidate.model, candidate.specs
    # Other devices send a served model its own tensors.
    if request.settings.serve or model.promptable or len(model.input.shape) != 4:
        return candidate
    options = spec.options | {"pixels": json.dumps(asdict(model.pixels))}
    width, height = model.pixels.size
    chain = replace(
        model,
        input=TensorSpec("frame", (1, height, width, 3), "uint8"),
        pixels=PixelFormat(model.pixels.size, 3, False, *RAW, model.pixels.resize),
        takes_frames=not request.refine_only,  # crops differ in size, and each size would be compiled
    )
    scores, *others = model.outputs
    if (
        not others
        and (scores.scale or scores.dtype == "float32")
        and (condensed := model.family.condense(chain))
    ):
        keywords = {"shape": model.outputs[0].shape, "decoder": model.decoder, "transposed": model.transposed}
        options, chain = options | {"condense": json.dumps(keywords)}, condensed
    return replace(candidate, model=chain, specs=(replace(spec, kind="gpu_stages", options=options),))
