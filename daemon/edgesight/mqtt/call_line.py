"""An MQTT 5 connection with one subscription, for either end of remote inference."""

import queue
import secrets
import threading
from collections.abc import Callable
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from edgesight import limits
from edgesight.config.schema import MqttConfig
from edgesight.errors import Unavailable
from edgesight.mqtt import connection

UNSENT_BYTES = 2 * limits.REQUEST_BYTES
HEADER_BYTES = limits.KIB  # about what a message costs beyond its payload


class CallLine:
    """It never reconnects: its owner makes another. Callbacks run on its own thread."""

    def __init__(
        self,
        mqtt: MqttConfig,
        on_message: Callable[[MQTTMessage], None],
        on_acknowledged: Callable[[ReasonCode], None] = lambda _: None,
    ) -> None:
        self.problem: str | None = None  # why it has ended
        self._mqtt = mqtt
        self._unsent = 0  # bytes, since paho's queue was last empty
        self._answers: queue.SimpleQueue[str | None] = (
            queue.SimpleQueue()
        )  # to the login, to the subscription
        self._thread = threading.Thread(target=self._run, name="remote calls", daemon=True)
        client_id = f"edgesight-{secrets.token_hex(6)}"
        self._client = client = connection.make_client(mqtt, client_id, MQTTProtocolVersion.MQTTv5)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = lambda _client, _data, message: on_message(message)
        client.on_publish = lambda _client, _data, _mid, answer, _terms: on_acknowledged(answer)
        client.on_socket_register_write = lambda *_: None  # or publishers would write beside the loop

    def open(self, topic_filter: str, keepalive: int) -> None:
        try:
            self._client.connect(self._mqtt.host, self._mqtt.port, keepalive)
        except (OSError, UnicodeError) as error:
            raise Unavailable(connection.describe_error(self._mqtt, error)) from None
        self._thread.start()
        self._await_consent()
        self._client.subscribe(topic_filter)
        self._await_consent()

    def publish(self, topic: str, payload: bytes, properties: Properties, qos: int = 0) -> None:
        """Dropped if too much is unsent already: paho would queue for ever, and a caller asks again."""
        self._unsent = self._unsent + len(payload) + HEADER_BYTES if self._client.want_write() else 0
        if self._unsent <= UNSENT_BYTES:
            self._client.publish(topic, payload, qos, properties=properties)

    def close(self) -> None:
        self.problem = self.problem or "the connection is closed"
        self._client.disconnect()

    def _await_consent(self) -> None:
        try:
            refusal = self._answers.get(timeout=connection.ANSWER_SECONDS)
        except queue.Empty:
            refusal = connection.describe_silence(self._mqtt)
        if refusal:
            self.close()
            raise Unavailable(f"{refusal} (remote inference needs MQTT 5, with shared subscriptions)")

    def _on_connect(self, _client: Client, _data: None, _flags: Any, answer: ReasonCode, _terms: Any) -> None:
        self._answers.put(connection.describe_refusal(self._mqtt, answer) if answer.is_failure else None)

    def _on_subscribe(
        self, _client: Client, _data: None, _mid: int, answers: list[ReasonCode], _: Any
    ) -> None:
        refused = answers[0].is_failure
        self._answers.put(f"the broker refused the subscription ({answers[0]})" if refused else None)

    def _run(self) -> None:
        problem = f"lost the connection to the broker at {connection.address(self._mqtt)}"
        try:
            while self.problem is None and self._client.loop() == MQTTErrorCode.MQTT_ERR_SUCCESS:
                pass
        except Exception as error:  # paho raises on some properties that brokers pass on
            problem += f": {error!r}"
        if socket := self._client.socket():
            socket.close()
        self.problem = problem
        self._answers.put(problem)
