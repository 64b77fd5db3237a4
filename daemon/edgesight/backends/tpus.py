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
    """The Corals that one model asks for."""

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
    detectors = [each.model for each in requests if each.pinned is None and not each.spare_only]
    refiners = [each.model for each in requests if each.pinned is None and each.spare_only]
    turns = itertools.chain(detectors, refiners, itertools.cycle(detectors or refiners))
    return owners | dict(zip([coral for coral in corals if coral not in owners], turns, strict=False))


class TpuAllocator:
    """Shares the Corals out. The daemon has one for all its models, so they agree across reloads."""

    def __init__(self, config: Config) -> None:
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Take a new config. Each model must then let go of any Coral that is no longer its own."""
        self._config = config
        self._can_use: dict[str, bool] = {}

    def owners(
        self, asker: str, settings: ModelConfig, present: Sequence[Coral], usable: Sequence[Coral]
    ) -> dict[Coral, str]:
        """The model for each usable Coral. A command's model that the config doesn't use is on its own."""

        def request(name: str, settings: ModelConfig) -> DeviceRequest:
            pins = settings.edgetpu_devices
            return DeviceRequest(
                name, tuple(select(present, pins)) if pins else None, name not in first_stage
            )

        config, can_use = self._config, self._can_use
        first_stage, in_use = config.first_stage_models, config.models_in_use
        if asker not in in_use:
            return allocate(usable, [request(asker, settings)])
        can_use[asker] = True
        for name in in_use - can_use.keys():
            can_use.setdefault(name, _could_use_a_tpu(config.models[name]))
        return allocate(
            usable, [request(name, each) for name, each in config.models.items() if can_use.get(name)]
        )


def _could_use_a_tpu(settings: ModelConfig) -> bool:
    if not {"auto", "edgetpu"} & set(settings.backends):
        return False
    if settings.name:
        return bool(settings.edgetpu_path or CATALOGUE[settings.name].edgetpu)
    try:
        return open_variants(settings, download=False).in_format("edgetpu") is not None
    except EdgesightError:
        return False
