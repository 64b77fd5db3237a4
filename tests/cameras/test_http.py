import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Offline, Online
from edgesight.cameras.sources.http import BodyReader
from edgesight.errors import Unavailable
from tests.cameras.http_camera import MJPEG, Login, once, part, serving, stream
from tests.cameras.watching import BLUE, RED, encoded, frames_in, is_colour, next_of, until, watching
from tests.support.rtsp import encode_clip


def chunked(request):
    request.protocol_version = "HTTP/1.1"
    request.reply(MJPEG, Transfer_Encoding="chunked")
    request.repeat(b"%x\r\n%s\r\n" % (len(part(encoded())), part(encoded())))


@pytest.mark.parametrize(
    "answer",
    [
        stream(part(encoded())),
        stream(part(encoded(), length=False)),
        stream(part(encoded(), length=False), content_type="multipart/x-mixed-replace;boundary=--frame"),
        stream(part(encoded(), length=False), content_type="multipart/x-mixed-replace"),
        chunked,
        once("image/jpeg", encoded()),
        once("image/png", encoded(kind="PNG")),
        once("application/octet-stream", encoded()),
        once(MJPEG, encoded()),
        once("multipart/x-mixed-replace", encoded()),
        stream(part(encoded()), first=encoded() + b"\r\n"),
        stream(part(encoded()[:-2])),
        once("image/jpeg", encoded()[:-2]),
    ],
    ids=[
        "lengths",
        "no lengths",
        "dashes",
        "no boundary",
        "chunked",
        "still",
        "png",
        "mislabelled",
        "lone JPEG",
        "lone JPEG, no boundary",
        "no first headers",
        "no end marker",
        "still, no end marker",
    ],
)
def test_red_is_red(answer):
    with serving(answer) as url, watching(url, fps=20) as reader:
        assert reader.take(30) == Online()
        first, second = reader.take(30), reader.take(30)
    assert is_colour(second.picture, RED)
    assert first.index < second.index


def test_other_video_goes_to_ffmpeg(tmp_path):
    content = encode_clip(tmp_path / "a.ts").read_bytes()
    with serving(once("video/mp2t", content)) as url, watching(url) as reader:
        assert is_colour(next_of(reader, Frame).picture, RED)


@pytest.mark.slow
def test_stills_are_fetched_no_faster_than_fps():
    with serving(once("image/jpeg", encoded())) as url, watching(url, fps=10) as reader:
        last = [next_of(reader, Frame) for _ in range(8)][-1]
    assert last.position >= last.index / 10  # the index counts every fetch, kept or not


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Login("other", "Basic"), "refused the login"),
        (Login("other", "MD5"), "refused the login"),
        (Login("other", "SHA-512-256"), "Digest login by SHA-512-256"),
        (once("text/html", b"", 302, Location="/video"), "redirects without end"),
        (once("text/html", b"", 404), "404 Not Found"),
        (once("text/html", b"<html>"), "web page"),
        (once(MJPEG, b"--frame\r\nContent-Length: 99999999999\r\n\r\n"), "larger than the limit"),
        (lambda request: request.wfile.write(b"SSH-2.0\r\n"), "not HTTP"),
        (stream(b""), "no picture came within 0.5 s"),
        (stream(b"x", part(encoded())[:80]), "no picture came within 0.5 s"),
        (stream(part(encoded()[:-30])), "no whole frame for 0.5 s"),
        (once(MJPEG, encoded()[:-30]), "no whole frame for 0.5 s"),
    ],
    ids=[
        "basic",
        "digest",
        "algorithm",
        "redirects",
        "404",
        "page",
        "huge",
        "not HTTP",
        "silent",
        "trickle",
        "damaged",
        "cut still",
    ],
)
def test_a_fault_is_named_without_secrets(answer, cause, caplog):
    with serving(answer) as url:
        source = url.replace("://", "://admin:hunter2@") + "&token=hunter3"
        with watching(source, timeout=0.5 if "0.5" in cause else 30) as reader:
            reason = reader.take(30).reason
    assert cause in reason
    assert "hunter" not in reason + caplog.text


@pytest.mark.slow
def test_a_stream_that_ends_within_a_frame_comes_back_at_its_new_size():
    cut = once(MJPEG, part(encoded()) + part(encoded(BLUE))[:-30])
    with serving(cut, stream(part(encoded(BLUE, (32, 24))))) as url, watching(url) as reader:
        [before] = frames_in(until(reader, Offline))
        after = next_of(reader, Frame)
    assert is_colour(before.picture, RED)
    assert is_colour(after.picture, BLUE) and after.picture.width == 32
    assert after.position > before.position


@given(st.lists(st.tuples(st.binary(max_size=600), st.booleans()), max_size=5), st.integers(1, 700))
def test_parts_come_whole_however_they_are_chunked(parts, chunk):
    body = io.BytesIO(b"".join(part(content, length=length) for content, length in parts) + b"--frame--")
    reader = BodyReader(lambda _: body.read(chunk), 60)
    assert [reader.next_part("frame") for _ in parts] == [content for content, _ in parts]


@given(st.lists(st.sampled_from([b"--frame", b"\r\n", b"\n", b"Content-Length: ", b"7", b"-1", b"\xff"])))
def test_any_stream_ends_in_a_known_way(pieces):
    reader = BodyReader(io.BytesIO(b"".join(pieces)).read, 60)
    with pytest.raises((EOFError, Unavailable)):
        for _ in range(len(pieces) + 1):
            reader.next_part("frame")
