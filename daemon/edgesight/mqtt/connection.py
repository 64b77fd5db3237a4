"""One connection to the broker: its login, its TLS, its bounded queue, and its failures in words."""

import math
import os
import secrets
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from paho.mqtt.client import Client, MQTTMessage, WebsocketConnectionError
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from edgesight import limits
from edgesight.config.schema import MqttConfig, TlsConfig
from edgesight.errors import BadKey, InputError, Unavailable
from edgesight.mqtt.topics import Message
from edgesight.plumbing.backoff import Backoff
from edgesight.plumbing.tls import client_context

ANSWER_SECONDS = 5.0
HEADER_BYTES = 128 * limits.KIB  # room for the longest topic, and for properties


MAX_UNACKNOWLEDGED = 20  # QoS 1 messages
MAX_UNACKNOWLEDGED_BYTES = limits.MIB
CONGESTED_SECONDS = 1.0  # while an acknowledgement takes longer, QoS 0 messages leave the link to QoS 1
MAX_UNSENT_MESSAGES = 500  # QoS 0 messages that the socket hasn't taken; paho itself would queue for ever
MAX_UNSENT_BYTES = 2 * limits.MIB
PACKET_OVERHEAD = 16
PINGS_PER_KEEPALIVE = 10  # while the broker is silent, so that a frozen one is noticed with nothing to send

UNSPECIFIED_ERROR, PACKET_TOO_LARGE = 0x80, 0x95
PUBACK_ERRORS = (0x83, 0x87, 0x90, 0x91, 0x97, 0x99)  # the others that MQTT 5 allows there
TOO_LARGE = "Packet too large"

# Not authorized, topic name invalid, packet too large, payload format invalid. Any other refusal may pass.
FINAL_REFUSALS = (0x87, 0x90, PACKET_TOO_LARGE, 0x99)
ROUTINE_DISCONNECTS = ("Normal disconnection", "Server shutting down", "Session taken over")
SESSION_SECONDS = 3600  # the broker keeps commands for an absent device this long; then they are stale


class Outcome(Enum):
    """What became of a QoS 1 message."""

    ACCEPTED = auto()
    REFUSED = auto()  # for good
    RETRY = auto()


OnAck = Callable[[Outcome], None]


class _PatchedClient(Client):
    """Three fixes and a ping, which paho has no public API for. Every use of its internals is here."""

    largest_packet: int
    puback_code: int | None = None  # of the latest PUBACK, as the broker sent it
    heard_at = 0.0  # when the latest packet came
    pinged_at: float | None = None  # until the next packet comes

    def ping(self) -> None:
        """Ask for a sign of life. paho only does so after a whole keep-alive interval."""
        self.pinged_at = time.monotonic()
        self._send_pingreq()

    def _packet_handle(self) -> MQTTErrorCode:
        """paho hangs up on a code that isn't meant for a PUBACK, as Mosquitto's for a large message isn't."""
        packet, self.heard_at, self.pinged_at = self._in_packet["packet"], time.monotonic(), None
        if self._in_packet["command"] == PacketTypes.PUBACK << 4:
            self.puback_code = packet[2] if len(packet) > 2 else None
            if (self.puback_code or 0) > UNSPECIFIED_ERROR and self.puback_code not in PUBACK_ERRORS:
                packet[2] = UNSPECIFIED_ERROR
        return super()._packet_handle()

    def _sock_recv(self, bufsize: int) -> bytes:
        """paho would hold a whole incoming message, of up to 256 MB."""
        del self._in_packet["packet"][self.largest_packet :]
        return super()._sock_recv(min(bufsize, self.largest_packet))

    def _sock_send(self, buf: bytes | bytearray) -> int:
        """A half-sent WebSocket frame counts as 0 bytes, on which paho would lose its place in the queue."""
        if not (sent := super()._sock_send(buf)):
            raise BlockingIOError
        return sent


class BrokerRefused(Unavailable):
    """The broker and this device don't accept each other, and won't until one of them is changed."""


def make_client(
    mqtt: MqttConfig,
    client_id: str,
    protocol: MQTTProtocolVersion = MQTTProtocolVersion.MQTTv311,
    *,
    payload_limit: int = limits.REQUEST_BYTES,
    resume: bool = False,
) -> _PatchedClient:
    """A client with its login and TLS set, not yet connected.

    A payload over the limit arrives cut short, but still over the limit, for the caller to refuse.
    `resume` asks an MQTT 3.1.1 broker for a persistent session.
    """
    client = _PatchedClient(
        CallbackAPIVersion.VERSION2,
        client_id,
        clean_session=None if protocol == MQTTProtocolVersion.MQTTv5 else not resume,
        protocol=protocol,
        transport=mqtt.transport,
    )
    client.ws_set_options(mqtt.websocket_path)
    client.largest_packet = payload_limit + HEADER_BYTES
    client.connect_timeout = ANSWER_SECONDS
    client.on_socket_open = _send_without_delay
    if mqtt.username is not None:
        client.username_pw_set(mqtt.username, mqtt.password.reveal() if mqtt.password else None)
    if mqtt.tls:
        client.tls_set_context(_tls_context(mqtt.tls))
    return client


def check_tls(mqtt: MqttConfig) -> None:
    """Raises InputError if a TLS file can't be used. Touches no network."""
    if mqtt.tls:
        _tls_context(mqtt.tls)


def check_broker(mqtt: MqttConfig) -> str | None:
    """Log in once. Returns the problem, if there is one."""
    acks: list[ReasonCode] = []
    try:
        client = make_client(mqtt, f"edgesight-check-{secrets.token_hex(3)}")
        client.on_connect = lambda _client, _data, _flags, answer, _properties: acks.append(answer)
        client.connect(mqtt.host, mqtt.port)
    except InputError as error:
        return str(error)
    except (OSError, UnicodeError) as error:
        return describe_error(mqtt, error)
    deadline = time.monotonic() + ANSWER_SECONDS
    while not acks and (left := deadline - time.monotonic()) > 0:
        if client.loop(left) != MQTTErrorCode.MQTT_ERR_SUCCESS:
            break
    client.disconnect()
    if not acks:
        return describe_silence(mqtt)
    return describe_refusal(mqtt, acks[0]) if acks[0].is_failure else None


def address(mqtt: MqttConfig) -> str:
    """The broker's host and port, for messages."""
    return f"[{mqtt.host}]:{mqtt.port}" if ":" in mqtt.host else f"{mqtt.host}:{mqtt.port}"


def describe_error(mqtt: MqttConfig, error: OSError | UnicodeError) -> str:
    """The message for a connection that couldn't be made."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"the certificate of the broker at {address(mqtt)} was not accepted ({error.verify_message}); "
            "check mqtt.host, mqtt.tls.ca_file and this board's clock"
        )
    if isinstance(error, WebsocketConnectionError):
        keys = "mqtt.port, mqtt.websocket_path and [mqtt.tls]"
        return f"{address(mqtt)} did not accept a WebSocket; check {keys}"
    return f"can't reach the broker at {address(mqtt)}: {getattr(error, 'strerror', None) or error}"


def describe_refusal(mqtt: MqttConfig, answer: ReasonCode) -> str:
    """The message for a refused login."""
    about_login = answer.getName() in ("Bad user name or password", "Not authorized")
    hint = "; check mqtt.username and the password" if about_login else ""
    return f"the broker at {address(mqtt)} refused the connection ({answer}){hint}"


def describe_silence(mqtt: MqttConfig) -> str:
    """The message for a login that got no reply."""
    needed = "a client certificate that it trusts" if mqtt.tls else "[mqtt.tls]"
    needed += ", another mqtt.transport, or another port"
    return f"the broker at {address(mqtt)} did not answer the login; it may need {needed}"


def _send_without_delay(_client: Client, _data: object, sock: Any) -> None:
    # By its descriptor, since paho's WebSocket has no setsockopt.
    with socket.socket(fileno=os.dup(sock.fileno())) as duplicate:
        duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _tls_context(tls: TlsConfig) -> ssl.SSLContext:
    for key, path in vars(tls).items():
        if path:
            _check_readable(key, path)
    try:
        context = client_context(tls.ca_file)
    except InputError as error:
        raise BadKey("mqtt.tls.ca_file", str(error)) from None
    if tls.cert_file:
        key_file = tls.key_file or tls.cert_file
        try:
            context.load_cert_chain(tls.cert_file, key_file, password=lambda: _refuse_passphrase(key_file))
        except ssl.SSLError:
            cause = f"{tls.cert_file} and {key_file} are not a certificate and its key in PEM form"
            raise BadKey("mqtt.tls.cert_file", cause) from None
    return context


def _check_readable(key: str, path: Path) -> None:
    # OpenSSL's own errors don't say which file they are about.
    try:
        path.open("rb").close()
    except OSError as error:
        raise BadKey(f"mqtt.tls.{key}", f"{path}: {error.strerror}") from None


def _refuse_passphrase(key_file: Path) -> NoReturn:
    raise BadKey("mqtt.tls.key_file", f"{key_file}: the key has a passphrase; save it without one")


class Ack(NamedTuple):
    """The broker's reply to a QoS 1 message."""

    topic: str
    outcome: Outcome
    reason: str
    callback: OnAck


class Received(NamedTuple):
    """A message from the broker, with what tells a redelivery from a new one."""

    message: Message
    packet_id: int
    is_duplicate: bool


class Connection:
    """One connection. Any thread may send, straight to the socket. One thread calls `exchange` in a loop."""

    def __init__(self, client: _PatchedClient, wake: Callable[[], None]) -> None:
        self.connack: ReasonCode | None = None
        self.is_resumed = False  # the broker still had this client's session
        self.end_reason: str | None = None  # of the broker's DISCONNECT, unless that was routine
        self.refused_subscriptions: dict[str, str] = {}  # each filter's reason
        self._client = client
        self.wake = wake
        self._lock = threading.Condition()
        self._window = MAX_UNACKNOWLEDGED
        self._largest_packet = math.inf
        self._unacknowledged: dict[int, tuple[str, int, OnAck]] = {}
        self._waiting_since = 0.0  # when the oldest of those became the oldest
        self._pause, self._paused_until = Backoff(0.1, 5.0), 0.0  # after a refusal that may pass
        self._unsent_messages = self._unsent_bytes = 0  # since paho's queue was last empty
        self._is_abandoned = False
        self._filters: list[str] = []
        self._acks: list[Ack] = []
        self._received: list[Received] = []
        client.max_inflight_messages = 0  # or paho would let QoS 0 overtake QoS 1
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        client.on_publish = self._on_publish

    def open(self, mqtt: MqttConfig, will: Message) -> None:
        """Blocks, and raises OSError. The broker's `connack` comes later."""
        self._client.will_set(*will)
        if self.protocol == "5":
            terms = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            terms.SessionExpiryInterval = SESSION_SECONDS
            self._client.connect(mqtt.host, mqtt.port, mqtt.keepalive, clean_start=False, properties=terms)
        else:
            self._client.connect(mqtt.host, mqtt.port, mqtt.keepalive)

    def close(self) -> None:
        """With messages still under way it only drops the socket, so that the broker sends the will."""
        with self._lock:
            if self.is_idle:  # else `offline` may not have got through, and the will must say it
                self._client.disconnect()
            self._client.on_connect = self._client.on_message = self._client.on_publish = None
            self._client.on_disconnect = self._client.on_subscribe = None
            if sock := self._client.socket():
                sock.close()
            self._lock.notify_all()

    def abandon_unsent(self) -> None:
        """End the connection if the socket hasn't taken all that was sent, so that the rest never leaves."""
        with self._lock:
            if self._client.want_write():
                self._is_abandoned = True
                self.wake()

    @property
    def is_open(self) -> bool:
        sock = self._client.socket()
        return not self._is_abandoned and sock is not None and sock.fileno() >= 0

    @property
    def is_idle(self) -> bool:
        """All has been sent and acknowledged."""
        return not (self._unacknowledged or self._client.want_write())

    @property
    def protocol(self) -> str:
        """The version of MQTT."""
        return "5" if self._client.protocol == MQTTProtocolVersion.MQTTv5 else "3.1.1"

    @property
    def seconds_unanswered(self) -> float:
        """How long a ping has awaited a reply, or the oldest message since those before it had theirs."""
        since = self._waiting_since if self._unacknowledged else self._client.pinged_at
        return 0.0 if since is None else time.monotonic() - since

    def room(self, qos: int) -> bool:
        """Whether it takes another message just now."""
        with self._lock:
            if time.monotonic() < self._paused_until:
                return False
            if qos:
                size = sum(size for _, size, _ in self._unacknowledged.values())
                return len(self._unacknowledged) < self._window and size < MAX_UNACKNOWLEDGED_BYTES
            if not self._client.want_write():
                self._unsent_messages = self._unsent_bytes = 0
            is_full = self._unsent_messages >= MAX_UNSENT_MESSAGES or self._unsent_bytes >= MAX_UNSENT_BYTES
            return not is_full and self.seconds_unanswered < CONGESTED_SECONDS

    def subscribe(self, qos_by_filter: Mapping[str, int]) -> None:
        """Call it once. Those that fail appear in `refused_subscriptions`."""
        with self._lock:
            self._filters = list(qos_by_filter)
            self._client.subscribe(list(qos_by_filter.items()))

    def send(self, message: Message, on_ack: OnAck = lambda _: None, *, wait: bool = False) -> bool:
        """False if there is no room, or no connection. `wait` waits for room while there is a connection."""
        with self._lock:
            if wait:
                self._lock.wait_for(lambda: self.room(message.qos) or not self.is_open)
            if not (self.is_open and self.room(message.qos)):
                return False
            size = len(message.topic.encode()) + len(message.payload) + PACKET_OVERHEAD
            if size > self._largest_packet:  # the broker would hang up, at every try
                self._acks.append(Ack(message.topic, Outcome.REFUSED, TOO_LARGE, on_ack))
            elif message.qos:
                if not self._unacknowledged:
                    self._waiting_since = self._client.pinged_at or time.monotonic()
                self._unacknowledged[self._publish(message)] = message.topic, size, on_ack
            else:
                self._publish(message)
                self._unsent_messages += 1
                self._unsent_bytes += size
            if self._acks or self._client.want_write() or not self.is_open:
                self.wake()
            return True

    def exchange(self, wakeup: socket.socket, timeout: float) -> tuple[list[Ack], list[Received]]:
        """Wait for the broker, `wakeup` or the timeout, and then read and write what is ready."""
        with self._lock:
            sock = self._client.socket()
            waiting = select.poll()
            waiting.register(wakeup, select.POLLIN)
            if sock:
                waiting.register(sock, select.POLLIN | (select.POLLOUT * self._client.want_write()))
            # TLS, bare or under a WebSocket, can hold bytes that poll doesn't see.
            is_ready = not sock or (hasattr(sock, "pending") and sock.pending())
            if self._paused_until:
                if (pause := self._paused_until - time.monotonic()) <= 0:
                    self._paused_until = 0.0
                timeout = min(timeout, max(pause, 0.0))
        waiting.poll(0 if is_ready else timeout * 1000)
        with suppress(BlockingIOError):
            wakeup.recv(4096)
        with self._lock:
            if self.is_open:
                self._client.on_publish = self._on_publish
                self._client.loop_read()
                self._client.loop_write()
                self._client.loop_misc()
                self._ping_if_silent()
            self._lock.notify_all()
            acks, self._acks = self._acks, []
            received, self._received = self._received, []
            return acks, received

    def _ping_if_silent(self) -> None:
        client = self._client
        is_silent = time.monotonic() - client.heard_at >= client.keepalive / PINGS_PER_KEEPALIVE
        if is_silent and self.connack is not None and self.is_open and not self.seconds_unanswered:
            client.ping()

    def _publish(self, message: Message) -> int:
        self._client.on_publish = None  # paho would build its costly arguments for each QoS 0 message too
        return self._client.publish(*message).mid

    def _on_connect(self, _client: Client, _data: None, flags: Any, answer: ReasonCode, terms: Any) -> None:
        self.connack, self.is_resumed = answer, flags.session_present
        self._window = min(getattr(terms, "ReceiveMaximum", MAX_UNACKNOWLEDGED), MAX_UNACKNOWLEDGED)
        self._largest_packet = getattr(terms, "MaximumPacketSize", self._largest_packet)

    def _on_disconnect(self, _client: Client, _data: None, flags: Any, why: ReasonCode, _terms: Any) -> None:
        if flags.is_disconnect_packet_from_server and why.is_failure and str(why) not in ROUTINE_DISCONNECTS:
            self.end_reason = str(why)

    def _on_subscribe(self, _client: Client, _data: None, _mid: int, answers: Any, _terms: Any) -> None:
        pairs = zip(self._filters, answers, strict=False)
        self.refused_subscriptions = {each: str(answer) for each, answer in pairs if answer.is_failure}

    def _on_message(self, _client: Client, _data: None, got: MQTTMessage) -> None:
        message = Message(got.topic, bytes(got.payload), got.qos, bool(got.retain))
        self._received.append(Received(message, got.mid, bool(got.dup)))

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
