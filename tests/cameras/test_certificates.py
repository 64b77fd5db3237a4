"""`ca_file`, `verify` and trust on first use, against MediaMTX and an HTTPS server."""

import shutil
import stat
from contextlib import contextmanager

import av
import pytest

from edgesight.cameras.certificates import ffmpeg_tls_options
from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Offline, Online
from edgesight.cameras.sources import stream as stream_source
from edgesight.plumbing.redaction import Secret
from tests.cameras.http_camera import once, serving
from tests.cameras.watching import RED, encoded, is_colour, next_of, watching
from tests.support.certificates import expired, self_signed, signed_by
from tests.support.daemon import BASE
from tests.support.rtsp import RtspCamera, encode_clip

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    self_signed(folder, "own address", "/CN=camera", "subjectAltName=IP:127.0.0.1")
    self_signed(folder, "other name", "/CN=IP Camera", "basicConstraints=CA:FALSE")
    self_signed(folder, "no name", "/O=Maker")
    signed_by(self_signed(folder, "ca", "/CN=Home CA"), "issued", "/CN=localhost")
    expired(self_signed(folder, "expired", "/CN=IP Camera"))
    encode_clip(folder / "red.ts", options=["-g", "2"])
    return folder


@pytest.fixture(params=["rtsps", "https still", "https video"])
def camera(request, keys):
    """Gives the URL of a camera that has the named certificate."""

    @contextmanager
    def camera(name):
        certificate = keys / f"{name}.crt"
        if request.param == "rtsps":
            with RtspCamera(keys, keys / "red.ts", certificate=certificate) as server:
                yield server.tls_url
            return
        still, video = once("image/jpeg", encoded()), once("video/mp2t", (keys / "red.ts").read_bytes())
        with serving(still if "still" in request.param else video, certificate=certificate) as url:
            yield url

    return camera


def assert_plays(url, **keys):
    with watching(url, **keys) as reader:
        assert reader.take(30) == Online()
        assert is_colour(next_of(reader, Frame).picture, RED)


def assert_refused(url, **keys):
    with watching(url, **keys) as reader:
        outcome = reader.take(30)
    assert isinstance(outcome, Offline)
    assert all(words in outcome.reason for words in ("certificate", "`ca_file`", "`verify = false`"))


@pytest.mark.parametrize("name", ["own address", "other name", "no name"])
def test_a_cameras_own_certificate_is_trusted_whatever_it_names(camera, keys, name, tmp_path):
    saved = tmp_path / "camera.pem"
    saved.write_bytes((keys / f"{name}.crt").read_bytes().replace(b"\n", b"\r\n"))
    with camera(name) as url:
        assert_plays(url, ca_file=saved)
        assert_refused(url, ca_file=keys / "ca.crt")


def test_a_home_made_ca_vouches_only_for_the_name_that_it_signed(camera, keys):
    with camera("issued") as url:
        assert_plays(url.replace("127.0.0.1", "localhost"), ca_file=keys / "ca.crt")
        assert_refused(url, ca_file=keys / "ca.crt")


def test_verify_decides_and_the_system_is_trusted(camera, keys, monkeypatch):
    with camera("own address") as url:
        assert_refused(url, verify=True)
        assert_plays(url, verify=False)
        monkeypatch.setenv("SSL_CERT_FILE", str(keys / "own address.crt"))
        assert_plays(url, verify=True)


def test_the_daemon_prints_no_librarys_warning(camera, run_daemon, subscriber, colour_model):
    with camera("own address") as url:
        daemon = run_daemon(cameras={"c": {"source": url, "verify": False}}, models={"m": colour_model})
        subscriber.wait(f"{BASE}/c/result")
    assert "Warning" not in daemon.log


def test_with_neither_key_https_needs_a_ca(keys):
    with serving(once("image/jpeg", encoded()), certificate=keys / "other name.crt") as url:
        assert_refused(url)


@pytest.fixture(params=["rtsps", "rtmps"])
def changing(request, keys, tmp_path):
    """A camera that isn't started, and a function that starts it afresh with the named certificate."""
    server = RtspCamera(
        tmp_path, keys / "red.ts", certificate=tmp_path / "shown.crt", rtmp=request.param == "rtmps"
    )

    def show(name):
        server.stop()
        for suffix in ("crt", "key"):
            shutil.copy(keys / f"{name}.{suffix}", tmp_path / f"shown.{suffix}")
        server.start()

    yield server, show
    server.stop()


@pytest.mark.parametrize("name", ["own address", "other name", "no name", "issued", "expired"])
def test_the_first_certificate_is_remembered_and_another_refused(changing, tmp_path, monkeypatch, name):
    (server, show), state = changing, tmp_path / "state"
    show(name)
    assert_plays(server.tls_url, state_dir=state)
    (saved,) = state.glob("certificates/127.0.0.1_*.pem")
    assert saved.read_text().startswith("edgesight camera certificate, format 1\n")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (saved, saved.parent)] == [0o600, 0o700]

    show("ca")
    login = {"username": "admin", "password": Secret("hunter2")}
    with monkeypatch.context() as patch:
        patch.setattr(stream_source, "open_container", lambda *_: 1 / 0)  # which alone is given the login
        with watching(server.tls_url, state_dir=state, **login) as reader:
            reason = next_of(reader, Offline).reason
    assert "has changed" in reason and f"delete {saved}" in reason
    assert_plays(server.tls_url, state_dir=state, verify=False)
    saved.unlink()
    assert_plays(server.tls_url, state_dir=state)


def test_the_connection_that_carries_the_login_is_checked_too(changing, keys, tmp_path, monkeypatch):
    """The certificate changes after our own handshake, to another of the same name."""
    server, show = changing
    if server.tls_url.startswith("rtsps") and av.library_versions["libavformat"] < (62,):
        pytest.xfail("before FFmpeg 8, RTSP ignores the TLS options")
    self_signed(keys, "same name", "/CN=IP Camera", "basicConstraints=CA:FALSE")

    def check_and_change(*arguments):
        options = ffmpeg_tls_options(*arguments)
        show("same name")
        return options

    show("other name")
    monkeypatch.setattr(stream_source, "ffmpeg_tls_options", check_and_change)
    with watching(server.tls_url, state_dir=tmp_path / "state", timeout=30) as reader:
        assert isinstance(reader.take(60), Offline)
        assert "is reading" not in server.log


def test_a_certificate_that_cant_be_saved_or_read_trusts_nobody(keys, tmp_path):
    def cause(state):
        with watching(server.tls_url, state_dir=state) as reader:
            return reader.take(30).reason

    with RtspCamera(tmp_path, keys / "red.ts", certificate=keys / "other name.crt") as server:
        assert "can't be saved" in cause(keys / "red.ts")
        assert_plays(server.tls_url, state_dir=tmp_path)
        (saved,) = tmp_path.glob("certificates/*")
        saved.write_text(saved.read_text().replace("format 1", "format 2"))
        assert "delete it" in cause(tmp_path)
