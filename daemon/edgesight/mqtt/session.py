"""What one device sends to its broker and obeys from it, across reconnections: stored, then sent in order.

One lock guards it all. It is never held across the disk or a wait for the network.
"""

import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edgesight.config.schema import Config
from edgesight.mqtt.client import Identity, MqttClient
from edgesight.mqtt.connection import Ack, Connection
from edgesight.mqtt.flow import HangUpGuard, TokenBucket
from edgesight.mqtt.home_assistant import birth_topic
from edgesight.mqtt.retained import Retained
from edgesight.mqtt.topics import CommandFilter, Message, Reset, Switch, command_filters
from edgesight.mqtt.view import DeviceView, Update
from edgesight.results import to_json
from edgesight.store.outbox import Outbox
from edgesight.store.state import age, now
from edgesight.store.writer import StoreWriter

log = logging.getLogger(__name__)

FLUSH_SECONDS = 1.0
DISCONNECT_SECONDS = 0.25
KEEPALIVE_POLL_SECONDS = 1.0
PACE_SECONDS = 0.05  # between the batches of a backlog
REFUSAL_SECONDS = 600.0  # how long the refusal of a message that isn't retained stays in `stats`
MIGRATION_SECONDS = 10.0  # for Home Assistant to unload a few thousand entities


class _Pending(NamedTuple):
    request: int  # the save that it waits for
    camera: str | None  # None: it may bear on all
    update: Update
    last_seq: int


class BrokerSession:
    """Holds the device's state file from now until `close`."""

    def __init__(self, config: Config, earlier_folder: Path | None = None) -> None:
        self.outbox = Outbox(config.device, config.mqtt.outbox_events)
        self.writer = StoreWriter(self.outbox, self._on_store_progress, earlier_folder)
        self.lock = threading.Condition(self.outbox.lock)
        self.connection: Connection | None = None
        self.view = DeviceView(config, self.outbox)
        self.retained = Retained(self.view.forget)
        self._commands, self._pace = CommandFilter(), TokenBucket()
        self._pending: deque[_Pending] = deque()
        self._pending_by_camera: Counter[str | None] = Counter()
        self._events_not_before = self._migration_ends = 0.0
        self._sent_up_to = self._released_up_to = 0  # events after the second are still being saved
        self._accepted: dict[int, bool | None] = {}  # by `seq`, in the order sent; None until acknowledged
        with self.changing():
            self._make_client(config)

    @property
    def is_announced(self) -> bool:
        """The broker has been sent `online`."""
        return self.connection is not None and self.retained.is_sent(self.view.device.status)

    @property
    def is_saved(self) -> bool:
        """No change waits for the disk."""
        return not self._pending

    @property
    def is_drained(self) -> bool:
        """The broker has everything."""
        is_idle = self.connection is not None and self.connection.is_idle
        is_sent = self.is_saved and self.retained.all_sent and not self.view.is_migrating
        return is_idle and is_sent and not self.outbox.depth

    @property
    def problem(self) -> str | None:
        """What is wrong between the device and the broker."""
        with self.lock:
            refusals = [text for text, until in self._refusals.values() if time.monotonic() < until]
        others = f", and those on {len(refusals) - 1} more topics" * (len(refusals) > 1)
        return self.client.problem or self._identity.clash or (refusals[0] + others if refusals else None)

    def start(self) -> None:
        """Returns once the state is saved. The connection is made in the background."""
        self.writer.start()
        self.client.start()

    def reconnect(self, config: Config) -> None:
        """Connect anew, with other [mqtt] keys. Cameras may go on reporting."""
        self._disconnect()
        self.outbox.capacity = config.mqtt.outbox_events
        with self.changing() as view:
            view.configure(config)
            self._make_client(config)
        with self.lock:
            self.lock.wait_for(lambda: self.is_saved, FLUSH_SECONDS)
        self.client.start()

    def close(self) -> None:
        """Send what can be sent in a moment, say `offline`, disconnect, and let go of the state file."""
        self._disconnect()
        self.writer.close()

    @contextmanager
    def changing(self, camera: str | None = None) -> Iterator[DeviceView]:
        """A change made inside is saved if it needs to be, and then sent. Neither is waited for."""
        with self.lock:
            yield self.view
            update, waiting = self.view.take_update(), self._pending_by_camera
            if update.needs_saving or waiting[camera] or waiting[None] or (camera is None and self._pending):
                request = self.writer.request_save() if update.needs_saving else 0
                self._pending.append(_Pending(request, camera, update, self.outbox.state.last_seq))
                waiting[camera] += 1
            else:
                self._apply(update)
            self.send_due()

    def send_due(self) -> None:
        """As much as is saved, and the connection has room for. Call with `lock` held."""
        while self._pending and self.writer.has_saved(self._pending[0].request):
            _, camera, update, last_seq = self._pending.popleft()
            self._pending_by_camera[camera] -= 1
            self._apply(update)
            self._released_up_to = last_seq
            self._send_events()
        if not self._pending:
            self._released_up_to = self.outbox.state.last_seq
        self._send_events()
        if self.connection:
            self.retained.send_all(self.connection)

    # The client's thread calls the next four.

    def connected(self, connection: Connection, *, after_outage: bool) -> None:
        """Subscribe, and queue all that is retained."""
        with self.lock:
            device = self.view.device
            self._guard.connected(connection)
            connection.subscribe(
                [device.status, device.instance, *command_filters(device), *self._birth_topics]
            )
            self._refusals.clear()  # its limits may have changed, and all that is retained is offered again
            self._sent_up_to, self._accepted = 0, {}  # whatever wasn't acknowledged goes again
            # Subscribers that shared the outage need time to return.
            delay = self._backlog_delay if after_outage or self._found_backlog else 0.0
            self._events_not_before, self._migration_ends = time.monotonic() + delay, 0.0
            self._announce()
            self.connection = connection

    def disconnected(self, connection: Connection) -> None:
        """The connection has ended, for whatever reason."""
        with self.lock:
            if connection is self.connection:
                self._guard.disconnected(connection)
                self.connection = None
                self.lock.notify_all()

    def received(self, message: Message) -> None:
        """A command, Home Assistant's birth, or a sign of a namesake."""
        device, retained = self.view.device, self.retained
        with self.lock:
            if message.topic == device.instance:
                if self._identity.on_announcement(message):
                    retained.resend(device.instance)
            elif message.topic in self._birth_topics:
                if message.payload == b"online" and not message.retain:
                    retained.resend_all()
            elif message.topic != device.status:
                self._obey(message)
            elif message.payload == b"offline" and not message.retain and self._status == b"online":
                self._announce()  # a device of the same name left, or an old connection's will came late

    def tick(self, acks: list[Ack]) -> float:
        """Do what is due. Returns the most seconds until the next call."""
        with self.lock:
            for topic, refusal, callback in acks:
                self._note_answer(topic, refusal)
                callback(refusal is None)
            if self.writer.is_hung:
                self.outbox.limit_unsaved()
            if self.view.is_migrating and self.is_announced:
                self._follow_migration()
            self.send_due()
            if self.connection and self.is_drained:
                self._guard.caught_up(self.connection)
            self.lock.notify_all()
            if self.outbox.depth and not self._pace.available():
                return PACE_SECONDS
        delay = self._events_not_before - time.monotonic()
        return min(delay, KEEPALIVE_POLL_SECONDS) if delay > 0 else KEEPALIVE_POLL_SECONDS

    def _make_client(self, config: Config) -> None:
        self._identity, self._guard = Identity(self.view.device, self.outbox.state.identity), HangUpGuard()
        self.client = MqttClient(config.mqtt, self._identity, self)
        self._birth_topics = [birth_topic(config)] if config.mqtt.home_assistant else []
        self._backlog_delay, self._found_backlog = config.mqtt.backlog_delay, self.outbox.depth > 0
        self._status = b"online"
        self._refusals: dict[str, tuple[str, float]] = {}  # by topic: the message, and until when it shows

    def _disconnect(self) -> None:
        self._backlog_delay = self._events_not_before = 0.0
        with self.changing() as view:
            view.leave()
        with self.lock:
            self.lock.wait_for(lambda: self.is_drained or not self.connection, FLUSH_SECONDS)
            self._status = b"offline"
            self.retained.set(self.view.device.status, self._status)
            self.send_due()
            self.lock.wait_for(lambda: self.is_drained or not self.connection, DISCONNECT_SECONDS)
        self.client.stop(DISCONNECT_SECONDS)
        with self.lock:
            self.connection = None

    def _on_store_progress(self) -> None:
        with self.lock:
            self.send_due()
            self.lock.notify_all()

    def _apply(self, update: Update) -> None:
        """Each snapshot is sent just before its event."""
        for topic, payload in update.payloads.items():
            self.retained.set(topic, payload)
        for before_seq, topic, jpeg in sorted(update.pictures, key=lambda picture: picture.before_seq):
            if before_seq:
                self._released_up_to = before_seq - 1
                self._send_events()
            self.retained.set_picture(topic, jpeg)
            if self.connection:
                self.retained.send(self.connection, topic)

    def _announce(self) -> None:
        """All retained state, with `online` last so that nothing stale is ever shown as current."""
        retained, device = self.retained, self.view.device
        self._identity.clash = None
        retained.set(device.instance, self._identity.announcement)
        retained.set(device.status, self._status)
        retained.resend_all()
        retained.resend(device.status)

    def _follow_migration(self) -> None:
        if not self.is_saved or not self._migration_ends:
            self._migration_ends = time.monotonic() + MIGRATION_SECONDS
        elif time.monotonic() >= self._migration_ends:
            self._migration_ends = 0.0
            with self.changing() as view:
                view.finish_migration()

    def _send_events(self) -> None:
        # Home Assistant shows nothing from a device that it still believes offline.
        if not (self.connection and self.is_announced and time.monotonic() >= self._events_not_before):
            return
        if not (room := min(self.connection.room(qos=1), self._pace.available())):
            return
        if (events := self.outbox.cached_after(self._sent_up_to, room)) is None:
            self.writer.request_read(self._sent_up_to)
        for seq, made, payload in events or ():
            if seq > self._released_up_to:
                return
            text = to_json(payload | {"age": round(age(made, now()), 3)})
            message = Message(self.view.event_topic(payload["camera"]), text.encode(), qos=1)
            if not self.connection.send(message, partial(self._on_event_ack, seq)):
                return
            self._pace.take()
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
        if command := self._commands.admit(message, self.view.cameras):
            with self.changing(command.camera) as view:
                match command:
                    case Reset(camera, line):
                        view.reset_line(camera, line)
                    case Switch(camera, enabled):
                        view.set_enabled(camera, enabled)

    def _note_answer(self, topic: str, refusal: str | None) -> None:
        """A retained message is a problem until the broker takes it, and any other for a while."""
        _, until = self._refusals.get(topic, ("", 0.0))
        if refusal is None and until == math.inf:
            del self._refusals[topic]
        elif refusal and time.monotonic() >= until:
            text = f"the broker refused a message on {topic} ({refusal})"
            log.error("%s", text)
            until = math.inf if topic in self.retained else time.monotonic() + REFUSAL_SECONDS
            self._refusals[topic] = text, until
