"""The daemon's interface to MQTT."""

from collections.abc import Collection

from edgesight.cameras.frame import Frame
from edgesight.config.schema import Config, Task
from edgesight.device.commands import Commands
from edgesight.device.state import Feed
from edgesight.errors import EdgesightError
from edgesight.mqtt.session import BrokerSession
from edgesight.mqtt.topics import Message
from edgesight.values.results import Report, to_json
from edgesight.values.stats import MqttStats, Stats


class Publisher:
    """Shows the device's state on the broker, and passes on the commands that come from it. Thread-safe."""

    def __init__(self, commands: Commands) -> None:
        self._dropped_results = 0
        self._session = BrokerSession(commands)
        self._mqtt = commands.state.config.mqtt

    def start(self) -> None:
        """Connect in the background, unless `enabled` is false."""
        if self._mqtt.enabled:
            self._session.client.start()

    def close(self) -> None:
        """Send what can be sent in a moment, and disconnect."""
        self._session.disconnect()

    def retire(self, config: Config) -> None:
        """Begin a change of config: put its masks in force, and disconnect if [mqtt] differs."""
        with self._session.changing() as view:  # first, since a connection that ends sends what it still has
            view.set_masks(config)
        if config.mqtt != self._mqtt:
            self._session.disconnect()

    def adopt(self, config: Config) -> None:
        """Finish a change of config. Hold the state's lock from its `configure` until this returns."""
        with self._session.changing() as view:
            view.configure(config)
        if config.mqtt != self._mqtt:
            self._mqtt = config.mqtt
            self._session.renew(config)
            self.start()

    def set_task(self, camera: str, task: Task, labels: Collection[str] | None = None) -> None:
        """Give a camera the topics and entities for its model's task."""
        with self._session.changing(camera) as view:
            view.set_task(camera, task, labels)

    def take(self, feed: Feed, frame: Frame | None, report: Report) -> Report:
        """Send a report's result, or drop it if there is no room. The rest comes by way of the state."""
        session, wait = self._session, feed.is_lossless
        if not self._mqtt.enabled:
            return report
        if report.result and not (frame and frame.origin and frame.origin.kind == "preview"):
            connection, topics = session.connection, session.view.cameras.get(feed.camera)
            message = connection and topics and Message(topics.result, to_json(report.result).encode())
            has_room = wait or session.has_room_for_extras
            if not (connection and message and has_room and connection.send(message, wait=wait)):
                self._dropped_results += 1
        if wait and report.has_news:  # or a count could be replaced before it was sent
            with session.lock:
                session.lock.wait_for(lambda: session.is_sent or not session.connection)
        return report

    def publish_stats(self, stats: Stats) -> None:
        """Replace the retained `stats`."""
        with (session := self._session).lock:
            session.retained.set(session.view.device.stats, to_json(stats).encode(), qos=0)
            session.send_due()

    def wait_connected(self, timeout: float | None) -> bool:
        """Wait until the device has said `online`. Returns False on a timeout."""
        with (session := self._session).lock:
            return not self._mqtt.enabled or session.lock.wait_for(lambda: session.is_announced, timeout)

    def drain(self, timeout: float | None) -> bool:
        """Wait until the broker has everything. Returns False on a timeout."""
        with (session := self._session).lock:
            return not self._mqtt.enabled or session.lock.wait_for(lambda: session.is_drained, timeout)

    def stats(self) -> MqttStats:
        """The connection's part of `stats`."""
        connection = self._session.connection
        return MqttStats(
            enabled=self._mqtt.enabled,
            connected=connection is not None,
            protocol=connection.protocol if connection else None,
            problem=self._session.problem,
            dropped_messages=self._dropped_results,
        )

    @property
    def refusal(self) -> EdgesightError | None:
        """Why the last login failed, if trying again won't help."""
        return self._session.client.refusal

    @property
    def stalled(self) -> bool:
        """Whether the connection's thread is stuck."""
        return self._mqtt.enabled and self._session.client.stalled
