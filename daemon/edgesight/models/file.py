"""The bytes of a model as they were checked, which is all that a worker is ever given."""

import hashlib
import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from edgesight import limits
from edgesight.errors import InputError, Unavailable
from edgesight.plumbing.files import read_limited
from edgesight.values.tensors import memory_file


class ModelFile:
    """Keeps a copy of `content` in memory, since a user may overwrite or replace the file at any time.

    A file that `fetch` can get again needs no such copy. It is verified each time that it is opened.
    """

    def __init__(self, path: Path, content: bytes, fetch: Callable[[], Path | None] | None = None) -> None:
        self.path, self.digest = path, hashlib.sha256(content).hexdigest()
        self._fetch = fetch
        self._closing = threading.Lock()  # a worker may be starting on another thread
        self._copy = None if fetch else in_memory(content)
        if self._copy:
            weakref.finalize(self, self._copy.close)

    def open(self) -> BinaryIO:
        """A file in memory, for a child process to inherit. Raises Unavailable if the bytes are lost."""
        with self._closing:
            if self._copy and not self._copy.closed:
                return os.fdopen(os.dup(self._copy.fileno()), "rb")
        if content := self._read(self.path) or self._read(self._fetch() if self._fetch else None):
            return in_memory(content)
        raise Unavailable(f"{self.path} has changed since it was checked")

    def close(self) -> None:
        """Free the copy now. Otherwise it goes with this object."""
        with self._closing:
            if self._copy:
                self._copy.close()

    def _read(self, path: Path | None) -> bytes:
        try:
            content = read_limited(path, limits.MODEL_BYTES) if path else b""
        except InputError:
            return b""
        return content if hashlib.sha256(content).hexdigest() == self.digest else b""


def inherited_path(file: BinaryIO) -> str:
    """The path by which a child process opens a file that it has inherited."""
    return f"/proc/self/fd/{file.fileno()}"


def in_memory(content: bytes) -> BinaryIO:
    """A file in memory with this content, for a child process to inherit."""
    file = os.fdopen(memory_file("edgesight-model"), "w+b")
    file.write(content)
    file.flush()
    return file
