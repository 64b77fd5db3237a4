"""The messages that the daemon obeys: a camera's switch, and the reset of a line's totals."""

import logging
import time
from collections.abc import Mapping
from typing import NamedTuple

from edgesight import limits
from edgesight.mqtt.topics import CameraTopics, DeviceTopics, Message

log = logging.getLogger(__name__)

COMPLAINT_SECONDS = 10.0


class Switch(NamedTuple):
    camera: str
    enabled: bool


class Reset(NamedTuple):
    camera: str
    line: str


class Refused(Exception):
    pass


def command_filters(device: DeviceTopics) -> list[str]:
    return [f"{device.base}/+/{rest}" for rest in ("enabled/set", "line/+/reset", "line/+/count/reset")]


def parse_command(message: Message, cameras: Mapping[str, CameraTopics]) -> Switch | Reset:
    if message.retain:
        raise Refused("it is a retained message, which could undo what has happened since")
    if len(message.payload) > limits.COMMAND_BYTES:
        raise Refused(f"it is larger than the limit of {limits.describe_size(limits.COMMAND_BYTES)}")
    for camera, topics in cameras.items():
        if message.topic == topics.set_enabled:
            word = message.payload.strip().upper()
            if word not in (b"ON", b"OFF"):
                raise Refused("expected ON or OFF")
            return Switch(camera, word == b"ON")
        for line, topic in topics.lines.items():
            if message.topic in (f"{topic}/reset", f"{topic.removesuffix('/count')}/reset"):
                return Reset(camera, line)
    raise Refused("the config has no such camera or line")


class CommandGate:
    """Lets good commands through, and logs the others without flooding."""

    def __init__(self) -> None:
        self._complaints: dict[str, float] = {}  # when each reason was last logged

    def admit(self, message: Message, cameras: Mapping[str, CameraTopics]) -> Switch | Reset | None:
        try:
            return parse_command(message, cameras)
        except Refused as refusal:
            reason, now = str(refusal), time.monotonic()
            if now - self._complaints.get(reason, -COMPLAINT_SECONDS) >= COMPLAINT_SECONDS:
                self._complaints[reason] = now
                log.warning("Ignored the command on %.200r: %s", message.topic, reason)
            return None
