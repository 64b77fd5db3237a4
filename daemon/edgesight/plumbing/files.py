"""Where the daemon's files go, and how a file is read within a limit and written whole."""

import hashlib
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from edgesight.errors import InputError
from edgesight.limits import describe_size

INSTALLED_CONFIG, INSTALLED_STATE = Path("/etc/edgesight/edgesight.toml"), Path("/var/lib/edgesight")
CREDENTIAL_STORE = Path("/etc/credstore")
NOT_OWNER = stat.S_IRWXG | stat.S_IRWXO


def state_folder() -> Path:
    """The folder for what must last. Under systemd it is the unit's own, as the cache is."""
    import platformdirs  # not at the top: the installer uses this module before it has any library

    return _from_systemd("STATE_DIRECTORY") or platformdirs.user_state_path("edgesight")


def cache_folder() -> Path:
    """The folder for what can be made again: downloads, rewritten models and benchmarks."""
    import platformdirs

    return _from_systemd("CACHE_DIRECTORY") or platformdirs.user_cache_path("edgesight")


def _from_systemd(variable: str) -> Path | None:
    first = os.environ.get(variable, "").split(":")[0]
    return Path(first) if first else None


@contextmanager
def write_atomically(path: Path, *, scratch: Path | None = None, sync: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is whole. With `sync` it outlasts a power cut.

    A sole writer can name a `scratch` file to reuse, so that kills leave at most one behind.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = scratch or path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        with partial.open("wb" if scratch else "xb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
        if sync:
            sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def rename_together(old: Path | str, new: Path | str, suffixes: Iterable[str]) -> None:
    """Rename, in order, those of a database's files that exist: `old` plus each suffix. Raises OSError."""
    for suffix in suffixes:
        with suppress(FileNotFoundError):
            Path(f"{old}{suffix}").rename(f"{new}{suffix}")


def sync_folder(folder: Path) -> None:
    """Put a rename in it on disk."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems can't
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_public(path: Path) -> bool:
    """Whether it is open to every user, as what was stored under a umask of 022 is."""
    with suppress(OSError):
        return bool(path.stat().st_mode & stat.S_IRWXO)
    return False


def make_private(path: Path) -> None:
    """Leave a public file or folder to its owner. Access for a group alone is deliberate, and stays."""
    if is_public(path):
        with suppress(OSError):  # it is another user's, or its file system has no modes
            path.chmod(stat.S_IMODE(path.stat().st_mode) & ~NOT_OWNER)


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
    """A UTF-8 file of at most `limit` bytes. Raises InputError."""
    return decode_text(read_limited(path, limit), str(path))


def decode_text(content: bytes, origin: str) -> str:
    """UTF-8, with or without a byte order mark. `origin` names it in the error."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{origin}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def file_fingerprint(path: Path | str) -> str:
    """Text that changes when the file does."""
    try:
        status = Path(path).stat()
    except OSError:
        return str(path)
    return f"{path}:{status.st_size}:{status.st_mtime_ns}"


def checksum_path(path: Path) -> Path:
    """Where the SHA-256 of a file that was made for the cache is kept."""
    return path.with_name(f"{path.name}.sha256")


def record_checksum(path: Path) -> None:
    """Store the checksum of a file that has just been made. Raises OSError."""
    with write_atomically(checksum_path(path)) as file:
        file.write(_sha256(path).encode())


def verified_checksum(path: Path) -> str | None:
    """The file's recorded SHA-256, or None if the file is absent, damaged or has none."""
    try:
        digest = _sha256(path)
        return digest if checksum_path(path).read_bytes() == digest.encode() else None
    except OSError:
        return None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
