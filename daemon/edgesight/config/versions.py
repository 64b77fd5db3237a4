"""The texts that a config has had while it ran, so that any change can be undone."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from edgesight import limits
from edgesight.config.schema import Config
from edgesight.config.text import Table
from edgesight.errors import InputError, Unavailable
from edgesight.plumbing.files import read_text, write_atomically

Origin = Literal["file", "page", "mqtt"]

# Format 1: each is a copy of the config, named by its number and by where the change to it was made.
_NAME = re.compile(r"(\d+)-(file|page|mqtt)\.toml")


class Version(NamedTuple):
    """One text that the config has had."""

    number: int
    origin: str
    path: Path

    @property
    def text(self) -> str:
        """The saved text. Raises InputError, as does `table`."""
        return read_text(self.path, limits.CONFIG_BYTES)

    @property
    def table(self) -> Table:
        try:
            return tomllib.loads(self.text)
        except ValueError:
            raise InputError(f"{self.path}: it is damaged") from None


class Versions:
    """The versions of one config file. Any thread may read them."""

    def __init__(self, config: Config) -> None:
        assert config.file
        self._folder = config.device.state_dir / "versions" / config.file.key

    def all(self) -> list[Version]:
        """List the versions, oldest first."""
        with suppress(OSError):
            names = filter(None, (_NAME.fullmatch(path.name) for path in self._folder.iterdir()))
            return sorted(Version(int(name[1]), name[2], self._folder / name[0]) for name in names)
        return []

    def add(self, text: str, origin: Origin) -> Path | None:
        """Keep a text, unless it is the newest already. Raises Unavailable."""
        versions = self.all()
        with suppress(InputError):
            if versions and versions[-1].text == text:
                return None
        path = self._folder / f"{versions[-1].number + 1 if versions else 1:06}-{origin}.toml"
        try:
            with write_atomically(path) as file:
                file.write(text.encode())
            for old in versions[: 1 - limits.CONFIG_VERSIONS]:
                old.path.unlink(missing_ok=True)
        except OSError as error:
            cause = f"a copy for undoing it can't be kept in {self._folder}: {error.strerror}"
            raise Unavailable(cause) from None
        return path

    @contextmanager
    def adding(self, text: str, origin: Origin) -> Iterator[None]:
        """Keep a text, and take it back if the block fails."""
        path = self.add(text, origin)
        try:
            yield
        except Exception:
            if path:
                path.unlink(missing_ok=True)
            raise
