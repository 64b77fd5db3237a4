"""Setting up a paho client, and putting its failures into words."""

import os
import secrets
import socket
import ssl
import time
from pathlib import Path
from typing import Any, NoReturn

from paho.mqtt.client import Client, WebsocketConnectionError
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from edgesight import limits
from edgesight.config.faults import BadKey
from edgesight.config.schema import MqttConfig, TlsConfig
from edgesight.errors import InputError, Unavailable
from edgesight.tls import client_context

ANSWER_SECONDS = 5.0
HEADER_BYTES = 128 * limits.KIB  # room for the longest topic, and for properties


class _PatchedClient(Client):
    """Mends two things that paho has no public way to mend."""

    largest_packet: int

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
    answers: list[ReasonCode] = []
    try:
        client = make_client(mqtt, f"edgesight-check-{secrets.token_hex(3)}")
        client.on_connect = lambda _client, _data, _flags, answer, _properties: answers.append(answer)
        client.connect(mqtt.host, mqtt.port)
    except InputError as error:
        return str(error)
    except (OSError, UnicodeError) as error:
        return describe_error(mqtt, error)
    deadline = time.monotonic() + ANSWER_SECONDS
    while not answers and (left := deadline - time.monotonic()) > 0:
        if client.loop(left) != MQTTErrorCode.MQTT_ERR_SUCCESS:
            break
    client.disconnect()
    if not answers:
        return describe_silence(mqtt)
    return describe_refusal(mqtt, answers[0]) if answers[0].is_failure else None


def address(mqtt: MqttConfig) -> str:
    return f"[{mqtt.host}]:{mqtt.port}" if ":" in mqtt.host else f"{mqtt.host}:{mqtt.port}"


def describe_error(mqtt: MqttConfig, error: OSError | UnicodeError) -> str:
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
    about_login = answer.getName() in ("Bad user name or password", "Not authorized")
    hint = "; check mqtt.username and the password" if about_login else ""
    return f"the broker at {address(mqtt)} refused the connection ({answer}){hint}"


def describe_silence(mqtt: MqttConfig) -> str:
    need = "a client certificate that it trusts" if mqtt.tls else "[mqtt.tls]"
    need += ", another mqtt.transport, or another port"
    return f"the broker at {address(mqtt)} did not answer the login; it may need {need}"


def _send_without_delay(_client: Client, _data: object, connection: Any) -> None:
    # By its descriptor, since paho's WebSocket has no setsockopt.
    with socket.socket(fileno=os.dup(connection.fileno())) as duplicate:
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
