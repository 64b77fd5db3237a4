"""What a camera has to tell the outside after a frame. MQTT and the web page both take a `Report`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from edgesight.geometry import Box
from edgesight.results import Classification, Pose, Result, Segment

EventType = Literal["start", "end", "enter", "leave", "cross", "refine"]
Direction = Literal["left_to_right", "right_to_left"]
EndReason = Literal["gone", "offline", "disabled", "reloaded", "stopped", "finished", "crashed"]


@dataclass(frozen=True, kw_only=True)
class Event:
    """The outbox adds `id`, `seq`, `age`, `device` and `camera`."""

    type: EventType
    time: float
    position: float
    track: str
    label: str
    score: float
    box: Box
    zone: str | None = None
    line: str | None = None
    direction: Direction | None = None
    reason: EndReason | None = None
    refine: str | None = None
    classes: tuple[Classification, ...] | None = None
    segments: tuple[Segment, ...] | None = None
    poses: tuple[Pose, ...] | None = None


@dataclass(frozen=True)
class Snapshot:
    track: str
    label: str
    jpeg: bytes


class Place(NamedTuple):
    """What a count counts: one label, in a zone or (None) in the whole frame."""

    zone: str | None
    label: str


@dataclass(frozen=True, kw_only=True)
class Report:
    result: Result | None = None  # None: no model ran and no track moved
    snapshots: tuple[Snapshot, ...] = ()  # sent before the events
    events: tuple[Event, ...] = ()
    counts: Mapping[Place, int] | None = None  # None: unchanged; a place that is left out holds nothing
    steady_class: str | None = None  # None: unchanged
    motion: tuple[Box, ...] = ()
    regions: tuple[Box, ...] = ()
