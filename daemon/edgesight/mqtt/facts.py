"""What a device remembers between runs, apart from its unsent events. A change here is a new file format."""

import secrets
import time
from dataclasses import dataclass, field, replace

from edgesight.config.schema import Task
from edgesight.geometry import Box
from edgesight.reports import Direction, Event


@dataclass(kw_only=True)
class LineTotals:
    left_to_right: int = 0
    right_to_left: int = 0
    labels: dict[str, dict[str, int]] = field(default_factory=dict)
    since: float = field(default_factory=lambda: round(time.time(), 3))

    def add(self, label: str, direction: Direction) -> None:
        setattr(self, direction, getattr(self, direction) + 1)
        self.labels.setdefault(label, {"left_to_right": 0, "right_to_left": 0})[direction] += 1


@dataclass(frozen=True)
class OpenTrack:
    """A track that has a `start` and no `end`, as its latest event left it."""

    label: str
    score: float
    box: Box
    position: float
    zones: tuple[str, ...]

    def closing_events(self, track: str) -> list[Event]:
        end = Event(
            type="end",
            reason="crashed",
            time=time.time(),
            position=self.position,
            track=track,
            label=self.label,
            score=self.score,
            box=self.box,
        )
        return [*(replace(end, type="leave", reason=None, zone=zone) for zone in self.zones), end]


@dataclass(kw_only=True)
class CameraFacts:
    enabled: bool = True
    task: Task | None = None
    labels: dict[str, str] = field(default_factory=dict)  # each one's topic level
    lines: dict[str, LineTotals] = field(default_factory=dict)
    tracks: dict[str, OpenTrack] = field(default_factory=dict)

    def follow(self, event: Event) -> None:
        if event.direction and event.line in self.lines:
            self.lines[event.line].add(event.label, event.direction)
        earlier = self.tracks.pop(event.track, None)
        if event.type == "start" or (earlier and event.type != "end"):
            zones = tuple(zone for zone in (earlier.zones if earlier else ()) if zone != event.zone)
            if event.type == "enter" and event.zone:
                zones += (event.zone,)
            self.tracks[event.track] = OpenTrack(event.label, event.score, event.box, event.position, zones)


@dataclass(kw_only=True)
class Facts:
    identity: str = field(default_factory=lambda: secrets.token_hex(8))
    last_seq: int = 0
    dropped: int = 0
    cameras: dict[str, CameraFacts] = field(default_factory=dict)
    entities: dict[str, str] = field(
        default_factory=dict
    )  # those announced to Home Assistant: their platforms
    retained: list[str] = field(default_factory=list)  # the topics on which the broker may hold something
