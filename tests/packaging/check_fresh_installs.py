"""What users get: a new environment with nothing pinned. scripts/test-installs names the Pythons."""

import os
import subprocess
import tomllib
from dataclasses import replace

import pytest
from installer.environment import Recipe

from edgesight.boards.builds import build_for, this_board
from tests.support.daemon import BASE, Daemon
from tests.support.rtsp import RtspCamera
from tests.support.samples import YOLOX, sample
from tests.support.system import ROOT

PYTHONS = os.environ.get("EDGESIGHT_PYTHONS", "python3").split(":")
SYSTEM_PYTHON = "/usr/bin/python3"
TEST_TOOLS = ["hypothesis", "psutil", "pytest", "pytest-timeout", "pytest-xdist", "tomli-w"]
# Those that lean on PyAV, OpenCV, Pillow, requests, paho or the ssl module.
LIBRARY_TESTS = [
    "tests/alerts/test_clip_files.py",
    "tests/cameras",
    "tests/cli/test_replay.py",
    "tests/models/test_decoders.py",
    "tests/models/test_geometry.py",
    "tests/mqtt/test_login.py",
    "tests/mqtt/test_websockets.py",
]
# Tests that use each library of an extra.
EXTRA_TESTS = {
    "checkpoints": ["tests/graph/test_words.py", "tests/graph/test_program.py"],
    "demo": ["tests/cli/test_demo.py::test_with_no_download_the_self_test_runs"],
    "onnx": [
        "tests/inference/test_onnx.py::test_separate_weights_are_read_from_beside_the_model",
        "tests/inference/test_onnx.py::test_loading_and_running_makes_no_connection",
    ],
    "onvif": ["tests/cameras/test_onvif.py"],
    "systemd": ["tests/install/test_notify.py", "tests/install/test_logs.py"],
}
DEVELOPERS_EXTRAS = {"lint", "plot", "test", "test-picamera2"}  # only ever installed with the pins
OWN_ENVIRONMENT = {"tflite-runtime"}  # scripts/test-tflite-runtime installs it with nothing pinned
VERSIONS = (
    "import av, cv2, numpy, sys; print(sys.version, av.__version__, cv2.__version__, numpy.__version__)"
)


def pip(venv, *arguments):
    subprocess.run([venv / "bin/python", "-m", "pip", "--quiet", *arguments], check=True)


def evaluate(venv, code):
    return subprocess.check_output([venv / "bin/python", "-I", "-c", code], text=True).strip()


def build_wheel(venv):
    pip(venv, "wheel", "--no-deps", "--wheel-dir", venv, ROOT)
    return next(venv.glob("*.whl"))


@pytest.fixture
def check_daemon(tmp_path, broker, subscriber, capsys):
    def check_daemon(venv):
        assert evaluate(venv, "import edgesight; print(edgesight.__file__)").startswith(str(venv))
        with capsys.disabled():
            print(f"\nPython, PyAV, OpenCV, numpy: {evaluate(venv, VERSIONS)}")
        sample(YOLOX)
        with RtspCamera(tmp_path, sample("one_by_one.mp4")) as camera:
            cameras = {"room": {"source": camera.url, "labels": ["person"]}}
            with Daemon(tmp_path, broker.port, program=[venv / "bin/edgesight"], cameras=cameras) as daemon:
                events = [got.json for got in subscriber.wait_count(f"{BASE}/room/event", 3, seconds=120)]
                assert daemon.stop() == 0
                assert "Warning" not in daemon.log and "WARNING" not in daemon.log
        assert [(each["type"], each["label"]) for each in events[:3]] == [
            ("start", "person"),
            ("end", "person"),
            ("start", "person"),
        ]
        assert subscriber.wait(f"{BASE}/room/result").json["backend"] == "xnnpack"

    return check_daemon


def run_tests(venv, tests, *, may_skip):
    pip(venv, "install", *TEST_TOOLS)
    command = [venv / "bin/python", "-m", "pytest", "--quiet", "--numprocesses=2", *tests]
    no_skips = {"EDGESIGHT_NO_SKIPS": "" if may_skip else "1"}
    subprocess.run(command, check=True, cwd=ROOT, env=os.environ | no_skips)


def check_libraries(venv):
    """A test may skip there, for what an old library lacks."""
    run_tests(venv, LIBRARY_TESTS, may_skip=True)


def check_extras(venv, wheel):
    pip(venv, "install", f"{wheel}[{','.join(EXTRA_TESTS)}]")
    run_tests(venv, [test for tests in EXTRA_TESTS.values() for test in tests], may_skip=False)


def test_no_extra_goes_untried():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras.keys() == EXTRA_TESTS.keys() | DEVELOPERS_EXTRAS | OWN_ENVIRONMENT


@pytest.mark.parametrize("python", PYTHONS)
def test_from_a_wheel(python, tmp_path, check_daemon):
    subprocess.run([python, "-m", "venv", venv := tmp_path / "venv"], check=True)
    pip(venv, "install", wheel := build_wheel(venv))
    check_daemon(venv)
    check_libraries(venv)
    check_extras(venv, wheel)


@pytest.mark.parametrize("python", PYTHONS)
def test_from_a_git_url(python, tmp_path, check_daemon):
    subprocess.run([python, "-m", "venv", venv := tmp_path / "venv"], check=True)
    pip(venv, "install", f"git+{ROOT.as_uri()}")
    check_daemon(venv)


def test_on_the_systems_libraries(tmp_path, check_daemon):
    """On Debian 12, these are the floors."""
    subprocess.run(
        [SYSTEM_PYTHON, "-m", "venv", "--system-site-packages", venv := tmp_path / "venv"], check=True
    )
    recipe = Recipe(replace(build_for(this_board()), system_libraries=True))
    pip(
        venv,
        "install",
        *recipe.requirements,
        f"numpy=={evaluate(venv, 'import numpy; print(numpy.__version__)')}",
    )
    pip(venv, "install", "--no-deps", build_wheel(venv))
    for library in ("av", "cv2", "numpy", "PIL"):
        assert evaluate(venv, f"import {library}; print({library}.__file__)").startswith("/usr/lib/")
    check_daemon(venv)
    check_libraries(venv)
