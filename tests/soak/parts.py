"""A disk and a clock that can go wrong for the daemon alone."""

import struct
import subprocess
from pathlib import Path

import pytest

from tests.support.plugins import compile_c
from tests.support.system import tool


class SmallDisk:
    """A tmpfs at `path`, for commands that start with `prefix`. This process sees it at `outside`."""

    def __init__(self, path, mebibytes=2):
        path.mkdir(parents=True)
        self._size = mebibytes << 20
        script = f'mount -t tmpfs -o size={self._size} none "$0" && echo mounted && exec cat'
        command = [tool("unshare"), "--map-root-user", "--mount", "sh", "-c", script, path]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self._holder.stdout.readline():
            pytest.skip("this system allows no private mount namespace")
        pid = self._holder.pid
        self.prefix = [tool("nsenter"), f"--target={pid}", "--user", "--mount", "--preserve-credentials"]
        self.outside = Path(f"/proc/{pid}/root{path}")

    def fill(self):
        """Called again, it takes whatever has been freed meanwhile."""
        with pytest.raises(OSError, match="No space left"), (self.outside / "filler").open("ab") as filler:
            filler.write(bytes(self._size + 1))

    def free(self):
        (self.outside / "filler").unlink()

    def close(self):
        self._holder.communicate()


class WallClock:
    """The wall clock of processes that have `env`."""

    def __init__(self, folder):
        self._path = folder / "clock-offset"
        self._path.write_bytes(bytes(8))
        library = compile_c(Path(__file__).with_name("clock.c"), folder / "libclock.so")
        self.env = {"LD_PRELOAD": str(library), "CLOCK_OFFSET_FILE": str(self._path)}

    def set_offset(self, seconds):
        with self._path.open("r+b") as file:
            file.write(struct.pack("q", seconds))
