"""What `infer` is given, as sources of frames: files, all that is in a folder, and URLs."""

import logging
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edgesight.cameras.frame import Frame
from edgesight.cameras.sources.files import counting_order, is_picture, read_frames
from edgesight.cameras.sources.listing import scan
from edgesight.cli.annotations import is_annotated
from edgesight.errors import EdgesightError, InputError, Unavailable

log = logging.getLogger(__name__)

URL = re.compile(r"\w+://")


class Length(NamedTuple):
    """What a file's header tells of its frames. A count of 0 is unknown."""

    frames: int = 0
    fps: float | None = None


class Opened(NamedTuple):
    """An input that is being read."""

    frames: Generator[Frame, None, None]
    length: Length = Length()
    is_picture: bool = False
    is_live: bool = False


@dataclass(frozen=True)
class FileInput:
    """A picture or a video."""

    path: Path
    name: Path  # for its annotated copy: its path within the folder that was given
    length: Length

    @property
    def source(self) -> str:
        """The path as it is shown."""
        return str(self.path)

    @contextmanager
    def open(self) -> Iterator[Opened]:
        """Open the file. Its frames raise InputError if it can't be read."""
        yield Opened((frame for _, frame in read_frames(self.path)), self.length, is_picture(self.path))


def length_of(path: Path) -> Length:
    """The length of a picture or a video. A fault is left for whoever reads it to report."""
    if is_picture(path):
        return Length(1)
    from edgesight.cameras.decoder import video_stream
    from edgesight.cameras.sources.video import open_video, video_duration

    with suppress(InputError, OSError):
        if path.is_file():  # a pipe can be read only once
            with open_video(path) as container:
                stream = video_stream(container)
                frames, fps = stream.frames, float(stream.average_rate or 0)
            return Length(frames or round((video_duration(path) or 0) * fps), fps or None)
    return Length()


def files_of(path: Path, faults: list[EdgesightError]) -> list[FileInput]:
    """The file itself, or the pictures and videos in and under a folder, in the order of their paths."""
    with suppress(OSError):  # reading it will say what is wrong
        if path.is_dir():
            return [FileInput(path / name, name, length_of(path / name)) for name in _names_in(path, faults)]
    return [FileInput(path, Path(path.name), length_of(path))]


def _names_in(folder: Path, faults: list[EdgesightError]) -> list[Path]:
    try:
        listing = scan(folder, is_bounded=False)
    except Unavailable as error:
        faults.append(InputError(error))
        return []
    for fault in sorted(listing.faults):
        if fault.cause == "linked":
            log.warning("%s: a link to a folder isn't followed; name it too", folder / fault.path)
        elif fault.cause == "unsupported":
            log.warning("%s: %s", folder / fault.path, fault.detail)
        else:
            faults.append(InputError(f"{folder / fault.path}: {fault.detail}"))
    names = [Path(found.path) for found in listing.files.values()]
    names.sort(key=lambda name: ([counting_order(part) for part in name.parts], name))
    if not names:
        faults.append(InputError(f"{folder}: no pictures or videos in this folder"))
    # A folder of nothing but annotated copies was named for their sake.
    return [name for name in names if not is_annotated(folder / name)] or names
