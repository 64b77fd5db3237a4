"""A server on a real Mosquitto, called by hand."""

import queue
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from edgesight import limits
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import Unavailable
from edgesight.inference.predictor import Predictor
from edgesight.remote import protocol
from edgesight.remote.connection import RpcConnection
from edgesight.remote.server import ModelServer
from tests.support.system import wait_for

TOPICS = protocol.RpcTopics("edgesight")


class Caller:
    def __init__(self, mqtt, model):
        self.picture = bytes(model.input.nbytes)
        self.topic = TOPICS.new_replies()
        self._requests = TOPICS.requests(model.digest)
        self._replies = queue.Queue()
        self.line = RpcConnection(mqtt, self._replies.put)
        self.line.open(self.topic)

    def send(self, payload, correlation=b"1", *, reply_to=None, seconds=30):
        properties = protocol.request_properties(reply_to or self.topic, correlation, seconds)
        self.line.publish(self._requests, payload, properties)

    def reply(self, seconds=30):
        return self._replies.get(timeout=seconds)

    def is_answered(self):
        self.send(b"", b"hello")
        try:
            return protocol.correlation_of(self.reply(1)) == b"hello"
        except queue.Empty:
            return False


@pytest.fixture(scope="module")
def predictor(colour_model):
    settings = ModelConfig(path=Path(colour_model["path"]), backends=("xnnpack",), optimize=False, serve=True)
    with Predictor("colours", settings, Config()) as running:
        running.wait_ready()
        yield running


@pytest.fixture
def server(mosquitto, predictor):
    running = ModelServer(Config(mqtt=mosquitto.config()), {"colours": predictor})
    running.start()
    yield running
    running.close()


@pytest.fixture
def caller(mosquitto, predictor, server):
    calling = Caller(mosquitto.config(), predictor.model)
    wait_for(calling.is_answered)
    yield calling
    calling.line.close()


@pytest.fixture
def hold(predictor, caller, monkeypatch):
    """The server is in the middle of the request `held` until this event is set."""
    entered, released, invoke = threading.Event(), threading.Event(), predictor.invoke_raw

    def slowly(tensor):
        entered.set()
        released.wait()
        return invoke(tensor)

    monkeypatch.setattr(predictor, "invoke_raw", slowly)
    caller.send(caller.picture, b"held")
    assert entered.wait(30)
    yield released
    released.set()


@pytest.mark.slow
def test_a_request_is_answered_and_counted(caller, server, predictor):
    caller.send(caller.picture, b"mine")
    reply = caller.reply()
    assert protocol.correlation_of(reply) == b"mine"
    assert len(reply.payload) == sum(output.nbytes for output in predictor.model.outputs)
    assert (server.served("colours"), server.served("other")) == (1, 0)


@pytest.mark.parametrize(("size", "cause"), [(7, "7 bytes"), (3 * limits.REQUEST_BYTES, "limit of 8 MiB")])
def test_a_request_of_the_wrong_size_is_refused(caller, size, cause):
    caller.send(bytes(size))
    assert cause in protocol.refusal_of(caller.reply())
    assert caller.is_answered()


def test_no_reply_goes_to_another_topic(caller, server, caplog):
    caller.send(caller.picture, reply_to="edgesight/shed/porch/line/gate/reset")
    caller.send(caller.picture, b"proper")
    assert protocol.correlation_of(caller.reply()) == b"proper"
    assert server.served("colours") == 1
    assert "a request was ignored" in caplog.text


def test_a_flood_is_refused_past_the_bound(caller, hold):
    for number in range(limits.WAITING_REQUESTS + 3):
        caller.send(caller.picture, bytes([number]))
    assert all("busy" in protocol.refusal_of(caller.reply()) for _ in range(3))
    hold.set()
    assert not any(protocol.refusal_of(caller.reply()) for _ in range(limits.WAITING_REQUESTS + 1))


def test_a_request_that_expires_while_waiting_is_not_run(caller, hold, monkeypatch):
    caller.send(caller.picture, b"stale", seconds=5)
    caller.send(caller.picture, b"fresh")
    wait_for(caller.is_answered)
    monkeypatch.setattr(
        "edgesight.remote.server.time", SimpleNamespace(monotonic=lambda: time.monotonic() + 6)
    )
    hold.set()
    assert [protocol.correlation_of(caller.reply()) for _ in range(2)] == [b"held", b"fresh"]


@pytest.mark.slow
def test_a_failing_model_is_a_refusal_that_gives_no_details(caller, predictor, monkeypatch):
    def fail(_tensor):
        raise Unavailable("/private/model.tflite")

    monkeypatch.setattr(predictor, "invoke_raw", fail)
    caller.send(caller.picture)
    assert protocol.refusal_of(caller.reply()) == "its model is not working"


@pytest.mark.slow
def test_a_property_that_paho_rejects_costs_only_a_reconnection(caller, caplog):
    caller.send(b"", reply_to="\ufeff")
    wait_for(lambda: "can't be served for now" in caplog.text)
    wait_for(caller.is_answered)


@pytest.mark.slow
def test_serving_resumes_after_the_broker_restarts(mosquitto, caller, predictor):
    mosquitto.stop()
    mosquitto.start()
    second = Caller(mosquitto.config(), predictor.model)
    wait_for(second.is_answered)
    second.line.close()
