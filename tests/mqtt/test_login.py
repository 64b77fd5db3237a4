"""Passwords and TLS, against Mosquitto."""

import ssl
import subprocess

import pytest

from edgesight.errors import InputError
from edgesight.mqtt.connection import check_broker
from edgesight.mqtt.tls import check_tls
from tests.mqtt.device import event, make_config
from tests.support.broker import Broker, broker_with_login
from tests.support.certificates import self_signed, signed_by
from tests.support.daemon import BASE, Daemon
from tests.support.scene import still_life
from tests.support.system import free_port, tool, wait_for

PASSWORD = "pä55 #w/rd"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """An authority, a broker and a client that it signed, and a stranger."""
    folder = tmp_path_factory.mktemp("keys")
    signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    for name, options in {
        "ca": "-nodes -addext keyUsage=keyCertSign",
        "broker": f"-nodes {signed}",
        "client": f"-nodes {signed}",
        "stranger": "-nodes",
        "locked": "-passout pass:secret",
    }.items():
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} {options}"
        files = f"-keyout {name}.key -out {name}.crt"
        subprocess.run([tool("openssl"), *request.split(), *files.split()], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def tls_broker(keys):
    files = f"cafile {keys}/ca.crt\ncertfile {keys}/broker.crt\nkeyfile {keys}/broker.key"
    with Broker(f"{files}\nrequire_certificate true\nuse_identity_as_username true") as running:
        yield running


@pytest.fixture(scope="module")
def password_broker(tmp_path_factory):
    with broker_with_login(tmp_path_factory.mktemp("passwords"), "shed", PASSWORD) as running:
        yield running


def tls(keys, ca_file="ca.crt", cert_file="client.crt", key_file="client.key"):
    files = {"ca_file": ca_file, "cert_file": cert_file, "key_file": key_file}
    return {key: str(keys / name) for key, name in files.items() if name}


def test_the_right_password(password_broker, start_device, tmp_path):
    (tmp_path / "password").write_text(f"{PASSWORD}\r\n")
    login = {"username": "shed", "password_file": "password"}
    assert start_device(password_broker, **login).wait_connected(30)
    assert check_broker(make_config(password_broker.port, tmp_path, **login).mqtt) is None


def test_a_wrong_password_is_named_as_the_cause(password_broker, start_device, tmp_path, caplog):
    login = {"username": "shed", "password": "not-this-one"}
    device = start_device(password_broker, **login)
    problem = wait_for(lambda: device.mqtt_stats().problem)
    assert "check mqtt.username and the password" in problem
    assert check_broker(make_config(password_broker.port, tmp_path, **login).mqtt) == problem
    assert "not-this-one" not in problem + caplog.text


@pytest.mark.slow
def test_a_file_run_that_is_refused_exits_1_and_keeps_its_events(
    password_broker, broker, subscriber, tmp_path, colour_model
):
    for number in range(8):
        still_life(tmp_path / f"{number}.jpg")
    tables = {"models": {"m": colour_model}, "cameras": {"c": {"source": tmp_path, "realtime": False}}}
    with Daemon(tmp_path, password_broker.port, mqtt={"username": "shed", "password": "no"}, **tables) as run:
        assert run.wait(60) == 1
        assert "check mqtt.username and the password. The events stay" in run.log.splitlines()[-1]
    with Daemon(tmp_path, broker.port, **tables) as run:
        assert run.wait(60) == 0
    kinds = [got.json["type"] for got in subscriber.wait_count(f"{BASE}/c/event", 4)]
    assert kinds == ["start", "end"] * 2


def test_a_ca_made_as_mosquittos_manual_says_is_trusted(start_device, tmp_path, monkeypatch):
    def as_from_python_3_13(make=ssl.create_default_context, **options):
        context = make(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    authority = self_signed(tmp_path, "ca", "/CN=Home CA")
    certificate = signed_by(authority, "server", "/CN=localhost")
    with Broker(f"certfile {certificate}\nkeyfile {tmp_path}/server.key\nallow_anonymous true") as broker:
        assert start_device(broker, host="localhost", tls={"ca_file": str(authority)}).wait_connected(30)


def test_tls_with_a_client_certificate(tls_broker, start_device, keys):
    device = start_device(tls_broker, tls=tls(keys))
    device.tell(*[event()] * 50)
    assert device.settle().outbox_stats().dropped == 0


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"ca_file": "stranger.crt"}, "mqtt.tls.ca_file"),
        ({"ca_file": None, "cert_file": None, "key_file": None}, "mqtt.tls.ca_file"),
        ({"cert_file": None, "key_file": None}, "client certificate"),
        ({"cert_file": "stranger.crt", "key_file": "stranger.key"}, "client certificate"),
        (None, "[mqtt.tls]"),
    ],
)
def test_a_tls_failure_says_what_to_check(tls_broker, start_device, keys, files, cause):
    device = start_device(tls_broker, **({"tls": tls(keys, **files)} if files else {}))
    assert cause in wait_for(lambda: device.mqtt_stats().problem)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"ca_file": "absent.crt"}, "ca_file: .*absent.crt: No such file"),
        ({"ca_file": "ca.key"}, "ca_file: .*not a certificate"),
        ({"key_file": "stranger.key"}, "not a certificate and its key"),
        ({"cert_file": "locked.crt", "key_file": "locked.key"}, "has a passphrase"),
    ],
)
def test_a_bad_tls_file_is_an_input_error(keys, tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        check_tls(make_config(free_port(), tmp_path, tls=tls(keys, **files)).mqtt)
