"""A yard with a marker under a privacy mask, a line, and each way of changing its config."""

import json
import secrets
from contextlib import contextmanager

import numpy as np

from edgesight.config.text import rewritten
from tests.support.marker import MARKER, shows_marker
from tests.support.system import wait_for
from tests.web.yard import HEIGHT, WIDTH, Yard

SECRET_BOX = (0.8, 0.7, 0.95, 0.9)
SECRET = SECRET_BOX, np.full((round(0.2 * HEIGHT), round(0.15 * WIDTH), 3), MARKER, np.uint8)
MASK = [[0.75, 0.65], [1, 0.65], [1, 1], [0.75, 1]]
GATE = {"start": [0.55, 0.95], "end": [0.55, 0.05]}
DOOR = (0.5, 0.1, 0.75, 0.1 + 1 / 3)


class Shed(Yard):
    """`name` and `device` are what the camera and the device are called by now."""

    def __init__(self, folder, model, camera_keys=None, **tables):
        self.name, self.device = "yard", "shed"
        keys = {"privacy_masks": [MASK], "lines": {"gate": GATE}, "fps": 10} | (camera_keys or {})
        super().__init__(folder, model, keys, **{"mqtt": {"edit": True}} | tables)
        self.camera.show(SECRET)

    @property
    def base(self):
        return f"edgesight/{self.device}"

    def wait_online(self):
        self.wait_state(lambda state: state["stats"]["cameras"].get(self.name, {}).get("online"))

    def problem(self):
        return self.state()["stats"]["health"].get("problem", "")

    def cross(self):
        """Something green crosses the gate from left to right."""
        for step in range(12):
            seen = self._frames()
            self.camera.show(SECRET, ((0.3 + step / 30, 0.1, 0.45 + step / 30, 0.4), "green"))
            wait_for(lambda seen=seen: self._frames() > seen + 1)
        self.camera.show(SECRET)

    def _frames(self):
        return self.state()["stats"]["cameras"][self.name]["frames"]

    def totals(self):
        return {line: tuple(each.values()) for line, each in self.state()["totals"][self.name].items()}

    def shows_secret(self):
        """None if the page has no picture."""
        jpeg = self.ask("api/preview", params={"camera": self.name}).content
        return shows_marker(jpeg) if jpeg else None

    def teach(self, state, label):
        """The next picture becomes an example."""
        query = {"camera": self.name, "viewer": "teacher"}
        for _ in range(3):
            query["seen"] = json.loads(self.ask("api/live", params=query).content.partition(b"\n")[0])[
                "serial"
            ]
        lesson = {"camera": self.name, "name": state, "label": label}
        self.ask("api/examples", "POST", params=query, json=lesson).raise_for_status()

    def save(self, key, name, value, was=None, **more):
        change = {"camera": self.name, "key": key, "name": name, "was": was, "value": value} | more
        return self.ask("api/edits", "POST", json=[change])

    def undo(self, back=0):
        version = self.ask("api/edits").json()[back]["version"]
        return self.ask("api/commands", "POST", json={"undo": version})

    def send(self, patch, **options):
        request = {"id": secrets.token_hex(4), "config": patch}
        self.subscriber.publish(f"{self.base}/config/set", json.dumps(request), **options)
        return request["id"]

    def patch(self, patch):
        """The response."""
        sent = self.send(patch)
        return self.subscriber.wait("+/+/config/response", lambda got: got.json["id"] == sent).json

    @contextmanager
    def editing(self, *, reload=True):
        """Gives the file's tables to change."""
        tables = self.daemon.tables
        yield tables
        self.daemon.config_path.write_text(rewritten(self.daemon.config_path.read_text(), tables))
        if reload:
            self.reload()

    def reload(self):
        """The main thread refuses these, the second at the latest once it has seen to the reload."""
        self.daemon.reload()
        for _ in range(2):
            assert self.ask("api/commands", "POST", json={"undo": -1}).status_code == 400
