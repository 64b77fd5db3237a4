"""`df5f378/` is what that release left when it was killed: never change it.

Its pictures show a drawn yard, and its taught model was built on a tiny network of random weights.
"""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from edgesight import load
from tests.device.shed import DOOR, MASK, SECRET, Shed
from tests.support.marker import shows_marker
from tests.teaching.doors import door

pytestmark = pytest.mark.slow


FROZEN = Path(__file__).with_name("df5f378")
KEYS = tomllib.loads((FROZEN / "edgesight.toml").read_text())["cameras"]["yard"]


def test_its_taught_model_answers():
    with load(next(FROZEN.glob("state/taught/*/*.tflite"))) as model:
        assert [model(door(each, 1)).classes[0].label for each in ("open", "closed")] == ["open", "closed"]


@pytest.fixture
def shed(tmp_path, colour_model, base_model):
    shutil.copytree(FROZEN / "state", tmp_path / "state")
    with Shed(
        tmp_path, colour_model, {key: KEYS[key] for key in KEYS.keys() - {"source"}}, pictures={}
    ) as shed:
        yield shed


def test_all_that_it_stored_opens_whole(shed):
    camera = shed.daemon.tables["cameras"]["yard"]
    assert (camera["privacy_masks"], camera["min_score"], "zones" in camera) == ([MASK], 0.55, False)
    assert camera["lines"]["gate"]["names"] == {"left_to_right": "in"}
    assert not (shed.state_dir / "edits.toml").exists()
    assert (shed.totals(), shed.shows_secret()) == ({"gate": (1, 0)}, False)
    assert shed.wait_event(type="state", previous="open")["label"] == "closed"  # it was waiting in the outbox

    stored = [
        json.loads(line) for line in (FROZEN / "state/recent-events.jsonl").read_text().splitlines()[1:]
    ]
    listed = shed.ask("api/events", params={"count": 500}).json()["events"]
    for event in stored:  # the history keeps times to the millisecond
        assert any(e["type"] == event["type"] and abs(e["time"] - event["time"]) < 0.002 for e in listed)
    for picture in (FROZEN / "state/pictures").glob("*/*.jpg"):
        served = shed.ask(f"pictures/{picture.parent.name}/{picture.name}")
        assert (served.ok, shows_marker(served.content)) == (True, False)

    assert [each["label"] for each in shed.state()["taught"][0]["examples"]] == ["closed", "open"] * 2
    shed.camera.show(SECRET, (DOOR, door("open", 1)))
    shed.subscriber.wait_latest(f"{shed.base}/yard/state/garage", "open", seconds=120)
    assert shed.problem() == ""
