import pytest

from tests.support.broker import Broker, Subscriber
from tests.support.daemon import BASE
from tests.support.samples import sample
from tests.support.system import wait_for

EVERYWHERE = {"all": {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}}


@pytest.fixture
def tables(colour_model, still_camera):
    cameras = {"kept": still_camera("red", motion=False), "changed": still_camera("blue")}
    return {"models": {"m": dict(colour_model)}, "cameras": cameras}


@pytest.fixture
def daemon(run_daemon, subscriber, tables):
    running = run_daemon(**tables)
    subscriber.wait_count(f"{BASE}/+/event", 2)
    return running


def story(subscriber, camera):
    return [got.json.get("reason", got.json["type"]) for got in subscriber.received(f"{BASE}/{camera}/event")]


def test_only_the_changed_camera_restarts(daemon, subscriber, tables):
    workers = daemon.children()
    tables["cameras"]["changed"]["zones"] = EVERYWHERE
    daemon.reload(**tables)
    subscriber.wait_count(f"{BASE}/changed/event", 4)
    assert story(subscriber, "changed") == ["start", "reloaded", "start", "enter"]
    assert story(subscriber, "kept") == ["start"]
    assert daemon.children() == workers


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
