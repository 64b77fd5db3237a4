import gc
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import psutil
import pytest

from edgesight.cameras import decoder, hardware
from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Ended
from edgesight.cameras.sources.files import read_frames
from edgesight.cameras.sources.video import video_captures
from edgesight.cameras.timing import Sampler
from edgesight.cameras.video_frames import ColourReader, measure_colours
from tests.cameras.watching import RED, frames_in, is_colour, next_of, play, watching
from tests.support.rtsp import encode_clip

TEAL = (40, 180, 150)
B_FRAMES = ["-x264-params", "bframes=3:b-adapt=0:b-pyramid=normal"]


def tagged(matrix, tag, levels, layout="yuv420p"):
    convert = f"format=rgb24,scale=out_color_matrix={matrix}:out_range={levels}"
    return ["-vf", convert, "-pix_fmt", layout, "-colorspace", tag, "-color_range", levels]


@pytest.mark.parametrize(
    "options",
    [
        tagged("bt601", "smpte170m", "tv"),
        tagged("bt709", "bt709", "tv"),
        tagged("bt709", "bt709", "pc"),
        tagged("bt2020", "bt2020nc", "tv"),
        tagged("bt709", "bt709", "tv", "yuv420p10le"),
        tagged("bt709", "bt709", "pc", "yuv420p10le"),
        tagged("bt601", "bt470bg", "pc", "yuv444p"),
    ],
    ids=lambda options: "-".join(options[3::2]),
)
def test_the_streams_own_range_and_matrix_are_used(tmp_path, options):
    path = encode_clip(tmp_path / "a.mp4", "color=0x28b496", seconds=0.1, options=options)
    assert is_colour(next(read_frames(path))[1].picture, TEAL)
    with av.open(str(path)) as container:
        frame = next(container.decode())
        assert measure_colours(frame) == ColourReader().read(frame)


@pytest.mark.parametrize(
    ("codec", "layout", "size", "colour"),
    [
        ("libx264", "yuv420p", "1280x720", RED),
        ("libx265", "yuv420p", "64x64", RED),
        ("mjpeg", "yuvj422p", "66x50", RED),
        ("rawvideo", "yuyv422", "66x50", RED),
        ("rawvideo", "nv12", "66x50", RED),
        ("rawvideo", "bgr24", "66x50", RED),
        ("ffv1", "yuv420p", "66x50,scale=65:49", RED),
        ("rawvideo", "yuv410p", "68x52", RED),
        ("ffv1", "gray", "66x50", (76, 76, 76)),
    ],
)
def test_red_is_red(tmp_path, codec, layout, size, colour):
    size, _, rescale = size.partition(",")
    options = ["-c:v", codec, "-pix_fmt", layout, "-vf", rescale or "null", "-x265-params", "log-level=0"]
    path = encode_clip(tmp_path / "a.nut", size=size, seconds=0.2, options=options)
    frames = frames_in(play(path))
    assert len(frames) == 2
    assert is_colour(frames[1].picture, colour)


@pytest.fixture(scope="module")
def reordered(tmp_path_factory):
    """60 frames at 30 fps, half of which no other frame refers to."""
    path = tmp_path_factory.mktemp("clip") / "b.mp4"
    return encode_clip(path, "testsrc2", rate=30, options=B_FRAMES)


@pytest.mark.parametrize("fps", [1, 5, 7, 30])
def test_skipping_changes_no_frame_that_is_kept(reordered, fps):
    sampler, expected = Sampler(fps), []
    for _, frame in read_frames(reordered):
        if sampler.is_due(frame.position):
            sampler.keep(frame.position)
            expected.append(frame)
    kept = frames_in(play(reordered, fps=fps))
    assert len(kept) == 2 * fps
    assert [(f.index, f.position) for f in kept] == [(f.index, f.position) for f in expected]
    assert all(np.array_equal(a.picture.rgb(), b.picture.rgb()) for a, b in zip(kept, expected, strict=True))


def test_unwanted_frames_that_nothing_refers_to_are_not_decoded(reordered):
    captures = list(video_captures(reordered, slot_of=int))
    assert sum(capture.load is None for capture in captures) >= 25


def test_mjpeg_frames_that_fps_drops_are_not_decoded(tmp_path, monkeypatch):
    path = encode_clip(tmp_path / "a.avi", options=["-c:v", "mjpeg", "-pix_fmt", "yuvj420p"])
    loaded, load = [], decoder._load_jpeg
    monkeypatch.setattr(decoder, "_load_jpeg", lambda packet: loaded.append(packet) or load(packet))
    assert len(frames_in(play(path, fps=2))) == len(loaded) == 4


@pytest.mark.parametrize("name", ["a.avi", "a.h264", "a.ts", "a.mkv", "a.flv"])
def test_positions_are_even_in_any_container(tmp_path, name):
    frames = frames_in(play(encode_clip(tmp_path / name, "testsrc2", options=B_FRAMES), fps=5))
    assert [frame.position for frame in frames] == pytest.approx([i / 5 for i in range(10)])


def test_a_title_that_is_not_utf8_is_no_obstacle(tmp_path):
    path = encode_clip(tmp_path / "a.mkv", options=["-metadata", "title=Einfahrt", "-write_crc32", "0"])
    path.write_bytes(path.read_bytes().replace(b"Einfahrt", "Haustür!".encode("latin-1")))
    assert len(frames_in(play(path))) == 20


def test_nothing_is_given_from_damage_to_the_next_key_frame(tmp_path):
    path = encode_clip(tmp_path / "a.mp4", "testsrc2", seconds=3)
    clean = [frame.picture.rgb() for _, frame in read_frames(path)]
    with av.open(str(path)) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][13]
    with path.open("r+b") as file:
        file.seek(start + size // 2)
        file.write(bytes(size - size // 2))
    frames = frames_in(play(path))
    assert [frame.index for frame in frames] == [*range(13), *range(20, 30)]
    # FFmpeg carries the block that it was reading when it met the damage over into the next frame.
    assert all((frame.picture.rgb() != clean[frame.index]).any(axis=2).sum() <= 16 * 16 for frame in frames)


def test_a_recording_that_starts_between_key_frames_waits_for_one(tmp_path):
    path = encode_clip(tmp_path / "a.ts", "testsrc2", options=["-c:v", "mpeg4"])
    clean = [frame.picture.rgb() for _, frame in read_frames(path)]
    with av.open(str(path)) as container:
        start = [packet.pos for packet in container.demux()][3]
    path.write_bytes(path.read_bytes()[start:])
    frames = frames_in(play(path))
    assert all(np.array_equal(f.picture.rgb(), rgb) for f, rgb in zip(frames, clean[10:], strict=True))


def test_a_change_of_size_is_followed(tmp_path):
    parts = [encode_clip(tmp_path / f"{size}.ts", size=size, seconds=1) for size in ("320x240", "160x90")]
    joined = tmp_path / "joined.ts"
    joined.write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = frames_in(play(joined))
    assert (frames[0].picture.width, frames[-1].picture.width) == (320, 160)
    assert all(is_colour(frame.picture, RED) for frame in frames)
    assert frames[-1].position == pytest.approx(1.9, abs=0.11)


def test_a_camera_costs_one_thread(reordered):
    before = {thread.id for thread in psutil.Process().threads()}
    with watching(reordered, realtime=False) as reader:
        next_of(reader, Frame)
        gc.collect()  # on PyAV 10, the filter graph that measured the colours has threads until then
        assert len({thread.id for thread in psutil.Process().threads()} - before) == 1


def test_an_absent_hardware_decoder_falls_back_to_software(tmp_path, caplog):
    path = encode_clip(tmp_path / "a.avi", options=["-c:v", "ffv1"])  # no hardware decodes this
    items = play(path, hardware_decoder="v4l2m2m")
    assert (len(frames_in(items)), items[-1]) == (20, Ended())
    assert caplog.text.count("decoding in software") == 1


def test_a_hardware_decoder_that_fails_later_falls_back_at_the_next_key_frame(tmp_path, monkeypatch, caplog):
    def wrong_decoder(stream):
        return av.CodecContext.create("png", "r")

    monkeypatch.setattr(decoder, "open_hardware_decoder", wrong_decoder)
    frames = frames_in(play(encode_clip(tmp_path / "a.mp4"), hardware_decoder="v4l2m2m"))
    assert [frame.index for frame in frames] == list(range(10, 20))
    assert caplog.text.count("decoding in software") == 1


def test_no_buffer_of_a_hardware_decoder_is_kept(tmp_path, monkeypatch):
    """A driver writes to its buffers again. This one, around the software decoder, does so at once."""
    lent = []

    class Driver:
        def __init__(self, stream):
            self.codec = stream.codec_context

        def decode(self, packet):
            frames = self.codec.decode(packet)
            lent.extend(np.frombuffer(plane, np.uint8) for frame in frames for plane in frame.planes)
            return frames

    monkeypatch.setattr(decoder, "open_hardware_decoder", Driver)
    captures = list(video_captures(encode_clip(tmp_path / "a.mp4"), hardware="v4l2m2m"))
    for buffer in lent:
        buffer[:] = 0
    assert len(captures) == 20
    assert all(is_colour(capture.load(), RED) for capture in captures)


def test_a_hardware_decoder_is_told_the_unit_of_the_timestamps(tmp_path, monkeypatch):
    """FFmpeg's software decoder stands in for the board's, and takes the same options."""
    given = SimpleNamespace(open=lambda: None)
    with av.open(str(encode_clip(tmp_path / "a.ts"))) as container:
        monkeypatch.setattr(hardware, "_create", lambda *_: given)
        hardware.open_hardware_decoder(container.streams.video[0])
        monkeypatch.setattr(hardware, "_create", lambda codec: av.CodecContext.create(codec, "r"))
        codec = hardware.open_hardware_decoder(container.streams.video[0])
    assert given.options["pkt_timebase"] == "1/90000"
    assert not codec.options  # PyAV leaves there whatever FFmpeg didn't take
    if hasattr(codec, "pkt_timebase"):  # from PyAV 19
        assert codec.pkt_timebase == Fraction(1, 90_000)
