"""What the page needs of the daemon, which lies in a layer above it."""

from typing import IO, TYPE_CHECKING, Protocol

from edgesight.config.schema import Config
from edgesight.device.commands import Commands
from edgesight.device.state import DeviceState
from edgesight.inference.predictor import Predictor
from edgesight.pictures.archive import PictureArchive
from edgesight.values.stats import Stats

if TYPE_CHECKING:
    from edgesight.teaching.trainer import Trainer


class DaemonView(Protocol):
    """The daemon, as far as the page sees it. Any thread may call these."""

    @property
    def config(self) -> Config: ...

    @property
    def state(self) -> DeviceState: ...

    @property
    def commands(self) -> Commands: ...

    @property
    def trainer(self) -> "Trainer | None": ...

    @property
    def pictures(self) -> PictureArchive | None: ...

    @property
    def troubled_since(self) -> dict[str, float]: ...

    def labels_of(self, camera: str) -> list[str]:
        """The labels that a camera's model knows."""

    def back_up(self, output: IO[bytes]) -> None:
        """Write a backup that holds no secret. Raises EdgesightError, as does `restore`."""

    def restore(self, upload: IO[bytes]) -> None:
        """Take on a backup."""

    def stats(self) -> Stats:
        """The payload of the `stats` topic."""

    def is_stalled(self) -> bool:
        """Whether one of the daemon's own loops is stuck."""

    def is_enabled(self, camera: str) -> bool:
        """Whether the camera is in the config, is switched on, and isn't withheld."""

    def outliner(self) -> Predictor | None:
        """The model that outlines what is clicked, if there is one."""
