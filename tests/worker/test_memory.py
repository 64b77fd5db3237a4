"""Releasing pages must never lose one that differs from its file."""

import subprocess
import sys

RELEASE = """
import mmap, re, sys
import cv2, numpy as np
from edgesight.memory import release_library_pages

def mapped_kb():
    return int(re.search(r"RssFile:\\s+(\\d+)", open("/proc/self/status").read())[1])

with open(sys.argv[1], "rb") as file:
    private = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
private[:3] = b"new"
before = mapped_kb()
release_library_pages()
assert mapped_kb() < before / 2
assert private[:3] == b"new"
assert cv2.resize(np.full((8, 8), 7, np.uint8), (2, 2)).sum() == 28
"""


def test_libraries_work_on_after_their_pages_are_released(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    subprocess.run([sys.executable, "-c", RELEASE, tmp_path / "file"], check=True)
