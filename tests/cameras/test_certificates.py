"""`ca_file` and `verify`, against MediaMTX and an HTTPS server."""

from contextlib import contextmanager

import pytest

from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Offline, Online
from tests.cameras.http_camera import once, serving
from tests.cameras.watching import RED, encoded, is_colour, next_of, watching
from tests.support.certificates import self_signed, signed_by
from tests.support.daemon import BASE
from tests.support.rtsp import RtspCamera, encode_clip


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    self_signed(folder, "own address", "/CN=camera", "subjectAltName=IP:127.0.0.1")
    self_signed(folder, "other name", "/CN=IP Camera", "basicConstraints=CA:FALSE")
    self_signed(folder, "no name", "/O=Maker")
    signed_by(self_signed(folder, "ca", "/CN=Home CA"), "issued", "/CN=localhost")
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


def test_verify_decides_and_the_system_is_trusted(camera, keys, monkeypatch, caplog):
    with camera("own address") as url:
        assert_refused(url, verify=True)
        assert_plays(url, verify=False)
        monkeypatch.setenv("SSL_CERT_FILE", str(keys / "own address.crt"))
        assert_plays(url, verify=True)
    assert "not checked" not in caplog.text


def test_the_daemon_prints_no_librarys_warning(camera, run_daemon, subscriber, colour_model):
    with camera("own address") as url:
        daemon = run_daemon(cameras={"c": {"source": url, "verify": False}}, models={"m": colour_model})
        subscriber.wait(f"{BASE}/c/result")
    assert "Warning" not in daemon.log


def test_with_neither_key_rtsps_plays_with_a_warning_and_https_is_checked(camera, caplog):
    with camera("other name") as url:
        if url.startswith("https"):
            assert_refused(url)
        else:
            assert_plays(url)
            assert "not checked. `ca_file` or `verify = true`" in caplog.text
