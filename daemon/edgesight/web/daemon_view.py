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

    def stats(self) -> Stats: ...

    def is_stalled(self) -> bool: ...

    def outliner(self) -> Predictor | None: ...

    def line_totals(self, camera: str) -> dict[str, dict[str, int]]: ...

    def check(self, config: Config, errors: ConfigErrors) -> Config: ...

    def apply_edits(self) -> None: ...
