"""Gathering, on a machine with internet, the wheels for a board that has none."""

import importlib.util
import json
import sys
import tempfile
import zipfile
from dataclasses import asdict
from pathlib import Path

from edgesight.boards.builds import Board, build_for, dotted
from edgesight.errors import InputError
from installer.environment import ONVIF, PYPROJECT, SOURCE_ONLY, Recipe, name_of, system_numpy_version
from installer.steps import run

MANYLINUX2014_GLIBC_MINOR = 17


SYSTEM_YAML = "6.0"  # the oldest of the supported systems'; Apprise takes any


def describe(board: Board) -> str:
    numpy = system_numpy_version() if build_for(board).system_libraries else None
    return json.dumps(asdict(board) | {"features": sorted(board.features), "system_numpy": numpy}, indent=2)


def read_description(text: str) -> tuple[Board, str | None]:
    """The board, and the version of the system's numpy if it is to use that."""
    try:
        facts = json.loads(text)
        numpy = facts.pop("system_numpy")
        facts["python"] = tuple(facts["python"])
        facts["glibc"] = facts["glibc"] and tuple(facts["glibc"])
        facts["features"] = frozenset(facts["features"])
        return Board(**facts), numpy
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError("--board needs a file that `scripts/install --describe` wrote") from None


def download_wheels(folder: Path, recipe: Recipe, board: Board, system_numpy: str | None = None) -> None:
    wanted = [*recipe.requirements, *PYPROJECT["build-system"]["requires"]]
    _download(wanted, folder, recipe, board, system_numpy)


def download_onnx(folder: Path, recipe: Recipe, board: Board, system_numpy: str | None = None) -> None:
    _download(list(recipe.build.onnx_wheels), folder, recipe, board, system_numpy)


def _download(
    wanted: list[str], folder: Path, recipe: Recipe, board: Board, system_numpy: str | None
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        present = {"numpy": system_numpy, "pyyaml": SYSTEM_YAML} if system_numpy else {}
        placeholder = [_placeholder(Path(scratch), *each) for each in present.items()]
        options = [recipe.write_pins(Path(scratch)), *options_for(board), f"--dest={folder}"]
        run(*pip(Path(scratch)), "download", *options, *wanted, *placeholder)
        for path in placeholder:
            (folder / path.name).unlink()


def download_onvif(folder: Path, recipe: Recipe, board: Board) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        command, pins = pip(Path(scratch)), recipe.write_pins(Path(scratch))
        [source_only] = [line for line in ONVIF if name_of(line).lower() == SOURCE_ONLY]
        run(*command, "wheel", pins, "--no-deps", f"--wheel-dir={scratch}", source_only)
        options = [pins, *options_for(board), f"--find-links={scratch}", f"--dest={folder}"]
        run(*command, "download", *options, *ONVIF)


def pip(scratch: Path) -> list[str | Path]:
    """This machine's pip, as a command."""
    python = Path(sys.executable)
    if importlib.util.find_spec("pip") is None:  # Debian's Python has it only inside an environment
        run(python, "-m", "venv", scratch / "pip")
        python = scratch / "pip/bin/python"
    return [python, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def options_for(board: Board) -> list[str]:
    """They make pip choose that board's wheels."""
    platforms = [f"--platform={tag}" for tag in platform_tags(board)]
    return ["--only-binary=:all:", f"--python-version={dotted(board.python)}", *platforms]


def platform_tags(board: Board) -> list[str]:
    newest = board.glibc[1] if board.glibc else 0
    policies = [f"manylinux_2_{minor}" for minor in range(newest, MANYLINUX2014_GLIBC_MINOR - 1, -1)]
    return [f"{policy}_{board.architecture}" for policy in [*policies, "manylinux2014", "linux"]]


def _placeholder(folder: Path, name: str, version: str) -> Path:
    """An empty wheel: the one way to tell `pip download` what the board already has."""
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return path
