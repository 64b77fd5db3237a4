"""The rules that turn confirmed tracks into events and counts: starts and ends, zones and lines."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig, LineConfig, ZoneConfig
from edgesight.geometry import Box, Point
from edgesight.results import Direction, EndReason, Event, EventType, Place
from edgesight.tracking.track import Track

ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class RuleParameters:
    """The hysteresis of zones and lines, and of a classifier's label."""

    margin_share: float = 0.1  # of a box's shorter side: how far its anchor wanders while it stands still
    min_margin: float = 0.005  # fractions of the frame
    max_margin: float = 0.025
    slow_frame_seconds: float = 1.5  # with frames this far apart, one observation settles a change
    class_hold_seconds: float = 1.0  # that another label must lead before it takes over


class LabelFilter:
    """Holds the given labels in any letter case, or every label if given None."""

    def __init__(self, labels: Iterable[str] | None) -> None:
        self._labels = None if labels is None else {label.casefold() for label in labels}

    def __contains__(self, label: str) -> bool:
        return self._labels is None or label.casefold() in self._labels


def area_filter(config: CameraConfig, area: float) -> str | None:
    """The key that rules out a finding of this area, if any does."""
    return "min_area" if area < config.min_area else "max_area" if area > config.max_area else None


class Anchor(NamedTuple):
    """The point of a box that zones and lines go by: the middle of its bottom edge."""

    point: Point
    margin: float
    is_decisive: bool  # frames are so far apart that a second one can't be waited for


def anchor_of(box: Box, p: RuleParameters, frame_interval: float = 0.0) -> Anchor:
    """`frame_interval` is the time since the frame before."""
    x0, y0, x1, y1 = box
    margin = min(max(p.margin_share * min(x1 - x0, y1 - y0), p.min_margin), p.max_margin)
    return Anchor(((x0 + x1) / 2, y1), margin, frame_interval >= p.slow_frame_seconds)


class ZoneState:
    """One track and one zone. It enters at the edge, but leaves only beyond the anchor's margin."""

    def __init__(self, zone: ZoneConfig, anchor: Anchor, was_inside: bool = False) -> None:
        self._polygon = np.array(zone.polygon, np.float32)
        self.is_inside = self._depth(anchor) >= -(anchor.margin if was_inside else ROUNDING)
        self.is_pending = False  # one observation has said otherwise

    def update(self, anchor: Anchor) -> bool:
        """True if the track has just entered or left."""
        inside = self._depth(anchor) >= -(anchor.margin if self.is_inside else ROUNDING)
        differs = inside != self.is_inside
        changed = differs and (self.is_pending or anchor.is_decisive)
        self.is_inside ^= changed
        self.is_pending = differs and not changed
        return changed

    def _depth(self, anchor: Anchor) -> float:
        return cv2.pointPolygonTest(self._polygon, anchor.point, measureDist=True)


class LineState:
    """One track and one line. A crossing passes between the line's ends, and stays clear of it after."""

    def __init__(self, line: LineConfig, anchor: Anchor) -> None:
        self.line = line
        self._along, self._across = self._locate(anchor.point)
        self._is_right = self._across > 0
        self._went_through = False  # between the ends, when it last changed sides
        self.is_pending = False  # one observation was clear on the other side

    def update(self, anchor: Anchor) -> Direction | None:
        along, across = self._locate(anchor.point)
        if (across > 0) != (self._across > 0):
            meeting = self._along + (along - self._along) * self._across / (self._across - across)
            self._went_through = -ROUNDING <= meeting <= 1 + ROUNDING
        self._along, self._across = along, across

        is_over = (across > 0) != self._is_right and abs(across) > anchor.margin
        if not (is_over and (self.is_pending or anchor.is_decisive)):
            self.is_pending = is_over
            return None
        return self.settle()

    def settle(self) -> Direction | None:
        """Take it to be on the side where it was last observed."""
        self._is_right, self.is_pending = self._across > 0, False
        if not self._went_through:
            return None
        return "left_to_right" if self._is_right else "right_to_left"

    def _locate(self, point: Point) -> tuple[float, float]:
        """How far along the line (0 to 1 between its ends), and how far to its right."""
        (x0, y0), (x1, y1) = self.line.start, self.line.end
        dx, dy, x, y = x1 - x0, y1 - y0, point[0] - x0, point[1] - y0
        length = math.hypot(dx, dy)
        return (dx * x + dy * y) / length**2, (dx * y - dy * x) / length


class Rules:
    """A camera's zones and lines, and where each confirmed track stands with them."""

    def __init__(self, config: CameraConfig, parameters: RuleParameters) -> None:
        self._parameters = parameters
        self._states: dict[Track, tuple[dict[str, ZoneState], dict[str, LineState]]] = {}
        self.configure(config, None)

    @property
    def tracks(self) -> Collection[Track]:
        """Those that have had their `start` and not their `end`."""
        return self._states.keys()

    def configure(self, config: CameraConfig, frame: Frame | None) -> list[Event]:
        """Change the zones and lines. A track enters or leaves only a zone that moved onto or off it."""
        self._zones = [(name, zone, LabelFilter(zone.labels)) for name, zone in config.zones.items()]
        self._lines = [(name, line, LabelFilter(line.labels)) for name, line in config.lines.items()]
        events = []
        for track, (_, old_lines) in list(self._states.items()):
            assert frame
            before, anchor = self.zones_of(track), anchor_of(track.observed_box, self._parameters)
            zones, lines = self._new_states(track, anchor, before)
            lines |= {
                name: old for name, old in old_lines.items() if name in lines and old.line == lines[name].line
            }
            self._states[track] = zones, lines
            after = self.zones_of(track)
            events += [event_of("leave", track, frame, zone=zone) for zone in before if zone not in after]
            events += [event_of("enter", track, frame, zone=zone) for zone in after if zone not in before]
        return events

    def update(
        self, frame: Frame, interval: float, started: Mapping[Track, Box], tracks: Sequence[Track]
    ) -> list[Event]:
        """Call on every frame. Only an observed box enters or crosses; a predicted one never does.

        `started` has where each new track came from, since it may have crossed before it was confirmed.
        """
        events = [event for track, origin in started.items() for event in self._start(track, origin, frame)]
        for track in tracks if self._zones or self._lines else ():
            if track.id and track.is_observed:
                anchor, (zones, lines) = (
                    anchor_of(track.observed_box, self._parameters, interval),
                    self._states[track],
                )
                for name, zone in zones.items():
                    if zone.update(anchor):
                        events.append(
                            event_of("enter" if zone.is_inside else "leave", track, frame, zone=name)
                        )
                for name, line in lines.items():
                    if direction := line.update(anchor):
                        events.append(event_of("cross", track, frame, line=name, direction=direction))
        return events

    def end(self, frame: Frame, ended: Sequence[Track], reason: EndReason) -> list[Event]:
        events = []
        for track in ended:
            for name, line in self._states[track][1].items() if reason == "gone" else ():
                if line.is_pending and (direction := line.settle()):  # it left before a second observation
                    events.append(event_of("cross", track, frame, line=name, direction=direction))
            events += [event_of("leave", track, frame, zone=zone) for zone in self.zones_of(track)]
            events.append(event_of("end", track, frame, reason=reason))
            del self._states[track]
        return events

    def zones_of(self, track: Track) -> tuple[str, ...]:
        zones = self._states[track][0] if track.id else {}
        return tuple(name for name, zone in zones.items() if zone.is_inside)

    def pending(self) -> list[Track]:
        """The tracks for which one more observation would settle an entry, a leaving or a crossing."""
        return [
            track
            for track, (zones, lines) in (self._states.items() if self._zones or self._lines else ())
            if any(zone.is_pending for zone in zones.values())
            or any(line.is_pending for line in lines.values())
        ]

    def counts(self) -> Counter[Place]:
        return Counter(
            Place(zone, track.label) for track in self._states for zone in (None, *self.zones_of(track))
        )

    def _start(self, track: Track, origin: Box, frame: Frame) -> list[Event]:
        self._states[track] = self._new_states(track, anchor_of(origin, self._parameters))
        entries = [event_of("enter", track, frame, zone=zone) for zone in self.zones_of(track)]
        return [event_of("start", track, frame), *entries]

    def _new_states(
        self, track: Track, origin: Anchor, inside: Collection[str] = ()
    ) -> tuple[dict[str, ZoneState], dict[str, LineState]]:
        latest, label = anchor_of(track.observed_box, self._parameters), track.label
        return (
            {
                name: ZoneState(zone, latest, name in inside)
                for name, zone, labels in self._zones
                if label in labels
            },
            {name: LineState(line, origin) for name, line, labels in self._lines if label in labels},
        )


class SteadyClass:
    """A classifier's top label without flicker. The first stands at once; another must lead for a while."""

    def __init__(self, parameters: RuleParameters) -> None:
        self.rival: str | None = None
        self._label: str | None = None
        self._rival_since, self._hold_seconds = 0.0, parameters.class_hold_seconds

    def update(self, label: str, now: float) -> str | None:
        """The steady label, if it has just changed."""
        if label == self._label:
            self.rival = None
            return None
        if label != self.rival:
            self.rival, self._rival_since = label, now
        if self._label is not None and now - self._rival_since < self._hold_seconds:
            return None
        self._label, self.rival = label, None
        return label


def event_of(kind: EventType, track: Track, frame: Frame, **details: Any) -> Event:
    """An event about a confirmed track, with its latest observed box."""
    assert track.id
    return Event(
        type=kind,
        time=frame.time,
        position=frame.position,
        track=track.id,
        label=track.label,
        score=track.score,
        box=track.observed_box,
        **details,
    )
