"""What a device keeps between runs, and its division into rows that are saved one by one."""

import secrets
import time
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from edgesight.cameras.privacy import Orientation
from edgesight.cameras.shapes import Shape
from edgesight.config.schema import USUAL_MODES, CameraConfig, Task
from edgesight.values.geometry import Box
from edgesight.values.results import UNKNOWN, Direction, Event, Receipt

MIN_AGE_AFTER_REBOOT = 60.0

Key = tuple[str, ...]  # a value's path through the fields and dicts of `PersistentState`
Rows = dict[Key, Any]
Table = Literal["cameras", "entities", "retained", "cleared", "pictured", "analysed", "obeyed", "raised"]
COUNTERS: Key = ()  # the group of rows that is compared at every save


class Timestamp(NamedTuple):
    """A moment by both clocks, since uptime ends with a boot and the wall clock can jump."""

    boot: str
    uptime: float
    wall: float


def now() -> Timestamp:
    """The present moment."""
    return Timestamp(_boot_id(), time.clock_gettime(time.CLOCK_BOOTTIME), time.time())


def age(made: Timestamp, present: Timestamp) -> float:
    """The seconds between two moments."""
    if made.boot == present.boot:
        return max(present.uptime - made.uptime, 0.0)
    # Only the wall clock spans a reboot, and it may not be set yet: rather too old than falsely fresh.
    return max(present.wall - made.wall, present.uptime, MIN_AGE_AFTER_REBOOT)


@cache
def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return f"unknown-{time.time_ns()}"  # each restart then counts as a reboot


@dataclass(kw_only=True)
class LineTotals:
    """One line's crossings since its last reset."""

    left_to_right: int = 0
    right_to_left: int = 0
    labels: dict[str, dict[str, int]] = field(default_factory=dict)
    since: float = field(default_factory=lambda: round(time.time(), 3))
    net_from: int = 0  # the difference of the directions when `reset_at` last zeroed `net`
    net_day: int = 0  # the day of that, as an ordinal

    @property
    def net(self) -> int:
        """Crossings left to right, less those right to left, since `reset_at` last passed."""
        return self.left_to_right - self.right_to_left - self.net_from

    def add(self, label: str, direction: Direction) -> None:
        """Count one crossing."""
        setattr(self, direction, getattr(self, direction) + 1)
        self.labels.setdefault(label, {"left_to_right": 0, "right_to_left": 0})[direction] += 1

    def swapped(self) -> "LineTotals":
        """The totals for the line with its ends swapped."""
        labels = {
            label: {"left_to_right": each["right_to_left"], "right_to_left": each["left_to_right"]}
            for label, each in self.labels.items()
        }
        return replace(
            self,
            left_to_right=self.right_to_left,
            right_to_left=self.left_to_right,
            labels=labels,
            net_from=-self.net_from,
        )


def _new_id() -> str:
    return secrets.token_hex(4)


@dataclass(frozen=True)
class KnownShape:
    """A mask, zone, line or state as the config last gave it, by which it is known under another name."""

    shape: Shape
    id: str = field(default_factory=_new_id)
    absent_since: int | None = None  # the `days_run` when it left the config
    classes: tuple[str, ...] = ()  # of a state, as are `examples` and `taught`
    examples: str | None = None
    taught: Orientation | None = None
    is_flipped: bool = False  # a line's ends have been swapped since it was first seen


@dataclass(frozen=True)
class OpenTrack:
    """A track that has a `start` and no `end`, as its latest event left it."""

    label: str
    score: float
    box: Box
    position: float
    zones: tuple[str, ...]

    def closing_events(self, track: str) -> list[Event]:
        """The `leave` and `end` events that a crash kept it from having."""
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
        return [*(replace(end, type="leave", zone=zone) for zone in self.zones), end]


@dataclass(kw_only=True)
class CameraState:
    """What is kept of one camera."""

    id: str = field(default_factory=_new_id, compare=False)
    source: str = ""  # a digest; empty as earlier releases left it
    former_names: tuple[str, ...] = ()
    absent_since: int | None = None
    shapes: dict[str, KnownShape] = field(default_factory=dict)  # by "<kind>/<name>"; replaced, never changed
    enabled: bool = True
    task: Task | None = None
    labels: dict[str, str] = field(default_factory=dict)  # each one's topic level
    lines: dict[str, LineTotals] = field(default_factory=dict)
    tracks: dict[str, OpenTrack] = field(default_factory=dict)
    states: dict[str, str] = field(default_factory=dict)  # each one's label
    sure_labels: dict[str, str] = field(default_factory=dict)  # by a state's id: its last before `unknown`

    def rows(self) -> Rows:
        """The camera's rows, divided so finely that an event changes no more than three."""
        rows: Rows = {(key,): value for key, value in vars(self).items() if not isinstance(value, dict)}
        rows |= {("shapes", key): shape for key, shape in self.shapes.items()}
        rows |= {("labels", label): level for label, level in self.labels.items()}
        rows |= {("states", name): label for name, label in self.states.items()}
        rows |= {("sure_labels", key): label for key, label in self.sure_labels.items()}
        for name, line in self.lines.items():
            rows |= {("lines", name, key): value for key, value in vars(line).items() if key != "labels"}
            rows |= {("lines", name, "labels", label): dict(totals) for label, totals in line.labels.items()}
        return rows | {("tracks", track_id): track for track_id, track in self.tracks.items()}

    def apply(self, event: Event) -> None:
        """Follow an event in the line totals, the open tracks and the states."""
        if event.track is None:
            self.states[event.state or ""] = event.label
            known = self.shapes.get(f"states/{event.state}")
            if known and event.label == UNKNOWN and event.previous:
                self.sure_labels[known.id] = event.previous
            return
        if event.direction and event.line in self.lines:
            self.lines[event.line].add(event.label, event.direction)
        earlier = self.tracks.pop(event.track, None)
        if event.type == "start" or (earlier and event.type != "end"):
            zones = tuple(zone for zone in (earlier.zones if earlier else ()) if zone != event.zone)
            if event.type != "leave" and event.zone:
                zones += (event.zone,)
            self.tracks[event.track] = OpenTrack(event.label, event.score, event.box, event.position, zones)


@dataclass(frozen=True)
class AnnouncedEntity:
    """An entity that Home Assistant has been told of."""

    platform: str
    part: int = 0  # the discovery message that holds it
    is_removed: bool = False
    camera: str = ""  # whose messages those are; nothing for the device's
    is_enabled: bool = True  # by default, when it was announced


@dataclass(kw_only=True)
class PersistentState:
    """All that is kept beside the events. Whoever changes an item of its dicts must `touch` it."""

    identity: str = field(default_factory=lambda: secrets.token_hex(8))
    owner: str = ""  # the config file that it goes with
    board: str = ""  # its topics were published from this board, under this `name`
    name: str = ""
    days_run: int = 0
    mode: str = USUAL_MODES[0]
    last_seq: int = 0
    dropped: int = 0
    cameras: dict[str, CameraState] = field(default_factory=dict)
    entities: dict[str, AnnouncedEntity] = field(default_factory=dict)
    retained: dict[str, bool] = field(default_factory=dict)  # topics on which the broker may hold something
    cleared: dict[str, bool] = field(default_factory=dict)  # topics that a broker's crash could bring back
    pictured: dict[str, str] = field(default_factory=dict)  # the masks of each topic's retained picture
    analysed: dict[str, bool] = field(default_factory=dict)  # watched files, as "<camera>/<key>"
    obeyed: dict[str, bool] = field(default_factory=dict)  # digests of requests on config/set
    raised: dict[str, Timestamp] = field(default_factory=dict)  # when each alert was last raised
    touched: dict[Key, None] = field(default_factory=dict, init=False)  # an ordered set of groups

    def touch(self, table: Table, name: str) -> None:
        """Have the next save look at this item, which may have been added, changed or removed."""
        self.touched[table, name] = None

    def groups(self) -> list[Key]:
        """Every group of rows: the counters, and each item of the dicts."""
        return [COUNTERS, *((table, name) for table in get_args(Table) for name in getattr(self, table))]

    def rows(self, group: Key) -> Rows:
        """A copy of the group's values; none if it has been removed."""
        if group == COUNTERS:
            return {(key,): value for key, value in vars(self).items() if not isinstance(value, dict)}
        table, name = group
        item = getattr(self, table).get(name)
        if isinstance(item, CameraState):
            return {(*group, *key): value for key, value in item.rows().items()}
        return {} if item is None else {group: item}

    def catch_up_with_broker(self, present: "PersistentState") -> None:
        """For a backup's state: take on what `present` knows of the broker, which no restore sets back."""
        self.retained |= present.retained
        self.cleared |= present.cleared
        self.obeyed |= present.obeyed  # or a retained request would undo the restore
        if self.name == present.name:  # another name is another device in Home Assistant
            self.entities |= present.entities
        self.pictured.clear()  # its pictures may be newer, and made under other masks

    def keep_receipt(self, camera: str, receipt: Receipt) -> None:
        """Remember that a watched folder's file has been analysed."""
        for key in (*receipt.forgotten, receipt.key):
            self.analysed.pop(f"{camera}/{key}", None)
            self.touch("analysed", f"{camera}/{key}")
        self.analysed[f"{camera}/{receipt.key}"] = True

    def receipts(self, camera: str) -> list[str]:
        """The keys of a camera's analysed files, oldest first."""
        return [name.rpartition("/")[2] for name in self.analysed if name.startswith(f"{camera}/")]

    def is_enabled(self, camera: str) -> bool:
        """The position of a camera's switch. A new camera's is on."""
        known = self.cameras.get(camera)
        return known is None or known.enabled

    def is_on(self, camera: str, config: CameraConfig) -> bool:
        """Whether a camera's switch is on, and it is for the present mode."""
        return self.is_enabled(camera) and (config.modes is None or self.mode in config.modes)

    def remember_obeyed(self, digest: str, limit: int) -> None:
        """Keep the digests of the latest requests."""
        for key in (*list(self.obeyed)[: 1 - limit], digest):
            self.obeyed.pop(key, None)
            self.touch("obeyed", key)
        self.obeyed[digest] = True


class StoredEvent(NamedTuple):
    """An event in the outbox."""

    seq: int
    made: Timestamp
    payload: dict[str, Any]
