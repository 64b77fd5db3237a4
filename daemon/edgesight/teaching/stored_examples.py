"""The example pictures of one state that is taught on the page."""

import hashlib
import json
import re
import secrets
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgesight import limits
from edgesight.cameras.frame import Picture, RgbPicture, pixels_under
from edgesight.cameras.privacy import MaskedPicture, Masks, Orientation, masks_on, pinned
from edgesight.cameras.shapes import box_of, renamed_classes, taught_orientation
from edgesight.config.schema import Config
from edgesight.config.taught import FOLDER, INDEX, MODEL_FILES
from edgesight.drawing import encode_jpeg
from edgesight.errors import InputError, Unavailable
from edgesight.pictures.stamps import Stamp, stamp_of, stamped
from edgesight.plumbing.files import read_limited, write_atomically
from edgesight.values.geometry import WHOLE, iou, shrunk

# Format 1: INDEX lists the examples. Each is a JPEG of the whole frame, so that the box can be moved.
FORMAT = 1
FRAME_SIDE, QUALITY = 1920, 90
_FILE_NAME = re.compile(r"[0-9a-f]{12}\.jpg")


class Example(NamedTuple):
    """A picture in the folder, and the class that it shows."""

    file: str
    label: str


class Examples:
    """The examples of one taught state. Each method raises InputError if their list is damaged or missing."""

    changing = threading.Lock()  # for whoever changes any

    def __init__(self, config: Config, camera: str, name: str) -> None:
        if (state := config.taught_states.get((camera, name))) is None:
            raise InputError(f"{name} is not a state that is taught on this page")
        self.classes = state.classes or ()
        self.folder = config.device.state_dir / FOLDER / str(state.examples)
        keys = config.cameras[camera]
        # Whichever way the camera is turned by now, the model learns and sees as it did at first.
        self._masks, self._orientation = Masks.of(keys), taught_orientation(state, keys)
        self._box = self._present_box = state.box
        if self._orientation != Orientation.of(keys):
            self._box = box_of(state, Orientation.of(keys)).turned(self._orientation).box

    def all(self) -> list[Example]:
        """Every example, oldest first, under the present names of their classes."""
        classes, listed = self._read_index()
        renamed = renamed_classes(classes, self.classes)
        return [Example(file, renamed.get(label, label)) for file, label in listed]

    def in_use(self) -> list[Example]:
        """The examples of the state's present classes. Empty until two classes have some."""
        examples = [each for each in self.all() if each.label in self.classes]
        return examples if len({each.label for each in examples}) > 1 else []

    def model_path(self, examples: list[Example]) -> Path:
        """The file of a model of these examples. Its name hashes them, so an outdated one can be told."""
        inputs: list[object] = [self._box, examples]
        if self._masks.polygons:
            inputs.append(self._masks)
        digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
        return self.folder / f"model-{digest[:12]}.tflite"

    def record_classes(self) -> None:
        """Store the state's present classes, so that a later rename can be told by comparing with them."""
        with self.changing:
            if (self.folder / INDEX).exists() and self._read_index()[0] != self.classes:
                self._write_index(self.classes, self.all())

    def add(self, label: str, picture: Picture) -> None:
        """Store a frame as an example. Raises Unavailable if the disk refuses."""
        classes, examples = self._read_index()
        if label not in self.classes:
            raise InputError(f'"{label}" is not one of {", ".join(self.classes)}')
        if len(examples) >= limits.PAGE_EXAMPLES:
            raise InputError(f"a state has at most {limits.PAGE_EXAMPLES} examples; remove some first")
        example = Example(f"{secrets.token_hex(6)}.jpg", label)
        picture = pinned(picture)
        jpeg = encode_jpeg(picture.rgb(shrunk((picture.width, picture.height), FRAME_SIDE)), quality=QUALITY)
        self._write(example.file, stamped(jpeg, Stamp(None, WHOLE, masks_on(picture))))
        try:
            self._write_index(classes or self.classes, [*examples, example])
        except Unavailable:
            (self.folder / example.file).unlink()
            raise

    def add_crop(self, label: str, jpeg: bytes) -> None:
        """Store the crop of a state's event as an example, put back in its place on a black frame."""
        from edgesight.cameras.picture_formats import decode_still

        stamp, (x0, y0, x1, y1) = stamp_of(jpeg), self._present_box
        if (
            not (stamp and stamp.shown and stamp.masks.orientation == self._masks.orientation)
            or iou(stamp.shown, self._present_box) < 0.9
        ):
            raise InputError("the state's box or the camera's masks have changed since that picture")
        crop = decode_still(jpeg)
        size = shrunk((round(crop.width / (x1 - x0)), round(crop.height / (y1 - y0))), FRAME_SIDE)
        frame = np.zeros((size[1], size[0], 3), np.uint8)
        rows, columns = pixels_under(self._present_box, *size)
        frame[rows, columns] = crop.rgb((columns.stop - columns.start, rows.stop - rows.start))
        self.add(label, MaskedPicture(RgbPicture(frame), self._masks, size))

    def relabel(self, file: str, label: str) -> None:
        """Give an example another class."""
        if label not in self.classes:
            raise InputError(f'"{label}" is not one of {", ".join(self.classes)}')
        classes, examples = self._read_index()
        examples = [Example(file, label) if each.file == file else each for each in examples]
        self._write_index(classes or self.classes, examples)

    def time_of(self, file: str) -> float | None:
        """When an example was taken."""
        with suppress(OSError):
            return (self.folder / file).stat().st_mtime
        return None

    def remove(self, file: str) -> None:
        """Delete an example's picture, which works on a full disk too. The next `add` tidies the list."""
        if any(each.file == file for each in self.all()):
            (self.folder / file).unlink(missing_ok=True)

    def crop(self, file: str, longest_side: int, *, for_training: bool = False) -> bytes:
        """A JPEG of the state's box in one example, under the masks.

        An example with no stamp doesn't say how its camera was turned, so it is shown masked in every way.
        Training takes it to be turned as the camera was when the state was first taught.
        """
        from edgesight.cameras.picture_formats import decode_still

        if not _FILE_NAME.fullmatch(file):
            raise InputError("no such example")
        jpeg = read_limited(self.folder / file, limits.PICTURE_BYTES)
        assumed = Masks(orientation=self._orientation if for_training else None)
        stamp = stamp_of(jpeg) or Stamp(None, WHOLE, assumed)
        try:
            picture, box = stamp.cover(decode_still(jpeg), [self._masks]), self._box
        except InputError as error:
            raise InputError(f"{self.folder / file}: {error}") from None
        picture = (stamp.masks.orientation or self._orientation).turn(picture, self._orientation)
        return encode_jpeg(picture.rgb(shrunk(picture.size_of(box), longest_side), box), quality=95)

    def _read_index(self) -> tuple[tuple[str, ...], list[Example]]:
        if not (path := self.folder / INDEX).exists():
            if any(self.folder.glob(MODEL_FILES)):
                raise InputError(f"{path} is missing; restore it, or delete the state and teach a new one")
            return (), []
        try:
            index = json.loads(read_limited(path, limits.MIB))
            if index["format"] != FORMAT:
                raise InputError(f"{path}: its format is {index['format']}, and this release reads {FORMAT}")
            listed = [Example(each["file"], str(each["label"])) for each in index["examples"]]
            present = [e for e in listed if _FILE_NAME.fullmatch(e.file) and (self.folder / e.file).exists()]
            return tuple(map(str, index.get("classes", ()))), present
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path}: it is damaged") from None

    def _write_index(self, classes: tuple[str, ...], examples: list[Example]) -> None:
        index = {"format": FORMAT, "classes": classes, "examples": [each._asdict() for each in examples]}
        self._write(INDEX, json.dumps(index, indent=1).encode())

    def _write(self, name: str, content: bytes) -> None:
        try:
            with write_atomically(self.folder / name) as file:
                file.write(content)
        except OSError as error:
            raise Unavailable(f"the example can't be saved in {self.folder}: {error.strerror}") from None
