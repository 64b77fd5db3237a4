import io
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from hashlib import md5
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote
from urllib.request import parse_http_list, parse_keqv_list

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesight.cameras.feed import Offline, Online
from edgesight.cameras.frame import Frame
from edgesight.cameras.multipart import BodyReader
from edgesight.errors import Unavailable
from edgesight.redaction import Secret
from tests.cameras.watching import BLUE, RED, encoded, frames_in, is_colour, next_of, until, watching
from tests.support.rtsp import encode_clip

PASSWORD = "p@ss/w?r#d%41"
MJPEG = "multipart/x-mixed-replace; boundary=frame"


def part(content, *, length=True, line=b"--frame"):
    declared = b"Content-Length: %d\r\n" % len(content) if length else b""
    return line + b"\r\nContent-Type: image/jpeg\r\n" + declared + b"\r\n" + content + b"\r\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with suppress(ConnectionError):
            self.server.answer(self)

    def reply(self, content_type, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def repeat(self, body):
        while not self.server.closing.wait(0.02):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(*answers):
    """Each request gets the next answer, and the last answer is given for ever."""
    queue = list(answers)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.closing = threading.Event()
        server.answer = lambda request: (queue.pop(0) if len(queue) > 1 else queue[0])(request)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/video?size=1"
        finally:
            server.closing.set()
            server.shutdown()


def stream(body, first=b"", content_type=MJPEG):
    return lambda request: (request.reply(content_type, first), request.repeat(body))


def once(content_type, body, status=200, **headers):
    return lambda request: request.reply(content_type, body, status, **headers)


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
    ],
    ids=["lengths", "no lengths", "dashes", "no boundary", "chunked", "still", "png", "mislabelled"],
)
def test_red_is_red(answer):
    with serving(answer) as url, watching(url, fps=20) as feed:
        assert feed.take(30) == Online()
        first, second = feed.take(30), feed.take(30)
    assert is_colour(second.picture, RED)
    assert first.index < second.index


def test_other_video_goes_to_ffmpeg(tmp_path):
    content = encode_clip(tmp_path / "a.ts").read_bytes()
    with serving(once("video/mp2t", content)) as url, watching(url) as feed:
        assert is_colour(next_of(feed, Frame).picture, RED)


def test_stills_are_fetched_no_faster_than_fps():
    with serving(once("image/jpeg", encoded())) as url, watching(url, fps=10) as feed:
        last = [next_of(feed, Frame) for _ in range(8)][-1]
    assert last.position >= last.index / 10  # the index counts every fetch, kept or not


def basic(request):
    if request.headers["Authorization"] == "Basic " + b64encode(f"admin:{PASSWORD}".encode()).decode():
        return request.reply("image/jpeg", encoded())
    return request.reply("text/html", status=401, WWW_Authenticate='Basic realm="camera"')


def digest(request):
    def hashed(*words):
        return md5(":".join(words).encode()).hexdigest()

    if header := request.headers["Authorization"]:
        given = parse_keqv_list(parse_http_list(header.removeprefix("Digest ")))
        login, target = hashed("admin", "camera", PASSWORD), hashed("GET", request.path)
        if given["response"] == hashed(login, "abc", given["nc"], given["cnonce"], "auth", target):
            return request.reply("image/jpeg", encoded())
    challenge = 'Digest realm="camera", nonce="abc", qop="auth"'
    return request.reply("text/html", status=401, WWW_Authenticate=challenge)


@pytest.mark.parametrize("answer", [basic, digest])
@pytest.mark.parametrize("password", [PASSWORD, quote(PASSWORD, safe="")], ids=["raw", "escaped"])
def test_an_awkward_password_connects(answer, password):
    with serving(answer) as url:
        for source, keys in (
            (url, {"username": "admin", "password": Secret(password)}),
            (url.replace("://", f"://admin:{password}@"), {}),
        ):
            with watching(source, **keys) as feed:
                assert [type(feed.take(30)) for _ in range(9)] == [Online] + [Frame] * 8


def test_a_redirect_does_not_carry_the_password_to_another_server():
    with (
        serving(basic) as other,
        serving(once("text/html", b"", 302, Location=other)) as url,
        watching(url, username="admin", password=Secret(PASSWORD)) as feed,
    ):
        assert "refused the login" in feed.take(30).reason


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (basic, "refused the login"),
        (digest, "refused the login"),
        (once("text/html", b"", 404), "404 Not Found"),
        (once("text/html", b"<html>"), "web page"),
        (once(MJPEG, b"--frame\r\nContent-Length: 99999999999\r\n\r\n"), "larger than the limit"),
        (lambda request: request.wfile.write(b"SSH-2.0\r\n"), "not HTTP"),
        (stream(b""), "no picture came within 0.5 s"),
        (stream(b"x", part(encoded())[:80]), "no picture came within 0.5 s"),
        (stream(part(encoded()[:-30])), "no whole frame for 0.5 s"),
    ],
    ids=["basic", "digest", "404", "page", "huge", "not HTTP", "silent", "trickle", "damaged"],
)
def test_a_fault_is_named_without_secrets(answer, cause, caplog):
    with serving(answer) as url:
        source = url.replace("://", "://admin:hunter2@") + "&token=hunter3"
        with watching(source, timeout=0.5 if "0.5" in cause else 30) as feed:
            reason = feed.take(30).reason
    assert cause in reason
    assert "hunter" not in reason + caplog.text


def test_a_stream_that_ends_within_a_frame_comes_back_at_its_new_size():
    cut = once(MJPEG, part(encoded()) + part(encoded(BLUE))[:-30])
    with serving(cut, stream(part(encoded(BLUE, (32, 24))))) as url, watching(url) as feed:
        [before] = frames_in(until(feed, Offline))
        after = next_of(feed, Frame)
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
