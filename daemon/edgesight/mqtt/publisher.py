"""The daemon's interface to MQTT and to the state file."""

from collections.abc import Collection

from edgesight.config.schema import Config, Task
from edgesight.errors import EdgesightError
from edgesight.mqtt.connection import check_tls
from edgesight.mqtt.session import BrokerSession
from edgesight.mqtt.topics import Message
from edgesight.results import Report, to_json
from edgesight.stats import MqttStats, OutboxStats, Stats


class Publisher:
    """For any thread. It holds the device's state file until `close`."""

    def __init__(self, config: Config) -> None:
        check_tls(config.mqtt)
        self._dropped_results = 0
        self._mqtt = config.mqtt
        self._session = BrokerSession(config)

    def start(self) -> None:
        """The connection is made in the background."""
        self._session.start()

    def close(self) -> None:
        """Send what can be sent in a moment, and save the rest."""
        self._session.close()

    def configure(self, config: Config) -> None:
        """Follow a reload. If it changes [device], no camera may report meanwhile."""
        check_tls(config.mqtt)
        session = self._session
        with session.changing() as view:  # first, since a connection that is replaced sends what it still has
            view.set_masks(config)
        if config.device != session.outbox.device:
            session.close()
            self._session = BrokerSession(config, session.outbox.device.state_dir)
            self.start()
        elif config.mqtt != self._mqtt:
            session.reconnect(config)
        else:
            with session.changing() as view:
                view.configure(config)
        self._mqtt = config.mqtt

    def set_task(self, camera: str, task: Task, labels: Collection[str] | None = None) -> None:
        """Give a camera the topics and entities for its model's task."""
        with self._session.changing(camera) as view:
            view.set_task(camera, task, labels)

    def camera_status(self, camera: str, online: bool) -> None:
        """Say whether a camera's frames are being analysed."""
        with self._session.changing(camera) as view:
            view.set_online(camera, online)

    def is_enabled(self, camera: str) -> bool:
        """The position of a camera's switch."""
        return self._session.outbox.state.is_enabled(camera)

    def line_totals(self, camera: str) -> dict[str, dict[str, int]]:
        """Each line's crossings since its last reset, by direction."""
        with (session := self._session).lock:
            known = session.outbox.state.cameras.get(camera)
            return {
                name: {"left_to_right": line.left_to_right, "right_to_left": line.right_to_left}
                for name, line in (known.lines if known else {}).items()
            }

    def states(self, camera: str) -> dict[str, str]:
        """The labels that a camera's states last had."""
        with (session := self._session).lock:
            known = session.outbox.state.cameras.get(camera)
            return dict(known.states) if known else {}

    def receipts(self, camera: str) -> list[str]:
        """The keys of the files that a watching camera has analysed."""
        with (session := self._session).lock:
            return session.outbox.state.receipts(camera)

    def report(self, camera: str, report: Report, *, wait: bool = False) -> None:
        """Its events are saved and then sent, in the background. A result that finds no room is dropped.

        With `wait`, this blocks until the result has room and the rest is saved, so that nothing is dropped.
        """
        session = self._session
        if report.result:
            connection, topics = session.connection, session.view.cameras.get(camera)
            message = connection and topics and Message(topics.result, to_json(report.result).encode())
            has_room = wait or session.has_room_for_extras
            if not (connection and message and has_room and connection.send(message, wait=wait)):
                self._dropped_results += 1
        has_news = report.events or report.snapshots or report.receipt
        if has_news or report.counts is not None or report.steady_class is not None:
            if wait:  # or a count could be replaced before it was sent
                with session.lock:
                    session.lock.wait_for(lambda: session.retained.all_sent or not session.connection)
            with session.changing(camera) as view:
                view.record(camera, report)
            if wait:
                self.wait_saved(None)

    def publish_stats(self, stats: Stats) -> None:
        """Replace the retained `stats`."""
        with (session := self._session).lock:
            session.retained.set(session.view.device.stats, to_json(stats).encode(), qos=0)
            session.send_due()

    def wait_saved(self, timeout: float | None) -> bool:
        """True once nothing waits for the disk."""
        with (session := self._session).lock:
            return session.lock.wait_for(lambda: session.is_saved, timeout)

    def wait_connected(self, timeout: float | None) -> bool:
        """True once the device has said `online`."""
        with (session := self._session).lock:
            return session.lock.wait_for(lambda: session.is_announced, timeout)

    def drain(self, timeout: float | None) -> bool:
        """True once the broker has everything."""
        with (session := self._session).lock:
            return session.lock.wait_for(lambda: session.is_drained, timeout)

    def mqtt_stats(self) -> MqttStats:
        """The connection's part of `stats`."""
        connection = self._session.connection
        return MqttStats(
            connected=connection is not None,
            protocol=connection.protocol if connection else None,
            problem=self._session.problem,
            dropped_messages=self._dropped_results,
        )

    def outbox_stats(self) -> OutboxStats:
        """The outbox's part of `stats`."""
        return self._session.writer.stats()

    @property
    def refusal(self) -> EdgesightError | None:
        """Why the last login failed, if trying again won't help."""
        return self._session.client.refusal

    @property
    def stalled(self) -> bool:
        """The connection's thread is stuck."""
        return self._session.client.stalled
