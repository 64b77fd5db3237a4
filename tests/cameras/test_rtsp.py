import logging
import socket
import threading
import time
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

import pytest

from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Offline, Online
from edgesight.plumbing.redaction import Secret
from tests.cameras.watching import BLUE, RED, frames_in, is_colour, next_of, until, watching
from tests.support.rtsp import RtspCamera, encode_clip
from tests.support.system import free_port, wait_for

# mediamtx can't hold every character in a password that it checks by Digest.
PASSWORDS = {"basic": "p@ss/w?r#d%41+", "digest": "p@ss#w+rd&"}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return encode_clip(tmp_path_factory.mktemp("clip") / "red.mp4", rate=30, options=["-g", "6"])


@pytest.fixture(scope="module")
def camera(clip):
    with RtspCamera(clip.parent, clip, udp=True) as camera:
        yield camera


@pytest.fixture(scope="module", params=PASSWORDS)
def locked(request, clip):
    password = PASSWORDS[request.param]
    with RtspCamera(clip.parent, clip, login=("admin", password), auth=request.param) as camera:
        yield camera.url, password


@pytest.fixture
def mute_url():
    """A server that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"rtsp://127.0.0.1:{server.getsockname()[1]}/camera"


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_red_is_red(camera, transport):
    began = time.time()
    with watching(camera.url, transport=transport) as reader:
        assert reader.take(30) == Online()
        frame = next_of(reader, Frame)
    assert is_colour(frame.picture, RED)
    assert began <= frame.time <= time.time()


@pytest.mark.slow
def test_a_slow_consumer_gets_the_newest_frame(camera):
    with watching(camera.url) as reader:
        previous = next_of(reader, Frame)
        for _ in range(3):
            before = reader.drops
            wait_for(lambda: reader.drops >= before + 10)  # noqa: B023
            frame = next_of(reader, Frame)
            assert frame.index > previous.index + 10
            previous = frame


@pytest.mark.slow
def test_fps_thins_a_live_stream(camera):
    with watching(camera.url, fps=5) as reader:
        frames = [next_of(reader, Frame) for _ in range(6)]
    assert frames[-1].position - frames[0].position >= 0.99
    assert frames[-1].index - frames[0].index > 5


@pytest.mark.slow
@pytest.mark.parametrize("escaped", [False, True], ids=["raw", "escaped"])
@pytest.mark.parametrize("in_url", [False, True], ids=["key", "url"])
def test_an_awkward_password_connects(locked, escaped, in_url):
    url, password = locked
    password = quote(password, safe="") if escaped else password
    keys = {} if in_url else {"username": "admin", "password": Secret(password)}
    with watching(url.replace("://", f"://admin:{password}@") if in_url else url, **keys) as reader:
        assert reader.take(30) == Online()


@pytest.mark.slow
def test_a_wrong_password_is_named_as_the_cause_and_never_shown(locked, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    with watching(locked[0].replace("://", "://admin:wr@ng/hunter2@")) as reader:
        reason = next_of(reader, Offline).reason
    assert "refused the login" in reason
    assert "hunter2" not in reason + caplog.text + capfd.readouterr().err


@pytest.mark.slow
def test_a_restarted_camera_comes_back_at_its_new_size_and_is_logged_once(tmp_path, clip, caplog):
    caplog.set_level(logging.DEBUG, "edgesight")
    with RtspCamera(tmp_path, clip) as camera, watching(camera.url) as reader:
        items = until(reader, Frame)
        camera.stop()
        items += until(reader, Offline)
        camera.clip = encode_clip(tmp_path / "blue.mp4", "color=blue", "160x120", options=["-g", "2"])
        wait_for(lambda: "still offline" in caplog.text)
        camera.start()
        items += until(reader, Online)
        *before, after = frames = frames_in(items + until(reader, Frame))
    assert all(is_colour(frame.picture, RED) for frame in before)
    assert after.picture.width == 160 and is_colour(after.picture, BLUE)
    assert all(a.position < b.position and a.index < b.index for a, b in pairwise(frames))
    assert sum(record.levelno == logging.WARNING for record in caplog.records) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("path", "cause"), [("camera", "(401)"), ("absent", "404")])
def test_a_camera_that_comes_back_with_another_fault_gives_the_present_cause(tmp_path, clip, path, cause):
    camera = RtspCamera(tmp_path, clip, login=("admin", "secret") if path == "camera" else None)
    with watching(camera.url.replace("camera", path)) as reader:
        assert "Connection refused" in next_of(reader, Offline).reason
        with camera:
            while cause not in next_of(reader, Offline).reason:
                pass


@pytest.mark.slow
def test_a_silent_camera_goes_offline_and_comes_back(tmp_path, clip):
    with RtspCamera(tmp_path, clip) as camera, watching(camera.url, timeout=1.5) as reader:
        next_of(reader, Frame)
        camera.freeze()
        assert "no video for 1.5 s" in next_of(reader, Offline).reason
        camera.thaw()
        assert is_colour(next_of(reader, Frame).picture, RED)


def test_a_server_that_never_answers_meets_the_open_deadline(mute_url):
    with watching(mute_url, timeout=0.3) as reader:
        assert "no video for 0.3 s" in next_of(reader, Offline).reason
        assert not reader.stalled


def test_a_dead_camera_does_not_hold_up_another(camera, mute_url):
    with watching(mute_url, timeout=120) as dead, watching(camera.url) as alive:
        assert next_of(alive, Frame).index < next_of(alive, Frame).index
        assert dead.take(0) is None


def test_stopping_wakes_the_consumer(mute_url):
    with watching(mute_url, timeout=600) as reader:
        threading.Timer(0.1, reader.stop).start()
        assert reader.take(None) is None


def test_a_stream_that_ends_within_a_frame_gives_no_part_of_it(tmp_path):
    path = encode_clip(tmp_path / "a.h264", "testsrc2", seconds=1)
    content = path.read_bytes()
    server = socket.create_server(("127.0.0.1", 0))
    with server, watching(f"tcp://127.0.0.1:{server.getsockname()[1]}") as reader:
        with server.accept()[0] as connection:
            connection.sendall(content[:-500])
        items = until(reader, Offline)
    assert frames_in(items)[-1].index == 8


def test_srt_is_tried_or_said_to_be_missing():
    """Debian's FFmpeg has it, and PyPI's doesn't."""
    with watching(f"srt://127.0.0.1:{free_port()}", timeout=0.5) as reader:
        reason = next_of(reader, Offline).reason
    has_srt = "libsrt" in Path("/proc/self/maps").read_text()
    assert ("built without srt://" in reason) != has_srt
