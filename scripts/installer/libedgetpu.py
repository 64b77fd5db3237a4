"""Offering the libedgetpu that matches the runtime. It is another project's package, so we ask first."""

import os
import platform
import shutil
import sys
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path

from edgesight.boards.builds import LIBEDGETPU_RELEASES, Build, Runtime
from edgesight.boards.coral import find_corals
from edgesight.errors import EdgesightError
from installer import packages
from installer.steps import Step, output_of

PACKAGES = ("libedgetpu1-std", "libedgetpu1-max")
DOWNLOAD_SECONDS = 30


def steps(build: Build, *, agreed: bool, can_install: bool = True) -> list[Step]:
    if not (agreed or find_corals()):
        return []
    if (runtime := build.runtime) is None:
        return [_note(f"A Coral needs a native runtime, and {build.why_no_runtime}. See docs/hardware.md")]
    installed = next(filter(None, map(packages.installed_version, PACKAGES)), None)
    if installed and installed.lower().startswith(runtime.libedgetpu):
        return []
    what = f"libedgetpu {runtime.libedgetpu}, which a Coral needs with {runtime.name}"
    if installed:
        what += f", in place of {installed}"
    if (url := package_url(runtime)) is None:
        return [_note(f"Left to you: install {what}\nfrom {LIBEDGETPU_RELEASES}; that pair is untried")]
    if not can_install:
        return [_note(f"Left to you: install {what}\nfrom {url}")]
    description = f"{'Install' if agreed else 'Offer'} {what}\n{url}"
    return [Step(description, lambda: _offer(url, agreed=agreed), "Models run on the CPU until it is there.")]


def package_url(runtime: Runtime) -> str | None:
    if (tag := runtime.libedgetpu_release) is None:
        return None
    system = platform.freedesktop_os_release()
    suite = f"ubuntu{system['VERSION_ID']}" if system["ID"] == "ubuntu" else system.get("VERSION_CODENAME")
    architecture = output_of("dpkg", "--print-architecture")
    return f"{LIBEDGETPU_RELEASES}/download/{tag}/{PACKAGES[0]}_{tag.lower()}.{suite}_{architecture}.deb"


def _note(text: str) -> Step:
    return Step(text, lambda: None)


def _offer(url: str, *, agreed: bool) -> None:
    if not (agreed or (sys.stdin.isatty() and input("    Install it? [y/N] ").lower().startswith("y"))):
        print("    Not installed. To have it, run this again with --libedgetpu.")
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # apt reads as a user of its own
        packages.install("--allow-downgrades", str(_fetch(url, Path(folder))))


def _fetch(url: str, folder: Path) -> Path:
    target = folder / url.rpartition("/")[2]
    mirror = os.environ.get("EDGESIGHT_MIRROR")
    if mirror and (copy := next(Path(mirror).rglob(target.name), None)):
        return shutil.copyfile(copy, target)
    try:
        with urllib.request.urlopen(url, timeout=DOWNLOAD_SECONDS) as response:
            target.write_bytes(response.read())
    except (OSError, HTTPException) as error:
        raise EdgesightError(f"can't download {target.name} ({error}); see {LIBEDGETPU_RELEASES}") from None
    return target
