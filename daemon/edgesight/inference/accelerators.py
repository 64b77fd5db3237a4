"""The offers of the edgetpu and gpu backends. They only read /sys and /dev, so they may be asked often."""

import os
from pathlib import Path

from edgesight.backends.libedgetpu import LIBRARY
from edgesight.backends.session import Launch
from edgesight.boards import gpu
from edgesight.boards.coral import Coral, find_corals, select
from edgesight.boards.coral_faults import setup_fault
from edgesight.config.schema import EdgeTpuConfig, ModelConfig
from edgesight.inference.candidate import Absent, Candidate, Need, Offer, file_fingerprint
from edgesight.inference.staging import staged
from edgesight.inference.tpu_shares import TpuAllocator, share_out
from edgesight.models.catalogue import CATALOGUE, CORAL_DETECTOR
from edgesight.models.model import Twins
from edgesight.models.twins import twin_path

NO_CORAL = "no Coral is connected"
NO_GPU = "this machine has no GPU"
NO_VULKAN_DRIVER = "no Vulkan driver is installed"
_LOADER_CACHE = Path("/etc/ld.so.cache")  # it changes whenever a library is installed


def offer_edgetpu(need: Need) -> Offer:
    if not (present := find_corals()):
        return Absent("edgetpu", NO_CORAL)
    if (model := need.twins.edgetpu) is None:
        return Absent("edgetpu", why_no_twin(need.settings, need.twins), notable=not need.spare_tpu)
    corals = _share(need, present)
    if isinstance(corals, Absent):
        return corals
    settings = need.config.edgetpu
    return Candidate(
        backend="edgetpu",
        model=model,
        launches=tuple(edgetpu_launch(coral, model.path, settings) for coral in corals),
        python=settings.python,
        fingerprint=" ".join(
            [*_library_fingerprints(settings), *(f"{c.port}@{c.link_mbps}" for c in corals)]
        ),
    )


def edgetpu_launch(coral: Coral, model: Path, settings: EdgeTpuConfig) -> Launch:
    options = {"port": coral.port} | ({"clock": settings.clock} if settings.clock else {})
    return Launch("edgetpu", str(model), library=str(settings.library or LIBRARY), options=options)


def offer_gpu(need: Need) -> Offer:
    nodes, named_drivers = gpu.gpu_nodes(), gpu.named_vulkan_drivers()
    if not (nodes or named_drivers):
        return Absent("gpu", NO_GPU)
    if not (drivers := named_drivers or gpu.installed_vulkan_drivers()):
        return Absent("gpu", NO_VULKAN_DRIVER)
    if (model := need.twins.cpu) is None:
        return Absent("gpu", f"it needs the CPU twin, {twin_path(need.twins.either)}")
    launch = Launch("gpu", str(model.path), need.threads, options={"precision": need.config.gpu.precision})
    fingerprint = " ".join([*map(str, nodes), *map(file_fingerprint, drivers)])
    return staged(Candidate(backend="gpu", model=model, launches=(launch,), fingerprint=fingerprint), need)


def _share(need: Need, present: list[Coral]) -> list[Coral] | Absent:
    """The Corals that are this model's, or why it has none."""
    allowed = select(present, need.config.edgetpu.devices)
    mine = [coral for coral in select(present, need.settings.edgetpu_devices) if coral in allowed]
    if not mine:
        reason = f"the config allows it none of the Corals here: {', '.join(map(str, present))}"
        return Absent("edgetpu", reason, notable=True)
    faults = {coral: setup_fault(coral) for coral in allowed}
    if all(faults[coral] for coral in mine):
        return Absent("edgetpu", str(faults[mine[0]]), notable=True)
    wishes = (need.tpus or TpuAllocator(need.config)).wishes(need.name, need.settings, present)
    owners = share_out([coral for coral in allowed if not faults[coral]], wishes)
    if share := [coral for coral in mine if owners.get(coral) == need.name]:
        return share
    taken = ", ".join(f"{coral.name} runs {owners[coral]}" for coral in mine if coral in owners)
    return Absent("edgetpu", f"no Coral is spare: {taken}", notable=not need.spare_tpu)


def why_no_twin(settings: ModelConfig, twins: Twins) -> str:
    name = settings.name
    if name is None:
        twin = twin_path(twins.either)
        return f"a Coral needs the model compiled for it: put that at {twin}, or set edgetpu_path"
    if CATALOGUE[name].edgetpu:
        return f"the Edge TPU twin of {name} is not here yet; `edgesight models fetch {name}` gets it"
    return f'{name} has no Edge TPU twin; to use the Coral, choose a model with one, like "{CORAL_DETECTOR}"'


def _library_fingerprints(settings: EdgeTpuConfig) -> list[str]:
    if settings.library:
        return [file_fingerprint(settings.library)]
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return [file_fingerprint(path) for path in (_LOADER_CACHE, *(Path(f, LIBRARY) for f in folders))]
