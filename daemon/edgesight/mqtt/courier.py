"""What happens on the link: greeting the broker, obeying commands, and sending whatever is due."""

import logging
import threading
import time

from edgesight.config.schema import Config
from edgesight.mqtt.commands import CommandGate, Reset, Switch, command_filters
from edgesight.mqtt.delivery import Delivery
from edgesight.mqtt.home_assistant import birth_topic
from edgesight.mqtt.outbox import Outbox
from edgesight.mqtt.presence import Presence
from edgesight.mqtt.state import DeviceState
from edgesight.mqtt.topics import Message
from edgesight.mqtt.wire import Answer, Wire
from edgesight.reports import Report, Snapshot

log = logging.getLogger(__name__)

HOUSEKEEPING_SECONDS = 1.0  # keep-alives, and saves that no new event brings about
REFUSAL_SECONDS = 600.0  # how long a refusal stays in `stats`


class Courier:
    """The link's listener. Other threads hold `lock` for all but reading `wire`."""

    def __init__(self, config: Config, outbox: Outbox, lock: threading.Condition) -> None:
        self.lock = lock
        self.wire: Wire | None = None
        self.outbox = outbox
        self.state = DeviceState(config, self.outbox)
        self.presence = Presence(self.state.device, self.outbox.facts.identity)
        self._delivery = Delivery(self.outbox, self.state.event_topic)
        self._gate = CommandGate()
        self._birth_topics = [birth_topic(config)] if config.mqtt.home_assistant else []
        self._backlog_delay = config.mqtt.backlog_delay
        self._found_backlog = self.outbox.depth > 0
        self._status = b"online"
        self._next_save = 0.0
        self._refusal = ""
        self._refusal_until = 0.0

    @property
    def is_announced(self) -> bool:
        return self.wire is not None and self.state.retained.is_sent(self.state.device.status)

    @property
    def is_drained(self) -> bool:
        return bool(
            self.wire and self.wire.is_idle and self.state.retained.all_sent and not self.outbox.depth
        )

    @property
    def problem(self) -> str | None:
        return self.presence.clash or (self._refusal if time.monotonic() < self._refusal_until else None)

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
        if self.wire:
            self.state.retained.send_all(self.wire)

    def hurry(self) -> None:
        self._backlog_delay = 0.0
        self._delivery.hurry()
        self.send_due()

    def say_offline(self) -> None:
        self._status = b"offline"
        self.state.retained.set(self.state.device.status, self._status)
        self.send_due()

    def connected(self, wire: Wire, *, after_outage: bool) -> None:
        device = self.state.device
        with self.lock:
            wire.subscribe([device.status, device.instance, *command_filters(device), *self._birth_topics])
            # Subscribers that shared the outage need time to return.
            self._delivery.begin_again(self._backlog_delay if after_outage or self._found_backlog else 0.0)
            self._announce()
            self.wire = wire

    def disconnected(self) -> None:
        with self.lock:
            self.wire = None
            self.lock.notify_all()

    def received(self, message: Message) -> None:
        device = self.state.device
        with self.lock:
            if message.topic == device.instance:
                if self.presence.hear(message):
                    self.state.retained.resend(device.instance)
            elif message.topic in self._birth_topics:
                if message.payload == b"online" and not message.retain:
                    self.state.retained.resend_all()
            elif message.topic != device.status:
                self._obey(message)
            elif message.payload == b"offline" and not message.retain and self._status == b"online":
                self._announce()  # a namesake left, or an old connection's will came late

    def proceed(self, answers: list[Answer]) -> float:
        with self.lock:
            for topic, refusal, callback in answers:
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
        self.presence.clash = None
        retained.set(device.instance, self.presence.introduction)
        retained.set(device.status, self._status)
        retained.resend_all()
        retained.resend(device.status)

    def _send_events(self, up_to: int | None = None) -> None:
        # Home Assistant shows nothing from a device that it still believes offline.
        if self.wire and self.is_announced:
            self._delivery.send(self.wire, up_to)

    def _send_snapshot(self, camera: str, snapshot: Snapshot) -> None:
        topic = self.state.set_snapshot(camera, snapshot)
        if topic and self.wire:
            self.state.retained.send(self.wire, topic)

    def _obey(self, message: Message) -> None:
        match self._gate.admit(message, self.state.cameras):
            case Reset(camera, line):
                self.state.reset_line(camera, line)
            case Switch(camera, enabled):
                self.state.set_enabled(camera, enabled)

    def _note_refusal(self, refusal: str) -> None:
        if time.monotonic() >= self._refusal_until:
            log.error("%s", refusal)
            self._refusal, self._refusal_until = refusal, time.monotonic() + REFUSAL_SECONDS
