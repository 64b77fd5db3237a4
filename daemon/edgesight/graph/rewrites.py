"""Making a ready model faster. Whoever asks for a rewrite checks its answers and its speed before use."""

import copy
import io
import json
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgesight import limits
from edgesight.errors import InputError
from edgesight.graph.editor import OMITTED, Editor, copy_subgraph
from edgesight.graph.folding import fold_focus, fold_pads
from edgesight.graph.layout import cancel_transposes, transposed_values
from edgesight.graph.objects import pack, unpack
from edgesight.graph.resizing import add_sizes, resize
from edgesight.graph.writer import write_model
from edgesight.plumbing.files import read_limited
from edgesight.values.opcodes import SSD_OP
from edgesight.values.tensors import SIZES_FILE, Array

SHIFT = 128
MAX_WEIGHT = 127
MIN_SAVED_OPS = 0.05  # as a share: for less, checking a copy on each board isn't worth the time
IMAGE_SIZE = re.compile(rb"""(["']imgsz["']\s*:\s*)(\[[^]]*]|\([^)]*\)|\d+)""")  # in JSON or a Python dict
CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
SIGNED_OPS = {
    "ADD", "ARG_MAX", "AVERAGE_POOL_2D", "CONCATENATION", "DEQUANTIZE", "HARD_SWISH", "LEAKY_RELU",
    "LOGISTIC", "MAXIMUM", "MAX_POOL_2D", "MEAN", "MINIMUM", "MUL", "PAD", "QUANTIZE", "RELU", "RELU6",
    "RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SOFTMAX", "SPLIT", "SQUEEZE",
    "STRIDED_SLICE", "SUB", "TANH", "TRANSPOSE",
}  # fmt: skip


def uint8_to_int8(model: Any) -> bool:
    """Convert the legacy uint8 scheme to per-channel int8, which XNNPACK runs on dot-product instructions.

    Activations move down by 128, which changes no value. Filters must lose their zero point, and a channel
    that then overflows is rounded again on a coarser scale: that is where answers can change.
    """
    conversions = [_Conversion(Editor(model, index)) for index in range(len(model.subgraphs))]
    worthwhile = [conversion for conversion in conversions if conversion.is_worthwhile()]
    for conversion in worthwhile:
        conversion.run()
    return bool(worthwhile)


def centre_filters(stored: Array, zero_point: int, axis: int) -> tuple[Array, Array]:
    """Weights within ±127 with no zero point, and by how much each channel's scale grew to get them there."""
    centred = stored.astype(np.float32) - zero_point
    within_channel = tuple(other for other in range(stored.ndim) if other != axis)
    growth = np.maximum(np.abs(centred).max(axis=within_channel, keepdims=True) / MAX_WEIGHT, 1)
    return (centred / growth).round(), growth.ravel()


class _Conversion:
    """Gives each uint8 tensor an int8 twin. Unknown ops keep uint8, with conversions round them."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._operators: list[Any] = []
        self._twins: dict[int, int] = {}
        self._only_signed: set[int] = set()  # so far, just their twins have been worked out

    def is_worthwhile(self) -> bool:
        return any(map(self._has_legacy_filters, self._editor.operators))

    def run(self) -> None:
        for operator in self._editor.operators:
            inputs, name = list(map(int, operator.inputs)), self._editor.op_name(operator)
            if self._has_legacy_filters(operator):
                weights = self._per_channel(*inputs[:3], axis=CHANNEL_AXES[name])
                self._make_signed(operator, [self._signed(inputs[0]), *weights])
            elif name == "CONCATENATION":
                self._make_signed(operator, [self._rescaled(one, int(operator.outputs[0])) for one in inputs])
            elif name in SIGNED_OPS:
                self._make_signed(operator, [self._signed(one) for one in inputs])
            else:
                if name == SSD_OP:
                    inputs[1] = self._dequantised(inputs[1])  # it does so itself, but slowly
                operator.inputs = [self._unsigned(one) for one in inputs]
            self._operators.append(operator)
        for output in self._editor.outputs:
            self._unsigned(output)
        self._editor.replace_operators(self._operators)

    def _has_legacy_filters(self, operator: Any) -> bool:
        editor = self._editor
        if editor.op_name(operator) not in CHANNEL_AXES:
            return False
        source, *weights = (int(index) for index in operator.inputs if index != OMITTED)
        ends = (source, weights[0], operator.outputs[0])
        return all(map(editor.is_quantised_uint8, ends)) and all(map(editor.is_constant, weights))

    def _per_channel(self, source: int, filters: int, bias: int = OMITTED, *, axis: int) -> list[int]:
        editor = self._editor
        scale, zero_point = editor.quantisation(filters)
        weights, growth = centre_filters(editor.value(filters, "uint8"), zero_point, axis)
        new_filters = editor.add_tensor(filters, "int8", scale * growth, value=weights, axis=axis)
        if bias == OMITTED:
            return [new_filters, OMITTED]
        offsets = (editor.value(bias, "int32") / growth.astype(np.float64)).round()
        scales = editor.quantisation(source)[0] * scale * growth
        return [new_filters, editor.add_tensor(bias, "int32", scales, value=offsets)]

    def _make_signed(self, operator: Any, inputs: list[int]) -> None:
        operator.inputs, operator.outputs = inputs, list(map(int, operator.outputs))
        for at, output in enumerate(operator.outputs):
            if self._editor.is_quantised_uint8(output):
                operator.outputs[at] = self._twins[output] = self._new_twin(output)
                self._only_signed.add(output)

    def _signed(self, index: int) -> int:
        editor = self._editor
        if index not in self._twins and editor.is_quantised_uint8(index):
            if editor.is_constant(index):
                self._twins[index] = self._new_twin(index, editor.value(index, "uint8").astype(int) - SHIFT)
            else:  # by way of floats, as XNNPACK has those two steps and not the direct one
                real = self._convert("DEQUANTIZE", index, editor.add_tensor(index, "float32"))
                self._twins[index] = self._convert("QUANTIZE", real, self._new_twin(index))
        return self._twins.get(index, index)

    def _unsigned(self, index: int) -> int:
        if index in self._only_signed:
            self._only_signed.remove(index)
            self._convert("QUANTIZE", self._twins[index], index)
        return index

    def _rescaled(self, index: int, to_match: int) -> int:
        """A tensor's int8 twin at another's scale, as int8 concatenation can't join different scales."""
        editor = self._editor
        if not editor.is_quantised_uint8(index):
            return index
        scale, zero_point = editor.quantisation(to_match)
        if editor.quantisation(index) == (scale, zero_point):
            return self._signed(index)
        rescaled = editor.add_tensor(index, "int8", [scale], zero_point - SHIFT)
        return self._convert("QUANTIZE", self._signed(index), rescaled)

    def _dequantised(self, index: int) -> int:
        if index not in self._twins:
            return index
        return self._convert("DEQUANTIZE", self._twins[index], self._editor.add_tensor(index, "float32"))

    def _new_twin(self, index: int, value: Array | None = None) -> int:
        scale, zero_point = self._editor.quantisation(index)
        return self._editor.add_tensor(index, "int8", [scale], zero_point - SHIFT, value=value)

    def _convert(self, op: str, source: int, result: int) -> int:
        self._operators.append(self._editor.new_operator(op, source, result))
        return result


def with_float_ends(content: bytes, *, outputs: bool) -> tuple[bytes, int]:
    """The model with float inputs, and perhaps outputs, and how many ops it gained.

    LiteRT converts quantised ends on the CPU, so only float ones can pass between two models on a GPU.
    """
    if (model := unpack(content)) is None:
        return content, 0
    editor = Editor(model, 0)
    before, after = [], []
    for index in filter(editor.is_quantised, editor.inputs):
        editor.replace_end(index, real := editor.add_tensor(index, "float32"))
        before.append(editor.new_operator("QUANTIZE", real, index))
    for index in filter(editor.is_quantised, editor.outputs if outputs else []):
        editor.replace_end(index, real := editor.add_tensor(index, "float32"))
        after.append(editor.new_operator("DEQUANTIZE", index, real))
    if not (before or after):
        return content, 0
    editor.replace_operators([*before, *editor.operators, *after])
    return pack(model), len(before + after)


def simplify_layout(model: Any) -> bool:
    """Removes the transposes, pads and slices that a conversion from channels-first left behind."""
    applied = False
    for index in range(len(model.subgraphs)):
        draft = copy.copy(model)
        for kind in ("subgraphs", "buffers", "operatorCodes"):
            setattr(draft, kind, list(getattr(model, kind) or ()))
        draft.subgraphs[index] = copy_subgraph(model.subgraphs[index])
        editor = Editor(draft, index)
        if any(tensor.isVariable or _is_dynamic(tensor) for tensor in editor.tensors):
            continue
        before = editor.needed(editor.operators)
        operators = fold_focus(editor, before)
        transposed = transposed_values(editor, operators)
        operators = fold_pads(editor, cancel_transposes(editor, operators))
        is_shorter = len(operators) < len(before) * (1 - MIN_SAVED_OPS)
        if is_shorter and transposed_values(editor, operators) <= transposed:
            editor.replace_operators(operators)
            vars(model).update(vars(draft))
            applied = True
    return applied


def _is_dynamic(tensor: Any) -> bool:
    """Whether more than its batch is left open, so that its stated shape may not be its real one."""
    return tensor.shapeSignature is not None and -1 in tensor.shapeSignature[1:]


REWRITES = {"uint8 to per-channel int8": uint8_to_int8, "fewer transposes and pads": simplify_layout}


def rewrite(
    source: Path | str, target: Path | str, labels: str = "", sizes: Sequence[Sequence[int]] = ()
) -> list[str]:
    """The names of the rewrites that applied. If none did, nothing is written.

    The new file has the inputs, outputs, metadata and packed files of the old. `labels` is a label
    file's text, to pack if the old one has no files. It also takes each of `sizes`, a width and a height,
    that its graph allows, and lists their shapes in a packed file.
    """
    content = read_limited(Path(source), limits.MODEL_BYTES)
    if (model := unpack(content)) is None:
        return []
    applied = [name for name, apply in REWRITES.items() if apply(model)]
    listed = {}
    if sizes and (shapes := add_sizes(model, sizes)):
        applied.append("several sizes")
        listed[SIZES_FILE] = json.dumps(shapes).encode()
    if applied:
        write_model(Path(target), pack(model), packed_files(source, content, labels) | listed)
    return applied


def resize_file(source: Path | str, target: Path | str, labels: str, size: Sequence[int]) -> list[str]:
    """Like `rewrite`, but the new file has this one size. Raises InputError if the graph doesn't allow it."""
    content, (width, height) = read_limited(Path(source), limits.MODEL_BYTES), size
    try:
        if (model := unpack(content)) is None:
            raise InputError("its weights lie outside its graph")
        resize(model, size)
    except InputError as error:
        raise InputError(f"{source}: can't be resized to {width}x{height}: {error}") from None
    applied = [name for name, apply in REWRITES.items() if apply(model)]
    files = {
        name: IMAGE_SIZE.sub(rb"\g<1>[%d, %d]" % (height, width), text)
        for name, text in packed_files(source, content, labels).items()
    }
    write_model(Path(target), pack(model), files)
    return [f"resized to {width}x{height}", *applied]


def packed_files(source: Path | str, content: bytes, labels: str) -> dict[str, bytes]:
    """The files at a model's end, or else `labels` as one."""
    instead = {"labels.txt": labels.encode()} if labels else {}
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return instead
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > limits.MODEL_BYTES:
            limit = limits.describe_size(limits.MODEL_BYTES)
            raise InputError(f"{source}: its packed files are larger than the limit of {limit}")
        return {name: archive.read(name) for name in archive.namelist()} or instead
