"""Coral Edge TPUs as the kernel shows them: which are here, who holds each, and why one can't be opened.

Nothing here opens one, so it disturbs no owner. Workers import this module, so it runs on Python 3.9 too.
"""

from __future__ import annotations

import errno
import grp
import os
import re
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edgesight.errors import Unavailable

USB_DEVICES = Path("/sys/bus/usb/devices")
PCI_DEVICES = Path("/sys/bus/pci/devices")
APEX_DEVICES = Path("/sys/class/apex")

USB_COLD = ("1a6e", "089a")  # as plugged in
USB_WARM = ("18d1", "9302")  # once libedgetpu has loaded its firmware
PCI_CARD = ("0x1ac1", "0x089a")
USB3_MBPS = 5000

# "usb", "pci", the Nth of all (":0") or of one bus ("usb:0"), or whatever is in a USB port ("usb:2-1.3").
SELECTOR = re.compile(r"usb|pci|(usb|pci)?:[0-9]+|usb:[0-9]+-[0-9]+(\.[0-9]+)*")

_RETRY_SECONDS = 0.1

RULES = "65-edgesight-coral.rules"
PCIE_STEPS = "docs/hardware.md#pcie-and-m2-cards"
GROUPS = {"usb": "plugdev", "pci": "apex"}


@dataclass(frozen=True)
class Coral:
    """One USB accelerator or PCIe card."""

    bus: str  # "usb" or "pci"
    number: int  # among those on its bus, in the order of their ports
    sysfs: Path
    node: Path | None  # None: a card with no driver
    link_mbps: int | None = None

    @property
    def name(self) -> str:
        """As `edgetpu.devices` names it."""
        return f"{self.bus}:{self.number}"

    @property
    def port(self) -> str:
        """Such as "2-1" or "apex_0". Opening a USB Coral changes its id and its node, but not this."""
        return self.sysfs.name

    @property
    def path(self) -> str:
        """What libedgetpu lists it as."""
        return str(self.sysfs if self.bus == "usb" else self.node)

    @property
    def is_on_usb2(self) -> bool:
        return self.link_mbps is not None and self.link_mbps < USB3_MBPS

    def may_be_opened(self) -> bool:
        """Whether this user can read and write its device node."""
        return self.node is not None and os.access(self.node, os.R_OK | os.W_OK)

    def is_open(self) -> bool:
        """Whether any program at all is using it."""
        if self.bus == "pci":
            return _read(self.sysfs / "is_device_owned") == "1"
        # libusb claims an interface by binding the usbfs driver to it.
        return any(link.readlink().name == "usbfs" for link in self.sysfs.glob(f"{self.port}:*/driver"))

    def temperature(self) -> float | None:
        """In °C. Only cards have a sensor."""
        millidegrees = _number(self.sysfs / "temp")
        return None if millidegrees is None else millidegrees / 1000

    def __str__(self) -> str:
        return f"{self.name} ({'port ' if self.bus == 'usb' else ''}{self.port})"


def find_corals(selectors: Sequence[str] = ()) -> list[Coral]:
    """The Corals that any of `selectors` names, or all of them. Cards come first, being faster."""
    return select([*_cards(), *_usb_corals()], selectors)


def select(corals: Sequence[Coral], selectors: Sequence[str]) -> list[Coral]:
    """The Corals that any of `selectors` names, or with no selectors, all."""
    return [
        coral
        for index, coral in enumerate(corals)
        if not selectors or {coral.bus, coral.name, f":{index}", f"{coral.bus}:{coral.port}"} & set(selectors)
    ]


def tpu_temperatures() -> dict[str, float]:
    """The Corals' temperatures in °C, by name. Only cards have a sensor."""
    return {card.name: celsius for card in _driven_cards() if (celsius := card.temperature()) is not None}


def usb_node(bus: int, address: int) -> Path:
    """The device node of a USB address."""
    return Path(f"/dev/bus/usb/{bus:03}/{address:03}")


def _usb_corals() -> Iterator[Coral]:
    found = [
        device
        for device in _entries(USB_DEVICES)
        if ":" not in device.name  # an interface
        and (_read(device / "idVendor"), _read(device / "idProduct")) in (USB_COLD, USB_WARM)
    ]
    for number, device in enumerate(found):
        node = usb_node(_number(device / "busnum") or 0, _number(device / "devnum") or 0)
        yield Coral("usb", number, device, node, _number(device / "speed"))


def _driven_cards() -> list[Coral]:
    return [Coral("pci", n, card, Path("/dev", card.name)) for n, card in enumerate(_entries(APEX_DEVICES))]


def _cards() -> list[Coral]:
    driven = _driven_cards()
    bare = [
        slot
        for slot in _entries(PCI_DEVICES)
        if (_read(slot / "vendor"), _read(slot / "device")) == PCI_CARD and not (slot / "apex").exists()
    ]
    return driven + [Coral("pci", n, slot, None) for n, slot in enumerate(bare, len(driven))]


def _entries(folder: Path) -> list[Path]:
    """In natural order: port 2-2 before port 2-10."""
    return sorted(folder.glob("*"), key=lambda entry: re.sub(r"\d+", lambda n: n[0].zfill(4), entry.name))


def _read(attribute: Path) -> str:
    try:
        return attribute.read_text().strip()
    except OSError:  # it has no such attribute, or was unplugged just now
        return ""


def _number(attribute: Path) -> int | None:
    try:
        return int(_read(attribute))
    except ValueError:
        return None


def claim_coral(coral: Coral) -> socket.socket | None:
    """Hold the Coral among all edgesight processes until the result is closed. None if it is held already.

    A claim is a name in the kernel's abstract socket namespace. Unlike a lock file it needs no folder that a
    sandboxed service and every user can write to, and it ends with its process, however that dies.
    """
    return _take(coral.port)


def is_claimed(coral: Coral) -> bool:
    """Whether an edgesight process holds this Coral."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(_address(coral.port)) == 0


def lock_for_opening() -> socket.socket:
    """A lock, held until the result is closed. libedgetpu renumbers USB Corals whenever one is opened."""
    while (lock := _take("opening")) is None:  # the holder's own timeout bounds this wait
        time.sleep(_RETRY_SECONDS)
    return lock


def _take(name: str) -> socket.socket | None:
    holder = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        holder.bind(_address(name))
    except OSError as error:
        holder.close()
        if error.errno == errno.EADDRINUSE:
            return None
        raise
    return holder


def _address(name: str) -> str:
    return f"\0edgesight/coral/{name}"


class Fault(NamedTuple):
    """Why a Coral can't be opened, and the fix. `verdict` is `doctor`'s code for it."""

    verdict: str
    problem: str
    fix: str

    def __str__(self) -> str:
        return f"{self.problem}; {self.fix}"


def setup_fault(coral: Coral) -> Fault | None:
    """What the machine's owner must mend first."""
    if coral.node is None:
        fix = f"build the gasket driver for kernel {os.uname().release}, by the steps in {PCIE_STEPS}"
        return Fault("no_driver", f"the PCIe card {coral} has no driver", fix)
    if not coral.node.exists():
        fix = f"in a container, pass {'/dev/bus/usb' if coral.bus == 'usb' else coral.node} through to it"
        return Fault("no_node", f"{coral} has no device node {coral.node}", fix)
    if not coral.may_be_opened():
        problem = f"no permission to open {coral} at {coral.node}"
        return Fault("no_permission", problem, _permission_fix(coral))
    return None


def owner_fault(coral: Coral) -> Fault | None:
    """The fault of a Coral that is in use. Opening a USB one resets it, which would crash its user."""
    if is_claimed(coral):
        return held_by_edgesight(coral)
    if coral.is_open():
        fix = f"stop that program, which `sudo fuser -v {coral.node}` names"
        return Fault("in_use", f"{coral} is in use by another program", fix)
    return None


def held_by_edgesight(coral: Coral) -> Fault:
    """The fault of a Coral that another edgesight process has claimed."""
    fix = "to use it here, stop that first (`sudo systemctl stop edgesight` for the service)"
    return Fault("in_use", f"{coral} is in use by edgesight", fix)


def _permission_fix(coral: Coral) -> str:
    assert coral.node is not None
    group = GROUPS[coral.bus]
    with suppress(KeyError, OSError):
        if coral.node.stat().st_gid == grp.getgrnam(group).gr_gid:
            return f"run `sudo usermod -aG {group} $USER` and log in again"
    return (
        f"copy udev/{RULES} to /etc/udev/rules.d, run `sudo groupadd -f -r {group} && "
        f"sudo usermod -aG {group} $USER && sudo udevadm trigger`, and log in again"
    )


def visible_nodes() -> list[str]:
    """The USB nodes that libedgetpu sees through libusb. In a container the kernel may show more."""
    import usb.core

    try:
        devices = usb.core.find(find_all=True)
    except usb.core.NoBackendError:
        raise Unavailable("that is not installed, or can't start") from None
    return [str(usb_node(device.bus, device.address)) for device in devices]
