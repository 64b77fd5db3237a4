"""A disk, a clock and a network that can go wrong for the daemon alone."""

import random
import select
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.plugins import compile_c
from tests.support.system import tool

DAMAGED_SHARE = 0.3  # of reads


class SmallDisk:
    """A tmpfs at `path`, for commands that start with `prefix`. This process sees it at `outside`."""

    def __init__(self, path):
        path.mkdir(parents=True)
        script = 'mount -t tmpfs -o size=2m none "$0" && echo mounted && exec cat'
        command = [tool("unshare"), "--map-root-user", "--mount", "sh", "-c", script, path]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self._holder.stdout.readline():
            pytest.skip("this system allows no private mount namespace")
        pid = self._holder.pid
        self.prefix = [tool("nsenter"), f"--target={pid}", "--user", "--mount", "--preserve-credentials"]
        self.outside = Path(f"/proc/{pid}/root{path}")

    def fill(self):
        with pytest.raises(OSError, match="No space left"):
            (self.outside / "filler").write_bytes(bytes(4 << 20))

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


class Relay(socketserver.ThreadingTCPServer):
    """Stands before a camera, at `url`. While `damaging`, it garbles and cuts short what the camera sends."""

    daemon_threads = True

    def __init__(self, camera, seed):
        super().__init__(("127.0.0.1", 0), None)
        self.url = camera.url.replace(str(camera.port), str(self.server_address[1]))
        self.damaging = False
        self.damaged = 0
        self._port = camera.port
        self._random = random.Random(seed)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, viewer, _address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as camera:
            while True:
                source = select.select([viewer, camera], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                if source is viewer:
                    camera.sendall(data)
                else:
                    viewer.sendall(self._damage(data) if self.damaging else data)

    def close(self):
        self.shutdown()
        self.server_close()

    def _damage(self, data):
        if self._random.random() > DAMAGED_SHARE:
            return data
        self.damaged += 1
        start = self._random.randrange(len(data))
        length = self._random.choice((1, 8, 200))
        replacement = self._random.choice((self._random.randbytes(length), b""))
        return data[:start] + replacement + data[start + length :]
