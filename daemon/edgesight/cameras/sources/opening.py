"""What every kind of source is given when it is opened."""

from pathlib import Path
from typing import NamedTuple

from edgesight.cameras.doze import Dozer
from edgesight.cameras.frame import Pause, SlotOf
from edgesight.cameras.network import Address, parse_address
from edgesight.config.schema import CameraConfig
from edgesight.values.geometry import Size


class Opening(NamedTuple):
    """One connection to a camera, or one pass through a file."""

    config: CameraConfig
    pause: Pause
    slot_of: SlotOf | None = None  # None: every frame is wanted
    dozer: Dozer | None = None
    refusals: int = 0  # failed logins so far
    state_dir: Path | None = None  # where certificates are remembered

    @property
    def address(self) -> Address:
        """A network camera's address, with the reading of its password to try next."""
        return parse_address(self.config).after_refusals(self.refusals)

    @property
    def size(self) -> Size | None:
        """The size to ask a local camera for. It gives the nearest that it has."""
        width, height = self.config.width, self.config.height
        if width:
            return width, height or width * 3 // 8 * 2
        return (height * 2 // 3 * 2, height) if height else None
