"""A state that is taught on the page: its table among the edits, and where its model is kept."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgesight import limits
from edgesight.config.document import ConfigErrors
from edgesight.config.schema import Coordinate
from edgesight.config.structuring import structure
from edgesight.errors import BadKey
from edgesight.files import verified_checksum
from edgesight.results import UNKNOWN

MODEL_FILES = "model-*.tflite"
HIDDEN_FOLDERS = (".", "__MACOSX", "@")  # what their names begin with
FOLDER_NAME_BYTES = 255


@dataclass(frozen=True, kw_only=True)
class TaughtState:
    """Its table among the edits."""

    box: tuple[Coordinate, Coordinate, Coordinate, Coordinate]
    classes: tuple[str, ...]
    examples: str  # the name of its folder, which stays when the state is renamed

    def folder(self, state_dir: Path) -> Path:
        """Where its examples and models are kept."""
        return state_dir / "taught" / self.examples

    def model_file(self, state_dir: Path) -> Path | None:
        """None until one is trained, or if it is damaged."""
        with suppress(OSError):
            return next(filter(verified_checksum, sorted(self.folder(state_dir).glob(MODEL_FILES))), None)
        return None


def is_taught(table: Any) -> bool:
    """Whether an edit's table is one of these, and not a state with a model of the config's."""
    return isinstance(table, dict) and "examples" in table


def class_name_of(folder_name: str) -> str | None:
    """The class whose pictures a folder of this name holds. None if the folder is hidden."""
    if folder_name.startswith(HIDDEN_FOLDERS):
        return None
    return unicodedata.normalize("NFC", folder_name.strip())  # a Mac stores an accent apart from its letter


def class_name_fault(name: str, others: Iterable[str]) -> str | None:
    """Why a class can't have this name, for `teach` and the page alike."""
    if not (name and name.isprintable() and len(name) <= limits.NAME_LENGTH):
        return f"a class's name has 1 to {limits.NAME_LENGTH} printable characters"
    if name.casefold() in (UNKNOWN, *map(str.casefold, others)):
        owner = "what is like no class" if name.casefold() == UNKNOWN else "another class"
        return f'"{name}" is the name of {owner}; give it another'
    return None


def parse_taught(key: str, table: dict[str, Any]) -> TaughtState:
    """Raises BadKey."""
    errors = ConfigErrors()
    state = structure({"state": table}, Path(), _Holder, errors).state
    for fault in errors.found:
        raise BadKey(key + fault.key.removeprefix("state"), fault.cause)
    assert state
    if not re.fullmatch(r"[0-9a-f]{8}", state.examples):
        raise BadKey(f"{key}.examples", "expected 8 hex digits")
    if not (state.box[0] < state.box[2] and state.box[1] < state.box[3]):
        raise BadKey(f"{key}.box", "encloses nothing")
    if not 2 <= len(state.classes) <= limits.PAGE_CLASSES:
        raise BadKey(f"{key}.classes", f"name 2 to {limits.PAGE_CLASSES}, such as open and closed")
    for index, name in enumerate(state.classes):
        if cause := class_name_fault(name, state.classes[:index]) or _folder_name_fault(name):
            raise BadKey(f"{key}.classes", cause)
    return state


def _folder_name_fault(name: str) -> str | None:
    """In training, each class is a folder."""
    if "/" in name or len(name.encode()) > FOLDER_NAME_BYTES or class_name_of(name) != name:
        return f'"{name}" is too long, holds a /, or begins with . or @'
    return None


@dataclass(frozen=True)
class _Holder:
    state: TaughtState | None = None  # `structure` can leave out a faulty table, but not the outermost
