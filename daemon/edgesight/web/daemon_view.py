"""What the page needs of the daemon, which lies in a layer above it."""

from typing import Protocol

from edgesight.config.document import ConfigErrors
from edgesight.config.schema import Config
from edgesight.inference.predictor import Predictor
from edgesight.pictures.archive import PictureArchive
from edgesight.stats import Stats


class DaemonView(Protocol):
    """The daemon, as far as the page sees it. Any thread may call these."""

    @property
    def config(self) -> Config: ...

    @property
    def pictures(self) -> PictureArchive | None: ...

    def stats(self) -> Stats:
        """The payload of the `stats` topic."""

    def is_stalled(self) -> bool:
        """One of the daemon's own loops is stuck."""

    def is_enabled(self, camera: str) -> bool:
        """The camera is in the config, and switched on."""

    def outliner(self) -> Predictor | None:
        """The model that outlines what is clicked, if there is one."""

    def line_totals(self, camera: str) -> dict[str, dict[str, int]]:
        """Each line's crossings since its last reset, by direction."""

    def check(self, config: Config, errors: ConfigErrors) -> Config:
        """Check the files that an edited config names."""

    def apply_edits(self) -> None:
        """Take on the saved edits, and wait for that. Raises EdgesightError."""
