import platform
import subprocess
import sys
from dataclasses import replace

import pytest
from installer.environment import PYPROJECT, TESTED_VERSIONS, Recipe, name_of
from packaging.requirements import Requirement
from packaging.version import Version

from edgesight.boards.builds import Board, build_for, interpreter_architecture, onnx_advice, this_board
from tests.support.system import ROOT

NEON = frozenset({"neon", "vfpv4", "hard-float"})
PC = Board("x86_64", "x86_64", python=(3, 11), glibc=(2, 36))
PI_64 = replace(PC, architecture="aarch64", kernel_architecture="aarch64")
PI_2 = replace(PC, architecture="armv7l", kernel_architecture="armv7l", features=NEON)
PI_ZERO = replace(PC, architecture="armv6l", kernel_architecture="armv6l", features=frozenset({"hard-float"}))
RISCV = replace(PC, architecture="riscv64", kernel_architecture="riscv64", python=(3, 13))


@pytest.mark.parametrize(
    ("board", "runtime", "system_libraries", "reason"),
    [
        (PC, "ai-edge-litert", False, None),
        (PI_64, "ai-edge-litert", False, None),
        (replace(PI_64, python=(3, 13)), "ai-edge-litert", False, None),
        (replace(PI_64, has_picamera2=True), "ai-edge-litert", True, None),
        (replace(PI_64, glibc=(2, 26)), None, True, "glibc 2.34"),
        (replace(PI_64, glibc=(2, 31)), None, False, "glibc 2.34"),
        (replace(PI_64, glibc=None), None, True, "glibc 2.34"),
        (PI_2, "tflite-runtime", True, None),
        (replace(PI_2, kernel_architecture="aarch64"), "tflite-runtime", True, None),
        (replace(PI_2, features=NEON - {"vfpv4"}), None, True, "needs vfpv4"),
        (replace(PI_2, features=frozenset({"hard-float"})), None, True, "needs neon and vfpv4"),
        (replace(PI_2, features=NEON - {"hard-float"}), None, True, "needs hard-float"),
        (replace(PI_2, glibc=(2, 31)), None, True, "glibc 2.34"),
        (replace(PI_2, python=(3, 13)), None, True, "Python 3.13"),
        (PI_ZERO, None, True, "armv6l"),
        (RISCV, None, True, "riscv64"),
    ],
)
def test_each_board_gets_its_build(board, runtime, system_libraries, reason):
    build = build_for(board)
    assert (build.runtime and build.runtime.name, build.system_libraries) == (runtime, system_libraries)
    assert reason in str(build) if reason else build.why_no_runtime is None


@pytest.mark.parametrize(
    ("kernel", "bits", "architecture"),
    [
        ("aarch64", 64, "aarch64"),
        ("aarch64", 32, "armv7l"),
        ("armv8l", 32, "armv7l"),
        ("armv6l", 32, "armv6l"),
        ("x86_64", 32, "i686"),
    ],
)
def test_the_interpreter_decides_the_architecture(kernel, bits, architecture):
    assert interpreter_architecture(kernel, bits) == architecture


@pytest.mark.parametrize("minor", range(11, 16))
@pytest.mark.parametrize("board", [PC, PI_64, PI_2, PI_ZERO, RISCV], ids=lambda board: board.architecture)
def test_plain_pip_picks_what_the_table_picks(board, minor):
    markers = {"platform_machine": board.architecture, "python_version": f"3.{minor}"}
    declared = map(Requirement, PYPROJECT["project"]["dependencies"])
    by_pip = {(r.name, r.specifier) for r in declared if not r.marker or r.marker.evaluate(markers)}
    recipe = Recipe(build_for(replace(board, python=(3, minor))))
    by_table = {(r.name, r.specifier) for r in map(Requirement, recipe.requirements)}

    assert by_table <= by_pip
    assert {name for name, _ in by_pip - by_table} <= {"numpy"}  # pip is content with the system's
    numpy_2_allowed = all("2.0" in versions for name, versions in by_pip if name == "numpy")
    assert numpy_2_allowed == ("tflite-runtime" not in dict(by_pip))


@pytest.mark.parametrize(
    ("board", "advice"),
    [
        (PC, "-m pip install 'edgesight[onnx]'`"),
        (replace(PI_64, has_picamera2=True), "'edgesight[onnx]' numpy=="),
        (replace(PI_64, glibc=(2, 27)), "needs glibc 2.28"),
        (replace(PI_2, glibc=(2, 41)), "apt install python3-onnx python3-onnxruntime`"),
        (replace(RISCV, glibc=(2, 41)), "apt install python3-onnx python3-onnxruntime`"),
        (PI_2, "needs Debian 13"),
        (replace(PI_ZERO, glibc=(2, 41)), "no build for armv6l"),
    ],
)
def test_each_board_is_told_how_to_get_onnx_runtime(board, advice):
    assert advice in onnx_advice(board)


@pytest.mark.parametrize("board", [PC, PI_64, PI_2, PI_ZERO, RISCV], ids=lambda board: board.architecture)
@pytest.mark.parametrize("minor", [11, 14, 15])
def test_the_onnx_extra_picks_what_the_table_picks(board, minor):
    markers = {"platform_machine": board.architecture, "python_version": f"3.{minor}"}
    declared = map(Requirement, PYPROJECT["project"]["optional-dependencies"]["onnx"])
    by_table = map(Requirement, build_for(replace(board, python=(3, minor))).onnx_wheels)
    by_pip = {(r.name, r.specifier) for r in declared if r.marker.evaluate(markers)}
    assert by_pip == {(r.name, r.specifier) for r in by_table}


BOUNDED = "ai-edge-litert amqtt av cattrs opencv-python-headless paho-mqtt pillow requests tflite waitress"


@pytest.mark.parametrize("name", BOUNDED.split())
def test_a_library_that_we_lean_on_is_bounded_above_its_tested_version(name):
    project = PYPROJECT["project"]
    declared = map(Requirement, project["dependencies"] + project["optional-dependencies"]["demo"])
    [versions] = [each.specifier for each in declared if each.name == name]
    tested = Version(dict(pin.split("==") for pin in TESTED_VERSIONS)[name])
    assert tested in versions
    assert f"{tested.major + 2}.0" not in versions


def test_a_32_bit_system_on_a_64_bit_kernel_is_given_no_64_bit_wheel():
    board = replace(PI_2, kernel_architecture="aarch64")
    requirements = Recipe(build_for(board)).requirements
    assert "tflite-runtime==2.14.0" in requirements
    assert not {"ai-edge-litert", "opencv-python-headless", "av", "numpy"} & set(map(name_of, requirements))
    assert "armv7l (hard-float, neon, vfpv4) on a 64-bit kernel" in str(board)


def test_this_board_is_this_interpreter():
    board = this_board()
    assert (board.kernel_architecture, board.python) == (platform.machine(), sys.version_info[:2])


def test_the_table_needs_only_the_standard_library():
    code = "from edgesight.boards.builds import *; print(build_for(this_board()))"
    bare = [sys.executable, "-S", "-c", code]
    assert "numpy, OpenCV and PyAV" in subprocess.check_output(bare, cwd=ROOT / "daemon", text=True)
