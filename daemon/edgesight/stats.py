"""The daemon's health: the payload of the `stats` topic, and the source of the page and the metrics."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class CameraStats:
    online: bool
    enabled: bool
    problem: str | None = None
    fps: float  # frames analysed a second, lately
    frames: int  # analysed so far
    drops: int  # due for analysis, but replaced by a newer frame first
    stage_ms: dict[str, float]  # mean per analysed frame, lately


@dataclass(frozen=True, kw_only=True)
class ModelStats:
    backend: str | None  # None while no backend works
    reason: str  # why this backend, or why none
    latency_ms: float = 0.0
    inferences: int = 0
    workers: int = 0
    failures: int = 0
    optimized: bool = False
    served: int = 0  # requests answered for other devices


@dataclass(frozen=True, kw_only=True)
class MqttStats:
    connected: bool
    problem: str | None = None
    dropped_messages: int = 0


@dataclass(frozen=True, kw_only=True)
class OutboxStats:
    depth: int
    dropped: int
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class Stats:
    device: str
    version: str
    uptime: float
    memory_mb: float  # PSS of the daemon and its workers
    temperatures: dict[str, float] = field(default_factory=dict)  # °C, by "cpu" or a TPU's name
    cameras: dict[str, CameraStats] = field(default_factory=dict)
    models: dict[str, ModelStats] = field(default_factory=dict)
    mqtt: MqttStats
    outbox: OutboxStats
