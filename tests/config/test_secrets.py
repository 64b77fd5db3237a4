"""A password that is typed in the wrong place is refused, and never repeated."""

import pytest
import tomli_w

from edgesight.config.loading import config_from_table
from edgesight.errors import BadKey, InputError
from edgesight.service.preflight import load_checked
from tests.support.broker import Subscriber
from tests.support.daemon import BASE
from tests.support.scene import still_life
from tests.support.system import edgesight

PASSWORD = "zebra77"
MISTYPED = [
    "rtsp:/admin:{}@127.0.0.1/s",
    "rtsp//admin:{}@127.0.0.1/s",
    "admin:{}@127.0.0.1/s",
    "rtsp:admin:{}@localhost",
    "rtsp;//admin:{}@localhost/s",
    "rtsp ://admin:{}@localhost/s",
    "rtsp:\\\\admin:{}@localhost\\s",
    "rtsp+tcp://admin:{}@localhost/s",
    "ffmpeg:rtsp://admin:{}@localhost/s",
    "://admin:{}@localhost/s",
    "//admin:a/{} b@localhost/s",
    "'rtsp://admin:{}@localhost/s'",
    "admin;{}@localhost/s",
    "admin.{}@127.0.0.1/s",
    "rtsp:/admin:{}/localhost/s",
    "localhost/video?user=admin&pwd={}",
    "127.0.0.1:554/{}/live",
    "http//localhost/{}",
]


def refusal(tmp_path, **tables):
    (path := tmp_path / "shed.toml").write_text(tomli_w.dumps(tables))
    with pytest.raises(InputError) as raised:
        load_checked(path)
    return str(raised.value)


@pytest.mark.parametrize("source", MISTYPED)
def test_a_mistyped_url_is_refused_unquoted(source, tmp_path, caplog):
    message = refusal(tmp_path, cameras={"door": {"source": source.format(PASSWORD)}})
    assert "cameras.door.source: looks like a mistyped URL" in message
    assert PASSWORD not in message + caplog.text


@pytest.mark.parametrize(
    "source",
    [
        "/dev/v4l/by-path/usb-0:1.2@1",
        "/media/me@work/a.mp4",
        "clips/12:30.mp4",
        "http/clips",
        "10:15@gate.mp4",
    ],
)
def test_a_path_may_hold_the_same_marks(source, tmp_path):
    (tmp_path / "10:15@gate.mp4").touch()
    config = config_from_table({"cameras": {"door": {"source": source}}}, tmp_path)
    assert config.cameras["door"].source == str(tmp_path / source)


@pytest.mark.parametrize("typed", [PASSWORD, f"a/{PASSWORD}", f"~{PASSWORD}", PASSWORD * 50])
def test_a_password_typed_as_its_file_is_refused_unquoted(typed, tmp_path):
    login = {"username": "me", "password_file": typed}
    message = refusal(tmp_path, mqtt=login, web=login, cameras={"door": {"source": "a.mp4", **login}})
    assert message.count("a password itself goes in `password`") == 3
    assert PASSWORD not in message


@pytest.mark.parametrize(
    "arguments",
    [
        ["infer", "a.jpg", "-m", f"rtsp://admin:{PASSWORD}@127.0.0.1/s"],
        ["replay", f"rtsp//admin:{PASSWORD}@127.0.0.1/s"],
        ["run", f"admin:{PASSWORD}@127.0.0.1/s"],
        ["check", f"--config=rtsp://admin:{PASSWORD}@127.0.0.1/s"],
        ["demo", "--source", f"rtsp:/admin:{PASSWORD}@127.0.0.1/s"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_no_command_repeats_a_url(arguments):
    done = edgesight(*arguments)
    assert (done.returncode, "URL" in done.stderr) == (2, True)
    assert PASSWORD not in done.stdout + done.stderr


@pytest.mark.slow
def test_a_refused_reload_publishes_and_logs_no_password(run_daemon, broker, colour_model, tmp_path):
    camera = {"source": still_life(tmp_path / "porch.jpg"), "loop": True}
    with Subscriber(broker.port) as subscriber:
        daemon = run_daemon(models={"m": colour_model}, cameras={"porch": camera})
        subscriber.wait(f"{BASE}/stats", seconds=90)
        slips = {"source": MISTYPED[0].format(PASSWORD), "password_file": PASSWORD}
        daemon.reload(models={"m": colour_model}, cameras={"porch": slips})
        subscriber.wait(f"{BASE}/stats", lambda got: "mistyped URL" in got.text, seconds=60)
        assert not any(PASSWORD.encode() in got.payload for got in subscriber.messages)
    assert "goes in `password`" in daemon.log
    assert PASSWORD not in daemon.log


def test_hosts_need_a_password(tmp_path):
    web = {"hosts": ["cameras.example"]}
    with pytest.raises(BadKey, match="a password is required with hosts"):
        config_from_table({"web": web}, tmp_path)
    assert config_from_table({"web": web | {"password": "open sesame"}}, tmp_path).web.hosts
