"""FFmpeg's real V4L2 code, against a stand-in for the kernel's driver (webcam.c)."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cameras.watching import encoded, watching
from tests.support.system import ROOT, tool

RED_FRAMES = {
    "MJPG": encoded(),
    "YUYV": bytes([81, 90, 81, 240]) * (32 * 48),
    "UYVY": bytes([90, 81, 240, 81]) * (32 * 48),
}
PRELUDE = """
from pathlib import Path
from edgesight.cameras.discovery import find_cameras
from edgesight.cameras.frame_queue import Offline
from edgesight.cameras.frame import Frame
from tests.cameras.watching import *
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    library = tmp_path_factory.mktemp("webcam") / "webcam.so"
    source = Path(__file__).with_name("webcam.c")
    subprocess.run([tool("gcc"), "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return library


@pytest.fixture
def run(driver, tmp_path):
    """Runs a script in a process whose /dev/stdin is the webcam, and gives the lines that it prints."""

    def run(script, offered="MJPG", frame=None):
        device = tmp_path / "device"
        device.write_bytes(frame or RED_FRAMES[offered])
        env = os.environ | {"LD_PRELOAD": str(driver), "WEBCAM_FORMAT": offered, "WEBCAM_FRAMES": "20"}
        with device.open() as webcam:
            command = [sys.executable, "-c", PRELUDE + script]
            done = subprocess.run(command, stdin=webcam, env=env, cwd=ROOT, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


@pytest.mark.slow
@pytest.mark.parametrize("offered", RED_FRAMES)
def test_red_is_red_and_a_silent_webcam_is_opened_again(run, offered):
    script = """
import logging; logging.disable()
with watching("/dev/stdin", timeout=0.5) as feed:
    before = next_of(feed, Frame)
    print(next_of(feed, Offline).reason)
    after = next_of(feed, Frame)
print(is_colour(before.picture, RED), is_colour(after.picture, RED), after.picture.width)
"""
    assert run(script, offered) == ["/dev/stdin sent no video for 0.5 s", "True True 64"]


def test_the_webcam_is_asked_for_the_size_and_format(run):
    script = """
import logging; logging.disable()
with watching("/dev/stdin", pixel_format="mjpeg") as feed:
    print(feed.take(30).reason)
with watching("/dev/stdin", width=96, height=32) as feed:
    print(next_of(feed, Frame).picture.rgb().shape)
"""
    refusal, shape = run(script, "YUYV")
    assert 'pixel_format = "mjpeg"' in refusal
    assert shape == "(32, 96, 3)"


def test_an_absent_device_is_offline():
    with watching("/dev/video-absent") as reader:
        assert "is the camera plugged in?" in reader.take(30).reason


def test_discovery_lists_capture_nodes_by_their_lasting_names(run, tmp_path):
    (tmp_path / "dev/v4l/by-id").mkdir(parents=True)
    for node in ("video0", "video1", "video2"):
        (tmp_path / "sys/class/video4linux" / node).mkdir(parents=True)
        (tmp_path / "sys/class/video4linux" / node / "name").write_text("Webcam\n")
    (tmp_path / "dev/video0").write_bytes(b"frame")
    (tmp_path / "dev/video1").touch()
    (tmp_path / "dev/v4l/by-id/usb-Webcam").symlink_to("../../video0")
    script = f"for found in find_cameras(Path('{tmp_path}')): print(found.source, found.name, found.problem)"
    assert run(script) == [
        f"{tmp_path}/dev/v4l/by-id/usb-Webcam Webcam None",
        f"{tmp_path}/dev/video2 Webcam no such device; is the camera plugged in?",
    ]
