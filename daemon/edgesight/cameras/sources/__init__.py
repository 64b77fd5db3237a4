"""The kinds of source, and their traits.

Each kind is a module here with a `captures(opening)`. It is imported on first use, to save memory.
"""

import importlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from edgesight.cameras.frame import Captures
from edgesight.cameras.network import parse_address
from edgesight.cameras.sources import files
from edgesight.cameras.sources.opening import Opening
from edgesight.cameras.sources.picamera import camera_number
from edgesight.config.schema import CameraConfig
from edgesight.errors import Unavailable


class Kind(NamedTuple):
    """A kind of source."""

    module: str
    check: Callable[[CameraConfig], object] | None = None  # see `check_source`
    is_device: bool = False  # plugged into the board: it is asked for a size, and can't be open twice
    is_network: bool = False
    sends_jpegs: bool = False  # which may be squeezed without a flag, or renewed only once a minute
    stands_alone: bool = False  # its pictures are no video: none is skipped, or compared with the last

    @property
    def is_live(self) -> bool:
        """Whether its frames come at their own pace, and can't wait."""
        return self.is_device or self.is_network


HTTP = Kind("http", parse_address, is_network=True, sends_jpegs=True)
PICTURES = Kind("files", files.check, stands_alone=True)
VIDEO = Kind("video", files.check)
WATCHED = Kind("watch", stands_alone=True)  # opened through a `WatchedFolder`, which outlasts failures
# By how `source` begins. The first that matches wins.
_LIVE = {
    r"libcamera:": Kind("picamera", camera_number, is_device=True),
    r"(?i)https?://": HTTP,
    r"\w+://": Kind("stream", parse_address, is_network=True),
    r"/dev/(?!shm/)": Kind("v4l2", is_device=True),
}


class Source:
    """The traits of a camera's source that depend on its other keys too."""

    def __init__(self, config: CameraConfig) -> None:
        self.kind = kind = WATCHED if config.watch else kind_of(config.source)
        self.is_finite = not (kind.is_live or config.loop or config.watch)
        # A lossless source waits for the model and for the sinks, for as long as they take.
        self.is_lossless = config.watch or not (kind.is_live or config.realtime)
        self.keeps_every_frame = self.is_lossless or kind.stands_alone
        # Without `doze`, a network camera still dozes to catch up.
        self.may_doze = config.doze or kind.is_network


def kind_of(source: str) -> Kind:
    """Tell the kind from the source's scheme or path."""
    for pattern, kind in _LIVE.items():
        if re.match(pattern, source):
            return kind
    return PICTURES if files.is_picture(Path(source)) or Path(source).is_dir() else VIDEO


def check_source(config: CameraConfig) -> None:
    """Raise InputError if the source can't work as written. Devices and the network are not touched."""
    if check := Source(config).kind.check:
        check(config)


def open_source(opening: Opening) -> Captures:
    """Return one connection's captures, or those of one pass through a file."""
    kind, path = kind_of(opening.config.source), Path(opening.config.source)
    if not (kind.is_live or path.exists()):
        raise Unavailable(f"{path}: no such file or folder")  # its disk may not be mounted yet
    captures: Captures = importlib.import_module(f"{__name__}.{kind.module}").captures(opening)
    return captures
