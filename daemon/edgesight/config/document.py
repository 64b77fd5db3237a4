"""A config file's TOML and its mistakes, gathered so that all are reported at once, each with its line."""

import datetime
import logging
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgesight import limits
from edgesight.errors import BadKey, InputError
from edgesight.files import read_text

log = logging.getLogger(__name__)


# tomllib takes quadratic time and memory on a long dotted key, so that is refused before it is parsed.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\."""
_DEEP_KEY = re.compile(rf"(?m)(?:^|[{{,])[ \t\[]*+(?:{_KEY_PART}){{{limits.CONFIG_NESTING}}}")
# Of valid TOML: strings and comments, which may hold anything, then brackets and line ends.
_TOKEN = re.compile(
    r'''(?s)"""(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[\[\]{}\n]'''
)
_PLACE = re.compile(r"(?s)(.*) \(at (?:line (\d+), column (\d+)|end of document)\)")
# What word processors, phones and web pages put in place of the characters that TOML needs.
_PLAIN = {**dict.fromkeys("\u201c\u201d\u201e", '"'), **dict.fromkeys("\u2018\u2019", "'"), "\u00a0": " "}
_NO_VALUE = datetime.date.min  # no key takes a date, so one that is given this is dropped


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

    def note(self, level: int, text: str) -> None:
        """For the log, if the config is accepted: beside a refusal it would be noise."""
        self._notes.append((level, text))

    def log_notes(self) -> None:
        """Log the remarks that are no mistakes."""
        for level, text in self._notes:
            log.log(level, "%s", text)

    def drop(self, key: str) -> None:
        """The config goes on without this key, so nothing more is to be said of it."""
        self._dropped.add(key)

    def respell(self, written: str, meant: str) -> None:
        """The config goes on with a misspelt key corrected."""
        self._spellings[meant] = self._as_written(written)

    def is_respelt(self, key: str) -> bool:
        """Whether the user wrote this key in another way."""
        return key in self._spellings

    def concern(self, *keys: str) -> bool:
        """Whether any of these keys has no value that can be relied on."""
        return any(key in self._invalid or key in self._dropped for key in keys)

    @contextmanager
    def catching(self, key: str) -> Iterator[None]:
        """Bad input inside it is this key's fault, unless it names a key of its own."""
        try:
            yield
        except BadKey as error:
            self.add(error.key or key, error.cause)
        except InputError as error:
            self.add(key, str(error))
        except OSError as error:  # such as a folder that the sandbox closes
            self.add(key, f"{error.filename}: {error.strerror}")

    def raise_first(self) -> None:
        """For settings that come from no file."""
        if self.found:
            raise self.found[0]
        self.log_notes()

    def _as_written(self, key: str) -> str:
        meant = next((each for each in with_parents(key) if each in self._spellings), None)
        return key if meant is None else self._spellings[meant] + key.removeprefix(meant)


def with_parents(key: str) -> Iterator[str]:
    """Such as "a.b.c", "a.b" and "a"."""
    while key:
        yield key
        key = key.rpartition(".")[0]


class Document:
    """A parsed config file. `table` holds whatever could be read. Raises InputError if it is no TOML."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines = read_text(path, limits.CONFIG_BYTES).split("\n")
        self._syntax_errors: dict[int, str] = {}
        self._replaced: set[int] = set()
        self.table = self._parse()

    def check(self, errors: Sequence[BadKey]) -> None:
        """Raises InputError with a line for each syntax error and each of `errors`, in the file's order."""
        mistakes = list(self._syntax_errors.items())
        key_lines = _key_lines("\n".join(self._lines)) if errors else {}
        for fault in errors:
            names = (name for key in with_parents(fault.key) for name in (key, key.lower()))
            line = next((key_lines[name] for name in names if name in key_lines), 0)
            if line not in self._replaced:
                mistakes.append((line, str(fault)))
        if mistakes:
            raise InputError(self._describe(sorted(mistakes, key=lambda mistake: mistake[0])))

    def _parse(self) -> dict[str, Any]:
        too_deep = InputError(f"{self._path}: nested deeper than the limit of {limits.CONFIG_NESTING} levels")
        if _DEEP_KEY.search("\n".join(self._lines)):
            raise too_deep
        while len(self._syntax_errors) < limits.CONFIG_MISTAKES:
            try:
                return tomllib.loads("\n".join(self._lines))
            except RecursionError:
                raise too_deep from None
            except ValueError as error:
                if not self._get_past(str(error)):
                    break
        raise InputError(self._describe(list(self._syntax_errors.items())))

    def _get_past(self, error: str) -> bool:
        """Notes an error, and rewrites its line so that the rest can be read. False if it can't."""
        place = _PLACE.fullmatch(error)
        number = int(place[2]) if place and place[2] else len(self._lines)
        line = self._lines[number - 1]
        cause = f"not valid TOML: {place[1] if place else error}"
        if odd := next((character for character in line if character in _PLAIN), None):
            name = unicodedata.name(odd).lower()
            cause = (
                f"not valid TOML: {odd} is a {name}; type a plain {_PLAIN[odd].strip() or 'space'} instead"
            )
            self._lines[number - 1] = line.translate(str.maketrans(_PLAIN))
        elif "=" in line and line.count("[") <= line.count("]") and number not in self._replaced:
            if cause.endswith("Invalid value"):
                cause += "; text needs quotes, and true and false are in lower case"
            self._lines[number - 1] = f"{line.partition('=')[0]}= {_NO_VALUE}"
            self._replaced.add(number)
        self._syntax_errors.setdefault(number, cause)
        return self._lines[number - 1] != line

    def _describe(self, mistakes: Sequence[tuple[int, str]]) -> str:
        shown = []
        for line, text in mistakes[: limits.CONFIG_MISTAKES]:
            first, newline, rest = text.partition("\n")
            shown.append(f"{self._path}: {first}{f' (line {line})' if line else ''}{newline}{rest}")
        if more := len(mistakes) - len(shown):
            shown.append(f"and {more} more")
        return "\n".join([f"{len(mistakes)} mistakes", *shown]) if len(mistakes) > 1 else shown[0]


def _key_lines(text: str) -> dict[str, int]:
    """The first line of each key and table, by its dotted name, both as written and in lower case."""
    lines: dict[str, int] = {}
    table = ""
    for number, statement in _statements(text):
        is_header = statement.lstrip().startswith("[")
        keys = list(_dotted_keys(tomllib.loads(statement), "" if is_header else table))
        if is_header:
            table = f"{keys[-1]}."
        for key in keys:
            lines.setdefault(key, number)
            lines.setdefault(key.lower(), number)
    return lines


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each is valid TOML by itself."""
    text += "\n"
    number, start, depth = 1, 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if token[0] == "\n" and not depth:
            statement, start = text[start : token.end()], token.end()
            yield number, statement
            number += statement.count("\n")


def _dotted_keys(table: dict[str, Any], prefix: str) -> Iterator[str]:
    for key, value in table.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _dotted_keys(value, f"{prefix}{key}.")
