"""An existing .tflite as LiteRT's objects, which rewrites change in place and then pack again."""

import importlib
from typing import Any

from edgesight.errors import Unavailable
from edgesight.graph.writer import AligningBuilder


def load_schema() -> Any:
    """LiteRT's generated classes for the TFLite schema."""
    try:
        return importlib.import_module("ai_edge_litert.schema_py_generated")
    except ImportError:
        raise Unavailable(
            "rewriting a model needs the ai-edge-litert package, which is built only for 64-bit systems. "
            "Rewrite the model on one of those, and copy the file here"
        ) from None


def unpack(content: bytes) -> Any | None:
    """A file as a model object. None if its weights lie outside the flatbuffer, where packing moves them."""
    model = load_schema().ModelT.InitFromPackedBuf(content, 0)
    return None if any(buffer.offset > 1 for buffer in model.buffers or ()) else model


def pack(model: Any) -> bytes:
    """A model object as a flatbuffer."""
    builder = AligningBuilder(sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None))
    return builder.to_bytes(model.Pack(builder))
