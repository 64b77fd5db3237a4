"""The system's packages."""

import shutil
from dataclasses import replace
from pathlib import Path

from edgesight.boards.builds import LIBRARY_PACKAGES, XNNPACK_PACKAGE, Board, Build, has_pi_camera
from edgesight.errors import EdgesightError
from installer.environment import WITHOUT_ONNX
from installer.steps import Step, output_of, run

AT_RUN_TIME = ("python3-systemd", "libusb-1.0-0", "openssl")  # openssl makes the page's certificate
ALWAYS = ("python3-venv", *AT_RUN_TIME)
OPENBLAS = "libopenblas0-pthread"
PICAMERA2 = "python3-picamera2"
RASPBERRY_PI_OS_MARK = Path("/etc/rpi-issue")


def with_picamera2(board: Board, *, asked: bool) -> Board:
    """The board as it will be. Raspberry Pi OS Lite lacks Picamera2, and having it changes the build."""
    wanted = asked or (has_pi_camera() and (RASPBERRY_PI_OS_MARK.exists() or _is_offered(PICAMERA2)))
    return replace(board, has_picamera2=True) if wanted else board


def steps(build: Build, *, offline: bool, picamera2: bool = False) -> list[Step]:
    if not shutil.which("apt-get"):
        raise EdgesightError("this needs Raspberry Pi OS, Debian or Ubuntu. Elsewhere, see docs/install.md")
    wanted = [*ALWAYS, *(LIBRARY_PACKAGES if build.system_libraries else ())]
    wanted += [PICAMERA2] if picamera2 else []
    plan = []
    if missing := [name for name in wanted if not installed_version(name)]:
        plan.append(Step(f"Install system packages: {' '.join(missing)}", lambda: install(*missing)))
    if build.runtime is None and not installed_version(OPENBLAS):
        what = f"Install {OPENBLAS}, for the numpy backend's matrix products"
        plan.append(Step(what, lambda: install(OPENBLAS), "It works without, but more slowly."))
    if _needs_xnnpack(build):
        what = f"Install {XNNPACK_PACKAGE}, for the xnnpack backend"
        plan.append(Step(what, lambda: install(XNNPACK_PACKAGE), "It works without, but more slowly."))
    if onnx := [name for name in build.onnx_packages if not installed_version(name)]:
        plan.append(Step(f"Install {' '.join(onnx)}, for ONNX models", lambda: install(*onnx), WITHOUT_ONNX))
    update = Step("Update the package lists", lambda: _apt("update"), "Going on with the old lists.")
    return [update, *plan] if plan and not offline else plan


def installed_version(package: str) -> str | None:
    answer = output_of("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Version}\n", package)
    return next((line.split()[1] for line in answer.splitlines() if line.startswith("installed ")), None)


def install(*packages: str) -> None:
    _apt("install", "--yes", "--no-install-recommends", *packages)


def _needs_xnnpack(build: Build) -> bool:
    if (build.runtime and build.runtime.has_xnnpack) or installed_version(XNNPACK_PACKAGE):
        return False
    # A new system may have no package lists yet, and then only trying can tell.
    return _is_offered(XNNPACK_PACKAGE) or not _is_offered("libc6")


def _is_offered(package: str) -> bool:
    return bool(shutil.which("apt-cache") and output_of("apt-cache", "madison", package))


def _apt(*arguments: str) -> None:
    # A board that has just booted is often busy with its unattended upgrades.
    lock_timeout = "--option=DPkg::Lock::Timeout=300"
    run("apt-get", "-qq", lock_timeout, *arguments, env={"DEBIAN_FRONTEND": "noninteractive"})
