"""Which model gets which Coral. None is shared: alternating models would reload its cache for each frame."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from edgesight.boards.coral import Coral, select
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import EdgesightError
from edgesight.models.catalogue import CATALOGUE
from edgesight.models.reading import open_variants


@dataclass(frozen=True)
class DeviceRequest:
    model: str
    pinned: tuple[Coral, ...] | None = None  # None: any will do
    spare_only: bool = False


def allocate(corals: Sequence[Coral], requests: Sequence[DeviceRequest]) -> dict[Coral, str]:
    """Pins come first, then one each with refine-only models last, then the rest go round the detectors."""
    owners: dict[Coral, str] = {}
    for request in requests:
        for coral in request.pinned or ():
            if coral in corals:
                owners.setdefault(coral, request.model)
    detectors = [request.model for request in requests if request.pinned is None and not request.spare_only]
    refiners = [request.model for request in requests if request.pinned is None and request.spare_only]
    turns = itertools.chain(detectors, refiners, itertools.cycle(detectors or refiners))
    return owners | dict(zip([coral for coral in corals if coral not in owners], turns, strict=False))


class TpuAllocator:
    """All of a daemon's models ask the same one, so they agree even if a reload came between their starts."""

    def __init__(self, config: Config) -> None:
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Each model must then let go of what is no longer its own."""
        self._config = config
        self._can_use: dict[str, bool] = {}

    def requests(self, asker: str, settings: ModelConfig, present: Sequence[Coral]) -> list[DeviceRequest]:
        """Those of the models in use. A command's model that the config doesn't use is on its own."""

        def request(name: str, settings: ModelConfig, spare_only: bool = False) -> DeviceRequest:
            pins = settings.edgetpu_devices
            return DeviceRequest(name, tuple(select(present, pins)) if pins else None, spare_only)

        config, can_use = self._config, self._can_use
        in_use = _in_use(config)
        if asker not in in_use:
            return [request(asker, settings)]
        can_use[asker] = True
        for name in in_use - can_use.keys():
            can_use.setdefault(name, _could_use_a_tpu(config.models[name]))
        detectors = {camera.model for camera in config.cameras.values()}
        return [
            request(name, each, spare_only=name not in detectors and not each.serve)
            for name, each in config.models.items()
            if can_use.get(name)
        ]


def _in_use(config: Config) -> set[str]:
    cameras = config.cameras.values()
    return {
        *(camera.model for camera in cameras),
        *(refine.model for camera in cameras for refine in camera.refine.values()),
        *(name for name, settings in config.models.items() if settings.serve),
    }


def _could_use_a_tpu(settings: ModelConfig) -> bool:
    if not {"auto", "edgetpu"} & set(settings.backends):
        return False
    if settings.name:
        return bool(settings.edgetpu_path or CATALOGUE[settings.name].edgetpu)
    try:
        return open_variants(settings, download=False).edgetpu is not None
    except EdgesightError:
        return False
