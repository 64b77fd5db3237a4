"""A state that is taught on the page: the rules for its keys, and where its examples and model are kept."""

import functools
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgesight import limits
from edgesight.cameras.shapes import renamed_classes
from edgesight.config.schema import ModelConfig, StateConfig
from edgesight.errors import BadKey, InputError
from edgesight.plumbing.files import checksum_path, file_fingerprint, read_limited, verified_checksum
from edgesight.values.results import UNKNOWN

FOLDER, INDEX, MODEL_FILES = "taught", "examples.json", "model-*.tflite"
EXAMPLES_NAME = re.compile(r"[0-9a-f]{8}")
HIDDEN_FOLDERS = (".", "__MACOSX", "@")  # what their names begin with
FOLDER_NAME_BYTES = 255


def with_taught_model(
    name: str, state: StateConfig, state_dir: Path
) -> tuple[StateConfig, ModelConfig | None]:
    """Return the state with its model, which is None until one is trained, or while it is damaged."""
    folder = state_dir / FOLDER / str(state.examples)
    with suppress(OSError):
        for path in sorted(folder.glob(MODEL_FILES)):
            if is_sound(path):
                renamed = renamed_classes(_classes_in(folder / INDEX), state.classes or ())
                model = f"{name[: limits.NAME_LENGTH - 9]}-{state.examples}"
                state = replace(state, model=model, renamed=tuple(renamed.items()))
                return state, ModelConfig(path=path, optimize=False)
    return state, None


def is_sound(model: Path) -> bool:
    """Whether a model's file is whole. It is read again only once it has changed."""
    return _is_sound(model, file_fingerprint(model), file_fingerprint(checksum_path(model)))


@functools.lru_cache(maxsize=10 * limits.STATES)
def _is_sound(path: Path, *fingerprints: str) -> bool:
    return verified_checksum(path) is not None


def _classes_in(index: Path) -> list[str]:
    with suppress(InputError, ValueError, KeyError, TypeError):
        return list(map(str, json.loads(read_limited(index, limits.MIB))["classes"]))
    return []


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


def check_taught(key: str, state: StateConfig) -> Iterator[BadKey]:
    """Every broken rule of a state's `model`, `examples` and `classes`, as they are written."""
    if state.examples is None:
        if state.model is None:
            yield BadKey(f"{key}.model", "this key is required")
        elif state.classes is not None:
            yield BadKey(f"{key}.classes", "goes with `examples`; a model has its own")
        return
    if state.model is not None:
        yield BadKey(f"{key}.model", "give model or examples, not both")
    if not EXAMPLES_NAME.fullmatch(state.examples):
        yield BadKey(f"{key}.examples", "expected 8 hex digits")
    if not 2 <= len(classes := state.classes or ()) <= limits.PAGE_CLASSES:
        yield BadKey(f"{key}.classes", f"name 2 to {limits.PAGE_CLASSES}, such as open and closed")
        return
    for index, name in enumerate(classes):
        if cause := class_name_fault(name, classes[:index]):
            yield BadKey(f"{key}.classes", cause)
        elif "/" in name or len(name.encode()) > FOLDER_NAME_BYTES or class_name_of(name) != name:
            # In training, each class is a folder.
            yield BadKey(f"{key}.classes", f'"{name}" is too long, holds a /, or begins with . or @')
