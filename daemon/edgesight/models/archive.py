"""Zip files: a model that was downloaded in one, and the files packed onto the end of a model."""

import io
import zipfile
import zlib
from pathlib import PurePosixPath
from typing import NamedTuple

from edgesight import limits
from edgesight.models.exports import export_advice
from edgesight.models.structure import UnreadableModel

ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
MODEL_SUFFIXES = (".tflite", ".lite")
MAX_NAMES_SHOWN = 5
_FIRST_ENTRY, _DIRECTORY_ENTRY = b"PK\x03\x04", b"PK\x01\x02"


class ZippedModel(NamedTuple):
    """A model as its maker's zip holds it."""

    name: str
    content: bytes
    labels: str | None  # the text of a labels.txt beside it


def is_zip(content: bytes) -> bool:
    """Whether the file is a zip. A model that only ends in one is not."""
    return content.startswith(_FIRST_ENTRY)


def open_zip(content: bytes) -> zipfile.ZipFile:
    """Open a zip in memory. Raises UnreadableModel past the limit, and ZIP_DAMAGE."""
    # Counted first, as zipfile parses the whole directory at once.
    if content.count(_DIRECTORY_ENTRY) > limits.ZIP_FILES:
        raise UnreadableModel(f"it holds more files than the limit of {limits.ZIP_FILES:,}")
    return zipfile.ZipFile(io.BytesIO(content))


def unpack(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    """Unpack one file of at most `limit` bytes. Raises UnreadableModel, and ZIP_DAMAGE."""
    entry = archive.getinfo(name)
    if entry.file_size > limit:
        raise UnreadableModel(f"its packed {name} is larger than the limit of {limits.describe_size(limit)}")
    # zipfile puts no bound on what the other methods expand to.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
        raise UnreadableModel(f"its packed {name} is encrypted, or not compressed by deflate; unzip it first")
    with archive.open(entry) as file:
        return file.read(limit)


def read_zipped_model(content: bytes) -> ZippedModel:
    """The one model in a zip, as Teachable Machine and Edge Impulse give it. Raises UnreadableModel."""
    try:
        archive = open_zip(content)
        paths = {PurePosixPath(name): name for name in archive.namelist() if not name.startswith("__MACOSX/")}
        model = _only_model(list(paths))
        beside = (path for path in paths if path.parent == model.parent)
        labels = next((paths[path] for path in beside if path.name.lower() == "labels.txt"), None)
        return ZippedModel(
            model.name,
            unpack(archive, paths[model], limits.MODEL_BYTES),
            labels and unpack(archive, labels, limits.LABEL_BYTES).decode("utf-8-sig"),
        )
    except UnicodeDecodeError:
        raise UnreadableModel("a name or the labels.txt in it is not UTF-8 text") from None
    except ZIP_DAMAGE:
        raise UnreadableModel("the zip is truncated or damaged; fetch it again") from None


def _only_model(paths: list[PurePosixPath]) -> PurePosixPath:
    models = [path for path in paths if path.suffix.lower() in MODEL_SUFFIXES]
    models = models or [path for path in paths if path.suffix.lower() == ".onnx"]
    if len(models) == 1:
        return models[0]
    if models:
        shown = ", ".join(path.name for path in models[:MAX_NAMES_SHOWN])
        raise UnreadableModel(f"it holds {len(models)} models ({shown}); unzip it, and name one")
    advice = next(
        (f"; its {path.name} is {text}" for path in paths if (text := export_advice(path.name))), ""
    )
    raise UnreadableModel(
        f"the zip holds no .tflite or .onnx{advice or '; download the model as TensorFlow Lite'}"
    )
