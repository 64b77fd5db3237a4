"""Running a float model on sample inputs to see its tensors' values, and the range to keep of each."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from edgesight.graph.objects import pack
from edgesight.values.tensors import Array
from edgesight.worker.runtimes.interpreter import load_runtime

STEPS = 255
# A value's bin is the leading bits of its float32, so a histogram needs no range. Bins are 3% wide.
DROPPED_BITS = 18
BINS = 1 << 32 - DROPPED_BITS
MAX_COUNTED = 1 << 16  # values of one tensor for one input
TRIED_SHARES = np.geomspace(1, 0.1, 24)  # of a range, at either end
# Large values are rare because objects are, so their errors count for more than those of the background.
ERROR_POWER = 2.0


@dataclass(frozen=True)
class Statistics:
    """A summary of one tensor. All but the histogram have a value for each channel of the last axis."""

    lowest: Array
    highest: Array
    sums: Array
    squares: Array
    count: int
    histogram: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        """Summarise a tensor's values for one input."""
        rows = values.reshape(-1, values.shape[-1] if values.ndim else 1)
        stride = values.size // MAX_COUNTED | 1
        bins = np.ascontiguousarray(rows[::stride]).view(np.uint32).ravel() >> DROPPED_BITS
        histogram = np.bincount(bins, minlength=BINS).astype(np.float32) * stride
        squares = np.einsum("rc,rc->c", rows, rows)
        return cls(rows.min(axis=0), rows.max(axis=0), rows.sum(axis=0), squares, len(rows), histogram)

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
            self.sums + other.sums,
            self.squares + other.squares,
            self.count + other.count,
            self.histogram + other.histogram,
        )

    @property
    def mean(self) -> Array:
        return self.sums / self.count

    @property
    def variance(self) -> Array:
        variance: Array = np.maximum(self.squares / self.count - self.mean**2, 0)
        return variance


def observe(model: Any, tensors: Iterable[int], inputs: Iterable[Array]) -> dict[int, Statistics]:
    """The statistics of some float tensors of a model object that has one graph and one input."""
    found: dict[int, Statistics] = {}
    for index, values in _run(model, sorted(set(tensors)), inputs):
        seen = Statistics.of(values)
        found[index] = found[index] + seen if index in found else seen
    return found


def _run(model: Any, tensors: list[int], inputs: Iterable[Array]) -> Iterator[tuple[int, Array]]:
    exposed, graph = copy.copy(model), copy.copy(model.subgraphs[0])
    exposed.subgraphs, exposed.signatureDefs = [graph], None
    (source,) = map(int, graph.inputs)
    graph.outputs = sorted({*tensors, *map(int, graph.outputs)} - {source})
    interpreter = load_runtime().Interpreter(model_content=pack(exposed), num_threads=1)
    interpreter.allocate_tensors()
    dtype = interpreter.get_input_details()[0]["dtype"]
    for values in inputs:
        interpreter.set_tensor(source, values := values.astype(dtype))
        interpreter.invoke()
        yield from (
            (index, values if index == source else interpreter.get_tensor(index)) for index in tensors
        )


def best_range(tensors: Sequence[Statistics], floor: float, ceiling: float) -> tuple[float, float]:
    """The range whose 256 levels give these tensors the least error, from rounding and clipping together.

    The range includes 0. Values beyond `floor` and `ceiling` are as good as those.
    """
    lowest = min(max(min(float(each.lowest.min()) for each in tensors), floor), 0)
    highest = max(min(max(float(each.highest.max()) for each in tensors), ceiling), 0)
    histogram = np.sum([each.histogram for each in tensors], axis=0)
    bins = np.flatnonzero(histogram).astype(np.uint32)
    values = (bins << DROPPED_BITS | 1 << DROPPED_BITS - 1).view(np.float32).clip(lowest, highest)
    counts, lows, highs = histogram[bins], lowest * TRIED_SHARES, highest * TRIED_SHARES
    below = np.maximum(lows[:, None] - values, 0) ** ERROR_POWER @ counts
    above = np.maximum(values - highs[:, None], 0) ** ERROR_POWER @ counts
    half_steps = (highs - lows[:, None]) / STEPS / 2
    rounding = half_steps**ERROR_POWER / (ERROR_POWER + 1) * counts[values != 0].sum()
    low, high = np.unravel_index(np.argmin(below[:, None] + above + rounding), rounding.shape)
    return float(lows[low]), float(highs[high])
