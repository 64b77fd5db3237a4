"""Picture files and folders of them, and the frames of any file."""

import logging
import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from edgesight import limits
from edgesight.cameras.frame import BrokenFrame, Capture, Captures, Frame, Picture
from edgesight.cameras.sources.opening import Opening
from edgesight.config.schema import USUAL_FPS, CameraConfig
from edgesight.errors import InputError
from edgesight.plumbing.files import read_limited

log = logging.getLogger(__name__)

PICTURE_SUFFIXES = {
    ".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".ppm", ".pgm", ".webp", ".tif", ".tiff",
}  # fmt: skip


def is_picture(path: Path) -> bool:
    """Whether the file is a picture, by its suffix alone."""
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
    """List a folder's pictures in the order that people number them: 2.jpg before 10.jpg."""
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


def picture_interval(config: CameraConfig) -> float:
    """The seconds between pictures. They have no rate of their own, so they come at `fps` or its default."""
    return 1 / (config.fps or USUAL_FPS)


def check(config: CameraConfig) -> None:
    """Raise InputError unless the source is a picture, a video or a folder with pictures."""
    if (path := Path(config.source)).is_dir():
        list_pictures(path)
    else:
        next(read_frames(path))


def captures(opening: Opening) -> Captures:
    """Yield a picture, or a folder's pictures."""
    path, interval = Path(opening.config.source), picture_interval(opening.config)
    if not path.is_dir():
        yield Capture(0.0, partial(read_picture, path))
        return
    for number, member in enumerate(list_pictures(path)):
        yield Capture(number * interval, partial(_read_member, member))


def _read_member(path: Path) -> Picture:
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
            yield from _video_frames(path)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _video_frames(path: Path) -> Iterator[tuple[Path, Frame]]:
    from edgesight.cameras.sources.video import video_pictures

    whole = broken = 0
    for index, (position, picture) in enumerate(video_pictures(path)):
        if picture:
            whole += 1
            yield path, Frame(picture, index, time.time(), position)
        else:
            broken += 1
    if not whole:
        raise InputError("not a picture or video, or no frame of it is whole")
    if broken:
        log.warning("%s: %d damaged frames were passed over", path, broken)
