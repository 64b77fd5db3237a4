"""The real web server in this process, fed by the test in place of a daemon."""

import json
import tempfile
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import requests

from edgesight.cameras.frame import Frame, RgbPicture
from edgesight.config.schema import CameraConfig, Config, DeviceConfig, WebConfig
from edgesight.device.state import Feed
from edgesight.values.results import Detection, Event, Report, Result, Segment
from edgesight.values.stats import CameraStats, ModelStats, MqttStats, OutboxStats, Stats
from edgesight.web.server import WebServer
from tests.support.system import free_port

BOX = (0.25, 0.25, 0.5, 0.75)
CAT = Detection("cat", 0, 0.9, BOX, "t1")
CAMERA = CameraStats(online=True, enabled=True, fps=5, frames=70, drops=3, stage_ms={"motion": 2.0})


def result(**findings):
    return Result(width=320, height=240, model="coco", backend="xnnpack", inference_ms=8, **findings)


def event(kind="start", **keys):
    usual = Event(type=kind, time=1.8e9, position=1, track="t1", label="cat", score=0.9, box=BOX)
    return replace(usual, **keys)


def unpack(response):
    """A view's scene and its JPEG."""
    scene, _, jpeg = response.content.partition(b"\n")
    return json.loads(scene), jpeg


class Site:
    def __init__(self, **web):
        self.port = free_port()
        self.url = f"http{'s' if web.get('tls') else ''}://127.0.0.1:{self.port}/"
        self._folder = tempfile.TemporaryDirectory()
        self.config = Config(
            device=DeviceConfig(state_dir=Path(self._folder.name)),
            cameras={"porch": CameraConfig(source="porch.jpg", model="coco")},
            web=WebConfig(listen=f"127.0.0.1:{self.port}", **web),
        )
        self.camera_stats = CAMERA
        self.model_stats = ModelStats(backend="xnnpack", reason="the fastest", latency_ms=8, inferences=12)
        self.stalled = False
        self.enabled = True
        self.promptable = None
        self.troubled_since = {}
        self.start()

    def start(self):
        self.server = WebServer(self.config.web, self)
        self.server.listen()

    pictures = trainer = commands = None
    history, mode = SimpleNamespace(path=Path("/absent")), "home"

    @property
    def state(self):
        return self

    def names_of(self, camera):
        return (camera,)

    def labels_of(self, camera):
        return ["cat", "dog", "person"]

    def stats(self):
        return Stats(
            device="shed",
            version="1.2.3",
            uptime=60,
            memory_mb=90,
            temperatures={"cpu": 51.5},
            cameras=dict.fromkeys(self.config.cameras if self.camera_stats else (), self.camera_stats),
            models={"coco": self.model_stats},
            mqtt=MqttStats(connected=True),
            outbox=OutboxStats(depth=4, dropped=0),
        )

    def is_stalled(self):
        return self.stalled

    def is_enabled(self, camera):
        return self.enabled

    def line_totals(self, camera):
        return {"gate": {"left_to_right": 3, "right_to_left": 4}}

    def outliner(self):
        return self.promptable

    def show(self, camera="porch", picture=None, **report):
        picture = picture or RgbPicture(np.full((240, 320, 3), 110, np.uint8))
        self.server.take(Feed(camera), Frame(picture, 0, 0.0, 0.0), Report(**report))

    def ask(self, path, method="GET", **options):
        if method == "POST" and "data" not in options:
            options.setdefault("json", {"inside": [[0.5, 0.5]], "outside": []})
        return requests.request(method, self.url + path, timeout=30, **options)

    def watch(self, viewer="ann", **query):
        return self.ask("api/live", params={"camera": "porch", "viewer": viewer, **query})

    def outline(self, seen, inside=((0.5, 0.5),), viewer="ann"):
        prompt = {"inside": inside, "outside": []}
        return self.ask("api/outline", "POST", params={"viewer": viewer, "seen": seen}, json=prompt)


class SquareOutliner:
    """Answers as the promptable model does, with a square from the first point to the lower right corner."""

    name = "sam"

    def __init__(self):
        self.prompts = []
        self.may_answer = threading.Event()
        self.may_answer.set()

    def outline(self, picture, *, points, outside):
        self.prompts.append((picture, points, outside))
        self.may_answer.wait(120)
        x, y = points[0]
        corners = ((x, y), (1, y), (1, 1), (x, 1))
        return result(segments=(Segment("object", 0, (1 - x) * (1 - y), (x, y, 1, 1), (corners,)),))
