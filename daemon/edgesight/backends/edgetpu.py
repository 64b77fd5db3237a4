"""Corals. A model has a worker for each that `tpus.py` gives it."""

import os
from pathlib import Path

from edgesight.backends.record import Absent, Backend, ModelRequest, Offer
from edgesight.boards.coral import Coral, find_corals, select, setup_fault
from edgesight.config.schema import EdgeTpuConfig, ModelConfig
from edgesight.models.catalogue import CATALOGUE, CORAL_DETECTOR
from edgesight.models.model import Model, ModelVariants
from edgesight.models.reading import twin_path
from edgesight.plumbing.files import file_fingerprint
from edgesight.worker.runtimes import WorkerSpec, edgetpu
from edgesight.worker.runtimes.edgetpu import LIBRARY

NO_CORAL = "no Coral is connected"
START_TIMEOUT = 10.0  # libedgetpu sleeps 1 s before it opens a USB Coral, and takes 2 to 3 s
_LOADER_CACHE = Path("/etc/ld.so.cache")  # it changes whenever a library is installed


def _probe(model: Model, request: ModelRequest) -> Offer | Absent:
    if not (present := find_corals()):
        return Absent(NO_CORAL)
    if isinstance(corals := _share(request, present), Absent):
        return corals
    settings, links = request.config.edgetpu, (f"{coral.port}@{coral.link_mbps}" for coral in corals)
    specs = [edgetpu_spec(coral, model.path, settings) for coral in corals]
    return Offer(specs, " ".join([*_library_fingerprints(settings), *links]), python=settings.python)


def _without_twin(request: ModelRequest) -> Absent:
    if not find_corals():
        return Absent(NO_CORAL)
    return Absent(why_no_twin(request.settings, request.variants), notable=not request.refine_only)


def edgetpu_spec(coral: Coral, model: Path, settings: EdgeTpuConfig) -> WorkerSpec:
    """The worker for one Coral."""
    options = {"port": coral.port} | ({"clock": settings.clock} if settings.clock else {})
    return WorkerSpec(edgetpu.__name__, str(model), library=str(settings.library or LIBRARY), options=options)


def _share(request: ModelRequest, present: list[Coral]) -> list[Coral] | Absent:
    """The Corals that are this model's, or why it has none."""
    allowed = select(present, request.config.edgetpu.devices)
    mine = [coral for coral in select(present, request.settings.edgetpu_devices) if coral in allowed]
    if not mine:
        reason = f"the config allows it none of the Corals here: {', '.join(map(str, present))}"
        return Absent(reason, notable=True)
    faults = {coral: setup_fault(coral) for coral in allowed}
    if all(faults[coral] for coral in mine):
        return Absent(str(faults[mine[0]]), notable=True)
    usable = [coral for coral in allowed if not faults[coral]]
    owners = request.tpus.owners(request.name, request.settings, present, usable)
    if share := [coral for coral in mine if owners.get(coral) == request.name]:
        return share
    taken = ", ".join(f"{coral.name} runs {owners[coral]}" for coral in mine if coral in owners)
    return Absent(f"no Coral is spare: {taken}", notable=not request.refine_only)


def why_no_twin(settings: ModelConfig, variants: ModelVariants) -> str:
    """The message for a model that has no Edge TPU form, with the fix."""
    name = settings.name
    if name is None:
        twin = twin_path(variants.primary)
        return f"a Coral needs the model compiled for it: put that at {twin}, or set edgetpu_path"
    if CATALOGUE[name].edgetpu:
        return f"the Edge TPU twin of {name} is not here yet; `edgesight models fetch {name}` gets it"
    return f'{name} has no Edge TPU twin; to use the Coral, choose a model with one, like "{CORAL_DETECTOR}"'


def _library_fingerprints(settings: EdgeTpuConfig) -> list[str]:
    if settings.library:
        return [file_fingerprint(settings.library)]
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return [file_fingerprint(path) for path in (_LOADER_CACHE, *(Path(f, LIBRARY) for f in folders))]


BACKENDS = (
    Backend(
        name="edgetpu",
        formats=("edgetpu",),
        probe=_probe,
        without_twin=_without_twin,
        is_dedicated=True,
        start_timeout=START_TIMEOUT,
    ),
)
