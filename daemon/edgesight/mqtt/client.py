"""The thread that keeps the device connected to the broker, and the identity that it connects under."""

import hashlib
import logging
import secrets
import socket
import ssl
import threading
import time
from contextlib import suppress
from typing import Protocol

from paho.mqtt.enums import MQTTProtocolVersion

from edgesight import limits
from edgesight.backoff import Backoff
from edgesight.config.schema import MqttConfig, hardware_suffix
from edgesight.errors import EdgesightError, Unavailable
from edgesight.mqtt import connection
from edgesight.mqtt.connection import Answer, BrokerRefused, Wire
from edgesight.mqtt.topics import DeviceTopics, Message

log = logging.getLogger(__name__)


STALL_SECONDS = 120.0  # a name look-up alone can block for half a minute
STEADY_SECONDS = 5.0  # a connection that ends sooner doesn't reset the back-off
# Some older brokers, amqtt among them, never answer an MQTT 5 login, so that try is kept short.
LOGIN_SECONDS = {MQTTProtocolVersion.MQTTv5: 1.0, MQTTProtocolVersion.MQTTv311: connection.ANSWER_SECONDS}
TEMPORARY_REFUSALS = ("Server unavailable", "Server busy", "Quota exceeded", "Connection rate exceeded")


class Presence:
    """The client id outlasts a restart, so that the broker ends the old connection, will and all,
    before it accepts the new one. It differs between boards, so that namesakes both stay connected.
    """

    def __init__(self, topics: DeviceTopics, identity: str) -> None:
        self.client_id = _client_id(f"{hardware_suffix()} {identity}")
        self.will = Message(topics.status, b"offline", qos=1, retain=True)
        self.clash: str | None = None
        self._topics = topics
        self._run = secrets.token_hex(4)
        self._has_heard_itself = False

    @property
    def introduction(self) -> bytes:
        """The payload of the `instance` topic."""
        return f"{self.client_id} {self._run}".encode()

    def hear(self, introduction: Message) -> bool:
        """True if this daemon should introduce itself again, so that the other one knows too."""
        client_id, _, run = introduction.payload.partition(b" ")
        if run == self._run.encode():
            self._has_heard_itself = True
            return False
        if introduction.retain or not run:
            if client_id == self.client_id.encode() and self._has_heard_itself:
                self.client_id = _client_id(self._run)  # a clone of this board, files and all, pushed it off
            return False
        if self.clash:
            return False
        self.clash = (
            f"name clash: another device publishes under {self._topics.base}; set device.name on each"
        )
        log.error("%s", self.clash)
        return True


def _client_id(seed: str) -> str:
    return f"edgesight{hashlib.sha256(seed.encode()).hexdigest()[:14]}"  # every broker takes 23 characters


class Listener(Protocol):
    """All of it is called on the link's thread."""

    def connected(self, wire: Wire, *, after_outage: bool) -> None: ...

    def disconnected(self) -> None: ...

    def received(self, message: Message) -> None: ...

    def proceed(self, answers: list[Answer]) -> float:
        """Do what is due. Returns the most seconds until the next call."""


class Link:
    def __init__(self, mqtt: MqttConfig, presence: Presence, listener: Listener) -> None:
        self.problem: str | None = None
        self.refusal: BrokerRefused | None = None  # the problem, if waiting won't mend it
        self._mqtt = mqtt
        self._presence = presence
        self._listener = listener
        self._backoff = Backoff(0.25, 5.0)
        self._last_progress = time.monotonic()
        self._stopping = threading.Event()
        self._alarm, self._alarm_button = socket.socketpair()
        self._alarm.setblocking(False)
        self._alarm_button.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout: float) -> None:
        self._stopping.set()
        self._wake()
        if self._thread.is_alive():
            self._thread.join(timeout)
        self._alarm_button.close()

    @property
    def stalled(self) -> bool:
        return not self._stopping.is_set() and time.monotonic() - self._last_progress > STALL_SECONDS

    def _wake(self) -> None:
        with suppress(OSError):
            self._alarm_button.send(b"!")

    def _run(self) -> None:
        with self._alarm:
            while not self._stopping.is_set():
                try:
                    self._serve(self._connect())
                except EdgesightError as error:
                    self._report(str(error))
                    self.refusal = error if isinstance(error, BrokerRefused) else None
                except Exception as error:
                    log.exception("The connection to the broker failed unexpectedly")
                    self.problem = f"the connection to the broker failed unexpectedly ({error!r})"
                self._proceed([])
                self._stopping.wait(self._backoff.next_delay())

    def _connect(self) -> Wire:
        """MQTT 5 if the broker has it, since it tells its limits and its refusals."""
        for protocol, patience in LOGIN_SECONDS.items():
            wire = self._log_in(protocol, patience)
            if wire.greeting is not None and not wire.greeting.is_failure:
                return wire
            wire.close()
            if wire.greeting is not None and wire.greeting != "Unsupported protocol version":
                break
        if wire.greeting is None:
            raise Unavailable(connection.describe_silence(self._mqtt))
        kind = Unavailable if wire.greeting.getName() in TEMPORARY_REFUSALS else BrokerRefused
        raise kind(connection.describe_refusal(self._mqtt, wire.greeting))

    def _log_in(self, protocol: MQTTProtocolVersion, patience: float) -> Wire:
        # A new client each time: an old one would resend its messages with their old `age`.
        client_id = self._presence.client_id
        client = connection.make_client(self._mqtt, client_id, protocol, payload_limit=limits.COMMAND_BYTES)
        wire = Wire(client, self._wake)
        try:
            wire.open(self._mqtt, self._presence.will)
        except (OSError, UnicodeError) as error:
            kind = BrokerRefused if isinstance(error, ssl.SSLCertVerificationError) else Unavailable
            raise kind(connection.describe_error(self._mqtt, error)) from None
        deadline = time.monotonic() + patience
        while wire.greeting is None and self._is_wanted(wire) and (left := deadline - time.monotonic()) > 0:
            wire.exchange(self._alarm, left)
        return wire

    def _serve(self, wire: Wire) -> None:
        log.info("Connected to the broker at %s", connection.address(self._mqtt))
        began = time.monotonic()
        after_outage, self.problem, self.refusal = self.problem is not None, None, None
        try:
            self._listener.connected(wire, after_outage=after_outage)
            timeout = 0.0
            while self._is_wanted(wire):
                answers, messages = wire.exchange(self._alarm, timeout)
                for message in messages:
                    self._hand_over(message)
                timeout = self._proceed(answers)
        finally:
            wire.close()
            self._listener.disconnected()
        if time.monotonic() - began > STEADY_SECONDS:
            self._backoff.reset()
        raise Unavailable(f"lost the connection to the broker at {connection.address(self._mqtt)}")

    def _is_wanted(self, wire: Wire) -> bool:
        return wire.is_open and not self._stopping.is_set()

    def _hand_over(self, message: Message) -> None:
        try:
            self._listener.received(message)
        except Exception:
            log.exception("The message on %r could not be handled", message.topic)

    def _proceed(self, answers: list[Answer]) -> float:
        self._last_progress = time.monotonic()
        return self._listener.proceed(answers)

    def _report(self, problem: str) -> None:
        if problem != self.problem and not self._stopping.is_set():
            log.warning("MQTT is down, and will be retried: %s", problem)
        self.problem = problem
