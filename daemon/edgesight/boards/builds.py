"""What board this is, and which runtime, libedgetpu and libraries fit it.

The installer reads this before anything is installed, so it needs only the standard library.
The markers in pyproject.toml repeat as much of it as markers can say, and a test keeps the two in step.
"""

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
_AARCH64_ATOMICS_BIT = 8
_AS_32_BIT = {"aarch64": "armv7l", "armv8l": "armv7l", "x86_64": "i686"}
_SYSTEM_PICAMERA2 = Path("/usr/lib/python3/dist-packages/picamera2")
PI_CAMERA_RECEIVERS = ("unicam", "rp1-cfe")  # these give raw sensor data, which only libcamera can develop
_DEVICE_TREE_MODEL = Path("/sys/firmware/devicetree/base/model")

WHEEL_ARCHITECTURES = ("x86_64", "aarch64")  # PyPI has the libraries below for these
WHEEL_GLIBC = (2, 27)
LIBRARY_WHEELS = (
    "numpy>=1.24,<3",
    "opencv-python-headless>=4.6,<6",
    "av>=10,<20",
    "pillow>=9.4,<14",
    "pyyaml>=6",
)
LIBRARY_PACKAGES = ("python3-numpy", "python3-opencv", "python3-av", "python3-pil", "python3-yaml")
XNNPACK_PACKAGE = "libxnnpack0.20241108"  # Debian 13's, for where no runtime has XNNPACK
XNNPACK_SONAME = "libXNNPACK.so.0.20241108"
ONNX_WHEELS = ("onnx>=1.17,<2", "onnxruntime>=1.21,<2")
ONNX_WHEEL_GLIBC = (2, 28)
ONNX_NEWEST_PYTHON = (3, 14)
ONNX_PACKAGES = ("python3-onnx", "python3-onnxruntime")  # since Debian 13
ONNX_PACKAGE_ARCHITECTURES = ("armv7l", "riscv64")
ONNX_PACKAGE_GLIBC = (2, 41)  # Debian 13's
LIBEDGETPU_RELEASES = "https://github.com/feranick/libedgetpu/releases"


@dataclass(frozen=True)
class Board:
    """What decides which builds can run: the CPU, the C library and the Python."""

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
    """The board that this process runs on."""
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
    """Whether a Pi camera is connected. The firmware enables a receiver only when it finds a sensor."""
    names = root.glob("sys/class/video4linux/video*/name")
    return any(name.read_text(errors="replace").startswith(PI_CAMERA_RECEIVERS) for name in names)


def interpreter_architecture(kernel_architecture: str, bits: int) -> str:
    """Python's architecture, which `uname` doesn't give: 32-bit Raspberry Pi OS may run a 64-bit kernel."""
    return _AS_32_BIT.get(kernel_architecture, kernel_architecture) if bits == 32 else kernel_architecture


def why_unknown_xnnpack(library: Path) -> str | None:
    """None for the one version of XNNPACK whose ABI edgesight is written for."""
    if (real := library.resolve()).name == XNNPACK_SONAME:
        return None
    return f"{real} is not {XNNPACK_SONAME}, the only XNNPACK whose ABI edgesight knows"


def why_no_gpu_accelerator() -> str | None:
    """None if this CPU can load LiteRT's GPU library. A Cortex-A53 or A72 dies of SIGILL as it loads."""
    is_aarch64 = interpreter_architecture(platform.machine(), 8 * struct.calcsize("P")) == "aarch64"
    if is_aarch64 and not ctypes.CDLL(None).getauxval(_AT_HWCAP) >> _AARCH64_ATOMICS_BIT & 1:
        return "LiteRT's GPU library needs the atomic instructions of ARMv8.1, which this CPU lacks"
    return None


def dotted(version: tuple[int, ...]) -> str:
    """A version as text, such as "3.11"."""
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


@dataclass(frozen=True)
class Runtime:
    """A TFLite runtime that comes as a wheel, and what that wheel needs."""

    name: str
    versions: str
    libedgetpu: str  # one built for another TensorFlow release crashes the interpreter
    libedgetpu_release: str | None  # its tag under LIBEDGETPU_RELEASES, where we know it
    architectures: tuple[str, ...]
    oldest_glibc: tuple[int, int]
    newest_python: tuple[int, int]
    features: frozenset[str] = frozenset()
    has_xnnpack: bool = True

    @property
    def requirement(self) -> str:
        """The name and versions, as pip takes them."""
        return self.name + self.versions

    def obstacle(self, board: Board) -> str | None:
        """Why the wheel for this board's architecture can't run on it."""
        if missing := self.features - board.features:
            return f"{self.name} needs {' and '.join(sorted(missing))}, which this board lacks"
        if board.glibc is None or board.glibc < self.oldest_glibc:
            return f"{self.name} needs glibc {dotted(self.oldest_glibc)} or later"
        if board.python > self.newest_python:
            return f"{self.name} has no wheel for Python {dotted(board.python)}"
        return None


RUNTIMES = (
    Runtime(
        name="ai-edge-litert",
        versions=">=2.4.1,<2.5",
        libedgetpu="16.0tf2.19.1",
        libedgetpu_release="16.0TF2.19.1-1",
        architectures=("x86_64", "aarch64"),
        oldest_glibc=(2, 34),  # its tag says 2.27, but its libraries need this
        newest_python=(3, 14),
    ),
    Runtime(
        name="tflite-runtime",
        versions="==2.14.0",
        libedgetpu="16.0tf2.13.1",  # there is no build for 2.14; this is the nearest, and is untried
        libedgetpu_release=None,
        architectures=("armv7l",),
        oldest_glibc=(2, 34),
        newest_python=(3, 11),
        features=frozenset({"neon", "vfpv4", "hard-float"}),
        has_xnnpack=False,
    ),
)


@dataclass(frozen=True)
class Build:
    """What to install on a board."""

    runtime: Runtime | None  # None leaves the system's XNNPACK, and the capi, numpy and remote backends
    why_no_runtime: str | None
    system_libraries: bool  # LIBRARY_PACKAGES take the place of LIBRARY_WHEELS
    onnx_wheels: tuple[str, ...] = ()  # what runs ONNX models; a board has these, the packages, or neither
    onnx_packages: tuple[str, ...] = ()

    def __str__(self) -> str:
        runtime = self.runtime.name if self.runtime else f"no runtime ({self.why_no_runtime})"
        source = "the system's packages" if self.system_libraries else "PyPI"
        return f"{runtime}, with numpy, OpenCV and PyAV from {source}"


def build_for(board: Board) -> Build:
    """The runtime and libraries that fit a board."""
    has_wheels = _is_among(board, WHEEL_ARCHITECTURES, WHEEL_GLIBC)
    # Picamera2 is compiled against the system's numpy, and fails to import under any other.
    system_libraries = board.has_picamera2 or not has_wheels

    runtime = next((each for each in RUNTIMES if board.architecture in each.architectures), None)
    obstacle = runtime.obstacle(board) if runtime else f"no runtime has a wheel for {board.architecture}"
    has_onnx_wheels = _is_among(board, WHEEL_ARCHITECTURES, ONNX_WHEEL_GLIBC)
    return Build(
        None if obstacle else runtime,
        obstacle,
        system_libraries,
        ONNX_WHEELS if has_onnx_wheels and board.python <= ONNX_NEWEST_PYTHON else (),
        ONNX_PACKAGES if _is_among(board, ONNX_PACKAGE_ARCHITECTURES, ONNX_PACKAGE_GLIBC) else (),
    )


def onnx_advice(board: Board | None = None) -> str:
    """How to get ONNX Runtime on a board, by default this one, or why it can't be had."""
    board = board or this_board()
    build = build_for(board)
    if build.onnx_wheels:
        # Unpinned, pip would put a newer numpy over the one that Picamera2 was compiled against.
        pin = f" numpy=={_numpy_version()}" if build.system_libraries else ""
        return f"run `{sys.executable} -m pip install 'edgesight[onnx]'{pin}`"
    if build.onnx_packages:
        return f"run `sudo apt install {' '.join(build.onnx_packages)}`"
    if board.architecture in ONNX_PACKAGE_ARCHITECTURES:
        return f"on {board.architecture} it needs Debian 13 or later: upgrade, or use a TFLite model"
    if board.architecture in WHEEL_ARCHITECTURES:
        needs = f"glibc {dotted(ONNX_WHEEL_GLIBC)} or later, and Python {dotted(ONNX_NEWEST_PYTHON)} at most"
        return f"it needs {needs}: use such a system, or a TFLite model"
    return f"it has no build for {board.architecture}: use a TFLite model"


def _is_among(board: Board, architectures: tuple[str, ...], oldest_glibc: tuple[int, int]) -> bool:
    return board.architecture in architectures and (board.glibc or (0, 0)) >= oldest_glibc


def _numpy_version() -> str:
    return str(importlib.import_module("numpy").__version__)
