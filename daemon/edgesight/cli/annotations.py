"""What `--annotate DIR` writes."""

from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

from edgesight.cameras.files import is_picture
from edgesight.cameras.frame import Frame
from edgesight.errors import EdgesightError, InputError
from edgesight.results import Finding
from edgesight.vision.drawing import encode_jpeg

QUALITY = 92


class Annotations:
    """A JPEG for each frame, named after its source. It never overwrites a source, or one of its own."""

    def __init__(self, folder: Path, sources: Sequence[Path]) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: can't make the folder: {error.strerror}") from None
        self._folder = folder
        homes = {(source if source.is_dir() else source.parent).resolve() for source in sources}
        self._suffix = "-annotated" if folder.resolve() in homes else ""
        self._names = {source.stem for source in sources} if self._suffix else set()

    def save(self, source: Path, frame: Frame, findings: Sequence[Finding]) -> None:
        stem = source.stem if is_picture(source) else f"{source.stem}-{frame.index:06d}"
        stem += self._suffix
        names = chain([stem], (f"{stem}-{number}" for number in count(2)))
        name = next(name for name in names if name not in self._names)
        self._names.add(name)
        path = self._folder / f"{name}.jpg"
        try:
            path.write_bytes(encode_jpeg(frame.picture.rgb(), findings, quality=QUALITY))
        except OSError as error:
            raise EdgesightError(f"{path}: {error.strerror}") from None
