"""The daemon's health: the payload of the `stats` topic, and the source of the page and the metrics."""

import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import InitVar, dataclass, field
from typing import Literal, NamedTuple

WINDOW_SECONDS = 10.0
SPACING_SECONDS = 1.0

HealthState = Literal["off", "ok", "starting", "degraded", "failed"]
PartKind = Literal["camera", "model", "broker", "outbox", "pictures", "alerts", "page", "config"]
WORKING: tuple[HealthState, ...] = ("ok", "degraded")
WORST_FIRST: tuple[HealthState, ...] = ("failed", "degraded", "starting")


@dataclass(frozen=True, kw_only=True)
class CameraStats:
    """One camera's part of `stats`."""

    online: bool
    enabled: bool
    problem: str | None = None
    fps: float  # frames analysed a second, lately
    frames: int  # analysed so far
    drops: int  # due for analysis, but replaced by a newer frame first
    skipped: int = 0  # passed over undecoded, to catch up with the camera
    dozing: bool | None = None  # only key frames are being decoded; None, as is the next, if it never dozes
    dozed: int | None = None  # frames never decoded, as nothing had changed
    lag: float | None = None  # seconds from the latest frame's capture to the end of its analysis
    stage_ms: dict[str, float]  # mean per analysed frame, lately
    filtered: dict[str, dict[str, int]] | None = None  # findings left out so far, by config key and label
    states: dict[str, str] | None = None  # each one's steady label
    files: dict[str, int] | None = None  # in a watched folder, by what has become of them
    ended: bool | None = None  # a file has played to its end


@dataclass(frozen=True, kw_only=True)
class ModelStats:
    """One model's part of `stats`."""

    backend: str | None  # None while no backend works
    reason: str  # why this backend, or why none
    problem: str | None = None
    latency_ms: float = 0.0
    inferences: int = 0
    workers: int = 0
    failures: int = 0
    optimized: bool = False
    served: int = 0  # requests answered for other devices
    warnings: tuple[str, ...] | None = None  # what was assumed in reading it, such as its scaling


@dataclass(frozen=True, kw_only=True)
class MqttStats:
    """The broker connection's part of `stats`."""

    enabled: bool = True
    connected: bool
    protocol: str | None = None  # of the present connection: "5" or "3.1.1"
    problem: str | None = None
    dropped_messages: int = 0


@dataclass(frozen=True, kw_only=True)
class OutboxStats:
    """The outbox's part of `stats`."""

    depth: int
    dropped: int
    stranded: int | None = None  # unsent events in the files of other device names
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class PictureStats:
    """The saved pictures' part of `stats`."""

    saved: int
    dropped: int
    megabytes: float
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class AlertStats:
    """The notifications' part of `stats`."""

    sent: int
    waiting: int
    dropped: int
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class PageStats:
    """The live page's part of `stats`."""

    listening: bool
    problem: str | None = None


@dataclass(frozen=True)
class Part:
    """The state of one part of the daemon, and its cause."""

    kind: PartKind
    name: str | None
    state: HealthState
    cause: str | None


@dataclass(frozen=True)
class Health:
    """The one verdict that MQTT, Home Assistant, the metrics, the page and systemd all show."""

    state: HealthState
    problem: str | None  # every cause, with its part's name
    parts: tuple[Part, ...]


def assess(
    cameras: Mapping[str, CameraStats],
    models: Mapping[str, ModelStats],
    mqtt: MqttStats,
    outbox: OutboxStats,
    pictures: PictureStats | None = None,
    refused_reload: str | None = None,
    page: PageStats | None = None,
    alerts: AlertStats | None = None,
) -> Health:
    """The health of a daemon whose parts report this."""
    others: dict[PartKind, OutboxStats | PictureStats | AlertStats | PageStats | None]
    others = {"outbox": outbox, "pictures": pictures, "alerts": alerts, "page": page}
    parts = (
        *(
            Part("camera", name, _state(each.online, each.problem), each.problem)
            if each.enabled and not (each.ended and not each.problem)
            else Part("camera", name, "off", None)
            for name, each in cameras.items()
        ),
        *(Part("model", name, _state(bool(m.backend), m.problem), m.problem) for name, m in models.items()),
        Part("broker", None, _state(mqtt.connected, mqtt.problem) if mqtt.enabled else "off", mqtt.problem),
        *(
            Part(kind, None, _state(True, part.problem), part.problem)
            for kind, part in others.items()
            if part
        ),
        Part("config", None, _state(True, refused_reload), refused_reload),
    )
    states = {part.state for part in parts}
    causes = [f"{' '.join(filter(None, (p.kind, p.name)))}: {p.cause}" for p in parts if p.cause]
    return Health(next((s for s in WORST_FIRST if s in states), "ok"), "; ".join(causes) or None, parts)


def _state(is_working: bool, problem: str | None) -> HealthState:
    if is_working:
        return "degraded" if problem else "ok"
    return "failed" if problem else "starting"


@dataclass(frozen=True, kw_only=True)
class Stats:
    """The payload of the `stats` topic."""

    device: str
    version: str
    uptime: float
    memory_mb: float  # anonymous and shared memory of the daemon and its workers
    temperatures: dict[str, float] = field(default_factory=dict)  # °C, by "cpu" or a TPU's name
    cameras: dict[str, CameraStats] = field(default_factory=dict)
    models: dict[str, ModelStats] = field(default_factory=dict)
    mqtt: MqttStats
    outbox: OutboxStats
    pictures: PictureStats | None = None
    page: PageStats | None = None
    alerts: AlertStats | None = None
    health: Health = field(init=False)
    refused_reload: InitVar[str | None] = None

    def __post_init__(self, refused_reload: str | None) -> None:
        parts = self.cameras, self.models, self.mqtt, self.outbox, self.pictures
        health = assess(*parts, refused_reload, self.page, self.alerts)
        object.__setattr__(self, "health", health)


class Totals(NamedTuple):
    """A camera's running totals at one moment."""

    at: float
    frames: int
    stage_seconds: Mapping[str, float]


class Rates(NamedTuple):
    """A camera's recent frame rate, and its mean time in each stage."""

    fps: float
    stage_ms: dict[str, float]


class RateMeter:
    """Turns totals into recent rates. It keeps a sample only when it is read, so frames cost it nothing."""

    def __init__(self, began: float) -> None:
        self._samples = deque([Totals(began, 0, {})])
        self._lock = threading.Lock()

    def read(self, now: Totals) -> Rates:
        """The rates over about the last WINDOW_SECONDS."""
        with self._lock:
            while len(self._samples) > 1 and now.at - self._samples[1].at >= WINDOW_SECONDS:
                self._samples.popleft()
            then = self._samples[0]
            if now.at - self._samples[-1].at >= SPACING_SECONDS:
                self._samples.append(now)
        frames = now.frames - then.frames
        spent = {
            stage: total - then.stage_seconds.get(stage, 0) for stage, total in now.stage_seconds.items()
        }
        return Rates(
            frames / max(now.at - then.at, 1e-3),
            {stage: 1000 * max(seconds, 0) / frames if frames else 0.0 for stage, seconds in spent.items()},
        )
