"""The latest events, each with a small cut-out of its object that stays raw until somebody looks."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from edgesight import limits
from edgesight.cameras.frame import Picture
from edgesight.geometry import Box
from edgesight.reports import Event
from edgesight.results import to_plain
from edgesight.tensors import Array
from edgesight.vision.drawing import encode_jpeg

CUTOUT_SIDE = 160
MARGIN = 1.35
AFTER_THE_FACT = ("end", "leave", "refine")  # by then the object may be out of the picture


@dataclass
class Cutout:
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
    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque(maxlen=limits.WEB_EVENTS)  # newest first
        self._serials = itertools.count(time.time_ns() // 1000)  # a page outlives a restart
        self._lock = threading.Lock()

    def add(self, camera: str, picture: Picture | None, events: Sequence[Event]) -> None:
        for event in events[-limits.WEB_EVENTS :]:
            serial = next(self._serials)
            if picture and event.type not in AFTER_THE_FACT:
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
    x0, x1 = _centred(box[0], box[2], side / picture.width)
    y0, y1 = _centred(box[1], box[3], side / picture.height)
    width, height = picture.size_of((x0, y0, x1, y1))
    zoom = CUTOUT_SIDE / max(width, height)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    return picture.rgb(size, (x0, y0, x1, y1)).copy()  # a view would keep its whole frame alive


def _centred(start: float, end: float, length: float) -> tuple[float, float]:
    length = min(length, 1)
    first = min(max((start + end - length) / 2, 0), 1 - length)
    return first, first + length
