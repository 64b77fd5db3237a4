"""A subscriber that prints what it receives, a line a message."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

RESULT_SECONDS = 1.0  # results come with every frame, too many to read
SUBSCRIBE_SECONDS = 10.0
TOPIC_WIDTH = 46


class Transcript:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.has_result = threading.Event()
        self._say = say
        self._next_result = 0.0

    @contextmanager
    def listening(self, port: int, topics: str) -> Iterator[None]:
        subscribed = threading.Event()
        client = Client(CallbackAPIVersion.VERSION2)
        client.on_connect = lambda *_: client.subscribe(topics, qos=1) and None
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _client, _data, message: self._print(message)
        client.connect("127.0.0.1", port)
        client.loop_start()
        subscribed.wait(SUBSCRIBE_SECONDS)
        try:
            yield
        finally:
            client.disconnect()
            client.loop_stop()

    def _print(self, message: MQTTMessage) -> None:
        if message.topic.endswith("/result"):
            self.has_result.set()
            if time.monotonic() < self._next_result:
                return
            self._next_result = time.monotonic() + RESULT_SECONDS
        self._say(f"{time.strftime('%H:%M:%S')} {message.topic:{TOPIC_WIDTH}} {describe(message)}")


def describe(message: MQTTMessage) -> str:
    if "/snapshot/" in message.topic:
        return f"JPEG, {len(message.payload) // 1000} kB"
    summarise = SUMMARIES.get(message.topic.rpartition("/")[2])
    return (
        summarise(json.loads(message.payload))
        if summarise and message.payload[:1] == b"{"
        else message.payload.decode()
    )


def _result(result: dict[str, Any]) -> str:
    found = [
        f"{item['label']} {item['score']:.2f} [{' '.join(f'{edge:.2f}' for edge in item['box'])}]"
        for item in result["detections"]
    ]
    return f"frame {result['frame']}: {', '.join(found) or 'nothing'}"


def _event(event: dict[str, Any]) -> str:
    details = " ".join(event[key] for key in ("zone", "line", "direction", "reason") if key in event)
    return f"{event['type'].upper()} {event['label']} {event['track']} {details}".rstrip()


def _line_count(totals: dict[str, Any]) -> str:
    return f"{totals['left_to_right']} left to right, {totals['right_to_left']} right to left"


def _stats(stats: dict[str, Any]) -> str:
    cameras = [camera.get("problem") or f"{camera['fps']:.1f} fps" for camera in stats["cameras"].values()]
    models = [
        f"{model['inferences']} inferences on {model['backend']} at {model['latency_ms']:.1f} ms"
        for model in stats["models"].values()
        if model.get("backend")
    ]
    return ", ".join([*cameras, *models, f"{stats['memory_mb']:.0f} MB"])


SUMMARIES = {"result": _result, "event": _event, "count": _line_count, "stats": _stats}
