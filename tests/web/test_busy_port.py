"""The daemon counts on while another program has the page's port."""

import socket

import pytest
import requests

from tests.support.daemon import BASE
from tests.support.scene import still_life
from tests.support.system import wait_for


@pytest.mark.slow
def test_a_busy_port_degrades_health_until_it_is_free_at_a_start_and_at_a_reload(
    run_daemon, subscriber, colour_model, tmp_path
):
    camera = {"source": still_life(tmp_path / "red.jpg"), "loop": True, "fps": 5}
    tables, daemon = {"models": {"m": colour_model}, "cameras": {"c": camera}}, None

    def health():
        return subscriber.wait_count(f"{BASE}/stats", 1)[-1].json["health"]

    for _ in ("start", "reload"):
        with socket.create_server(("127.0.0.1", 0)) as other:
            listen = f"127.0.0.1:{other.getsockname()[1]}"
            if daemon:
                daemon.reload(**tables, web={"listen": listen})
            else:
                daemon = run_daemon(**tables, web={"listen": listen})
            subscriber.wait_latest(f"{BASE}/c/count/red", "1", seconds=90)
            cause = f"web.listen: can't listen on {listen}: Address already in use"
            wait_for(lambda cause=cause: health().get("problem") == f"page: {cause}")
            wait_for(lambda: health()["state"] == "degraded")
        wait_for(lambda: health()["state"] == "ok")
        assert requests.get(f"http://{listen}/healthz", timeout=30).ok
        assert daemon.log.count(cause) == 1
    assert [got.json["type"] for got in subscriber.received(f"{BASE}/c/event")] == ["start"]
