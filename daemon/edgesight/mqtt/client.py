"""The thread that keeps the device connected to the broker, and the identity that it connects under."""

import hashlib
import logging
import secrets
import threading
import time
from collections import deque
from typing import Protocol

from paho.mqtt.client import MQTTMessage
from paho.mqtt.enums import MQTTProtocolVersion

from edgesight import limits
from edgesight.config.schema import MqttConfig, hardware_suffix
from edgesight.errors import EdgesightError, Unavailable
from edgesight.mqtt.connection import (
    ANSWER_SECONDS,
    MQTT_3,
    MQTT_5,
    SESSION_SECONDS,
    Ack,
    BrokerRefused,
    Connection,
    address,
)
from edgesight.mqtt.topics import OFFLINE, DeviceTopics, Message
from edgesight.plumbing.backoff import Backoff
from edgesight.store.state import now

log = logging.getLogger(__name__)


STALL_SECONDS = 120.0  # a name look-up alone can block for half a minute
STEADY_SECONDS = 5.0  # a connection that ends sooner doesn't reset the back-off
LONGEST_RECONNECT_SECONDS = 2.0
REFUSED_LOGIN_SECONDS = 5.0  # between logins that the broker refuses
OVERDUE_SECONDS = 5.0  # an acknowledgement that takes longer is a problem
# One that takes this long ends the connection. The time then doubles, in case the link is only slow.
FIRST_ACK_TIMEOUT, LONGEST_ACK_TIMEOUT = 15.0, 240.0
REMEMBERED_DELIVERIES = 100  # more than a broker has in flight to one client
# Some older brokers, amqtt among them, never answer an MQTT 5 login, so those tries are kept short.
FIRST_LOGIN_SECONDS, SECOND_LOGIN_SECONDS = 2.5, 0.5


class Identity:
    """The client id, the will, and the detection of another device with the same name."""

    def __init__(self, topics: DeviceTopics, identity: str) -> None:
        # The same after a restart, so that the broker ends the old connection, and hands over the commands
        # that it has kept. It differs between boards, so that two with one name both stay connected.
        self.client_id = _client_id(f"{hardware_suffix()} {identity}")
        self.will = Message(topics.status, OFFLINE, qos=1, retain=True)
        self.clash: str | None = None
        self._topics = topics
        self._run = secrets.token_hex(4)
        self._has_heard_itself = False

    @property
    def announcement(self) -> bytes:
        """The payload of the `instance` topic."""
        return f"{self.client_id} {self._run}".encode()

    def on_announcement(self, announcement: Message) -> bool:
        """Look for a name clash. Returns whether to announce again, so that the other device knows too."""
        client_id, _, run = announcement.payload.partition(b" ")
        if run == self._run.encode():
            self._has_heard_itself = True
            return False
        if announcement.retain or not run:
            if client_id == self.client_id.encode() and self._has_heard_itself:
                self.client_id = _client_id(self._run)  # a clone of this board took over the client id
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
    """What the client reports to, always on the client's thread."""

    def connected(self, connection: Connection, *, after_outage: bool) -> None:
        """The broker has accepted the login."""

    def disconnected(self, connection: Connection) -> None:
        """The connection has ended, for whatever reason."""

    def received(self, message: Message) -> None:
        """Handle a message on a topic that was subscribed to."""

    def tick(self, acks: list[Ack]) -> float:
        """Do what is due. Returns the most seconds until the next call."""


class MqttClient:
    """A thread that connects, reconnects with back-off, and passes what happens to its listener."""

    def __init__(self, mqtt: MqttConfig, identity: Identity, listener: Listener) -> None:
        self.problem: str | None = None
        self.refusal: BrokerRefused | None = None  # the problem, if retrying won't mend it
        self._mqtt = mqtt
        self._identity = identity
        self._listener = listener
        self._backoff = Backoff(0.25, LONGEST_RECONNECT_SECONDS)
        self._ack_timeout = FIRST_ACK_TIMEOUT
        self._last_connected: float | None = None
        self._deliveries: deque[tuple[int, int]] = deque(maxlen=REMEMBERED_DELIVERIES)
        self._last_progress = time.monotonic()
        self._stopping = threading.Event()
        self._connection: Connection | None = None
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)

    def start(self) -> None:
        """Start connecting, in the background."""
        self._thread.start()

    def stop(self, timeout: float) -> None:
        """Disconnect, and wait `timeout` seconds at most for the thread."""
        self._stopping.set()
        if self._connection:
            self._connection.abandon()
        if self._thread.is_alive():
            self._thread.join(timeout)

    @property
    def stalled(self) -> bool:
        """Whether the thread has made no progress for STALL_SECONDS."""
        return not self._stopping.is_set() and time.monotonic() - self._last_progress > STALL_SECONDS

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._serve(self._connect())
            except EdgesightError as error:
                self._report(str(error))
                self.refusal = error if isinstance(error, BrokerRefused) else None
            except Exception as error:
                log.exception("The connection to the broker failed unexpectedly")
                self.problem = f"the connection to the broker failed unexpectedly ({error!r})"
            self._tick([])
            self._stopping.wait(REFUSED_LOGIN_SECONDS if self.refusal else self._backoff.next_delay())

    def _connect(self) -> Connection:
        if self._mqtt.protocol == "auto":
            connection = self._negotiate()
        else:
            connection = self._log_in(MQTT_5 if self._mqtt.protocol == "5" else MQTT_3, ANSWER_SECONDS)
        if connection.is_accepted:
            return connection
        if connection.connack is None and self._last_connected is not None:  # so the config is right
            raise Unavailable(f"the broker at {address(self._mqtt)} has stopped answering")
        raise connection.login_error()

    def _negotiate(self) -> Connection:
        """Log in with MQTT 5, which reports refusals, or with 3.1.1 if 5 is refused or twice ignored."""
        connection = self._log_in(MQTT_5, FIRST_LOGIN_SECONDS)
        if connection.connack is None:
            # A broker that was only slow or frozen answers MQTT 5 about as soon as it answers 3.1.1.
            began, probe = time.monotonic(), self._log_in(MQTT_3, ANSWER_SECONDS)
            probe.close()
            if not probe.is_accepted:
                return probe
            connection = self._log_in(MQTT_5, SECOND_LOGIN_SECONDS + 2 * (time.monotonic() - began))
        if connection.connack is not None and connection.connack != "Unsupported protocol version":
            return connection
        verb = "ignores" if connection.connack is None else "refuses"
        if (connection := self._log_in(MQTT_3, ANSWER_SECONDS)).is_accepted:
            log.warning("The broker %s MQTT 5, so 3.1.1 is used, in which refused events go uncounted", verb)
        return connection

    def _log_in(self, protocol: MQTTProtocolVersion, timeout: float) -> Connection:
        # MQTT 3.1.1 has no session expiry, so a clean login discards the stale commands.
        is_stale = self._last_connected and now().uptime - self._last_connected > SESSION_SECONDS
        if protocol == MQTT_3 and is_stale:
            cleaning = self._open(protocol, timeout, is_persistent=False)
            cleaning.close()
            if not cleaning.is_accepted:
                return cleaning
        return self._open(protocol, timeout, is_persistent=True)

    def _open(self, protocol: MQTTProtocolVersion, timeout: float, *, is_persistent: bool) -> Connection:
        # A new one each time: an old one would resend its messages with their old `age`.
        client_id, limit = self._identity.client_id, limits.PATCH_BYTES
        self._connection = connection = Connection(
            self._mqtt, client_id, protocol, is_persistent=is_persistent, payload_limit=limit
        )
        if self._stopping.is_set():  # `stop` may have seen the one before
            connection.abandon()
        try:
            connection.log_in(timeout, self._identity.will)
        finally:
            if not connection.is_accepted:
                connection.close()
        return connection

    def _serve(self, connection: Connection) -> None:
        log.info("Connected to the broker at %s", address(self._mqtt))
        began = time.monotonic()
        after_outage, self.problem, self.refusal = self.problem is not None, None, None
        if not connection.is_resumed:
            self._deliveries.clear()
        try:
            if connection.is_open:
                self._listener.connected(connection, after_outage=after_outage)
            timeout = 0.0
            while connection.is_open:
                acks, messages = connection.exchange(timeout)
                for message in messages:
                    self._dispatch(message)
                timeout = self._tick(acks)
                connection.ping_if_silent()
                self._watch_acknowledgements(connection)
        finally:
            self._last_connected = now().uptime
            connection.close()
            self._listener.disconnected(connection)
            if (lasted := time.monotonic() - began) > STEADY_SECONDS:
                self._backoff.reset()
            if lasted > 2 * LONGEST_ACK_TIMEOUT:
                self._ack_timeout = FIRST_ACK_TIMEOUT
        reason = f" ({connection.end_reason})" if connection.end_reason else ""
        raise Unavailable(f"lost the connection to the broker at {address(self._mqtt)}{reason}")

    def _watch_acknowledgements(self, connection: Connection) -> None:
        """Show an overdue acknowledgement as the problem. Raises Unavailable once it has timed out."""
        waited = connection.seconds_unanswered
        if waited <= OVERDUE_SECONDS:
            self.problem = None
            return
        overdue = f"the broker at {address(self._mqtt)} has not acknowledged a message"
        self.problem = f"{overdue} for over {OVERDUE_SECONDS:g} s"
        if waited > self._ack_timeout:
            self._ack_timeout = min(2 * self._ack_timeout, LONGEST_ACK_TIMEOUT)
            raise Unavailable(f"{overdue} for {waited:.0f} s")

    def _dispatch(self, received: MQTTMessage) -> None:
        message = Message(received.topic, bytes(received.payload), received.qos, bool(received.retain))
        if message.qos:  # the broker sends it again if our acknowledgement was lost
            delivery = received.mid, hash(message)
            if received.dup and delivery in self._deliveries:
                return
            self._deliveries.append(delivery)
        try:
            self._listener.received(message)
        except Exception:
            log.exception("The message on %r could not be handled", message.topic)

    def _tick(self, acks: list[Ack]) -> float:
        self._last_progress = time.monotonic()
        return self._listener.tick(acks)

    def _report(self, problem: str) -> None:
        if problem != self.problem and not self._stopping.is_set():
            log.warning("MQTT is down, and will be retried: %s", problem)
        self.problem = problem
