"""The daemon's one door to MQTT. Every method is thread-safe, and none waits for the network unless asked."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from edgesight.config.schema import Config, Task
from edgesight.errors import EdgesightError
from edgesight.mqtt.connection import check_tls
from edgesight.mqtt.courier import Courier
from edgesight.mqtt.link import Link
from edgesight.mqtt.outbox import Outbox
from edgesight.mqtt.state import DeviceState
from edgesight.mqtt.topics import Message
from edgesight.reports import Report
from edgesight.results import Result, to_json
from edgesight.stats import MqttStats, OutboxStats, Stats

FLUSH_SECONDS = 1.0
FAREWELL_SECONDS = 0.25


class Publisher:
    """Holds the device's state file from now until `close`."""

    def __init__(self, config: Config) -> None:
        check_tls(config.mqtt)
        self._lock = threading.Condition()
        self._dropped_results = 0
        self._assemble(config, Outbox(config.device, config.mqtt.outbox_events))

    def start(self) -> None:
        self._link.start()

    def close(self) -> None:
        self._hang_up()
        with self._lock:
            self._courier.outbox.close()

    def move(self, config: Config) -> None:
        """Connect anew, with other [mqtt] or [device] keys. No camera may report meanwhile."""
        check_tls(config.mqtt)
        self._hang_up()
        with self._lock:
            outbox = self._courier.outbox
            if outbox.device == config.device:  # kept, since a failing disk leaves its events in memory
                outbox.capacity = config.mqtt.outbox_events
            else:
                outbox.close()
                outbox = Outbox(config.device, config.mqtt.outbox_events)
            self._assemble(config, outbox)
        self.start()

    def configure(self, config: Config) -> None:
        with self._changing() as state:
            state.configure(config)

    def set_task(self, camera: str, task: Task) -> None:
        with self._changing() as state:
            state.set_task(camera, task)

    def camera_status(self, camera: str, online: bool) -> None:
        with self._changing() as state:
            state.set_online(camera, online)

    def is_enabled(self, camera: str) -> bool:
        return self._state.is_enabled(camera)

    def report(self, camera: str, report: Report, *, wait: bool = False) -> None:
        """Its events are on disk when this returns. A result that finds the connection full is dropped,
        unless `wait` is set; then this blocks until there is room, or the connection is lost.
        """
        if report.result:
            self._send_result(camera, report.result, wait)
        if report.events or report.snapshots or report.counts is not None or report.steady_class is not None:
            with self._lock:
                if wait:  # or a count could be replaced before it was sent
                    self._lock.wait_for(lambda: self._state.retained.all_sent or not self._courier.wire)
                self._courier.take(camera, report)

    def publish_stats(self, stats: Stats) -> None:
        with self._changing() as state:
            state.retained.set(state.device.stats, to_json(stats).encode(), qos=0)

    def wait_connected(self, timeout: float | None) -> bool:
        with self._lock:
            return self._lock.wait_for(lambda: self._courier.is_announced, timeout)

    def drain(self, timeout: float | None) -> bool:
        """True once the broker has everything."""
        with self._lock:
            return self._lock.wait_for(lambda: self._courier.is_drained, timeout)

    def mqtt_stats(self) -> MqttStats:
        return MqttStats(
            connected=self._courier.wire is not None,
            problem=self._link.problem or self._courier.problem,
            dropped_messages=self._dropped_results,
        )

    def outbox_stats(self) -> OutboxStats:
        return self._courier.outbox.stats()

    @property
    def refusal(self) -> EdgesightError | None:
        """Why the last login failed, if trying again won't help."""
        return self._link.refusal

    @property
    def stalled(self) -> bool:
        return self._link.stalled

    def _assemble(self, config: Config, outbox: Outbox) -> None:
        self._courier = Courier(config, outbox, self._lock)
        self._state = self._courier.state
        self._link = Link(config.mqtt, self._courier.presence, self._courier)

    def _hang_up(self) -> None:
        with self._lock:
            for camera in self._state.cameras:
                self._state.set_online(camera, False)
            self._courier.hurry()
            self._lock.wait_for(self._has_nothing_to_wait_for, FLUSH_SECONDS)
            self._courier.say_offline()
            self._lock.wait_for(self._has_nothing_to_wait_for, FAREWELL_SECONDS)
        self._link.stop(FAREWELL_SECONDS)

    @contextmanager
    def _changing(self) -> Iterator[DeviceState]:
        with self._lock:
            yield self._state
            self._courier.send_due()

    def _send_result(self, camera: str, result: Result, wait: bool) -> None:
        # Without the lock, so that another camera's write to a slow disk can't delay it.
        wire, topics = self._courier.wire, self._state.cameras.get(camera)
        if not (wire and topics and wire.send(Message(topics.result, to_json(result).encode()), wait=wait)):
            self._dropped_results += 1

    def _has_nothing_to_wait_for(self) -> bool:
        return self._courier.is_drained or self._courier.wire is None
