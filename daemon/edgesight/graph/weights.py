"""Weights from a .safetensors file."""

from __future__ import annotations

import copy
import difflib
import os
from typing import Any

import numpy as np

from edgesight.errors import InputError, Unavailable
from edgesight.graph.checks import GraphError
from edgesight.values.tensors import Array

EXTRA_NEEDED = "checkpoints need more packages: install edgesight with its `checkpoints` extra"


class Weights:
    """Arrays by name, each read when it is asked for. `weights / "layer1"` is those under that prefix."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
            import safetensors
        except ImportError:
            raise Unavailable(EXTRA_NEEDED) from None
        try:
            file: Any = safetensors.safe_open(os.fspath(path), framework="numpy")
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"{path}: not a readable .safetensors file ({error})") from None
        self._file = file
        self._path = path
        self._names = frozenset(file.keys())
        self._prefix = ""

    def __truediv__(self, part: str | int) -> Weights:
        inner = copy.copy(self)
        inner._prefix = f"{self._prefix}{part}."
        return inner

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._names

    def __getitem__(self, name: str) -> Array:
        """Read an array. Floats of any width come as float32."""
        full_name = self._prefix + name
        if name not in self:
            nearest = difflib.get_close_matches(full_name, self._names, 1)
            hint = f"; the nearest is {nearest[0]!r}" if nearest else ""
            raise GraphError(f"{self._path} has no {full_name!r}{hint}")
        array: Array = self._file.get_tensor(full_name)
        return array.astype(np.float32, copy=False) if "float" in array.dtype.name else array

    def filters(self, name: str = "weight") -> Array:
        """A PyTorch convolution's weight, with its axes in the order that `conv2d` takes."""
        array = self[name]
        if array.ndim != 4:
            raise GraphError(f"{self._path}: {self._prefix + name!r} is {list(array.shape)}, not filters")
        return array.transpose(0, 2, 3, 1)
