"""The errors that reach users. Each message stands alone: it names the file, the key and the cause."""

from collections.abc import Iterable
from pathlib import Path

MAX_LISTED = 12
CLOSE, VERY_CLOSE = 0.6, 0.8  # difflib's ratios


class EdgesightError(Exception):
    """Something failed while running."""

    exit_code = 1


class InputError(EdgesightError):
    """An argument, config, model, label file or picture is wrong, and trying again won't help."""

    exit_code = 2


class Unavailable(EdgesightError):
    """A camera, accelerator, broker or download is absent for now. The daemon reports it and retries."""


class BadKey(InputError):
    """What is wrong with one key, before the file's name and the line are added."""

    def __init__(self, key: str, cause: str) -> None:
        self.key, self.cause = key.removeprefix("."), cause
        super().__init__(f"{self.key}: {cause}" if key else cause)


class DecoderFault(InputError):
    """What is wrong in the user's own decoder file, with the line if there is one."""

    def __init__(self, path: Path, line: int | None, cause: str) -> None:
        super().__init__(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}")


def nearest(word: str, known: Iterable[str], closeness: float = CLOSE) -> str | None:
    """The known name that is spelt most like `word`, if any is close enough."""
    import difflib  # not at the top: every worker imports this module

    return next(iter(difflib.get_close_matches(word.lower()[:80], sorted(known), 1, closeness)), None)


def suggest(word: str, known: Iterable[str]) -> str:
    """The `suggestion` of the known name that is nearest to `word`."""
    names = sorted(known)
    return suggestion(nearest(word, names), names)


def suggestion(name: str | None, names: list[str]) -> str:
    """The end of an error message that proposes `name`, or with none, lists `names` if they are few."""
    if name:
        return f'; did you mean "{name}"?'
    return f"; choose from {', '.join(names)}" if 0 < len(names) <= MAX_LISTED else ""
