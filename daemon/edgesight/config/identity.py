"""The device's name when the config gives none."""

import hashlib
import socket
from contextlib import suppress
from pathlib import Path

STOCK_HOST_NAMES = frozenset(
    {"armbian", "debian", "dietpi", "libre", "localhost", "odroid", "orangepi", "raspberrypi", "ubuntu"}
)
# The board's serial number first: cards cloned from one image share a machine id.
HARDWARE_ID_FILES = (Path("/sys/firmware/devicetree/base/serial-number"), Path("/etc/machine-id"))


def default_device_name() -> str:
    host = socket.gethostname().split(".")[0] or "localhost"
    return f"{host}-{hardware_suffix()}" if host.lower() in STOCK_HOST_NAMES else host


def hardware_suffix() -> str:
    return hashlib.sha256(_hardware_id()).hexdigest()[:6]


def _hardware_id() -> bytes:
    for path in HARDWARE_ID_FILES:
        with suppress(OSError):
            if content := path.read_bytes().strip(b"\0\n"):
                return content
    return b""
