"""Writing the config file: durably, and never over a change that was made meanwhile."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from edgesight import limits
from edgesight.config.document import Document
from edgesight.config.patches import Conflict, patched, refuse_conflicts
from edgesight.config.schema import LoadedFile
from edgesight.config.text import Table, rewritten
from edgesight.errors import InputError, Unavailable
from edgesight.plumbing.files import read_text, write_atomically

MEANWHILE = "in the config file, which has not been reloaded since"


def why_unwritable(path: Path) -> str | None:
    """Why the daemon can't replace the file, or None. A read-only one is left alone, even by root."""
    path = path.resolve()
    with suppress(OSError):
        if path.stat().st_mode & stat.S_IWUSR and all(os.access(p, os.W_OK) for p in (path, path.parent)):
            return None
    return f"{path} can't be written by the daemon"


def save_patch(running: LoadedFile, patch: Table, new_text: str) -> None:
    """Write `new_text`, the running text under the patch. Raises InputError, Conflict or Unavailable.

    A file that its owner has changed and not yet reloaded is patched instead, so that change stays in it.
    """
    text = read_text(running.path, limits.CONFIG_BYTES)
    if text != running.text:
        table = Document(running.path, text).table
        refuse_conflicts(running.table, table, patch, MEANWHILE)
        new_text = rewritten(text, patched(table, patch))
    replace_text(running.path, text, new_text)


def replace_text(path: Path, old: str, new: str) -> None:
    """Replace the file's text, keeping its mode, owner and links. Raises Conflict unless it holds `old`."""
    if len(content := new.encode()) > limits.CONFIG_BYTES:
        raise InputError(f"the config would pass the limit of {limits.describe_size(limits.CONFIG_BYTES)}")
    if cause := why_unwritable(path):
        raise Unavailable(cause)
    path = path.resolve()
    try:
        for leftover in path.parent.glob(f".{path.name}.*.part"):  # of a daemon that was killed
            leftover.unlink(missing_ok=True)
        status = path.stat()
        with write_atomically(path) as file:
            with suppress(PermissionError):
                os.fchown(file.fileno(), status.st_uid, status.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # here, so that the slow part comes before the last look
            if read_text(path, limits.CONFIG_BYTES) != old:
                raise Conflict(f"{path} was changed just now")
    except OSError as error:
        raise Unavailable(f"{path} can't be written: {error.strerror}") from None
