"""The address that the page listens on."""

from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple


class Listen(NamedTuple):
    address: IPv4Address | IPv6Address
    port: int


def parse_listen(text: str) -> Listen:
    """Raises ValueError. Other host names are refused, since what they stand for can change."""
    host, _, port = text.strip().lower().rpartition(":")
    if not 1 <= int(port) <= 65_535:
        raise ValueError(port)
    return Listen(ip_address("127.0.0.1" if host == "localhost" else host.strip("[]")), int(port))
