"""A watched folder: each picture that arrives in it or under it, once, when it is whole."""

import hashlib
import os
import time
from functools import partial
from itertools import islice
from pathlib import Path

from edgesight import limits
from edgesight.cameras.frame import Capture, Captures, Pause
from edgesight.cameras.sources.files import counting_order, is_picture, read_member
from edgesight.errors import Unavailable
from edgesight.results import Receipt

SCAN_SECONDS = 1.0  # a file must stay the same for this long
MAX_SCAN_SHARE = 0.05  # of the time; a large folder is scanned less often
ABSENT_REMEMBERED = 10_000  # so that a card which is taken out and put back isn't analysed again


def watch_captures(folder: Path, analysed: dict[str, None] | None, pause: Pause) -> Captures:
    """`analysed` has the keys of receipts, oldest first, and is kept up. With None, there is one pass."""
    known, began = {} if analysed is None else analysed, time.monotonic()
    before = _scan(folder) if analysed is None else {}
    while True:
        scan_began, found = time.monotonic(), _scan(folder)
        delay = max(SCAN_SECONDS, (time.monotonic() - scan_began) / MAX_SCAN_SHARE)
        yield Capture(time.monotonic() - began, None)  # the folder is there, with or without news
        settled = [key for key in found if key in before and key not in known]
        absent = [key for key in known if key not in found] if settled else []
        forgotten = tuple(islice(absent, max(len(absent) - ABSENT_REMEMBERED, 0)))
        for key in sorted(settled, key=lambda key: counting_order(found[key])):
            # One that is cut short is refused when it is read, and gets a new key when more of it comes.
            known[key] = None
            receipt = Receipt(found[key], key, forgotten)
            yield Capture(
                time.monotonic() - began, partial(read_member, folder / found[key]), receipt=receipt
            )
            for old in forgotten:
                del known[old]
            forgotten = ()
        before = found
        if analysed is None or pause(delay):
            return


def _scan(folder: Path) -> dict[str, str]:
    """Each picture's path within the folder, by a key that changes when the file does."""
    if not os.access(folder, os.R_OK | os.X_OK) or not folder.is_dir():
        raise Unavailable(f"{folder}: no such folder, or no permission to read it")
    found = {}
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for name in names:
            if not name.startswith(".") and is_picture(path := Path(parent, name)) and path.is_file():
                try:
                    status = path.stat()
                except OSError:  # it has just gone
                    continue
                relative = str(path.relative_to(folder))
                identity = os.fsencode(f"{relative} {status.st_size} {status.st_mtime_ns}")
                found[hashlib.sha256(identity).hexdigest()[:16]] = relative
            if len(found) > limits.WATCHED_PICTURES:
                limit = f"{limits.WATCHED_PICTURES:,} pictures"
                raise Unavailable(f"{folder}: more than the limit of {limit}; move the old ones out")
    return found
