"""A real publisher, told by hand what its camera sees."""

import resource
from contextlib import ExitStack, closing, contextmanager

import pytest

from edgesight.config.loading import config_from_table
from edgesight.device.commands import Commands
from edgesight.device.state import DeviceState, Feed
from edgesight.mqtt import client, connection
from edgesight.mqtt.publisher import Publisher
from edgesight.plumbing.backoff import Backoff
from edgesight.values.results import Event, Place, Report, Result
from tests.support.broker import Subscriber
from tests.support.relay import MqttRelay

SHED = "edgesight/shed"
PORCH = f"{SHED}/porch"
EVENTS = f"{PORCH}/event"
CAMERA = {
    "source": "clip.mp4",
    "labels": ["person"],
    "zones": {"steps": {"polygon": [[0, 0], [1, 0], [1, 1]]}},
    "lines": {"gate": {"start": [0.5, 1], "end": [0.5, 0]}},
}
MANY_CAMERAS = {
    f"camera {number}": {
        "source": "clip.mp4",
        "labels": [f"label {label}" for label in range(20)],
        "zones": dict.fromkeys("abcde", CAMERA["zones"]["steps"]),
    }
    for number in range(8)
}
RESULT = Result(width=64, height=48, model="m", backend="xnnpack", inference_ms=1.0, detections=())


def make_config(port, folder, *, name="shed", cameras=None, alerts=None, **mqtt):
    table = {
        "device": {"name": name, "state_dir": str(folder)},
        "mqtt": {"host": "127.0.0.1", "port": port, "backlog_delay": 0} | mqtt,
        "cameras": cameras or {"porch": CAMERA},
        "alerts": alerts or {},
    }
    return config_from_table(table, folder)


def event(kind="start", track="a", *, label="person", **details):
    box = (0.1, 0.2, 0.3, 0.4)
    return Event(type=kind, time=1.0, position=2.0, track=track, label=label, score=0.9, box=box, **details)


def crossing(direction="left_to_right", **details):
    return event("cross", line="gate", direction=direction, **details)


class Device:
    """A device's state and its publisher, joined as the daemon joins them."""

    def __init__(self, port, folder, *, task="detection", **settings):
        self._is_closed = False
        self.state = DeviceState(config := make_config(port, folder, **settings))
        self.publisher = Publisher(Commands(self.state))
        for camera in config.cameras:
            self.set_task(camera, task)
        self.state.start()
        self.start()

    def __getattr__(self, name):
        return getattr(self.publisher if hasattr(self.publisher, name) else self.state, name)

    def configure(self, config):
        self.retire(self.reviewed(config))
        with self.lock:
            self.state.configure(config)
            self.adopt(self.state.config)

    def report(self, camera, report, *, wait=False):
        for sink in (self.publisher, self.state):
            sink.take(Feed(camera, is_lossless=wait), None, report)

    def camera_status(self, camera, is_online):
        self.state.set_online(camera, is_online)

    def mqtt_stats(self):
        return self.publisher.stats()

    def outbox_stats(self):
        return self.state.stats()

    def tell(self, *events, **rest):
        self.report("porch", Report(events=events, **rest))
        assert self.wait_saved(30)

    def count(self, people, zone=None):
        self.camera_status("porch", True)
        self.tell(counts={Place(zone, "person"): people})

    def settle(self):
        assert self.drain(30)
        return self

    def close(self):
        if not self._is_closed:
            self._is_closed = True
            self.publisher.close()
            self.state.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def retained(broker):
    """What a subscriber that comes now is given, by topic."""
    with Subscriber(broker.port) as newcomer:
        newcomer.catch_up()
        return {message.topic: message for message in newcomer.messages if message.retain}


@contextmanager
def full_disk():
    """The kernel refuses every write to a file."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def start_device(tmp_path):
    """Starts devices that share a state folder unless told otherwise, and stops them after the test."""
    with ExitStack() as running:

        def start(broker, *, folder=tmp_path, **settings):
            return running.enter_context(Device(broker.port, folder, **settings))

        yield start


@pytest.fixture
def relay(broker):
    with closing(MqttRelay(broker.port)) as running:
        yield running


@pytest.fixture
def short_waits(monkeypatch):
    """Reconnections and retries wait a tenth as long, or less."""
    monkeypatch.setattr(client, "Backoff", lambda *_: Backoff(0.001, 0.02))
    monkeypatch.setattr(connection, "Backoff", lambda *_: Backoff(0.005, 0.1))
    monkeypatch.setattr("edgesight.mqtt.retained.FIRST_POSTPONEMENT", 0.2)
