"""A model's inputs and outputs: their types and quantisation, and the memory that a worker shares."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ALIGNMENT = 64  # runtimes copy a buffer that is aligned less
_MFD_CLOEXEC = 1
SIZES_FILE = "edgesight_sizes.json"  # in a rewritten model: its input and output shapes at each further size

Layout = Sequence[tuple[int, str, Sequence[int]]]  # each tensor's offset, type and shape


@dataclass(frozen=True)
class TensorSpec:
    """A tensor's name, shape, type and quantisation."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float = 0.0  # 0 means not quantised
    zero_point: int = 0

    @property
    def nbytes(self) -> int:
        """The tensor's size in bytes."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def holds_integers(self) -> bool:
        """Whether it holds plain integers, and not quantised real values."""
        return "int" in self.dtype and not self.scale

    @property
    def real_range(self) -> tuple[float, float]:
        """The lowest and highest values that a quantised tensor can stand for."""
        stored = np.iinfo(self.dtype)
        return (stored.min - self.zero_point) * self.scale, (stored.max - self.zero_point) * self.scale

    @property
    def holds_probabilities(self) -> bool:
        """Whether it is quantised as TFLite quantises a sigmoid or a softmax: from 0, in steps of 1/256."""
        return self.scale == 1 / 256 and self.real_range[0] == 0

    def dequantise(self, stored: Array) -> Array:
        """The real values, as a new float32 array."""
        real = stored.astype(np.float32)
        return (real - self.zero_point) * np.float32(self.scale) if self.scale else real

    def stored_level(self, real: float) -> float:
        """The stored value that stands for `real`, to threshold a tensor before dequantising it."""
        return real / self.scale + self.zero_point if self.scale else real

    def __str__(self) -> str:
        quantisation = f" scale {self.scale:.6g} zero {self.zero_point}" if self.scale else ""
        return f"{self.name}: {self.dtype} {list(self.shape)}{quantisation}"


def convert(stored: Array, source: TensorSpec, target: TensorSpec) -> Array:
    """The same real values in another tensor's type and quantisation."""
    if (source.dtype, source.scale, source.zero_point) == (target.dtype, target.scale, target.zero_point):
        return stored
    levels = source.dequantise(stored) / (target.scale or 1) + target.zero_point
    if np.issubdtype(target.dtype, np.integer):
        bounds = np.iinfo(target.dtype)
        levels = levels.round().clip(bounds.min, bounds.max)
    return levels.astype(target.dtype)


class SharedTensors:
    """Shared memory that grows to fit. One process writes and sends the layout; the other then reads."""

    def __init__(self, descriptor: int | None = None) -> None:
        self._file = os.fdopen(memory_file("edgesight") if descriptor is None else descriptor, "r+b", 0)
        self._memory: mmap.mmap | bytes = b""
        self._layout: Layout = []
        self._views: list[Array] = []

    def fileno(self) -> int:
        """The descriptor to pass to the other process."""
        return self._file.fileno()

    def write(self, tensors: Sequence[Array]) -> Layout:
        """Copy the tensors in, and return the layout that `read` needs."""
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
        """Return views of the tensors, which are valid until the next write."""
        if layout != self._layout:  # it seldom changes
            if (size := os.fstat(self.fileno()).st_size) > len(self._memory):
                self._memory = mmap.mmap(self.fileno(), size)
            self._views = [np.ndarray(shape, dtype, self._memory, offset) for offset, dtype, shape in layout]
            self._layout = layout
        return list(self._views)

    def close(self) -> None:
        """Close the memory. Views that are still held stay valid."""
        self._memory, self._layout, self._views = b"", [], []  # unmapped when its last view goes
        self._file.close()


def memory_file(name: str) -> int:
    """Call the C library's memfd_create, since some builds, such as conda-forge's, lack os.memfd_create."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
