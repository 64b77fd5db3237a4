"""Equalisation: giving a tensor's channels like ranges, so that one int8 scale suits them all.

A layer multiplies each of its channels by a gain, and the layers that read them divide by it, which changes
no answer. That passes through ReLU, pools, sums and concatenations as it is. SiLU is x * sigmoid(x), so its
sigmoid needs one more op to take the gain off again, and gets it only where much noise is saved.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgesight.graph.editor import CONVOLUTIONS, OMITTED, Editor, producers_of
from edgesight.graph.objects import load_schema
from edgesight.graph.observing import STEPS, Statistics
from edgesight.graph.rewrites import CHANNEL_AXES
from edgesight.values.tensors import Array

PER_CHANNEL_OPS = {
    "AVERAGE_POOL_2D", "LEAKY_RELU", "MAX_POOL_2D", "PAD", "RELU", "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
}  # fmt: skip
SIGMOID_REACH = 7.0  # beyond which a sigmoid is 0 or 1, to within half a step
LEVELS = 128  # a gain's inverse is a whole number of these, so that int8 holds it exactly
MAX_GAIN = 32
HEADROOM = 1.25  # a channel that was quiet in the samples may not always be
MIN_NOISE_SAVED = 1e-3  # as a share of the variance of the next layers' outputs


class Partition:
    """Numbers in sets that can be merged."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}

    def find(self, member: int) -> int:
        """The one member that stands for its set."""
        while member in self._parents:
            member = self._parents[member]
        return member

    def merge(self, first: int, second: int) -> None:
        """Makes one set of their two."""
        if (first := self.find(first)) != (second := self.find(second)):
            self._parents[second] = first


@dataclass
class _Region:
    """Some layers whose outputs meet, and all that reads those before the next layers."""

    writers: list[Any] = field(default_factory=list)
    readers: list[Any] = field(default_factory=list)
    sigmoids: list[Any] = field(default_factory=list)  # of its SiLUs
    is_fixed: bool = False  # an op or an output needs its real values


def silu_input(editor: Editor, operator: Any, producers: Mapping[int, Any]) -> int | None:
    """The x, if this op is the product x * sigmoid(x)."""
    if editor.op_name(operator) == "MUL":
        first, second = map(int, operator.inputs)
        for x, gate in ((first, producers.get(second)), (second, producers.get(first))):
            if gate and editor.op_name(gate) == "LOGISTIC" and gate.inputs[0] == x:
                return x
    return None


def equalise(editor: Editor, statistics: Mapping[int, Statistics]) -> dict[int, float]:
    """Equalise a float graph, given the statistics of its layers' outputs. Tensors keep their numbers.

    Returns, for each SiLU's input that now has gains, the value below which the SiLU gives 0.
    """
    channels = _Channels(editor)
    floors: dict[int, float] = {}
    plans = [(region, _inverse_gains(channels, region, statistics)) for region in channels.regions()]
    for region, inverses in (plan for plan in plans if plan[1]):
        if region.sigmoids:
            floor = min(_floor(channels, layer, inverses, statistics) for layer in region.writers)
            floors |= {int(sigmoid.inputs[0]): floor for sigmoid in region.sigmoids}
        _apply(channels, region, inverses)
    return floors


class _Channels:
    """Numbers each channel that a convolution writes, and follows it through the graph."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self._numbers: dict[int, Array] = {}  # for each tensor, in a shape that broadcasts to its own
        self._same_gain, self._same_region = Partition(), Partition()
        self._roles: list[tuple[int, str, Any]] = []
        self._fixed = list(editor.outputs)
        self._count = 0
        self._producers = producers_of(editor.operators)
        self._readers = defaultdict(list)
        for operator in editor.operators:
            for index in operator.inputs:
                self._readers[int(index)].append(operator)
        for operator in editor.operators:
            if not self._follow(operator):
                self._fixed += map(int, operator.inputs)

    def of(self, tensor: int) -> Array:
        """A number for each of its channels. Those that are summed anywhere have the same."""
        numbers: Array = np.vectorize(self._same_gain.find)(self._numbers[int(tensor)])
        return numbers

    def regions(self) -> list[_Region]:
        """The regions whose gains are free to change."""
        found: dict[int, _Region] = defaultdict(_Region)
        for tensor, role, operator in self._roles:
            getattr(found[self._same_region.find(tensor)], role).append(operator)
        for tensor in self._fixed:
            found[self._same_region.find(tensor)].is_fixed = True
        return [region for region in found.values() if region.readers and not region.is_fixed]

    def _follow(self, operator: Any) -> bool:
        """Carry the channels' numbers through an op. False if it needs the real values of its inputs."""
        editor, name = self.editor, self.editor.op_name(operator)
        sources = [
            int(index) for index in operator.inputs if index != OMITTED and not editor.is_constant(index)
        ]
        if len(operator.outputs) != 1 or not sources:
            return False
        result = int(operator.outputs[0])
        if name in CONVOLUTIONS and len(sources) == 1:
            return self._follow_layer(operator, sources[0], result)
        if name == "LOGISTIC" and self._is_gate(sources[0], result):
            self._roles.append((sources[0], "sigmoids", operator))
            return True
        if (x := silu_input(editor, operator, self._producers)) is not None:
            sources, name = [x], "RELU"
        if not (_keeps_gains(operator) and all(source in self._numbers for source in sources)):
            return False
        numbers = self._moved(name, operator, [self._numbers[source] for source in sources])
        if numbers is None or numbers.size != editor.tensors[result].shape[np.argmax(numbers.shape)]:
            return False
        self._numbers[result] = numbers
        for source in sources:
            self._same_region.merge(source, result)
        return True

    def _follow_layer(self, operator: Any, source: int, result: int) -> bool:
        tensors = self.editor.tensors
        if _keeps_gains(operator):
            count = int(tensors[result].shape[-1])
            self._numbers[result] = np.arange(self._count, self._count + count).reshape(1, 1, 1, count)
            self._count += count
            self._roles.append((result, "writers", operator))
        # Grouped convolutions, and depthwise ones that multiply their channels, have other filters.
        filters = tensors[operator.inputs[1]]
        if source in self._numbers and self._numbers[source].shape[-1] == filters.shape[-1]:
            self._roles.append((source, "readers", operator))
            return True
        return False

    def _is_gate(self, x: int, result: int) -> bool:
        products = [silu_input(self.editor, each, self._producers) for each in self._readers[result]]
        return x in self._numbers and products == [x] and result not in self.editor.outputs

    def _moved(self, name: str, operator: Any, parts: list[Array]) -> Array | None:
        first, axis = parts[0], int(np.argmax(parts[0].shape))
        if name == "TRANSPOSE":
            return first.transpose(self.editor.value(operator.inputs[1], "int32"))
        if name in PER_CHANNEL_OPS:
            return first if len(parts) == 1 and (axis == 3 or name in ("PAD", "RELU")) else None
        if len(parts) != len(operator.inputs) or any(np.argmax(part.shape) != axis for part in parts):
            return None
        if name == "CONCATENATION" and operator.builtinOptions.axis % first.ndim == axis:
            return np.concatenate(parts, axis)
        if name == "ADD" and first.shape == parts[1].shape:
            for one, other in zip(first.ravel().tolist(), parts[1].ravel().tolist(), strict=True):
                self._same_gain.merge(one, other)
            return first
        return None


def _keeps_gains(operator: Any) -> bool:
    kinds = load_schema().ActivationFunctionType
    return getattr(operator.builtinOptions, "fusedActivationFunction", kinds.NONE) in (kinds.NONE, kinds.RELU)


def _inverse_gains(
    channels: _Channels, region: _Region, statistics: Mapping[int, Statistics]
) -> dict[int, float]:
    """The inverse of each channel's gain, by its number. Empty if they aren't worth their ops."""
    peaks: dict[int, float] = defaultdict(float)
    floor = -SIGMOID_REACH if region.sigmoids else -np.inf
    for layer in region.writers:
        seen = statistics[int(layer.outputs[0])]
        reaches = np.maximum(seen.highest, -seen.lowest.clip(floor, None))
        numbers = channels.of(layer.outputs[0]).ravel()
        for number, reach in zip(numbers.tolist(), reaches.tolist(), strict=True):
            peaks[number] = max(peaks[number], reach)
    if not (widest := max(peaks.values())):
        return {}
    shares = np.clip(np.array([*peaks.values()]) * HEADROOM / widest, 1 / MAX_GAIN, 1)
    inverses = dict(zip(peaks, (np.ceil(shares * LEVELS) / LEVELS).tolist(), strict=True))
    saved = 0.0
    for layer in region.readers:
        noise = (widest / STEPS) ** 2 / 12 * (1 - _look_up(inverses, channels.of(layer.inputs[0])) ** 2)
        name, variance = channels.editor.op_name(layer), statistics[int(layer.outputs[0])].variance
        passed_on = sum_by_channel(channels.editor.value(layer.inputs[1], "float32") ** 2 * noise, name)
        saved += float(np.mean(passed_on / (variance + 0.01 * variance.mean() + np.finfo(np.float32).tiny)))
    return inverses if saved >= MIN_NOISE_SAVED * len(region.sigmoids) else {}


def sum_by_channel(filters: Array, op: str) -> Array:
    """The sum of the weights of each of a layer's output channels."""
    sums: Array = filters.sum(axis=tuple(axis for axis in range(filters.ndim) if axis != CHANNEL_AXES[op]))
    return sums


def _look_up(inverses: Mapping[int, float], numbers: Array) -> Array:
    values: Array = np.vectorize(inverses.__getitem__)(numbers)
    return values


def _floor(
    channels: _Channels, layer: Any, inverses: Mapping[int, float], statistics: Mapping[int, Statistics]
) -> float:
    lowest = statistics[int(layer.outputs[0])].lowest.clip(-SIGMOID_REACH, None)
    return float((lowest / _look_up(inverses, channels.of(layer.outputs[0]))).min())


def _apply(channels: _Channels, region: _Region, inverses: Mapping[int, float]) -> None:
    editor = channels.editor

    def scale(layer: Any, position: int, factors: Array) -> None:
        layer.inputs = list(map(int, layer.inputs))
        if position < len(layer.inputs) and (old := layer.inputs[position]) != OMITTED:
            scaled = editor.value(old, "float32") * factors
            layer.inputs[position] = editor.add_tensor(old, "float32", value=scaled)

    for layer in region.readers:
        scale(layer, 1, _look_up(inverses, channels.of(layer.inputs[0])))
    for layer in region.writers:
        gains = 1 / _look_up(inverses, channels.of(layer.outputs[0]))
        scale(layer, 1, np.moveaxis(gains, 3, CHANNEL_AXES[editor.op_name(layer)]))
        scale(layer, 2, gains.ravel())
    for sigmoid in region.sigmoids:
        x = int(sigmoid.inputs[0])
        constant = editor.add_tensor(x, "float32", value=_look_up(inverses, channels.of(x)))
        product = editor.new_operator("MUL", x, editor.add_tensor(x, "float32"))
        product.inputs.append(constant)
        editor.give_options(product, "MulOptions")
        editor.operators.insert(editor.operators.index(sigmoid), product)
        sigmoid.inputs = list(product.outputs)
