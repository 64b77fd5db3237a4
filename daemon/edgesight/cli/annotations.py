"""The pictures and videos that `--annotate` writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from edgesight.cameras.frame import Picture
from edgesight.cameras.sources.files import is_picture
from edgesight.drawing import Canvas
from edgesight.errors import EdgesightError, InputError
from edgesight.values.results import Finding

if TYPE_CHECKING:
    from edgesight.cli.video_file import VideoFile

QUALITY = 92
MARK = "annotated by edgesight"  # each file's comment
_MARK_WITHIN = 64  # bytes of a JPEG's start


def is_annotated(path: Path) -> bool:
    """Whether `--annotate` wrote this file. Its folder and name can't tell: originals may share both."""
    with suppress(OSError, InputError):
        if is_picture(path):
            with path.open("rb") as file:
                return MARK.encode() in file.read(_MARK_WITHIN)
        if path.suffix == ".mp4":
            from edgesight.cameras.sources.video import open_video

            with open_video(path) as container:
                return container.metadata.get("comment") == MARK
    return False


class Annotations:
    """A folder of files named after their sources. It never overwrites a source, or one of its own."""

    def __init__(self, folder: Path, sources: Sequence[Path]) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: can't make the folder: {error.strerror}") from None
        self._folder = folder
        self._homes = _identities({source if source.is_dir() else source.parent for source in sources})
        self._taken = _identities(sources)

    def save(self, name: Path, picture: Picture, findings: Sequence[Finding]) -> Path:
        """Write a JPEG with the findings drawn on it. `name` is a path within the folder."""
        canvas = Canvas(picture.rgb())
        canvas.findings(findings)
        path = self._claim(name, ".jpg")
        try:
            Image.fromarray(canvas.rgb()).save(path, quality=QUALITY, comment=MARK)
        except OSError as error:
            raise EdgesightError(f"{path}: {error.strerror or error}") from None
        return path

    def open_video(self, name: Path, fps: float | None) -> VideoFile:
        """An MP4 for the caller to fill and close."""
        from edgesight.cli.video_file import VideoFile

        return VideoFile(self._claim(name, ".mp4"), fps, comment=MARK)

    def _claim(self, name: Path, suffix: str) -> Path:
        folder = self._folder / name.parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stem = f"{name.stem}-annotated" if _identities([folder]) & self._homes else name.stem
            stems = chain([stem], (f"{stem}-{number}" for number in count(2)))
            paths = (folder / f"{each}{suffix}" for each in stems)
            path = next(path for path in paths if not _identities([path]) & self._taken)
            path.touch()
        except OSError as error:
            raise EdgesightError(f"{error.filename}: {error.strerror}") from None
        self._taken |= _identities([path])
        return path


def _identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """The inodes of the paths that exist. Unlike names, these see through links and letter case."""
    found = set()
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            found.add((status.st_dev, status.st_ino))
    return found
