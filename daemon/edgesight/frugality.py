"""Settings that keep a process small. They must be made before numpy and OpenCV are imported."""

import ctypes
import os

M_ARENA_MAX = -8  # from glibc's malloc.h


def be_frugal() -> None:
    # Our arrays are small: thread pools for them would only spin and take memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    # Else each thread gets a heap of its own, which reserves 64 MB and hoards what that thread frees.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)
