"""The board, the build that suits it, and what is in fact installed."""

import importlib
import importlib.util
from collections.abc import Iterator

from edgesight import __version__
from edgesight.boards.builds import RUNTIMES, build_for, this_board
from edgesight.diagnosis.checks import Check
from edgesight.diagnosis.trial import DEADLINE, Failure, numpy_mismatch, pip
from edgesight.errors import Unavailable
from edgesight.inference.isolation import call_isolated

_LIBRARIES = {  # by module: the name, PyPI's package and Debian's
    "numpy": ("numpy", "numpy", "python3-numpy"),
    "cv2": ("OpenCV", "opencv-python-headless", "python3-opencv"),
    "av": ("PyAV", "av", "python3-av"),
}


def check_board() -> Iterator[Check]:
    board = this_board()
    yield Check("board", "ok", str(board))
    yield Check("build", "ok", f"edgesight {__version__}; for this board: {build_for(board)}")


def check_libraries() -> Iterator[Check]:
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
    return next(
        (each.name for each in RUNTIMES if importlib.util.find_spec(each.name.replace("-", "_"))), None
    )


def version_of(module: str) -> str:
    return str(importlib.import_module(module).__version__)


def _check_import(name: str, module: str, fix: str) -> Check:
    try:
        return Check(name, "ok", call_isolated(f"{__name__}:version_of", module, deadline=DEADLINE))
    except Unavailable as error:
        mismatch = numpy_mismatch(name, name, Failure(str(error)))
        return mismatch or Check(name, "failed", f"it can't be imported: {error}", fix)
