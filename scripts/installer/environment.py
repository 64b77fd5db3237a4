"""A Python environment that holds edgesight and the builds that fit the board."""

import hashlib
import importlib.metadata
import re
import shutil
import sys
import sysconfig
import tempfile
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from edgesight import __version__
from edgesight.boards.builds import LIBRARY_WHEELS, RUNTIMES, Build
from edgesight.errors import EdgesightError, InputError
from installer.places import CLONE, CURRENT
from installer.steps import Step, run

PYPROJECT = tomllib.loads((CLONE / "pyproject.toml").read_text())
TESTED_VERSIONS = [line for line in (CLONE / "constraints.txt").read_text().splitlines() if "==" in line]
EXTRAS = ("demo", "checkpoints")
ONVIF = PYPROJECT["project"]["optional-dependencies"]["onvif"]
SOURCE_ONLY = "wsdiscovery"  # of ONVIF: it has no wheel, but is plain Python
WITHOUT_ONVIF = "The page won't search for cameras; it still takes their addresses."
WITHOUT_ONNX = "ONNX models won't run; TFLite ones will."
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
    def pins(self) -> list[str]:
        """The tested versions, as far as this board can take them."""
        pins = TESTED_VERSIONS
        if self.build.system_libraries:  # what else is compiled must suit the system's numpy and CPU
            core = {name_of(line) for line in replace(self, extras=()).requirements}
            pins = [pin for pin in pins if name_of(pin) in core]
        if self.wheels:  # a folder that was filled by other means has the last word
            present = {"==".join(file.name.lower().split("-")[:2]) for file in self.wheels.glob("*.whl")}
            pins = [pin for pin in pins if re.sub(r"[-.](?=.*==)", "_", pin) in present]
        return pins

    def write_pins(self, folder: Path) -> str:
        """Returns the option that makes pip keep to them."""
        (folder / "constraints.txt").write_text("\n".join(self.pins))
        return f"--constraint={folder / 'constraints.txt'}"

    @property
    def release_name(self) -> str:
        """Changes whenever the environment would, so that a second run can keep the first one's."""
        digest = hashlib.sha256(repr((sys.version_info[:2], self.requirements, self.pins)).encode())
        for path in sorted((CLONE / "daemon").rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(bytes(path.relative_to(CLONE)) + path.read_bytes())
        return f"{__version__}-{digest.hexdigest()[:8]}"

    def describe(self, folder: Path) -> str:
        source = f" from the wheels in {self.wheels}" if self.wheels else ""
        return f"Build {folder}{source}, and try it on a short clip\n{' '.join(self.requirements)}"


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0]


def create(folder: Path, recipe: Recipe) -> None:
    system = recipe.build.system_libraries
    run(sys.executable, "-m", "venv", *(["--system-site-packages"] if system else []), folder)
    pip = _pip_install(folder, recipe)
    run(*pip, "--prefer-binary", recipe.write_pins(folder), *recipe.requirements, *_numpy_pin(recipe))
    run(*pip, "--no-deps", "--force-reinstall", CLONE)
    if not system:
        _borrow_systemd_python(folder)
    shutil.copytree(CLONE / "docs", folder / "docs", dirs_exist_ok=True, copy_function=shutil.copyfile)
    (folder / EXTRAS_RECORD).write_text(" ".join(recipe.extras))
    verify(folder)


def optional_steps(folder: Path, recipe: Recipe) -> list[Step]:
    """What edgesight can do without. Wheels only, so that a board with none fails at once."""

    def add(*wanted: str) -> None:
        options = ["--only-binary=:all:", recipe.write_pins(folder)]
        run(*_pip_install(folder, recipe), *options, *wanted, *_numpy_pin(recipe))

    source = [] if recipe.wheels else [f"--no-binary={SOURCE_ONLY}"]
    what = f"Add the libraries that find ONVIF cameras\n{' '.join(ONVIF)}"
    plan = [Step(what, lambda: add(*source, *ONVIF), WITHOUT_ONVIF)]
    if onnx := recipe.build.onnx_wheels:
        plan.append(Step(f"Add ONNX Runtime\n{' '.join(onnx)}", lambda: add(*onnx), WITHOUT_ONNX))
    return plan


def installed_extras() -> list[str]:
    """An upgrade keeps them, as the config may depend on them."""
    record = CURRENT / EXTRAS_RECORD
    return [name for name in record.read_text().split() if name in EXTRAS] if record.exists() else []


def verify(folder: Path) -> None:
    """A runtime that crashes is passed over here, as the daemon would."""
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(__file__).with_name("smoke_test.py")
        try:
            run(folder / "bin/python", "-I", script, scratch, env={"CACHE_DIRECTORY": scratch})
        except EdgesightError:
            raise EdgesightError(f"{folder} can't take a clip through a model; the cause is above") from None


def system_numpy_version() -> str:
    try:
        return importlib.metadata.version("numpy")
    except importlib.metadata.PackageNotFoundError:
        raise InputError("this board needs the system's numpy: install python3-numpy first") from None


def _numpy_pin(recipe: Recipe) -> list[str]:
    """Unpinned, pip would put a newer numpy over the one that the system's OpenCV was compiled against."""
    return [f"numpy=={system_numpy_version()}"] if recipe.build.system_libraries else []


def _pip_install(folder: Path, recipe: Recipe) -> list[str]:
    pip = [str(folder / "bin/pip"), "install", "--quiet", "--disable-pip-version-check", "--no-cache-dir"]
    return [*pip, "--no-index", f"--find-links={recipe.wheels}"] if recipe.wheels else pip


def _borrow_systemd_python(folder: Path) -> None:
    """It has no wheel. Linking Debian's saves a compiler, and lets no other system package in."""
    link = Path(sysconfig.get_path("platlib", "venv", {"platbase": str(folder)})) / "systemd"
    if DEBIAN_SYSTEMD_PYTHON.is_dir() and not link.exists():
        link.symlink_to(DEBIAN_SYSTEMD_PYTHON)
