"""Random edits, renames, refused reloads and kills, by the file, the page and MQTT, on the real daemon."""

import os
import random
import time
from itertools import count

import pytest

from edgesight.config.patches import merged
from tests.device.shed import DOOR, Shed
from tests.support.marker import shows_marker
from tests.support.scene import still_life
from tests.support.system import wait_for

SEEDS = range(int(os.environ.get("EDGESIGHT_SEEDS", "2")))


class Owner:
    """Each step makes one change. `check` then compares the device with what is left here."""

    def __init__(self, shed, seed):
        self.shed, self.dice, self.numbers = shed, random.Random(seed), count()
        self.line, self.state, self.answer, self.idle, self.totals = "gate", "garage", "open", "idle", (1, 0)

    @property
    def steps(self):
        return [getattr(self, name) for name in dir(Owner) if name.startswith("step_")]

    @property
    def keys(self):
        return self.shed.daemon.tables["cameras"][self.shed.name]

    def fresh(self):
        return f"{self.dice.choice(['n', 'a b.', 'é'])}{next(self.numbers)}"

    def change(self, patch, way=None):
        if (way or self.dice.choice(["file", "mqtt"])) == "mqtt":
            response = self.shed.patch(patch)
            assert response["ok"], response
        else:
            with self.shed.editing() as tables:
                tables |= merged(tables, patch)

    def change_shape(self, kind, old, new, **keys):
        table, way = self.keys[kind][old], self.dice.choice(["file", "mqtt", "page"])
        if way == "page":
            camera = next(each for each in self.shed.state()["cameras"] if each["name"] == self.shed.name)
            self.shed.save(kind, old, table | keys, dict(camera[kind])[old], new_name=new).raise_for_status()
        else:
            self.change({"cameras": {self.shed.name: {kind: {old: None} | {new: table | keys}}}}, way)
        return new

    def step_rename_line(self):
        self.line = self.change_shape("lines", self.line, self.fresh())

    def step_flip_line(self):
        line, self.totals = self.keys["lines"][self.line], self.totals[::-1]
        self.change_shape("lines", self.line, self.line, start=line["end"], end=line["start"])

    def step_rename_state_and_answer(self):
        self.answer = self.fresh()
        self.state = self.change_shape("states", self.state, self.fresh(), classes=[self.answer, "closed"])

    def step_rename_cameras(self):
        cameras, names = self.shed.daemon.tables["cameras"], [self.fresh(), self.fresh()]
        old = self.shed.name, self.idle
        self.change(
            {"cameras": dict.fromkeys(old) | {n: cameras[o] for n, o in zip(names, old, strict=True)}}
        )
        self.shed.name, self.idle = names

    def step_rename_device(self):
        self.change({"device": {"name": (name := f"barn{next(self.numbers)}")}})
        self.shed.device = name

    def step_turn(self):
        turn = {"rotate": self.dice.choice([0, 90, 180, 270]), "flip": self.dice.choice(["none", "vertical"])}
        self.change({"cameras": {self.shed.name: turn}}, "mqtt")

    def step_take_out_and_put_back(self):
        text, name = self.shed.daemon.config_path.read_text(), self.shed.name
        keys = [{name: {key: None}} for key in ("lines", "states", "privacy_masks")]
        self.change({"cameras": self.dice.choice([*keys, {name: None}, {self.idle: None}])})
        assert not self.shed.shows_secret()
        self._put_back(text)

    def step_refused_reload(self):
        text, turn = self.shed.daemon.config_path.read_text(), (self.keys.get("rotate", 0) + 90) % 360
        keys = self.dice.choice([{"rotate": turn}, {"lines": None, "fsp": 3}])
        self.change({"cameras": {self.shed.name: keys}}, "file")
        assert "refused" in self.shed.problem()
        self.check()
        self._put_back(text)

    def step_remove_and_undo(self):
        self.change({"cameras": {self.shed.name: {"lines": None, "states": None}}}, "mqtt")
        self.shed.undo().raise_for_status()

    def step_kill_during_a_rename(self):
        self.shed.send(
            {
                "cameras": {
                    self.shed.name: {"lines": {self.line: None, self.fresh(): self.keys["lines"][self.line]}}
                }
            }
        )
        time.sleep(self.dice.uniform(0.05, 0.35))
        self.shed.daemon.kill()
        self.shed.daemon.start()
        self.shed.wait_online()
        self.change({}, "mqtt")  # it follows the request, if the broker delivers that again
        (self.line,) = self.keys["lines"]

    def _put_back(self, text):
        self.shed.daemon.config_path.write_text(text)
        self.shed.reload()

    def check(self):
        shed = self.shed
        shed.wait_online()
        shed.subscriber.wait_latest(f"{shed.base}/status", "online")
        state = shed.state()
        assert shed.totals() == {self.line: self.totals}
        assert {k: each["enabled"] for k, each in state["stats"]["cameras"].items()} == {
            shed.name: True,
            self.idle: False,
        }
        (taught,) = state["taught"]
        assert (taught["name"], [each["label"] for each in taught["examples"]]) == (self.state, [self.answer])
        wait_for(lambda: shed.shows_secret() is not None)
        assert not shed.shows_secret()


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_no_total_falls_no_switch_changes_no_example_is_lost_and_no_mask_lifts(tmp_path, colour_model, seed):
    garage = {"box": list(DOOR), "classes": ["open", "closed"], "examples": "00c0ffee"}
    with Shed(tmp_path, colour_model, {"states": {"garage": garage}}, pictures={}) as shed:
        owner = Owner(shed, seed)
        owner.change(
            {"cameras": {"idle": {"source": str(still_life(tmp_path / "a.jpg")), "loop": True}}}, "file"
        )
        shed.ask("api/commands", "POST", json={"camera": "idle", "enabled": False}).raise_for_status()
        shed.cross()
        shed.teach("garage", "open")
        for step in owner.dice.sample(2 * owner.steps, 2 * len(owner.steps)):
            print(step.__name__)
            step()
            owner.check()
        sent = [got.payload for got in shed.subscriber.messages if "snapshot" in got.topic and got.payload]
        saved = [path.read_bytes() for path in shed.state_dir.rglob("*.jpg")]
        assert sent
        assert not any(map(shows_marker, sent + saved))
        assert "Traceback" not in shed.daemon.log
