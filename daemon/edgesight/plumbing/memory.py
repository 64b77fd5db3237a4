"""Settings that keep a process small, and quick to start."""

from __future__ import annotations

import ctypes
import gc
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
HEAP_BLOCK_BYTES = 3 * 2**20  # a frame's scratch arrays are smaller, and a model file is usually larger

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
    """Skip a package's `__init__` that imports all of its modules. Use it only in our own processes."""
    if package not in sys.modules and (spec := importlib.util.find_spec(package)):
        sys.modules[package] = importlib.util.module_from_spec(spec)
