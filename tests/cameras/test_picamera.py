"""Against a stand-in for Picamera2, which needs a Raspberry Pi."""

import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from edgesight.cameras import feed as feed_module
from edgesight.cameras.discovery import FoundCamera, find_cameras
from edgesight.cameras.feed import Offline
from edgesight.cameras.frame import Frame
from tests.cameras.watching import RED, is_colour, next_of, watching
from tests.support.system import wait_for

RED_IN_MEMORY = {"RGB888": (0, 0, 255), "BGR888": (255, 0, 0)}


@pytest.fixture
def board(monkeypatch):  # noqa: C901 (it holds the stand-in class)
    board = SimpleNamespace(in_use=False, cable=True, lent=0, driver_returns=threading.Event())
    board.driver_returns.set()

    class Picamera2:
        @staticmethod
        def global_camera_info():
            return [{"Model": "imx708", "Id": "/base/i2c@1/imx708@1a"}, {"Model": "C270", "Id": "/usb@0-1"}]

        def __init__(self, number):
            if number > 0:
                raise IndexError("list index out of range")
            if board.in_use:
                raise RuntimeError("Camera __init__ sequence did not complete.")
            board.in_use = True

        def create_video_configuration(self, main):
            return {"main": main}

        def configure(self, configuration):
            self.main = configuration["main"]

        def start(self):
            self.pixels = np.full((*self.main["size"][::-1], 3), RED_IN_MEMORY[self.main["format"]], np.uint8)

        def capture_request(self, wait):
            return SimpleNamespace(make_array=lambda _: self.pixels.copy(), release=self.take_back)

        def wait(self, job, timeout):
            board.driver_returns.wait()
            time.sleep(0.02)
            if not board.cable or board.lent == 6:
                raise TimeoutError
            board.lent += 1
            return job

        def take_back(self):
            board.lent -= 1

        def close(self):
            board.in_use = False

    monkeypatch.setitem(sys.modules, "picamera2", SimpleNamespace(Picamera2=Picamera2))
    monkeypatch.setenv("LIBCAMERA_LOG_LEVELS", "*:ERROR")
    return board


def test_red_is_red_and_every_buffer_goes_back(board):
    with watching("libcamera:0", width=640, height=360) as feed:
        picture = [next_of(feed, Frame) for _ in range(10)][-1].picture
    assert is_colour(picture, RED)
    assert (picture.width, picture.height, picture.luma((1, 1)).item()) == (640, 360, 76)
    wait_for(lambda: not board.in_use)
    assert board.lent == 0


def test_a_loose_cable_is_offline_until_it_is_mended(board):
    with watching("libcamera:0") as feed:
        next_of(feed, Frame)
        board.cable = False
        assert "check its cable" in next_of(feed, Offline).reason
        board.cable = True
        assert is_colour(next_of(feed, Frame).picture, RED)


def test_a_driver_that_ignores_its_deadline_shows_as_stalled(board, monkeypatch):
    monkeypatch.setattr(feed_module, "_STALL_MARGIN", 0)
    with watching("libcamera:0", timeout=0.05) as feed:
        next_of(feed, Frame)
        board.driver_returns.clear()
        wait_for(lambda: feed.stalled)
        board.driver_returns.set()
        wait_for(lambda: not feed.stalled)


def test_an_absent_camera_or_library_says_what_to_do(board, monkeypatch):
    with watching("libcamera:1") as feed:
        assert "no such camera" in feed.take(30).reason
    monkeypatch.setitem(sys.modules, "picamera2", None)
    with watching("libcamera:0") as feed:
        assert "apt install python3-picamera2" in feed.take(30).reason


def test_discovery_lists_the_sensor_and_not_the_pis_other_nodes(board, tmp_path):
    for node, name in {"video0": "unicam-image", "video10": "bcm2835-codec-decode"}.items():
        (tmp_path / "sys/class/video4linux" / node).mkdir(parents=True)
        (tmp_path / "sys/class/video4linux" / node / "name").write_text(name)
    assert find_cameras(tmp_path) == [FoundCamera("libcamera:0", "imx708")]
