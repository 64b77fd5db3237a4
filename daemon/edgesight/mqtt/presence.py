"""Who this daemon is to the broker, and whether another one goes by the same name."""

import hashlib
import logging
import secrets

from edgesight.config.identity import hardware_suffix
from edgesight.mqtt.topics import DeviceTopics, Message

log = logging.getLogger(__name__)


class Presence:
    """The client id outlasts a restart, so that the broker ends the old connection, will and all,
    before it accepts the new one. It differs between boards, so that namesakes both stay connected.
    """

    def __init__(self, topics: DeviceTopics, identity: str) -> None:
        self.client_id = _client_id(f"{hardware_suffix()} {identity}")
        self.will = Message(topics.status, b"offline", qos=1, retain=True)
        self.clash: str | None = None
        self._topics = topics
        self._run = secrets.token_hex(4)
        self._has_heard_itself = False

    @property
    def introduction(self) -> bytes:
        """The payload of the `instance` topic."""
        return f"{self.client_id} {self._run}".encode()

    def hear(self, introduction: Message) -> bool:
        """True if this daemon should introduce itself again, so that the other one knows too."""
        client_id, _, run = introduction.payload.partition(b" ")
        if run == self._run.encode():
            self._has_heard_itself = True
            return False
        if introduction.retain or not run:
            if client_id == self.client_id.encode() and self._has_heard_itself:
                self.client_id = _client_id(self._run)  # a clone of this board, files and all, pushed it off
            return False
        if self.clash:
            return False
        self.clash = (
            f"name clash: another device publishes under {self._topics.base}; set device.name on each"
        )
        log.error("%s", self.clash)
        return True


def _client_id(seed: str) -> str:
    return f"edgesight{hashlib.sha256(seed.encode()).hexdigest()[:14]}"  # every broker takes 23 characters
