"""The device as its retained topics show it: counts, totals, switches, snapshots and discovery."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from edgesight.config.schema import CameraConfig, Config, Task, safe_level
from edgesight.history.recorder import Recorder
from edgesight.mqtt.discovery import MIGRATE, Discovery
from edgesight.mqtt.home_assistant import camera_entities, device_entities
from edgesight.mqtt.topics import OFFLINE, ONLINE, CameraTopics, DeviceTopics, assign_levels
from edgesight.store.outbox import Outbox
from edgesight.store.state import PersistentState
from edgesight.values.results import SNAPSHOT_EVENTS, UNKNOWN, Place, Report, Snapshot, to_json

# What `PersistentState.pictured` holds besides a digest of masks.
UNMASKED, NO_PICTURES, TO_CLEAR = "", "off", "to clear"


class PictureMessage(NamedTuple):
    """A snapshot, and its place among the events."""

    before_seq: int  # 0: before none in particular
    topic: str
    jpeg: bytes


@dataclass
class Update:
    """What a change has for the broker."""

    payloads: dict[str, bytes] = field(default_factory=dict)  # an empty one clears its topic
    pictures: list[PictureMessage] = field(default_factory=list)
    withdrawn: set[str] = field(default_factory=set)  # topics whose earlier pictures must all go
    needs_saving: bool = False  # before the broker may have it


class DeviceView:
    """Turns changes of the device's state into an `Update`. Use it under the state's lock."""

    def __init__(self, config: Config, outbox: Outbox, history: Recorder) -> None:
        self._outbox, self._state, self._history = outbox, outbox.state, history
        self._online: set[str] = set()
        self._is_leaving = False
        self._counts: dict[str, tuple[Mapping[Place, int], Mapping[Place, int]]] = {}  # all, and moving
        self._wanted: set[str] = set()
        self._held_back: dict[str, bytes] = {}  # discovery, until Home Assistant has acted on MIGRATE
        self._masked_by: Mapping[str, CameraConfig] = {}
        self._pictured: dict[str, str] = {}  # for each snapshot topic, what its pictures must be made under
        self._update = Update()
        self.configure(config)

    def take_update(self) -> Update:
        """All that has changed since the last call."""
        update, self._update = self._update, Update()
        return update

    def configure(self, config: Config) -> None:
        """Lay out every topic anew, and clear those that this run or an earlier one no longer needs."""
        self._config, self.device, self._is_leaving = config, DeviceTopics(config), False
        self._online &= config.cameras.keys()
        self._counts = {name: counts for name, counts in self._counts.items() if name in config.cameras}
        _assign_label_levels(self._state, config)
        self._levels = assign_levels(config.cameras)
        self.cameras = {name: self._topics_of(name) for name in config.cameras}
        self._wanted = set()
        self._want([self.device.status, self.device.stats, self.device.instance, self.device.mode])
        self._update.payloads[self.device.mode] = self._state.mode.encode()
        for name, topics in self.cameras.items():
            self._want(topics.retained)
            self._show(name)
        self.set_masks(config)
        self._discovery = None
        if config.mqtt.home_assistant:
            entities = {"": list(device_entities(config, self.device, self._state.mode))}
            for name, topics in self.cameras.items():
                entities[name] = camera_entities(name, topics, self.device)
            self._discovery = Discovery(config, self._state, entities)
            self._announce(self._discovery)
        self._clear([topic for topic in self._state.retained if topic not in self._wanted])

    def set_masks(self, config: Config) -> None:
        """Put the privacy masks of `config` in force, and withdraw the pictures made under any others."""
        self._masked_by = config.cameras
        before, self._pictured = self._pictured, {}
        for camera in self.cameras:
            self._review_pictures(camera)
        self._update.withdrawn |= before.keys() - self._pictured.keys()

    def leave(self) -> None:
        """Show every camera as offline, until the next `configure`."""
        self._is_leaving = True
        for camera in self.cameras:
            self._show(camera)

    def note_cleared(self, topic: str) -> None:
        """Record that the broker has cleared a topic, though it may not have saved that yet."""
        self._state.cleared[topic] = True
        self._state.touch("cleared", topic)
        if topic not in self._wanted and self._state.retained.pop(topic, False):
            self._state.touch("retained", topic)
        self._note_pictured(topic, self._pictured.get(topic, UNMASKED))

    @property
    def to_clear_again(self) -> list[str]:
        """The topics on which a broker that has crashed may have restored a stale value or picture.

        Those of a former name are left out, since another device may have taken it.
        """
        own = [topic for topic in self._state.cleared if topic.startswith(f"{self.device.base}/")]
        return [topic for topic in own if topic in self._pictured or topic not in self._wanted]

    def forget_cleared(self) -> None:
        """Stop remembering the cleared topics, now that the broker must have saved them as empty."""
        while self._state.cleared:
            self._state.touch("cleared", self._state.cleared.popitem()[0])
            self._outbox.needs_saving = True

    @property
    def is_migrating(self) -> bool:
        """Whether entities are moving to another discovery message, which awaits `finish_migration`."""
        return bool(self._held_back)

    def finish_migration(self) -> None:
        """Announce the moved entities. Before Home Assistant has unloaded them, they are duplicates."""
        self._update.payloads |= self._held_back
        self._held_back = {}

    def event_topic(self, camera: str) -> str:
        """The topic of a camera's events, even if it has left the config while they waited."""
        topics = self.cameras.get(camera)
        return topics.event if topics else f"{self.device.base}/{safe_level(camera)}/event"

    def set_task(self, camera: str, task: Task, labels: Collection[str] | None = None) -> None:
        """Give a camera the topics and entities for its model's task, and none for labels that it lacks."""
        if camera not in self.cameras:
            return
        known, config = self._state.cameras[camera], self._config.cameras[camera]
        possible = set(known.labels if labels is None else labels).difference(*config.groups.values())
        possible.update(config.groups)
        # A class with no name goes by its number.
        kept = {label: level for label, level in known.labels.items() if label in possible or label.isdigit()}
        if (known.task, known.labels) != (task, kept):
            known.task, known.labels = task, kept
            self._lay_out(camera)

    def set_online(self, camera: str, online: bool) -> None:
        """Show a camera as online or offline. An offline camera's counts are zero."""
        if camera not in self.cameras:
            return
        if online:
            self._online.add(camera)
        else:
            self._online.discard(camera)
        self._show(camera)

    def refresh(self, camera: str | None) -> None:
        """Show a camera's switch and totals, or with None, the mode and all cameras, once they are saved."""
        self._update.needs_saving = True
        if camera is None:
            self._update.payloads[self.device.mode] = self._state.mode.encode()
        for name in self.cameras if camera is None else [camera]:
            self._review_pictures(name)
            self._show(name)

    def show_report(self, camera: str, report: Report, numbers: list[int]) -> None:
        """Show all of a report but its result. `numbers` has the `seq` of each of its events."""
        self._update.needs_saving |= bool(numbers)
        if camera not in self.cameras:
            return
        known = self._state.cameras[camera]
        labels = [place.label for place in report.counts or ()]
        labels += [snapshot.label for snapshot in report.snapshots if not snapshot.alert]
        # A report can be older than a reload.
        if (wanted := self._config.cameras[camera].listed_labels) is not None:
            labels = [label for label in labels if label.casefold() in map(str.casefold, wanted)]
        if new := [label for label in labels if label not in known.labels]:
            known.labels = assign_levels([*known.labels, *new], known.labels)
            self._lay_out(camera)
        if report.counts is not None:
            self._counts[camera] = report.counts, report.moving or {}
        self._show(camera)
        topics = self.cameras[camera]
        if report.steady_class is not None and topics.is_classifier:
            self._update.payloads[topics.steady_class] = report.steady_class.encode()
        pictured: dict[tuple[str | None, ...], int] = {}  # the `seq` of each snapshot's event
        for event, seq in zip(report.events, numbers, strict=True):
            if event.type in SNAPSHOT_EVENTS or event.alert:
                pictured.setdefault((event.track, event.zone, event.line, event.alert), seq)
            elif event.type == "refine" and event.classes and event.refine in topics.answers:
                self._update.payloads[topics.answers[event.refine]] = event.classes[0].label.encode()
        for snapshot in report.snapshots:
            if (topic := topics.snapshot_topic(snapshot)) and self._may_show(camera, snapshot):
                seq = pictured.get((snapshot.track, snapshot.zone, snapshot.line, snapshot.alert), 0)
                self._update.pictures.append(PictureMessage(seq, topic, snapshot.jpeg))

    def _may_show(self, camera: str, snapshot: Snapshot) -> bool:
        """Whether a snapshot suits the camera's masks and switch, which may have changed since."""
        config = self._shown_by(camera)
        return config is not None and all(mask in snapshot.masks for mask in config.privacy_masks or ())

    def _shown_by(self, camera: str) -> CameraConfig | None:
        """The config that its pictures must be made under. None if it may show none."""
        config = self._masked_by.get(camera)
        return config if config and not config.withheld and self._state.is_on(camera, config) else None

    def _review_pictures(self, camera: str) -> None:
        """Withdraw each of its topics on which the broker may hold a picture that is no longer allowed.

        The topic stays marked in the state file until the broker has cleared it, so a restart clears it too.
        """
        wanted = _masking(config) if (config := self._shown_by(camera)) else NO_PICTURES
        for topic in self.cameras[camera].pictures:
            self._pictured[topic] = wanted
            if self._state.pictured.get(topic, UNMASKED) != wanted:
                self._note_pictured(topic, TO_CLEAR)
                self._update.withdrawn.add(topic)
                self._update.needs_saving = True

    def _note_pictured(self, topic: str, masking: str) -> None:
        if self._state.pictured.get(topic, UNMASKED) != masking:
            self._state.pictured[topic] = masking
            if masking == UNMASKED:
                del self._state.pictured[topic]
            self._state.touch("pictured", topic)
            self._outbox.needs_saving = True

    def _topics_of(self, camera: str) -> CameraTopics:
        base = f"{self.device.base}/{self._levels[camera]}"
        alerts = [name for name, alert in self._config.alerts.items() if alert.camera == camera]
        return CameraTopics(base, self._config.cameras[camera], self._state.cameras[camera], alerts)

    def _lay_out(self, camera: str) -> None:
        before = self.cameras[camera].retained
        self.cameras[camera] = topics = self._topics_of(camera)
        self._state.touch("cameras", camera)
        self._want(topics.retained)
        self._clear(set(before).difference(topics.retained))
        self._review_pictures(camera)
        self._show(camera)
        if self._discovery:
            self._discovery.update(camera, camera_entities(camera, topics, self.device))
            self._announce(self._discovery)

    def _announce(self, discovery: Discovery) -> None:
        payloads, left = discovery.take_changes()
        self._want(payloads)
        if left or self._held_back:
            self._held_back |= payloads
            payloads = dict.fromkeys(left, MIGRATE)
        self._update.payloads |= payloads

    def _want(self, topics: Collection[str]) -> None:
        """Record topics in the state file before the broker has them, so that a later run can clear them."""
        self._update.needs_saving = True
        self._wanted.update(topics)
        for topic in topics:
            self._state.retained[topic] = True
            self._state.touch("retained", topic)

    def _clear(self, topics: Iterable[str]) -> None:
        for topic in topics:
            self._wanted.discard(topic)
            self._held_back.pop(topic, None)
            if self._pictured.pop(topic, None) is not None:
                self._update.withdrawn.add(topic)
            self._update.payloads[topic] = b""

    def _show(self, camera: str) -> None:
        topics, known, payloads = self.cameras[camera], self._state.cameras[camera], self._update.payloads
        is_online = camera in self._online and self._state.is_on(camera, self._config.cameras[camera])
        is_online &= not self._is_leaving
        counts, moving = self._counts.get(camera, ({}, {})) if is_online else ({}, {})
        payloads |= {topic: b"%d" % counts.get(place, 0) for place, topic in topics.counts.items()}
        payloads |= {topic: b"%d" % moving.get(place, 0) for place, topic in topics.moving.items()}
        for line, topic in topics.lines.items():
            keys = "left_to_right", "right_to_left", "labels", "since", "net"
            payloads[topic] = to_json({key: getattr(known.lines[line], key) for key in keys}).encode()
        today = self._history.today.get(known.id, {})
        payloads |= {topic: b"%d" % today.get(label, 0) for label, topic in topics.visits.items()}
        for name, topic in topics.states.items():  # with no model, its label is kept but is not current
            has_model = self._config.cameras[camera].states[name].model is not None
            payloads[topic] = (known.states.get(name, UNKNOWN) if has_model else UNKNOWN).encode()
        payloads[topics.enabled] = b"ON" if known.enabled else b"OFF"
        payloads[topics.status] = ONLINE if is_online else OFFLINE


def _masking(camera: CameraConfig) -> str:
    """A digest of all that decides which part of the scene a camera's masks hide."""
    if not camera.privacy_masks:
        return UNMASKED
    facts = camera.privacy_masks, camera.rotate, camera.flip, camera.source, camera.width, camera.height
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _assign_label_levels(state: PersistentState, config: Config) -> None:
    for name, camera in config.cameras.items():
        known = state.cameras[name]
        of_zones = [label for zone in camera.zones.values() for label in zone.labels or ()]
        of_camera = known.labels if camera.listed_labels is None else camera.listed_labels
        known.labels = assign_levels([*of_camera, *of_zones], known.labels)
