"""The real daemon and broker, with a network camera whose picture the test draws."""

import threading
from contextlib import ExitStack, suppress

import numpy as np
import requests

from edgesight.drawing import encode_jpeg
from edgesight.graph.networks import self_test
from tests.cameras.http_camera import MJPEG, part, serving
from tests.support.broker import Broker, Subscriber
from tests.support.daemon import BASE, Daemon
from tests.support.system import free_port, wait_for

WIDTH, HEIGHT = 480, 270
PASSWORD = "open sesame"
PARKED = (0.1, 0.55, 0.25, 0.85)  # where the red square stands


class Camera:
    """Ten frames a second of a grey yard, with patches of pixels or colours over it."""

    def __init__(self):
        self.is_sending = threading.Event()
        self.is_sending.set()
        self.show()

    def show(self, *patches):
        """Each is a box, and a colour's name or pixels of the box's size."""
        pixels = np.full((HEIGHT, WIDTH, 3), 110, np.uint8)
        for (x0, y0, x1, y1), fill in ((PARKED, "red"), *patches):
            colour = self_test.COLOURS[self_test.LABELS.index(fill)] if isinstance(fill, str) else fill
            pixels[round(y0 * HEIGHT) : round(y1 * HEIGHT), round(x0 * WIDTH) : round(x1 * WIDTH)] = colour
        self.jpeg = encode_jpeg(pixels)

    def __call__(self, request):
        request.reply(MJPEG)
        while not request.server.closing.wait(0.1):
            if self.is_sending.is_set():
                request.wfile.write(part(self.jpeg))


class Yard(ExitStack):
    """`camera_keys` go in the table of its one camera, `yard`, and `tables` beside that."""

    def __init__(self, folder, model, camera_keys=None, *, prefix=(), **tables):
        super().__init__()
        self.camera, self.port = Camera(), free_port()
        self.url, self.state_dir = f"http://127.0.0.1:{self.port}/", folder / "state"
        source = self.enter_context(serving(self.camera))
        self.broker = broker = self.enter_context(Broker())
        self.subscriber = self.enter_context(Subscriber(broker.port))
        self.tables = tables | {
            "models": {"colours": model, **tables.get("models", {})},
            "cameras": {"yard": {"source": source, "timeout": 60, **(camera_keys or {})}},
            "web": {"listen": f"127.0.0.1:{self.port}", "password": PASSWORD, "edit": True}
            | tables.get("web", {}),
        }
        self.daemon = self.enter_context(Daemon(folder, broker.port, prefix=prefix, **self.tables))
        self.wait_online()

    def wait_online(self):
        self.wait_state(lambda state: state["stats"]["cameras"].get("yard", {}).get("online"))

    def wait_state(self, condition):
        def is_so():
            with suppress(requests.RequestException):  # a start or a reload closes the port for a while
                return condition(self.state())

        wait_for(is_so, 120)

    def restart(self):
        assert self.daemon.stop() == 0
        self.subscriber.catch_up()
        self.subscriber.messages.clear()
        self.daemon.start()
        self.wait_online()

    def ask(self, path, method="GET", **options):
        return requests.request(method, self.url + path, timeout=60, **{"auth": ("", PASSWORD), **options})

    def state(self):
        return self.ask("api/state").json()

    def save(self, key, name, value, was=None, **options):
        change = {"camera": "yard", "key": key, "name": name, "was": was, "value": value}
        return self.ask("api/edits", "POST", json=[change], **options)

    def events(self, **fields):
        sent = [message.json for message in self.subscriber.received(f"{BASE}/yard/event")]
        return [event for event in sent if fields.items() <= event.items()]

    def wait_event(self, **fields):
        return wait_for(lambda: self.events(**fields), 90)[-1]
