"""Why a Coral can't be opened, found out beforehand: libedgetpu takes 25 s to fail, and gives no reason."""

from __future__ import annotations

import grp
import os
from contextlib import suppress
from typing import NamedTuple

from edgesight.boards.coral import Coral
from edgesight.boards.coral_claims import is_claimed

RULES = "65-edgesight-coral.rules"
PCIE_STEPS = "docs/accelerators.md#pcie-and-m2-cards"
GROUPS = {"usb": "plugdev", "pci": "apex"}


class Fault(NamedTuple):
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
    """Opening a USB Coral resets it, which would crash whoever has it."""
    if is_claimed(coral):
        return held_by_edgesight(coral)
    if coral.is_open():
        fix = f"stop that program, which `sudo fuser -v {coral.node}` names"
        return Fault("in_use", f"{coral} is in use by another program", fix)
    return None


def held_by_edgesight(coral: Coral) -> Fault:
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
