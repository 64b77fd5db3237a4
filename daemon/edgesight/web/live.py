"""What the page shows of each camera: its newest picture. Nothing queues for viewers."""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from edgesight import limits
from edgesight.cameras.frame import Picture
from edgesight.cameras.privacy import pinned
from edgesight.drawing import encode_jpeg
from edgesight.values.geometry import Box, centre, shrunk
from edgesight.values.results import Dropped, Place, Report, Result, to_json

FULL_SIDE, PREVIEW_SIDE = 1280, 320
VIEWER_TIMEOUT = 6.0
MAX_NEAR_MISSES = 20


@dataclass
class View:
    """A camera's newest picture, with what to draw on it."""

    serial: int
    camera: str
    picture: Picture
    result: Result | None  # the latest, which may be older than the picture if nothing has moved
    motion: tuple[Box, ...]
    regions: tuple[Box, ...]
    near_misses: tuple[Dropped, ...]
    counts: Mapping[Place, int] | None  # None until the camera next reports them
    _made: float = field(default_factory=time.monotonic)
    _jpegs: dict[tuple[Picture, int], bytes] = field(default_factory=dict)
    _encoding: threading.Lock = field(default_factory=threading.Lock)

    @property
    def age(self) -> float:
        """Seconds since the picture was taken."""
        return time.monotonic() - self._made

    def jpeg(self, longest_side: int) -> bytes:
        """The picture as a JPEG, encoded when first asked for, and once for all viewers."""
        with self._encoding:
            picture = pinned(self.picture)
            if (key := (picture, longest_side)) not in self._jpegs:
                size = shrunk((picture.width, picture.height), longest_side)
                self._jpegs[key] = encode_jpeg(picture.rgb(size))
            return self._jpegs[key]

    def packet(self, **extras: object) -> bytes:
        """A line of JSON and then the JPEG, so that boxes can't drift from their picture."""
        jpeg = self.jpeg(FULL_SIDE)
        scene = {
            "serial": self.serial,
            "age": self.age,
            "result": self.result,
            "motion": self.motion,
            "regions": self.regions,
            "near_misses": [miss._asdict() for miss in self.near_misses],
            "counts": None if self.counts is None else [[*place, n] for place, n in self.counts.items()],
        }
        return to_json(scene | extras).encode() + b"\n" + jpeg


class LiveViews:
    """The newest view of each camera, which viewers can wait on. One that is switched off has none."""

    def __init__(self, is_enabled: Callable[[str], bool]) -> None:
        self._is_enabled = is_enabled
        self._views: dict[str, View] = {}
        self._counts: dict[str, Mapping[Place, int]] = {}  # a reload changes them with no picture
        self._serials = itertools.count(time.time_ns() // 1000)  # a page outlives a restart
        self._changed = threading.Condition()
        self._closed = False
        self._asked_at: dict[str, float] = {}

    def update(self, camera: str, picture: Picture | None, report: Report) -> None:
        """Set a camera's newest view. With no picture, it is off or gone, and its last is forgotten."""
        with self._changed:
            before = self._views.pop(camera, None)
            if report.counts is not None:
                self._counts[camera] = report.counts
            if picture:
                self._views[camera] = View(
                    serial=next(self._serials),
                    camera=camera,
                    picture=picture,
                    result=report.result or (before.result if before else None),
                    motion=report.motion,
                    regions=report.regions,
                    near_misses=_near_misses(before.near_misses if before else (), report),
                    counts=self._counts.get(camera),
                    _made=time.monotonic() - report.age,
                )
            self._changed.notify_all()

    def newest(self, camera: str) -> View | None:
        """A camera's latest view, without waiting."""
        with self._changed:
            return self._views.get(camera) if self._is_enabled(camera) else None

    def is_watched(self, camera: str) -> bool:
        """Whether a viewer has lately asked for its next view."""
        return time.monotonic() - self._asked_at.get(camera, -math.inf) < VIEWER_TIMEOUT

    def wait_for_other(self, camera: str, serial: int | None, seconds: float) -> View | None:
        """The newest view as soon as it isn't `serial`, or None if that takes too long."""

        def other() -> View | None:
            view = self.newest(camera)
            return view if view and view.serial != serial else None

        with self._changed:
            if camera in self._views:
                self._asked_at[camera] = time.monotonic()
            self._changed.wait_for(lambda: self._closed or other(), seconds)
            return other()

    def close(self) -> None:
        """Let go of the viewers that wait."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()


def _near_misses(earlier: tuple[Dropped, ...], report: Report) -> tuple[Dropped, ...]:
    """The best dropped detections. An earlier one stands until the model looks at its place again."""

    def was_looked_at(miss: Dropped) -> bool:
        x, y = centre(miss.box) if miss.box else (0.5, 0.5)
        return any(x0 <= x <= x1 and y0 <= y <= y1 for x0, y0, x1, y1 in report.regions)

    misses = [*report.dropped, *itertools.filterfalse(was_looked_at, earlier)]
    return tuple(sorted(misses, key=lambda miss: -miss.score)[:MAX_NEAR_MISSES])


class ViewerLimit:
    """Admits at most `count` viewers. One is counted for as long as it goes on asking for frames."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._expiries: dict[str, float] = {}
        self._lock = threading.Lock()

    def take(self, viewer: str) -> bool:
        """Admit a viewer, or renew its place. False if there is no room."""
        viewer, now = viewer[: limits.NAME_LENGTH], time.monotonic()
        with self._lock:
            self._expiries = {name: expiry for name, expiry in self._expiries.items() if expiry > now}
            if viewer not in self._expiries and len(self._expiries) >= self._count:
                return False
            self._expiries[viewer] = now + VIEWER_TIMEOUT
            return True


class ShownViews:
    """The pictures that the latest `count` viewers may have on their screens, for a click to refer to."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._views: dict[str, deque[View]] = {}  # the longest silent viewer first
        self._lock = threading.Lock()

    def add(self, viewer: str, view: View) -> None:
        """Keep a view that was sent, and the one before, since this one may arrive after the click."""
        viewer = viewer[: limits.NAME_LENGTH]
        with self._lock:
            self._views[viewer] = views = self._views.pop(viewer, deque(maxlen=2))
            views.append(view)
            if len(self._views) > self._count:
                del self._views[next(iter(self._views))]

    def find(self, viewer: str, serial: int) -> View | None:
        """The view with this serial, if that viewer was lately sent it."""
        with self._lock:
            views = self._views.get(viewer[: limits.NAME_LENGTH], ())
            return next((view for view in views if view.serial == serial), None)
