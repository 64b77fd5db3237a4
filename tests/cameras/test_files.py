import os
import subprocess
import sys
import time
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Ended, Offline, Online
from edgesight.cameras.picture_formats import decode_still
from edgesight.cameras.sources import check_source
from edgesight.cameras.sources.files import read_frames
from edgesight.config.schema import CameraConfig
from edgesight.errors import InputError
from tests.cameras.watching import BLUE, GREEN, RED, encoded, frames_in, is_colour, next_of, play, watching
from tests.support.rtsp import encode_clip
from tests.support.samples import sample
from tests.support.system import tool, wait_for


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """30 frames at 10 fps."""
    path = tmp_path_factory.mktemp("clip") / "clip.MP4"
    return encode_clip(path, "testsrc2", seconds=3, options=["-movflags", "faststart"])


def written(path, content):
    path.write_bytes(content)
    return path


def only_picture(path):
    [(_, frame)] = read_frames(path)
    return frame.picture


@pytest.mark.parametrize(
    ("name", "content", "colour"),
    [
        ("a.JPG", encoded(size=(63, 47)), RED),
        ("a.jpeg", encoded(progressive=True), RED),
        ("cmyk.jpg", encoded((0, 255, 255, 0), mode="CMYK"), RED),
        ("grey.jpg", encoded(90, mode="L"), (90, 90, 90)),
        ("alpha.png", encoded((*RED, 128), kind="PNG", mode="RGBA"), RED),
        ("palette.png", encoded(RED, kind="PNG", mode="P"), RED),
        ("deep.png", encoded(90 * 257, kind="PNG", mode="I;16"), (90, 90, 90)),
        ("dot.bmp", encoded(size=(1, 1), kind="BMP"), RED),
        ("a.webp", encoded(kind="WEBP"), RED),
        ("a.tiff", encoded(kind="TIFF"), RED),
        ("misnamed.jpg", encoded(kind="PNG"), RED),
        ("no suffix", encoded(), RED),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_kinds_of_picture(tmp_path, name, content, colour):
    assert is_colour(only_picture(written(tmp_path / name, content)), colour)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_exif_orientation_is_honoured(tmp_path, name):
    image, exif = Image.new("RGB", (64, 32), BLUE), Image.Exif()
    image.paste(RED, (0, 0, 32, 32))
    exif[0x0112] = 6  # turn clockwise to view: the left comes to the top
    image.save(tmp_path / name, exif=exif)
    pixels = only_picture(tmp_path / name).rgb()
    assert pixels.shape == (64, 32, 3)
    assert pixels[8, 16].argmax() == 0 and pixels[56, 16].argmax() == 2


def claiming_size(side):
    content = encoded()
    at = content.index(b"\xff\xc0") + 5
    return content[:at] + side.to_bytes(2) * 2 + content[at + 4 :]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.jpg", encoded()[:-30], "cut short"),
        ("cut.png", encoded(kind="PNG")[:70], "cut short"),
        ("empty.jpg", b"", "not a JPEG"),
        ("text.png", b"hello", "not a JPEG"),
        ("notes.txt", b"hello\n" * 500, "not a picture or video"),
        ("noise.mp4", np.random.default_rng(0).bytes(5000), "not a picture or video"),
        ("empty.avi", b"", "not a picture or video"),
        ("large.jpg", claiming_size(11000), "11000x11000 is over the limit"),
        ("huge.jpg", claiming_size(60000), "over the limit"),
        ("absent.jpg", None, "No such file"),
        ("absent.mp4", None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # pytest resets our own filter
def test_a_bad_file_is_one_error_and_no_noise(tmp_path, capfd, caplog, name, content, cause):
    path = tmp_path / name if content is None else written(tmp_path / name, content)
    for attempt in (lambda: list(read_frames(path)), lambda: check_source(CameraConfig(source=str(path)))):
        with pytest.raises(InputError, match=cause) as refusal:
            attempt()
        assert str(refusal.value).count(str(path)) == 1
    assert capfd.readouterr().err == caplog.text == ""


@given(st.sampled_from(["JPEG", "PNG", "BMP", "WEBP", "PPM"]), st.integers(0, 700), st.binary(max_size=8))
def test_a_damaged_picture_is_read_or_refused(kind, at, junk):
    content = encoded(kind=kind)
    at %= len(content)
    try:
        picture = decode_still(content[:at] + junk + content[at + len(junk) :])
    except InputError:
        return
    assert picture.rgb((4, 4)).shape == (4, 4, 3)


@pytest.mark.parametrize("suffix", ["mp4", "avi", "mkv"])
def test_a_video_cut_short_gives_its_frames_and_then_an_error(tmp_path, clip, capfd, suffix):
    whole = tmp_path / f"whole.{suffix}"
    subprocess.run([tool("ffmpeg"), "-v", "quiet", "-i", clip, "-c", "copy", "-movflags", "faststart", whole])
    assert play(whole)[-1] == Ended()
    content = whole.read_bytes()
    path = written(tmp_path / f"cut.{suffix}", content[: len(content) // 2])
    with pytest.raises(InputError, match="cut short"):
        list(read_frames(path))
    items = play(path)
    assert 5 < len(frames_in(items)) < 25
    assert "cut short" in str(items[-1].error)
    assert capfd.readouterr().err == ""


def test_sound_that_outlasts_the_video_is_not_taken_for_a_cut(tmp_path, clip):
    path = tmp_path / "a.mkv"
    inputs = ["-i", clip, "-f", "lavfi", "-i", "sine=d=6"]
    subprocess.run([tool("ffmpeg"), "-v", "error", *inputs, "-c:v", "copy", path], check=True)
    assert len(list(read_frames(path))) == 30


@pytest.mark.slow
def test_oversized_frames_are_refused_under_a_memory_cap(tmp_path):
    paths = [encode_clip(tmp_path / name, size="4160x4096", rate=1, seconds=1) for name in ("a.mp4", "a.ts")]
    paths.append(written(tmp_path / "a.png", encoded(0, (13000, 13000), "PNG", "1")))  # 484 MiB as RGB
    script = """
import pathlib, resource, sys
from edgesight.cameras.sources.files import read_frames
from edgesight.errors import InputError
resource.setrlimit(resource.RLIMIT_DATA, (512 << 20, 512 << 20))
for name in sys.argv[1:]:
    try: next(read_frames(pathlib.Path(name)))
    except InputError as error: print(error)
"""
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, env=env)
    assert (run.stdout.count("over the limit"), run.stderr) == (3, "")


@pytest.mark.skipif(not hasattr(av.VideoFrame, "rotation"), reason="this PyAV hides a video's rotation")
def test_a_video_recorded_sideways_is_upright(tmp_path, clip):
    path = tmp_path / "phone.mp4"
    content = bytearray(clip.read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = np.array([0, 65536, 0, -65536, 0], ">i4").tobytes()  # a quarter clockwise
    _, stored = next(read_frames(clip))
    _, shown = next(read_frames(written(path, content)))
    assert np.array_equal(shown.picture.rgb(), np.rot90(stored.picture.rgb(), -1))


@pytest.mark.slow
def test_a_real_clip_gives_every_frame_in_order():
    items = play(sample("pets09_s2l1.avi"))
    assert (items[0], items[-1]) == (Online(), Ended())
    assert [(frame.index, frame.position) for frame in items[1:-1]] == [(i, i / 10) for i in range(795)]


def test_a_slow_consumer_loses_nothing_without_realtime(clip):
    with watching(clip, realtime=False) as reader:
        for index in range(30):
            assert next_of(reader, Frame).index == index
            time.sleep(0.005)
        assert (reader.take(30), reader.drops, reader.is_finite) == (Ended(), 0, True)
        assert reader.decode_seconds > 0


@pytest.mark.parametrize(("fps", "count"), [(1, 3), (4, 12), (5, 15), (10, 30), (25, 30)])
def test_fps_goes_by_stream_time(clip, fps, count):
    assert len(frames_in(play(clip, fps=fps))) == count


@pytest.mark.slow
def test_realtime_paces_the_file_and_keeps_only_the_newest_frame(tmp_path):
    path = encode_clip(tmp_path / "a.mp4", rate=30, seconds=1)
    with watching(path) as reader:
        wait_for(lambda: reader.drops == 29)
        assert reader.take(30) == Online()
        assert reader.take(30).index == 29
    began = time.monotonic()
    play(path, realtime=True)
    assert time.monotonic() - began >= 29 / 30


def test_a_loop_keeps_index_and_position_rising(clip):
    with watching(clip, realtime=False, loop=True, fps=5) as reader:
        frames = [next_of(reader, Frame) for _ in range(40)]
        assert not reader.is_finite
    assert [frame.index for frame in frames] == list(range(0, 80, 2))
    assert [frame.position for frame in frames] == pytest.approx([i / 5 for i in range(40)])


def test_size_applies_before_rotate(clip):
    picture = frames_in(play(clip, width=160, rotate=90))[0].picture
    assert picture.rgb().shape == (160, 120, 3)


def test_a_folder_plays_in_counting_order_and_passes_over_bad_pictures(tmp_path, caplog):
    for name, colour in {"1.jpg": RED, "2.PNG": GREEN, "10.jpg": BLUE, "._1.jpg": BLUE}.items():
        written(tmp_path / name, encoded(colour))
    written(tmp_path / "3.jpg", b"junk")
    written(tmp_path / "notes.txt", b"junk")
    frames = frames_in(play(tmp_path, fps=20, realtime=True))
    assert all(is_colour(f.picture, colour) for f, colour in zip(frames, (RED, GREEN, BLUE), strict=True))
    assert all(first.position < second.position for first, second in pairwise(frames))
    assert caplog.text.count("3.jpg") == 1
    with pytest.raises(InputError, match=r"3\.jpg"):
        list(read_frames(tmp_path))


def test_an_empty_folder_or_a_bad_picture_ends_with_its_error(tmp_path):
    assert "no pictures" in str(play(tmp_path)[-1].error)
    assert "not a JPEG" in str(play(written(tmp_path / "a.jpg", b"junk"))[-1].error)


@pytest.mark.slow
def test_a_missing_file_is_waited_for(tmp_path):
    with watching(tmp_path / "late.jpg") as reader:
        assert "no such file" in next_of(reader, Offline).reason
        written(tmp_path / "part", encoded()).rename(tmp_path / "late.jpg")
        assert is_colour(next_of(reader, Frame).picture, RED)


def test_a_name_is_never_taken_for_a_protocol(tmp_path, clip, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = written(tmp_path / "12:30 100%.mp4", clip.read_bytes())
    assert len(list(read_frames(path.relative_to(tmp_path)))) == 30
