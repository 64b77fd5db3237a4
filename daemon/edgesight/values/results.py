"""What a model found, what a camera reports after a frame, and their form as JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Literal, NamedTuple

from edgesight.values.geometry import Box, Point, Polygon, box_within, clip_point, point_from

DIGITS = 5
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
UNKNOWN = "unknown"  # a state that is like nothing that was taught, or a moving thing with no name

RESULT_FIELD = {
    "detection": "detections",
    "classification": "classes",
    "pose": "poses",
    "segmentation": "segments",
}

EventType = Literal["start", "end", "enter", "leave", "cross", "refine", "dwell", "state", "alert"]
SNAPSHOT_EVENTS: tuple[EventType, ...] = ("start", "enter", "dwell", "cross")
# An older event raises no alert or trigger. This covers a broker's restart and `backlog_delay` together.
FRESH_SECONDS = 60
Direction = Literal["left_to_right", "right_to_left"]
EndReason = Literal["gone", "offline", "disabled", "reloaded", "stopped", "finished", "crashed"]


def opposite(direction: Direction) -> Direction:
    """The same crossing, for its line with the ends swapped."""
    return "right_to_left" if direction == "left_to_right" else "left_to_right"


@dataclass(frozen=True)
class Classification:
    """One class of a whole picture."""

    label: str
    class_id: int
    score: float


@dataclass(frozen=True)
class Keypoint:
    """One joint of a pose, or one landmark of a face."""

    name: str
    x: float
    y: float
    score: float


@dataclass(frozen=True)
class Detection:
    """One object. A pipeline adds its track and zones, and whether the box was only predicted."""

    label: str
    class_id: int
    score: float
    box: Box
    track: str | None = None
    zones: tuple[str, ...] = ()
    predicted: bool = False
    stationary: bool = False
    keypoints: tuple[Keypoint, ...] | None = None  # from a pose detector
    polygons: tuple[Polygon, ...] | None = None  # from a mask detector

    def with_shapes_of(self, other: "Detection", source: Box, target: Box) -> "Detection":
        """A copy with another's keypoints and polygons, mapped from the box `source` to `target`."""
        if other.keypoints is None and other.polygons is None:
            return self

        def moved(x: float, y: float) -> Point:
            return clip_point(point_from(target, box_within(source, (x, y, x, y))[:2]))

        keypoints = other.keypoints and tuple(
            Keypoint(k.name, *moved(k.x, k.y), k.score) for k in other.keypoints
        )
        polygons = other.polygons and tuple(tuple(moved(*point) for point in each) for each in other.polygons)
        return replace(self, keypoints=keypoints, polygons=polygons)


@dataclass(frozen=True)
class Pose:
    """One person's keypoints."""

    score: float
    keypoints: tuple[Keypoint, ...]


@dataclass(frozen=True)
class Segment:
    """The pixels of one class or object. `area` is a fraction of the picture."""

    label: str
    class_id: int
    area: float
    box: Box
    polygons: tuple[Polygon, ...]
    track: str | None = None  # of an object that is followed


Finding = Detection | Classification | Pose | Segment


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a model found in one picture. Its task fills one of the four lists, best first."""

    device: str | None = None
    camera: str | None = None
    source: str | None = None
    frame: int = 0
    time: float = 0.0
    position: float = 0.0
    width: int
    height: int
    model: str
    backend: str
    inference_ms: float
    detections: tuple[Detection, ...] | None = None
    classes: tuple[Classification, ...] | None = None
    poses: tuple[Pose, ...] | None = None
    segments: tuple[Segment, ...] | None = None

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Whichever list its task fills."""
        return self.detections or self.classes or self.poses or self.segments or ()

    def to_dict(self) -> dict[str, Any]:
        """The result as plain dicts and lists, in the form that `infer` prints and MQTT carries."""
        plain: dict[str, Any] = to_plain(self)
        return plain


def to_plain(value: Any) -> Any:
    """Dataclasses as dicts and lists. Absent fields are left out, but a box always has its `track`."""
    if isinstance(value, Detection):
        return _plain_detection(value)
    if isinstance(value, float):
        return round(float(value), DIGITS)
    if isinstance(value, (str, int)):
        return value
    if isinstance(value, (tuple, list)):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if is_dataclass(value):
        return {
            key: to_plain(item) for key, item in vars(value).items() if item is not None or key == "track"
        }
    return value


def _plain_detection(found: Detection) -> dict[str, Any]:
    plain = vars(found) | {
        "score": round(found.score, DIGITS),
        "box": [round(edge, DIGITS) for edge in found.box],
        "zones": list(found.zones),
    }
    for flag in ("predicted", "stationary"):
        if not plain[flag]:
            del plain[flag]
    for shapes in ("keypoints", "polygons"):
        if (value := plain.pop(shapes)) is not None:
            plain[shapes] = to_plain(value)
    return plain


def to_json(value: Any) -> str:
    """`to_plain` as compact JSON."""
    return _ENCODER.encode(to_plain(value))


@dataclass(frozen=True, kw_only=True)
class Event:
    """What a track did, or a state's change. The outbox adds `id`, `seq`, `age`, `device` and `camera`."""

    type: EventType
    time: float
    position: float
    track: str | None  # None for a state
    label: str
    score: float
    box: Box
    zone: str | None = None
    line: str | None = None
    direction: Direction | None = None
    name: str | None = None  # of the direction
    reason: EndReason | Literal["moved"] | None = None
    arrived: bool | None = None
    duration: float | None = None
    refine: str | None = None
    classes: tuple[Classification, ...] | None = None
    segments: tuple[Segment, ...] | None = None
    poses: tuple[Pose, ...] | None = None
    state: str | None = None
    previous: str | None = None
    refined: dict[str, str] | None = None  # on `end`: each refine step's top label
    source: str | None = None  # the picture's path within a watched folder
    picture: str | None = None
    crop: str | None = None
    clip: str | None = None
    alert: str | None = None  # an alert has these two, and the fields of the event that raised it
    message: str | None = None


@dataclass(frozen=True)
class Snapshot:
    """A track's annotated frame: its label's, or that of its event at a zone or a line, or an alert's."""

    track: str | None
    label: str
    jpeg: bytes
    zone: str | None = None
    line: str | None = None
    masks: tuple[Polygon, ...] = ()  # the privacy masks that it was made under
    alert: str | None = None


class Receipt(NamedTuple):
    """A record, saved with a watched folder's events, that keeps their file from being analysed again."""

    path: str  # within the folder
    key: str
    forgotten: tuple[str, ...]  # the keys of files that have long gone


class Place(NamedTuple):
    """What a count counts: one label, in a zone or (None) in the whole frame."""

    zone: str | None
    label: str


class Dropped(NamedTuple):
    """A finding that one of the camera's filters left out."""

    key: str  # the config key: labels, min_score, min_area, max_area or ignore; or "unconfirmed"
    label: str
    score: float = 0.0
    box: Box | None = None  # None: a class of the whole picture

    @classmethod
    def of(cls, key: str, found: Detection) -> "Dropped":
        """The record of a detection that the filter `key` left out."""
        return cls(key, found.label, found.score, found.box)


@dataclass(frozen=True, kw_only=True)
class Report:
    """All that a camera has to tell after one frame. MQTT, the page and `replay` each take these."""

    frame: int | None = None  # None: it follows the last frame, and ends the open tracks
    position: float | None = None
    result: Result | None = None  # None: no model ran and no track moved
    snapshots: tuple[Snapshot, ...] = ()  # sent before the events
    events: tuple[Event, ...] = ()
    counts: Mapping[Place, int] | None = None  # None: unchanged; a place that is left out holds nothing
    moving: Mapping[Place, int] | None = None  # those of `counts` that aren't stationary; it comes with that
    steady_class: str | None = None  # None: unchanged
    motion: tuple[Box, ...] = ()
    regions: tuple[Box, ...] = ()  # the crops that the model saw
    inferences: int = 0
    dropped: tuple[Dropped, ...] = ()
    receipt: Receipt | None = None
    age: float = 0.0  # seconds since it happened, for a watched folder's file that is no new upload

    @property
    def has_news(self) -> bool:
        """Whether it holds anything that lasts, and not only a result."""
        changes = self.counts is not None or self.steady_class is not None
        return bool(changes or self.events or self.snapshots or self.receipt)
