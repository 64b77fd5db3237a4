"""`memory_mb` counts what the kernel can't take back, and each shared page once."""

import os
import subprocess
import sys

import pytest

from edgesight.boards.system import memory_mb
from edgesight.values.tensors import memory_file

MB = 2**20
HOLD = """
import mmap, sys
print(flush=True)
input()
own = b"x" * (20 << 20)
with open(sys.argv[1], "rb") as file:
    cached = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
shared = mmap.mmap(int(sys.argv[2]), 10 << 20)
cached.find(b"?"), shared.find(b"?")
print(flush=True)
input()
"""


def test_anonymous_and_shared_memory_count_and_mapped_files_do_not(tmp_path):
    (tmp_path / "library").write_bytes(b"x" * 50 * MB)
    with os.fdopen(memory_file("model"), "wb", 0) as shared:
        command = [sys.executable, "-c", HOLD, tmp_path / "library", str(shared.fileno())]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [shared.fileno()]}
        with subprocess.Popen(command, **options) as one, subprocess.Popen(command, **options) as other:

            def measure_and_go_on():
                one.stdout.readline(), other.stdout.readline()
                figure = memory_mb([one.pid, other.pid])
                shared.seek(0)
                shared.write(b"x" * 30 * MB)  # of which each maps only a third
                for child in (one, other):
                    os.write(child.stdin.fileno(), b"\n")
                return figure

            before, after = measure_and_go_on(), measure_and_go_on()
    assert after - before == pytest.approx(2 * 20 + 30, abs=5)
