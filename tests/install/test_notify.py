import os
import signal
import socket
import subprocess
import sys

import pytest

from edgesight.errors import InputError
from edgesight.service import systemd
from edgesight.service.reload import outcome_path

RELOAD = [sys.executable, "-m", "edgesight.service.reload"]


@pytest.fixture
def heard(tmp_path, monkeypatch):
    """Gives the fields of the next message on a notify socket of our own."""
    pytest.importorskip("systemd.daemon")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path / "notify"))
        listener.settimeout(10)
        monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
        yield lambda: dict(line.split("=", 1) for line in listener.recv(4096).decode().splitlines())


def test_a_life_cycle(heard):
    systemd.notify_ready("1 camera")
    assert heard() == {"READY": "1", "STATUS": "1 camera"}
    systemd.ping_watchdog()
    assert heard() == {"WATCHDOG": "1"}
    systemd.notify_reloading()
    assert heard().keys() == {"RELOADING", "MONOTONIC_USEC"}
    systemd.notify_stopping()
    assert heard()["STOPPING"] == "1"


def test_a_status_is_one_field_with_no_password(heard):
    systemd.notify_status("rtsp://admin:swordfish@camera/ said\nREADY=1")
    assert heard() == {"STATUS": "rtsp://***@camera/ said READY=1"}


def test_a_socket_that_has_gone_is_only_logged(heard, tmp_path, caplog):
    (tmp_path / "notify").unlink()
    systemd.ping_watchdog()
    assert "can't notify systemd" in caplog.text


def test_the_watchdog_is_fed_well_within_its_deadline(monkeypatch):
    monkeypatch.delenv("WATCHDOG_USEC", raising=False)
    assert systemd.watchdog_interval() is None
    monkeypatch.setenv("WATCHDOG_USEC", "60000000")
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()))
    assert systemd.watchdog_interval() == 15
    monkeypatch.setenv("WATCHDOG_PID", str(os.getppid()))
    assert systemd.watchdog_interval() is None


@pytest.mark.parametrize(
    ("refusal", "status", "said"),
    [(None, 0, ""), (InputError("fsp: unknown key"), 1, "not reloaded: fsp: unknown key\n")],
)
def test_a_reload_ends_with_the_daemons_verdict(heard, tmp_path, monkeypatch, refusal, status, said):
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    outcome_path().write_text("an earlier verdict")
    usual = signal.signal(signal.SIGHUP, lambda *_: systemd.notify_reloaded("1 camera", refusal))
    try:
        done = subprocess.run([*RELOAD, str(os.getpid())], capture_output=True, text=True)
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert (done.returncode, done.stderr) == (status, said)
    assert heard()["READY"] == "1"


def test_a_reload_fails_if_the_daemon_dies(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    with subprocess.Popen(["env", "--default-signal=HUP", "sleep", "60"]) as daemon:
        reloading = subprocess.Popen([*RELOAD, str(daemon.pid)], stderr=subprocess.PIPE, text=True)
    assert reloading.communicate()[1] == "not reloaded: the daemon has stopped\n"
