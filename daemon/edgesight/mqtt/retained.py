"""What the broker retains for the device: counts, totals, switches, snapshots and discovery."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial

from edgesight import limits
from edgesight.config.schema import Config, Task, safe_level
from edgesight.mqtt import home_assistant
from edgesight.mqtt.connection import Connection
from edgesight.mqtt.topics import CameraTopics, DeviceTopics, Message, assign_levels
from edgesight.results import Place, Report, Snapshot, to_json
from edgesight.store.outbox import Outbox
from edgesight.store.state import PersistentState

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


class DeviceView:
    """The device as its topics show it.

    A change is made and saved under the store's lock. `apply` then gives it to `retained`, under the
    session's lock too, as are `set_snapshot` and `event_topic`.
    """

    def __init__(self, config: Config, outbox: Outbox) -> None:
        self.device = DeviceTopics(config)
        self.cameras: dict[str, CameraTopics] = {}
        self.retained = Retained(outbox.state.retained)
        self._outbox, self._state = outbox, outbox.state
        self._online: set[str] = set()
        self._counts: dict[str, Mapping[Place, int]] = {}
        self._changes: dict[str, bytes] = {}
        self._new_topics: list[str] | None = None  # all that should be retained, if that has changed
        outbox.end_open_tracks()
        self.configure(config)

    def apply(self) -> None:
        for topic, payload in self._changes.items():
            self.retained.set(topic, payload)
        if self._new_topics is not None:
            self.retained.keep_only(self._new_topics)
        self._changes, self._new_topics = {}, None

    def configure(self, config: Config) -> None:
        self._config = config
        self._online &= config.cameras.keys()
        self._counts = {name: counts for name, counts in self._counts.items() if name in config.cameras}
        self._state.fit_to(config)
        _assign_label_levels(self._state, config)
        self._lay_out()

    def event_topic(self, camera: str) -> str:
        """The outbox can hold events of a camera that the config no longer has."""
        topics = self.cameras.get(camera)
        return topics.event if topics else f"{self.device.base}/{safe_level(camera)}/event"

    def set_task(self, camera: str, task: Task) -> None:
        if camera in self.cameras and self._state.cameras[camera].task != task:
            self._state.cameras[camera].task = task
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
        self._outbox.set_enabled(camera, enabled)
        self._show(camera)

    def reset_line(self, camera: str, line: str) -> None:
        self._outbox.reset_line(camera, line)
        self._show(camera)

    def record(self, camera: str, report: Report) -> list[int]:
        """Takes in all of a report but its result and snapshots. Returns each event's `seq`."""
        if numbers := [self._outbox.add(camera, event) for event in report.events]:
            self._outbox.save()
        if camera not in self.cameras:
            return numbers
        known = self._state.cameras[camera]
        labels = [*(place.label for place in report.counts or ()), *(shot.label for shot in report.snapshots)]
        if new := [label for label in labels if label not in known.labels]:
            known.labels = assign_levels([*known.labels, *new], known.labels)
            self._lay_out()
        if report.counts is not None:
            self._counts[camera] = report.counts
        self._show(camera)
        if report.steady_class is not None and self.cameras[camera].is_classifier:
            self._changes[self.cameras[camera].steady_class] = report.steady_class.encode()
        return numbers

    def set_snapshot(self, camera: str, snapshot: Snapshot) -> str | None:
        """Returns its topic, if it may be published."""
        topic = self.cameras[camera].snapshots.get(snapshot.label) if camera in self.cameras else None
        if topic:
            self.retained.set_picture(topic, snapshot.jpeg)
        return topic

    def _lay_out(self) -> None:
        levels = assign_levels(self._config.cameras)
        self.cameras = {
            name: CameraTopics(f"{self.device.base}/{levels[name]}", camera, self._state.cameras[name])
            for name, camera in self._config.cameras.items()
        }
        wanted = [self.device.status, self.device.stats, self.device.instance]
        for camera, topics in self.cameras.items():
            self._show(camera)
            wanted += [topics.status, topics.enabled, *topics.counts.values(), *topics.lines.values()]
            wanted += [*topics.snapshots.values(), *[topics.steady_class] * topics.is_classifier]
        if self._config.mqtt.home_assistant:
            discovery = home_assistant.discovery(self._config, self.cameras, self._state.entities)
            self._changes[discovery.topic] = discovery.payload
            wanted.append(discovery.topic)
        self._new_topics = wanted
        # On disk before the broker has them, so that a later run can clear them.
        self._state.retained[:] = dict.fromkeys([*self._state.retained, *wanted])
        self._outbox.save()

    def _show(self, camera: str) -> None:
        topics, known = self.cameras[camera], self._state.cameras[camera]
        counts = self._counts.get(camera, {}) if known.enabled else {}
        self._changes |= {topic: b"%d" % counts.get(place, 0) for place, topic in topics.counts.items()}
        self._changes |= {topic: to_json(known.lines[line]).encode() for line, topic in topics.lines.items()}
        self._changes[topics.enabled] = b"ON" if known.enabled else b"OFF"
        self._changes[topics.status] = b"online" if camera in self._online else b"offline"


def _assign_label_levels(state: PersistentState, config: Config) -> None:
    for name, camera in config.cameras.items():
        known = state.cameras[name]
        of_zones = [label for zone in camera.zones.values() for label in zone.labels or ()]
        of_camera = known.labels if camera.labels is None else camera.labels
        known.labels = assign_levels([*of_camera, *of_zones], known.labels)
