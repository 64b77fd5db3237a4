"""The system's packages."""

import shutil

from edgesight.boards.builds import LIBRARY_PACKAGES, Build
from edgesight.errors import EdgesightError
from installer.steps import Step, output_of, run

ALWAYS = ("python3-venv", "python3-systemd", "libusb-1.0-0")
OPENBLAS = "libopenblas0-pthread"


def steps(build: Build, *, offline: bool) -> list[Step]:
    if not shutil.which("apt-get"):
        raise EdgesightError("this needs Raspberry Pi OS, Debian or Ubuntu. Elsewhere, see docs/install.md")
    wanted = [*ALWAYS, *(LIBRARY_PACKAGES if build.system_libraries else ())]
    plan = []
    if missing := [name for name in wanted if not installed_version(name)]:
        plan.append(Step(f"Install system packages: {' '.join(missing)}", lambda: install(*missing)))
    if build.runtime is None and not installed_version(OPENBLAS):
        what = f"Install {OPENBLAS}, for the numpy backend's matrix products"
        plan.append(Step(what, lambda: install(OPENBLAS), "It works without, but more slowly."))
    update = Step("Update the package lists", lambda: _apt("update"), "Going on with the old lists.")
    return [update, *plan] if plan and not offline else plan


def installed_version(package: str) -> str | None:
    answer = output_of("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Version}\n", package)
    return next((line.split()[1] for line in answer.splitlines() if line.startswith("installed ")), None)


def install(*packages: str) -> None:
    _apt("install", "--yes", "--no-install-recommends", *packages)


def _apt(*arguments: str) -> None:
    # A board that has just booted is often busy with its unattended upgrades.
    patience = "--option=DPkg::Lock::Timeout=300"
    run("apt-get", "-qq", patience, *arguments, env={"DEBIAN_FRONTEND": "noninteractive"})
