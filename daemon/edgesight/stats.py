"""The daemon's health: the payload of the `stats` topic, and the source of the page and the metrics."""

import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

WINDOW_SECONDS = 10.0
SPACING_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class CameraStats:
    """One camera's part of `stats`."""

    online: bool
    enabled: bool
    problem: str | None = None
    fps: float  # frames analysed a second, lately
    frames: int  # analysed so far
    drops: int  # due for analysis, but replaced by a newer frame first
    stage_ms: dict[str, float]  # mean per analysed frame, lately


@dataclass(frozen=True, kw_only=True)
class ModelStats:
    """One model's part of `stats`."""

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
    """The broker connection's part of `stats`."""

    connected: bool
    problem: str | None = None
    dropped_messages: int = 0


@dataclass(frozen=True, kw_only=True)
class OutboxStats:
    """The outbox's part of `stats`."""

    depth: int
    dropped: int
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class Stats:
    """The payload of the `stats` topic."""

    device: str
    version: str
    uptime: float
    memory_mb: float  # PSS of the daemon and its workers
    temperatures: dict[str, float] = field(default_factory=dict)  # °C, by "cpu" or a TPU's name
    cameras: dict[str, CameraStats] = field(default_factory=dict)
    models: dict[str, ModelStats] = field(default_factory=dict)
    mqtt: MqttStats
    outbox: OutboxStats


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
