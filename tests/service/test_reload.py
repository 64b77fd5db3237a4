import time
from contextlib import closing

import numpy as np
import pytest

from edgesight.cameras.frame import Capture, RgbPicture
from edgesight.cameras.sources import v4l2
from edgesight.config.loading import config_from_table
from edgesight.service.daemon import OUTPUTS, Daemon
from tests.mqtt.device import retained
from tests.support.broker import Broker, Subscriber
from tests.support.daemon import BASE
from tests.support.rtsp import RtspCamera, encode_clip
from tests.support.samples import sample
from tests.support.system import wait_for

pytestmark = pytest.mark.slow


EVERYWHERE = {"all": {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}}


@pytest.fixture
def tables(colour_model, still_camera):
    cameras = {"kept": still_camera("red", motion=False), "changed": still_camera("blue")}
    cameras = {name: camera | {"model": "m"} for name, camera in cameras.items()}
    return {"models": {"m": dict(colour_model)}, "cameras": cameras}


@pytest.fixture
def daemon(run_daemon, subscriber, tables):
    running = run_daemon(**tables)
    subscriber.wait_count(f"{BASE}/+/event", 2)
    return running


def story(subscriber, camera):
    return [got.json.get("reason", got.json["type"]) for got in subscriber.received(f"{BASE}/{camera}/event")]


def reload(daemon, subscriber, tables):
    """Returns once the cameras have gone on under the new config."""
    reloads = daemon.log.count("is reloaded")
    daemon.reload(**tables)
    wait_for(lambda: daemon.log.count("is reloaded") > reloads)
    subscriber.wait_count(f"{BASE}/kept/result", len(subscriber.received(f"{BASE}/kept/result")) + 10)


def test_rules_change_under_living_tracks(daemon, subscriber, tables):
    workers, changed = daemon.children(), tables["cameras"]["changed"]
    for table, keys in [
        (changed, {"zones": EVERYWHERE, "lines": {"gate": {"start": [0.9, 0], "end": [0.9, 1]}}}),
        (changed, {"min_score": 0.6, "labels": ["blue", "green"], "fps": 8}),
        (changed, {"motion_masks": [[[0, 0], [0.1, 0], [0, 0.1]]], "refine": {"again": {"model": "m"}}}),
        (tables["models"]["m"], {"threshold": 0.4}),
        (tables, {"mqtt": {"keepalive": 20}}),
    ]:
        table |= keys
        reload(daemon, subscriber, tables)
    subscriber.wait_latest(f"{BASE}/changed/zone/all/count/blue", "1")
    assert [kind for kind in story(subscriber, "changed") if kind != "refine"] == ["start", "enter"]
    assert story(subscriber, "kept") == ["start"]
    assert daemon.children() == workers


def test_a_label_that_is_taken_out_ends_its_track_and_its_topics(daemon, broker, subscriber, tables):
    tables["cameras"]["changed"]["labels"] = ["green"]
    reload(daemon, subscriber, tables)
    assert story(subscriber, "changed") == ["start", "reloaded"]
    assert not [topic for topic in retained(broker) if "changed" in topic and "blue" in topic]


def test_new_geometry_ends_only_that_cameras_tracks(daemon, subscriber, tables):
    tables["cameras"]["changed"]["flip"] = "horizontal"
    daemon.reload(**tables)
    subscriber.wait_count(f"{BASE}/changed/event", 3)
    assert story(subscriber, "changed") == ["start", "reloaded", "start"]
    assert story(subscriber, "kept") == ["start"]


def test_a_stream_is_reopened_under_living_tracks(run_daemon, subscriber, tables, tmp_path):
    with RtspCamera(tmp_path, encode_clip(tmp_path / "red.mp4")) as camera:
        tables["cameras"] = {"kept": {"source": camera.url, "motion": False}}
        daemon = run_daemon(**tables)
        subscriber.wait(f"{BASE}/kept/event", seconds=90)
        tables["cameras"]["kept"] |= {"fps": 10, "timeout": 20}
        reload(daemon, subscriber, tables)
        assert camera.log.count("is reading") == 2
        assert story(subscriber, "kept") == ["start"]
        assert (
            subscriber.received(f"{BASE}/kept/status")[-1].arrived
            < subscriber.wait(f"{BASE}/+/event").arrived
        )


def test_a_changed_model_gets_a_new_worker(daemon, subscriber, tables):
    (worker,) = daemon.children()
    tables["models"]["m"]["backends"] = ["builtin"]
    daemon.reload(**tables)
    subscriber.wait(f"{BASE}/kept/result", lambda got: got.json["backend"] == "builtin")
    wait_for(lambda: not worker.is_running())


def test_cameras_come_and_go(daemon, subscriber, tables, still_camera):
    tables["cameras"] = {"kept": tables["cameras"]["kept"], "new": still_camera("green")}
    daemon.reload(**tables)
    subscriber.wait_latest(f"{BASE}/new/count/green", "1")
    assert story(subscriber, "changed") == ["start", "reloaded"]
    subscriber.wait(f"{BASE}/stats", lambda got: list(got.json["cameras"]) == ["kept", "new"])


def test_a_bad_config_is_refused_and_the_old_one_goes_on(daemon, subscriber):
    daemon.reload(cameras={"kept": {"sauce": "x"}})
    daemon.wait_log('cameras.kept.sauce: unknown key; did you mean "source"')
    subscriber.wait_count(f"{BASE}/kept/result", len(subscriber.received(f"{BASE}/kept/result")) + 3)
    assert story(subscriber, "kept") == story(subscriber, "changed") == ["start"]


def test_a_model_that_fails_only_in_its_worker_is_taken_back(daemon, subscriber, tables):
    daemon.reload(**tables | {"models": {"m": {"path": sample("unknown_custom_op.tflite")}}})
    daemon.wait_log("fake-op-double")
    subscriber.wait_count(f"{BASE}/kept/result", len(subscriber.received(f"{BASE}/kept/result")) + 3)
    assert daemon.process.poll() is None


def test_a_move_to_another_broker_keeps_the_worker(daemon, subscriber, tables):
    workers = daemon.children()
    with Broker() as other, Subscriber(other.port) as there:
        daemon.reload(**tables, mqtt={"port": other.port})
        there.wait_latest(f"{BASE}/kept/count/red", "1")
    assert subscriber.latest(f"{BASE}/status") == "offline"
    assert daemon.children() == workers


class Siren:
    def __init__(self, state):
        self.is_closed = False

    def close(self):
        self.is_closed = True


def test_an_output_is_one_line_and_starts_once_a_config_needs_it(tmp_path, monkeypatch):
    monkeypatch.setitem(OUTPUTS, f"{__name__}:Siren", lambda config: config.history.days == 1)
    tables = {"device": {"state_dir": "state"}, "mqtt": {"enabled": False}}
    with closing(Daemon(config_from_table(tables, tmp_path))) as daemon:
        daemon.start()
        assert daemon.sinks[-1] is daemon.state
        daemon.retire(config := config_from_table(tables | {"history": {"days": 1}}, tmp_path))
        daemon.adopt(config)
        siren = daemon.sinks[-1]
        assert not siren.is_closed
    assert siren.is_closed


def test_a_local_camera_is_closed_before_it_is_opened_again(broker, colour_model, tmp_path, monkeypatch):
    held = []

    def slow_to_close(*_):
        held.append("open")
        try:
            while True:
                time.sleep(0.05)
                yield Capture(None, lambda: RgbPicture(np.zeros((48, 64, 3), np.uint8)))
        finally:
            time.sleep(1.5)
            held.append("closed")

    monkeypatch.setattr(v4l2, "captures", slow_to_close)
    webcam = {"source": "/dev/video-test"}
    tables = {"device": {"state_dir": "state"}, "mqtt": {"host": "127.0.0.1", "port": broker.port}}
    tables |= {"models": {"m": colour_model}, "cameras": {"c": webcam}}
    with closing(Daemon(config_from_table(tables, tmp_path))) as daemon:
        daemon.start()
        for opened, keys in enumerate([{"fps": 9}, {"width": 320}, {}]):
            wait_for(lambda: held.count("open") > opened)  # noqa: B023
            webcam |= keys
            daemon.retire(config := config_from_table(tables, tmp_path))
            assert daemon.has_retired(30)
            daemon.adopt(config)
        assert held == ["open", "closed", "open", "closed", "open"]
