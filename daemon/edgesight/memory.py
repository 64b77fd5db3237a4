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
from pathlib import Path
from typing import NamedTuple

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
MADV_DONTNEED = 4
HEAP_BLOCK_BYTES = 3 * 2**20  # a frame's scratch arrays are smaller, and a model file is usually larger

_SMAPS_ENTRY = (
    rb"(?m)^([0-9a-f]+)-([0-9a-f]+) (\S+) \S+ \S+ \d+ +(/.*)\n"
    rb"(?:[A-Z].*\n)*?Anonymous: +(\d+) kB\n(?:[A-Z].*\n)*?Swap: +(\d+)"
)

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
    start: int
    end: int
    permissions: bytes
    path: bytes
    is_clean: bool  # no page of it differs from its file


def release_pages_of(path: str) -> None:
    """Of a file that is mapped read-only. Any that are needed again come back by themselves."""
    real = os.fsencode(os.path.realpath(path))
    _release(each for each in _file_mappings() if each.path == real and each.permissions == b"r--s")


def release_library_pages() -> None:
    """Call once, after start-up, which touches far more of each library than a frame does.

    The pages stay in the kernel's cache, as the first to go if memory runs short, and those in use come back.
    """
    mappings = _file_mappings()
    # A library's data is mapped last. Without it another thread may be loading it, and its range may change.
    data = {each.path: each.start for each in mappings if each.permissions == b"rw-p"}
    _release(
        each
        for each in mappings
        if each.permissions in (b"r--p", b"r-xp") and each.is_clean and each.end <= data.get(each.path, 0)
    )


def _file_mappings() -> list[_Mapping]:
    found = re.findall(_SMAPS_ENTRY, Path("/proc/self/smaps").read_bytes())
    return [
        _Mapping(int(start, 16), int(end, 16), permissions, path, anonymous == swapped == b"0")
        for start, end, permissions, path, anonymous, swapped in found
    ]


def _release(mappings: Iterable[_Mapping]) -> None:
    for each in mappings:
        _libc.madvise(ctypes.c_void_p(each.start), ctypes.c_size_t(each.end - each.start), MADV_DONTNEED)
