"""What the broker retains for the device: counts, totals, switches, snapshots and discovery."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial

from edgesight import limits
from edgesight.config.schema import CameraConfig, Config, Task, safe_level
from edgesight.mqtt import home_assistant
from edgesight.mqtt.connection import Connection
from edgesight.mqtt.topics import CameraTopics, DeviceTopics, Message, assign_levels
from edgesight.results import Event, Place, Report, Snapshot, to_json
from edgesight.store.outbox import Outbox
from edgesight.store.state import CameraState, LineTotals, PersistentState

PICTURE_BYTES = 4 * limits.MIB  # past this the oldest snapshots are forgotten, and not sent again


class Retained:
    """The newest value of each topic, so an outage of any length takes no more memory. Not thread-safe."""

    def __init__(self, topics_in_use: list[str]) -> None:
        self._in_use = topics_in_use  # kept up to date, so that a later run can clear them
        self._wanted: Collection[str] = ()
        self._messages: dict[str, Message] = {}
        self._unsent: dict[str, None] = {}  # an ordered set
        self._picture_sizes: dict[str, int] = {}

    def set(self, topic: str, payload: bytes, qos: int = 1) -> None:
        message = Message(topic, payload, qos, retain=True)
        if self._messages.get(topic) != message:
            self._messages[topic] = message
            self._unsent[topic] = None

    def set_picture(self, topic: str, jpeg: bytes) -> None:
        self._forget(topic)
        self.set(topic, jpeg, qos=0)
        self._picture_sizes[topic] = len(jpeg)
        while sum(self._picture_sizes.values()) > PICTURE_BYTES and len(self._picture_sizes) > 1:
            self._forget(next(iter(self._picture_sizes)))

    def keep_only(self, topics: Iterable[str]) -> None:
        """Clear every other topic that this run or an earlier one has used."""
        wanted = dict.fromkeys(topics)
        for topic in self._in_use:
            if topic not in wanted:
                self._picture_sizes.pop(topic, None)
                self.set(topic, b"")
        self._in_use[:] = dict.fromkeys([*self._in_use, *wanted])
        self._wanted = wanted

    def resend(self, *topics: str) -> None:
        """Move these topics to the end of the queue."""
        for topic in topics:
            self._unsent.pop(topic, None)
            self._unsent[topic] = None

    def resend_all(self) -> None:
        self._unsent = dict.fromkeys(self._messages)

    def is_sent(self, topic: str) -> bool:
        return topic not in self._unsent

    @property
    def all_sent(self) -> bool:
        return not self._unsent

    def send(self, connection: Connection, topic: str) -> bool:
        sent = connection.send(self._messages[topic], partial(self._on_ack, topic))
        if sent:
            del self._unsent[topic]
        return sent

    def send_all(self, connection: Connection) -> None:
        """As many as there is room for, in order. Snapshots that don't fit hold nothing up."""
        for topic in list(self._unsent):
            if not self.send(connection, topic) and self._messages[topic].qos:
                break

    def _on_ack(self, topic: str, _accepted: bool) -> None:
        if topic not in self._wanted and topic in self._in_use and self.is_sent(topic):
            self._in_use.remove(topic)
            self._forget(topic)

    def _forget(self, topic: str) -> None:
        self._messages.pop(topic, None)
        self._unsent.pop(topic, None)
        self._picture_sizes.pop(topic, None)


class DeviceState:
    """Each change is saved before `retained` has it to send. Not thread-safe."""

    def __init__(self, config: Config, outbox: Outbox) -> None:
        self.device = DeviceTopics.of(config)
        self.cameras: dict[str, CameraTopics] = {}
        self.retained = Retained(outbox.state.retained)
        self._outbox = outbox
        self._saved = outbox.state
        self._online: set[str] = set()
        self._counts: dict[str, Mapping[Place, int]] = {}
        self._end_crashed_tracks()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        self._online &= config.cameras.keys()
        self._counts = {name: counts for name, counts in self._counts.items() if name in config.cameras}
        fit_state(self._saved, config)
        self._lay_out()

    def event_topic(self, camera: str) -> str:
        """The outbox can hold events of a camera that the config no longer has."""
        topics = self.cameras.get(camera)
        return topics.event if topics else f"{self.device.base}/{safe_level(camera)}/event"

    def is_enabled(self, camera: str) -> bool:
        known = self._saved.cameras.get(camera)
        return known is None or known.enabled

    def set_task(self, camera: str, task: Task) -> None:
        if camera in self.cameras and self._saved.cameras[camera].task != task:
            self._saved.cameras[camera].task = task
            self._lay_out()

    def set_online(self, camera: str, online: bool) -> None:
        if camera not in self.cameras:
            return
        if online:
            self._online.add(camera)
        else:
            self._online.discard(camera)
            self._counts.pop(camera, None)
        self._show(camera)

    def set_enabled(self, camera: str, enabled: bool) -> None:
        self._saved.cameras[camera].enabled = enabled
        self._outbox.save()
        self._show(camera)

    def reset_line(self, camera: str, line: str) -> None:
        self._saved.cameras[camera].lines[line] = LineTotals()
        self._outbox.save()
        self._show(camera)

    def record(self, camera: str, report: Report) -> list[int]:
        """Takes in all of a report but its result and snapshots. Returns each event's `seq`."""
        numbers = [self._add_event(camera, event) for event in report.events]
        if numbers:
            self._outbox.save()
        if camera not in self.cameras:
            return numbers
        labels = [*(place.label for place in report.counts or ()), *(shot.label for shot in report.snapshots)]
        if learn_labels(self._saved.cameras[camera], labels):
            self._lay_out()
        if report.counts is not None:
            self._counts[camera] = report.counts
        self._show(camera)
        if report.steady_class is not None and self.cameras[camera].is_classifier:
            self.retained.set(self.cameras[camera].steady_class, report.steady_class.encode())
        return numbers

    def set_snapshot(self, camera: str, snapshot: Snapshot) -> str | None:
        """Returns its topic, if it may be published."""
        topic = self.cameras[camera].snapshots.get(snapshot.label) if camera in self.cameras else None
        if topic:
            self.retained.set_picture(topic, snapshot.jpeg)
        return topic

    def _add_event(self, camera: str, event: Event) -> int:
        if known := self._saved.cameras.get(camera):
            known.follow(event)
        return self._outbox.add(camera, event)

    def _end_crashed_tracks(self) -> None:
        for camera, known in self._saved.cameras.items():
            for name, track in list(known.tracks.items()):
                for event in track.closing_events(name):
                    self._add_event(camera, event)

    def _lay_out(self) -> None:
        self.cameras = lay_out(self._config, self._saved)
        wanted = [self.device.status, self.device.stats, self.device.instance]
        for camera, topics in self.cameras.items():
            self._show(camera)
            wanted += [topics.status, topics.enabled, *topics.counts.values(), *topics.lines.values()]
            wanted += [*topics.snapshots.values(), *[topics.steady_class] * topics.is_classifier]
        if self._config.mqtt.home_assistant:
            discovery = home_assistant.discovery(self._config, self.cameras, self._saved.entities)
            self.retained.set(discovery.topic, discovery.payload)
            wanted.append(discovery.topic)
        self.retained.keep_only(wanted)
        self._outbox.save()

    def _show(self, camera: str) -> None:
        topics, known = self.cameras[camera], self._saved.cameras[camera]
        counts = self._counts.get(camera, {}) if known.enabled else {}
        for place, topic in topics.counts.items():
            self.retained.set(topic, b"%d" % counts.get(place, 0))
        for line, topic in topics.lines.items():
            self.retained.set(topic, to_json(known.lines[line]).encode())
        self.retained.set(topics.enabled, b"ON" if known.enabled else b"OFF")
        self.retained.set(topics.status, b"online" if camera in self._online else b"offline")


def fit_state(state: PersistentState, config: Config) -> None:
    """Give each camera, line and label of the config its facts, and drop those of the rest."""
    state.cameras = {name: state.cameras.get(name, CameraState()) for name in config.cameras}
    for name, camera in config.cameras.items():
        known = state.cameras[name]
        known.lines = {line: known.lines.get(line, LineTotals()) for line in camera.lines}
        of_zones = [label for zone in camera.zones.values() for label in zone.labels or ()]
        of_camera = known.labels if camera.labels is None else camera.labels
        known.labels = assign_levels([*of_camera, *of_zones], known.labels)


def learn_labels(known: CameraState, labels: Iterable[str]) -> bool:
    """True if any was new."""
    new = [label for label in labels if label not in known.labels]
    if new:
        known.labels = assign_levels([*known.labels, *new], known.labels)
    return bool(new)


def lay_out(config: Config, state: PersistentState) -> dict[str, CameraTopics]:
    base = DeviceTopics.of(config).base
    levels = assign_levels(config.cameras)
    return {
        name: _camera_topics(f"{base}/{levels[name]}", camera, state.cameras[name])
        for name, camera in config.cameras.items()
    }


def _camera_topics(base: str, camera: CameraConfig, known: CameraState) -> CameraTopics:
    has_tracks = known.task == "detection"
    labels = known.labels if has_tracks else {}
    counts = {Place(None, label): f"{base}/count/{level}" for label, level in labels.items()}
    for zone, zone_level in assign_levels(camera.zones).items():
        wanted = camera.zones[zone].labels
        for label, level in labels.items():
            if wanted is None or label.casefold() in map(str.casefold, wanted):
                counts[Place(zone, label)] = f"{base}/zone/{zone_level}/count/{level}"
    pictured = labels if camera.snapshots else {}
    return CameraTopics(
        base=base,
        counts=counts,
        lines={line: f"{base}/line/{level}/count" for line, level in assign_levels(camera.lines).items()},
        snapshots={label: f"{base}/snapshot/{level}" for label, level in pictured.items()},
        is_classifier=known.task == "classification",
        has_events=has_tracks,
    )
