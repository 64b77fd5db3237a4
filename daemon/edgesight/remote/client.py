"""Another edgesight, one with `serve = true`, reached through the broker."""

import json
import queue
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from paho.mqtt.client import MQTTMessage

from edgesight.config.schema import MqttConfig, TlsConfig
from edgesight.errors import InputError, Unavailable
from edgesight.mqtt.connection import Ack, Outcome, address
from edgesight.plumbing.redaction import Secret
from edgesight.remote import protocol
from edgesight.remote.connection import RpcConnection
from edgesight.values.tensors import Array
from edgesight.worker.runtimes import Placement, Session, WorkerSpec

COPIES = 4  # of one request, at most. The broker hands each to the next server
MIN_WAIT = 0.5  # before another copy
WAIT_FACTOR = 3  # times the last round trip
SHARE_OF_DEADLINE = 0.9  # so that the worker says why, and isn't just killed
NO_SERVER = "no server has this model; it needs an edgesight with the same file, and serve = true"


def open_session(spec: WorkerSpec) -> Session:
    """Connect to the broker, and check that some server has the model."""
    return RemoteSession(spec)


class Response(NamedTuple):
    """A server's tensors, and the seconds that they took to come."""

    payload: bytes
    round_trip: float


class Call:
    """One request, in however many copies."""

    def __init__(self) -> None:
        self.sent: dict[bytes, float] = {}  # when each copy went, by its correlation data
        self.outcome: queue.Queue[Response | str] = queue.Queue(2 * COPIES)  # answers, and reasons for none

    def put(self, outcome: Response | str) -> None:
        """Queue an answer or a refusal, unless too many wait already."""
        with suppress(queue.Full):
            self.outcome.put_nowait(outcome)


class RemoteSession:
    """Sends each inference to another device. It runs in a worker, like any backend."""

    def __init__(self, spec: WorkerSpec) -> None:
        options = spec.options
        self._mqtt = _broker_from_json(options["broker"])
        topics = protocol.RpcTopics(self._mqtt.prefix)
        self._requests, self._replies = topics.requests(options["digest"]), topics.new_replies()
        self._outputs: protocol.Layout = json.loads(options["outputs"])
        self._deadline = float(options["deadline"]) * SHARE_OF_DEADLINE
        self._wait = self._deadline / COPIES
        self._call = Call()
        self._connection = self._connect()
        self._ask(b"", MIN_WAIT, COPIES * MIN_WAIT)  # any server answers an empty request at once
        ops = int(options["ops"])
        self.placement = Placement("another edgesight", ops, ops, address(self._mqtt))

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        if self._connection.problem:
            self._connection = self._connect()
        answer = self._ask(protocol.pack(inputs), self._wait, self._deadline)
        self._wait = min(max(WAIT_FACTOR * answer.round_trip, MIN_WAIT), self._deadline / 2)
        try:
            return protocol.unpack(answer.payload, self._outputs)
        except InputError as error:
            raise Unavailable(f"a server's reply is wrong: {error}") from None

    def close(self) -> None:
        self._connection.close()

    def _connect(self) -> RpcConnection:
        connection = RpcConnection(self._mqtt, self._on_reply, self._on_ack)
        connection.open(self._replies)
        return connection

    def _ask(self, payload: bytes, wait: float, seconds: float) -> Response:
        """Send a request and return the first answer. Each refusal or long silence sends another copy."""
        call = self._call = Call()
        refusals: list[str] = []
        end = time.monotonic() + seconds
        while len(refusals) < COPIES and (left := end - time.monotonic()) > 0:
            if problem := self._connection.problem:
                raise Unavailable(problem)
            if len(call.sent) < COPIES:
                correlation = secrets.token_bytes(8)
                call.sent[correlation] = time.monotonic()
                properties = protocol.request_properties(self._replies, correlation, left)
                self._connection.publish(self._requests, payload, properties, qos=1)
            with suppress(queue.Empty):
                if isinstance(outcome := call.outcome.get(timeout=min(wait, left)), Response):
                    return outcome
                refusals.append(outcome)
        silence = f"no server answered within {seconds:g} s" if payload else NO_SERVER
        raise Unavailable(refusals[-1] if refusals else silence)

    def _on_reply(self, reply: MQTTMessage) -> None:
        call = self._call
        if (sent := call.sent.get(protocol.correlation_of(reply))) is None:
            return  # it is late, and about an earlier picture
        if refusal := protocol.refusal_of(reply):
            call.put(f"a server refused the request: {refusal}")
        else:
            call.put(Response(bytes(reply.payload), time.monotonic() - sent))

    def _on_ack(self, ack: Ack) -> None:
        if ack.outcome is not Outcome.ACCEPTED:
            self._call.put(f"the broker refused the request ({ack.reason})")
        elif ack.reason == "No matching subscribers":
            self._call.put(NO_SERVER)


def _broker_from_json(text: str) -> MqttConfig:
    keys = json.loads(text)
    if keys["password"] is not None:
        keys["password"] = Secret(keys["password"])
    if keys["tls"]:
        keys["tls"] = TlsConfig(**{key: path and Path(path) for key, path in keys["tls"].items()})
    return MqttConfig(**keys)
