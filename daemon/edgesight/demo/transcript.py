"""A subscriber that prints the demo's events as they come, and sums them up."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

RESULT_SECONDS = 1.0  # results come with every frame, too many to read
SUBSCRIBE_SECONDS = 10.0
TOPIC_WIDTH = 46


class Transcript:
    """With `raw`, it prints every topic, and not only events."""

    def __init__(self, say: Callable[[str], None], *, raw: bool) -> None:
        self.has_result = threading.Event()
        self._say = say
        self._raw = raw
        self._next_result = 0.0
        self._frames = 0
        self._events: dict[str, Counter[str]] = {"start": Counter(), "enter": Counter(), "cross": Counter()}
        self._model = ""

    @contextmanager
    def listening(self, port: int, topics: str) -> Iterator[None]:
        subscribed = threading.Event()
        client = Client(CallbackAPIVersion.VERSION2)
        client.on_connect = lambda *_: client.subscribe(topics, qos=1) and None
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _client, _data, message: self._receive(message)
        client.connect("127.0.0.1", port)
        client.loop_start()
        subscribed.wait(SUBSCRIBE_SECONDS)
        try:
            yield
        finally:
            client.disconnect()
            client.loop_stop()

    def summary(self) -> list[str]:
        titles = {"start": "Tracks", "enter": "Zone entries", "cross": "Line crossings"}
        lines = [f"Frames analysed: {self._frames}{self._model}"]
        for kind, counts in self._events.items():
            parts = ", ".join(f"{name}: {count}" for name, count in counts.most_common())
            lines.append(f"{titles[kind]}: {counts.total()}" + (f" ({parts})" if parts else ""))
        return lines

    def _receive(self, message: MQTTMessage) -> None:
        now, kind = time.strftime("%H:%M:%S"), message.topic.rpartition("/")[2]
        if kind == "event":
            event = json.loads(message.payload)
            subject = event.get("zone") or event.get("direction", "").replace("_", " ") or event["label"]
            self._events.get(event["type"], Counter())[subject] += 1
            if not self._raw:
                self._say(f"{now} {_event(event)}")
        elif kind == "result":
            result = json.loads(message.payload)
            self._frames, self._model = self._frames + 1, f", by {result['model']} on {result['backend']}"
            self.has_result.set()
            if time.monotonic() < self._next_result:
                return
            self._next_result = time.monotonic() + RESULT_SECONDS
        if self._raw:
            self._say(f"{now} {message.topic:{TOPIC_WIDTH}} {describe(message)}")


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
