"""A dozing reader gives the very frames that one awake gives, wherever anything changes."""

import subprocess
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from edgesight.cameras import reader as reader_module
from edgesight.cameras.decoder import VideoDecoder
from edgesight.cameras.doze import DozeParameters, Dozer
from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Ended, Offline
from edgesight.cameras.sources import video
from tests.cameras.test_lag import slow_down
from tests.cameras.watching import watching
from tests.support.rtsp import RtspCamera
from tests.support.system import tool

pytestmark = pytest.mark.slow


RATE, SIZE = 10, (160, 120)
MOVING = range(45, 65)  # the frames in which a square crosses
X264, X265 = ["-c:v", "libx264", "-x264-params"], ["-c:v", "libx265", "-x265-params"]
KEYS = "keyint=10:min-keyint=10:scenecut=0"
ENCODINGS = {
    "plain.mp4": [*X264, f"{KEYS}:bframes=0"],
    "reordered.mp4": [*X264, f"{KEYS}:bframes=3:b-adapt=0"],
    "open.mkv": [*X264, f"{KEYS}:bframes=3:b-adapt=0:open-gop=1"],
    "reordered.ts": [*X264, f"{KEYS}:bframes=2:b-adapt=0"],
    "raw.h264": [*X264, f"{KEYS}:bframes=2:b-adapt=0"],
    "reordered.avi": [*X264, f"{KEYS}:bframes=2:b-adapt=0"],
    "closed-hevc.mp4": [*X265, f"{KEYS}:open-gop=0:log-level=none"],
    "open-hevc.mkv": [*X265, f"{KEYS}:bframes=3:b-adapt=0:open-gop=1:log-level=none"],
}


def encode(path, options, moving=MOVING, seconds=10, noise=12):
    """A grey scene. Its noise makes every frame differ, and hides the square from the packets' sizes."""
    size, shown = "x".join(map(str, SIZE)), f"between(n,{moving.start},{moving.stop - 1})"
    scene = (
        f"color=gray:s={size}:r={RATE}:d={seconds}[scene];color=white:s=16x16:r={RATE},noise=alls=30[square];"
        f"[scene][square]overlay=x='mod(40*t,140)':y=50:enable='{shown}':shortest=1,noise=alls={noise}:allf=t"
    )
    command = [tool("ffmpeg"), "-v", "error", "-y", "-filter_complex", scene, "-pix_fmt", "yuv420p"]
    subprocess.run([*command, *options, path], check=True, stdin=subprocess.DEVNULL)
    return path


class Watcher:
    """Takes a reader's frames. As its scene, it is idle while the square is out of view."""

    def __init__(self):
        self.frames, self.last, self.is_needed = [], None, False

    @property
    def is_idle(self):
        return bool(self.frames) and not self.is_needed and self.is_unchanged(self.frames[-1].picture)

    def is_unchanged(self, picture):
        return bool(picture.luma(SIZE).max() < 200)

    @property
    def with_square(self):
        return [frame for frame in self.frames if not self.is_unchanged(frame.picture)]

    def take_until(self, reader, condition, pause=0.0):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            self.last = reader.take(0.1)
            if isinstance(self.last, Frame):
                self.frames.append(self.last)
                time.sleep(pause)


def read(clip, **keys):
    watcher = Watcher()
    with watching(clip, watcher, realtime=False, **keys) as reader:
        watcher.take_until(reader, lambda: isinstance(watcher.last, Ended))
    return watcher, reader


def assert_same_frames(dozing, awake):
    by_position = {frame.position: frame for frame in awake.frames}
    for frame in dozing.frames:
        assert np.array_equal(frame.picture.rgb(), by_position[frame.position].picture.rgb())
        # Frames that are shown before a key frame but sent after it are counted late.
        assert frame.is_dozing or frame.index == by_position[frame.position].index
    positions = [frame.position for frame in dozing.frames]
    assert positions == sorted(set(positions))
    assert [frame.index for frame in dozing.with_square] == [frame.index for frame in awake.with_square]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("doze") / "plain.mp4", ENCODINGS["plain.mp4"])


@pytest.fixture
def tune(monkeypatch):
    def set_parameters(**changes):
        monkeypatch.setattr(
            reader_module, "Dozer", partial(Dozer, parameters=replace(DozeParameters(), **changes))
        )

    return set_parameters


@pytest.mark.parametrize("name", ENCODINGS)
def test_it_goes_back_to_the_very_frames_that_it_would_have_had(tmp_path, name):
    clip = encode(tmp_path / name, ENCODINGS[name])
    (awake, _), (dozing, reader) = read(clip), read(clip, doze=True)
    assert [frame.index for frame in awake.with_square] == list(MOVING)
    assert_same_frames(dozing, awake)
    assert reader.dozer.dozed >= 30
    assert dozing.frames[-1].index == 99  # no key frame vouches for the last packets


@pytest.mark.parametrize("name", ["plain.mp4", "reordered.mp4"])
@pytest.mark.parametrize("fps", [3, 5, 0.4])
def test_fps_keeps_the_same_frames_and_no_more(tmp_path, name, fps):
    clip = encode(tmp_path / name, ENCODINGS[name])
    (awake, _), (dozing, reader) = read(clip, fps=fps), read(clip, fps=fps, doze=True)
    assert [frame.index for frame in dozing.with_square] == [frame.index for frame in awake.with_square]
    assert reader.dozer.dozed and len(dozing.frames) <= len(awake.frames)


def test_a_turned_recording_stays_upright_and_keeps_its_colours(plain, tmp_path):
    tags = [
        "-metadata:s:v",
        "rotate=90",
        "-colorspace",
        "bt709",
        "-color_range",
        "pc",
        "-movflags",
        "write_colr",
    ]
    subprocess.run(
        [tool("ffmpeg"), "-v", "error", "-i", plain, "-c", "copy", *tags, tmp_path / "a.mp4"], check=True
    )
    (awake, _), (dozing, reader) = read(tmp_path / "a.mp4"), read(tmp_path / "a.mp4", doze=True)
    assert_same_frames(dozing, awake)
    assert reader.dozer.dozed


def test_key_frames_that_cant_stand_alone_lose_no_frame(tmp_path):
    clip = encode(tmp_path / "refresh.mkv", [*X264, f"{KEYS}:bframes=0:intra-refresh=1"])
    assert [frame.index for frame in read(clip, doze=True)[0].frames] == list(range(100))


@pytest.mark.parametrize(("noise", "seen"), [(0, 5), (12, 0)])
def test_between_two_key_frames_only_larger_packets_tell_of_a_visit(tmp_path, noise, seen):
    clip = encode(tmp_path / "brief.mp4", ENCODINGS["plain.mp4"], range(53, 58), noise=noise)
    assert (
        len(
            read(
                clip,
                doze=True,
            )[0].with_square
        )
        == seen
    )


@pytest.mark.parametrize(
    "limit", [{"max_held_seconds": 1.5}, {"max_held_packets": 15}, {"max_held_bytes": 20_000}], ids=str
)
def test_it_wakes_when_key_frames_stop_coming(tmp_path, tune, limit):
    keys = ["-force_key_frames", "0,1,2,9", "-qp", "20", *X264, "keyint=1000:scenecut=0:bframes=0"]
    clip = encode(tmp_path / "rare.mp4", keys)
    tune(max_held_seconds=12)
    assert not read(clip, doze=True)[0].with_square
    tune(**{"max_held_seconds": 12} | limit)
    assert len(read(clip, doze=True)[0].with_square) == len(MOVING)


@pytest.mark.parametrize("seconds", [2, 10])
def test_it_dozes_only_where_no_visit_of_two_seconds_can_hide(tmp_path, caplog, seconds):
    keys = ["-preset", "ultrafast", *X264, f"keyint={seconds * RATE}:scenecut=0:bframes=0"]
    watcher, reader = read(encode(tmp_path / "a.mp4", keys, range(121, 141), seconds=31), doze=True)
    assert [frame.index for frame in watcher.with_square] == list(range(121, 141))
    assert bool(reader.dozer.dozed) == (seconds == 2)
    assert caplog.text.count("doesn't doze: its key frames are over 2 s apart") == (seconds > 2)


def test_health_says_why_a_live_camera_doesnt_doze(tmp_path):
    clip = encode(tmp_path / "a.mp4", [*X264, "keyint=25:scenecut=0:bframes=0"], range(0), seconds=5)
    watcher = Watcher()
    with RtspCamera(tmp_path, clip) as camera, watching(camera.url, watcher, doze=True) as reader:
        watcher.take_until(reader, lambda: "key frames are over 2 s apart" in (reader.problem or ""))


@pytest.mark.parametrize("name", ["plain.mp4", "reordered.mp4", "closed-hevc.mp4"])
@pytest.mark.parametrize("step", [0.5, 3600])
def test_frames_go_on_when_the_clock_steps_back_just_after_a_key_frame(tmp_path, monkeypatch, name, step):
    clip = encode(tmp_path / name, ENCODINGS[name])
    awake, file_packets = read(clip)[0], video._file_packets

    def stepping_back(*arguments):
        for number, received in enumerate(file_packets(*arguments)):
            if number > 40 and (packet := received.packet).size:
                ticks = round(step / packet.time_base)
                packet.pts, packet.dts = packet.pts - ticks, packet.dts - ticks
            yield received

    monkeypatch.setattr(video, "_file_packets", stepping_back)
    dozing, reader = read(clip, doze=True)
    assert reader.dozer.dozed
    for ours, theirs in zip(dozing.with_square, awake.with_square, strict=True):
        assert np.array_equal(ours.picture.rgb(), theirs.picture.rgb())


def test_other_video_says_that_it_cant_doze(tmp_path, caplog):
    watcher, reader = read(encode(tmp_path / "old.avi", ["-c:v", "mpeg4", "-g", "10"]), doze=True)
    assert (len(watcher.frames), reader.dozer.dozed) == (100, 0)
    assert "can't doze: that needs H.264 or H.265" in caplog.text


def test_a_live_camera_catches_up_with_every_frame_at_its_true_time(plain):
    watcher = Watcher()
    with RtspCamera(plain.parent, plain) as camera, watching(camera.url, watcher, doze=True) as reader:
        watcher.take_until(reader, lambda: reader.dozer.is_dozing)
        watcher.frames[:-1] = []
        watcher.take_until(reader, lambda: watcher.with_square and reader.dozer.is_dozing, pause=0.02)
        frames = watcher.with_square
        assert frames[0].index - watcher.frames[0].index > 5
        assert [frame.index - frames[0].index for frame in frames[:6]] == list(range(6))
        assert frames[5].time - frames[0].time == pytest.approx(0.5, abs=0.3)
        assert reader.monitor.skipped == 0

        watcher.is_needed = True
        watcher.take_until(reader, lambda: not reader.dozer.is_dozing)


def test_what_is_held_is_analysed_when_the_camera_dies(plain, monkeypatch):
    watcher, held = Watcher(), []
    hold = Dozer._hold
    monkeypatch.setattr(Dozer, "_hold", lambda self, received: hold(self, received) or held.append(received))
    with RtspCamera(plain.parent, plain) as camera, watching(camera.url, watcher, doze=True) as reader:
        watcher.take_until(reader, lambda: len(held) >= 2)
        camera.stop()
        watcher.take_until(reader, lambda: isinstance(watcher.last, Offline))
    assert len(held) > reader.dozer.dozed
    assert not watcher.frames[-1].is_dozing


@pytest.mark.parametrize("is_silent", [False, True])
def test_what_is_held_is_given_before_a_stop(tmp_path, monkeypatch, caplog, is_silent):
    clip = encode(tmp_path / "still.mp4", [*X264, "keyint=20:scenecut=0:bframes=0"], range(0), seconds=4)
    monkeypatch.setattr(reader_module, "DRAIN_SECONDS", 30)
    watcher = Watcher()
    with (
        RtspCamera(tmp_path, clip) as camera,
        watching(camera.url, watcher, doze=True, timeout=60) as reader,
    ):
        watcher.take_until(reader, lambda: reader.dozer.is_dozing and 3 <= len(reader.dozer._held) < 10)
        if is_silent:
            camera.freeze()
        assert list(reader.drain())[-1].index >= watcher.frames[-1].index + 3
    assert "offline" not in caplog.text


@pytest.mark.parametrize("doze", [False, True])
def test_an_overloaded_camera_dozes_before_it_skips(tmp_path, monkeypatch, doze):
    clip = encode(tmp_path / "still.mp4", [*X264, "keyint=20:scenecut=0:bframes=0"], range(0), seconds=4)
    slow_down(monkeypatch, VideoDecoder, "_decode", 3 / RATE)
    watcher = Watcher()
    with RtspCamera(tmp_path, clip) as camera, watching(camera.url, watcher, doze=doze) as reader:
        watcher.take_until(reader, lambda: reader.dozer.dozed > 30 if doze else reader.problem)
        assert reader.dozer.dozed and not reader.monitor.skipped
        assert not reader.problem if doze else "or set doze" in reader.problem
