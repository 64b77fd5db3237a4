import os
import socket

import pytest

from edgesight.service import systemd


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
    systemd.feed_watchdog()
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
    systemd.feed_watchdog()
    assert "can't notify systemd" in caplog.text


def test_the_watchdog_is_fed_well_within_its_deadline(monkeypatch):
    monkeypatch.delenv("WATCHDOG_USEC", raising=False)
    assert systemd.watchdog_interval() is None
    monkeypatch.setenv("WATCHDOG_USEC", "60000000")
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()))
    assert systemd.watchdog_interval() == 15
    monkeypatch.setenv("WATCHDOG_PID", str(os.getppid()))
    assert systemd.watchdog_interval() is None
