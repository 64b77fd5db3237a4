"""`demo`: the real daemon with a broker, a model and a source set up around it."""

import asyncio
import json
import logging
import signal
import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from tqdm.contrib.logging import logging_redirect_tqdm

from edgesight.cameras.sources import kind_of
from edgesight.cli import exit_at_once
from edgesight.cli.output import describe_counts, say
from edgesight.config.loading import config_from_table
from edgesight.config.schema import Config, ModelConfig
from edgesight.config.text import Table, rewritten
from edgesight.drawing import encode_jpeg
from edgesight.errors import BadKey, InputError, Unavailable
from edgesight.inference.defaults import default_detector
from edgesight.models.catalogue import catalogue_files
from edgesight.plumbing import downloads
from edgesight.plumbing.progress import ProgressBar
from edgesight.service.lifecycle import Service
from edgesight.service.preflight import check_files

WARM_UP_SECONDS = 15.0


# By Intel, under CC BY 4.0.
SAMPLE_CLIP = downloads.from_github(
    "one_by_one.mp4",
    "intel-iot-devkit/sample-videos",
    "57978890822836f2b4743852f04f62fc511757e4",
    "one-by-one-person-detection.mp4",
    "a5964aa259099a482a8b360ffc2c57b5a30f84d5919236a4dad01f8e929ac07c",
)
PLACES = {
    "zones": {"right": {"polygon": [[0.55, 0.3], [1, 0.3], [1, 1], [0.55, 1]]}},
    "lines": {"middle": {"start": [0.5, 1], "end": [0.5, 0]}},
}


RESULT_SECONDS = 1.0  # results come with every frame, too many to read
SUBSCRIBE_SECONDS = 10.0
TOPIC_WIDTH = 46


class EventPrinter:
    """Subscribes to the demo's broker, and prints events, or with `raw`, every topic."""

    def __init__(self, *, raw: bool) -> None:
        self.has_result = threading.Event()
        self._raw = raw
        self._next_result = 0.0
        self._frames = 0
        self._events: dict[str, Counter[str]] = {"start": Counter(), "enter": Counter(), "cross": Counter()}
        self._model = ""

    @contextmanager
    def listening(self, port: int, topics: str) -> Iterator[None]:
        """Print what comes on these topics, for as long as the block runs."""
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
        """The totals of all that it has heard."""
        titles = {"start": "Tracks", "enter": "Zone entries", "cross": "Line crossings"}
        totals = [f"{titles[kind]}: {describe_counts(counts)}" for kind, counts in self._events.items()]
        return [f"Frames analysed: {self._frames}{self._model}", *totals]

    def _receive(self, message: MQTTMessage) -> None:
        now, kind = time.strftime("%H:%M:%S"), message.topic.rpartition("/")[2]
        if kind == "event":
            event = json.loads(message.payload)
            subject = event.get("zone") or event.get("direction", "").replace("_", " ") or event["label"]
            self._events.get(event["type"], Counter())[subject] += 1
            if not self._raw:
                say(f"{now} {_event(event)}")
        elif kind == "result":
            result = json.loads(message.payload)
            self._frames, self._model = self._frames + 1, f", by {result['model']} on {result['backend']}"
            self.has_result.set()
            if time.monotonic() < self._next_result:
                return
            self._next_result = time.monotonic() + RESULT_SECONDS
        if self._raw:
            say(f"{now} {message.topic:{TOPIC_WIDTH}} {_describe(message)}")


@click.command(short_help="Run the daemon on a sample clip, with nothing to set up.")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, max=1e9),
    default=140,
    metavar="N",
    help="How long to run after the first result; 0 is until Ctrl-C. Default: 140, the sample clip's length.",
)
@click.option("--source", metavar="S", help="A webcam, URL, file or folder. Default: a sample clip.")
@click.option("--raw", is_flag=True, help="Print every MQTT topic, and not only events.")
def demo(seconds: float, source: str | None, raw: bool) -> None:
    """Run the daemon with its own broker and live page, and print the events that it publishes."""
    with tempfile.TemporaryDirectory(prefix="edgesight-demo-") as folder, embedded_broker() as port:
        page = f"127.0.0.1:{free_port()}"
        table: Table = {
            "device": {"name": "demo", "state_dir": folder},
            "mqtt": {"host": "127.0.0.1", "port": port, "protocol": "3.1.1", "home_assistant": False},
            "web": {"listen": page, "edit": True},
            **_tables(Path(folder), source),
        }
        try:
            config = config_from_table(table, Path.cwd())
        except BadKey as error:
            raise InputError(f"--source: {error.cause}") from None
        table["cameras"]["camera"]["source"] = source = config.cameras["camera"].source  # absolute by now
        if not (kind_of(source).is_live or Path(source).exists()):
            raise InputError(f"--source: {source}: no such file or folder")
        config_from_table(table, Path.cwd(), check=check_files)
        (path := Path(folder, "edgesight.toml")).write_text(rewritten("", table), "utf-8")
        service, printer = Service(path), EventPrinter(raw=raw)
        signal.signal(signal.SIGHUP, lambda *_: service.stop())  # here it means that the terminal is gone
        if seconds:
            threading.Thread(target=_stop_after, args=(seconds, printer, service), daemon=True).start()
        addresses = f"Live page: http://{page}/   Broker: 127.0.0.1:{port}   Ctrl-C stops."
        with _pinned(addresses), printer.listening(port, f"{config.mqtt.prefix}/#"):
            service.run()
    click.secho("\nSummary", bold=True)
    click.echo("\n".join(f"  {line}" for line in printer.summary()))
    click.echo("To try your own camera, add --source. `sudo scripts/install` sets up the service.")
    exit_at_once()


@contextmanager
def _pinned(line: str) -> Iterator[None]:
    """On a terminal, the line stays at the bottom while events and logs scroll by above it."""
    if not sys.stdout.isatty():
        click.echo(line)
        yield
        return
    with (
        ProgressBar(desc=line, bar_format="{desc}", file=sys.stdout, leave=False, dynamic_ncols=True),
        logging_redirect_tqdm(tqdm_class=ProgressBar),
    ):
        yield


def _stop_after(seconds: float, printer: EventPrinter, service: Service) -> None:
    printer.has_result.wait(WARM_UP_SECONDS)
    time.sleep(seconds)
    service.stop()


def _tables(folder: Path, source: str | None) -> Table:
    """The config's `models` and `cameras` tables."""
    camera: Table = {"source": source}
    try:
        detector = default_detector(Config()).name
        catalogue_files(ModelConfig(name=detector))  # fetches it
        models: Table = {detector: {}}
        if not source:
            camera = {"source": str(downloads.fetch(SAMPLE_CLIP)), "loop": True, "labels": ["person"]}
    except Unavailable:
        from edgesight.graph.networks import self_test

        subject = "your source" if source else "a generated scene"
        say(f"No download is reachable, so a self-test detector looks for red, green and blue in {subject}.")
        models = {"self-test": {"path": str(self_test.write_detector(folder / "self-test.tflite"))}}
        if not source:
            camera = {"source": str(_write_scene(folder / "scene")), "loop": True, "fps": 10}
    return {"models": models, "cameras": {"camera": camera | PLACES}}


def _write_scene(folder: Path) -> Path:
    from edgesight.graph.networks.self_test import CYCLE_FRAMES, scene_frames

    folder.mkdir()
    # The second cycle, since only that one joins up with itself.
    for index, pixels in enumerate(scene_frames(2 * CYCLE_FRAMES)):
        if index >= CYCLE_FRAMES:
            (folder / f"{index}.jpg").write_bytes(encode_jpeg(pixels))
    return folder


def _describe(message: MQTTMessage) -> str:
    """A payload in one short line."""
    if "/snapshot/" in message.topic:
        return f"JPEG, {len(message.payload) // 1000} kB"
    summarise = SUMMARIES.get(message.topic.rpartition("/")[2])
    if summarise and message.payload[:1] == b"{":
        return summarise(json.loads(message.payload))
    return message.payload.decode()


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


@contextmanager
def embedded_broker(port: int | None = None) -> Iterator[int]:
    """Runs amqtt on a loopback port, a free one unless it is given, and yields the port."""
    port = port or free_port()
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="broker", daemon=True)
    thread.start()
    try:
        broker = asyncio.run_coroutine_threadsafe(_start(port), loop).result()
        try:
            yield port
        finally:
            asyncio.run_coroutine_threadsafe(_stop(broker), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def free_port() -> int:
    """A loopback port that is unused just now."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


async def _start(port: int) -> Any:
    try:
        from amqtt.broker import Broker
    except ImportError:
        raise InputError('the embedded broker needs amqtt; install edgesight with its "demo" extra') from None
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)  # they warn whenever a client leaves
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    await broker.start()
    return broker


async def _stop(broker: Any) -> None:
    await asyncio.wait([asyncio.create_task(broker.shutdown())], timeout=1)
    leftovers = asyncio.all_tasks() - {asyncio.current_task()}
    for task in leftovers:
        task.cancel()
    await asyncio.gather(*leftovers, return_exceptions=True)
