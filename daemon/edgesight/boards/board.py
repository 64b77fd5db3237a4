"""The facts about a board that decide which builds run on it. Needs only the standard library."""

import ctypes
import importlib.util
import platform
import struct
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

_AT_HWCAP = 16
_ARM_FEATURE_BITS = {"neon": 12, "vfpv4": 16}
_AS_32_BIT = {"aarch64": "armv7l", "armv8l": "armv7l", "x86_64": "i686"}
_SYSTEM_PICAMERA2 = Path("/usr/lib/python3/dist-packages/picamera2")
PI_CAMERA_RECEIVERS = ("unicam", "rp1-cfe")  # these give raw sensor data, which only libcamera can develop
_DEVICE_TREE_MODEL = Path("/sys/firmware/devicetree/base/model")


@dataclass(frozen=True)
class Board:
    architecture: str  # the interpreter's, which is what a wheel must fit
    kernel_architecture: str
    python: tuple[int, int]
    glibc: tuple[int, int] | None  # None with another C library
    features: frozenset[str] = frozenset()  # on 32-bit ARM: neon, vfpv4, hard-float
    has_picamera2: bool = False
    model: str | None = None  # such as "Raspberry Pi 4 Model B Rev 1.4"

    def __str__(self) -> str:
        cpu = self.architecture
        if self.features:
            cpu += f" ({', '.join(sorted(self.features))})"
        if self.kernel_architecture != self.architecture:
            cpu += f" on a 64-bit kernel ({self.kernel_architecture})"
        libc = f"glibc {dotted(self.glibc)}" if self.glibc else "no glibc"
        camera = "Picamera2" if self.has_picamera2 else None
        return ", ".join(filter(None, [self.model, cpu, libc, f"Python {dotted(self.python)}", camera]))


def this_board() -> Board:
    architecture = interpreter_architecture(platform.machine(), bits=8 * struct.calcsize("P"))
    return Board(
        architecture=architecture,
        kernel_architecture=platform.machine(),
        python=sys.version_info[:2],
        glibc=_glibc(),
        features=_arm_features() if architecture.startswith("arm") else frozenset(),
        has_picamera2=_SYSTEM_PICAMERA2.is_dir() or importlib.util.find_spec("picamera2") is not None,
        model=_DEVICE_TREE_MODEL.read_text().strip("\0\n") if _DEVICE_TREE_MODEL.exists() else None,
    )


def has_pi_camera(root: Path = Path("/")) -> bool:
    """The firmware enables a receiver only when it finds a sensor."""
    names = root.glob("sys/class/video4linux/video*/name")
    return any(name.read_text(errors="replace").startswith(PI_CAMERA_RECEIVERS) for name in names)


def interpreter_architecture(kernel_architecture: str, bits: int) -> str:
    """32-bit Raspberry Pi OS runs a 64-bit kernel on a Pi 4 or 5, so `uname` alone would mislead."""
    return _AS_32_BIT.get(kernel_architecture, kernel_architecture) if bits == 32 else kernel_architecture


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _glibc() -> tuple[int, int] | None:
    name, version = platform.libc_ver()
    if name != "glibc":
        return None
    major, minor, *_ = version.split(".")
    return int(major), int(minor)


def _arm_features() -> frozenset[str]:
    # /proc/cpuinfo on a 64-bit kernel names 64-bit features. These bits describe our own process.
    capabilities = ctypes.CDLL(None).getauxval(_AT_HWCAP)
    features = {name for name, bit in _ARM_FEATURE_BITS.items() if capabilities >> bit & 1}
    if str(sysconfig.get_config_var("HOST_GNU_TYPE")).endswith("hf"):
        features.add("hard-float")
    return frozenset(features)
