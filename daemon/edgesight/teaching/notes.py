"""How a taught model's file is known: by the notes that are packed in it."""

import json
import zipfile
from pathlib import Path

from edgesight.models.archive import ZIP_DAMAGE, unpack
from edgesight.models.metadata import NOTES_BYTES, OUR_NOTES
from edgesight.models.structure import DAMAGE, UnreadableModel

FORMAT = 1  # the value of "taught" in the notes


def is_taught_file(path: Path) -> bool:
    """Whether teaching wrote a file, read from its end alone. False if it is damaged."""
    try:
        if not path.is_file():
            return False
        with zipfile.ZipFile(path) as archive:
            return bool(json.loads(unpack(archive, OUR_NOTES, NOTES_BYTES))["taught"] == FORMAT)
    except (OSError, RecursionError, UnreadableModel, *ZIP_DAMAGE, *DAMAGE):
        return False
