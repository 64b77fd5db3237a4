"""The latest events, for the page to list. With [pictures], a file keeps them across restarts."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgesight import limits
from edgesight.cameras.frame import Picture
from edgesight.cameras.privacy import cut_out
from edgesight.cameras.sources.listing import printable
from edgesight.errors import InputError
from edgesight.files import read_limited, write_atomically
from edgesight.geometry import Box, centre, span_around
from edgesight.pipeline.snapshots import encode_jpeg
from edgesight.results import Event, to_plain

log = logging.getLogger(__name__)

Entry = dict[str, Any]  # an event's fields, with its `serial` and `camera`

CUTOUT_SIDE = 160
MARGIN = 1.35
LATE_EVENTS = ("end", "leave", "refine")  # by then the object may be out of the picture

# Format 1: this line, then an entry a line, oldest first. Another format is to have another file name.
FILE_NAME, FIRST_LINE = "recent-events.jsonl", b'{"format": 1}'
MAX_FILE_BYTES = 8 * limits.MIB
WRITE_SECONDS = 1.0  # events that come together share a write
REQUIRED = {"serial": int, "camera": str, "type": str, "label": str, "time": int | float}


@dataclass
class Cutout:
    """An event's thumbnail, encoded when asked for."""

    serial: int
    subject: tuple[str, str | None, str | None]  # its camera, and its track or its state
    picture: Picture

    @property
    def jpeg(self) -> bytes:
        return encode_jpeg(self.picture.rgb())


class RecentEvents:
    """The latest events of all cameras, and thumbnails for the newest of them."""

    def __init__(self) -> None:
        self._entries: deque[Entry] = deque(maxlen=limits.WEB_EVENTS)  # oldest first
        self._cutouts: deque[Cutout] = deque(maxlen=limits.WEB_THUMBNAILS)
        self._serial = time.time_ns() // 1000  # a page outlives a restart
        self._file: _HistoryFile | None = None
        self._lock = threading.Lock()

    @property
    def serial(self) -> int:
        """It changes whenever the list does."""
        return self._serial

    def keep_in(self, folder: Path | None) -> None:
        """Take up the file in this folder, and go on writing to it. With None, write nothing more."""
        path = folder and folder / FILE_NAME
        if path == (self._file and self._file.path):
            return
        if self._file:
            self._file.close()
        kept = _read(path) if path else []
        with self._lock:
            known = {entry["serial"] for entry in kept}
            unsaved = [entry for entry in self._entries if entry["serial"] not in known]
            self._entries = deque([*kept, *unsaved], maxlen=limits.WEB_EVENTS)
            self._serial = max([self._serial, *known]) + 1  # the clock may have been set back
            self._file = _HistoryFile(path, self._entries) if path else None

    def keep_thumbnails_of(self, cameras: Collection[str]) -> None:
        """Forget those of any other camera, since no mask can be set for it any more."""
        with self._lock:
            kept = (cutout for cutout in self._cutouts if cutout.subject[0] in cameras)
            self._cutouts = deque(kept, maxlen=limits.WEB_THUMBNAILS)

    def add(self, camera: str, picture: Picture | None, events: Sequence[Event]) -> None:
        """Waits for no disk."""
        for index, event in enumerate(events):
            is_shown = event.type not in LATE_EVENTS and len(events) - index <= limits.WEB_THUMBNAILS
            thumbnail = _thumbnail(picture, event.box) if picture and is_shown else None
            brief = replace(event, classes=event.classes and event.classes[:1], segments=None, poses=None)
            subject = camera, event.track, event.state
            with self._lock:
                self._serial += 1
                if thumbnail:
                    self._cutouts.append(Cutout(self._serial, subject, thumbnail))
                snapshot = next((c.serial for c in reversed(self._cutouts) if c.subject == subject), None)
                entry = to_plain(brief) | {"serial": self._serial, "camera": camera, "snapshot": snapshot}
                self._entries.append(entry)
                if self._file:
                    self._file.append(entry)

    def described(
        self, camera: str | None, label: str | None, count: int, names: Mapping[str, str]
    ) -> dict[str, Any]:
        """The newest `count` of a camera and label, newest first, and what else there is to choose.

        `names` has the present name of each camera that was renamed.
        """
        with self._lock:
            entries, held = list(reversed(self._entries)), {cutout.serial for cutout in self._cutouts}
        entries = [entry | {"camera": names.get(entry["camera"], entry["camera"])} for entry in entries]
        chosen = [e for e in entries if camera in (None, e["camera"]) and label in (None, e["label"])]
        return {
            "events": [e if e.get("snapshot") in held else e | {"snapshot": None} for e in chosen[:count]],
            "has_more": len(chosen) > count,
            "cameras": sorted({entry["camera"] for entry in entries}),
            "labels": sorted({entry["label"] for entry in entries}),
        }

    def cutout(self, serial: int) -> Cutout | None:
        """An event's thumbnail, if it is still kept."""
        with self._lock:
            return next((cutout for cutout in self._cutouts if cutout.serial == serial), None)


class _HistoryFile:
    """Appends on a thread of its own, and is written anew when it holds twice what the page lists."""

    def __init__(self, path: Path, entries: Iterable[Entry]) -> None:
        self.path = path
        self._saved = deque(entries, maxlen=limits.WEB_EVENTS)
        self._waiting: deque[Entry] = deque(maxlen=limits.WEB_EVENTS)
        self._lines: int | None = None  # None: the file may end in half a line, so it is written anew
        self._has_failed = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="event history", daemon=True)
        self._thread.start()

    def append(self, entry: Entry) -> None:
        self._waiting.append(entry)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(WRITE_SECONDS)

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(WRITE_SECONDS)
            if fresh := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                self._saved += fresh
                try:
                    self._write(fresh)
                except OSError as error:
                    if not self._has_failed:
                        log.warning("the page's list of events can't be saved: %s", error)
                    self._lines, self._has_failed = None, True

    def _write(self, fresh: Sequence[Entry]) -> None:
        if self._lines is None or self._lines >= 2 * limits.WEB_EVENTS:
            with write_atomically(self.path) as file:
                file.write(FIRST_LINE + b"\n" + _as_lines(self._saved))
            self._lines = len(self._saved)
        else:
            with self.path.open("ab") as file:
                file.write(_as_lines(fresh))
            self._lines += len(fresh)
        self._has_failed = False


def _as_lines(entries: Iterable[Entry]) -> bytes:
    return "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()


def _read(path: Path) -> list[Entry]:
    """Passes over damaged lines, such as the last after a power cut."""
    entries = []
    with suppress(InputError):
        for line in read_limited(path, MAX_FILE_BYTES).splitlines():
            with suppress(ValueError, AttributeError, RecursionError):
                entry = json.loads(line)
                if entry.get("source"):  # earlier releases saved names that aren't UTF-8 as they were
                    entry["source"] = printable(entry["source"])
                if all(isinstance(entry.get(key), kind) for key, kind in REQUIRED.items()):
                    entries.append(entry | {"snapshot": None})
    return entries


def _thumbnail(picture: Picture, box: Box) -> Picture:
    """A square around the box, moved or narrowed to stay on the picture."""
    side = max(MARGIN * max(picture.size_of(box)), CUTOUT_SIDE / 2)
    x, y = centre(box)
    (x0, x1), (y0, y1) = span_around(x, side / picture.width), span_around(y, side / picture.height)
    width, height = picture.size_of((x0, y0, x1, y1))
    zoom = CUTOUT_SIDE / max(width, height)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    return cut_out(picture, size, (x0, y0, x1, y1))
