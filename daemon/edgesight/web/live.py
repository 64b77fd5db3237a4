"""What the page shows: each camera's newest picture, and the latest events. Nothing queues for viewers."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from edgesight import limits
from edgesight.cameras.frame import Picture
from edgesight.geometry import Box, centre, shrunk, span_around
from edgesight.pipeline.snapshots import encode_jpeg
from edgesight.results import Event, Report, Result, to_json, to_plain
from edgesight.tensors import Array

FULL_SIDE, PREVIEW_SIDE = 1280, 320
VIEWER_TIMEOUT = 6.0


CUTOUT_SIDE = 160
MARGIN = 1.35
LATE_EVENTS = ("end", "leave", "refine")  # by then the object may be out of the picture


@dataclass
class View:
    """A camera's newest picture, with what to draw on it."""

    serial: int
    picture: Picture
    result: Result | None  # the latest, which may be older than the picture if nothing has moved
    motion: tuple[Box, ...]
    regions: tuple[Box, ...]
    _jpegs: dict[int, bytes] = field(default_factory=dict)
    _encoding: threading.Lock = field(default_factory=threading.Lock)

    def jpeg(self, longest_side: int) -> bytes:
        """Encoded when first asked for, and once for all viewers."""
        with self._encoding:
            if longest_side not in self._jpegs:
                size = shrunk((self.picture.width, self.picture.height), longest_side)
                self._jpegs[longest_side] = encode_jpeg(self.picture.rgb(size))
            return self._jpegs[longest_side]

    def packet(self, **extras: object) -> bytes:
        """A line of JSON and then the JPEG, so that boxes can't drift from their picture."""
        scene = {"serial": self.serial, "result": self.result, "motion": self.motion, "regions": self.regions}
        return to_json(scene | extras).encode() + b"\n" + self.jpeg(FULL_SIDE)


class LiveViews:
    """The newest view of each camera, which viewers can wait on."""

    def __init__(self) -> None:
        self._views: dict[str, View] = {}
        self._serials = itertools.count(time.time_ns() // 1000)  # a page outlives a restart
        self._changed = threading.Condition()
        self._closed = False

    def update(self, camera: str, picture: Picture | None, report: Report) -> None:
        """With no picture, the camera is off or gone, and its last one is forgotten."""
        with self._changed:
            before = self._views.pop(camera, None)
            if picture:
                result = report.result or (before.result if before else None)
                self._views[camera] = View(
                    next(self._serials), picture, result, report.motion, report.regions
                )
            self._changed.notify_all()

    def newest(self, camera: str) -> View | None:
        with self._changed:
            return self._views.get(camera)

    def wait_for_other(self, camera: str, serial: int | None, seconds: float) -> View | None:
        """The newest view as soon as it isn't `serial`, or None if that takes too long."""

        def other() -> View | None:
            view = self._views.get(camera)
            return view if view and view.serial != serial else None

        with self._changed:
            self._changed.wait_for(lambda: self._closed or other(), seconds)
            return other()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


class ViewerLimit:
    """Admits at most `count` viewers. One is counted for as long as it goes on asking for frames."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._expiries: dict[str, float] = {}
        self._lock = threading.Lock()

    def take(self, viewer: str) -> bool:
        viewer, now = viewer[: limits.NAME_LENGTH], time.monotonic()
        with self._lock:
            self._expiries = {name: expiry for name, expiry in self._expiries.items() if expiry > now}
            if viewer not in self._expiries and len(self._expiries) >= self._count:
                return False
            self._expiries[viewer] = now + VIEWER_TIMEOUT
            return True


@dataclass
class Cutout:
    """An event's thumbnail, encoded when first asked for."""

    serial: int
    pixels: Array

    @cached_property
    def jpeg(self) -> bytes:
        return encode_jpeg(self.pixels)


@dataclass(frozen=True)
class _Entry:
    serial: int
    camera: str
    event: Event
    cutout: Cutout | None


class RecentEvents:
    """The latest events of all cameras, with their thumbnails."""

    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque(maxlen=limits.WEB_EVENTS)  # newest first
        self._serials = itertools.count(time.time_ns() // 1000)  # a page outlives a restart
        self._lock = threading.Lock()

    def add(self, camera: str, picture: Picture | None, events: Sequence[Event]) -> None:
        for event in events[-limits.WEB_EVENTS :]:
            serial = next(self._serials)
            if picture and event.type not in LATE_EVENTS:
                cutout: Cutout | None = Cutout(serial, _cut_out(picture, event.box))
            else:
                cutout = next((e.cutout for e in self._copy() if e.event.track == event.track), None)
            with self._lock:
                self._entries.appendleft(_Entry(serial, camera, event, cutout))

    def described(self) -> list[dict[str, Any]]:
        return [
            to_plain(entry.event)
            | {
                "serial": entry.serial,
                "camera": entry.camera,
                "snapshot": entry.cutout and entry.cutout.serial,
            }
            for entry in self._copy()
        ]

    def cutout(self, serial: int) -> Cutout | None:
        return next((e.cutout for e in self._copy() if e.cutout and e.cutout.serial == serial), None)

    def _copy(self) -> list[_Entry]:
        with self._lock:
            return list(self._entries)


def _cut_out(picture: Picture, box: Box) -> Array:
    """A square around the box, moved or narrowed to stay on the picture."""
    side = max(MARGIN * max(picture.size_of(box)), CUTOUT_SIDE / 2)
    x, y = centre(box)
    (x0, x1), (y0, y1) = span_around(x, side / picture.width), span_around(y, side / picture.height)
    width, height = picture.size_of((x0, y0, x1, y1))
    zoom = CUTOUT_SIDE / max(width, height)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    return picture.rgb(size, (x0, y0, x1, y1)).copy()  # a view would keep its whole frame alive
