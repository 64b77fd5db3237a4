"""Answers other devices' `remote` requests, for the models with `serve = true`."""

import logging
import queue
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from paho.mqtt.client import MQTTMessage

from edgesight import limits
from edgesight.config.schema import Config, MqttConfig
from edgesight.errors import EdgesightError, InputError
from edgesight.inference.predictor import Predictor
from edgesight.models.model import Model
from edgesight.plumbing.backoff import Backoff
from edgesight.remote import protocol
from edgesight.remote.connection import RpcConnection
from edgesight.values.tensors import Array

log = logging.getLogger(__name__)


KEEPALIVE = 5  # the broker goes on handing requests to a server that lost power for 1.5 times this
POLL_SECONDS = 0.5  # between looks at the model and the connection, when idle


class ModelServer:
    """A thread and a connection for each served model."""

    def __init__(self, config: Config, predictors: Mapping[str, Predictor]) -> None:
        self._handlers = {
            name: _RequestHandler(config.mqtt, predictor) for name, predictor in predictors.items()
        }

    def start(self) -> None:
        """Start serving, in the background."""
        for handler in self._handlers.values():
            handler.start()

    def close(self) -> None:
        """Stop answering, and disconnect."""
        for handler in self._handlers.values():
            handler.close()

    def served(self, name: str) -> int:
        """How many requests this model has answered."""
        return self._handlers[name].served if name in self._handlers else 0


class _RequestHandler:
    """Answers one model's requests one at a time, so that they weigh no more than one local camera.

    The subscription lasts only while the model works, so that the broker sends nothing unanswerable.
    """

    def __init__(self, mqtt: MqttConfig, predictor: Predictor) -> None:
        self.served = 0
        self._mqtt = replace(mqtt, keepalive=KEEPALIVE)
        self._topics = protocol.RpcTopics(mqtt.prefix)
        self._predictor = predictor
        self._waiting: queue.Queue[tuple[protocol.Sender, Array]] = queue.Queue(limits.WAITING_REQUESTS)
        self._connection: RpcConnection | None = None
        self._warning: str | None = None
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"serve {self._predictor.name}", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if self._connection:
            self._connection.close()

    def _working_model(self) -> Model | None:
        is_working = not self._closed.is_set() and self._predictor.stats().backend
        return self._predictor.model if is_working else None

    def _run(self) -> None:
        backoff = Backoff(POLL_SECONDS, 5.0)
        while not self._closed.is_set():
            try:
                if model := self._working_model():
                    self._serve(model)
                backoff.reset()
            except EdgesightError as error:
                self._warn(f"it can't be served for now: {error}")
            self._closed.wait(backoff.next_delay())

    def _serve(self, model: Model) -> None:
        connection = self._connection = RpcConnection(
            self._mqtt,
            lambda request: self._admit(request, model),
            lambda ack: self._warn(f"the broker refused a reply ({ack.reason})"),
        )
        connection.open(self._topics.shared_requests(model.digest))
        log.info("model %s is served to other devices", self._predictor.name)
        try:
            while self._working_model() and not connection.problem:
                with suppress(queue.Empty):
                    self._answer(*self._waiting.get(timeout=POLL_SECONDS))
        finally:
            if connection.problem:
                self._warn(f"it can't be served for now: {connection.problem}")
            connection.close()

    def _admit(self, request: MQTTMessage, model: Model) -> None:
        try:
            sender = protocol.read_sender(request, self._topics)
        except InputError as error:
            self._warn(f"a request was ignored: {error}")
            return
        try:
            if request.payload:
                (tensor,) = protocol.unpack(bytes(request.payload), [(model.input.dtype, model.input.shape)])
                self._waiting.put_nowait((sender, tensor))
            else:
                self._reply(sender)
        except InputError as error:
            self._reply(sender, refusal=str(error))
        except queue.Full:
            self._reply(sender, refusal=f"it is busy, with {limits.WAITING_REQUESTS} requests waiting")

    def _answer(self, sender: protocol.Sender, tensor: Array) -> None:
        if time.monotonic() > sender.expiry:
            return
        try:
            outputs = self._predictor.invoke_raw(tensor)
        except EdgesightError:  # the cause, with its paths, is for this device's own log
            self._reply(sender, refusal="its model is not working")
        else:
            self.served += 1
            self._reply(sender, protocol.pack(outputs))

    def _reply(self, sender: protocol.Sender, payload: bytes = b"", refusal: str | None = None) -> None:
        assert self._connection is not None
        self._connection.publish(sender.topic, payload, protocol.reply_properties(sender, refusal))

    def _warn(self, problem: str) -> None:
        if problem != self._warning and not self._closed.is_set():
            log.warning("model %s: %s", self._predictor.name, problem)
        self._warning = problem
