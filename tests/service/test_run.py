import json
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.daemon import BASE
from tests.support.samples import SSD, sample
from tests.support.scene import still_life
from tests.support.system import free_port, tool, wait_for

pytestmark = pytest.mark.slow


def test_every_frame_of_a_clip_reaches_mosquitto_sub_in_order(broker, subscriber, run_daemon, tmp_path):
    clip = {"source": sample("pets09_s2l1.avi"), "realtime": False, "fps": 0, "motion": False}
    subscriber.publish("ready", "{}", retain=True)
    command = [tool("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.port), "-C", "796", "-t", "ready"]
    heard = tmp_path / "heard"
    with heard.open("w") as file, subprocess.Popen([*command, "-t", f"{BASE}/c/result"], stdout=file) as sub:
        try:
            wait_for(heard.read_text)
            assert run_daemon(cameras={"c": clip}, models={"ssd": {"path": sample(SSD)}}).wait() == 0
            sub.wait(30)
        finally:
            sub.kill()
    results = [json.loads(line) for line in heard.read_text().splitlines()[1:]]
    assert [result["frame"] for result in results] == list(range(795))
    assert results[0].keys() == {
        *("device", "camera", "frame", "time", "position", "width", "height"),
        *("model", "backend", "inference_ms", "detections"),
    }
    assert subscriber.received(f"{BASE}/stats")[-1].json["models"]["ssd"]["inferences"] == 795
    subscriber.wait_latest(f"{BASE}/status", "offline")


def test_a_dead_camera_is_reported_and_holds_up_no_other(subscriber, run_daemon, colour_model, still_camera):
    dead = {"source": f"rtsp://admin:hunter2%40@127.0.0.1:{free_port()}/live", "labels": ["red"]}
    daemon = run_daemon(cameras={"dead": dead, "live": still_camera()}, models={"m": colour_model})
    subscriber.wait_latest(f"{BASE}/live/count/red", "1")
    stats = subscriber.wait(f"{BASE}/stats", lambda got: got.json["cameras"]["dead"].get("problem")).json
    assert not stats["cameras"]["dead"]["online"]
    assert subscriber.latest(f"{BASE}/dead/status") == "offline"
    subscriber.wait_latest(f"{BASE}/dead/count/red", "0")
    assert "hunter2" not in daemon.log + str(subscriber.messages)


def test_a_file_that_appears_late_is_read(subscriber, run_daemon, colour_model, tmp_path):
    daemon = run_daemon(cameras={"c": {"source": tmp_path / "late.jpg"}}, models={"m": colour_model})
    daemon.wait_log("camera c is offline")
    still_life(tmp_path / "ready.jpg").rename(tmp_path / "late.jpg")
    assert daemon.wait() == 0
    assert subscriber.wait(f"{BASE}/c/result").json["detections"][0]["label"] == "red"


def test_a_broker_that_starts_late_misses_no_event(
    broker, subscriber, run_daemon, colour_model, still_camera
):
    broker.stop()
    daemon = run_daemon(cameras={"c": still_camera()}, models={"m": colour_model}, mqtt={"backlog_delay": 3})
    daemon.wait_log("camera c is online")
    broker.start()
    assert subscriber.wait(f"{BASE}/c/event").json["type"] == "start"
    subscriber.wait_latest(f"{BASE}/c/count/red", "1")


def test_an_absent_accelerator_is_reported_and_waited_for(subscriber, run_daemon, colour_model, still_camera):
    daemon = run_daemon(cameras={"c": still_camera()}, models={"m": colour_model | {"backends": ["teflon"]}})
    stats = subscriber.wait(f"{BASE}/stats", lambda got: "teflon" in got.json["models"]["m"]["reason"]).json
    assert stats["models"]["m"].get("backend") is None
    assert daemon.stop() == 0


@pytest.mark.parametrize("trouble", ["none", "frozen worker", "frozen broker"])
def test_sigterm_leaves_nothing_behind(broker, subscriber, run_daemon, colour_model, still_camera, trouble):
    daemon = run_daemon(
        cameras={"c": still_camera(motion=False)}, models={"m": colour_model | {"deadline": 600}}
    )
    subscriber.wait(f"{BASE}/c/event")
    workers = daemon.children()
    assert workers
    assert "/dev/shm" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()
    if trouble == "frozen worker":
        workers[0].send_signal(signal.SIGSTOP)
        subscriber.wait_count(f"{BASE}/stats", len(subscriber.received(f"{BASE}/stats")) + 2)
    if trouble == "frozen broker":
        broker.freeze()
    assert daemon.stop() == 0
    assert not psutil.wait_procs(workers, timeout=10)[1]
    if trouble != "frozen broker":
        assert (
            subscriber.wait(f"{BASE}/c/event", lambda got: got.json["type"] == "end").json["reason"]
            == "stopped"
        )
        subscriber.wait_latest(f"{BASE}/status", "offline")
        assert subscriber.latest(f"{BASE}/c/count/red") == "0"


def test_the_switch_ends_tracks_and_position_never_goes_back(
    subscriber, run_daemon, colour_model, still_camera
):
    run_daemon(cameras={"c": still_camera(motion=False)}, models={"m": colour_model})
    subscriber.wait_latest(f"{BASE}/c/count/red", "1")
    subscriber.publish(f"{BASE}/c/enabled/set", "OFF")
    assert subscriber.wait_count(f"{BASE}/c/event", 2)[1].json["reason"] == "disabled"
    subscriber.wait_latest(f"{BASE}/c/count/red", "0")
    subscriber.publish(f"{BASE}/c/enabled/set", "ON")
    subscriber.wait_latest(f"{BASE}/c/count/red", "1")
    for key in ("frame", "position"):
        values = [got.json[key] for got in subscriber.received(f"{BASE}/c/result")]
        assert values == sorted(set(values))


def test_a_classifier_gives_a_steady_class(subscriber, run_daemon):
    camera = {"source": sample("parrot.jpg"), "loop": True, "model": "inat-birds"}
    run_daemon(
        cameras={"feeder": camera}, models={"inat-birds": {"backends": ["xnnpack"], "optimize": False}}
    )
    subscriber.wait_latest(f"{BASE}/feeder/class", "Ara macao (Scarlet Macaw)")


def test_a_model_that_no_runtime_can_load_exits_2(run_daemon, still_camera):
    daemon = run_daemon(
        cameras={"c": still_camera()}, models={"m": {"path": sample("unknown_custom_op.tflite")}}
    )
    assert daemon.wait() == 2
    assert "fake-op-double" in daemon.log
    assert "Traceback" not in daemon.log


@pytest.mark.parametrize(("model", "code"), [(SSD, 0), ("unknown_custom_op.tflite", 2)])
def test_the_exit_code_survives_a_camera_that_is_blocked_in_a_read(run_daemon, model, code):
    # Python's teardown crashes under a blocked read once in a hundred times. Here it always would.
    script = "import atexit, os, edgesight.cli; atexit.register(os.abort); edgesight.cli.main()"
    with socket.create_server(("127.0.0.1", 0)) as mute:
        camera = {"source": f"rtsp://127.0.0.1:{mute.getsockname()[1]}/camera", "timeout": 600}
        daemon = run_daemon(
            program=[sys.executable, "-c", script],
            cameras={"c": camera},
            models={"m": {"path": sample(model)}},
        )
        if code == 0:
            assert select.select([mute], [], [], 60)[0]
            daemon.process.terminate()
        assert daemon.wait() == code
