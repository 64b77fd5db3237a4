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
from installer.environment import PYPROJECT, Recipe, system_numpy_version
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


def download_wheels(folder: Path, recipe: Recipe, board: Board, system_numpy: str | None) -> None:
    wanted = [*recipe.requirements, *PYPROJECT["build-system"]["requires"]]
    options = ["--only-binary=:all:", f"--python-version={dotted(board.python)}", f"--dest={folder}"]
    options += [f"--platform={tag}" for tag in platform_tags(board)]
    with tempfile.TemporaryDirectory() as scratch:
        python = Path(sys.executable)
        if importlib.util.find_spec("pip") is None:  # Debian's Python has it only inside an environment
            run(python, "-m", "venv", scratch)
            python = Path(scratch, "bin/python")
        present = {"numpy": system_numpy, "pyyaml": SYSTEM_YAML} if system_numpy else {}
        placeholder = [_placeholder(Path(scratch), *each) for each in present.items()]
        pins = recipe.write_pins(Path(scratch))
        run(python, "-m", "pip", "download", "--quiet", pins, *options, *wanted, *placeholder)
        for path in placeholder:
            (folder / path.name).unlink()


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
