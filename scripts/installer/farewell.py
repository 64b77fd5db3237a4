"""What an install ends by saying."""

import socket
import tomllib
from pathlib import Path

from installer import places
from installer.service import systemd_is_running
from installer.steps import output_of

AVAHI = Path("/run/avahi-daemon/socket")  # it answers for <host>.local


def after_install(*, wrote_config: bool) -> str:
    """A password is shown only by the install that made it."""
    if not wrote_config:
        return (
            f"\nedgesight is installed, and {places.CONFIG} is as it was.\n"
            "If the page's password is lost, `sudo edgesight password` makes a new one."
        )
    web = tomllib.loads(places.CONFIG.read_text())["web"]
    port = web["listen"].rpartition(":")[2]
    addresses = " or ".join(f"https://{host}:{port}" for host in _hosts())
    when = "" if systemd_is_running() else ", after the next boot"
    return f"""
edgesight is installed. Add your cameras on its page{when}:

  Address:   {addresses}
  Password:  {web["password"]}

The board made its own certificate, so a browser warns of it at first.
If the password is lost, `sudo edgesight password` makes a new one."""


def _hosts() -> list[str]:
    name = socket.gethostname().partition(".")[0]
    ipv4 = [address for address in output_of("hostname", "--all-ip-addresses").split() if ":" not in address]
    return [*ipv4[:1], *([f"{name}.local"] if AVAHI.exists() else [])] or [name]
