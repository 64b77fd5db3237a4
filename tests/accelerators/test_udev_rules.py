import re
import subprocess

import pytest

from tests.accelerators.testbed import APEX, BUS, COLD, SLOT, WARM, apex_record, port, usb_record
from tests.support.system import ROOT, tool

GROUPS = {"plugdev": 4046, "apex": 4047}
USB_PATH = f"/devices/usb{BUS}/{port(1)}"
KEYBOARD = ("046d", "c31c")


def apply_rules(folder, record, device):
    """What our rules alone say of a device. Private mounts leave the machine as it is."""
    (folder / "record").write_text(record)
    (folder / "group").write_text("".join(f"{name}:x:{number}:\n" for name, number in GROUPS.items()))
    script = """
        mount --bind "$1" /etc/udev/rules.d
        mount --bind group /etc/group
        mount -t tmpfs none /run
        exec "$2" -d record -- "$3" test --action=add "$4"
    """
    arguments = [ROOT / "udev", tool("umockdev-run"), tool("udevadm"), f"/sys{device}"]
    command = [tool("unshare"), "--map-root-user", "--mount", "sh", "-ec", script, "sh", *arguments]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert "Reading rules file: /etc/udev/rules.d/65-edgesight-coral.rules" in run.stderr, run.stderr
    return re.findall(r"edgesight-coral\.rules:\d+:? (.*)", run.stderr)


@pytest.mark.parametrize(
    ("record", "device", "group"),
    [
        (usb_record(1, COLD), USB_PATH, "plugdev"),
        (usb_record(1, WARM), USB_PATH, "plugdev"),
        (apex_record(), f"{SLOT}/apex/{APEX}", "apex"),
    ],
    ids=["cold", "warm", "card"],
)
def test_a_coral_goes_to_its_group(tmp_path, record, device, group):
    assert apply_rules(tmp_path, record, device) == [f"GROUP {GROUPS[group]}", "MODE 0660"]


def test_other_devices_are_left_alone(tmp_path):
    assert apply_rules(tmp_path, usb_record(1, KEYBOARD), USB_PATH) == []
