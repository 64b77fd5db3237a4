"""A Python environment that holds edgesight and the builds that fit the board."""

import hashlib
import importlib.metadata
import re
import shutil
import sys
import sysconfig
import tomllib
from dataclasses import dataclass
from pathlib import Path

from edgesight import __version__
from edgesight.boards.builds import LIBRARY_WHEELS, RUNTIMES, Build
from edgesight.errors import InputError
from installer.places import CLONE, CURRENT
from installer.steps import run

PYPROJECT = tomllib.loads((CLONE / "pyproject.toml").read_text())
EXTRAS = ("demo", "checkpoints")
EXTRAS_RECORD = "extras.txt"
DEBIAN_SYSTEMD_PYTHON = Path("/usr/lib/python3/dist-packages/systemd")


@dataclass(frozen=True)
class Recipe:
    build: Build
    extras: tuple[str, ...] = ()
    wheels: Path | None = None  # a folder that stands in for the package index

    @property
    def requirements(self) -> list[str]:
        """Those of pyproject.toml, with the table in place of its markers, which can't see the CPU."""
        project = PYPROJECT["project"]
        decided_by_table = {*map(name_of, LIBRARY_WHEELS), *(runtime.name for runtime in RUNTIMES)}
        wanted = [line for line in project["dependencies"] if name_of(line) not in decided_by_table]
        wanted += [line for extra in self.extras for line in project["optional-dependencies"][extra]]
        if self.build.runtime:
            wanted.append(self.build.runtime.requirement)
        if not self.build.system_libraries:
            wanted += LIBRARY_WHEELS
        return sorted(wanted)

    @property
    def release_name(self) -> str:
        """Changes whenever the environment would, so that a second run can keep the first one's."""
        digest = hashlib.sha256(repr((sys.version_info[:2], self.requirements)).encode())
        for path in sorted((CLONE / "daemon").rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(bytes(path.relative_to(CLONE)) + path.read_bytes())
        return f"{__version__}-{digest.hexdigest()[:8]}"

    def describe(self, folder: Path) -> str:
        source = f" from the wheels in {self.wheels}" if self.wheels else ""
        return f"Build {folder}{source}\n{' '.join(self.requirements)}"


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0]


def create(folder: Path, recipe: Recipe) -> None:
    system = recipe.build.system_libraries
    run(sys.executable, "-m", "venv", *(["--system-site-packages"] if system else []), folder)
    pip = [str(folder / "bin/pip"), "install", "--quiet", "--disable-pip-version-check", "--no-cache-dir"]
    if recipe.wheels:
        pip += ["--no-index", f"--find-links={recipe.wheels}"]
    # Unpinned, pip would put a newer numpy over the one that the system's OpenCV was compiled against.
    pin = [f"numpy=={system_numpy_version()}"] if system else []
    run(*pip, "--prefer-binary", *recipe.requirements, *pin)
    run(*pip, "--no-deps", "--force-reinstall", CLONE)
    if not system:
        _borrow_systemd_python(folder)
    shutil.copytree(CLONE / "docs", folder / "docs", dirs_exist_ok=True, copy_function=shutil.copyfile)
    (folder / EXTRAS_RECORD).write_text(" ".join(recipe.extras))
    verify(folder)


def installed_extras() -> list[str]:
    """An upgrade keeps them, as the config may depend on them."""
    record = CURRENT / EXTRAS_RECORD
    return [name for name in record.read_text().split() if name in EXTRAS] if record.exists() else []


def verify(folder: Path) -> None:
    """The runtime is left out: the daemon tries that in a worker, and passes over one that crashes."""
    run(folder / "bin/python", "-I", "-c", "import av, cv2, edgesight.cli.run")


def system_numpy_version() -> str:
    try:
        return importlib.metadata.version("numpy")
    except importlib.metadata.PackageNotFoundError:
        raise InputError("this board needs the system's numpy: install python3-numpy first") from None


def _borrow_systemd_python(folder: Path) -> None:
    """It has no wheel. Linking Debian's saves a compiler, and lets no other system package in."""
    link = Path(sysconfig.get_path("platlib", "venv", {"platbase": str(folder)})) / "systemd"
    if DEBIAN_SYSTEMD_PYTHON.is_dir() and not link.exists():
        link.symlink_to(DEBIAN_SYSTEMD_PYTHON)
