"""Turns the messages that a device is sent into its commands, and answers those that change its config."""

import hashlib
import json
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial

from edgesight import limits
from edgesight.config.patches import parse_patch
from edgesight.device.commands import Command, Commands, Edit, Reset, SetMode, Switch
from edgesight.errors import InputError
from edgesight.mqtt.connection import Connection, Outcome
from edgesight.mqtt.topics import CameraTopics, DeviceTopics, Message
from edgesight.plumbing.redaction import redact
from edgesight.values.results import to_json

log = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 10.0
REMEMBERED_REQUESTS, WAITING_RESPONSES = 1000, 100


class CommandTopics:
    """Obeys the command topics, under the state's lock. Calls `send_due` when a response is ready."""

    def __init__(self, commands: Commands, send_due: Callable[[], None]) -> None:
        self._commands, self._state, self._send_due = commands, commands.state, send_due
        self._logged_at: dict[str, float] = {}  # when each reason was last logged
        self._unanswered: set[str] = set()  # the digests of requests
        self._responses: deque[Message] = deque(maxlen=WAITING_RESPONSES)
        self._sent_on: Connection | None = None  # while the first awaits its acknowledgement

    @property
    def is_idle(self) -> bool:
        """Whether the broker has every response."""
        return not self._responses

    def obey(self, message: Message, device: DeviceTopics, cameras: Mapping[str, CameraTopics]) -> None:
        """Carry out the command in a message, or log why not, without flooding."""
        try:
            if message.topic == device.set_config:
                self._request_edit(message, device.config_response)
            else:
                self._commands.submit(_parse(message, device, cameras)).result()
        except InputError as refusal:
            reason, now = str(refusal), time.monotonic()
            if now - self._logged_at.get(reason, -LOG_INTERVAL_SECONDS) >= LOG_INTERVAL_SECONDS:
                self._logged_at[reason] = now
                log.warning("Ignored the command on %.200r: %s", message.topic, reason)

    def send_response(self, connection: Connection) -> None:
        """Send the oldest response, unless it is under way."""
        is_due = self._responses and self._sent_on is not connection
        if is_due and connection.send(self._responses[0], partial(self._on_ack, self._responses[0])):
            self._sent_on = connection

    def _on_ack(self, response: Message, outcome: Outcome) -> None:
        self._sent_on = None
        if outcome is not Outcome.RETRY and response in self._responses:
            self._responses.remove(response)

    def _request_edit(self, message: Message, topic: str) -> None:
        """Submit a change of the config. A retained request is obeyed once, however often it comes."""
        digest = hashlib.sha256(message.payload).hexdigest()[:16]
        is_known = digest in self._unanswered or digest in self._state.outbox.state.obeyed
        if not message.payload or (message.retain and is_known):
            return
        request_id, outcome = None, Future[None]()
        try:
            request = _parse_request(message.payload)
            request_id = request.get("id")
            outcome = self._commands.submit(Edit(parse_patch(request.get("config")), "mqtt"))
        except InputError as error:
            outcome.set_exception(error)
        self._unanswered.add(digest)
        outcome.add_done_callback(partial(self._respond, topic, request_id, digest))

    def _respond(self, topic: str, request_id: object, digest: str, outcome: Future[None]) -> None:
        error = outcome.exception()
        response = {"id": request_id, "ok": error is None} | ({"error": redact(str(error))} if error else {})
        with self._state.lock:
            self._unanswered.discard(digest)
            self._state.outbox.state.remember_obeyed(digest, REMEMBERED_REQUESTS)
            self._state.writer.request_save()
            self._responses.append(Message(topic, to_json(response).encode(errors="replace"), qos=1))
            self._send_due()


def _parse_request(payload: bytes) -> dict[str, object]:
    if len(payload) > limits.PATCH_BYTES:
        raise InputError(f"it is larger than the limit of {limits.describe_size(limits.PATCH_BYTES)}")
    try:
        request = json.loads(payload)
    except (ValueError, RecursionError):
        request = None
    if not (isinstance(request, dict) and isinstance(request.get("id"), str | int | None)):
        raise InputError('expected JSON such as {"id": "1", "config": {"cameras": {"porch": {"fps": 2}}}}')
    return request


def _parse(message: Message, device: DeviceTopics, cameras: Mapping[str, CameraTopics]) -> Command:
    if message.retain:
        raise InputError("it is a retained message, which could undo what has happened since")
    if len(message.payload) > limits.COMMAND_BYTES:
        raise InputError(f"it is larger than the limit of {limits.describe_size(limits.COMMAND_BYTES)}")
    if message.topic == device.set_mode:
        return SetMode(message.payload.decode(errors="replace"))
    for camera, topics in cameras.items():
        if message.topic == topics.set_enabled:
            word = message.payload.strip().upper()
            if word not in (b"ON", b"OFF"):
                raise InputError("expected ON or OFF")
            return Switch(camera, word == b"ON")
        for line, topic in topics.lines.items():
            if message.topic in (f"{topic}/reset", f"{topic.removesuffix('/count')}/reset"):
                return Reset(camera, line)
    raise InputError("the config has no such camera or line")
