"""Whether a camera's TLS certificate is trusted: by a CA, by `ca_file`, or as the first that it showed."""

import hashlib
import logging
import os
import socket
import ssl
import time
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from edgesight import limits
from edgesight.cameras.network import Address
from edgesight.config.schema import CameraConfig
from edgesight.errors import InputError, Unavailable
from edgesight.plumbing.files import read_limited, state_folder, write_atomically
from edgesight.plumbing.tls import client_context

log = logging.getLogger(__name__)

TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes for a wrong host name and a wrong IP address
_NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME, which `ssl` has no name for
_HEADER = b"edgesight camera certificate, format 1\n"  # readers of PEM pass over it
_MAX_FILE_BYTES = 64 * limits.KIB
_UNCHECKED = {"tls_verify": "0"}  # FFmpeg's own default differs by version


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
    """Whether the certificate needs a CA. By default only HTTP's does, as most cameras sign their own."""
    if config.verify is None:
        return config.ca_file is not None or address.scheme.startswith("http")
    return config.verify


def check_certificate(address: Address, config: CameraConfig) -> PinnedCertificate | None:
    """Check a certificate by a handshake, and return it if only pinning let it pass. Raises OSError."""
    context = client_context(config.ca_file)
    try:
        _shake_hands(address, context, config.timeout)
    except ssl.SSLCertVerificationError as error:
        if config.ca_file and error.verify_code in _NAME_MISMATCHES:  # few name the address that they are at
            context.check_hostname = False
            content, fields = _shake_hands(address, context, config.timeout)
            shown = ssl.DER_cert_to_PEM_cert(content).encode()
            if _squeezed(shown) in _squeezed(config.ca_file.read_bytes()):
                return PinnedCertificate(_fingerprint(content), _first_name(fields))
        raise CertificateRefused(address, error) from None
    return None


def ffmpeg_tls_options(address: Address, config: CameraConfig, state_dir: Path | None) -> dict[str, str]:
    """Check the certificate, and return FFmpeg's TLS options.

    FFmpeg's own check gives no reason, and before version 8 it ignores these options for RTSP.
    """
    is_tls = address.scheme in TLS_PORTS  # if not, a redirect or a playlist may yet lead there
    if not (must_verify(address, config) if is_tls else config.verify or config.ca_file):
        if is_tls and config.verify is None:
            return _trust_on_first_use(address, state_dir or state_folder(), config.timeout)
        return _UNCHECKED
    pinned = check_certificate(address, config) if is_tls else None
    ca_file = config.ca_file or ssl.get_default_verify_paths().cafile
    if ca_file is None or (pinned and pinned.name is None):  # FFmpeg has no way to accept it
        return _UNCHECKED
    options = {"tls_verify": "1", "ca_file": str(ca_file)}
    return options | {"verifyhost": pinned.name} if pinned and pinned.name else options


def _trust_on_first_use(address: Address, state_dir: Path, timeout: float) -> dict[str, str]:
    """Remember the first certificate, refuse any other, and have FFmpeg's connection trust that one alone."""
    host, port = _place_of(address)
    path = state_dir / "certificates" / f"{quote(host, safe='')}_{port}.pem"
    shown, _ = _shake_hands(address, _lenient_context(None), timeout)
    if not os.path.lexists(path):
        _remember(path, shown)
        log.info("remembered the certificate of %s (SHA-256 %s)", address.host, _fingerprint(shown))
    remembered = _recall(path)
    if shown == remembered:
        try:  # again, as `ssl` gives the fields only of a certificate that it has verified
            shown, fields = _shake_hands(address, _lenient_context(remembered), timeout)
        except ssl.SSLCertVerificationError as error:
            raise CertificateRefused(address, error) from None
    if shown != remembered:
        raise Unavailable(
            f"the certificate of {address.host} has changed (SHA-256 {_fingerprint(shown)}), so no login was "
            f"sent. If the camera was reset or replaced, delete {path} to accept it"
        )
    since, until = (ssl.cert_time_to_seconds(fields[key]) for key in ("notBefore", "notAfter"))
    if (name := _first_name(fields)) is None or not since <= time.time() < until:
        return _UNCHECKED  # FFmpeg has no way to accept it
    return {"tls_verify": "1", "ca_file": str(path), "verifyhost": name}


def _lenient_context(trusted: bytes | None) -> ssl.SSLContext:
    """A context for a handshake with no data. Cameras have old ciphers, small keys and past dates."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    if trusted is None:
        context.verify_mode = ssl.CERT_NONE
    else:
        context.load_verify_locations(cadata=trusted)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN | _NO_CHECK_TIME
    return context


def _remember(path: Path, certificate: bytes) -> None:
    try:
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with write_atomically(path) as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(_HEADER + ssl.DER_cert_to_PEM_cert(certificate).encode())
    except OSError as error:
        raise Unavailable(f"its certificate can't be saved as {path}: {error.strerror}") from None


def _recall(path: Path) -> bytes:
    content = read_limited(path, _MAX_FILE_BYTES)
    try:
        return ssl.PEM_cert_to_DER_cert(content.removeprefix(_HEADER).decode())
    except ValueError:
        raise InputError(
            f"{path}: damaged, or from a later release; delete it to accept the camera's present certificate"
        ) from None


def _fingerprint(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()


def _place_of(address: Address) -> tuple[str, int]:
    place = urlsplit(address.url)
    return place.hostname or "", place.port or TLS_PORTS[address.scheme]


def _shake_hands(address: Address, context: ssl.SSLContext, timeout: float) -> tuple[bytes, dict[str, Any]]:
    host, port = _place_of(address)
    with (
        socket.create_connection((host, port), timeout) as plain,
        context.wrap_socket(plain, server_hostname=host) as secure,
    ):
        return secure.getpeercert(binary_form=True) or b"", secure.getpeercert() or {}


def _first_name(fields: dict[str, Any]) -> str | None:
    names = [*fields.get("subjectAltName", ()), *(pair for part in fields["subject"] for pair in part)]
    return next((name for kind, name in names if kind in ("DNS", "IP Address", "commonName")), None)


def _squeezed(text: bytes) -> bytes:
    return b"".join(text.split())
