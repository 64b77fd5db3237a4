"""The latest events of each camera, for the page to list."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from edgesight import limits
from edgesight.cameras.frame import Picture
from edgesight.cameras.privacy import cut_out
from edgesight.drawing import encode_jpeg
from edgesight.errors import Unavailable
from edgesight.history.reading import reading
from edgesight.pictures.folder import crop_name
from edgesight.values.geometry import Box, centre, span_around
from edgesight.values.results import Event, to_plain

Entry = dict[str, Any]  # an event's fields, with its `serial` and `camera`

THUMBNAIL_SIDE = 160
MARGIN = 1.35
LATE_EVENTS = ("end", "leave", "refine")  # by then the object may be out of the picture
FIRST_VISITS = limits.WEB_EVENTS // 2  # each has two events at least


@dataclass
class Thumbnail:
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
        self._entries: defaultdict[str, deque[Entry]] = defaultdict(lambda: deque(maxlen=limits.WEB_EVENTS))
        self._thumbnails: deque[Thumbnail] = deque(maxlen=limits.WEB_THUMBNAILS)
        self._serial = time.time_ns() // 1000  # a page outlives a restart
        self._lock = threading.Lock()

    @property
    def serial(self) -> int:
        """A number that changes whenever the list does."""
        return self._serial

    def load(self, history: Path, cameras: Iterable[str]) -> None:
        """Begin with these cameras' latest events in the history."""
        steps: list[Entry] = []
        with suppress(Unavailable), reading(history) as past:
            for visit in (each for name in cameras for each in past.visits(FIRST_VISITS, camera=name)):
                subject = {key: visit[key] for key in ("camera", "track", "label")} | {"snapshot": None}
                steps = [subject | step for step in visit["steps"]] + steps
        with self._lock:
            for step in sorted(steps, key=lambda step: step["time"]):
                self._serial += 1
                crop = {"crop": crop_name(step["picture"])} if "picture" in step else {}
                self._entries[step["camera"]].append(step | crop | {"serial": self._serial})

    def keep_thumbnails_of(self, cameras: Collection[str]) -> None:
        """Forget the thumbnails of any other camera, since no mask can be set for it any more."""
        with self._lock:
            kept = (thumbnail for thumbnail in self._thumbnails if thumbnail.subject[0] in cameras)
            self._thumbnails = deque(kept, maxlen=limits.WEB_THUMBNAILS)

    def add(self, camera: str, picture: Picture | None, events: Sequence[Event]) -> None:
        """List a report's events, and cut out their thumbnails. Waits for no disk."""
        for index, event in enumerate(events):
            is_shown = event.type not in LATE_EVENTS and len(events) - index <= limits.WEB_THUMBNAILS
            square = _square_around(picture, event.box) if picture and is_shown else None
            brief = replace(event, classes=event.classes and event.classes[:1], segments=None, poses=None)
            subject = camera, event.track, event.state
            with self._lock:
                self._serial += 1
                if square:
                    self._thumbnails.append(Thumbnail(self._serial, subject, square))
                snapshot = next((t.serial for t in reversed(self._thumbnails) if t.subject == subject), None)
                entry = to_plain(brief) | {"serial": self._serial, "camera": camera, "snapshot": snapshot}
                self._entries[camera].append(entry)

    def described(
        self, camera: str | None, label: str | None, count: int, names: Mapping[str, str]
    ) -> dict[str, Any]:
        """The newest `count` of a camera and label, newest first, and what else there is to choose.

        `names` has the present name of each camera that was renamed.
        """
        with self._lock:
            entries = sorted(chain(*self._entries.values()), key=lambda entry: -entry["serial"])
            held = {thumbnail.serial for thumbnail in self._thumbnails}
        entries = [entry | {"camera": names.get(entry["camera"], entry["camera"])} for entry in entries]
        chosen = [e for e in entries if camera in (None, e["camera"]) and label in (None, e["label"])]
        return {
            "events": [e if e.get("snapshot") in held else e | {"snapshot": None} for e in chosen[:count]],
            "has_more": len(chosen) > count,
            "cameras": sorted({entry["camera"] for entry in entries}),
            "labels": sorted({entry["label"] for entry in entries}),
        }

    def thumbnail(self, serial: int) -> Thumbnail | None:
        """An event's thumbnail, if it is still kept."""
        with self._lock:
            return next((thumbnail for thumbnail in self._thumbnails if thumbnail.serial == serial), None)


def _square_around(picture: Picture, box: Box) -> Picture:
    """A square around the box, moved or narrowed to stay on the picture."""
    side = max(MARGIN * max(picture.size_of(box)), THUMBNAIL_SIDE / 2)
    x, y = centre(box)
    (x0, x1), (y0, y1) = span_around(x, side / picture.width), span_around(y, side / picture.height)
    width, height = picture.size_of((x0, y0, x1, y1))
    zoom = THUMBNAIL_SIDE / max(width, height)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    return cut_out(picture, size, (x0, y0, x1, y1))
