"""A state that is taught on the page: its table among the edits, and where its model is kept."""

import re
import unicodedata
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


@dataclass(frozen=True, kw_only=True)
class TaughtState:
    """In the config it has no place until it has a model."""

    box: tuple[Coordinate, Coordinate, Coordinate, Coordinate]
    classes: tuple[str, ...]
    examples: str  # the name of its folder, which stays when the state is renamed

    def folder(self, state_dir: Path) -> Path:
        return state_dir / "taught" / self.examples

    def model_file(self, state_dir: Path) -> Path | None:
        """None until one is trained, or if it is damaged."""
        with suppress(OSError):
            return next(filter(verified_checksum, sorted(self.folder(state_dir).glob(MODEL_FILES))), None)
        return None


def is_taught(table: Any) -> bool:
    """Whether an edit's table is one of these, and not a state with a model of the config's."""
    return isinstance(table, dict) and "examples" in table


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
    if (
        not 2
        <= len({label.casefold() for label in state.classes})
        == len(state.classes)
        <= limits.PAGE_CLASSES
    ):
        raise BadKey(
            f"{key}.classes", f"name 2 to {limits.PAGE_CLASSES} different ones, such as open and closed"
        )
    for label in state.classes:  # each is a folder's name in training
        is_plain = label.isprintable() and label == unicodedata.normalize("NFC", label.strip())
        if not (
            is_plain and re.fullmatch(r"[^/.@_][^/]*", label) and len(label.encode()) <= limits.NAME_LENGTH
        ):
            raise BadKey(f"{key}.classes", f'"{label}" is too long, holds a /, or begins with . @ or _')
        if label.casefold() == UNKNOWN:
            raise BadKey(f"{key}.classes", f'"{UNKNOWN}" is kept for what is like no example')
    return state


@dataclass(frozen=True)
class _Holder:
    state: TaughtState | None = None  # `structure` can leave out a faulty table, but not the outermost
