"""Files fetched once, verified, and kept in the cache."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from edgesight import limits
from edgesight.errors import Unavailable
from edgesight.plumbing.files import cache_folder, write_atomically

CONNECT_SECONDS = 4
READ_SECONDS = 30
GIT_BLOB_ID_LENGTH = 40


@dataclass(frozen=True)
class Download:
    """A file's name in the cache, its URL and its checksum."""

    name: str
    url: str
    checksum: str  # SHA-256, or git's blob id

    def matches(self, content: bytes) -> bool:
        """Whether these bytes have its checksum."""
        return (git_blob_id if len(self.checksum) == GIT_BLOB_ID_LENGTH else sha256)(content) == self.checksum

    def is_at(self, path: Path) -> bool:
        """Whether that file is this one. A checkpoint may be too large to read whole."""
        if len(self.checksum) == GIT_BLOB_ID_LENGTH:
            return self.matches(path.read_bytes())
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.checksum


def sha256(content: bytes) -> str:
    """The SHA-256 of these bytes, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def git_blob_id(content: bytes) -> str:
    """The name that git gives these bytes."""
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def from_github(name: str, repository: str, commit: str, path: str, checksum: str) -> Download:
    """A file at a pinned commit."""
    return Download(name, f"https://raw.githubusercontent.com/{repository}/{commit}/{path}", checksum)


def mirror_folder() -> Path | None:
    """The folder in EDGESIGHT_MIRROR, which is searched before any download."""
    return Path(mirror).absolute() if (mirror := os.environ.get("EDGESIGHT_MIRROR")) else None


def find(download: Download) -> Path | None:
    """A sound copy under the mirror or in the cache. Touches no network."""
    places = [_cached_path(download)]
    if mirror := mirror_folder():
        names = dict.fromkeys([download.name, download.url.rpartition("/")[2]])
        places[:0] = [path for name in names for path in mirror.rglob(name)]
    return next((path for path in places if path.is_file() and download.is_at(path)), None)


def fetch(download: Download) -> Path:
    """A verified local copy, downloaded if need be. Raises Unavailable."""
    if found := find(download):
        return found
    content = _get(download)
    if not download.matches(content):
        raise Unavailable(f"{download.name}: what came from {download.url} has the wrong checksum")
    path = _cached_path(download)
    try:
        with write_atomically(path) as file:
            file.write(content)
    except OSError as error:
        raise Unavailable(f"{path}: can't save the download: {error.strerror}") from None
    return path


def _cached_path(download: Download) -> Path:
    return cache_folder() / "downloads" / download.name


def _get(download: Download) -> bytes:
    import requests

    from edgesight.plumbing.progress import ProgressBar

    content = bytearray()
    try:
        with requests.get(download.url, stream=True, timeout=(CONNECT_SECONDS, READ_SECONDS)) as response:
            response.raise_for_status()
            total = int(response.headers.get("Content-Length", 0)) or None
            with ProgressBar(desc=download.name, total=total, unit="B", unit_scale=True, disable=None) as bar:
                for chunk in response.iter_content(64 * limits.KIB):
                    content += chunk
                    bar.update(len(chunk))
                    if len(content) > limits.MODEL_BYTES:
                        raise Unavailable(f"{download.name}: {download.url} is far larger than expected")
    except requests.RequestException as error:
        cause = "no connection" if error.response is None else f"HTTP {error.response.status_code}"
        raise Unavailable(
            f"can't download {download.name} ({cause}). With no internet, put {download.url} "
            "in a folder and name that folder in EDGESIGHT_MIRROR"
        ) from None
    return bytes(content)
