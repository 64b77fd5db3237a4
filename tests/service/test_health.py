"""What the real daemon says of itself when a part stops working."""

import signal
from contextlib import closing
from itertools import groupby

import psutil
import pytest

from edgesight.config.loading import config_from_table
from edgesight.pipeline.finding.detection import DetectionPipeline
from edgesight.service import camera as camera_module
from edgesight.service.daemon import Daemon, status_line
from edgesight.values.stats import CameraStats, ModelStats, MqttStats, OutboxStats, assess
from edgesight.web.metrics import exposition
from tests.support.daemon import BASE
from tests.support.rtsp import RtspCamera, encode_clip
from tests.support.system import wait_for

pytestmark = pytest.mark.slow


STATS, STATUS = f"{BASE}/stats", f"{BASE}/porch/status"


def health_is(state, words=""):
    return lambda got: got.json["health"]["state"] == state and words in got.json["health"].get("problem", "")


@pytest.fixture
def daemon(broker, colour_model, still_camera, tmp_path):
    """In this process, with a red square in view."""
    tables = {
        "device": {"name": "shed", "state_dir": "state"},
        "mqtt": {"host": "127.0.0.1", "port": broker.port},
        "models": {"m": colour_model | {"deadline": 600}},
        "cameras": {"porch": still_camera(motion=False) | {"source": str(tmp_path / "red.jpg")}},
    }
    with closing(Daemon(config_from_table(tables, tmp_path))) as running:
        running.start()
        wait_for(lambda: running.health().state == "ok", 90)
        yield running


@pytest.mark.parametrize(
    ("camera", "state", "overall"),
    [
        ({}, "ok", "ok"),
        ({"problem": "slow"}, "degraded", "degraded"),
        ({"online": False}, "starting", "starting"),
        ({"online": False, "problem": "gone"}, "failed", "failed"),
        ({"online": False, "enabled": False}, "off", "ok"),
        ({"online": False, "ended": True}, "off", "ok"),
        ({"online": False, "ended": True, "problem": "cut short"}, "failed", "failed"),
    ],
)
def test_the_verdict_is_the_worst_parts(camera, state, overall):
    usual = {"online": True, "enabled": True, "fps": 5, "frames": 1, "drops": 0, "stage_ms": {}}
    cameras, models = {"porch": CameraStats(**usual | camera)}, {"m": ModelStats(backend="gpu", reason="")}
    health = assess(cameras, models, MqttStats(connected=True), OutboxStats(depth=0, dropped=0))
    assert (health.parts[0].state, health.state) == (state, overall)
    assert health.problem == (f"camera porch: {camera['problem']}" if "problem" in camera else None)


def test_a_camera_whose_model_has_no_backend_is_never_online(run_daemon, subscriber, colour_model, tmp_path):
    with RtspCamera(tmp_path, encode_clip(tmp_path / "red.mp4")) as camera:
        models = {"colours": colour_model | {"backends": ["remote"]}}
        daemon = run_daemon(models=models, cameras={"porch": {"source": camera.url}})
        daemon.wait_log("camera porch is online")  # its stream, that is
        subscriber.wait(STATS, health_is("failed", "no backend can run"))
        stats = subscriber.wait_count(STATS, len(subscriber.received(STATS)) + 3)[-1].json
    assert "colours" in stats["cameras"]["porch"]["problem"]
    assert {got.text for got in subscriber.received(STATUS)} == {"offline"}


def test_a_camera_goes_offline_with_its_model_though_nothing_moves(
    run_daemon, subscriber, colour_model, still_camera
):
    server = run_daemon("server", device={"name": "barn"}, models={"m": colour_model | {"serve": True}})
    run_daemon(models={"m": colour_model | {"backends": ["remote"]}}, cameras={"porch": still_camera()})
    subscriber.wait_latest(f"{BASE}/porch/count/red", "1", seconds=90)
    server.stop()
    subscriber.wait_latest(STATUS, "offline", seconds=90)
    assert (
        subscriber.wait(f"{BASE}/porch/event", lambda got: got.json["type"] == "end").json["reason"]
        == "offline"
    )
    server.start()
    subscriber.wait_latest(f"{BASE}/porch/count/red", "1", seconds=90)
    subscriber.wait_latest(STATUS, "online")  # it follows the counts


def test_a_camera_that_waits_for_a_hung_worker_is_offline_meanwhile(daemon, subscriber, monkeypatch):
    subscriber.wait_latest(f"{BASE}/porch/count/red", "1")
    monkeypatch.setattr(camera_module, "SLOW_FRAME_SECONDS", 0.5)
    worker = psutil.Process(*daemon.models.by_name["m"].worker_pids())
    worker.suspend()
    wait_for(lambda: daemon.cameras["porch"].update_status() or subscriber.latest(STATUS) == "offline")
    assert "camera porch: its model, m, doesn't answer" in status_line(daemon)
    assert b'edgesight_part_state_info{kind="camera",name="porch",state="failed"} 1' in exposition(
        daemon.stats()
    )
    worker.resume()
    subscriber.wait_latest(STATUS, "online")
    subscriber.wait_latest(f"{BASE}/porch/count/red", "1")


def test_a_camera_whose_every_frame_fails_is_offline(daemon, subscriber, monkeypatch):
    monkeypatch.setattr(camera_module, "ANALYSIS_TIMEOUT", 0.3)
    subscriber.wait_latest(STATUS, "online")
    with monkeypatch.context() as broken:
        broken.setattr(DetectionPipeline, "process", lambda *_: 1 / 0)
        subscriber.wait_latest(STATUS, "offline")
        assert "ZeroDivisionError" in daemon.health().problem
    subscriber.wait_latest(STATUS, "online")


def test_a_refused_reload_is_a_problem_until_one_is_taken(run_daemon, subscriber, colour_model, still_camera):
    tables = {"models": {"m": colour_model}, "cameras": {"porch": still_camera()}}
    daemon = run_daemon(**tables)
    subscriber.wait(STATS, health_is("ok"), seconds=90)
    daemon.reload(cameras={"porch": {"sauce": "rtsp://admin:hunter2@127.0.0.1/"}})
    assert "hunter2" not in subscriber.wait(STATS, health_is("degraded", "cameras.porch.sauce")).text
    subscriber.messages.clear()
    daemon.reload(**tables)
    subscriber.wait(STATS, health_is("ok"))


def test_a_reload_during_the_imports_is_survived(run_daemon, subscriber, colour_model, still_camera):
    daemon = run_daemon(models={"m": colour_model}, cameras={"porch": still_camera()})
    process = psutil.Process(daemon.process.pid)
    wait_for(lambda: any("numpy" in mapping.path for mapping in process.memory_maps()))
    process.send_signal(signal.SIGHUP)
    subscriber.wait_latest(STATUS, "online", seconds=90)


def test_a_covered_camera_is_degraded_until_it_sees_again(run_daemon, subscriber, colour_model, tmp_path):
    cover = ["-vf", "drawbox=color=black:thickness=fill:enable='gte(t,8)'"]
    clip = encode_clip(tmp_path / "covered.mp4", "testsrc2", seconds=22, options=cover)
    with RtspCamera(tmp_path, clip) as camera:
        run_daemon(models={"colours": colour_model}, cameras={"porch": {"source": camera.url}})
        covered = subscriber.wait(STATS, health_is("degraded", "it is covered"), seconds=90)
        subscriber.wait(STATS, lambda got: got.arrived > covered.arrived and health_is("ok")(got))


def test_an_occupied_camera_that_drops_never_reads_as_empty(run_daemon, subscriber, colour_model, tmp_path):
    count = f"{BASE}/porch/count/red"
    with RtspCamera(tmp_path, encode_clip(tmp_path / "red.mp4")) as camera:
        run_daemon(models={"colours": colour_model}, cameras={"porch": {"source": camera.url}})
        began = subscriber.wait(count, lambda got: got.text == "1", seconds=90).arrived
        camera.stop()
        subscriber.wait_latest(STATUS, "offline")
        camera.start()
        subscriber.wait_latest(STATUS, "online")
        subscriber.wait_latest(count, "1")
    latest, shown = {STATUS: "online"}, []  # as Home Assistant would show it
    for got in subscriber.messages:
        if got.topic in (count, STATUS) and got.arrived >= began:
            latest[got.topic] = got.text
            shown.append(latest[count] if latest[STATUS] == "online" else "unavailable")
    assert [text for text, _ in groupby(shown)][:3] == ["1", "unavailable", "1"]
