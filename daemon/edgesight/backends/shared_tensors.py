"""Tensors in memory that two processes share. It has no name, so no crash can leave it behind."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Sequence

import numpy as np

from edgesight.tensors import Array

ALIGNMENT = 64  # runtimes copy a buffer that is aligned less
_MFD_CLOEXEC = 1

Layout = Sequence[tuple[int, str, Sequence[int]]]  # each tensor's offset, type and shape


class SharedTensors:
    """One process writes and sends the layout; the other then reads. The memory grows to fit."""

    def __init__(self, descriptor: int | None = None) -> None:
        self._file = os.fdopen(_memory_file() if descriptor is None else descriptor, "r+b", 0)
        self._memory: mmap.mmap | bytes = b""
        self._layout: Layout = []
        self._views: list[Array] = []

    def fileno(self) -> int:
        return self._file.fileno()

    def write(self, tensors: Sequence[Array]) -> Layout:
        layout, size = [], 0
        for tensor in tensors:
            layout.append((size, tensor.dtype.str, tensor.shape))
            size += -(-tensor.nbytes // ALIGNMENT) * ALIGNMENT
        if size > len(self._memory):
            self._file.truncate(size)
        for place, tensor in zip(self.read(layout), tensors):  # noqa: B905 (Python 3.9)
            if place.size:
                place[...] = tensor
        return layout

    def read(self, layout: Layout) -> list[Array]:
        """Views, valid until the next write."""
        if layout != self._layout:  # it seldom changes
            if (size := os.fstat(self.fileno()).st_size) > len(self._memory):
                self._memory = mmap.mmap(self.fileno(), size)
            self._views = [np.ndarray(shape, dtype, self._memory, offset) for offset, dtype, shape in layout]
            self._layout = layout
        return list(self._views)

    def close(self) -> None:
        self._memory, self._layout, self._views = b"", [], []  # unmapped when its last view goes
        self._file.close()


def _memory_file() -> int:
    """From the C library: a Python built against an old one, as conda-forge's is, has no os.memfd_create."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"edgesight", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
