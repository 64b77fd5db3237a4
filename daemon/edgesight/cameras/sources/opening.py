"""What every kind of source is given when it is opened."""

from collections.abc import Iterable, Iterator
from itertools import chain, starmap
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from edgesight.cameras.frame import Capture, Pause, SlotOf
from edgesight.cameras.network import Address, parse_address
from edgesight.config.schema import CameraConfig
from edgesight.values.geometry import Size

if TYPE_CHECKING:
    from edgesight.cameras.decoder import Received, VideoDecoder


class PacketStage:
    """Lies between a video's packets and its decoder. This plain one decodes each as it comes."""

    is_ending = False  # set by another thread: decode what has come, and end the connection

    def captures(self, decoder: "VideoDecoder", packets: Iterable["Received"]) -> Iterator[Capture]:
        """Turn one connection's packets into captures."""
        return chain.from_iterable(starmap(decoder.captures, packets))


PLAIN_STAGE = PacketStage()


class Opening(NamedTuple):
    """One connection to a camera, or one pass through a file."""

    config: CameraConfig
    pause: Pause
    slot_of: SlotOf | None = None  # None: every frame is wanted
    stage: PacketStage = PLAIN_STAGE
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
