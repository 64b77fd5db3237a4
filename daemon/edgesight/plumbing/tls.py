"""What brokers and cameras share of TLS: whom to trust."""

import ssl
from pathlib import Path

from edgesight.errors import InputError


def client_context(ca_file: Path | None) -> ssl.SSLContext:
    """Trusts the certificates in `ca_file` alone, or with none, the system's."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise InputError(f"{ca_file}: not a certificate in PEM form") from None
    except OSError as error:
        raise InputError(f"{ca_file}: {error.strerror}") from None
    if ca_file:
        # Python 3.13 holds certificates to RFC 5280, which a CA made as mosquitto-tls(7) says doesn't meet.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # so it may hold just the peer's own
    return context
