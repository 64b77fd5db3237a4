"""A model as plain objects: ops in running order, and the tensors that join them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgesight.tensors import Array

UNBOUNDED = (-math.inf, math.inf)
ACTIVATION_BOUNDS = {0: UNBOUNDED, 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}  # none, RELU, RELU_N1_TO_1, RELU6


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    constant: Array | None
    scale: Array | None  # None unless it is quantised; shaped to broadcast if there is one for each channel
    zero_point: Array

    def real(self, stored: Array) -> Array:
        if self.scale is None:
            return stored
        real = stored.astype(np.float32)
        real -= self.zero_point
        real *= self.scale
        return real

    def stored(self, real: Array) -> Array:
        levels = real if self.scale is None else np.rint(real / self.scale) + self.zero_point
        return np.asarray(levels, self.dtype)

    def settle(self, real: Array, bounds: tuple[float, float]) -> Array:
        """The nearest values within `bounds` that this tensor can hold. It may overwrite `real`."""
        if self.scale is None:
            return np.asarray(real if bounds == UNBOUNDED else real.clip(*bounds), self.dtype)
        scale, zero, span = self.scale.item(), self.zero_point.item(), np.iinfo(self.dtype)
        levels = np.asarray(real, np.float32)
        levels *= 1 / scale
        levels.clip(max(span.min - zero, bounds[0] / scale), min(span.max - zero, bounds[1] / scale), levels)
        np.rint(levels, out=levels)
        levels *= scale
        return levels


@dataclass(frozen=True)
class Options:
    """The fields of all the schema's option tables that kernels read, under the schema's names."""

    fused_activation_function: int = 0
    padding: int = 0
    stride_h: int = 1
    stride_w: int = 1
    dilation_h_factor: int = 1
    dilation_w_factor: int = 1
    filter_height: int = 1
    filter_width: int = 1
    align_corners: bool = False
    half_pixel_centers: bool = False
    axis: int = 0
    batch_dims: int = 0
    keep_dims: bool = False
    keep_num_dims: bool = False
    adj_x: bool = False
    adj_y: bool = False
    alpha: float = 0.0
    beta: float = 0.0
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    custom: Mapping[str, Any] = field(default_factory=dict)

    @property
    def bounds(self) -> tuple[float, float]:
        if self.fused_activation_function not in ACTIVATION_BOUNDS:
            raise ValueError("its fused activation is not a kind of ReLU")
        return ACTIVATION_BOUNDS[self.fused_activation_function]


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    inputs: tuple[Tensor | None, ...]  # None for one that is optional and left out
    outputs: tuple[Tensor, ...]
    options: Options


@dataclass(frozen=True)
class Program:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    ops: tuple[Op, ...]


# Takes the op and its inputs, which it must not change. Gives an array, or a list of one for each output.
Kernel = Callable[..., Any]
