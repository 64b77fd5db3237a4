"""Reports to the broker: stored first, and then sent in order.

There are two locks, always taken in this order. The store's is held across a change and its write to disk.
The session's guards what is due to be sent, and is never held across the disk or a wait for the network.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from edgesight.config.schema import Config, Task
from edgesight.errors import EdgesightError
from edgesight.mqtt.client import Identity, MqttClient
from edgesight.mqtt.connection import MAX_UNACKNOWLEDGED, Ack, Connection, check_tls
from edgesight.mqtt.home_assistant import birth_topic
from edgesight.mqtt.retained import DeviceView
from edgesight.mqtt.topics import CommandFilter, Message, Reset, Switch, command_filters
from edgesight.results import Report, to_json
from edgesight.stats import MqttStats, OutboxStats, Stats
from edgesight.store.outbox import Outbox
from edgesight.store.state import StoredEvent, age, now

log = logging.getLogger(__name__)

FLUSH_SECONDS = 1.0
DISCONNECT_SECONDS = 0.25
HOUSEKEEPING_SECONDS = 1.0  # keep-alives, and saves that no new event brings about
REFUSAL_SECONDS = 600.0  # how long a refusal stays in `stats`


class Publisher:
    """The daemon's interface to MQTT, for any thread. It holds the device's state file until `close`."""

    def __init__(self, config: Config) -> None:
        check_tls(config.mqtt)
        self._dropped_results = 0
        self._session = BrokerSession(config, Outbox(config.device, config.mqtt.outbox_events))

    def start(self) -> None:
        self._session.client.start()

    def close(self) -> None:
        self._session.close()
        self._session.outbox.close()

    def move(self, config: Config) -> None:
        """Connect anew, with other [mqtt] or [device] keys. No camera may report meanwhile."""
        check_tls(config.mqtt)
        self._session.close()
        outbox = self._session.outbox
        if outbox.device == config.device:  # kept, since a failing disk leaves its events in memory
            outbox.capacity = config.mqtt.outbox_events
        else:
            outbox.close()
            outbox = Outbox(config.device, config.mqtt.outbox_events)
        self._session = BrokerSession(config, outbox)
        self.start()

    def configure(self, config: Config) -> None:
        """Follow a reload that leaves [mqtt] and [device] as they were."""
        with self._session.changing() as view:
            view.configure(config)

    def set_task(self, camera: str, task: Task) -> None:
        """Give a camera the topics and entities for its model's task."""
        with self._session.changing() as view:
            view.set_task(camera, task)

    def camera_status(self, camera: str, online: bool) -> None:
        with self._session.changing() as view:
            view.set_online(camera, online)

    def is_enabled(self, camera: str) -> bool:
        return self._session.outbox.state.is_enabled(camera)

    def report(self, camera: str, report: Report, *, wait: bool = False) -> None:
        """Its events are on disk when this returns. A result that finds the connection full is dropped,
        unless `wait` is set; then this blocks until there is room, or the connection is lost.
        """
        session = self._session
        if report.result:
            connection, topics = session.connection, session.view.cameras.get(camera)
            message = connection and topics and Message(topics.result, to_json(report.result).encode())
            if not (connection and message and connection.send(message, wait=wait)):
                self._dropped_results += 1
        if report.events or report.snapshots or report.counts is not None or report.steady_class is not None:
            if wait:  # or a count could be replaced before it was sent
                with session.lock:
                    session.lock.wait_for(lambda: session.view.retained.all_sent or not session.connection)
            session.record(camera, report)

    def publish_stats(self, stats: Stats) -> None:
        session = self._session
        with session.lock:
            session.view.retained.set(session.view.device.stats, to_json(stats).encode(), qos=0)
            session.send_due()

    def wait_connected(self, timeout: float | None) -> bool:
        """True once the device has said `online`."""
        with (session := self._session).lock:
            return session.lock.wait_for(lambda: session.is_announced, timeout)

    def drain(self, timeout: float | None) -> bool:
        """True once the broker has everything."""
        with (session := self._session).lock:
            return session.lock.wait_for(lambda: session.is_drained, timeout)

    def mqtt_stats(self) -> MqttStats:
        session = self._session
        return MqttStats(
            connected=session.connection is not None,
            problem=session.problem,
            dropped_messages=self._dropped_results,
        )

    def outbox_stats(self) -> OutboxStats:
        return self._session.outbox.stats()

    @property
    def refusal(self) -> EdgesightError | None:
        """Why the last login failed, if trying again won't help."""
        return self._session.client.refusal

    @property
    def stalled(self) -> bool:
        return self._session.client.stalled


class BrokerSession:
    """What one device sends to one broker and obeys from it, across reconnections."""

    def __init__(self, config: Config, outbox: Outbox) -> None:
        self.lock = threading.Condition()
        self.connection: Connection | None = None
        self.outbox = outbox
        with outbox.lock:
            self.view = DeviceView(config, outbox)
        self.view.apply()
        self._identity = Identity(self.view.device, outbox.state.identity)
        self.client = MqttClient(config.mqtt, self._identity, self)
        self._commands = CommandFilter()
        self._birth_topics = [birth_topic(config)] if config.mqtt.home_assistant else []
        self._backlog_delay, self._found_backlog = config.mqtt.backlog_delay, outbox.depth > 0
        self._status = b"online"
        self._refusal = ""
        self._next_save = self._refusal_until = self._events_not_before = 0.0
        self._sent_up_to = 0
        self._released_up_to = outbox.state.last_seq  # later events are still being saved
        self._accepted: dict[int, bool | None] = {}  # by `seq`, in the order sent; None until acknowledged

    @property
    def is_announced(self) -> bool:
        return self.connection is not None and self.view.retained.is_sent(self.view.device.status)

    @property
    def is_drained(self) -> bool:
        is_idle = self.connection is not None and self.connection.is_idle
        return is_idle and self.view.retained.all_sent and not self.outbox.depth

    @property
    def problem(self) -> str | None:
        refusal = self._refusal if time.monotonic() < self._refusal_until else None
        return self.client.problem or self._identity.clash or refusal

    @contextmanager
    def changing(self) -> Iterator[DeviceView]:
        """A change made inside is saved, and then sent."""
        with self.outbox.lock:
            yield self.view
            with self.lock:
                self.view.apply()
                self.send_due()

    def record(self, camera: str, report: Report) -> None:
        """Save a report, and send it with each snapshot just before its `start`."""
        with self.outbox.lock:
            numbers = self.view.record(camera, report)
            starts = {
                e.track: seq for e, seq in zip(report.events, numbers, strict=True) if e.type == "start"
            }
            with self.lock:
                self.view.apply()
                for snapshot in sorted(report.snapshots, key=lambda snapshot: starts.get(snapshot.track, 0)):
                    if snapshot.track in starts:
                        self._released_up_to = starts[snapshot.track] - 1
                        self._send_events()
                    if (topic := self.view.set_snapshot(camera, snapshot)) and self.connection:
                        self.view.retained.send(self.connection, topic)
                self._released_up_to = self.outbox.state.last_seq
                self.send_due()

    def send_due(self, backlog: Sequence[StoredEvent] | None = None) -> None:
        """As much as the connection has room for. Call with `lock` held."""
        self._send_events(backlog)
        if self.connection:
            self.view.retained.send_all(self.connection)

    def close(self) -> None:
        """Send what can be sent in a moment, say `offline`, and disconnect."""
        self._backlog_delay = self._events_not_before = 0.0
        with self.changing() as view:
            for camera in view.cameras:
                view.set_online(camera, False)
        with self.lock:
            self.lock.wait_for(lambda: self.is_drained or not self.connection, FLUSH_SECONDS)
            self._status = b"offline"
            self.view.retained.set(self.view.device.status, self._status)
            self.send_due()
            self.lock.wait_for(lambda: self.is_drained or not self.connection, DISCONNECT_SECONDS)
        self.client.stop(DISCONNECT_SECONDS)

    # The client's thread calls the next four.

    def connected(self, connection: Connection, *, after_outage: bool) -> None:
        device = self.view.device
        with self.lock:
            connection.subscribe(
                [device.status, device.instance, *command_filters(device), *self._birth_topics]
            )
            self._sent_up_to, self._accepted = 0, {}  # whatever wasn't acknowledged goes again
            # Subscribers that shared the outage need time to return.
            delay = self._backlog_delay if after_outage or self._found_backlog else 0.0
            self._events_not_before = time.monotonic() + delay
            self._announce()
            self.connection = connection

    def disconnected(self) -> None:
        with self.lock:
            self.connection = None
            self.lock.notify_all()

    def received(self, message: Message) -> None:
        device, retained = self.view.device, self.view.retained
        if message.topic not in (device.instance, device.status, *self._birth_topics):
            return self._obey(message)
        with self.lock:
            if message.topic == device.instance:
                if self._identity.on_announcement(message):
                    retained.resend(device.instance)
            elif message.topic in self._birth_topics:
                if message.payload == b"online" and not message.retain:
                    retained.resend_all()
            elif message.payload == b"offline" and not message.retain and self._status == b"online":
                self._announce()  # a device of the same name left, or an old connection's will came late
        return None

    def tick(self, acks: list[Ack]) -> float:
        with self.lock:
            for topic, refusal, callback in acks:
                callback(refusal is None)
                if refusal:
                    self._note_refusal(f"the broker refused a message on {topic} ({refusal})")
        backlog = (
            self.outbox.events_after(self._sent_up_to, MAX_UNACKNOWLEDGED) if self._room_for_events() else []
        )
        with self.lock:
            self.send_due(backlog)
        if self.outbox.needs_saving and time.monotonic() >= self._next_save:
            self.outbox.save(blocking=False)
            self._next_save = time.monotonic() + HOUSEKEEPING_SECONDS
        with self.lock:
            self.lock.notify_all()
        delay = self._events_not_before - time.monotonic()
        return min(delay, HOUSEKEEPING_SECONDS) if delay > 0 else HOUSEKEEPING_SECONDS

    def _announce(self) -> None:
        """All retained state, with `online` last so that nothing stale is ever shown as current."""
        retained, device = self.view.retained, self.view.device
        self._identity.clash = None
        retained.set(device.instance, self._identity.announcement)
        retained.set(device.status, self._status)
        retained.resend_all()
        retained.resend(device.status)

    def _room_for_events(self) -> int:
        # Home Assistant shows nothing from a device that it still believes offline.
        connection, is_due = (
            self.connection,
            self.is_announced and time.monotonic() >= self._events_not_before,
        )
        return connection.room(qos=1) if connection and is_due else 0

    def _send_events(self, backlog: Sequence[StoredEvent] | None = None) -> None:
        """Those in memory, or else `backlog`, which only the client's thread reads from the disk."""
        if not (self.connection and (room := self._room_for_events())):
            return
        events = self.outbox.cached_after(self._sent_up_to, room)
        if events is None and backlog is None:
            self.connection.wake()
        for seq, made, payload in (backlog or ()) if events is None else events:
            if self._sent_up_to < seq <= self._released_up_to:
                text = to_json(payload | {"age": round(age(made, now()), 3)})
                message = Message(self.view.event_topic(payload["camera"]), text.encode(), qos=1)
                if not self.connection.send(message, partial(self._on_event_ack, seq)):
                    return
                self._sent_up_to, self._accepted[seq] = seq, None

    def _on_event_ack(self, seq: int, accepted: bool) -> None:
        self._accepted[seq] = accepted
        # Acknowledgements can come out of order, but events leave the outbox only from its front.
        for oldest, delivered in list(self._accepted.items()):
            if delivered is None:
                break
            del self._accepted[oldest]
            self.outbox.remove(oldest, delivered=delivered)

    def _obey(self, message: Message) -> None:
        with self.changing() as view:
            match self._commands.admit(message, view.cameras):
                case Reset(camera, line):
                    view.reset_line(camera, line)
                case Switch(camera, enabled):
                    view.set_enabled(camera, enabled)

    def _note_refusal(self, refusal: str) -> None:
        if time.monotonic() >= self._refusal_until:
            log.error("%s", refusal)
            self._refusal, self._refusal_until = refusal, time.monotonic() + REFUSAL_SECONDS
