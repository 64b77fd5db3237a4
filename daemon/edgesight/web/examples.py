"""The example pictures of one state that is taught on the page."""

import hashlib
import json
import re
import secrets
from pathlib import Path
from typing import NamedTuple

from edgesight import limits
from edgesight.cameras.frame import Picture
from edgesight.cameras.privacy import Masks, masks_on, pinned
from edgesight.config.taught import TaughtState
from edgesight.errors import InputError, Unavailable
from edgesight.files import read_limited, write_atomically
from edgesight.geometry import WHOLE, shrunk
from edgesight.pictures.stamps import Stamp, stamp_of, stamped
from edgesight.pipeline.snapshots import encode_jpeg

# Format 1: this file lists the examples. Each is a JPEG of the whole frame, so that the box can be moved.
INDEX, FORMAT = "examples.json", 1
FRAME_SIDE, QUALITY = 1920, 90
_FILE_NAME = re.compile(r"[0-9a-f]{12}\.jpg")


class Example(NamedTuple):
    """A picture in the folder, and the class that it shows."""

    file: str
    label: str


class Examples:
    """Callers that change them take turns. Each method raises InputError if the list is damaged."""

    def __init__(self, state: TaughtState, state_dir: Path, masks: Masks) -> None:
        """`masks` are those in force on the state's camera."""
        self.state, self.folder, self._masks = state, state.folder(state_dir), masks

    def all(self) -> list[Example]:
        """Oldest first."""
        if not (path := self.folder / INDEX).exists():
            return []
        try:
            index = json.loads(read_limited(path, limits.MIB))
            if index["format"] != FORMAT:
                raise InputError(f"{path}: its format is {index['format']}, and this release reads {FORMAT}")
            listed = [Example(each["file"], str(each["label"])) for each in index["examples"]]
            return [
                each
                for each in listed
                if _FILE_NAME.fullmatch(each.file) and (self.folder / each.file).exists()
            ]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path}: it is damaged") from None

    def in_use(self) -> list[Example]:
        """Those of the state's present classes. None, until two classes have some."""
        examples = [each for each in self.all() if each.label in self.state.classes]
        return examples if len({each.label for each in examples}) > 1 else []

    def model_path(self, examples: list[Example]) -> Path:
        """Its name tells what it was trained on, so an outdated model is known after a restart too."""
        inputs: list[object] = [self.state.box, examples]
        if self._masks.polygons:
            inputs.append(self._masks)
        digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
        return self.folder / f"model-{digest[:12]}.tflite"

    def add(self, label: str, picture: Picture) -> None:
        """Raises Unavailable if the disk refuses."""
        examples = self.all()
        if label not in self.state.classes:
            raise InputError(f'"{label}" is not one of {", ".join(self.state.classes)}')
        if len(examples) >= limits.PAGE_EXAMPLES:
            raise InputError(f"a state has at most {limits.PAGE_EXAMPLES} examples; remove some first")
        example = Example(f"{secrets.token_hex(6)}.jpg", label)
        picture = pinned(picture)
        jpeg = encode_jpeg(picture.rgb(shrunk((picture.width, picture.height), FRAME_SIDE)), quality=QUALITY)
        self._write(example.file, stamped(jpeg, Stamp(None, WHOLE, masks_on(picture))))
        try:
            self._write_index([*examples, example])
        except Unavailable:
            (self.folder / example.file).unlink()
            raise

    def remove(self, file: str) -> None:
        """The picture goes first, which works on a full disk too. The list is tidied by the next `add`."""
        if any(each.file == file for each in self.all()):
            (self.folder / file).unlink(missing_ok=True)

    def crop(self, file: str, longest_side: int, *, for_training: bool = False) -> bytes:
        """A JPEG of the state's box in one example, under the masks.

        An example with no stamp doesn't say how its camera was turned, so it is shown masked in every way.
        Training takes it to be turned as the camera is now, as the box does.
        """
        from edgesight.cameras.stills import decode_still

        if not _FILE_NAME.fullmatch(file):
            raise InputError("no such example")
        jpeg = read_limited(self.folder / file, limits.PICTURE_BYTES)
        assumed = Masks(orientation=self._masks.orientation if for_training else None)
        stamp = stamp_of(jpeg) or Stamp(None, WHOLE, assumed)
        try:
            picture, box = stamp.cover(decode_still(jpeg), [self._masks]), self.state.box
        except InputError as error:
            raise InputError(f"{self.folder / file}: {error}") from None
        return encode_jpeg(picture.rgb(shrunk(picture.size_of(box), longest_side), box), quality=95)

    def _write_index(self, examples: list[Example]) -> None:
        index = {"format": FORMAT, "examples": [each._asdict() for each in examples]}
        self._write(INDEX, json.dumps(index, indent=1).encode())

    def _write(self, name: str, content: bytes) -> None:
        try:
            with write_atomically(self.folder / name) as file:
                file.write(content)
        except OSError as error:
            raise Unavailable(f"the example can't be saved in {self.folder}: {error.strerror}") from None
