"""Streams that come faster than they can be decoded, at another rate than they declare, or with gaps."""

import subprocess
import time
from contextlib import contextmanager
from itertools import pairwise
from types import SimpleNamespace

import av
import pytest

from edgesight.cameras import hardware
from edgesight.cameras import reader as reader_module
from edgesight.cameras.decoder import VideoDecoder
from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Ended, Offline
from edgesight.cameras.sources import http
from tests.cameras.http_camera import part, serving, stream
from tests.cameras.watching import BLUE, RED, encoded, frames_in, is_colour, next_of, until, watching
from tests.support.rtsp import RtspCamera, encode_clip
from tests.support.system import free_port, tool, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return encode_clip(tmp_path_factory.mktemp("clip") / "red.mp4", rate=30, seconds=4)


def slow_down(monkeypatch, owner, name, seconds):
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: time.sleep(seconds) or function(*arguments))


def test_a_decoder_at_half_speed_skips_to_key_frames_and_says_so(clip, monkeypatch):
    slow_down(monkeypatch, VideoDecoder, "_decode", 2 / 30)
    frames = []
    with RtspCamera(clip.parent, clip) as camera, watching(camera.url) as reader:
        wait_for(lambda: frames.append(next_of(reader, Frame)) or reader.problem, 60)
        frames.append(next_of(reader, Frame))
        assert "sub-stream" in reader.problem
        assert reader.monitor.skipped > 0
    assert all(is_colour(frame.picture, RED) for frame in frames)
    assert max(b.index - a.index for a, b in pairwise(frames)) > 10
    # `time` is spaced as the camera took the frames, however long they waited.
    assert frames[-1].time - frames[1].time == pytest.approx((frames[-1].index - frames[1].index) / 30, abs=1)


@pytest.mark.parametrize("opens", [False, True])
def test_a_hardware_decoder_is_advised_only_where_it_opens(clip, monkeypatch, opens):
    slow_down(monkeypatch, VideoDecoder, "_decode", 5 / 30)
    monkeypatch.setattr(
        hardware, "_create", lambda name: av.CodecContext.create(name if opens else "absent", "r")
    )
    with RtspCamera(clip.parent, clip) as camera, watching(camera.url, SimpleNamespace()) as reader:
        assert ("hardware_decoder" in wait_for(lambda: reader.problem, 60)) == opens


def test_jpegs_that_come_too_fast_are_skipped(monkeypatch):
    slow_down(monkeypatch, http, "_decode", 0.1)
    with serving(stream(part(encoded(RED)) + part(encoded(BLUE)))) as url, watching(url) as reader:
        assert "skips ahead" in wait_for(lambda: reader.problem)


def test_a_frozen_server_is_offline_at_the_first_timeout(clip):
    with RtspCamera(clip.parent, clip) as camera, watching(camera.url, timeout=2) as reader:
        next_of(reader, Frame)
        camera.freeze()
        while reader.take(1):
            pass
        assert isinstance(
            reader.take(None), Offline
        )  # and not the frame that FFmpeg lets go of at that moment


@contextmanager
def sent_at_a_sixth_of_its_rate(clip, container):
    url = f"tcp://127.0.0.1:{free_port()}"
    source = ["-readrate", "0.1667", "-stream_loop", "-1", "-i", clip, "-c", "copy", "-flush_packets", "1"]
    command = [tool("ffmpeg"), "-nostdin", "-v", "quiet", *source, "-f", container, f"{url}?listen"]
    with subprocess.Popen(command) as sender:
        try:
            yield url
        finally:
            sender.kill()


@pytest.mark.parametrize("container", ["h264", "flv"], ids=["no timestamps", "wrong timestamps"])
def test_a_stream_that_declares_30_fps_and_delivers_5_is_spaced_at_5(clip, container):
    with sent_at_a_sixth_of_its_rate(clip, container) as url, watching(url, timeout=30) as reader:
        first = next_of(reader, Frame)
        while (frame := next_of(reader, Frame)).position < first.position + 1.5:
            pass
        frames = [frame, *(next_of(reader, Frame) for _ in range(10))]
    steps = sorted((b.position - a.position) / (b.index - a.index) for a, b in pairwise(frames))
    assert steps[len(steps) // 2] == pytest.approx(0.2, rel=0.4)


def test_a_recording_plays_on_past_a_long_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(reader_module, "_GAP_PAUSE", 0.1)
    gap = ["-vf", "setpts=PTS+gte(N\\,5)*81*60/TB", "-fps_mode", "passthrough"]
    with watching(encode_clip(tmp_path / "gap.mkv", seconds=1, options=gap)) as reader:
        frames = frames_in(until(reader, Ended))
    assert (frames[-1].index, frames[-1].position) == (9, pytest.approx(81 * 60 + 0.9))
