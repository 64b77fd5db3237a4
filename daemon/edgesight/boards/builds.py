"""Which runtime, libedgetpu and libraries fit which board.

The installer reads this table before anything is installed, so it needs only the standard library.
The markers in pyproject.toml repeat as much of it as markers can say, and a test keeps the two in step.
"""

from dataclasses import dataclass

from edgesight.boards.board import Board, dotted, this_board

__all__ = ["RUNTIMES", "Board", "Build", "Runtime", "build_for", "this_board"]

WHEEL_ARCHITECTURES = ("x86_64", "aarch64")  # PyPI has the libraries below for these
WHEEL_GLIBC = (2, 27)
LIBRARY_WHEELS = ("numpy>=1.24,<3", "opencv-python-headless>=4.6,<6", "av>=10,<20", "pillow>=9.4,<14")
LIBRARY_PACKAGES = ("python3-numpy", "python3-opencv", "python3-av", "python3-pil")
LIBEDGETPU_RELEASES = "https://github.com/feranick/libedgetpu/releases"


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

    @property
    def requirement(self) -> str:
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
    ),
)


@dataclass(frozen=True)
class Build:
    runtime: Runtime | None  # None leaves the capi, numpy and remote backends
    why_no_runtime: str | None
    system_libraries: bool  # numpy, OpenCV, PyAV and Pillow come from the system's packages, not from PyPI

    def __str__(self) -> str:
        runtime = self.runtime.name if self.runtime else f"the numpy backend ({self.why_no_runtime})"
        source = "the system's packages" if self.system_libraries else "PyPI"
        return f"{runtime}, with numpy, OpenCV and PyAV from {source}"


def build_for(board: Board) -> Build:
    has_wheels = board.architecture in WHEEL_ARCHITECTURES and (board.glibc or (0, 0)) >= WHEEL_GLIBC
    # Picamera2 is compiled against the system's numpy, and fails to import under any other.
    system_libraries = board.has_picamera2 or not has_wheels

    runtime = next((each for each in RUNTIMES if board.architecture in each.architectures), None)
    obstacle = runtime.obstacle(board) if runtime else f"no runtime has a wheel for {board.architecture}"
    return Build(None if obstacle else runtime, obstacle, system_libraries)
