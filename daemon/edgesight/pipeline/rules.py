"""The `labels` filters of cameras, zones, lines and second models."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig, LineConfig, ZoneConfig
from edgesight.geometry import Box, Point
from edgesight.results import Direction, EndReason, Event, EventType, Place
from edgesight.tracking.track import Track

MARGIN_OF_BOX = 0.1
MARGINS = (0.005, 0.025)  # the least and the most, as fractions of the frame
LONE_FRAME_SECONDS = 1.5


ON_THE_EDGE = 1e-6


ROUNDING = 1e-6


class LabelFilter:
    """Holds the given labels in any letter case, or every label if given None."""

    def __init__(self, labels: Iterable[str] | None) -> None:
        self._labels = None if labels is None else {label.casefold() for label in labels}

    def __contains__(self, label: str) -> bool:
        return self._labels is None or label.casefold() in self._labels


class Footstep(NamedTuple):
    point: Point
    margin: float  # how far the point can wander while the object stands still
    stands_alone: bool  # frames are so far apart that a second one can't be waited for


def footstep(box: Box, frame_interval: float = 0.0) -> Footstep:
    x0, y0, x1, y1 = box
    margin = min(max(MARGIN_OF_BOX * min(x1 - x0, y1 - y0), MARGINS[0]), MARGINS[1])
    return Footstep(((x0 + x1) / 2, y1), margin, frame_interval >= LONE_FRAME_SECONDS)


class Stay:
    """One track and one zone. It enters at the edge, but leaves only beyond the footstep's margin."""

    def __init__(self, zone: ZoneConfig, step: Footstep) -> None:
        self._polygon = np.array(zone.polygon, np.float32)
        self.is_inside = self._depth(step) >= -ON_THE_EDGE
        self.is_pending = False  # one footstep has said otherwise

    def follow(self, step: Footstep) -> bool:
        """True if the track has just entered or left."""
        inside = self._depth(step) >= -(step.margin if self.is_inside else ON_THE_EDGE)
        differs = inside != self.is_inside
        changed = differs and (self.is_pending or step.stands_alone)
        self.is_inside ^= changed
        self.is_pending = differs and not changed
        return changed

    def _depth(self, step: Footstep) -> float:
        return cv2.pointPolygonTest(self._polygon, step.point, measureDist=True)


class Passage:
    """One track and one line. A crossing passes between the line's ends, and stays clear of it after."""

    def __init__(self, line: LineConfig, step: Footstep) -> None:
        self._line = line
        self._along, self._across = self._locate(step.point)
        self._is_right = self._across > 0
        self._went_through = False  # between the ends, when it last changed sides
        self.is_pending = False  # one footstep was clear on the other side

    def follow(self, step: Footstep) -> Direction | None:
        along, across = self._locate(step.point)
        if (across > 0) != (self._across > 0):
            meeting = self._along + (along - self._along) * self._across / (self._across - across)
            self._went_through = -ROUNDING <= meeting <= 1 + ROUNDING
        self._along, self._across = along, across
        is_over = (across > 0) != self._is_right and abs(across) > step.margin
        if not (is_over and (self.is_pending or step.stands_alone)):
            self.is_pending = is_over
            return None
        self._is_right, self.is_pending = across > 0, False
        if not self._went_through:
            return None
        return "left_to_right" if self._is_right else "right_to_left"

    def _locate(self, point: Point) -> tuple[float, float]:
        """How far along the line (0 to 1 between its ends), and how far to its right."""
        (x0, y0), (x1, y1) = self._line.start, self._line.end
        dx, dy, x, y = x1 - x0, y1 - y0, point[0] - x0, point[1] - y0
        length = math.hypot(dx, dy)
        return (dx * x + dy * y) / length**2, (dx * y - dy * x) / length


def event_of(kind: EventType, track: Track, frame: Frame, **details: Any) -> Event:
    assert track.name, "only confirmed tracks have events"
    return Event(
        type=kind,
        time=frame.time,
        position=frame.position,
        track=track.name,
        label=track.label,
        score=track.score,
        box=track.seen_box,
        **details,
    )


class Scene:
    def __init__(self, config: CameraConfig) -> None:
        self._zones = [(name, zone, LabelFilter(zone.labels)) for name, zone in config.zones.items()]
        self._lines = [(name, line, LabelFilter(line.labels)) for name, line in config.lines.items()]
        self._stays: dict[Track, dict[str, Stay]] = {}
        self._passages: dict[Track, dict[str, Passage]] = {}

    def start(self, track: Track, frame: Frame) -> list[Event]:
        # Lines go by where it was first seen, since it may have crossed before it was confirmed.
        first, latest = footstep(track.first_box), footstep(track.seen_box)
        self._stays[track] = {
            name: Stay(zone, latest) for name, zone, labels in self._zones if track.label in labels
        }
        self._passages[track] = {
            name: Passage(line, first) for name, line, labels in self._lines if track.label in labels
        }
        entries = [event_of("enter", track, frame, zone=zone) for zone in self.zones_of(track)]
        return [event_of("start", track, frame), *entries]

    def follow(self, track: Track, frame: Frame, frame_interval: float) -> list[Event]:
        """Call when the model has seen the track: a predicted box enters and crosses nothing."""
        if not (self._zones or self._lines):
            return []
        step = footstep(track.seen_box, frame_interval)
        events = [
            event_of("enter" if stay.is_inside else "leave", track, frame, zone=zone)
            for zone, stay in self._stays[track].items()
            if stay.follow(step)
        ]
        for line, passage in self._passages[track].items():
            if direction := passage.follow(step):
                events.append(event_of("cross", track, frame, line=line, direction=direction))
        return events

    def end(self, track: Track, frame: Frame, reason: EndReason) -> list[Event]:
        leaves = [event_of("leave", track, frame, zone=zone) for zone in self.zones_of(track)]
        del self._stays[track], self._passages[track]
        return [*leaves, event_of("end", track, frame, reason=reason)]

    def zones_of(self, track: Track) -> tuple[str, ...]:
        return tuple(zone for zone, stay in self._stays.get(track, {}).items() if stay.is_inside)

    def is_pending(self, track: Track) -> bool:
        """True if one more look would settle an entry, a leaving or a crossing."""
        stays, passages = self._stays.get(track, {}), self._passages.get(track, {})
        return any(s.is_pending for s in stays.values()) or any(p.is_pending for p in passages.values())

    def counts(self) -> Counter[Place]:
        return Counter(
            Place(zone, track.label) for track in self._stays for zone in (None, *self.zones_of(track))
        )
