"""Checks a network camera's TLS certificate, by the same rules under any FFmpeg."""

import functools
import hashlib
import logging
import socket
import ssl
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from edgesight.cameras.address import Address
from edgesight.config.schema import CameraConfig
from edgesight.errors import Unavailable
from edgesight.tls import client_context

log = logging.getLogger(__name__)

TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes for a wrong host name and a wrong IP address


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
