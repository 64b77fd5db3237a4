"""The connection of either end of remote inference."""

import secrets
import threading
from collections.abc import Callable

from paho.mqtt.client import MQTTMessage
from paho.mqtt.properties import Properties

from edgesight import limits
from edgesight.config.schema import MqttConfig
from edgesight.errors import Unavailable
from edgesight.mqtt.connection import ANSWER_SECONDS, MQTT_5, Ack, Connection, address
from edgesight.mqtt.topics import Message

UNSENT_BYTES = 2 * limits.REQUEST_BYTES
KEEPALIVE_POLL_SECONDS = 1.0
NEEDS = "(remote inference needs MQTT 5, with shared subscriptions)"


class RpcConnection:
    """An MQTT 5 `Connection` with one subscription and its own thread. It never reconnects."""

    def __init__(
        self,
        mqtt: MqttConfig,
        on_message: Callable[[MQTTMessage], None],
        on_ack: Callable[[Ack], None] = lambda _: None,
    ) -> None:
        self.problem: str | None = None  # why it has ended
        self._lost = f"lost the connection to the broker at {address(mqtt)}"
        self._on_message, self._on_ack = on_message, on_ack
        self._has_tried = threading.Event()
        client_id = f"edgesight-{secrets.token_hex(6)}"
        self._connection = Connection(mqtt, client_id, MQTT_5, unsent_limit=UNSENT_BYTES)

    def open(self, topic_filter: str) -> None:
        """Connect and subscribe. Raises Unavailable."""
        threading.Thread(target=self._run, args=[topic_filter], name="remote calls", daemon=True).start()
        self._has_tried.wait()
        if self.problem:
            raise Unavailable(self.problem)

    def publish(self, topic: str, payload: bytes, properties: Properties, qos: int = 0) -> None:
        """Send a message, or drop it if too much is under way already: a caller asks again."""
        self._connection.send(Message(topic, payload, qos), properties=properties)

    def close(self) -> None:
        """Disconnect for good."""
        self.problem = self.problem or "the connection is closed"
        self._connection.abandon()

    def _run(self, topic_filter: str) -> None:
        try:
            self._subscribe(topic_filter)
            self._has_tried.set()
            while self._connection.is_open:
                acks, messages = self._connection.exchange(KEEPALIVE_POLL_SECONDS)
                for ack in acks:
                    self._on_ack(ack)
                for message in messages:
                    self._on_message(message)
            self.problem = self._lost
        except Unavailable as error:
            self.problem = str(error)
        except Exception as error:  # paho raises on some properties that brokers pass on
            self.problem = f"{self._lost}: {error!r}"
        self._has_tried.set()
        self._connection.close()

    def _subscribe(self, topic_filter: str) -> None:
        connection = self._connection
        if not connection.log_in(ANSWER_SECONDS):
            raise Unavailable(f"{connection.login_error()} {NEEDS}")
        connection.subscribe({topic_filter: 0})
        if not connection.wait_for(lambda: connection.has_suback, ANSWER_SECONDS):
            raise Unavailable(f"the broker did not answer the subscription {NEEDS}")
        if reason := connection.refused_subscriptions.get(topic_filter):
            raise Unavailable(f"the broker refused the subscription ({reason}) {NEEDS}")
