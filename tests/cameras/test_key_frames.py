"""Cameras whose key frames are rare, or only begin a gradual refresh, through stalls and damage."""

import time
from contextlib import suppress

import av
import numpy as np
import pytest

from edgesight.cameras import decoder, timing
from edgesight.cameras.decoder import VideoDecoder
from edgesight.cameras.frame import Arrival, BrokenFrame, Frame
from edgesight.cameras.frame_queue import Offline
from edgesight.cameras.reader import CameraReader
from edgesight.cameras.sources.files import read_frames
from tests.cameras.test_doze import RATE, X264, X265, Watcher, encode
from tests.cameras.test_lag import slow_down
from tests.cameras.watching import next_of, watching
from tests.support.rtsp import RtspCamera, encode_clip

pytestmark = pytest.mark.slow


REFRESH = "keyint=10:scenecut=0:bframes=0:intra-refresh=1"


@pytest.fixture(scope="module")
def smart(tmp_path_factory):
    """Key frames come each second until a reader has had time to join, and then not for 30 s."""
    keys = ["-force_key_frames", "0,1,2,3", *X264, "keyint=1000:scenecut=0:bframes=0"]
    return encode(tmp_path_factory.mktemp("smart") / "smart.mp4", keys, range(0), seconds=33)


def after_the_last_key(monkeypatch, action):
    """Calls `action` once, on a packet early in the long group. Gives a list that then holds that packet."""
    decode, done, since_key = VideoDecoder._decode, [], 0

    def decode_after_action(self, packet):
        nonlocal since_key
        since_key = 0 if packet.is_keyframe else since_key + 1
        if since_key == RATE + 2 and not done:
            done.append(packet)
            action(packet)
        return decode(self, packet)

    monkeypatch.setattr(VideoDecoder, "_decode", decode_after_action)
    return done


def damage(packet):
    content = bytes(packet)
    packet.update(content[: len(content) // 2].ljust(len(content), b"\xff"))


def test_after_a_stall_it_decodes_on(smart, monkeypatch):
    done, watcher = after_the_last_key(monkeypatch, lambda _: time.sleep(1.5)), Watcher()
    with RtspCamera(smart.parent, smart) as camera, watching(camera.url, watcher) as reader:
        watcher.take_until(reader, lambda: done and watcher.frames)
        before, skipped = watcher.frames[-1].index, reader.monitor.skipped
        watcher.take_until(reader, lambda: watcher.frames[-1].index > before + 2 * RATE)
        assert watcher.frames[-1].index < before + 10 * RATE
        assert (reader.monitor.skipped, reader.dozer.dozed, reader.problem) == (skipped, 0, None)


def test_a_board_that_lags_with_no_key_frame_to_skip_to_says_so(smart, monkeypatch):
    monkeypatch.setattr(timing, "_MAX_LAG", 2)
    after_the_last_key(monkeypatch, lambda _: slow_down(monkeypatch, VideoDecoder, "_decode", 0.5))
    watcher = Watcher()
    with RtspCamera(smart.parent, smart) as camera, watching(camera.url, watcher) as reader:
        watcher.take_until(reader, lambda: "as fast as it comes" in (reader.problem or ""))
        assert next_of(reader, Frame).index < 20 * RATE


def test_after_damage_it_waits_briefly_and_then_decodes_on_and_says_so(smart, monkeypatch):
    after_the_last_key(monkeypatch, damage)
    watcher = Watcher()
    with RtspCamera(smart.parent, smart) as camera, watching(camera.url, watcher, fps=5) as reader:
        watcher.take_until(reader, lambda: "damaged" in (reader.problem or ""))
        frame = next_of(reader, Frame)
    assert frame.index < 20 * RATE
    assert frame.picture.rgb().mean() == pytest.approx(128, abs=20)


def test_time_without_frames_counts_towards_the_timeout_whatever_fps_is(smart, monkeypatch):
    monkeypatch.setattr(decoder, "_KEY_WAIT", 60)
    done = after_the_last_key(monkeypatch, damage)
    with RtspCamera(smart.parent, smart) as camera, watching(camera.url, fps=2, timeout=2) as reader:
        while not done:
            reader.take(0.1)
        assert "no whole frame for 2 s: the video is damaged" in next_of(reader, Offline).reason


@pytest.mark.parametrize("fault", ["skip", "damage"])
def test_intra_refresh_gives_no_frame_until_the_picture_is_renewed(tmp_path, fault):
    options = [*X264, REFRESH, "-g", "10"]
    clip = encode_clip(tmp_path / "a.mkv", "testsrc2", seconds=7, options=options)
    clean = {round(frame.position * RATE): frame.picture.rgb() for _, frame in read_frames(clip)}
    given = {}
    with av.open(str(clip)) as container:
        codec = VideoDecoder(container.streams.video[0])
        for number, packet in enumerate(container.demux()):
            arrival = Arrival(time.monotonic(), is_late=fault == "skip" and 14 <= number < 22)
            codec.note_key()
            if fault == "damage" and number == 14:
                damage(packet)
            for capture in codec.captures(packet, arrival):
                with suppress(BrokenFrame):
                    if capture.load:
                        given[round(capture.timestamp * RATE)] = capture.load().rgb()
    assert given.keys() >= {*range(14), *range(45, 69)}
    assert not [number for number, pixels in given.items() if not np.array_equal(pixels, clean[number])]


def test_h264_with_intra_refresh_can_be_joined_late(tmp_path):
    clip = encode_clip(tmp_path / "a.mp4", "testsrc2", seconds=15, options=[*X264, REFRESH])
    clean = [frame.picture.rgb() for _, frame in read_frames(clip)]
    with RtspCamera(tmp_path, clip) as camera:
        time.sleep(1)  # past the one true key frame
        with watching(camera.url) as reader:
            pixels = next_of(reader, Frame).picture.rgb().astype(int)
    assert min(np.abs(pixels - each).mean() for each in clean) < 0.5


def test_h265_with_intra_refresh_that_is_joined_late_is_refused_with_the_cause(tmp_path):
    clip = encode(tmp_path / "a.mp4", [*X265, f"{REFRESH}:log-level=none"], seconds=30, noise=0)
    with RtspCamera(tmp_path, clip) as camera:
        time.sleep(1)  # past the one true key frame
        with watching(camera.url, timeout=2) as reader:
            assert "intra refresh" in reader.take(30).reason


def test_each_new_connection_waits_longer_for_a_key_frame(tmp_path, monkeypatch):
    """With equal waits, every connection can fall between two key frames."""
    clip = encode(tmp_path / "rare.mp4", [*X264, "keyint=5000:scenecut=0:bframes=0"], range(0), seconds=60)
    check, waits = CameraReader._check_damage, []

    def check_and_record(self, damage):
        try:
            check(self, damage)
        except BrokenFrame:
            waits.append(time.monotonic() - self._broken_since)
            raise

    monkeypatch.setattr(CameraReader, "_check_damage", check_and_record)
    monkeypatch.setattr("edgesight.cameras.reader._TIMEOUTS_TO_RECONNECT", 1)
    with RtspCamera(tmp_path, clip) as camera:
        time.sleep(2)  # past its only key frame
        with watching(camera.url, timeout=3) as reader:
            deadline = time.monotonic() + 50
            while len(waits) < 2 and time.monotonic() < deadline:
                reader.take(0.2)
    assert waits[0] > 3 and waits[1] > 6


def test_a_restart_leaves_no_second_decoder_open(tmp_path):
    clip = encode(tmp_path / "clip.mp4", [*X264, "keyint=5:scenecut=0:bframes=0"], range(0), seconds=4)
    with (
        RtspCamera(tmp_path, clip) as camera,
        av.open(camera.url, options={"rtsp_transport": "tcp"}) as video,
    ):
        stream = video.streams.video[0]
        keys = (packet for packet in video.demux(stream) if packet.is_keyframe)
        decoding = VideoDecoder(stream, has_tags=False)
        assert all(capture.load() for capture in decoding.captures(next(keys)))
        decoding.resume(next(keys))
        assert [capture.load().width for capture in decoding.captures(next(keys))] == [stream.width]
        assert not stream.codec_context.is_open
