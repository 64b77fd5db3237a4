"""Logging in to cameras, without being locked out."""

from urllib.parse import quote

import pytest

from edgesight.cameras import reader as reader_module
from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Offline, Online
from edgesight.plumbing.redaction import Secret
from tests.cameras.http_camera import MJPEG, Login, once, part, serving
from tests.cameras.watching import RED, encoded, is_colour, next_of, watching
from tests.support.daemon import BASE
from tests.support.rtsp import RtspCamera, encode_clip
from tests.support.system import wait_for

PASSWORD = "p@ss/w?r#dé%41"
ADMIN = {"username": "admin", "password": Secret(PASSWORD)}
CHALLENGES = ["Basic", "MD5", "SHA-256", "SHA-256 MD5", "MD5 SHA-256", "Basic SHA-256", "SHA-512-256 SHA-256"]


@pytest.fixture
def quick_retries(monkeypatch):
    """So that a moment's wait would show any try that a failed login should have put off."""
    monkeypatch.setattr(reader_module, "_FIRST_RETRY", 0.01)
    monkeypatch.setattr(reader_module, "_MAX_RETRY", 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("challenges", CHALLENGES)
@pytest.mark.parametrize("password", [PASSWORD, quote(PASSWORD, safe="")], ids=["raw", "escaped"])
def test_an_awkward_password_connects(challenges, password):
    login = Login(PASSWORD, *challenges.split())
    with serving(login) as url:
        for source, keys in (
            (url, {"username": "admin", "password": Secret(password)}),
            (url.replace("://", f"://admin:{password}@"), {}),
        ):
            with watching(source, **keys) as reader:
                assert [type(reader.take(30)) for _ in range(5)] == [Online] + [Frame] * 4
    assert login.failures == 1  # each way of giving it has its own first reading


@pytest.mark.parametrize("challenge", ["Basic", "MD5", "SHA-256"])
def test_video_behind_a_login_plays(tmp_path, challenge):
    video = once("video/mp2t", encode_clip(tmp_path / "a.ts").read_bytes())
    login = Login(PASSWORD, challenge, answer=video)
    with serving(login) as url, watching(url, **ADMIN) as reader:
        assert is_colour(next_of(reader, Frame).picture, RED)
    assert login.failures == 0


@pytest.mark.parametrize("challenge", ["Basic", "MD5"])
def test_a_redirect_does_not_carry_the_password_to_another_server(challenge):
    elsewhere = Login("other", challenge)
    with serving(elsewhere) as other:
        redirect = Login(PASSWORD, challenge, answer=once("text/html", b"", 302, Location=other))
        with serving(redirect) as url, watching(url, **ADMIN) as reader:
            assert "refused the login" in reader.take(30).reason
    assert elsewhere.failures == 0


@pytest.fixture
def pauses(monkeypatch):
    """The seconds of each pause that a reader has begun."""
    begun, pause = [], reader_module.CameraReader._pause
    monkeypatch.setattr(
        reader_module.CameraReader,
        "_pause",
        lambda self, seconds: begun.append(seconds) or pause(self, seconds),
    )
    return begun


@pytest.mark.parametrize("challenges", ["Basic", "MD5", "SHA-256 MD5 Basic"])
@pytest.mark.parametrize(("password", "readings"), [("mistyped", 1), ("mis%74yped", 2)])
def test_a_wrong_password_is_tried_once_for_each_reading(pauses, challenges, password, readings):
    login = Login(PASSWORD, *challenges.split())
    with serving(login) as url, watching(url, username="admin", password=Secret(password)) as reader:
        assert "the next try is in 10 minutes, or at a reload" in reader.take(30).reason
        assert wait_for(lambda: pauses) == [600]
        assert (login.failures, reader.stalled) == (readings, False)


@pytest.mark.slow
@pytest.mark.parametrize("auth", ["basic", "digest"])
def test_so_is_one_over_rtsp(pauses, tmp_path, auth):
    with RtspCamera(tmp_path, encode_clip(tmp_path / "a.mp4"), login=("admin", "right"), auth=auth) as camera:
        before = camera.log.count("opened")
        with watching(camera.url, username="admin", password=Secret("wr%6Fng")) as reader:
            assert "10 minutes" in next_of(reader, Offline).reason
            assert wait_for(lambda: pauses) == [600]
        assert camera.log.count("opened") == before + 2


def test_a_locked_account_is_left_alone(quick_retries):
    with serving(once("text/html", b"", 403)) as url, watching(url, **ADMIN) as reader:
        assert "refused the login (403)" in reader.take(30).reason
        assert reader.login_refused


def test_the_reading_that_worked_is_kept_for_reconnections(quick_retries):
    login = Login("pA55", "MD5", answer=once(MJPEG, part(encoded())))
    with serving(login) as url, watching(url, username="admin", password=Secret("p%4155")) as reader:
        for _ in range(5):
            next_of(reader, Online)
    assert login.failures == 1


def test_the_login_is_tried_again_after_the_wait(monkeypatch):
    monkeypatch.setattr(reader_module, "_FIRST_LOGIN_RETRY", 0.2)
    login = Login("other", "Basic")
    with serving(login) as url, watching(url, **ADMIN) as reader:
        next_of(reader, Offline)
        login.password = PASSWORD
        assert is_colour(next_of(reader, Frame).picture, RED)


@pytest.mark.slow
def test_a_reload_tries_again_though_the_config_is_the_same(run_daemon, subscriber, colour_model):
    login = Login("other", "MD5")
    with serving(login) as url:
        camera = {"source": url, "username": "admin", "password": "right"}
        daemon = run_daemon(cameras={"c": camera}, models={"m": colour_model})
        daemon.wait_log("refused the login")
        login.password = "right"
        daemon.reload()
        subscriber.wait_latest(f"{BASE}/c/status", "online")
    assert login.failures == 1
