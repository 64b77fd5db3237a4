"""The .tflite format, through LiteRT's object API. Authoring and rewrites both write with `pack`."""

import importlib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flatbuffers

from edgesight.atomic import write_atomically
from edgesight.errors import Unavailable
from edgesight.tensors import Array

ALIGNMENT = 16  # of weights, as the schema asks


def load_schema() -> Any:
    try:
        return importlib.import_module("ai_edge_litert.schema_py_generated")
    except ImportError:
        raise Unavailable(
            "writing a model needs the ai-edge-litert package, which is built only for 64-bit systems. "
            "Write the model on one of those, and copy the file here"
        ) from None


class _AligningBuilder(flatbuffers.Builder):  # type: ignore[misc]
    def CreateNumpyVector(self, array: Array) -> Any:  # noqa: N802
        if array.dtype == "uint8":
            self.Prep(ALIGNMENT, array.nbytes)
        return super().CreateNumpyVector(array)


def unpack(content: bytes) -> Any | None:
    """None if the model's weights lie outside its flatbuffer, at places that packing it again would move."""
    model = load_schema().ModelT.InitFromPackedBuf(content, 0)
    return None if any(buffer.offset > 1 for buffer in model.buffers or ()) else model


def pack(model: Any) -> bytes:
    weights = sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None)
    builder = _AligningBuilder(weights + weights // 16 + 4096)  # growing would double it
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


def write_model(path: Path, flatbuffer: bytes, packed_files: Mapping[str, bytes]) -> None:
    """The files go in a zip after the model, which is where TFLite's own tools keep labels."""
    with write_atomically(path) as file:
        file.write(flatbuffer)
        if packed_files:
            with zipfile.ZipFile(file, "w") as archive:
                for name, content in packed_files.items():
                    archive.writestr(zipfile.ZipInfo(name), content)  # undated: equal models, equal files


def opcode_index(model: Any, op: str) -> int:
    """Where a builtin op is in the model's table of codes. Adds it if need be."""
    schema = load_schema()
    builtin = getattr(schema.BuiltinOperator, op)
    codes = [builtin_code(code) for code in model.operatorCodes]
    if builtin in codes:
        return codes.index(builtin)
    short = min(builtin, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=short, builtinCode=builtin))
    return len(codes)


def builtin_code(code: Any) -> int:
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))
