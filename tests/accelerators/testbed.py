"""Made-up Corals, shown to child processes by umockdev and run by a stand-in libedgetpu."""

import os
import shutil
import struct
import subprocess
from pathlib import Path

from tests.support.samples import sample
from tests.support.system import tool

CPU_MODEL = "mobilenet_v1_0.5_160_quant.tflite"
TPU_MODEL = "mobilenet_v1_0.5_160_quant_edgetpu.tflite"
EGYPTIAN_CAT = 286
COLD, WARM = ("1a6e", "089a"), ("18d1", "9302")

# Claims on a Coral are machine-wide, so tests that run at the same time must not use the same ports.
BUS = 2
HUB = f"{BUS}-" + ".".join(str(1 + (os.getpid() >> shift & 63)) for shift in (0, 6, 12))
SLOT = "/devices/pci0000:00/0000:01:00.0"
APEX = f"apex_{os.getpid()}"


def port(number):
    return f"{HUB}.{number}"


def usb_record(number, ids=COLD, speed=5000):
    vendor, product = ids
    address = number + 1
    device = struct.pack(
        "<BBH4B3H4B", 18, 1, 0x310, 0, 0, 0, 9, *(int(i, 16) for i in ids), 0x100, 0, 0, 0, 1
    )
    configuration = struct.pack("<BBH5B", 9, 2, 18, 1, 1, 0, 0x80, 112) + bytes([9, 4, 0, 0, 0, 255, 0, 0, 0])
    descriptors = (device + configuration).hex().upper()
    return f"""\
P: /devices/usb{BUS}/{port(number)}
N: bus/usb/{BUS:03}/{address:03}={descriptors}
E: SUBSYSTEM=usb
E: DEVTYPE=usb_device
E: DEVNAME=/dev/bus/usb/{BUS:03}/{address:03}
E: BUSNUM={BUS:03}
E: DEVNUM={address:03}
E: MAJOR=189
E: MINOR={128 + number}
A: dev=189:{128 + number}\\n
A: idVendor={vendor}\\n
A: idProduct={product}\\n
A: busnum={BUS}\\n
A: devnum={address}\\n
A: speed={speed}\\n
A: bConfigurationValue=1\\n
H: descriptors={descriptors}
"""


CARD_RECORD = f"""\
P: {SLOT}
E: SUBSYSTEM=pci
A: vendor=0x1ac1\\n
A: device=0x089a\\n
"""


def apex_record(millidegrees=48_300, owned=0):
    return f"""\
P: {SLOT}/apex/{APEX}
N: {APEX}=00
E: SUBSYSTEM=apex
E: DEVNAME=/dev/{APEX}
E: MAJOR=120
E: MINOR=0
A: dev=120:0\\n
A: temp={millidegrees}\\n
A: is_device_owned={owned}\\n

{CARD_RECORD}"""


# Google's package has no build for every Python, and is of no use without a Coral.
PYCORAL = f"""
from tflite_runtime.interpreter import load_delegate

def list_edge_tpus():
    return [{{"type": "usb", "path": "/sys/bus/usb/devices/{port(1)}"}}]

def load_edgetpu_delegate(options):
    return load_delegate("libedgetpu.so.1", options | {{"Performance": "through pycoral"}})
"""


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write_pycoral(folder, runtime):
    """A stand-in for pycoral, and a tflite_runtime whose interpreter module has the source `runtime`."""
    files = {
        "pycoral/__init__.py": "",
        "pycoral/utils/edgetpu.py": PYCORAL,
        "tflite_runtime/__init__.py": "__version__ = '2.5.0'",
        "tflite_runtime/interpreter.py": runtime,
    }
    write_files(folder, files)


class Machine:
    """A /sys and /dev in a folder, which devices can join and leave while a process looks at it."""

    def __init__(self, folder, library):
        self.root = folder / "testbed"
        (self.root / "sys").mkdir(parents=True)
        self.env = {
            "UMOCKDEV_DIR": str(self.root),
            "LD_PRELOAD": "libumockdev-preload.so.0",
            "LD_LIBRARY_PATH": str(library.parent),
            "PYTHONPATH": ":".join(filter(None, [str(library.parent), os.environ.get("PYTHONPATH")])),
            "STAND_IN_TWIN": str(sample(CPU_MODEL)),
        }
        # XNNPACK needs to know the real CPU.
        (self.root / "sys/devices/system/cpu").mkdir(parents=True)
        for name in ("possible", "present", "online", "kernel_max"):
            real = Path("/sys/devices/system/cpu", name)
            (self.root / real.relative_to("/")).write_text(real.read_text())

    def plug_usb(self, number=1, ids=COLD, speed=5000):
        self.add(usb_record(number, ids, speed))
        return port(number)

    def unplug_usb(self, number=1):
        (self.root / "sys/bus/usb/devices" / port(number)).unlink()
        shutil.rmtree(self.usb_folder(number))
        self.usb_node(number).unlink()

    def open_elsewhere(self, number):
        """As the kernel shows a device that some program has claimed through libusb."""
        interface = self.usb_folder(number) / f"{port(number)}:1.0"
        interface.mkdir()
        (self.root / "sys/bus/usb/drivers/usbfs").mkdir(parents=True)
        (interface / "driver").symlink_to("../../../../bus/usb/drivers/usbfs")

    def usb_folder(self, number=1):
        return self.root / f"sys/devices/usb{BUS}" / port(number)

    def usb_node(self, number=1):
        return self.root / f"dev/bus/usb/{BUS:03}/{number + 1:03}"

    def add(self, record):
        """Copies what umockdev makes of a record. The links that list a device come last, as in a kernel."""
        file = self.root.with_name("record.umockdev")
        file.write_text(record)
        script = """
            cd "$UMOCKDEV_DIR"
            for part in dev sys/devices sys/class sys/bus; do
                [ ! -d $part ] || env -u LD_PRELOAD cp -a --parents $part "$0"
            done"""
        subprocess.run([tool("umockdev-run"), "-d", file, "--", "sh", "-ec", script, self.root], check=True)

    def calls(self, action):
        """What libedgetpu was asked to "open" or "invoke" so far: a port each, then any detail."""
        log = self.root / "libedgetpu.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [line.removeprefix(action).strip() for line in lines if line.startswith(action)]
