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
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from paho.mqtt.client import Client, MQTTMessage, WebsocketConnectionError
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from edgesight import limits
from edgesight.config.schema import MqttConfig, TlsConfig
from edgesight.errors import BadKey, InputError, Unavailable
from edgesight.mqtt.topics import Message
from edgesight.tls import client_context

ANSWER_SECONDS = 5.0
HEADER_BYTES = 128 * limits.KIB  # room for the longest topic, and for properties


MAX_UNACKNOWLEDGED = 20  # QoS 1 messages
MAX_UNSENT_MESSAGES = 500  # QoS 0 messages that the socket hasn't taken; paho itself would queue for ever
MAX_UNSENT_BYTES = 2 * limits.MIB
PACKET_OVERHEAD = 16

UNSPECIFIED_ERROR, PACKET_TOO_LARGE = 0x80, 0x95
PUBACK_ERRORS = (0x83, 0x87, 0x90, 0x91, 0x97, 0x99)  # the others that MQTT 5 allows there
TOO_LARGE = "Packet too large"

OnAck = Callable[[bool], None]  # told whether the broker accepted the message


class _PatchedClient(Client):
    """Three fixes that paho has no public API for. Every use of its internals is here."""

    largest_packet: int
    puback_code: int | None = None  # of the latest PUBACK, as the broker sent it

    def _packet_handle(self) -> MQTTErrorCode:
        """paho hangs up on a code that isn't meant for a PUBACK, as Mosquitto's for a large message isn't."""
        packet = self._in_packet["packet"]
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
) -> Client:
    """A client with its login and TLS set, not yet connected.

    A payload over the limit arrives cut short, but still over the limit, for the caller to refuse.
    """
    client = _PatchedClient(
        CallbackAPIVersion.VERSION2, client_id, protocol=protocol, transport=mqtt.transport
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
    """The broker's reply to a QoS 1 message. `refusal` is None if it was accepted."""

    topic: str
    refusal: str | None
    callback: OnAck


class Connection:
    """One connection. Any thread may send, straight to the socket. One thread calls `exchange` in a loop."""

    def __init__(self, client: Client, wake: Callable[[], None]) -> None:
        self.connack: ReasonCode | None = None
        self.one_at_a_time = False  # each message is acknowledged before the next goes
        self.blocked: Mapping[str, int] = {}  # on these topics, a message of this size or more isn't sent
        self._client = client
        self.wake = wake
        self._lock = threading.Condition()
        self._window = MAX_UNACKNOWLEDGED
        self._largest_packet = math.inf
        self._unacknowledged: dict[int, tuple[str, int, OnAck]] = {}
        self._unsent_messages = self._unsent_bytes = 0  # since paho's queue was last empty
        self._acks: list[Ack] = []
        self._received: list[Message] = []
        client.max_inflight_messages = 0  # or paho would let QoS 0 overtake QoS 1
        client.on_connect = self._on_connect
        client.on_message = self._on_message
        client.on_publish = self._on_publish

    def open(self, mqtt: MqttConfig, will: Message) -> None:
        """Blocks, and raises OSError. The broker's `connack` comes later."""
        self._client.will_set(*will)
        self._client.connect(mqtt.host, mqtt.port, mqtt.keepalive)

    def close(self) -> None:
        """With messages still under way it only drops the socket, so that the broker sends the will."""
        with self._lock:
            if self.is_idle:  # else `offline` may not have got through, and the will must say it
                self._client.disconnect()
            self._client.on_connect = self._client.on_message = self._client.on_publish = None
            if sock := self._client.socket():
                sock.close()
            self._lock.notify_all()

    @property
    def is_open(self) -> bool:
        sock = self._client.socket()
        return sock is not None and sock.fileno() >= 0

    @property
    def is_idle(self) -> bool:
        """All has been sent and acknowledged."""
        return not (self._unacknowledged or self._client.want_write())

    @property
    def protocol(self) -> str:
        """The version of MQTT."""
        return "5" if self._client.protocol == MQTTProtocolVersion.MQTTv5 else "3.1.1"

    @property
    def unacknowledged(self) -> list[tuple[str, int]]:
        """The topic and size of each message that awaits the broker's reply."""
        return [(topic, size) for topic, size, _ in self._unacknowledged.values()]

    def room(self, qos: int) -> int:
        """How many more messages it takes just now."""
        with self._lock:
            if self.one_at_a_time:
                return int(not self._unacknowledged)
            if qos:
                return self._window - len(self._unacknowledged)
            if not self._client.want_write():
                self._unsent_messages = self._unsent_bytes = 0
            return MAX_UNSENT_MESSAGES - self._unsent_messages if self._unsent_bytes < MAX_UNSENT_BYTES else 0

    def subscribe(self, topic_filters: list[str]) -> None:
        """With QoS 0."""
        with self._lock:
            self._client.subscribe([(topic_filter, 0) for topic_filter in topic_filters])

    def send(self, message: Message, on_ack: OnAck = lambda _: None, *, wait: bool = False) -> bool:
        """False if there is no room, or no connection. `wait` waits for room while there is a connection."""
        with self._lock:
            if wait:
                self._lock.wait_for(lambda: self.room(message.qos) or not self.is_open)
            if not (self.is_open and self.room(message.qos)):
                return False
            size = len(message.topic.encode()) + len(message.payload) + PACKET_OVERHEAD
            if size > self._largest_packet:  # the broker would hang up, at every try
                self._acks.append(Ack(message.topic, TOO_LARGE, on_ack))
            elif size >= self.blocked.get(message.topic, math.inf):
                self._acks.append(Ack(message.topic, f"it hangs up on these {size} bytes", on_ack))
            elif message.qos or self.one_at_a_time:
                self._unacknowledged[self._publish(message._replace(qos=1))] = message.topic, size, on_ack
            else:
                self._publish(message)
                self._unsent_messages += 1
                self._unsent_bytes += size
            if self._acks or self._client.want_write() or not self.is_open:
                self.wake()
            return True

    def exchange(self, wakeup: socket.socket, timeout: float) -> tuple[list[Ack], list[Message]]:
        """Wait for the broker, `wakeup` or the timeout, and then read and write what is ready."""
        with self._lock:
            sock = self._client.socket()
            waiting = select.poll()
            waiting.register(wakeup, select.POLLIN)
            if sock:
                waiting.register(sock, select.POLLIN | (select.POLLOUT * self._client.want_write()))
            # TLS, bare or under a WebSocket, can hold bytes that poll doesn't see.
            is_ready = not sock or (hasattr(sock, "pending") and sock.pending())
        waiting.poll(0 if is_ready else timeout * 1000)
        with suppress(BlockingIOError):
            wakeup.recv(4096)
        with self._lock:
            self._client.on_publish = self._on_publish
            self._client.loop_read()
            self._client.loop_write()
            self._client.loop_misc()
            self._lock.notify_all()
            acks, self._acks = self._acks, []
            received, self._received = self._received, []
            return acks, received

    def _publish(self, message: Message) -> int:
        self._client.on_publish = None  # paho would build its costly arguments for each QoS 0 message too
        return self._client.publish(*message).mid

    def _on_connect(self, _client: Client, _data: None, _flags: Any, answer: ReasonCode, terms: Any) -> None:
        self.connack = answer
        self._window = min(getattr(terms, "ReceiveMaximum", MAX_UNACKNOWLEDGED), MAX_UNACKNOWLEDGED)
        self._largest_packet = getattr(terms, "MaximumPacketSize", self._largest_packet)

    def _on_message(self, _client: Client, _data: None, message: MQTTMessage) -> None:
        self._received.append(Message(message.topic, bytes(message.payload), retain=bool(message.retain)))

    def _on_publish(self, _client: Client, _data: None, mid: int, answer: ReasonCode, _terms: Any) -> None:
        if mid in self._unacknowledged:
            topic, size, callback = self._unacknowledged.pop(mid)
            refusal = str(answer) if answer.is_failure else None
            if refusal and getattr(self._client, "puback_code", None) == PACKET_TOO_LARGE:
                # Remembered, since a larger message with QoS 0 would be dropped without a word.
                refusal, self._largest_packet = TOO_LARGE, min(self._largest_packet, size - 1)
            self._acks.append(Ack(topic, refusal, callback))
