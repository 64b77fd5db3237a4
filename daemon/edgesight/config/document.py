"""A config file's TOML and its mistakes, gathered so that all are reported at once, each with its line."""

import logging
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from edgesight import limits
from edgesight.config.text import statements
from edgesight.errors import BadKey, InputError

log = logging.getLogger(__name__)


# tomllib takes quadratic time and memory on a long dotted key, so that is refused before it is parsed.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\."""
_DEEP_KEY = re.compile(rf"(?m)(?:^|[{{,])[ \t\[]*+(?:{_KEY_PART}){{{limits.CONFIG_NESTING}}}")
_PLACE = re.compile(r"(?s)(.*) \(at (?:line (\d+), column (\d+)|end of document)\)")
# What word processors, phones and web pages put in place of the characters that TOML needs.
_PLAIN = {**dict.fromkeys("\u201c\u201d\u201e", '"'), **dict.fromkeys("\u2018\u2019", "'"), "\u00a0": "space"}


class ConfigErrors:
    """Gathers a config's mistakes by dotted key, and leaves out those that follow from an earlier one."""

    def __init__(self) -> None:
        self.found: list[BadKey] = []
        self._notes: list[tuple[int, str]] = []
        self._invalid: set[str] = set()
        self._dropped: set[str] = set()
        self._spellings: dict[str, str] = {}

    def add(self, key: str, cause: str) -> None:
        """Record a mistake, unless its key lies in a table that was dropped."""
        if self._dropped.isdisjoint(with_parents(key)):
            self.found.append(BadKey(self._as_written(key), cause))
        self._invalid.add(key)

    def extend(self, faults: Iterable[BadKey]) -> None:
        """Record each of these mistakes."""
        for fault in faults:
            self.add(fault.key, fault.cause)

    def note(self, level: int, text: str) -> None:
        """Keep a remark for the log. It is shown only if the config is accepted."""
        self._notes.append((level, text))

    def log_notes(self) -> None:
        """Log the remarks that are no mistakes."""
        for level, text in self._notes:
            log.log(level, "%s", text)

    def drop(self, key: str) -> None:
        """Record that a key was left out, so that no more mistakes are reported under it."""
        self._dropped.add(key)

    def respell(self, written: str, meant: str) -> None:
        """Record that a misspelt key was corrected, so that later mistakes quote it as written."""
        self._spellings[meant] = self._as_written(written)

    def is_respelt(self, key: str) -> bool:
        """Whether the user wrote this key in another way."""
        return key in self._spellings

    def concern(self, *keys: str) -> bool:
        """Whether any of these keys has no value that can be relied on."""
        return any(key in self._invalid or key in self._dropped for key in keys)

    @contextmanager
    def catching(self, key: str) -> Iterator[None]:
        """Record bad input in the block as this key's mistake, unless it names a key of its own."""
        try:
            yield
        except BadKey as error:
            self.add(error.key or key, error.cause)
        except InputError as error:
            self.add(key, str(error))
        except OSError as error:  # such as a folder that the sandbox closes
            self.add(key, f"{error.filename}: {error.strerror}")

    def raise_first(self) -> None:
        """Raise the first mistake, or else log the remarks. For settings that come from no file."""
        if self.found:
            raise self.found[0]
        self.log_notes()

    def _as_written(self, key: str) -> str:
        meant = next((each for each in with_parents(key) if each in self._spellings), None)
        return key if meant is None else self._spellings[meant] + key.removeprefix(meant)


def with_parents(key: str) -> Iterator[str]:
    """Yield a key and its parents, such as "a.b.c", "a.b" and "a"."""
    while key:
        yield key
        key = key.rpartition(".")[0]


class Document:
    """A config file's text and its `table`. Raises InputError for the first place where it is no TOML."""

    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text = path, text
        too_deep = InputError(f"{path}: nested deeper than the limit of {limits.CONFIG_NESTING} levels")
        if _DEEP_KEY.search(text):
            raise too_deep
        try:
            self.table = tomllib.loads(text)
        except RecursionError:
            raise too_deep from None
        except ValueError as error:
            raise InputError(self._describe([self._explain(str(error))])) from None

    def check(self, errors: Sequence[BadKey]) -> None:
        """Raises InputError with a line for each of `errors`, in the file's order."""
        if not errors:
            return
        lines, mistakes = self._key_lines(), []
        for fault in errors:
            names = (name for key in with_parents(fault.key) for name in (key, key.lower()))
            mistakes.append((next((lines[name] for name in names if name in lines), 0), str(fault)))
        raise InputError(self._describe(sorted(mistakes, key=lambda mistake: mistake[0])))

    def _explain(self, error: str) -> tuple[int, str]:
        place, lines = _PLACE.fullmatch(error), self._text.split("\n")
        number, cause = int(place[2]) if place and place[2] else len(lines), place[1] if place else error
        if odd := next((character for character in lines[number - 1] if character in _PLAIN), None):
            cause = f"{odd} is a {unicodedata.name(odd).lower()}; type a plain {_PLAIN[odd]} instead"
        elif cause == "Invalid value":
            cause += "; text needs quotes, and true and false are in lower case"
        return number, f"not valid TOML: {cause}"

    def _key_lines(self) -> dict[str, int]:
        """The first line of each key and table, by its dotted name, both as written and in lower case."""
        lines: dict[str, int] = {}
        number = 1
        for statement in statements(self._text):
            for key in with_parents(".".join(statement.path or ())):
                lines.setdefault(key, number)
                lines.setdefault(key.lower(), number)
            number += str(statement).count("\n")
        return lines

    def _describe(self, mistakes: Sequence[tuple[int, str]]) -> str:
        shown = []
        for line, text in mistakes[: limits.CONFIG_MISTAKES]:
            first, newline, rest = text.partition("\n")
            shown.append(f"{self._path}: {first}{f' (line {line})' if line else ''}{newline}{rest}")
        if more := len(mistakes) - len(shown):
            shown.append(f"and {more} more")
        return "\n".join([f"{len(mistakes)} mistakes", *shown]) if len(mistakes) > 1 else shown[0]
