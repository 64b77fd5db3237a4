"""Giving back the memory that a reload or a lost connection leaves behind."""

import ctypes
import gc
import time

SWEEP_SECONDS = 5.0


class Sweeper:
    """A closed decoder or model is megabytes, held by a few objects that refer to each other.

    Python's collector counts objects and not bytes, so by itself it lets dozens of those pile up.
    """

    def __init__(self) -> None:
        self._trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc only
        self._due = time.monotonic() + SWEEP_SECONDS

    def sweep_if_due(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + SWEEP_SECONDS
        gc.collect()
        if self._trim_heap:
            self._trim_heap(0)
