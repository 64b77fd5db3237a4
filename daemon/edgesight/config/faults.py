"""The mistakes in a config, gathered so that all can be reported at once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from edgesight.errors import InputError

log = logging.getLogger(__name__)


class BadKey(InputError):
    """What is wrong with one key, before the file's name and the line are added."""

    def __init__(self, key: str, cause: str) -> None:
        self.key, self.cause = key.removeprefix("."), cause
        super().__init__(f"{self.key}: {cause}" if key else cause)


class Faults:
    """Reading goes on past each mistake, and what merely follows from one is left out. Keys are dotted."""

    def __init__(self) -> None:
        self.found: list[BadKey] = []
        self._notes: list[tuple[int, str]] = []
        self._invalid: set[str] = set()
        self._dropped: set[str] = set()
        self._spellings: dict[str, str] = {}

    def add(self, key: str, cause: str) -> None:
        if self._dropped.isdisjoint(with_parents(key)):
            self.found.append(BadKey(self._as_written(key), cause))
        self._invalid.add(key)

    def note(self, level: int, text: str) -> None:
        """For the log, if the config is accepted: beside a refusal it would be noise."""
        self._notes.append((level, text))

    def log_notes(self) -> None:
        for level, text in self._notes:
            log.log(level, "%s", text)

    def drop(self, key: str) -> None:
        """The config goes on without this key, so nothing more is to be said of it."""
        self._dropped.add(key)

    def respell(self, written: str, meant: str) -> None:
        """The config goes on with a misspelt key corrected."""
        self._spellings[meant] = self._as_written(written)

    def is_respelt(self, key: str) -> bool:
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
