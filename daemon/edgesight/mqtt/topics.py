"""The device's topics. docs/mqtt.md lists them."""

from collections.abc import Collection, Iterable, Mapping
from itertools import count
from typing import NamedTuple

from edgesight.config.schema import CameraConfig, Config, safe_level
from edgesight.store.state import CameraState
from edgesight.values.results import Place, Snapshot

ONLINE, OFFLINE = b"online", b"offline"


class Message(NamedTuple):
    """An MQTT message, in or out."""

    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False


def assign_levels(names: Iterable[str], earlier: Mapping[str, str] | None = None) -> dict[str, str]:
    """A level for each name, all different. An earlier choice stands, then a name that is safe as it is."""
    names = list(names)
    levels = {name: level for name, level in (earlier or {}).items() if name in names}
    for name in sorted(names, key=lambda name: safe_level(name) != name):
        if name not in levels:
            levels[name] = _unused(safe_level(name), levels.values())
    return levels


def _unused(level: str, taken: Collection[str]) -> str:
    numbered = (f"{level}_{number}" for number in count(2))
    return next(other for other in numbered if other not in taken) if level in taken else level


class DeviceTopics:
    """The topics of the device as a whole."""

    def __init__(self, config: Config) -> None:
        self.base = base = f"{config.mqtt.prefix}/{safe_level(config.device.name)}"
        self.status, self.stats, self.instance = f"{base}/status", f"{base}/stats", f"{base}/instance"
        self.set_config, self.config_response = f"{base}/config/set", f"{base}/config/response"
        self.commands = [f"{base}/+/{rest}" for rest in ("enabled/set", "line/+/reset", "line/+/count/reset")]
        self.mode, self.set_mode = f"{base}/mode", f"{base}/mode/set"
        self.commands += [self.set_mode, self.set_config] if config.mqtt.edit else [self.set_mode]


class CameraTopics:
    """The topics that one camera has, given its config, its model's task and the labels seen so far."""

    def __init__(
        self, base: str, camera: CameraConfig, known: CameraState, alerts: Iterable[str] = ()
    ) -> None:
        self.status, self.result, self.event = f"{base}/status", f"{base}/result", f"{base}/event"
        self.enabled, self.set_enabled = f"{base}/enabled", f"{base}/enabled/set"
        self.steady_class = f"{base}/class"
        task = known.task if camera.has_own_model else None
        self.has_events, self.is_classifier = task == "detection", task == "classification"

        labels = known.labels if self.has_events else {}
        zones = {zone: f"{base}/zone/{level}" for zone, level in assign_levels(camera.zones).items()}
        lines = {line: f"{base}/line/{level}" for line, level in assign_levels(camera.lines).items()}
        places = {Place(None, label): base for label in labels}
        for zone, topic in zones.items():
            wanted = camera.zones[zone].labels
            for label in labels:
                if wanted is None or label.casefold() in map(str.casefold, wanted):
                    places[Place(zone, label)] = topic
        self.counts = {place: f"{topic}/count/{labels[place.label]}" for place, topic in places.items()}
        self.moving = {place: f"{topic}/moving/{labels[place.label]}" for place, topic in places.items()}
        self.visits = {label: f"{base}/visits/{level}" for label, level in labels.items()}
        self.lines = {line: f"{topic}/count" for line, topic in lines.items()}
        self.states = {name: f"{base}/state/{level}" for name, level in assign_levels(camera.states).items()}
        self.line_configs = camera.lines
        steps = assign_levels(camera.refine) if self.has_events else {}
        self.answers = {step: f"{base}/refine/{level}" for step, level in steps.items()}

        is_pictured = camera.snapshots and self.has_events
        self.snapshots = {label: f"{base}/snapshot/{level}" for label, level in labels.items() if is_pictured}
        self.zone_snapshots = {zone: f"{topic}/snapshot" for zone, topic in zones.items() if is_pictured}
        self.line_snapshots = {line: f"{topic}/snapshot" for line, topic in lines.items() if is_pictured}
        self.alerts = assign_levels(alerts)
        self.alert_snapshots = {
            name: f"{base}/alert/{level}/snapshot" for name, level in self.alerts.items() if camera.snapshots
        }

    @property
    def pictures(self) -> list[str]:
        """The topics of its snapshots."""
        tables = self.snapshots, self.zone_snapshots, self.line_snapshots, self.alert_snapshots
        return [topic for table in tables for topic in table.values()]

    @property
    def retained(self) -> list[str]:
        """The topics on which the broker keeps a message."""
        tables = self.counts, self.moving, self.visits, self.lines, self.answers, self.states
        values = [topic for table in tables for topic in table.values()]
        topics = [self.status, self.enabled, *values, *self.pictures]
        return [*topics, self.steady_class] if self.is_classifier else topics

    def snapshot_topic(self, snapshot: Snapshot) -> str | None:
        """The topic of a snapshot, or None if it isn't published."""
        if snapshot.alert:
            return self.alert_snapshots.get(snapshot.alert)
        if snapshot.zone:
            return self.zone_snapshots.get(snapshot.zone)
        return self.line_snapshots.get(snapshot.line) if snapshot.line else self.snapshots.get(snapshot.label)
