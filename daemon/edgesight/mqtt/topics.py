"""The device's topics, and the commands that arrive on them. docs/mqtt.md lists both."""

import logging
import time
from collections.abc import Collection, Iterable, Mapping
from itertools import count
from typing import NamedTuple

from edgesight import limits
from edgesight.config.schema import CameraConfig, Config, safe_level
from edgesight.results import Place, Snapshot
from edgesight.store.state import CameraState

log = logging.getLogger(__name__)


LOG_INTERVAL_SECONDS = 10.0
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


class CameraTopics:
    """The topics that one camera has, given its config, its model's task and the labels seen so far."""

    def __init__(self, base: str, camera: CameraConfig, known: CameraState) -> None:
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
        self.lines = {line: f"{topic}/count" for line, topic in lines.items()}
        self.states = {name: f"{base}/state/{level}" for name, level in assign_levels(camera.states).items()}
        self.line_configs = camera.lines
        steps = assign_levels(camera.refine) if self.has_events else {}
        self.answers = {step: f"{base}/refine/{level}" for step, level in steps.items()}

        is_pictured = camera.snapshots and self.has_events
        self.snapshots = {label: f"{base}/snapshot/{level}" for label, level in labels.items() if is_pictured}
        self.zone_snapshots = {zone: f"{topic}/snapshot" for zone, topic in zones.items() if is_pictured}
        self.line_snapshots = {line: f"{topic}/snapshot" for line, topic in lines.items() if is_pictured}

    @property
    def pictures(self) -> list[str]:
        """Those of its snapshots."""
        return [*self.snapshots.values(), *self.zone_snapshots.values(), *self.line_snapshots.values()]

    @property
    def retained(self) -> list[str]:
        """Those on which the broker keeps a message."""
        tables = self.counts, self.moving, self.lines, self.answers, self.states
        values = [topic for table in tables for topic in table.values()]
        return [self.status, self.enabled, *values, *self.pictures, *[self.steady_class] * self.is_classifier]

    def snapshot_topic(self, snapshot: Snapshot) -> str | None:
        """Where it goes, if anywhere."""
        if snapshot.zone:
            return self.zone_snapshots.get(snapshot.zone)
        return self.line_snapshots.get(snapshot.line) if snapshot.line else self.snapshots.get(snapshot.label)


class Switch(NamedTuple):
    """The command to turn a camera on or off."""

    camera: str
    enabled: bool


class Reset(NamedTuple):
    """The command to zero a line's totals."""

    camera: str
    line: str


class BadCommand(Exception):
    """Why a command is ignored."""


def command_filters(device: DeviceTopics) -> list[str]:
    """The topic filters that commands arrive on."""
    return [f"{device.base}/+/{rest}" for rest in ("enabled/set", "line/+/reset", "line/+/count/reset")]


def parse_command(message: Message, cameras: Mapping[str, CameraTopics]) -> Switch | Reset:
    """The command in a message. Raises BadCommand."""
    if message.retain:
        raise BadCommand("it is a retained message, which could undo what has happened since")
    if len(message.payload) > limits.COMMAND_BYTES:
        raise BadCommand(f"it is larger than the limit of {limits.describe_size(limits.COMMAND_BYTES)}")
    for camera, topics in cameras.items():
        if message.topic == topics.set_enabled:
            word = message.payload.strip().upper()
            if word not in (b"ON", b"OFF"):
                raise BadCommand("expected ON or OFF")
            return Switch(camera, word == b"ON")
        for line, topic in topics.lines.items():
            if message.topic in (f"{topic}/reset", f"{topic.removesuffix('/count')}/reset"):
                return Reset(camera, line)
    raise BadCommand("the config has no such camera or line")


class CommandFilter:
    """Lets good commands through, and logs the others without flooding."""

    def __init__(self) -> None:
        self._logged_at: dict[str, float] = {}  # when each reason was last logged

    def admit(self, message: Message, cameras: Mapping[str, CameraTopics]) -> Switch | Reset | None:
        """The command in a message, or None if it is refused."""
        try:
            return parse_command(message, cameras)
        except BadCommand as refusal:
            reason, now = str(refusal), time.monotonic()
            if now - self._logged_at.get(reason, -LOG_INTERVAL_SECONDS) >= LOG_INTERVAL_SECONDS:
                self._logged_at[reason] = now
                log.warning("Ignored the command on %.200r: %s", message.topic, reason)
            return None
