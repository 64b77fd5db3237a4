"""The events and counts that confirmed tracks give rise to."""

from collections import Counter
from typing import Any

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig
from edgesight.reports import EndReason, Event, EventType, Place
from edgesight.tracking.footsteps import footstep
from edgesight.tracking.labels import LabelFilter
from edgesight.tracking.lines import Passage
from edgesight.tracking.track import Track
from edgesight.tracking.zones import Stay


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
