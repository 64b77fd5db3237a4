"""The sizes past which input is refused. docs/limits.md states them for users."""

import os
from pathlib import Path

from edgesight.errors import InputError

KIB = 1024
MIB = 1024 * KIB

CONFIG_BYTES = 256 * KIB
CONFIG_NESTING = 16
CONFIG_MISTAKES = 30  # shown at once
NAME_LENGTH = 64
SECRET_BYTES = 4 * KIB
LABEL_BYTES = 2 * MIB
CLASSES = 65_536
MODEL_BYTES = 256 * MIB
MODEL_PARTS = 100_000  # operators, tensors or buffers
MODEL_TENSOR_BYTES = 128 * MIB
PICTURE_BYTES = 64 * MIB
FRAME_PIXELS = 4096 * 4096
CAMERAS = 64
POLYGON_POINTS = 256
COMMAND_BYTES = 1 * KIB
REQUEST_BYTES = 8 * MIB
WAITING_REQUESTS = 8  # for each served model
REQUEST_SECONDS = 60  # the longest that one may wait for its turn
WEB_HEADER_BYTES = 32 * KIB
WEB_BODY_BYTES = 1 * KIB
WEB_CONNECTIONS_PER_VIEWER = 12
WEB_PATIENCE_SECONDS = 10  # for a whole request to arrive, or for any of an answer to be taken
WEB_EVENTS = 40


def describe_size(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"


def read_limited(path: Path, limit: int) -> bytes:
    """A file's bytes, or an error that says why not. A pipe or device is cut off at the limit too."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            content = b"" if size > limit else file.read((size or limit) + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if max(size, len(content)) > limit:
        raise InputError(f"{path}: larger than the limit of {describe_size(limit)}")
    return content


def read_text(path: Path, limit: int) -> str:
    return decode_text(read_limited(path, limit), str(path))


def decode_text(content: bytes, origin: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{origin}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None
