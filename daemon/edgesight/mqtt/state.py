"""The device as its topics show it: counts, totals, switches, snapshots and discovery."""

from collections.abc import Mapping

from edgesight.config.schema import Config, Task
from edgesight.mqtt import home_assistant, layout
from edgesight.mqtt.facts import LineTotals
from edgesight.mqtt.outbox import Outbox
from edgesight.mqtt.retained import Retained
from edgesight.mqtt.topics import CameraTopics, DeviceTopics, safe_level
from edgesight.reports import Event, Place, Report, Snapshot
from edgesight.results import to_json


class DeviceState:
    """Each change is saved before `retained` has it to send. Not thread-safe."""

    def __init__(self, config: Config, outbox: Outbox) -> None:
        self.device = DeviceTopics.of(config)
        self.cameras: dict[str, CameraTopics] = {}
        self.retained = Retained(outbox.facts.retained)
        self._outbox = outbox
        self._facts = outbox.facts
        self._online: set[str] = set()
        self._counts: dict[str, Mapping[Place, int]] = {}
        self._end_crashed_tracks()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        self._online &= config.cameras.keys()
        self._counts = {name: counts for name, counts in self._counts.items() if name in config.cameras}
        layout.fit_facts(self._facts, config)
        self._lay_out()

    def event_topic(self, camera: str) -> str:
        """The outbox can hold events of a camera that the config no longer has."""
        topics = self.cameras.get(camera)
        return topics.event if topics else f"{self.device.base}/{safe_level(camera)}/event"

    def is_enabled(self, camera: str) -> bool:
        known = self._facts.cameras.get(camera)
        return known is None or known.enabled

    def set_task(self, camera: str, task: Task) -> None:
        if camera in self.cameras and self._facts.cameras[camera].task != task:
            self._facts.cameras[camera].task = task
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
        self._facts.cameras[camera].enabled = enabled
        self._outbox.save()
        self._show(camera)

    def reset_line(self, camera: str, line: str) -> None:
        self._facts.cameras[camera].lines[line] = LineTotals()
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
        if layout.learn_labels(self._facts.cameras[camera], labels):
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
        if known := self._facts.cameras.get(camera):
            known.follow(event)
        return self._outbox.add(camera, event)

    def _end_crashed_tracks(self) -> None:
        for camera, known in self._facts.cameras.items():
            for name, track in list(known.tracks.items()):
                for event in track.closing_events(name):
                    self._add_event(camera, event)

    def _lay_out(self) -> None:
        self.cameras = layout.lay_out(self._config, self._facts)
        wanted = [self.device.status, self.device.stats, self.device.instance]
        for camera, topics in self.cameras.items():
            self._show(camera)
            wanted += [topics.status, topics.enabled, *topics.counts.values(), *topics.lines.values()]
            wanted += [*topics.snapshots.values(), *[topics.steady_class] * topics.is_classifier]
        if self._config.mqtt.home_assistant:
            discovery = home_assistant.discovery(self._config, self.cameras, self._facts.entities)
            self.retained.set(discovery.topic, discovery.payload)
            wanted.append(discovery.topic)
        self.retained.keep_only(wanted)
        self._outbox.save()

    def _show(self, camera: str) -> None:
        topics, known = self.cameras[camera], self._facts.cameras[camera]
        counts = self._counts.get(camera, {}) if known.enabled else {}
        for place, topic in topics.counts.items():
            self.retained.set(topic, b"%d" % counts.get(place, 0))
        for line, topic in topics.lines.items():
            self.retained.set(topic, to_json(known.lines[line]).encode())
        self.retained.set(topics.enabled, b"ON" if known.enabled else b"OFF")
        self.retained.set(topics.status, b"online" if camera in self._online else b"offline")
