"""The daemon's one door to MQTT. Every method is thread-safe, and none waits for the network unless asked."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from edgesight.config.schema import Config, Task
from edgesight.errors import EdgesightError
from edgesight.mqtt.client import Identity, MqttClient
from edgesight.mqtt.connection import Ack, Connection, check_tls
from edgesight.mqtt.home_assistant import birth_topic
from edgesight.mqtt.retained import DeviceState
from edgesight.mqtt.topics import CommandFilter, Message, Reset, Switch, command_filters
from edgesight.results import Report, Result, Snapshot, to_json
from edgesight.stats import MqttStats, OutboxStats, Stats
from edgesight.store import state
from edgesight.store.outbox import Outbox

log = logging.getLogger(__name__)


FLUSH_SECONDS = 1.0
DISCONNECT_SECONDS = 0.25


HOUSEKEEPING_SECONDS = 1.0  # keep-alives, and saves that no new event brings about
REFUSAL_SECONDS = 600.0  # how long a refusal stays in `stats`


class Publisher:
    """Holds the device's state file from now until `close`."""

    def __init__(self, config: Config) -> None:
        check_tls(config.mqtt)
        self._lock = threading.Condition()
        self._dropped_results = 0
        self._assemble(config, Outbox(config.device, config.mqtt.outbox_events))

    def start(self) -> None:
        self._client.start()

    def close(self) -> None:
        self._disconnect()
        with self._lock:
            self._session.outbox.close()

    def move(self, config: Config) -> None:
        """Connect anew, with other [mqtt] or [device] keys. No camera may report meanwhile."""
        check_tls(config.mqtt)
        self._disconnect()
        with self._lock:
            outbox = self._session.outbox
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
                    self._lock.wait_for(lambda: self._state.retained.all_sent or not self._session.connection)
                self._session.take(camera, report)

    def publish_stats(self, stats: Stats) -> None:
        with self._changing() as state:
            state.retained.set(state.device.stats, to_json(stats).encode(), qos=0)

    def wait_connected(self, timeout: float | None) -> bool:
        with self._lock:
            return self._lock.wait_for(lambda: self._session.is_announced, timeout)

    def drain(self, timeout: float | None) -> bool:
        """True once the broker has everything."""
        with self._lock:
            return self._lock.wait_for(lambda: self._session.is_drained, timeout)

    def mqtt_stats(self) -> MqttStats:
        return MqttStats(
            connected=self._session.connection is not None,
            problem=self._client.problem or self._session.problem,
            dropped_messages=self._dropped_results,
        )

    def outbox_stats(self) -> OutboxStats:
        return self._session.outbox.stats()

    @property
    def refusal(self) -> EdgesightError | None:
        """Why the last login failed, if trying again won't help."""
        return self._client.refusal

    @property
    def stalled(self) -> bool:
        return self._client.stalled

    def _assemble(self, config: Config, outbox: Outbox) -> None:
        self._session = BrokerSession(config, outbox, self._lock)
        self._state = self._session.state
        self._client = MqttClient(config.mqtt, self._session.identity, self._session)

    def _disconnect(self) -> None:
        with self._lock:
            for camera in self._state.cameras:
                self._state.set_online(camera, False)
            self._session.hurry()
            self._lock.wait_for(self._has_nothing_to_wait_for, FLUSH_SECONDS)
            self._session.say_offline()
            self._lock.wait_for(self._has_nothing_to_wait_for, DISCONNECT_SECONDS)
        self._client.stop(DISCONNECT_SECONDS)

    @contextmanager
    def _changing(self) -> Iterator[DeviceState]:
        with self._lock:
            yield self._state
            self._session.send_due()

    def _send_result(self, camera: str, result: Result, wait: bool) -> None:
        # Without the lock, so that another camera's write to a slow disk can't delay it.
        connection, topics = self._session.connection, self._state.cameras.get(camera)
        if not (
            connection
            and topics
            and connection.send(Message(topics.result, to_json(result).encode()), wait=wait)
        ):
            self._dropped_results += 1

    def _has_nothing_to_wait_for(self) -> bool:
        return self._session.is_drained or self._session.connection is None


class BrokerSession:
    """The link's listener. Other threads hold `lock` for all but reading `connection`."""

    def __init__(self, config: Config, outbox: Outbox, lock: threading.Condition) -> None:
        self.lock = lock
        self.connection: Connection | None = None
        self.outbox = outbox
        self.state = DeviceState(config, self.outbox)
        self.identity = Identity(self.state.device, self.outbox.state.identity)
        self._delivery = Delivery(self.outbox, self.state.event_topic)
        self._commands = CommandFilter()
        self._birth_topics = [birth_topic(config)] if config.mqtt.home_assistant else []
        self._backlog_delay = config.mqtt.backlog_delay
        self._found_backlog = self.outbox.depth > 0
        self._status = b"online"
        self._next_save = 0.0
        self._refusal = ""
        self._refusal_until = 0.0

    @property
    def is_announced(self) -> bool:
        return self.connection is not None and self.state.retained.is_sent(self.state.device.status)

    @property
    def is_drained(self) -> bool:
        return bool(
            self.connection
            and self.connection.is_idle
            and self.state.retained.all_sent
            and not self.outbox.depth
        )

    @property
    def problem(self) -> str | None:
        return self.identity.clash or (self._refusal if time.monotonic() < self._refusal_until else None)

    def take(self, camera: str, report: Report) -> None:
        """Record a report, and send it with each snapshot just before its `start`."""
        numbers = self.state.record(camera, report)
        starts = {
            event.track: seq
            for event, seq in zip(report.events, numbers, strict=True)
            if event.type == "start"
        }
        for snapshot in sorted(report.snapshots, key=lambda snapshot: starts.get(snapshot.track, 0)):
            if snapshot.track in starts:
                self._send_events(up_to=starts[snapshot.track] - 1)
            self._send_snapshot(camera, snapshot)
        self.send_due()

    def send_due(self) -> None:
        self._send_events()
        if self.connection:
            self.state.retained.send_all(self.connection)

    def hurry(self) -> None:
        self._backlog_delay = 0.0
        self._delivery.hurry()
        self.send_due()

    def say_offline(self) -> None:
        self._status = b"offline"
        self.state.retained.set(self.state.device.status, self._status)
        self.send_due()

    def connected(self, connection: Connection, *, after_outage: bool) -> None:
        device = self.state.device
        with self.lock:
            connection.subscribe(
                [device.status, device.instance, *command_filters(device), *self._birth_topics]
            )
            # Subscribers that shared the outage need time to return.
            self._delivery.begin_again(self._backlog_delay if after_outage or self._found_backlog else 0.0)
            self._announce()
            self.connection = connection

    def disconnected(self) -> None:
        with self.lock:
            self.connection = None
            self.lock.notify_all()

    def received(self, message: Message) -> None:
        device = self.state.device
        with self.lock:
            if message.topic == device.instance:
                if self.identity.on_announcement(message):
                    self.state.retained.resend(device.instance)
            elif message.topic in self._birth_topics:
                if message.payload == b"online" and not message.retain:
                    self.state.retained.resend_all()
            elif message.topic != device.status:
                self._obey(message)
            elif message.payload == b"offline" and not message.retain and self._status == b"online":
                self._announce()  # a namesake left, or an old connection's will came late

    def tick(self, acks: list[Ack]) -> float:
        with self.lock:
            for topic, refusal, callback in acks:
                callback(refusal is None)
                if refusal:
                    self._note_refusal(f"the broker refused a message on {topic} ({refusal})")
            self.send_due()
            if self.outbox.needs_saving and time.monotonic() >= self._next_save:
                self.outbox.save()
                self._next_save = time.monotonic() + HOUSEKEEPING_SECONDS
            self.lock.notify_all()
            return min(self._delivery.delay_left or HOUSEKEEPING_SECONDS, HOUSEKEEPING_SECONDS)

    def _announce(self) -> None:
        """All retained state, with `online` last so that nothing stale is ever shown as current."""
        retained, device = self.state.retained, self.state.device
        self.identity.clash = None
        retained.set(device.instance, self.identity.announcement)
        retained.set(device.status, self._status)
        retained.resend_all()
        retained.resend(device.status)

    def _send_events(self, up_to: int | None = None) -> None:
        # Home Assistant shows nothing from a device that it still believes offline.
        if self.connection and self.is_announced:
            self._delivery.send(self.connection, up_to)

    def _send_snapshot(self, camera: str, snapshot: Snapshot) -> None:
        topic = self.state.set_snapshot(camera, snapshot)
        if topic and self.connection:
            self.state.retained.send(self.connection, topic)

    def _obey(self, message: Message) -> None:
        match self._commands.admit(message, self.state.cameras):
            case Reset(camera, line):
                self.state.reset_line(camera, line)
            case Switch(camera, enabled):
                self.state.set_enabled(camera, enabled)

    def _note_refusal(self, refusal: str) -> None:
        if time.monotonic() >= self._refusal_until:
            log.error("%s", refusal)
            self._refusal, self._refusal_until = refusal, time.monotonic() + REFUSAL_SECONDS


class Delivery:
    """Not thread-safe."""

    def __init__(self, outbox: Outbox, event_topic: Callable[[str], str]) -> None:
        self._outbox = outbox
        self._event_topic = event_topic
        self._sent_up_to = 0
        self._not_before = 0.0
        self._verdicts: dict[int, bool | None] = {}  # by `seq`, in the order sent; None while unanswered

    def begin_again(self, delay: float) -> None:
        """On a new connection, with whatever was not acknowledged."""
        self._sent_up_to = 0
        self._verdicts.clear()
        self._not_before = time.monotonic() + delay

    def hurry(self) -> None:
        self._not_before = 0.0

    @property
    def delay_left(self) -> float:
        return max(self._not_before - time.monotonic(), 0.0)

    def send(self, connection: Connection, up_to: int | None = None) -> None:
        if self.delay_left or not (room := connection.room(qos=1)):
            return
        for seq, made, payload in self._outbox.events_after(self._sent_up_to, room):
            text = to_json(payload | {"age": round(state.age(made, state.now()), 3)})
            message = Message(self._event_topic(payload["camera"]), text.encode(), qos=1)
            if (up_to is not None and seq > up_to) or not connection.send(
                message, partial(self._on_ack, seq)
            ):
                return
            self._sent_up_to = seq
            self._verdicts[seq] = None

    def _on_ack(self, seq: int, accepted: bool) -> None:
        self._verdicts[seq] = accepted
        # Answers can come out of order, but events leave the outbox only from its front.
        for oldest, verdict in list(self._verdicts.items()):
            if verdict is None:
                break
            del self._verdicts[oldest]
            self._outbox.remove(oldest, delivered=verdict)
