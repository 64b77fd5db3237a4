"""From a model's settings to its candidates: which backends can take it on this board, and why not."""

from edgesight.backends.plugins import require_plugin
from edgesight.backends.record import Absent, Backend, ModelRequest
from edgesight.backends.registry import all_backends, fixed_backends
from edgesight.backends.tpus import TpuAllocator
from edgesight.boards import system
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import InputError
from edgesight.inference.candidate import Candidate
from edgesight.models.catalogue import SAM_SIDES, catalogue_files, is_promptable
from edgesight.models.decoders import sam
from edgesight.models.model import ModelVariants
from edgesight.models.reading import TWIN_FORMATS, open_variants, twin_path


def make_request(
    name: str, settings: ModelConfig, config: Config, tpus: TpuAllocator | None = None
) -> ModelRequest:
    """Fetch, build and read the model's files as needed. The daemon gives its own `tpus`."""
    if is_promptable(settings):
        if not {"auto", *_promptable_backends()} & set(settings.backends):
            raise InputError(f"{_runs_only_on(settings)}, not {', '.join(settings.backends)}")
        model = sam.describe(catalogue_files(settings)[0], SAM_SIDES[str(settings.name)])
        variants, threads = ModelVariants((model,)), system.spare_cores()
    else:
        variants, threads = open_variants(settings), system.default_threads()
        require_plugin(variants.primary, config)
    return ModelRequest(
        name=name,
        variants=variants,
        settings=settings,
        config=config,
        threads=settings.threads or threads,
        tpus=tpus or TpuAllocator(config),
        refine_only=tpus is not None and name not in config.first_stage_models,
    )


def backends_for(request: ModelRequest) -> list[Backend]:
    """The backends that take the model's format, or would take its twin."""
    own = request.variants.primary.format
    formats = TWIN_FORMATS if own in TWIN_FORMATS else {own}
    return [backend for backend in all_backends(request).values() if formats.intersection(backend.formats)]


def probe_backend(name: str, request: ModelRequest) -> Candidate | Absent:
    """A candidate for the backend of this name, or why there is none."""
    return probe(all_backends(request)[name], request)


def probe(backend: Backend, request: ModelRequest) -> Candidate | Absent:
    """A candidate for this backend, or why there is none."""
    if request.variants.primary.promptable and not backend.runs_promptable:
        return Absent(_runs_only_on(request.settings))
    if (model := request.variants.in_format(*backend.formats)) is None:
        return _wrong_format(backend, request)
    if isinstance(offer := backend.probe(model, request), Absent):
        return offer
    return Candidate(
        traits=backend,
        backend=backend.name,
        model=offer.model or model,
        specs=tuple(offer.specs),
        python=offer.python,
        fingerprint=offer.fingerprint,
        is_translated=offer.is_translated,
        takes_sizes=offer.takes_sizes,
        emulated=offer.emulated,
    )


def missing_cpu_twin(request: ModelRequest) -> str:
    """The message for a model that is here only in its Edge TPU form."""
    compiled = request.variants.primary
    twin = twin_path(compiled)
    return f"{compiled.path.name} runs only on an Edge TPU; without one, its CPU twin {twin} is needed"


def _wrong_format(backend: Backend, request: ModelRequest) -> Absent:
    model = request.variants.primary
    if model.format in TWIN_FORMATS and TWIN_FORMATS.intersection(backend.formats):
        return backend.without_twin(request) if backend.without_twin else Absent(missing_cpu_twin(request))
    takers = " or ".join(each.name for each in backends_for(request) if model.format in each.formats)
    return Absent(f"{model.path.name} is in the {model.format} format, which needs {takers}")


def _promptable_backends() -> list[str]:
    return [backend.name for backend in fixed_backends() if backend.runs_promptable]


def _runs_only_on(settings: ModelConfig) -> str:
    return f"{settings.name} runs only on {' or '.join(_promptable_backends())}"
