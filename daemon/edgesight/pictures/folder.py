"""The folder of saved pictures: bounded, oldest out first, and touching only the files that it wrote."""

import os
import re
import secrets
import shutil
import threading
import time
import zlib
from collections import deque
from contextlib import suppress
from pathlib import Path

from edgesight.errors import Unavailable
from edgesight.limits import describe_size
from edgesight.plumbing.files import is_public, make_private, write_atomically

# A name is <UTC date>/<time>-<words>-<random><checksum of all before it>[-crop].jpg, or .mp4. The checksum
# is how its own files are told from the user's, with no index to keep.
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_NAME = re.compile(r"(\d{4}-\d\d-\d\d/\d{9}-[a-z0-9-]*-[0-9a-f]{4})([0-9a-f]{8})((-crop)?\.jpg|\.mp4)")
_PARTIAL = ".edgesight-picture.part"
LATEST_FILES = 1000  # deleted last whatever their names say, as the clock may have been set back


def new_name(moment: float, *words: str, suffix: str = ".jpg") -> str:
    """A new path within the folder. Paths sort by time."""
    clock = time.strftime("%Y-%m-%d/%H%M%S", time.gmtime(moment)) + f"{int(moment % 1 * 1000):03}"
    stem = f"{clock}-{_readable(*words)}-{secrets.token_hex(2)}"
    return f"{stem}{zlib.crc32(stem.encode()):08x}{suffix}"


def _readable(*words: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", " ".join(words).lower())[:64].strip("-")


def may_be_of(name: str, camera: str) -> bool:
    """Whether a picture's name begins with this camera's. It can fit several, such as yard and yard-2."""
    return not (start := _readable(camera)) or name.partition("/")[2][10:].startswith(f"{start}-")


def is_crop(name: str) -> bool:
    """Whether `crop_name` made this name."""
    return name.endswith("-crop.jpg")


def crop_name(name: str) -> str:
    """The name of the clean crop that goes with a picture."""
    return f"{name.removesuffix('.jpg')}-crop.jpg"


def is_own_name(name: str) -> bool:
    """Whether `new_name` or `crop_name` made this name."""
    return bool((parts := _NAME.fullmatch(name)) and int(parts[2], 16) == zlib.crc32(parts[1].encode()))


class PictureFolder:
    """A thread-safe folder of at most `capacity` bytes, which leaves `reserve` bytes of its disk free."""

    def __init__(self, path: Path, capacity: int, reserve: int) -> None:
        self.size = 0  # bytes, on the disk
        self._path, self._capacity, self._reserve = path, capacity, reserve
        self._counted_at: float | None = None
        self._oldest: deque[str] = deque()  # one day's at most, so that memory doesn't grow with the folder
        self._latest: deque[str] = deque(maxlen=LATEST_FILES)
        self._size_when_tight: int | None = None
        self._lock = threading.Lock()

    def save(self, files: dict[str, bytes]) -> None:
        """Make room, and write each file whole. Raises Unavailable."""
        with self._lock:
            try:
                self._path.mkdir(parents=True, exist_ok=True)
                self._make_room(sum(map(len, files.values())))
                for name, content in files.items():
                    with write_atomically(
                        self._path / name, scratch=self._path / _PARTIAL, sync=False
                    ) as file:
                        file.write(content)
                    self.size += len(content)
                    self._latest.append(name)
            except OSError as error:
                self._counted_at = None
                raise Unavailable(f"{error.filename or self._path}: {error.strerror}") from None

    def make_private(self) -> None:
        """Restrict day folders that every user can read. The top folder may be shared, so it is left."""
        with suppress(OSError):
            for day in self._days():
                if is_public(self._path / day) and self._names_in(day):
                    make_private(self._path / day)

    def _make_room(self, needed: int) -> None:
        if needed > self._capacity:
            raise Unavailable("one picture is larger than pictures.megabytes")
        # Count again now and then, since the user may delete some.
        if self._counted_at is None or time.monotonic() - self._counted_at > 600:
            size = sum(self._size_of(name) for day in self._days() for name in self._names_in(day))
            if size != self.size:
                self.size, self._size_when_tight = size, None
            self._counted_at = time.monotonic()
        # On a disk that others have filled, stop growing, but keep what is there.
        is_tight = shutil.disk_usage(self._path).free - needed < self._reserve
        self._size_when_tight = (self._size_when_tight or self.size) if is_tight else None
        limit = min(self._capacity, self._size_when_tight or 0) if is_tight else self._capacity
        if needed > limit:
            reserve = describe_size(self._reserve)
            raise Unavailable(f"{self._path}: its disk is full, but for {reserve} that are kept for events")
        while self.size + needed > limit:
            self._delete_oldest()

    def _delete_oldest(self) -> None:
        if not self._oldest:
            self._oldest = self._next_to_delete()
        if not self._oldest:
            self.size = 0
            return
        name = self._oldest.popleft()
        self.size -= self._size_of(name)
        (self._path / name).unlink(missing_ok=True)
        day = name.partition("/")[0]
        if not (self._oldest and self._oldest[0].startswith(day)):
            with suppress(OSError):  # it holds newer pictures, or files of the user's
                (self._path / day).rmdir()

    def _next_to_delete(self) -> deque[str]:
        latest = set(self._latest)
        for day in self._days():
            if names := [name for name in self._names_in(day) if name not in latest]:
                return deque(names)
        in_order_saved = deque(self._latest)
        self._latest.clear()
        return in_order_saved

    def _days(self) -> list[str]:
        with os.scandir(self._path) as entries:
            return sorted(
                e.name for e in entries if _DAY.fullmatch(e.name) and e.is_dir(follow_symlinks=False)
            )

    def _names_in(self, day: str) -> list[str]:
        return sorted(filter(is_own_name, (f"{day}/{path.name}" for path in (self._path / day).iterdir())))

    def _size_of(self, name: str) -> int:
        with suppress(FileNotFoundError):
            return (self._path / name).lstat().st_size
        return 0
