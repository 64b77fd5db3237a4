"""One connection to the broker: its login, its keep-alive, its bounded queue, and its failures in words.

The device (`client.py`), both ends of remote inference and `check_broker` all connect through it.
"""

import math
import os
import secrets
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from enum import Enum, auto
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage, WebsocketConnectionError
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from edgesight import limits
from edgesight.config.schema import MqttConfig
from edgesight.errors import InputError, Unavailable
from edgesight.mqtt.paho_fixes import FixedClient
from edgesight.mqtt.tls import tls_context
from edgesight.mqtt.topics import Message
from edgesight.plumbing.backoff import Backoff

MQTT_5, MQTT_3 = MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311
ANSWER_SECONDS = 5.0
HEADER_BYTES = 128 * limits.KIB  # room for the longest topic, and for properties
MAX_UNACKNOWLEDGED = 20  # QoS 1 messages
MAX_UNACKNOWLEDGED_BYTES = limits.MIB
CONGESTED_SECONDS = 1.0  # while an acknowledgement takes longer, QoS 0 messages leave the link to QoS 1
MAX_UNSENT_MESSAGES = 500  # QoS 0 messages that the socket hasn't taken; paho itself would queue for ever
MAX_UNSENT_BYTES = 2 * limits.MIB
PACKET_OVERHEAD = 16
PINGS_PER_KEEPALIVE = 10  # while the broker is silent, so that a frozen one is noticed with nothing to send

PACKET_TOO_LARGE, TOO_LARGE = 0x95, "Packet too large"
# Not authorized, topic name invalid, packet too large, payload format invalid. Any other refusal may pass.
FINAL_REFUSALS = (0x87, 0x90, PACKET_TOO_LARGE, 0x99)
TEMPORARY_REFUSALS = ("Server unavailable", "Server busy", "Quota exceeded", "Connection rate exceeded")
ROUTINE_DISCONNECTS = ("Normal disconnection", "Server shutting down", "Session taken over")
SESSION_SECONDS = 3600  # the broker keeps commands for an absent device this long; then they are stale


class Outcome(Enum):
    """What became of a QoS 1 message."""

    ACCEPTED = auto()
    REFUSED = auto()  # for good
    RETRY = auto()


OnAck = Callable[[Outcome], None]


class Ack(NamedTuple):
    """The broker's reply to a QoS 1 message."""

    topic: str
    outcome: Outcome
    reason: str
    callback: OnAck


class BrokerRefused(Unavailable):
    """The broker and this device don't accept each other, and won't until one of them is changed."""


def address(mqtt: MqttConfig) -> str:
    """The broker's host and port, for messages."""
    return f"[{mqtt.host}]:{mqtt.port}" if ":" in mqtt.host else f"{mqtt.host}:{mqtt.port}"


def check_broker(mqtt: MqttConfig) -> str | None:
    """Log in once. Returns the problem, if there is one."""
    try:
        with closing(Connection(mqtt, f"edgesight-check-{secrets.token_hex(3)}", MQTT_3)) as connection:
            return None if connection.log_in(ANSWER_SECONDS) else str(connection.login_error())
    except (InputError, Unavailable) as error:
        return str(error)


class Connection:
    """One connection, never reopened. Raises InputError if a TLS file can't be used.

    Its owner's thread logs in, calls `exchange` in a loop, and closes it. Any thread may send, straight to
    the socket. An incoming payload over `payload_limit` arrives cut short, but still over the limit, for the
    owner to refuse.
    """

    def __init__(
        self,
        mqtt: MqttConfig,
        client_id: str,
        protocol: MQTTProtocolVersion,
        *,
        is_persistent: bool = False,
        payload_limit: int = limits.REQUEST_BYTES,
        unsent_limit: int = MAX_UNSENT_BYTES,
    ) -> None:
        self.connack: ReasonCode | None = None
        self.is_resumed = False  # the broker still had this client's session
        self.has_suback = False
        self.end_reason: str | None = None  # of the broker's DISCONNECT, unless that was routine
        self.refused_subscriptions: dict[str, str] = {}  # each filter's reason
        self._mqtt, self._is_persistent, self._unsent_limit = mqtt, is_persistent, unsent_limit
        self._lock = threading.Condition()
        self._window = MAX_UNACKNOWLEDGED
        self._largest_packet = math.inf
        self._unacknowledged: dict[int, tuple[str, int, OnAck]] = {}
        self._waiting_since = 0.0  # when the oldest of those became the oldest
        self._heard_at = 0.0
        self._pinged_at: float | None = None  # until the broker is next heard
        self._pause, self._paused_until = Backoff(0.1, 5.0), 0.0  # after a refusal that may pass
        self._unsent_messages = self._unsent_bytes = 0  # since paho's queue was last empty
        self._is_abandoned = False
        self._filters: list[str] = []
        self._acks: list[Ack] = []
        self._received: list[MQTTMessage] = []

        clean_session = None if protocol == MQTT_5 else not is_persistent
        self._client = client = FixedClient(
            CallbackAPIVersion.VERSION2, client_id, clean_session, protocol=protocol, transport=mqtt.transport
        )
        client.ws_set_options(mqtt.websocket_path)
        if mqtt.username is not None:
            client.username_pw_set(mqtt.username, mqtt.password.reveal() if mqtt.password else None)
        if mqtt.tls:
            client.tls_set_context(tls_context(mqtt.tls))
        client.largest_packet = payload_limit + HEADER_BYTES
        client.connect_timeout = ANSWER_SECONDS
        client.max_inflight_messages = 0  # or paho would let QoS 0 overtake QoS 1
        client.on_socket_open = _send_without_delay
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_subscribe = self._on_subscribe
        client.on_message = lambda _client, _data, message: self._received.append(message)
        self._wakeup, self._wakeup_writer = socket.socketpair()
        self._wakeup.setblocking(False)
        self._wakeup_writer.setblocking(False)

    def log_in(self, timeout: float, will: Message | None = None) -> bool:
        """Return whether the login is accepted in time. Raises Unavailable if the broker is out of reach."""
        mqtt = self._mqtt
        if will:
            self._client.will_set(*will)
        try:
            if self._is_persistent and self.protocol == "5":
                terms = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
                terms.SessionExpiryInterval = SESSION_SECONDS
                self._client.connect(
                    mqtt.host, mqtt.port, mqtt.keepalive, clean_start=False, properties=terms
                )
            else:
                self._client.connect(mqtt.host, mqtt.port, mqtt.keepalive)
        except (OSError, UnicodeError) as error:
            raise _connection_error(mqtt, error) from None
        self.wait_for(lambda: self.connack is not None, timeout)
        return self.is_accepted

    def login_error(self) -> Unavailable:
        """Why the login was not accepted, and what to check."""
        broker = f"the broker at {address(self._mqtt)}"
        if self.connack is None:
            needed = "a client certificate that it trusts" if self._mqtt.tls else "[mqtt.tls]"
            needed += ", another mqtt.transport, or another port"
            return Unavailable(f"{broker} did not answer the login; it may need {needed}")
        is_about_login = self.connack.getName() in ("Bad user name or password", "Not authorized")
        hint = "; check mqtt.username and the password" if is_about_login else ""
        kind = Unavailable if self.connack.getName() in TEMPORARY_REFUSALS else BrokerRefused
        return kind(f"{broker} refused the connection ({self.connack}){hint}")

    def close(self) -> None:
        """Disconnect. With messages still under way, only drop the socket, so that the will is sent."""
        with self._lock:
            if self.is_idle:  # else `offline` may not have got through, and the will must say it
                self._client.disconnect()
            self._client.on_connect = self._client.on_message = self._client.on_publish = None
            self._client.on_disconnect = self._client.on_subscribe = None
            if sock := self._client.socket():
                sock.close()
            self._wakeup.close()
            self._wakeup_writer.close()
            self._lock.notify_all()

    def abandon(self) -> None:
        """Stop sending, and have the owner's thread find the connection ended."""
        with self._lock:
            self._is_abandoned = True
            self._wake()

    def abandon_unsent(self) -> None:
        """End the connection if the socket hasn't taken all that was sent, so that the rest never leaves."""
        with self._lock:
            if self._client.want_write():
                self.abandon()

    @property
    def is_accepted(self) -> bool:
        """Whether the broker accepted the login."""
        return self.connack is not None and not self.connack.is_failure

    @property
    def is_open(self) -> bool:
        """Whether it has a socket, and has not been abandoned."""
        sock = self._client.socket()
        return not self._is_abandoned and sock is not None and sock.fileno() >= 0

    @property
    def is_idle(self) -> bool:
        """Whether all has been sent and acknowledged."""
        return not (self._unacknowledged or self._client.want_write())

    @property
    def protocol(self) -> str:
        """The version of MQTT."""
        return "5" if self._client.protocol == MQTT_5 else "3.1.1"

    @property
    def seconds_unanswered(self) -> float:
        """How long the broker has owed its next reply, to the oldest message or else to a ping."""
        since = self._waiting_since if self._unacknowledged else self._pinged_at
        return 0.0 if since is None else time.monotonic() - since

    def _has_room(self, qos: int) -> bool:
        with self._lock:
            if time.monotonic() < self._paused_until:
                return False
            if qos:
                size = sum(size for _, size, _ in self._unacknowledged.values())
                return len(self._unacknowledged) < self._window and size < MAX_UNACKNOWLEDGED_BYTES
            if not self._client.want_write():
                self._unsent_messages = self._unsent_bytes = 0
            is_full = self._unsent_messages >= MAX_UNSENT_MESSAGES or self._unsent_bytes >= self._unsent_limit
            return not is_full and self.seconds_unanswered < CONGESTED_SECONDS

    def subscribe(self, qos_by_filter: Mapping[str, int]) -> None:
        """Subscribe, once for each connection. Filters that fail appear in `refused_subscriptions`."""
        with self._lock:
            self._filters = list(qos_by_filter)
            self._client.subscribe(list(qos_by_filter.items()))

    def send(
        self,
        message: Message,
        on_ack: OnAck = lambda _: None,
        *,
        wait: bool = False,
        properties: Properties | None = None,
    ) -> bool:
        """Publish, or return False if there is no room or no connection. `wait` waits for room."""
        with self._lock:
            if wait:
                self._lock.wait_for(lambda: self._has_room(message.qos) or not self.is_open)
            if not (self.is_open and self._has_room(message.qos)):
                return False
            size = len(message.topic.encode()) + len(message.payload) + PACKET_OVERHEAD
            if size > self._largest_packet:  # the broker would hang up, at every try
                self._acks.append(Ack(message.topic, Outcome.REFUSED, TOO_LARGE, on_ack))
            elif message.qos:
                if not self._unacknowledged:
                    self._waiting_since = self._pinged_at or time.monotonic()
                self._unacknowledged[self._publish(message, properties)] = message.topic, size, on_ack
            else:
                self._publish(message, properties)
                self._unsent_messages += 1
                self._unsent_bytes += size
            if self._acks or self._client.want_write() or not self.is_open:
                self._wake()
            return True

    def exchange(self, timeout: float) -> tuple[list[Ack], list[MQTTMessage]]:
        """Read and write what is ready within the timeout. Returns what has come since the last call."""
        self._read_and_write(0.0 if self._received else timeout)
        with self._lock:
            acks, self._acks = self._acks, []
            received, self._received = self._received, []
            return acks, received

    def wait_for(self, is_done: Callable[[], bool], timeout: float) -> bool:
        """Read and write until `is_done`, the timeout or the connection's end. Returns `is_done()`."""
        deadline = time.monotonic() + timeout
        while not is_done() and self.is_open and (left := deadline - time.monotonic()) > 0:
            self._read_and_write(left)
        return is_done()

    def ping_if_silent(self) -> None:
        """Ping well before the keep-alive would, so that `seconds_unanswered` shows a frozen broker."""
        with self._lock:
            is_silent = time.monotonic() - self._heard_at >= self._mqtt.keepalive / PINGS_PER_KEEPALIVE
            if is_silent and self.is_open and not self.seconds_unanswered:
                self._pinged_at = time.monotonic()
                self._client.ping()

    def _read_and_write(self, timeout: float) -> None:
        with self._lock:
            if not (self.is_open and (sock := self._client.socket())):
                return  # `close` comes next, and wakes those who wait to send
            descriptor, waiting = sock.fileno(), select.poll()
            waiting.register(self._wakeup, select.POLLIN)
            waiting.register(descriptor, select.POLLIN | (select.POLLOUT if self._client.want_write() else 0))
            # TLS, bare or under a WebSocket, can hold bytes that poll doesn't see.
            is_buffered = hasattr(sock, "pending") and sock.pending()
            if self._paused_until:
                if (pause := self._paused_until - time.monotonic()) <= 0:
                    self._paused_until = 0.0
                timeout = min(timeout, max(pause, 0.0))
        ready = dict(waiting.poll(0 if is_buffered else timeout * 1000))
        with suppress(BlockingIOError):
            self._wakeup.recv(4096)
        with self._lock:
            if is_buffered or ready.get(descriptor, 0) & select.POLLIN:
                self._heard_at, self._pinged_at = time.monotonic(), None
            if self.is_open:
                self._client.on_publish = self._on_publish
                self._client.loop_read()
                self._client.loop_write()
                self._client.loop_misc()
            self._lock.notify_all()

    def _wake(self) -> None:
        with suppress(OSError):  # it is closed, or full of earlier wake-ups
            self._wakeup_writer.send(b"!")

    def _publish(self, message: Message, properties: Properties | None) -> int:
        self._client.on_publish = None  # paho would build its costly arguments for each QoS 0 message too
        return self._client.publish(*message, properties).mid

    def _on_connect(self, _client: Client, _data: None, flags: Any, answer: ReasonCode, terms: Any) -> None:
        self.connack, self.is_resumed = answer, flags.session_present
        self._window = min(getattr(terms, "ReceiveMaximum", MAX_UNACKNOWLEDGED), MAX_UNACKNOWLEDGED)
        self._largest_packet = getattr(terms, "MaximumPacketSize", self._largest_packet)

    def _on_disconnect(self, _client: Client, _data: None, flags: Any, why: ReasonCode, _terms: Any) -> None:
        if flags.is_disconnect_packet_from_server and why.is_failure and str(why) not in ROUTINE_DISCONNECTS:
            self.end_reason = str(why)

    def _on_subscribe(self, _client: Client, _data: None, _mid: int, answers: Any, _terms: Any) -> None:
        self.has_suback = True
        pairs = zip(self._filters, answers, strict=False)
        self.refused_subscriptions = {each: str(answer) for each, answer in pairs if answer.is_failure}

    def _on_publish(self, _client: Client, _data: None, mid: int, answer: ReasonCode, _terms: Any) -> None:
        if mid not in self._unacknowledged:
            return
        now = time.monotonic()
        if mid == next(iter(self._unacknowledged)):
            self._waiting_since = now
        topic, size, callback = self._unacknowledged.pop(mid)
        code, reason = self._client.puback_code, str(answer)
        if not answer.is_failure:
            outcome = Outcome.ACCEPTED
            self._pause.reset()
        elif code in FINAL_REFUSALS:
            outcome = Outcome.REFUSED
            if code == PACKET_TOO_LARGE:
                # Remembered, since a larger message with QoS 0 would be dropped without a word.
                reason, self._largest_packet = TOO_LARGE, min(self._largest_packet, size - 1)
        else:
            outcome = Outcome.RETRY
            if now >= self._paused_until:
                self._paused_until = now + self._pause.next_delay()
        self._acks.append(Ack(topic, outcome, reason, callback))


def _connection_error(mqtt: MqttConfig, error: OSError | UnicodeError) -> Unavailable:
    if isinstance(error, ssl.SSLCertVerificationError):
        return BrokerRefused(
            f"the certificate of the broker at {address(mqtt)} was not accepted ({error.verify_message}); "
            "check mqtt.host, mqtt.tls.ca_file and this board's clock"
        )
    if isinstance(error, WebsocketConnectionError):
        keys = "mqtt.port, mqtt.websocket_path and [mqtt.tls]"
        return Unavailable(f"{address(mqtt)} did not accept a WebSocket; check {keys}")
    cause = getattr(error, "strerror", None) or error
    return Unavailable(f"can't reach the broker at {address(mqtt)}: {cause}")


def _send_without_delay(_client: Client, _data: object, sock: Any) -> None:
    # By its descriptor, since paho's WebSocket has no setsockopt.
    with socket.socket(fileno=os.dup(sock.fileno())) as duplicate:
        duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
