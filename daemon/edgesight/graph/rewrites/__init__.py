"""Making a ready model faster. Whoever asks for a rewrite checks its answers and its speed before use."""

import io
import zipfile
from pathlib import Path

from edgesight import limits
from edgesight.errors import InputError
from edgesight.graph.flatbuffer import pack, unpack, write_model
from edgesight.graph.rewrites import int8

REWRITES = {"uint8 to per-channel int8": int8.rewrite}


def rewrite(source: Path | str, target: Path | str, labels: str = "") -> list[str]:
    """The names of the rewrites that applied. If none did, nothing is written.

    The new file has the inputs, outputs, metadata and packed files of the old. `labels` is a label
    file's text, to pack if the old one has no files.
    """
    content = limits.read_limited(Path(source), limits.MODEL_BYTES)
    if (model := unpack(content)) is None:
        return []
    applied = [name for name, apply in REWRITES.items() if apply(model)]
    if applied:
        files = _packed_files(source, content) or ({"labels.txt": labels.encode()} if labels else {})
        write_model(Path(target), pack(model), files)
    return applied


def _packed_files(source: Path | str, content: bytes) -> dict[str, bytes]:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > limits.MODEL_BYTES:
            limit = limits.describe_size(limits.MODEL_BYTES)
            raise InputError(f"{source}: its packed files are larger than the limit of {limit}")
        return {name: archive.read(name) for name in archive.namelist()}
