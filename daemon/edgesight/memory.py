"""Settings that keep a process small, and quick to start."""

from __future__ import annotations

import ctypes
import gc
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
MADV_DONTNEED = 4
HEAP_BLOCK_BYTES = 3 * 2**20  # a frame's scratch arrays are smaller, and a model file is usually larger

# In /proc/self/smaps, a read-only mapping of a file from which none of its pages differs.
_CLEAN_MAPPING = rb"(?m)^(\S+) r-.p .* /.*\n(?:[A-Z].*\n)*?Anonymous: +0 kB\n(?:[A-Z].*\n)*?Swap: +0 kB"

_libc = ctypes.CDLL(None)


def limit_memory_use() -> None:
    """Call before numpy and OpenCV are imported."""
    # Our arrays are small: thread pools for them would only spin and take memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    if mallopt := getattr(_libc, "mallopt", None):
        # Else each thread gets a heap of its own, which reserves 64 MB and hoards what that thread frees.
        mallopt(M_ARENA_MAX, 1)
        # Scratch arrays reuse the heap, as fresh pages cost more than the work done in them.
        mallopt(M_MMAP_THRESHOLD, HEAP_BLOCK_BYTES)
        mallopt(M_TRIM_THRESHOLD, 4 * HEAP_BLOCK_BYTES)


def release_free_memory() -> None:
    """Collect garbage, and give the heap's free pages back to the kernel."""
    # A closed decoder or model is megabytes, held by a few objects that refer to each other.
    # Python's collector counts objects and not bytes, so by itself it lets dozens of those pile up.
    gc.collect()
    if malloc_trim := getattr(_libc, "malloc_trim", None):
        malloc_trim(0)


@contextmanager
def freezing_imports() -> Iterator[None]:
    """What imports make lasts as long as the process, so the garbage collector need never look at it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_only_named_modules_of(package: str) -> None:
    """For a package whose `__init__` imports all of its modules. Only for a process that is ours alone."""
    if package not in sys.modules and (spec := importlib.util.find_spec(package)):
        sys.modules[package] = importlib.util.module_from_spec(spec)


class _Mapping(NamedTuple):
    addresses: bytes
    permissions: bytes
    path: bytes


def release_pages_of(path: str) -> None:
    """Of a file that is mapped read-only. Any that are needed again come back by themselves."""
    real = os.fsencode(os.path.realpath(path))
    _release(each for each in _file_mappings() if each.path == real and each.permissions == b"r--s")


def release_library_pages() -> None:
    """Call once, after start-up, which touches far more of each library than a frame does.

    The pages stay in the kernel's cache, as the first to go if memory runs short, and those in use come back.
    """
    # Each must be in both lists, as an emulator may translate only one of them.
    details = Path("/proc/self/smaps")  # a small kernel may lack it
    clean = set(re.findall(_CLEAN_MAPPING, details.read_bytes() if details.exists() else b""))
    for _, group in groupby(_file_mappings(), attrgetter("path")):
        mappings = list(group)
        # A library with no data yet may be half loaded. What lies just before the data has been relocated.
        data = next((at for at, each in enumerate(mappings) if each.permissions == b"rw-p"), 0)
        _release(each for each in mappings[: max(data - 1, 0)] if each.addresses in clean)


def _file_mappings() -> list[_Mapping]:
    rows = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines())
    return [_Mapping(row[0], row[1], row[5]) for row in rows if row[-1].startswith(b"/")]


def _release(mappings: Iterable[_Mapping]) -> None:
    for each in mappings:
        start, end = (int(address, 16) for address in each.addresses.split(b"-"))
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), MADV_DONTNEED)
