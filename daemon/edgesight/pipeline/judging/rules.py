"""The rules that turn confirmed tracks into events and counts: starts and ends, zones and lines."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig, LineConfig, ZoneConfig
from edgesight.pipeline.filters import LabelFilter, anchor_point
from edgesight.tracking.track import Track
from edgesight.values.geometry import Box, Point, area, clip_box, moved
from edgesight.values.results import Direction, EndReason, Event, EventType, Place

ROUNDING = 1e-6
FILLING_SHARE = 0.75  # of the frame; a larger box only jitters, so it crosses no line
LEAVE_MARGINS, LEAVE_SECONDS = 6, 2.0  # either ends a visit; less would split a walk along a zone's edge


@dataclass(frozen=True, kw_only=True)
class RuleParameters:
    """The hysteresis of zones and lines."""

    margin_share: float = 0.1  # of a box's shorter side: how far its anchor wanders while it stands still
    min_margin: float = 0.005  # fractions of the frame
    max_margin: float = 0.025
    slow_frame_seconds: float = 1.5  # with frames this far apart, one observation settles a change


class Anchor(NamedTuple):
    """The point of a box that zones and lines go by."""

    point: Point
    margin: float
    is_decisive: bool  # frames are so far apart that a second one can't be waited for


def anchor_of(box: Box, p: RuleParameters, frame_interval: float = 0.0, kind: str = "foot") -> Anchor:
    """The box's anchor and its margin of jitter. `frame_interval` is the time since the frame before."""
    x0, y0, x1, y1 = box
    margin = min(max(p.margin_share * min(x1 - x0, y1 - y0), p.min_margin), p.max_margin)
    return Anchor(anchor_point(box, kind), margin, frame_interval >= p.slow_frame_seconds)


class ZoneState:
    """Debounces one track in one zone. It enters at the edge, but leaves only well clear or after a while."""

    def __init__(self, zone: ZoneConfig, anchor: Anchor, was_inside: bool = False) -> None:
        self._polygon = np.array(zone.polygon, np.float32)
        self.is_inside = self._depth(anchor) >= -(anchor.margin if was_inside else ROUNDING)
        self.differs_since: float | None = None  # since when observations have contradicted `is_inside`
        self.is_pending = False  # only one observation has contradicted it so far

    def update(self, anchor: Anchor, now: float) -> bool:
        """Take an observation, and return True if the track has just entered or left."""
        depth = self._depth(anchor)
        if (depth >= -(anchor.margin if self.is_inside else ROUNDING)) == self.is_inside:
            self.differs_since, self.is_pending = None, False
            return False
        self.is_pending = self.differs_since is None and not anchor.is_decisive
        since = self.differs_since = now if self.differs_since is None else self.differs_since
        is_near = self.is_inside and depth > -LEAVE_MARGINS * anchor.margin and now - since < LEAVE_SECONDS
        if self.is_pending or is_near:
            return False
        self.is_inside, self.differs_since = not self.is_inside, None
        return True

    def _depth(self, anchor: Anchor) -> float:
        return cv2.pointPolygonTest(self._polygon, anchor.point, measureDist=True)


class LineState:
    """Debounces one track at one line. A crossing passes between the ends, and stays clear of the line."""

    def __init__(self, line: LineConfig, anchor: Anchor) -> None:
        self.line = line
        self._along, self._across = self._locate(anchor.point)
        self._is_right = self._across > 0
        self._went_through = False  # between the ends, when it last changed sides
        self.is_pending = False  # one observation was clear on the other side

    def update(self, anchor: Anchor, velocity: Point = (0.0, 0.0)) -> Direction | None:
        """Return the direction if the track has just crossed. A jump against its velocity doesn't count."""
        along, across = self._locate(anchor.point)
        if (across > 0) != (self._across > 0):
            meeting = self._along + (along - self._along) * self._across / (self._across - across)
            self._went_through = -ROUNDING <= meeting <= 1 + ROUNDING
        self._along, self._across = along, across

        is_over = (across > 0) != self._is_right and abs(across) > anchor.margin
        ahead = self._locate((anchor.point[0] + velocity[0], anchor.point[1] + velocity[1]))[1]
        is_over &= (ahead - across) * across >= 0
        if not (is_over and (self.is_pending or anchor.is_decisive)):
            self.is_pending = is_over
            return None
        self._is_right, self.is_pending = across > 0, False
        if not self._went_through:
            return None
        return "left_to_right" if self._is_right else "right_to_left"

    def _locate(self, point: Point) -> tuple[float, float]:
        """How far along the line (0 to 1 between its ends), and how far to its right."""
        (x0, y0), (x1, y1) = self.line.start, self.line.end
        dx, dy, x, y = x1 - x0, y1 - y0, point[0] - x0, point[1] - y0
        length = math.hypot(dx, dy)
        return (dx * x + dy * y) / length**2, (dx * y - dy * x) / length


@dataclass
class _Visit:
    """A track's stay in a zone, from its first sighting there to its latest."""

    first: float
    latest: float
    has_dwelt: bool = False


@dataclass
class TrackRuleState:
    """What the rules know of one confirmed track."""

    is_stationary: bool
    offset: Point = (0.0, 0.0)  # undoes the camera's shifts since the track started
    zones: dict[str, ZoneState] = field(default_factory=dict)
    lines: dict[str, LineState] = field(default_factory=dict)
    visits: dict[str, _Visit] = field(default_factory=dict)  # to the zones that it is in, or about to enter
    refinements: dict[str, Event] = field(default_factory=dict)  # the latest from each refine step


class Rules:
    """A camera's zones and lines, and the state of each confirmed track at them."""

    def __init__(self, config: CameraConfig, parameters: RuleParameters) -> None:
        self.has_changed = False  # since `counts` was last called
        self._parameters = parameters
        self._states: dict[Track, TrackRuleState] = {}
        self.configure(config, None)

    @property
    def tracks(self) -> Collection[Track]:
        """The tracks that have had their `start` and not their `end`."""
        return self._states.keys()

    @property
    def is_idle(self) -> bool:
        """Whether every track is stationary, no zone or line is pending, and no dwell is running."""
        return not self.pending(math.inf) and all(
            state.is_stationary and not any(self._dwells(*v, math.inf) for v in state.visits.items())
            for state in self._states.values()
        )

    def configure(self, config: CameraConfig, frame: Frame | None) -> list[Event]:
        """Change the zones and lines. A track enters or leaves only a zone that moved onto or off it."""
        is_same_anchor = not self._states or config.anchor == self._config.anchor
        self._config: CameraConfig = config
        self._zones = [(name, zone, LabelFilter(zone.labels)) for name, zone in config.zones.items()]
        self._lines = [(name, line, LabelFilter(line.labels)) for name, line in config.lines.items()]
        events = []
        for track, state in self._states.items():
            assert frame
            before, old_lines = self.zones_of(track), state.lines if is_same_anchor else {}
            self._place(track, moved(track.observed_box, state.offset), before)
            state.lines |= {
                name: old
                for name, old in old_lines.items()
                if name in state.lines
                and (old.line.start, old.line.end) == (config.lines[name].start, config.lines[name].end)
            }
            after = self.zones_of(track)
            events += [self._leave(track, frame, zone, "reloaded") for zone in before if zone not in after]
            entered = [zone for zone in after if zone not in before]
            state.visits = {zone: state.visits[zone] for zone in after if zone in before}
            state.visits |= {zone: _Visit(track.present_at, track.present_at) for zone in entered}
            events += [event_of("enter", track, frame, zone=zone) for zone in entered]
        return events

    def update(
        self, frame: Frame, interval: float, started: Sequence[Track], tracks: Sequence[Track]
    ) -> list[Event]:
        """Return a frame's events. Only an observed box enters or crosses; a predicted one never does."""
        events = [event for track in started for event in self._start(track, frame)]
        for track in tracks:
            if state := self._states.get(track):
                self.has_changed |= state.is_stationary != track.is_stationary
                state.is_stationary = track.is_stationary
                if track.is_observed and (state.zones or state.lines):
                    anchor = self._anchor(moved(track.observed_box, state.offset), interval)
                    events += self._observe(track, frame, anchor)
                events += self._follow_visits(track, frame) if state.visits else ()
        return events

    def move(self, shift: Point) -> None:
        """Shift the zones and lines along with the scene, for the present tracks, after a camera shift."""
        for state in self._states.values():
            state.offset = state.offset[0] - shift[0], state.offset[1] - shift[1]

    def remember_refinements(self, events: Sequence[Event]) -> None:
        """Keep a second model's labels, to repeat them on `end`."""
        by_id = {track.id: state for track, state in self._states.items()} if events else {}
        for event in events:
            if event.classes and event.refine and event.track in by_id:
                by_id[event.track].refinements[event.refine] = event

    def end(self, frame: Frame, ended: Sequence[Track], reason: EndReason) -> list[Event]:
        """Return each ended track's last `cross`, its `leave` for each zone, and then its `end`."""
        events = []
        for track in ended:
            state = self._states[track]
            for name, line in state.lines.items() if reason == "gone" else ():
                # One observation must settle it, since no further one can come.
                anchor = self._anchor(moved(track.destination, state.offset))._replace(is_decisive=True)
                may_have_crossed = line.is_pending or track.is_leaving
                if may_have_crossed and (direction := line.update(anchor, _velocity_of(track))):
                    events.append(self._cross(track, frame, name, direction))
            events += [self._leave(track, frame, zone, reason) for zone in self.zones_of(track)]
            details: dict[str, Any] = {"reason": reason, "duration": track.present_at - track.created_at}
            if refinements := [
                state.refinements[step] for step in self._config.refine if step in state.refinements
            ]:
                details |= {"refine": refinements[0].refine, "classes": refinements[0].classes}
                details["refined"] = {
                    each.refine: each.classes[0].label for each in refinements if each.classes
                }
            events.append(event_of("end", track, frame, **details))
            del self._states[track]
        return events

    def zones_of(self, track: Track) -> tuple[str, ...]:
        """The names of the zones that the track is in."""
        zones = self._states[track].zones if track.id else {}
        return tuple(name for name, zone in zones.items() if zone.is_inside)

    def pending(self, now: float) -> list[Track]:
        """The tracks for which one more observation would settle an event at a zone or a line."""
        return [
            track
            for track, state in (self._states.items() if self._zones or self._lines else ())
            if any(
                zone.is_pending or now - (zone.differs_since or now) >= LEAVE_SECONDS
                for zone in state.zones.values()
            )
            or any(line.is_pending for line in state.lines.values())
            or (
                not (track.misses or track.is_unchanged)
                and any(self._dwells(*v, now) for v in state.visits.items())
            )
        ]

    def counts(self) -> tuple[Counter[Place], Counter[Place]]:
        """Count all tracks by place, and then those that aren't stationary."""
        counts, moving, self.has_changed = Counter[Place](), Counter[Place](), False
        for track, state in self._states.items():
            places = [Place(zone, track.label) for zone in (None, *self.zones_of(track))]
            counts.update(places)
            moving.update(() if state.is_stationary else places)
        return counts, moving

    def _anchor(self, box: Box, interval: float = 0.0) -> Anchor:
        return anchor_of(box, self._parameters, interval, self._config.anchor)

    def _start(self, track: Track, frame: Frame) -> list[Event]:
        """Begin a track's state. Lines go by its origin, since it may have crossed while tentative."""
        self._states[track] = state = TrackRuleState(track.is_stationary)
        self._place(track, track.origin)
        first = self._anchor(track.origin)
        for name in self.zones_of(track):
            began_inside = ZoneState(self._config.zones[name], first).is_inside
            state.visits[name] = _Visit(track.created_at if began_inside else frame.position, frame.position)
        entries = [event_of("enter", track, frame, zone=zone) for zone in state.visits]
        return [event_of("start", track, frame), *entries]

    def _place(self, track: Track, origin: Box, inside: Collection[str] = ()) -> None:
        state, label = self._states[track], track.label
        latest = self._anchor(moved(track.observed_box, state.offset))
        state.zones = {
            name: ZoneState(zone, latest, name in inside)
            for name, zone, labels in self._zones
            if label in labels
        }
        first = self._anchor(origin)
        state.lines = {name: LineState(line, first) for name, line, labels in self._lines if label in labels}

    def _observe(self, track: Track, frame: Frame, anchor: Anchor) -> Iterator[Event]:
        state = self._states[track]
        for name, zone in state.zones.items():
            has_changed = zone.update(anchor, frame.position)
            if zone.is_inside or zone.is_pending:
                if name not in state.visits:
                    state.visits[name] = _Visit(frame.position, frame.position)
                if has_changed:
                    yield event_of("enter", track, frame, zone=name)
            elif has_changed:
                yield self._leave(track, frame, name, "moved")
            else:
                state.visits.pop(name, None)
        if track.is_stationary or area(track.observed_box) > FILLING_SHARE:
            return
        velocity = (0.0, 0.0) if anchor.is_decisive else _velocity_of(track)
        for name, line in state.lines.items():
            if direction := line.update(anchor, velocity):
                yield self._cross(track, frame, name, direction)

    def _follow_visits(self, track: Track, frame: Frame) -> Iterator[Event]:
        state = self._states[track]
        for name, visit in state.visits.items():
            if state.zones[name].is_inside and state.zones[name].differs_since is None:
                visit.latest = track.present_at
                if self._dwells(name, visit, visit.latest):
                    visit.has_dwelt = True
                    yield event_of("dwell", track, frame, zone=name, duration=visit.latest - visit.first)

    def _dwells(self, zone: str, visit: _Visit, now: float) -> bool:
        seconds = self._config.zones[zone].dwell
        return seconds is not None and not visit.has_dwelt and now - visit.first >= seconds - ROUNDING

    def _leave(self, track: Track, frame: Frame, zone: str, reason: str) -> Event:
        visit = self._states[track].visits.pop(zone)
        return event_of("leave", track, frame, zone=zone, reason=reason, duration=visit.latest - visit.first)

    def _cross(self, track: Track, frame: Frame, line: str, direction: Direction) -> Event:
        name = self._config.lines[line].name_of(direction)
        return event_of("cross", track, frame, line=line, direction=direction, name=name)


def _velocity_of(track: Track) -> Point:
    """The track's velocity in fractions of the frame a second, or zero if it is slow."""
    (x, y), (width, height) = track.kalman.velocity, track.kalman.size
    return (0.0, 0.0) if track.is_slow else (x * width, y * height)


def event_of(kind: EventType, track: Track, frame: Frame, **details: Any) -> Event:
    """An event about a confirmed track, with its latest observed box."""
    assert track.id
    if kind in ("start", "enter", "dwell"):
        details["arrived"] = track.arrived
    return Event(
        type=kind,
        time=frame.time,
        position=frame.position,
        track=track.id,
        label=track.label,
        score=track.score,
        box=clip_box(track.observed_box),
        **details,
    )
