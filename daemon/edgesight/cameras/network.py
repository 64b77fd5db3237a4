"""How a network camera is reached: its URL, its login and its TLS certificate."""

import functools
import hashlib
import logging
import re
import socket
import ssl
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote, urlsplit

from edgesight.config.schema import CameraConfig
from edgesight.errors import InputError, Unavailable
from edgesight.redaction import Secret
from edgesight.tls import client_context

log = logging.getLogger(__name__)


_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "srt", "tcp", "udp")
# What follows a bare name, or a dotted name or IPv6 address with a port, is a path even if it holds an @.
_HOST_THEN_PATH = re.compile(r"(?:[\w.-]+|(?:[\w-]+\.[\w.-]+|localhost|\[[\w:]+\])(?::\d+)?)/")
# A login ends at the last @, unless an earlier one is followed by what can only be a host and a path.
_LOGIN_THEN_HOST = re.compile(r"(.*?)@((?:\d+(?:\.\d+){3}(?::\d+)?|[\w-]+\.[\w.-]+:\d{2,5})/.*)")
_URL_PUNCTUATION = "%/:?&=@[]+,;$!*'()~"


TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes for a wrong host name and a wrong IP address


class LoginRefused(Unavailable):
    """The camera answered 401 or 403."""

    def __init__(self, status: int) -> None:
        super().__init__(f"the camera refused the login ({status}); check `username` and `password`")


@dataclass(frozen=True)
class Address:
    """Where a network camera is, and how to log in to it."""

    scheme: str
    host: str  # with its port
    path: str = field(repr=False)  # with its query, which can hold a token
    username: str
    passwords: tuple[Secret, ...]  # to try in turn: nothing tells whether "%41" is meant as written or as "A"

    @property
    def url(self) -> str:
        """Without the login."""
        return f"{self.scheme}://{self.host}{self.path}"

    @property
    def password(self) -> Secret:
        """The reading to try now."""
        return self.passwords[0]

    @property
    def has_login(self) -> bool:
        return bool(self.username or self.password.reveal())

    @property
    def url_with_login(self) -> str:
        """It holds the password, so it must never be logged."""
        if not self.has_login:
            return self.url
        login = f"{quote(self.username, safe='')}:{quote(self.password.reveal(), safe='')}"
        return f"{self.scheme}://{login}@{self.host}{self.path}"

    def after_refusals(self, count: int) -> Self:
        """With each refusal, the next reading of the password comes first."""
        first = count % len(self.passwords)
        return replace(self, passwords=self.passwords[first:] + self.passwords[:first])


def parse_address(config: CameraConfig) -> Address:
    """The camera's URL, and its login from the URL or from its keys. Raises InputError."""
    scheme, _, rest = config.source.partition("://")
    login, place = _split_login(rest)
    username, _, in_url = login.partition(":")
    readings = [Secret(unquote(in_url)), Secret(in_url)]
    if config.password is not None:
        readings = [config.password, Secret(unquote(config.password.reveal()))]
    if scheme.lower() not in _SCHEMES:
        raise InputError(f"{scheme}:// is not a kind of source; use one of {', '.join(_SCHEMES)}, or a path")
    host = re.split(r"[/?#]", place)[0]
    _check_host(host)
    path = quote(place.removeprefix(host).partition("#")[0], safe=_URL_PUNCTUATION)
    passwords = tuple(dict.fromkeys(readings))
    return Address(scheme.lower(), host, path, config.username or unquote(username), passwords)


def _split_login(rest: str) -> tuple[str, str]:
    if _HOST_THEN_PATH.match(rest):
        return "", rest
    if match := _LOGIN_THEN_HOST.fullmatch(rest):
        return match[1], match[2]
    login, _, place = rest.rpartition("@")
    return login, place


def _check_host(host: str) -> None:
    try:
        parts = urlsplit(f"//{host}")
        valid = bool(parts.hostname) and parts.port != 0 and " " not in host
    except ValueError:
        valid = False
    if not valid:  # not quoted: with its @ left out, a login would be taken for the host
        raise InputError("the URL has no valid host and port; write it as rtsp://host:554/path")


class CertificateRefused(Unavailable):
    """The camera's certificate isn't trusted, has expired, or is another host's."""

    def __init__(self, address: Address, error: ssl.SSLCertVerificationError) -> None:
        super().__init__(
            f"the certificate of {address.host} was not accepted ({error.verify_message}); "
            "name it or its CA in `ca_file`, or set `verify = false`"
        )


class PinnedCertificate(NamedTuple):
    """A certificate that is itself in `ca_file`, and so proves the camera whatever host it names."""

    fingerprint: str  # SHA-256
    name: str | None


def must_verify(address: Address, config: CameraConfig) -> bool:
    """Cameras nearly all sign their own certificates, so only HTTP is checked unasked."""
    if config.verify is None:
        return config.ca_file is not None or address.scheme.startswith("http")
    return config.verify


def check_certificate(address: Address, config: CameraConfig) -> PinnedCertificate | None:
    """Shakes hands and hangs up. Gives the certificate if it passed only by being pinned. Raises OSError."""
    context = client_context(config.ca_file)
    try:
        _shake_hands(address, context, config.timeout)
    except ssl.SSLCertVerificationError as error:
        if config.ca_file and error.verify_code in _NAME_MISMATCHES:  # few name the address that they are at
            context.check_hostname = False
            content, fields = _shake_hands(address, context, config.timeout)
            if _squeezed(ssl.DER_cert_to_PEM_cert(content).encode()) in _squeezed(
                config.ca_file.read_bytes()
            ):
                return PinnedCertificate(hashlib.sha256(content).hexdigest(), _first_name(fields))
        raise CertificateRefused(address, error) from None
    return None


def ffmpeg_tls_options(address: Address, config: CameraConfig) -> dict[str, str]:
    """The certificate is checked here first: FFmpeg gives no reason, and before 8 ignores these for RTSP."""
    unchecked = {"tls_verify": "0"}  # FFmpeg's own default differs by version
    is_tls = address.scheme in TLS_PORTS  # if not, a redirect or a playlist may yet lead there
    if not (must_verify(address, config) if is_tls else config.verify or config.ca_file):
        if is_tls and config.verify is None:
            _warn_unchecked(address.host)
        return unchecked
    pinned = check_certificate(address, config) if is_tls else None
    ca_file = config.ca_file or ssl.get_default_verify_paths().cafile
    if ca_file is None or (pinned and pinned.name is None):  # FFmpeg has no way to accept it
        return unchecked
    options = {"tls_verify": "1", "ca_file": str(ca_file)}
    return options | {"verifyhost": pinned.name} if pinned and pinned.name else options


def _shake_hands(address: Address, context: ssl.SSLContext, timeout: float) -> tuple[bytes, dict[str, Any]]:
    place = urlsplit(address.url)
    with (
        socket.create_connection((place.hostname, place.port or TLS_PORTS[address.scheme]), timeout) as plain,
        context.wrap_socket(plain, server_hostname=place.hostname) as secure,
    ):
        return secure.getpeercert(binary_form=True) or b"", secure.getpeercert() or {}


def _first_name(fields: dict[str, Any]) -> str | None:
    names = [*fields.get("subjectAltName", ()), *(pair for part in fields["subject"] for pair in part)]
    return next((name for kind, name in names if kind in ("DNS", "IP Address", "commonName")), None)


def _squeezed(text: bytes) -> bytes:
    return b"".join(text.split())


@functools.lru_cache(maxsize=64)
def _warn_unchecked(host: str) -> None:
    log.warning(
        "the certificate of %s is not checked. `ca_file` or `verify = true` checks it; "
        "`verify = false` ends this warning",
        host,
    )
