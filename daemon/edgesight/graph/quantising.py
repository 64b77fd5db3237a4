"""Whole-graph int8 from a float model and sample inputs: per-channel weights, and int8 activations.

The input and the outputs stay float, and so do the ops after the last layers. Those are where boxes and
scores are put together, so the two never share a scale.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgesight import limits
from edgesight.errors import InputError
from edgesight.graph.editor import OMITTED, Editor, producers_of
from edgesight.graph.equalising import SIGMOID_REACH, Partition, equalise, silu_input, sum_by_channel
from edgesight.graph.objects import load_schema, pack, unpack
from edgesight.graph.observing import STEPS, Statistics, best_range, observe
from edgesight.graph.rewrites import CHANNEL_AXES, MAX_WEIGHT, SHIFT, packed_files, simplify_layout
from edgesight.graph.writer import write_model
from edgesight.plumbing.files import read_limited
from edgesight.values.tensors import Array

# Their outputs must have their inputs' scale.
MOVING_OPS = {
    "AVERAGE_POOL_2D", "CONCATENATION", "DEPTH_TO_SPACE", "EXPAND_DIMS", "MAX_POOL_2D", "PAD", "RESHAPE",
    "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQUEEZE",
    "STRIDED_SLICE", "TRANSPOSE",
}  # fmt: skip
RESCALING_OPS = {"ADD", "HARD_SWISH", "LEAKY_RELU", "MEAN", "MUL", "RELU", "RELU6", "SUB"}
FIXED_SCALES = {"LOGISTIC": (1 / 256, -SHIFT), "SOFTMAX": (1 / 256, -SHIFT), "TANH": (1 / 128, 0)}
INT8_OPS = {*CHANNEL_AXES, *MOVING_OPS, *RESCALING_OPS, *FIXED_SCALES}
# The first version of each op that takes int8. It is 2 for the rest.
INT8_VERSIONS = {
    "CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4, "EXPAND_DIMS": 1, "HARD_SWISH": 1,
    "RESHAPE": 1, "SQUEEZE": 1,
}  # fmt: skip
UNBOUNDED = (-math.inf, math.inf)
# An op gives the same for any input beyond these.
REACHES = {
    "HARD_SWISH": (-3.0, math.inf),
    "LOGISTIC": (-SIGMOID_REACH, SIGMOID_REACH),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "TANH": (-SIGMOID_REACH / 2, SIGMOID_REACH / 2),
}
MAX_SPREAD = 32  # between the ranges of a last layer's channels; beyond it, the least would have few levels
MAX_BIAS = 2**30
MIN_SCALE = 1e-7

Scale = tuple[float, int]  # and zero point


class Outcome(NamedTuple):
    """How much of a model became int8."""

    layers: int
    float_ops: list[str]  # those before its last layers that had to stay float


def quantise_file(
    source: Path | str, target: Path | str, labels: str, inputs: Sequence[str], input_range: Sequence[float]
) -> Outcome:
    """`quantise` for files, like `rewrites.rewrite`. `inputs` are .npy files."""
    content = read_limited(Path(source), limits.MODEL_BYTES)
    try:
        if (model := unpack(content)) is None:
            raise InputError("its weights lie outside its graph")
        simplify_layout(model)
        outcome = quantise(model, lambda: map(np.load, inputs), (input_range[0], input_range[1]))
    except InputError as error:
        raise InputError(f"{source}: can't be quantised: {error}") from None
    write_model(Path(target), pack(model), packed_files(source, content, labels))
    return outcome


def quantise(model: Any, inputs: Callable[[], Iterable[Array]], input_range: tuple[float, float]) -> Outcome:
    """Quantise a model object in place. Raises InputError if it isn't a float model with layers.

    `inputs` gives the samples, each time that it is called. Any input within `input_range` will be held.
    """
    if len(model.subgraphs) != 1:
        raise InputError(f"it has {len(model.subgraphs)} graphs, and only a model of one can be quantised")
    _widen_constants(Editor(model, 0))
    editor = Editor(model, 0)
    layers = [int(each.outputs[0]) for each in editor.operators if _has_filters(editor, each)]
    if not layers:
        raise InputError("it has no convolutions or dense layers to quantise")
    floors = equalise(editor, _observe(model, layers, inputs))
    plan = _Plan(editor)
    statistics = _observe(model, plan.observed(), inputs)
    plan.spare_mixed_layers(statistics)
    _Conversion(editor, plan.scales(statistics, floors, input_range), statistics).run(plan.int8)
    for operator in plan.int8:
        code = model.operatorCodes[operator.opcodeIndex]
        code.version = max(code.version, INT8_VERSIONS.get(editor.op_name(operator), 2))
    return plan.outcome


def _observe(model: Any, tensors: list[int], inputs: Callable[[], Iterable[Array]]) -> dict[int, Statistics]:
    statistics = observe(model, tensors, inputs())
    if not all(np.isfinite(each.squares).all() for each in statistics.values()):
        raise InputError("it computes values that are not finite, which no scale can hold")
    return statistics


def _widen_constants(editor: Editor) -> None:
    """Weights that are stored as float16 or int8 become float32, in place of the ops that convert them."""
    kinds = load_schema().TensorType
    if any(editor.is_quantised(int(index)) for each in editor.operators for index in each.outputs):
        raise InputError("it is quantised already; start from the float model")
    if any(tensor.sparsity for tensor in editor.tensors):
        raise InputError("its weights are sparse, and only dense ones can be quantised")
    widened: dict[int, int] = {}
    kept = []
    for operator in editor.operators:
        inputs = [widened.get(index, index) for index in map(int, operator.inputs)]
        if editor.op_name(operator) == "DEQUANTIZE" and editor.is_constant(inputs[0]):
            widened[int(operator.outputs[0])] = _widened(editor, inputs[0])
            continue
        if _has_filters(editor, operator) and editor.tensors[inputs[1]].type != kinds.FLOAT32:
            inputs[1] = _widened(editor, inputs[1])
        operator.inputs = inputs
        kept.append(operator)
    editor.replace_operators(kept)


def _widened(editor: Editor, index: int) -> int:
    kinds, tensor = load_schema().TensorType, editor.tensors[index]
    dtypes = {kinds.FLOAT16: "float16", kinds.INT8: "int8", kinds.UINT8: "uint8", kinds.INT16: "int16"}
    if tensor.type not in dtypes:
        raise InputError("its weights are of a type that can't be quantised; start from the float model")
    values = editor.value(index, dtypes[tensor.type]).astype(np.float32)
    if tensor.type != kinds.FLOAT16:
        stored = tensor.quantization
        shape = [-1 if axis == stored.quantizedDimension else 1 for axis in range(values.ndim)]
        zero_points = 0 if stored.zeroPoint is None else np.reshape(stored.zeroPoint, shape)
        values = (values - zero_points) * np.reshape(stored.scale, shape)
    return editor.add_tensor(index, "float32", value=values)


def _has_filters(editor: Editor, operator: Any) -> bool:
    weights = [index for index in operator.inputs[1:] if index != OMITTED]
    return editor.op_name(operator) in CHANNEL_AXES and all(map(editor.is_constant, weights))


def _floats(editor: Editor, tensors: Iterable[int]) -> list[int]:
    float32 = load_schema().TensorType.FLOAT32
    return [int(index) for index in tensors if index != OMITTED and editor.tensors[index].type == float32]


class _Plan:
    """Which ops become int8, and the scale of each tensor that they read or write."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._producers = producers_of(editor.operators)
        self._last_layers: list[Any] = []
        self._spared: list[Any] = []
        self.int8: list[Any] = []
        ending = set(editor.outputs)  # tensors that reach an output with no layer on the way
        for operator in reversed(editor.operators):
            is_layer, is_ending = self._is_layer(operator), not ending.isdisjoint(operator.outputs)
            if is_ending and not is_layer:
                ending.update(map(int, operator.inputs))
            elif is_layer or (editor.op_name(operator) in INT8_OPS - CHANNEL_AXES.keys()):
                if _floats(editor, operator.outputs):
                    self.int8.append(operator)
                if is_ending:
                    self._last_layers.append(operator)
            elif _floats(editor, operator.outputs):
                self._spared.append(operator)

    @property
    def outcome(self) -> Outcome:
        names = sorted(map(self._editor.op_name, self._spared))
        return Outcome(sum(self._editor.op_name(each) in CHANNEL_AXES for each in self.int8), names)

    def observed(self) -> list[int]:
        """The tensors whose values `scales` and the layers need to know."""
        editor = self._editor
        read = {int(each.inputs[0]) for each in self.int8 if editor.op_name(each) in CHANNEL_AXES}
        return sorted(read.union(*self._sources(self._groups()).values()))

    def spare_mixed_layers(self, statistics: Mapping[int, Statistics]) -> None:
        """A last layer stays float if it gives unlike things as they are, such as pixels and scores."""
        for layer in self._last_layers:
            seen = statistics[int(layer.outputs[0])]
            peaks = np.maximum(seen.highest, -seen.lowest)
            if (peaks > 0).any() and peaks.max() > MAX_SPREAD * np.quantile(peaks[peaks > 0], 0.1):
                self.int8.remove(layer)
                self._spared.append(layer)

    def scales(
        self,
        statistics: Mapping[int, Statistics],
        floors: Mapping[int, float],
        input_range: tuple[float, float],
    ) -> dict[int, Scale]:
        """The scale of each tensor of the int8 ops that isn't a constant."""
        editor, groups = self._editor, self._groups()
        reaches, found = self._reaches(groups, floors), {}
        for group, sources in self._sources(groups).items():
            fixed = {self._fixed_scale(source) for source in sources}
            if sources == {editor.inputs[0]}:
                found[group] = scale_for(*input_range)
            elif len(fixed) == 1 and (scale := fixed.pop()):
                found[group] = scale
            else:
                found[group] = scale_for(*best_range([statistics[each] for each in sources], *reaches[group]))
        return {tensor: found[groups.find(tensor)] for tensor in self._activations()}

    def _is_layer(self, operator: Any) -> bool:
        """Whether an op has learnt filters. Those after a softmax only decode a box's side from its bins."""
        editor = self._editor
        if not _has_filters(editor, operator):
            return False
        before = self._producers.get(int(operator.inputs[0]))
        while before and editor.op_name(before) in ("RESHAPE", "TRANSPOSE"):
            before = self._producers.get(int(before.inputs[0]))
        return not (before and editor.op_name(before) == "SOFTMAX")

    def _fixed_scale(self, tensor: int) -> Scale | None:
        producer = self._producers.get(tensor)
        return FIXED_SCALES.get(self._editor.op_name(producer)) if producer in self.int8 else None

    def _activations(self) -> set[int]:
        """A constant that is concatenated counts too, as it must share a scale."""
        editor, found = self._editor, set()
        for operator in self.int8:
            tensors, moves = _floats(editor, [*operator.inputs, *operator.outputs]), self._moves(operator)
            found |= {tensor for tensor in tensors if moves or not editor.is_constant(tensor)}
        return found

    def _moves(self, operator: Any) -> bool:
        return self._editor.op_name(operator) in MOVING_OPS and operator in self.int8

    def _groups(self) -> Partition:
        """The sets of tensors that must share a scale."""
        groups = Partition()
        for operator in filter(self._moves, self.int8):
            for tensor in _floats(self._editor, [*operator.inputs, *operator.outputs]):
                groups.merge(int(operator.outputs[0]), tensor)
        return groups

    def _sources(self, groups: Partition) -> dict[int, set[int]]:
        """For each group, the tensors whose values are new, and not just moved."""
        moved = {int(index) for each in filter(self._moves, self.int8) for index in each.outputs}
        sources = defaultdict(set)
        for tensor in self._activations() - moved:
            sources[groups.find(tensor)].add(tensor)
        return sources

    def _reaches(self, groups: Partition, floors: Mapping[int, float]) -> dict[int, tuple[float, float]]:
        """For each group, the values beyond which nothing that reads it can tell the difference."""
        editor = self._editor
        needs = defaultdict(list, {groups.find(output): [UNBOUNDED] for output in editor.outputs})
        for operator in editor.operators:
            x = silu_input(editor, operator, self._producers)
            usual = REACHES.get(editor.op_name(operator), UNBOUNDED)
            for tensor in () if self._moves(operator) else _floats(editor, operator.inputs):
                reach = (-SIGMOID_REACH, math.inf) if tensor == x else usual
                needs[groups.find(tensor)].append((floors[tensor], math.inf) if tensor in floors else reach)
        bounds = {
            group: (min(low for low, _ in each), max(high for _, high in each))
            for group, each in needs.items()
        }
        return defaultdict(lambda: UNBOUNDED, bounds)


def scale_for(lowest: float, highest: float) -> Scale:
    """The int8 scale and zero point for a range, widened to hold 0 exactly."""
    lowest, highest = min(lowest, 0), max(highest, 0)
    scale = max((highest - lowest) / STEPS, MIN_SCALE)
    return scale, round(-lowest / scale) - SHIFT


class _Conversion:
    """Gives float tensors int8 twins, and converts between them where int8 and float ops meet."""

    def __init__(
        self, editor: Editor, scales: Mapping[int, Scale], statistics: Mapping[int, Statistics]
    ) -> None:
        self._editor, self._scales, self._statistics = editor, scales, statistics
        self._operators: list[Any] = []
        self._twins: dict[int, int] = {}
        self._only_int8: set[int] = set()  # so far, just their twins have been worked out

    def run(self, int8: Sequence[Any]) -> None:
        for operator in self._editor.operators:
            if operator in int8:
                self._convert(operator)
            else:
                self._make_float(operator.inputs)
                self._operators.append(operator)
        self._make_float(self._editor.outputs)
        self._editor.replace_operators(self._operators)

    def _convert(self, operator: Any) -> None:
        editor, name = self._editor, self._editor.op_name(operator)
        inputs, outputs = list(map(int, operator.inputs)), list(map(int, operator.outputs))
        if name in CHANNEL_AXES:
            operator.inputs = [self._twin(inputs[0]), *self._weights(name, *inputs[:3])]
        else:
            operator.inputs = [self._twin(one) if _floats(editor, [one]) else one for one in inputs]
        self._twins |= {output: self._new_tensor(output, self._scales[output]) for output in outputs}
        self._only_int8.update(outputs)
        operator.outputs = [self._twins[output] for output in outputs]
        self._operators.append(operator)
        if (fixed := FIXED_SCALES.get(name)) and fixed != self._scales[outputs[0]]:
            operator.outputs = [self._new_tensor(outputs[0], fixed)]
            self._operators.append(
                editor.new_operator("QUANTIZE", operator.outputs[0], self._twins[outputs[0]])
            )

    def _weights(self, op: str, source: int, filters: int, bias: int = OMITTED) -> list[int]:
        """Quantise a layer's filters and bias. The bias corrects the mean error of the rounded filters."""
        editor, axis, source_scale = self._editor, CHANNEL_AXES[op], self._scales[source][0]
        real = editor.value(filters, "float32").astype(np.float64)
        offsets = np.zeros(real.shape[axis]) if bias == OMITTED else editor.value(bias, "float32").ravel()
        peaks = np.abs(np.moveaxis(real, axis, 0)).reshape(len(offsets), -1).max(axis=1)
        scales = np.maximum(peaks / MAX_WEIGHT, np.abs(offsets) / source_scale / MAX_BIAS)
        scales = scales.clip(MIN_SCALE, None)
        steps = scales.reshape([-1 if other == axis else 1 for other in range(real.ndim)])
        stored = (real / steps).round()
        if len(mean := self._statistics[source].mean) == real.shape[-1]:
            offsets = offsets - sum_by_channel((stored * steps - real) * mean, op)
        new_filters = editor.add_tensor(filters, "int8", scales, value=stored, axis=axis)
        stored_bias = (offsets / scales / source_scale).round()
        return [new_filters, editor.add_tensor(filters, "int32", scales * source_scale, value=stored_bias)]

    def _twin(self, index: int) -> int:
        editor = self._editor
        if index not in self._twins and editor.is_constant(index):
            values = editor.value(index, "float32")
            scale, zero_point = self._scales.get(index) or _constant_scale(values)
            stored = ((values / scale).round() + zero_point).clip(-SHIFT, MAX_WEIGHT)
            self._twins[index] = self._new_tensor(index, (scale, zero_point), stored)
        elif index not in self._twins:
            self._twins[index] = self._new_tensor(index, self._scales[index])
            self._operators.append(editor.new_operator("QUANTIZE", index, self._twins[index]))
        return self._twins[index]

    def _make_float(self, tensors: Iterable[int]) -> None:
        for index in sorted(self._only_int8.intersection(map(int, tensors))):
            self._only_int8.remove(index)
            self._operators.append(self._editor.new_operator("DEQUANTIZE", self._twins[index], index))

    def _new_tensor(self, like: int, scale: Scale, value: Array | None = None) -> int:
        return self._editor.add_tensor(like, "int8", [scale[0]], scale[1], value=value)


def _constant_scale(values: Array) -> Scale:
    """A constant's scale: a power of two, if that holds the values exactly."""
    lowest = min(float(values.min()), 0)
    scale, zero_point = scale_for(lowest, float(values.max()))
    power = 2.0 ** math.ceil(math.log2(scale))
    return (scale, zero_point) if (values % power).any() else (power, round(-lowest / power) - SHIFT)
