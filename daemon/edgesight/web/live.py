"""Each camera's newest picture and what is believed about it. Viewers fetch it; nothing queues for them."""

import itertools
import threading
import time
from dataclasses import dataclass, field

from edgesight import limits
from edgesight.cameras.frame import Picture
from edgesight.geometry import Box
from edgesight.reports import Report
from edgesight.results import Result, to_json
from edgesight.vision.drawing import encode_jpeg

FULL_SIDE, PREVIEW_SIDE = 1280, 320
SEAT_SECONDS = 6.0


@dataclass
class View:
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
                width, height = self.picture.width, self.picture.height
                zoom = min(longest_side / max(width, height), 1)
                size = max(round(width * zoom), 1), max(round(height * zoom), 1)
                self._jpegs[longest_side] = encode_jpeg(self.picture.rgb(size))
            return self._jpegs[longest_side]

    def packet(self, **extras: object) -> bytes:
        """A line of JSON and then the JPEG, so that boxes can't drift from their picture."""
        scene = {"serial": self.serial, "result": self.result, "motion": self.motion, "regions": self.regions}
        return to_json(scene | extras).encode() + b"\n" + self.jpeg(FULL_SIDE)


class LiveViews:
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


class Seats:
    """A viewer keeps its seat for as long as it goes on asking for frames."""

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
            self._expiries[viewer] = now + SEAT_SECONDS
            return True
