"""What a model file says about itself: TFLite metadata and packed files, or ONNX properties."""

import ast
import io
import json
import math
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, get_args

import numpy as np
from flatbuffers import encode, packer
from flatbuffers.number_types import Float32Flags, Int32Flags, Uint8Flags
from flatbuffers.table import Table

from edgesight import limits
from edgesight.config.schema import ChannelOrder, Resize, Task
from edgesight.models.archive import ZIP_DAMAGE, open_zip, unpack
from edgesight.models.calibration import Calibration, parse_calibration
from edgesight.models.structure import DAMAGE, MAX_ENDPOINTS, UnreadableModel
from edgesight.values.tensors import Array

OUR_NOTES = "edgesight.json"
ULTRALYTICS_NOTES = ("metadata.json", "temp_meta.txt", "TFLITE_ULTRALYTICS_METADATA.json")
NOTES_BYTES = 256 * limits.KIB  # parsing a Python literal takes hundreds of times its size

# Field numbers and enum values in TensorFlow Lite's metadata schema, which has no light Python package.
MODEL_SUBGRAPHS = 3
SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS, SUBGRAPH_CUSTOM = 2, 3, 9
TENSOR_NAME, TENSOR_PROCESS_UNITS, TENSOR_FILES = 0, 4, 6
UNIT_KIND, UNIT_OPTIONS, NORMALISATION, CALIBRATION = 0, 1, 1, 2
MEAN, STD = 0, 1
TRANSFORM, DEFAULT_SCORE = 0, 1
FILE_NAME, FILE_KIND, FILE_LOCALE = 0, 2, 3
LABEL_FILE_KINDS, CALIBRATION_FILE_KIND = (2, 3), 4
CUSTOM_NAME, CUSTOM_DATA = 0, 1

# The same for MediaPipe's object detector schema.
DETECTOR_METADATA = "DETECTOR_METADATA"
DETECTOR_ANCHORS, DETECTOR_DECODING = 1, 2
DECODING_CLASSES, DECODING_VALUES, DECODING_SCALES, DECODING_EXPONENTIAL, DECODING_SIGMOID = 0, 2, 6, 10, 11


@dataclass(frozen=True, eq=False)
class DetectorOptions:
    """How MediaPipe decodes a detector that has no post-process op."""

    anchors: Array  # a row for each: its centre's x and y, its width and its height
    class_count: int
    values: int  # for each anchor
    scales: tuple[float, ...]  # by which the offsets of x, y, width and height are divided
    exponential_sizes: bool
    logits: bool


class CalibrationFile(NamedTuple):
    """The packed file that holds a score calibration, and the settings that go with it."""

    name: str
    transform: int
    default_score: float


@dataclass(frozen=True)
class Metadata:
    """What a model file states. None where it is silent."""

    task: Task | None = None
    decoder: str | None = None
    resize: Resize | None = None
    channel_order: ChannelOrder | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    output_names: tuple[str, ...] = ()
    label_file: str | None = None
    labels: dict[int, str] = field(default_factory=dict)
    calibration_file: CalibrationFile | None = None
    calibration: Calibration | None = None
    ultralytics_task: str | None = None
    lists_boxes: bool = False  # it was exported with NMS, or needs none
    keypoint_shape: tuple[int, int] | None = None  # how many, and the values of each
    keypoint_names: tuple[str, ...] = ()
    detector: DetectorOptions | None = None


def read_metadata(content: bytes, flatbuffer: bytes, *, is_compiled: bool = False) -> Metadata:
    """Read a whole file's packed files, and its TFLITE_METADATA buffer. Raises UnreadableModel.

    An accelerator's compiler keeps that buffer, but drops the packed files that it names.
    """
    try:
        metadata = _from_flatbuffer(flatbuffer) if flatbuffer else Metadata()
        if zipfile.is_zipfile(io.BytesIO(content)):
            return _with_packed_files(metadata, open_zip(content))
    except (*DAMAGE, *ZIP_DAMAGE, SyntaxError, MemoryError):
        raise UnreadableModel("the metadata in the model file is damaged; fetch it again") from None
    missing = metadata.label_file or (metadata.calibration_file and metadata.calibration_file.name)
    if missing and not is_compiled:
        raise UnreadableModel(f"the model file is truncated: its {missing} is missing; fetch it again")
    return metadata


class _Node:
    """A flatbuffer table, read by field number."""

    def __init__(self, buffer: bytes, position: int) -> None:
        self._table = Table(buffer, position)

    def _offset(self, number: int) -> int:
        return int(self._table.Offset(4 + 2 * number))

    def byte(self, number: int) -> int:
        return int(self._table.Bytes[self._table.Pos + at]) if (at := self._offset(number)) else 0

    def integer(self, number: int) -> int:
        return int(self._table.GetSlot(4 + 2 * number, 0, Int32Flags))

    def real(self, number: int) -> float:
        return float(self._table.GetSlot(4 + 2 * number, 0.0, Float32Flags))

    def data(self, number: int) -> bytes:
        return bytes(self._table.GetVectorAsNumpy(Uint8Flags, at)) if (at := self._offset(number)) else b""

    def float_tables(self, number: int, fields: int) -> Array:
        """A row for each child. There are tens of thousands, which are too slow to read one by one."""
        at, content = self._offset(number), self._table.Bytes
        words, shorts = (np.frombuffer(content, f"<i{size}", len(content) // size) for size in (4, 2))
        slots = self._table.Vector(at) + 4 * np.arange(min(self._table.VectorLen(at), len(words)))
        tables = slots + words[slots // 4]
        vtables = ((tables - words[tables // 4]) // 2)[:, None]
        entries = 2 + np.arange(fields)
        offsets = shorts.take(vtables + entries, mode="clip") * (2 * entries < shorts[vtables])
        rows: Array = np.where(offsets, words.view("<f4")[(tables[:, None] + offsets) // 4], 0)
        return rows

    def text(self, number: int) -> str:
        return str(self._table.String(self._table.Pos + at).decode()) if (at := self._offset(number)) else ""

    def floats(self, number: int) -> tuple[float, ...]:
        at = self._offset(number)
        return tuple(self._table.GetVectorAsNumpy(Float32Flags, at)[:4].tolist()) if at else ()

    def child(self, number: int) -> "_Node":
        return _Node(self._table.Bytes, self._table.Indirect(self._table.Pos + self._offset(number)))

    def children(self, number: int) -> list["_Node"]:
        if not (at := self._offset(number)):
            return []
        start, count = self._table.Vector(at), min(self._table.VectorLen(at), MAX_ENDPOINTS)
        return [_Node(self._table.Bytes, self._table.Indirect(start + 4 * n)) for n in range(count)]


def _root(buffer: bytes) -> _Node:
    return _Node(buffer, encode.Get(packer.uoffset, buffer, 0))


def _from_flatbuffer(buffer: bytes) -> Metadata:
    subgraphs = _root(buffer).children(MODEL_SUBGRAPHS)
    if not subgraphs:
        return Metadata()
    outputs = subgraphs[0].children(SUBGRAPH_OUTPUTS)
    files = [file for output in outputs for file in output.children(TENSOR_FILES)]
    label_files = sorted(
        (file for file in files if file.byte(FILE_KIND) in LABEL_FILE_KINDS), key=_is_foreign
    )
    metadata = Metadata(
        output_names=tuple(output.text(TENSOR_NAME) for output in outputs),
        label_file=label_files[0].text(FILE_NAME) if label_files else None,
        calibration_file=next(filter(None, map(_calibration_file, outputs)), None),
    )
    for custom in subgraphs[0].children(SUBGRAPH_CUSTOM):
        if custom.text(CUSTOM_NAME) == DETECTOR_METADATA:
            metadata = replace(metadata, detector=_detector_options(_root(custom.data(CUSTOM_DATA))))
    for tensor in subgraphs[0].children(SUBGRAPH_INPUTS)[:1]:
        for unit in tensor.children(TENSOR_PROCESS_UNITS):
            if unit.byte(UNIT_KIND) == NORMALISATION:
                options = unit.child(UNIT_OPTIONS)
                return _with_normalisation(metadata, options.floats(MEAN), options.floats(STD))
    return metadata


def _is_foreign(file: _Node) -> bool:
    """Whether a label file is not in English. One with no locale counts, as it often holds ids."""
    return file.text(FILE_LOCALE).lower().replace("_", "-").partition("-")[0] != "en"


def _calibration_file(tensor: _Node) -> CalibrationFile | None:
    """A tensor's calibration file. By the schema, it applies only if the tensor has its options too."""
    units = [unit for unit in tensor.children(TENSOR_PROCESS_UNITS) if unit.byte(UNIT_KIND) == CALIBRATION]
    files = [file for file in tensor.children(TENSOR_FILES) if file.byte(FILE_KIND) == CALIBRATION_FILE_KIND]
    if not (units and files):
        return None
    options = units[0].child(UNIT_OPTIONS)
    return CalibrationFile(files[0].text(FILE_NAME), options.byte(TRANSFORM), options.real(DEFAULT_SCORE))


def _detector_options(root: _Node) -> DetectorOptions:
    decoding = root.child(DETECTOR_DECODING)
    scales = tuple(decoding.real(DECODING_SCALES + axis) for axis in range(4))
    if not all(scales) or decoding.integer(DECODING_VALUES) < 4:
        raise ValueError
    return DetectorOptions(
        anchors=root.child(DETECTOR_ANCHORS).child(0).float_tables(0, 4),
        class_count=decoding.integer(DECODING_CLASSES),
        values=decoding.integer(DECODING_VALUES),
        scales=scales,
        exponential_sizes=bool(decoding.byte(DECODING_EXPONENTIAL)),
        logits=bool(decoding.byte(DECODING_SIGMOID)),
    )


def _with_normalisation(metadata: Metadata, mean: Any, std: Any) -> Metadata:
    mean, std = (tuple(map(float, v if isinstance(v, list | tuple) else [v])) for v in (mean, std))
    if {len(mean), len(std)} - {1, 3} or 0 in std or not all(map(math.isfinite, mean + std)):
        raise ValueError
    return replace(metadata, mean=mean, std=std)


def _with_packed_files(metadata: Metadata, archive: zipfile.ZipFile) -> Metadata:
    names = archive.namelist()
    if file := metadata.calibration_file:
        names.remove(file.name)  # it is no label file; if it is missing, the model is damaged
        text = _unpack(archive, file.name, limits.LABEL_BYTES)
        metadata = replace(metadata, calibration=parse_calibration(text, file.transform, file.default_score))
    if OUR_NOTES in names:
        metadata = _with_our_notes(metadata, json.loads(_unpack(archive, OUR_NOTES, NOTES_BYTES)))
    for name in ULTRALYTICS_NOTES:
        if name in names and "names" in (notes := _literal(_unpack(archive, name, NOTES_BYTES))):
            return _with_ultralytics_notes(metadata, notes)
    texts = [name for name in names if name.lower().endswith(".txt")]
    choices = [
        name for name in [metadata.label_file, *sorted(texts, key=_looks_unlike_labels)] if name in names
    ]
    if not choices:
        return metadata
    # Here line N is class N, by the metadata's own rule.
    lines = _unpack(archive, str(choices[0]), limits.LABEL_BYTES).splitlines()[: limits.CLASSES]
    return replace(metadata, labels=dict(enumerate(line.strip() for line in lines)))


def _looks_unlike_labels(name: str) -> bool:
    return "label" not in name.lower()


def _unpack(archive: zipfile.ZipFile, name: str, limit: int) -> str:
    return unpack(archive, name, limit).decode("utf-8-sig")


def _literal(text: str) -> Any:
    """Parse Ultralytics' notes, which have been written both as JSON and as a Python dict."""
    return ast.literal_eval(text) if text.startswith("{'") else json.loads(text)


def _with_our_notes(metadata: Metadata, notes: dict[str, Any]) -> Metadata:
    for key, kind in (("task", Task), ("resize", Resize), ("channels", ChannelOrder)):
        if notes.get(key) not in (None, *get_args(kind)):
            raise UnreadableModel(f"its {OUR_NOTES} has an unknown {key}")
    decoder = str(notes["decoder"]) if notes.get("decoder") is not None else None
    metadata = replace(metadata, task=notes.get("task"), decoder=decoder, resize=notes.get("resize"))
    metadata = replace(metadata, channel_order=notes.get("channels"))
    if notes.get("mean") is None and notes.get("std") is None:
        return metadata
    return _with_normalisation(metadata, notes.get("mean") or 0, notes.get("std") or 1)


def metadata_from_properties(properties: dict[str, str]) -> Metadata:
    """Read an ONNX file's properties, where Ultralytics writes each note as a Python literal."""
    notes: dict[str, Any] = dict(properties)
    for key in {"names", "args", "end2end", "nms", "kpt_shape", "kpt_names"} & notes.keys():
        with suppress(*DAMAGE, SyntaxError, MemoryError, RecursionError):
            notes[key] = ast.literal_eval(notes[key][:NOTES_BYTES])
    if not isinstance(notes.get("names"), dict | list):
        return Metadata()
    try:
        return _with_ultralytics_notes(Metadata(), notes)
    except DAMAGE:
        raise UnreadableModel("the metadata in the model file is damaged; fetch it again") from None


def _with_ultralytics_notes(metadata: Metadata, notes: dict[str, Any]) -> Metadata:
    names = notes["names"]
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    task = str(notes.get("task", "detect"))
    count, values = notes.get("kpt_shape") or (0, 3)
    if values not in (2, 3):
        raise ValueError
    keypoint_names = next(iter((notes.get("kpt_names") or {}).values()), ())  # they are listed for each class
    return replace(
        metadata,
        labels={int(class_id): str(name) for class_id, name in pairs},
        ultralytics_task=task,
        lists_boxes=bool(notes.get("end2end") or notes.get("nms") or (notes.get("args") or {}).get("nms")),
        keypoint_shape=(int(count), values) if count else None,
        keypoint_names=tuple(map(str, keypoint_names)),
        mean=(0.0,),
        std=(255.0,),
        resize="crop" if task == "classify" else "letterbox",
    )
