"""What one device sends to its broker and obeys from it, across reconnections: stored, then sent in order.

The state's lock guards all of this, and is never held across the disk or a wait for the network.
"""

import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from paho.mqtt.client import topic_matches_sub

from edgesight.config.schema import Config
from edgesight.device.commands import Commands
from edgesight.mqtt.client import Identity, MqttClient
from edgesight.mqtt.commands import CommandTopics
from edgesight.mqtt.connection import Ack, Connection
from edgesight.mqtt.events import EventSender
from edgesight.mqtt.home_assistant import birth_topics
from edgesight.mqtt.problems import Refusals
from edgesight.mqtt.retained import Retained
from edgesight.mqtt.topics import OFFLINE, ONLINE, Message
from edgesight.mqtt.view import DeviceView, Update
from edgesight.values.results import Report

FLUSH_SECONDS = 1.0
DISCONNECT_SECONDS = 0.25
KEEPALIVE_POLL_SECONDS = 1.0
MIGRATION_SECONDS = 10.0  # for Home Assistant to unload a few thousand entities
# A broker that crashes comes back with what it last saved, and Mosquitto saves every half hour.
BROKER_SAVE_SECONDS = 3600.0


class _Pending(NamedTuple):
    request: int  # the save that it waits for
    camera: str | None  # None: it may affect any camera
    update: Update
    last_seq: int


class BrokerSession:
    """Listens to the device's state, and to its client."""

    def __init__(self, commands: Commands) -> None:
        state, config = commands.state, commands.state.config
        self.outbox, self.writer, self.lock = state.outbox, state.writer, state.lock
        self.connection: Connection | None = None
        self.view = DeviceView(config, self.outbox, state.history)
        self.retained = Retained(self._note_cleared)
        self._events = EventSender(self.outbox, self.writer, self.retained, self.view.event_topic)
        self._commands = CommandTopics(commands, self.send_due)
        self._pending: deque[_Pending] = deque()
        self._pending_by_camera: Counter[str | None] = Counter()
        self._migration_ends = 0.0
        self._broker_saves_by = 0.0  # all that it has cleared, if this connection lasts
        self._refusals = Refusals()
        self._hold_left = 0.0  # of `backlog_delay`, when the last connection ended
        self._has_caught_up = False  # this connection has had no event waiting, at some moment
        self._unfinished_connections = 0  # in a row, that ended before they had caught up
        with self.changing():
            self._make_client(config)
        state.listener = self

    @property
    def is_announced(self) -> bool:
        """Whether the broker has answered `online`."""
        return self.connection is not None and self.retained.is_answered(self.view.device.status)

    @property
    def has_room_for_extras(self) -> bool:
        """Whether results and snapshots may go.

        After a connection that ended before its events were through, they wait for the events. A broker
        that hangs up on one of them, or a link that is too weak for them, then can't starve the events.
        """
        return not self._unfinished_connections

    @property
    def is_saved(self) -> bool:
        """Whether no change waits for the disk."""
        return not self._pending

    @property
    def is_sent(self) -> bool:
        """Whether the connection has been given every retained value."""
        return self.is_saved and self.retained.all_sent

    @property
    def is_drained(self) -> bool:
        """Whether the broker has everything."""
        is_idle = self.connection is not None and self.connection.is_idle and self._commands.is_idle
        return is_idle and self.is_sent and not (self.view.is_migrating or self.outbox.depth)

    @property
    def problem(self) -> str | None:
        """What is wrong between the device and the broker."""
        with self.lock:
            refused = self._refusals.problem or self.retained.problem
            if not refused and (count := self._unfinished_connections) > 1:
                refused = f"{count} connections in a row ended before the broker had taken all that waits"
        return self.client.problem or self._identity.clash or refused

    def renew(self, config: Config) -> None:
        """After `disconnect`, make a client with other [mqtt] keys."""
        with self.lock:
            self._make_client(config)
            self.lock.wait_for(lambda: self.is_saved, FLUSH_SECONDS)

    def disconnect(self) -> None:
        """Send what can be sent in a moment, say `offline`, and disconnect. Cameras may go on reporting."""
        with self.changing() as view:
            self._backlog_delay = 0.0
            self._events.hold(0.0)
            view.leave()
        with self.lock:
            self.lock.wait_for(lambda: self.is_drained or not self.connection, FLUSH_SECONDS)
            self._status = OFFLINE
            self.retained.set(self.view.device.status, self._status)
            self.send_due()
            self.lock.wait_for(lambda: self.is_drained or not self.connection, DISCONNECT_SECONDS)
        self.client.stop(DISCONNECT_SECONDS)
        with self.lock:
            self._forget_connection()

    @contextmanager
    def changing(self, camera: str | None = None) -> Iterator[DeviceView]:
        """Yield the view. A change made to it is then saved if need be, and sent, without waiting."""
        with self.lock:
            yield self.view
            update, waiting = self.view.take_update(), self._pending_by_camera
            if update.withdrawn:
                self._withdraw(update.withdrawn)
            if update.needs_saving or waiting[camera] or waiting[None] or (camera is None and self._pending):
                request = self.writer.request_save() if update.needs_saving else 0
                self._pending.append(_Pending(request, camera, update, self.outbox.state.last_seq))
                waiting[camera] += 1
            else:
                self._apply(update)
            self.send_due()

    def send_due(self) -> None:
        """Send as much as is saved and has room. Call with `lock` held."""
        while self._pending and self.writer.has_saved(self._pending[0].request):
            _, camera, update, last_seq = self._pending.popleft()
            self._pending_by_camera[camera] -= 1
            self._apply(update)
            self._events.released_up_to = last_seq
            self._send()
        if not self._pending:
            self._events.released_up_to = self.outbox.state.last_seq
        self._send()

    # The state calls the next four.

    def recorded(self, camera: str, report: Report, numbers: list[int]) -> None:
        """Show a report."""
        with self.changing(camera) as view:
            view.show_report(camera, report, numbers)

    def changed(self, camera: str | None) -> None:
        """Show a camera's switch and totals, or the mode."""
        with self.changing(camera) as view:
            view.refresh(camera)

    def went_online(self, camera: str, is_online: bool) -> None:
        """Show a camera's status."""
        with self.changing(camera) as view:
            view.set_online(camera, is_online)

    def saved(self) -> None:
        """Send what waited for the disk."""
        self.send_due()

    # The client's thread calls the next four.

    def connected(self, connection: Connection, *, after_outage: bool) -> None:
        """Subscribe, queue all that is retained, and clear what the broker may have restored."""
        with self.lock:
            device = self.view.device
            own_topics = dict.fromkeys([device.status, device.instance, *self._birth_topics], 0)
            connection.subscribe(own_topics | dict.fromkeys(device.commands, 1))
            self._refusals.connected()
            # Subscribers that shared the outage need time to return. A wait that was cut short goes on where
            # it stopped, so that short connections add up.
            delay = self._backlog_delay if after_outage or self._found_backlog else 0.0
            self._events.hold(min(self._hold_left or delay, delay))
            self._migration_ends, self._has_caught_up = 0.0, False
            self._broker_saves_by = time.monotonic() + BROKER_SAVE_SECONDS
            for topic in self.view.to_clear_again:
                if topic not in self.retained:
                    self.retained.set(topic, b"")
            self._announce()
            self.connection = connection

    def disconnected(self, connection: Connection) -> None:
        """Note why the connection ended, and have what was in flight sent again."""
        with self.lock:
            if connection is self.connection:
                if connection.end_reason:
                    self._refusals.connection_ended(connection.end_reason)
                if not self._has_caught_up:
                    self._unfinished_connections += 1
                self._hold_left = self._events.hold_left
                self._forget_connection()
                self.lock.notify_all()

    def received(self, message: Message) -> None:
        """Handle a command, Home Assistant's birth message, or a sign of a device with the same name."""
        device, retained = self.view.device, self.retained
        with self.lock:
            if message.topic == device.instance:
                if self._identity.on_announcement(message):
                    retained.resend(device.instance)
            elif message.topic in self._birth_topics:
                if message.payload == ONLINE and not message.retain:
                    retained.resend_all()
                    self._events.hold(0.0)  # the subscriber that is slowest to return is back
            elif message.topic == device.status:
                if message.payload == OFFLINE and not message.retain and self._status == ONLINE:
                    self._announce()  # a device of the same name left, or an old connection's will came late
            elif any(topic_matches_sub(each, message.topic) for each in device.commands):
                # The broker's session can also hold the subscriptions of an earlier config.
                self._commands.obey(message, device, self.view.cameras)

    def tick(self, acks: list[Ack]) -> float:
        """Do what is due. Returns the most seconds until the next call."""
        with self.lock:
            for ack in acks:
                self._refusals.answered(ack, is_retained=ack.topic in self.retained)
                ack.callback(ack.outcome)
            while self.connection and self.connection.refused_subscriptions:
                self._refusals.subscription_refused(*self.connection.refused_subscriptions.popitem())
            if self.writer.is_hung:
                self.outbox.limit_unsaved()
            if self.view.is_migrating and self.is_announced:
                self._follow_migration()
            if self.connection and time.monotonic() >= self._broker_saves_by:
                self.view.forget_cleared()
            if self.is_announced and not self.outbox.depth:
                self._has_caught_up, self._unfinished_connections = True, 0
            self.send_due()
            self.lock.notify_all()
            return min(self._events.seconds_to_next, KEEPALIVE_POLL_SECONDS)

    def _make_client(self, config: Config) -> None:
        self._identity = Identity(self.view.device, self.outbox.state.identity)
        self.client = MqttClient(config.mqtt, self._identity, self)
        self._birth_topics = birth_topics(config) if config.mqtt.home_assistant else []
        self._backlog_delay, self._found_backlog = config.mqtt.backlog_delay, self.outbox.depth > 0
        self._hold_left, self._unfinished_connections = 0.0, 0
        self._status = ONLINE
        self._refusals = Refusals()

    def _forget_connection(self) -> None:
        self.connection = None
        self.retained.disconnected()
        self._events.disconnected()

    def _note_cleared(self, topic: str) -> None:
        self.view.note_cleared(topic)
        self._broker_saves_by = time.monotonic() + BROKER_SAVE_SECONDS

    def _apply(self, update: Update) -> None:
        for topic, payload in update.payloads.items():
            self.retained.set(topic, payload)
        # One without an event is the newest, so it goes last.
        for picture in sorted(update.pictures, key=lambda each: (not each.before_seq, each.before_seq)):
            self._events.add_picture(picture)

    def _withdraw(self, topics: set[str]) -> None:
        """Drop every picture for these topics, wherever it waits, and clear them without a save."""
        for pending in self._pending:
            pending.update.pictures = [each for each in pending.update.pictures if each.topic not in topics]
        self._events.drop_pictures(topics)
        if self.connection and any(map(self.retained.is_picture_in_flight, topics)):
            self.connection.abandon_unsent()
        for topic in sorted(topics):
            self.retained.set(topic, b"")

    def _send(self) -> None:
        if connection := self.connection:
            self._commands.send_response(connection)
            self.retained.send_due(connection, pictures=self.has_room_for_extras)
            if self.is_announced:  # Home Assistant shows nothing from a device that it believes offline
                self._events.send_due(connection, pictures=self.has_room_for_extras)

    def _announce(self) -> None:
        """Queue all retained values, with `online` last so that nothing stale is ever shown as current."""
        retained, device = self.retained, self.view.device
        self._identity.clash = None
        retained.set(device.instance, self._identity.announcement)
        retained.set(device.status, self._status)
        retained.resend_all()

    def _follow_migration(self) -> None:
        if not self.is_saved or not self._migration_ends:
            self._migration_ends = time.monotonic() + MIGRATION_SECONDS
        elif time.monotonic() >= self._migration_ends:
            self._migration_ends = 0.0
            with self.changing() as view:
                view.finish_migration()
