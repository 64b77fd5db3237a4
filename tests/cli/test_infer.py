"""`infer` on folders, videos and URLs, and on a terminal."""

import json
import os
import pty
import signal
import subprocess
import termios
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import pytest

from tests.support.rtsp import RtspCamera, encode_clip
from tests.support.scene import still_life
from tests.support.system import EDGESIGHT, edgesight

pytestmark = pytest.mark.slow


SQUARE = ["-vf", "drawbox=80:60:80:120:red:fill"]


@pytest.fixture
def infer(colour_model):
    return ["infer", "--model", colour_model["path"], "--backend", "xnnpack", "--no-optimize"]


def results_of(text):
    return [json.loads(line) for line in text.splitlines()]


def frames_of(video):
    """The time of each, and the whole video's duration."""
    with av.open(str(video)) as container:
        return [frame.time for frame in container.decode(video=0)], container.duration / av.time_base


def test_a_folder_is_entered_in_order_and_its_copies_are_not_read_again(infer, tmp_path):
    names = ["2.jpg", "10.jpg", "a/x.jpg", "b/x.jpg", "out/2.jpg"]
    for name in [*names, ".hidden.jpg", ".cache/x.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        still_life(tmp_path / name)
    encode_clip(tmp_path / "z.mp4", "color=gray", rate=4, seconds=1, options=SQUARE)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    original = (tmp_path / "out/2.jpg").read_bytes()
    for _ in range(2):
        done = edgesight(*infer, ".", "--annotate", "out", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert [result["source"] for result in results_of(done.stdout)] == [*names, *["z.mp4"] * 4]
    assert (tmp_path / "out/2.jpg").read_bytes() == original
    written = {str(path.relative_to(tmp_path / "out")) for path in (tmp_path / "out").rglob("*.*")}
    assert written == {*names, "2-annotated.jpg", "10-annotated.jpg", "z-annotated.mp4"} - {"10.jpg"}
    assert frames_of(tmp_path / "out/z-annotated.mp4") == ([0, 0.25, 0.5, 0.75], pytest.approx(1, abs=0.01))


def test_a_terminal_gets_a_summary_and_a_bar_with_a_total(infer, tmp_path):
    still_life(tmp_path / "a.jpg", "blue")
    encode_clip(tmp_path / "b.mkv", "color=gray", seconds=1, options=SQUARE)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    shown = b""
    with subprocess.Popen([*EDGESIGHT, *infer, "."], stdout=terminal, stderr=terminal, cwd=tmp_path):
        os.close(terminal)
        with suppress(OSError):  # the command has ended
            while part := os.read(screen, 10_000):
                shown += part
    os.close(screen)
    for words in ("0/11", "a.jpg: 1 blue (", "b.mkv: 10 frames", "red in 10 frames", "11 frames by colours"):
        assert words in shown.decode()
    assert b'"source"' not in shown


def test_pictures_and_videos_are_downloaded(infer, tmp_path):
    still_life(tmp_path / "snapshot")
    encode_clip(tmp_path / "clip.mp4", "color=gray", seconds=1, options=SQUARE)
    (tmp_path / "bad.jpg").write_text("no picture")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        paths = ["absent.jpg", "bad.jpg", "", "snapshot?token=hunter2", "clip.mp4"]
        urls = [f"{site}/{path}".replace("//", "//me:sesame@") for path in paths]
        done = edgesight(*infer, *urls, "--annotate", tmp_path / "out")
        server.shutdown()
    sources = [result["source"] for result in results_of(done.stdout)]
    assert sources == [f"{site}/snapshot?token=***", *[f"{site}/clip.mp4"] * 10]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"snapshot.jpg", "clip.mp4"}
    absent, bad, page = done.stderr.splitlines()[-3:]
    assert "sesame" not in done.stderr
    assert f"{site}/absent.jpg: it answered 404" in absent and f"{site}/bad.jpg: not a JPEG" in bad
    assert done.returncode == 2 and "web page" in page


def test_ctrl_c_ends_a_stream_with_a_video_of_what_was_printed(infer, tmp_path):
    clip = encode_clip(tmp_path / "clip.mp4", "color=gray", options=SQUARE)
    with RtspCamera(tmp_path, clip, login=("me", "hunter2")) as camera:
        url = camera.url.replace("//", "//me:hunter2@")
        command = [*EDGESIGHT, *infer, url, "--annotate", tmp_path / "out"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            printed = "".join(process.stdout.readline() for _ in range(5))
            process.send_signal(signal.SIGINT)
            results = results_of(printed + process.stdout.read())
    assert process.returncode == 0
    assert {(each["source"], each["detections"][0]["label"]) for each in results} == {(camera.url, "red")}
    times, _ = frames_of(tmp_path / "out/camera.mp4")
    assert times == pytest.approx([each["position"] for each in results], abs=0.005)
