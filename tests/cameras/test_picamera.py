"""The real Picamera2, over stand-ins for libcamera and for the kernel's DMA heap."""

import gc
import importlib.util
import os
import sys
import tempfile
import threading
from types import SimpleNamespace
from unittest.mock import MagicMock

import psutil
import pytest

from edgesight.cameras import reader as reader_module
from edgesight.cameras.discovery import FoundCamera, find_cameras
from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Offline
from edgesight.cameras.sources import picamera
from edgesight.cameras.sources.opening import Opening
from edgesight.config.loading import load_config
from edgesight.config.schema import CameraConfig
from edgesight.doctor import system
from edgesight.errors import Unavailable
from tests.cameras import libcamera
from tests.cameras.watching import RED, is_colour, next_of, watching
from tests.support.system import wait_for

pytestmark = pytest.mark.filterwarnings("ignore:setDaemon")


def allocate(_heap, _name, size):
    from picamera2.dma_heap import UniqueFD

    with tempfile.TemporaryFile() as file:
        file.truncate(size)
        return UniqueFD(os.dup(file.fileno()))


@pytest.fixture
def plug_in(monkeypatch):
    """Connects a sensor to a board that has none."""
    if not importlib.util.find_spec("picamera2"):
        pytest.skip("picamera2 is not installed")
    monkeypatch.setitem(sys.modules, "libcamera", libcamera)
    monkeypatch.setitem(sys.modules, "kms", MagicMock())  # the display, which is imported but not used
    monkeypatch.setenv("LIBCAMERA_LOG_LEVELS", "*:ERROR")
    monkeypatch.setattr("picamera2.dma_heap.heapNames", [os.devnull])
    monkeypatch.setattr("picamera2.dma_heap.DmaHeap.alloc", allocate)
    monkeypatch.setattr("picamera2.allocators.dmaallocator.fcntl", SimpleNamespace(ioctl=lambda *_: 0))
    cameras = libcamera.CameraManager.singleton().cameras

    def plug_in(model="imx219", **options):
        cameras.append(libcamera.Camera(model, **options))
        return cameras[-1]

    yield plug_in
    wait_for(lambda: not any(thread.name == "camera porch" for thread in threading.enumerate()))
    cameras.clear()


def first_picture(size=None, **keys):
    width, height = size or (None, None)
    config = CameraConfig(source="libcamera:0", width=width, height=height, **keys)
    captures = picamera.captures(Opening(config, lambda _: False))
    try:
        return next(captures).load()
    finally:
        captures.close()


@pytest.mark.slow
def test_red_is_red_and_every_buffer_goes_back(plug_in):
    camera = plug_in()
    with watching("libcamera:0", width=640, height=360) as reader:
        picture = [next_of(reader, Frame) for _ in range(10)][-1].picture  # more than there are buffers
    assert is_colour(picture, RED)
    assert (picture.width, picture.height, picture.luma((1, 1)).item()) == (640, 360, 76)
    wait_for(lambda: not camera.busy)


@pytest.mark.parametrize(
    ("model", "size", "mode"),
    [
        ("imx219", None, (1640, 1232, 10)),
        ("imx219", (640, 480), (1640, 1232, 10)),
        ("imx219", (1920, 1080), (3280, 2464, 10)),
        ("imx708", None, (2304, 1296, 10)),
        ("ov5647", None, (1296, 972, 10)),
        ("ov5647", (3000, 2000), (2592, 1944, 10)),
    ],
)
def test_the_smallest_mode_with_the_full_field_of_view_is_used(plug_in, model, size, mode):
    camera = plug_in(model)
    picture = first_picture(size, fps=30)
    assert (camera.mode, camera.crop[:2]) == (mode, (0, 0))
    assert (picture.width, picture.height) == (size or (1280, 720))


@pytest.mark.parametrize(("model", "focus"), [("imx708", "Continuous"), ("imx219", None)])
def test_focus_is_continuous_where_it_is_offered(plug_in, model, focus):
    camera = plug_in(model)
    first_picture(fps=30)
    assert getattr(camera.settings.get("AfMode"), "name", None) == focus


@pytest.mark.slow
@pytest.mark.parametrize(("fps", "microseconds"), [(5, 200_000), (0, 33_333), (500, 23_895), (0.1, 500_000)])
def test_frame_durations_follow_fps(plug_in, fps, microseconds):
    camera = plug_in()
    first_picture(fps=fps)
    assert camera.settings["FrameDurationLimits"] == (microseconds, microseconds)


@pytest.mark.parametrize(
    ("fault", "cause", "tries"),
    [("absent", "no such camera", 2000), ("busy", "resource busy", 2000), ("no DMA heap", "dmaHeap", 5)],
)
@pytest.mark.filterwarnings("ignore:.*DmaAllocator.__del__")
def test_a_camera_that_cant_be_opened_leaks_nothing(plug_in, monkeypatch, caplog, fault, cause, tries):
    camera = None if fault == "absent" else plug_in()
    if fault == "busy":
        camera.busy = True
    monkeypatch.setattr("picamera2.dma_heap.heapNames", [])
    process = psutil.Process()
    descriptors, threads = process.num_fds(), threading.active_count()
    for _ in range(tries):
        with pytest.raises(Unavailable, match=cause):
            first_picture()
    gc.collect()  # as the daemon does with each `stats`
    assert process.num_fds() <= descriptors
    assert threading.active_count() <= threads
    assert caplog.text == ""


@pytest.mark.parametrize(("is_busy", "verdict"), [(False, "ok"), (True, "in_use")])
def test_doctor_tells_a_busy_camera_from_a_faulty_one(plug_in, monkeypatch, tmp_path, is_busy, verdict):
    plug_in().busy = is_busy
    # The stand-ins exist only in this process.
    monkeypatch.setattr(system, "call_isolated", lambda _, *arguments, timeout: system.grab(*arguments))
    (path := tmp_path / "config.toml").write_text(
        'cameras.porch.source = "libcamera:0"\ncameras.absent.source = "libcamera:1"'
    )
    checks = system.check_configured_cameras(load_config(path), path)
    assert [check.verdict for check in checks] == [verdict, "failed"]


@pytest.mark.slow
def test_a_loose_cable_is_offline_until_it_is_mended(plug_in):
    camera = plug_in()
    with watching("libcamera:0", timeout=1) as reader:
        next_of(reader, Frame)
        camera.cable = False
        assert "check its cable" in next_of(reader, Offline).reason
        camera.cable = True
        assert is_colour(next_of(reader, Frame).picture, RED)


@pytest.mark.slow
def test_a_driver_that_never_returns_shows_as_stalled(plug_in, monkeypatch):
    camera, driver_returns = plug_in(), threading.Event()
    monkeypatch.setattr(reader_module, "_STALL_MARGIN", 0)
    monkeypatch.setattr(camera, "acquire", driver_returns.wait)
    with watching("libcamera:0", timeout=0.2) as reader:
        wait_for(lambda: reader.stalled)
        driver_returns.set()
        wait_for(lambda: not reader.stalled)


def test_an_absent_library_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "picamera2", None)
    with pytest.raises(Unavailable, match=r"apt install python3-picamera2.*scripts/install --picamera2"):
        first_picture()


def test_discovery_lists_the_sensor_and_not_the_pis_other_nodes(plug_in, tmp_path):
    plug_in("ov5647", place="/usb@0-1")
    plug_in("imx708")
    for node, name in {"video0": "unicam-image", "video10": "bcm2835-codec-decode"}.items():
        (tmp_path / "sys/class/video4linux" / node).mkdir(parents=True)
        (tmp_path / "sys/class/video4linux" / node / "name").write_text(name)
    assert find_cameras(tmp_path) == [FoundCamera("libcamera:0", "imx708")]
