"""The loop in the docs, on real daemons. EDGESIGHT_FLEET sets how many."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.scene import still_life
from tests.support.system import tool

PAGE = Path(__file__).parents[2] / "docs/mqtt.md"
NAMES = [f"shop{number}" for number in range(int(os.environ.get("EDGESIGHT_FLEET", "3")))]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_each_takes_a_new_line_and_answers(run_daemon, broker, subscriber, colour_model, tmp_path):
    cameras = {"door": {"source": still_life(tmp_path / "a.jpg"), "loop": True, "fps": 1}}
    tables = {"mqtt": {"edit": True, "stats_interval": 60}, "models": {"m": colour_model}, "cameras": cameras}
    daemons = [run_daemon(name, device={"name": name}, **tables) for name in NAMES]
    for name in NAMES:
        subscriber.wait_latest(f"edgesight/{name}/door/status", "online", seconds=300)
    daemons[0].kill()

    (loop,) = re.findall(r"(?s)```sh\n(for device in .*?)```", PAGE.read_text())
    loop = re.sub(r"in .*?;", f"in {' '.join(NAMES)};", loop, count=1)
    loop = loop.replace("mosquitto_pub", f"{tool('mosquitto_pub')} -h 127.0.0.1 -p {broker.port}")
    subprocess.run(["sh", "-ec", loop], check=True)
    subscriber.wait_count("edgesight/+/config/response", len(NAMES) - 1)
    daemons[0].start()
    for name, daemon in zip(NAMES, daemons, strict=True):
        assert subscriber.wait(f"edgesight/{name}/config/response").json["ok"]
        subscriber.wait(f"edgesight/{name}/door/line/entrance/count")
        assert list(daemon.tables["cameras"]["door"]["lines"]) == ["entrance"]
    assert len(subscriber.received("edgesight/+/config/response")) == len(NAMES)
