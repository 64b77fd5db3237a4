"""The daemon's stats in Prometheus's text format."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from prometheus_client import CollectorRegistry, Metric, generate_latest

from edgesight.values.stats import CameraStats, ModelStats, Stats

Part = TypeVar("Part")
Table = Mapping[str, tuple[str, Callable[[Part], float]]]  # by name: its help, and how to read it

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

DEVICE: Table[Stats] = {
    "uptime_seconds": ("Time since the daemon started.", lambda s: s.uptime),
    "memory_bytes": ("Anonymous and shared memory, with the workers'.", lambda s: s.memory_mb * 2**20),
    "healthy": ("Whether every part is well, or switched off.", lambda s: s.health.state == "ok"),
    "mqtt_connected": ("Whether the broker is connected.", lambda s: s.mqtt.connected),
    "mqtt_dropped_messages_total": ("Messages, not events, left unsent.", lambda s: s.mqtt.dropped_messages),
    "outbox_events": ("Events that the broker has yet to acknowledge.", lambda s: s.outbox.depth),
    "outbox_dropped_events_total": ("Events lost to a full outbox.", lambda s: s.outbox.dropped),
    "outbox_stranded_events": ("Unsent events under other device names.", lambda s: s.outbox.stranded or 0),
}
CAMERA: Table[CameraStats] = {
    "camera_online": ("Whether its frames are being analysed.", lambda c: c.online),
    "camera_enabled": ("Whether the camera is switched on.", lambda c: c.enabled),
    "camera_fps": ("Frames analysed a second, lately.", lambda c: c.fps),
    "camera_frames_total": ("Frames analysed.", lambda c: c.frames),
    "camera_dropped_frames_total": ("Frames that were due, but overtaken by newer ones.", lambda c: c.drops),
    "camera_skipped_frames_total": ("Frames passed over to catch up with the camera.", lambda c: c.skipped),
    "camera_dozing": ("Whether only its key frames are being decoded.", lambda c: bool(c.dozing)),
    "camera_dozed_frames_total": ("Frames never decoded, as nothing had changed.", lambda c: c.dozed or 0),
    "camera_lag_seconds": (
        "From the latest frame's capture to the end of its analysis.",
        lambda c: c.lag or 0,
    ),
}
MODEL: Table[ModelStats] = {
    "model_up": ("Whether some backend runs the model.", lambda m: m.backend is not None),
    "model_latency_seconds": ("Time for one inference, lately.", lambda m: m.latency_ms / 1000),
    "model_workers": ("Worker processes.", lambda m: m.workers),
    "model_inferences_total": ("Inferences run.", lambda m: m.inferences),
    "model_failures_total": ("Workers that crashed or missed a deadline.", lambda m: m.failures),
    "model_served_requests_total": ("Requests answered for other devices.", lambda m: m.served),
}


def exposition(stats: Stats) -> bytes:
    """The body of /metrics."""
    registry = CollectorRegistry()
    registry.register(_Collector(stats))
    return generate_latest(registry)


@dataclass(eq=False)
class _Collector:
    stats: Stats

    def collect(self) -> Iterator[Metric]:
        stats = self.stats
        yield _family(
            "info", "The device and the release.", [({"device": stats.device, "version": stats.version}, 1)]
        )
        for name, (text, of_device) in DEVICE.items():
            yield _family(name, text, [({}, of_device(stats))])
        parts = [({"kind": p.kind, "name": p.name or "", "state": p.state}, 1.0) for p in stats.health.parts]
        yield _family("part_state_info", "The state of each part.", parts)
        sensors = [({"sensor": sensor}, celsius) for sensor, celsius in stats.temperatures.items()]
        yield _family("temperature_celsius", "Of the CPU and each TPU that tells.", sensors)
        yield from _families(CAMERA, "camera", stats.cameras)
        stages = [
            ({"camera": name, "stage": stage}, ms / 1000)
            for name, camera in stats.cameras.items()
            for stage, ms in camera.stage_ms.items()
        ]
        yield _family("camera_stage_seconds", "Mean time for each analysed frame, lately.", stages)
        yield from _families(MODEL, "model", stats.models)
        backends = [
            ({"model": name, "backend": m.backend}, 1.0) for name, m in stats.models.items() if m.backend
        ]
        yield _family("model_backend_info", "The backend in use.", backends)


def _families(table: Table[Part], label: str, parts: Mapping[str, Part]) -> Iterator[Metric]:
    for name, (text, read) in table.items():
        yield _family(name, text, [({label: key}, read(part)) for key, part in parts.items()])


def _family(name: str, text: str, samples: list[tuple[dict[str, str], float]]) -> Metric:
    name = f"edgesight_{name}"
    family = Metric(name.removesuffix("_total"), text, "counter" if name.endswith("_total") else "gauge")
    for labels, value in samples:
        family.add_sample(name, labels, float(value))
    return family
