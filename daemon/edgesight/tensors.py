"""What a model's inputs and outputs look like."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float = 0.0  # 0 means not quantised
    zero_point: int = 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def dequantise(self, stored: Array) -> Array:
        real = stored.astype(np.float32)
        return (real - self.zero_point) * np.float32(self.scale) if self.scale else real

    def stored_level(self, real: float) -> float:
        """The stored value that stands for `real`, to threshold a tensor before dequantising it."""
        return real / self.scale + self.zero_point if self.scale else real

    def __str__(self) -> str:
        quantisation = f" scale {self.scale:.6g} zero {self.zero_point}" if self.scale else ""
        return f"{self.name}: {self.dtype} {list(self.shape)}{quantisation}"
