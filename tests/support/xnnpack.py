"""Debian 13's XNNPACK for x86-64, unpacked from this machine's own Debian mirror."""

import ctypes
import platform
import struct
import subprocess
from pathlib import Path

import pytest

from edgesight.boards.builds import XNNPACK_PACKAGE, XNNPACK_SONAME
from edgesight.errors import Unavailable
from edgesight.plumbing import downloads
from tests.support.system import debian_mirror, tool

PACKAGES = {  # by place in the mirror's pool: the SHA-256
    f"x/xnnpack/{XNNPACK_PACKAGE}_0.0~git20241108.4ea82e5-2_amd64.deb": (
        "da884404596e1c64482d7063bd866f7defd7ba06bac39c4ed4c7e7b4e3ae6b4d"
    ),
    "c/cpuinfo/libcpuinfo0_0.0~git20250327.39ea79a-1_amd64.deb": (
        "e0cc014fe6e6ffb5c9a353ffa5af4c118e0010de419d8454c42256f9d2a52b21"
    ),
    "p/pthreadpool/libpthreadpool0_0.0~git20240616.560c60d-1_amd64.deb": (
        "b9c134c4b499a41c31799751be1932428fb94a042907619a4b94141207b69ff1"
    ),
}
# ELF hashes of the names of glibc's symbol versions.
GLIBC_2_38, GLIBC_2_2_5 = struct.pack("<I", 0x069691B8), struct.pack("<I", 0x09691A75)


def unpack_xnnpack(folder):
    """The library's path. Skips the test if it can't be had.

    The libraries that it needs are loaded here. A child process finds them if LD_LIBRARY_PATH has its folder.
    """
    if platform.machine() != "x86_64":
        pytest.skip("the pinned XNNPACK is for x86-64")
    pool = f"{debian_mirror().rstrip('/')}/pool/main"
    for place, checksum in PACKAGES.items():
        try:
            package = downloads.fetch(downloads.Download(Path(place).name, f"{pool}/{place}", checksum))
        except Unavailable as error:
            pytest.skip(str(error))
        subprocess.run([tool("dpkg-deb"), "--extract", package, folder], check=True)
    library = Path(folder, "usr/lib/x86_64-linux-gnu", XNNPACK_SONAME)
    _accept_older_glibc(library)
    for needed in ("libcpuinfo.so.0", "libpthreadpool.so.0"):
        ctypes.CDLL(library.with_name(needed))
    return library


def _accept_older_glibc(library):
    """It asks glibc 2.38 for `fmodf` alone, which no node of ours calls. Debian 12 has the older version."""
    content = bytearray(library.read_bytes())
    new, old = content.index(GLIBC_2_38), content.index(GLIBC_2_2_5)
    for field in (0, 8):  # of an Elf64_Vernaux: the hash, and the name
        content[new + field : new + field + 4] = content[old + field : old + field + 4]
    library.write_bytes(content)
