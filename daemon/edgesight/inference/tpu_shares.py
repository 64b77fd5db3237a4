"""Which model gets which Coral. None is shared: alternating models would reload its cache for each frame."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from edgesight.boards.coral import Coral, select
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import EdgesightError
from edgesight.inference.candidate import Need
from edgesight.models.catalogue import CATALOGUE
from edgesight.models.twins import open_twins


@dataclass(frozen=True)
class Wish:
    model: str
    pinned: tuple[Coral, ...] | None = None  # None: any will do
    spare_only: bool = False


def share_out(corals: Sequence[Coral], wishes: Sequence[Wish]) -> dict[Coral, str]:
    """Pins come first, then one each with refine-only models last, then the rest go round the detectors."""
    owners: dict[Coral, str] = {}
    for wish in wishes:
        for coral in wish.pinned or ():
            if coral in corals:
                owners.setdefault(coral, wish.model)
    detectors = [wish.model for wish in wishes if wish.pinned is None and not wish.spare_only]
    refiners = [wish.model for wish in wishes if wish.pinned is None and wish.spare_only]
    turns = itertools.chain(detectors, refiners, itertools.cycle(detectors or refiners))
    return owners | dict(zip([coral for coral in corals if coral not in owners], turns, strict=False))


def wishes(need: Need, present: Sequence[Coral]) -> list[Wish]:
    """Every model of a config arrives at the same list, so they agree on their shares with no referee."""

    def wish(name: str, settings: ModelConfig, spare_only: bool) -> Wish:
        pins = settings.edgetpu_devices
        return Wish(name, tuple(select(present, pins)) if pins else None, spare_only)

    config, in_use = need.config, _in_use(need.config)
    if need.name not in in_use:
        return [wish(need.name, need.settings, need.spare_tpu)]
    detectors = {camera.model for camera in config.cameras.values()}
    return [
        wish(name, settings, spare_only=name not in detectors and not settings.serve)
        for name, settings in config.models.items()
        if name == need.name or (name in in_use and _could_use_a_tpu(settings))
    ]


def _in_use(config: Config) -> set[str]:
    cameras = config.cameras.values()
    return {
        *(camera.model for camera in cameras),
        *(refine.model for camera in cameras for refine in camera.refine.values()),
        *(name for name, settings in config.models.items() if settings.serve),
    }


@functools.lru_cache(maxsize=64)
def _could_use_a_tpu(settings: ModelConfig) -> bool:
    if not {"auto", "edgetpu"} & set(settings.backends):
        return False
    if settings.name:
        return bool(settings.edgetpu_path or CATALOGUE[settings.name].edgetpu)
    try:
        return open_twins(settings, download=False).edgetpu is not None
    except EdgesightError:
        return False
