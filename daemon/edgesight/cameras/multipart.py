"""Splits an HTTP MJPEG stream (multipart/x-mixed-replace) into its pictures."""

import re
import time
from collections.abc import Callable
from contextlib import suppress

from edgesight import limits
from edgesight.errors import Unavailable

_HEADER_BYTES = 16 * limits.KIB
_CHUNK_BYTES = 256 * limits.KIB
_LENGTH = re.compile(rb"(?im)^content-length:[ \t]*(\d{1,12})")
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")


class BodyReader:
    """Reads a response a picture at a time, each within a size limit and `timeout` seconds.

    `receive(n)` gives up to n bytes as soon as there are any, and none at the end.
    """

    def __init__(self, receive: Callable[[int], bytes], timeout: float) -> None:
        self.has_ended = False
        self._receive = receive
        self._timeout = timeout
        self._deadline = 0.0
        self._buffer = bytearray()

    def starts_with(self, start: bytes) -> bool:
        """Takes nothing from the body."""
        self._deadline = time.monotonic() + self._timeout
        while len(self._buffer) < len(start) and self._fill(_HEADER_BYTES):
            pass
        return self._buffer.startswith(start)

    def read(self, size: int) -> bytes:
        """As a file's `read` does."""
        return self._take(size) if self._buffer else self._receive(size)

    def read_to(self, boundary: str) -> bytes:
        """All that comes before the boundary or the end."""
        self._deadline = time.monotonic() + self._timeout
        with suppress(EOFError):
            if boundary.strip("-"):
                return self._take(self._find(_delimiter(boundary), limits.PICTURE_BYTES).start())
        while self._fill(limits.PICTURE_BYTES):
            pass
        return self._take(len(self._buffer))

    def next_part(self, boundary: str) -> bytes:
        """Raises EOFError when the stream ends, however much of a part has come."""
        self._deadline = time.monotonic() + self._timeout
        self._take(self._find(re.compile(rb"\S"), _HEADER_BYTES).start())
        headers = self._take(self._find(_BLANK_LINE, _HEADER_BYTES).end())
        declared = _LENGTH.search(headers)
        if not declared:
            return self._take(self._find(_delimiter(boundary), limits.PICTURE_BYTES).start())
        length = int(declared[1])
        _check_length(length, limits.PICTURE_BYTES)
        while len(self._buffer) < length:
            if not self._fill(length):
                raise EOFError
        return self._take(length)

    def _find(self, pattern: re.Pattern[bytes], limit: int) -> re.Match[bytes]:
        searched = 0
        while not (found := pattern.search(self._buffer, searched)):
            searched = max(len(self._buffer) - 256, 0)  # a match can straddle two chunks
            if not self._fill(limit):
                raise EOFError
        return found

    def _fill(self, limit: int) -> bool:
        _check_length(len(self._buffer), limit)
        if time.monotonic() > self._deadline:
            raise TimeoutError
        chunk = self._receive(_CHUNK_BYTES)
        self._buffer += chunk
        self.has_ended = not chunk
        return not self.has_ended

    def _take(self, length: int) -> bytes:
        taken = bytes(self._buffer[:length])
        del self._buffer[:length]
        return taken


def _delimiter(boundary: str) -> re.Pattern[bytes]:
    """Cameras disagree on whether the declared boundary includes its dashes, and some declare none."""
    name = re.escape(boundary.strip("-").encode())
    return re.compile(rb"(?:\r?\n)?--" + (name or rb"[\w-]+\r?\n"))


def _check_length(length: int, limit: int) -> None:
    if length > limit:
        raise Unavailable(f"a part of the answer is larger than the limit of {limits.describe_size(limit)}")
