"""A real V4L2 device from inside the sandboxed unit: Debian's kernel and its vivid driver, under QEMU."""

import json
import re
import subprocess

from installer import places

from tests.boards.container import INSTALL, Container
from tests.support.system import tool

CONFIG = """
[device]
name = "shed"

[cameras.usb]
source = "/dev/video0"
motion = false
fps = 1
"""
DOCTOR = f'from edgesight.doctor.system import grab; print(grab("{places.CONFIG}", "usb")[0], flush=True)'
# The camera is "plugged in" only once the service is up, which is the harder case for the sandbox.
SCENARIO = f"""
systemctl start edgesight mosquitto
modprobe vivid node_types=0x1
echo "RESULT $(mosquitto_sub -t edgesight/shed/usb/result -C 1 -W 1200)"
echo "STATUS $(mosquitto_sub -t edgesight/shed/usb/status -C 1 -W 60)"
echo "HOLDER $(find /proc/[0-9]*/fd -lname /dev/video0 -printf '%u' -quit)"
echo "SECOND $(timeout 600 {places.CURRENT}/bin/python -c '{DOCTOR}')"
echo "UNIT $(systemctl show edgesight -P DevicePolicy) $(systemctl show edgesight -P NRestarts)"
journalctl --unit=edgesight --no-pager --output=short-monotonic
"""
SCENARIO_UNIT = """
[Unit]
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
Type=oneshot
ExecStart=/bin/sh /root/scenario
StandardOutput=file:/dev/ttyS0
"""


def boot(root, disk):
    """What the scenario printed."""
    subprocess.run([tool("mkfs.ext4"), "-q", "-d", root, disk, "3G"], check=True)
    [kernel], [initrd] = root.glob("boot/vmlinuz-*"), root.glob("boot/initrd.img-*")
    machine = ["-accel", "tcg", "-cpu", "Nehalem", "-m", "1G", "-nic", "none", "-nodefaults", "-no-reboot"]
    system = [
        "-kernel",
        kernel,
        "-initrd",
        initrd,
        "-drive",
        f"file={disk},format=raw,if=virtio,cache=unsafe",
    ]
    options = "root=/dev/vda rw quiet console=ttyS0 panic=-1 systemd.unit=scenario.service"
    command = [tool("qemu-system-x86_64"), *machine, *system, "-append", options]
    try:
        console = [*command, "-display", "none", "-serial", "stdio"]
        return subprocess.check_output(console, stdin=subprocess.DEVNULL, text=True, errors="replace")
    finally:
        disk.unlink()


def test_the_sandboxed_service_reads_a_v4l2_camera(tmp_path):
    # Installing is far quicker in a container than under emulation.
    with Container(tmp_path / "root", "bookworm") as box:
        box.run(INSTALL)
    box.path(places.CONFIG).write_text(CONFIG)
    box.path("/root/scenario").write_text(SCENARIO)
    box.path("/etc/systemd/system/scenario.service").write_text(SCENARIO_UNIT)

    console = boot(box.root, tmp_path / "disk")
    print(console)
    said = dict(re.findall(r"(RESULT|STATUS|HOLDER|SECOND|UNIT) (.*)", console))
    result = json.loads(said["RESULT"])
    assert (result["camera"], "detections" in result) == ("usb", True)
    assert result["width"] > result["height"] > 0
    assert (said["STATUS"], said["HOLDER"], said["UNIT"]) == ("online", "edgesight", "closed 0")
    assert said["SECOND"] == "in_use"
