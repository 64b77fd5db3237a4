"""Picture files and folders of them, and the frames and positions of any file."""

import logging
import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from edgesight import limits
from edgesight.cameras.frame import BrokenFrame, Capture, Captures, Frame, Picture
from edgesight.errors import InputError
from edgesight.plumbing.files import read_limited

log = logging.getLogger(__name__)


_MAX_STEP_BACK = 0.5  # beyond this, two recordings have been joined


PICTURE_SUFFIXES = {
    ".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".ppm", ".pgm", ".webp", ".tif", ".tiff",
}  # fmt: skip


class FileTimeline:
    """Seconds into a file. They run on through each loop, and through a join where timestamps start again."""

    def __init__(self, step: float = 0.04) -> None:
        self._step = step
        self._position = -step
        self._offset: float | None = None

    def restart(self) -> None:
        """The file is about to be read from its start again."""
        self._offset = None

    def estimate(self, timestamp: float) -> float:
        """The position that `advance` would give, with nothing changed."""
        return self._position + self._step if self._offset is None else timestamp + self._offset

    def advance(self, timestamp: float | None) -> float:
        """The position of the next frame."""
        assert timestamp is not None, "files have their own clock"
        if self._offset is None or self.estimate(timestamp) < self._position - _MAX_STEP_BACK:
            self._offset = self._position + self._step - timestamp
        position = max(round(timestamp + self._offset, 6) + 0.0, self._position)
        self._step = position - self._position or self._step
        self._position = position
        return position


def is_picture(path: Path) -> bool:
    """By the file's suffix alone."""
    return path.suffix.lower() in PICTURE_SUFFIXES


def read_picture(path: Path) -> Picture:
    """Decode a picture file. Raises InputError with its path."""
    from edgesight.cameras.picture_formats import decode_still

    content = read_limited(path, limits.PICTURE_BYTES)
    try:
        return decode_still(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def list_pictures(folder: Path) -> list[Path]:
    """In the order that people number them: 2.jpg before 10.jpg."""
    try:
        paths = [p for p in folder.iterdir() if is_picture(p) and not p.name.startswith(".") and p.is_file()]
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    if not paths:
        raise InputError(f"{folder}: no pictures in this folder ({' '.join(sorted(PICTURE_SUFFIXES))})")
    return sorted(paths, key=lambda path: counting_order(path.name))


def counting_order(name: str) -> str:
    """A key that sorts the numbers in names by their value."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def picture_captures(path: Path, interval: float) -> Captures:
    """A picture, or a folder's pictures `interval` seconds apart."""
    if not path.is_dir():
        yield Capture(0.0, partial(read_picture, path))
        return
    for number, member in enumerate(list_pictures(path)):
        yield Capture(number * interval, partial(read_member, member))


def read_member(path: Path) -> Picture:
    """A folder's picture. A bad one is logged, and raises BrokenFrame."""
    try:
        return read_picture(path)
    except InputError as error:
        log.warning("%s; passed over", error)
        raise BrokenFrame("none of its pictures can be read") from None


def read_frames(path: Path) -> Iterator[tuple[Path, Frame]]:
    """Every frame of a picture, a video or a folder of pictures, with the file that it came from."""
    if path.is_dir():
        for member in list_pictures(path):
            yield from read_frames(member)
    elif is_picture(path):
        yield path, Frame(read_picture(path), 0, time.time(), 0.0)
    else:
        try:
            yield from ((path, frame) for frame in _video_frames(path))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _video_frames(path: Path) -> Iterator[Frame]:
    from edgesight.cameras.sources.video import video_captures

    timeline = FileTimeline()
    whole = broken = 0
    for index, (timestamp, load, *_) in enumerate(video_captures(path)):
        position = timeline.advance(timestamp)
        assert load, "nothing is skipped without `fps`"
        try:
            picture = load()
        except BrokenFrame:
            broken += 1
        else:
            whole += 1
            yield Frame(picture, index, time.time(), position)
    if not whole:
        raise InputError("not a picture or video, or no frame of it is whole")
    if broken:
        log.warning("%s: %d damaged frames were passed over", path, broken)
