"""The remote backend, against real daemons on a real Mosquitto."""

import signal
from dataclasses import replace

import numpy as np
import pytest

import edgesight
from edgesight.config.schema import Config
from edgesight.errors import Unavailable
from edgesight.graph.networks import self_test
from edgesight.plumbing.redaction import Secret
from edgesight.remote import protocol
from edgesight.remote.connection import RpcConnection
from tests.support.answers import ANSWERS
from tests.support.broker import Broker, broker_with_login
from tests.support.daemon import BASE, Daemon
from tests.support.samples import sample
from tests.support.scene import still_life
from tests.support.system import wait_for

pytestmark = pytest.mark.slow


SERVING = "is served to other devices"
FRAME = np.full((240, 320, 3), 110, np.uint8)
FRAME[60:180, 80:160] = self_test.COLOURS[0]


@pytest.fixture
def serve(mosquitto, run_daemon, colour_model):
    def start(name, **keys):
        model = colour_model | {"serve": True} | keys
        daemon = run_daemon(name, device={"name": name}, models={"served": model})
        daemon.wait_log(SERVING, 60)
        return daemon

    return start


@pytest.fixture
def load_remote(mosquitto, colour_model):
    def load(mqtt=None, **keys):
        config = Config(mqtt=mqtt or mosquitto.config())
        return edgesight.load(colour_model["path"], config=config, **{"backend": "remote"} | keys)

    return load


def test_the_right_answer_from_a_server(mosquitto, serve):
    serve("strong", path=sample(ANSWERS[0].model))
    assert ANSWERS[0].check(backend="remote", config=Config(mqtt=mosquitto.config())).backend == "remote"


def test_two_servers_share_a_client_and_killing_one_fails_no_request(
    serve, run_daemon, subscriber, colour_model, tmp_path
):
    def stats(device, model):
        latest = subscriber.received(f"edgesight/{device}/stats")[-1:]
        return latest[0].json["models"][model] if latest else {"served": 0}

    def wait_results(more):
        topic = f"{BASE}/porch/result"
        return subscriber.wait_count(topic, len(subscriber.received(topic)) + more, seconds=60)

    one, two = serve("one"), serve("two")
    camera = {"source": still_life(tmp_path / "red.jpg"), "loop": True, "motion": False, "fps": 20}
    model = colour_model | {"backends": ["remote", "numpy"]}
    run_daemon(cameras={"porch": camera}, models={"colours": model})
    wait_for(lambda: min(stats(name, "served")["served"] for name in ("one", "two")) >= 5, 60)

    # Frozen first, so that it is sure to hold a request when it dies.
    one.process.send_signal(signal.SIGSTOP)
    wait_results(2)
    one.kill()
    results = [message.json for message in wait_results(5)]
    assert {(each["backend"], each["detections"][0]["label"]) for each in results} == {("remote", "red")}
    assert stats("shed", "colours")["failures"] == 0

    two.kill()
    wait_for(lambda: wait_results(1)[-1].json["backend"] == "numpy", 60)
    serve("three")
    wait_for(lambda: wait_results(1)[-1].json["backend"] == "remote", 60)


def test_a_server_with_another_file_is_no_server(serve, load_remote):
    serve("strong", path=sample(ANSWERS[0].model))
    with pytest.raises(Unavailable, match="no server has this model"):
        load_remote()


def test_a_listener_that_never_answers_is_no_server(subscriber, load_remote):
    with load_remote(backend=["remote", "numpy"]) as model:
        assert model(FRAME).backend == "numpy"
    assert subscriber.received("edgesight-remote/#")
    assert not subscriber.received("edgesight/#")


def test_a_client_outlives_a_restart_of_the_broker(mosquitto, serve, load_remote):
    server = serve("strong")
    with load_remote() as model:
        before = model(FRAME).detections
        mosquitto.stop()
        mosquitto.start()
        wait_for(lambda: server.log.count(SERVING) == 2)
        assert before
        assert model(FRAME).detections == before


@pytest.mark.parametrize(
    ("correlation", "refusal", "cause"),
    [
        (None, None, "reply is wrong: it has 8 bytes"),
        (None, "it is busy", "a server refused the request: it is busy"),
        (b"earlier", None, "no server"),
    ],
)
def test_a_wrong_reply_is_never_decoded(mosquitto, load_remote, correlation, refusal, cause):
    topics = protocol.RpcTopics("edgesight")

    def answer_badly(request):
        sender = protocol.read_sender(request, topics)
        sender = replace(sender, correlation=correlation or sender.correlation)
        line.publish(sender.topic, b"nonsense", protocol.reply_properties(sender, refusal))

    line = RpcConnection(mosquitto.config(), answer_badly)
    line.open(topics.shared_requests("+"))
    with pytest.raises(Unavailable, match=cause):
        load_remote()
    line.close()


def test_both_ends_log_in(load_remote, colour_model, tmp_path):
    tables = {
        "mqtt": {"username": "shed", "password": "p@ss word"},
        "models": {"m": colour_model | {"serve": True}},
    }
    with (
        broker_with_login(tmp_path, "shed", "p@ss word") as broker,
        Daemon(tmp_path, broker.port, **tables) as server,
    ):
        server.wait_log(SERVING, 60)
        with load_remote(broker.config(username="shed", password=Secret("p@ss word"))) as model:
            assert model(FRAME).detections
        with pytest.raises(Unavailable, match="refused the connection"):
            load_remote(broker.config(username="shed", password=Secret("mistaken")))


def test_a_request_that_the_acl_forbids_is_named(load_remote, tmp_path):
    (acl := tmp_path / "acl").write_text("topic read #\n")
    with (
        Broker(f"allow_anonymous true\nacl_file {acl}") as broker,
        pytest.raises(Unavailable, match=r"the broker refused the request \(Not authorized\)"),
    ):
        load_remote(broker.config())


def test_a_broker_without_mqtt_5_is_named(load_remote):
    with Broker(embedded=True) as broker, pytest.raises(Unavailable, match="remote inference needs MQTT 5"):
        load_remote(broker.config())


def test_a_served_model_never_calls_itself(load_remote):
    with pytest.raises(Unavailable, match="requests to itself"):
        load_remote(serve=True)
