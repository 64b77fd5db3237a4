"""The TLS files of `[mqtt.tls]`."""

import ssl
from pathlib import Path
from typing import NoReturn

from edgesight.config.schema import MqttConfig, TlsConfig
from edgesight.errors import BadKey, InputError
from edgesight.plumbing.tls import client_context


def check_tls(mqtt: MqttConfig) -> None:
    """Raise InputError if a TLS file can't be used."""
    if mqtt.tls:
        tls_context(mqtt.tls)


def tls_context(tls: TlsConfig) -> ssl.SSLContext:
    """Load the files, without touching the network. Raises BadKey if one can't be used."""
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
