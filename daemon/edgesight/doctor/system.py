"""Checks of the board, the installed libraries and the cameras."""

import importlib
import importlib.util
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from edgesight import __version__
from edgesight.boards.builds import RUNTIMES, build_for, this_board
from edgesight.config.loading import load_config
from edgesight.config.schema import Config
from edgesight.doctor.checks import TIMEOUT, Check, numpy_mismatch, pip
from edgesight.errors import EdgesightError, Unavailable
from edgesight.inference.defaults import default_detector
from edgesight.plumbing.isolation import call_isolated

_LIBRARIES = {  # by module: the name, PyPI's package and Debian's
    "numpy": ("numpy", "numpy", "python3-numpy"),
    "cv2": ("OpenCV", "opencv-python-headless", "python3-opencv"),
    "av": ("PyAV", "av", "python3-av"),
}

_AT_ONCE = 4
_FIX = "check its `source` and login; if the service has the camera open, stop that first"
_IN_USE_FIX = "if that is the service, all is well; to try the camera, run `sudo systemctl stop edgesight`"


def check_board(config: Config) -> Iterator[Check]:
    """Describe the board, and the build and the detector that fit it."""
    board = this_board()
    yield Check("board", "ok", str(board))
    yield Check("build", "ok", f"edgesight {__version__}; for this board: {build_for(board)}")
    yield Check("detector", "ok", f"the default is {default_detector(config)}")


def check_libraries() -> Iterator[Check]:
    """Import the runtime, numpy, OpenCV and PyAV, each in its own process."""
    build = build_for(this_board())
    if runtime := installed_runtime():
        yield _check_import(runtime, runtime.replace("-", "_"), pip("install", "--force-reinstall", runtime))
    elif build.runtime:
        yield Check("runtime", "no_runtime", "none is installed", pip("install", build.runtime.requirement))
    else:
        yield Check("runtime", "unavailable", f"none is installed: {build.why_no_runtime}")
    for module, (name, wheel, package) in _LIBRARIES.items():
        fix = f"run `sudo apt install {package}`" if build.system_libraries else pip("install", wheel)
        yield _check_import(name, module, fix)


def installed_runtime() -> str | None:
    """The package name of the runtime that a worker would load."""
    return next(
        (each.name for each in RUNTIMES if importlib.util.find_spec(each.name.replace("-", "_"))), None
    )


def version_of(module: str) -> str:
    """Import a module and give its version. Runs in a child process."""
    return str(importlib.import_module(module).__version__)


def _check_import(name: str, module: str, fix: str) -> Check:
    try:
        return Check(name, "ok", call_isolated(f"{__name__}:version_of", module, timeout=TIMEOUT))
    except Unavailable as error:
        mismatch = numpy_mismatch(name, name, error)
        return mismatch or Check(name, "failed", f"it can't be imported: {error}", fix)


def check_local_cameras() -> Iterator[Check]:
    """List the cameras that are plugged in."""
    try:
        found = call_isolated("edgesight.cameras.discovery:list_local", timeout=TIMEOUT)
    except Unavailable as error:
        yield Check("local", "failed", f"can't look for cameras: {error}")
        return
    if not found:
        yield Check("local", "no_device", "no camera is plugged in")
    for camera in found:
        yield Check(
            camera["source"], "failed" if camera["problem"] else "ok", camera["name"], camera["problem"]
        )


def check_configured_cameras(config: Config, config_file: Path) -> Iterator[Check]:
    """Take one frame from each camera of the config."""

    def check(name: str) -> Check:
        timeout = TIMEOUT + config.cameras[name].timeout
        try:
            return Check(name, *call_isolated(f"{__name__}:grab", config_file, name, timeout=timeout))
        except EdgesightError as error:
            return Check(name, "failed", str(error), _FIX)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        yield from pool.map(check, config.cameras)


def grab(config_file: str, name: str) -> tuple[str, str, str | None]:
    """Waits for one frame. Gives the verdict, detail and fix of its check. Runs in a child process."""
    from edgesight.cameras.discovery import is_busy
    from edgesight.cameras.frame import Frame
    from edgesight.cameras.frame_queue import Ended, Offline
    from edgesight.cameras.reader import CameraReader

    reader = CameraReader(name, load_config(Path(config_file)).cameras[name])
    started = time.monotonic()
    reader.start()
    try:
        while True:
            match reader.take(None):
                case Frame(picture=picture):
                    seconds = time.monotonic() - started
                    return "ok", f"gave a {picture.width}x{picture.height} frame after {seconds:.1f} s", None
                case Offline(reason=reason) if is_busy(reason):
                    return "in_use", reason, _IN_USE_FIX
                case Offline(reason=reason):
                    raise Unavailable(reason)
                case Ended(error=error):
                    raise error or Unavailable("it holds no frame")
    finally:
        reader.stop()
