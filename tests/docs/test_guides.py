"""Each guide's own config, with the real models on real pictures, does what the guide says."""

import csv
import io
import json
import re
import shlex
import subprocess
from collections import Counter

import av
import numpy as np
import pytest
import requests
from PIL import Image

from tests.support.guides import GUIDES, LOGIN, Guide, shown_config, write_web_password
from tests.support.samples import BIRDS, YOLOX, sample
from tests.support.scoring import PETS_CROSSINGS, VISITS
from tests.support.system import ROOT, edgesight, tool, wait_for

pytestmark = pytest.mark.slow


PETS = "pets09_s2l1.avi"
MACAW = "Ara macao (Scarlet Macaw)"


def text_of(name):
    return (GUIDES / f"{name}.md").read_text()


@pytest.mark.parametrize("name", sorted(path.stem for path in GUIDES.glob("*.md")))
def test_a_guide_shows_its_file_in_configs(name):
    assert shown_config(name) == (ROOT / f"configs/{name}.toml").read_text()


def assert_announces_its_entities(guide, name):
    """Home Assistant makes an entity's id from the names of its device and itself."""
    named = set(re.findall(r"`((?:binary_sensor|sensor|image|event|button)\.\w+)`", text_of(name)))
    announced = {
        f"{entity['platform']}.{got.json['device']['name']} {entity['name']}".replace(" ", "_")
        for got in guide.subscriber.received("homeassistant/device/+/config")
        for entity in got.json["components"].values()
    }
    assert named
    assert named <= announced


@pytest.fixture
def start_of_pets(tmp_path):
    """Its first 8 s. A van and a car are parked at the top right, and people walk below them."""
    sample(YOLOX)
    cut = ["-v", "error", "-i", sample(PETS), "-t", "8", "-c", "copy", tmp_path / "start.avi"]
    subprocess.run([tool("ffmpeg"), *cut], check=True)
    return tmp_path / "start.avi"


def test_the_driveway_tells_parked_vehicles_from_people_who_arrive(start_of_pets, tmp_path):
    with Guide("driveway", tmp_path, source=start_of_pets, realtime=False) as guide:
        assert guide.daemon.wait() == 0
        guide.subscriber.catch_up()

    def most(topic):
        return max(int(got.text) for got in guide.subscriber.received(f"{guide.topic}/zone/drive/{topic}"))

    assert [event["arrived"] for event in guide.events(type="start", label="vehicle")] == [False, False]
    assert (most("count/vehicle"), most("moving/vehicle")) == (2, 0)
    assert most("moving/person") >= 1
    assert guide.events(type="enter", zone="drive", label="person")
    assert guide.subscriber.received(f"{guide.topic}/zone/drive/snapshot")[0].payload.startswith(b"\xff\xd8")
    assert_announces_its_entities(guide, "driveway")


def test_the_shop_door_is_checked_with_replay(tmp_path):
    sample(YOLOX)
    (tmp_path / "door.mp4").symlink_to(sample(PETS))
    (tmp_path / "edgesight.toml").write_text(shown_config("shop-door"))
    write_web_password(tmp_path)
    command = re.search(r"sudo edgesight (replay .*)", text_of("shop-door"))[1]
    # Encoding the video would take longer than all else here. tests/cli/test_replay.py covers it.
    command = re.sub(r"/etc/edgesight/|--video \S+|> \S+", "", command)
    done = edgesight(*shlex.split(command), cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    with (tmp_path / "events.csv").open(encoding="utf-8-sig") as table:
        counted = Counter(row["name"] for row in csv.DictReader(table) if row["type"] == "cross")
    went_in, went_out = counted["in"], counted["out"]
    assert f"Crossings of line door: {went_in} in, {went_out} out, net {went_in - went_out}" in done.stderr
    assert (
        abs(went_in - PETS_CROSSINGS["left_to_right"]) + abs(went_out - PETS_CROSSINGS["right_to_left"]) <= 3
    )


def test_the_shop_door_publishes_totals_and_resets_them(start_of_pets, tmp_path):
    topic, reset = re.findall(r"-t (edgesight/\S+)", text_of("shop-door"))
    with Guide("shop-door", tmp_path, source=start_of_pets, realtime=False, loop=True) as guide:
        totals = guide.subscriber.wait(topic, lambda got: got.json["right_to_left"], seconds=120).json
        assert totals["net"] == totals["left_to_right"] - totals["right_to_left"]
        guide.subscriber.publish(reset, "now")
        zeroed = guide.subscriber.wait(topic, lambda got: got.json["since"] > totals["since"]).json
        assert zeroed["left_to_right"] + zeroed["right_to_left"] < len(guide.events(type="cross"))
        assert_announces_its_entities(guide, "shop-door")


def test_the_feeder_names_a_visit_once_and_saves_its_picture(tmp_path):
    sample(YOLOX), sample(BIRDS)
    empty = Image.new("RGB", (1280, 720), "#66804d")
    (visited := empty.copy()).paste(Image.open(sample("parrot.jpg")).resize((330, 600)), (480, 60))
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate([empty] * 10 + [visited] * 25 + [empty] * 40):
        frame.save(tmp_path / "frames" / f"{number}.jpg", quality=90)
    with Guide("bird-feeder", tmp_path, source=tmp_path / "frames", realtime=False) as guide:
        assert guide.daemon.wait() == 0
        guide.subscriber.catch_up()

    start, named, end = guide.events()
    assert (start["type"], start["label"], named["type"]) == ("start", "bird", "refine")
    assert named["classes"][0]["label"] == guide.subscriber.latest(f"{guide.topic}/refine/species") == MACAW
    assert (end["reason"], end["refined"]) == ("gone", {"species": MACAW})
    assert end["duration"] == pytest.approx(5, abs=1)
    assert Image.open(tmp_path / "state/pictures" / named["picture"]).size == empty.size
    assert (tmp_path / "state/pictures" / named["crop"]).exists()
    assert_announces_its_entities(guide, "bird-feeder")


def room_at(second):
    with av.open(sample("one_by_one.mp4")) as video:
        video.seek(second * av.time_base)
        return next(frame for frame in video.decode(video=0) if frame.time >= second).to_image()


def test_the_garage_door_is_taught_through_the_page(tmp_path):
    """No sample clip shows a door, so "open" is someone at the table in one_by_one.mp4."""
    sample(YOLOX), sample("mobilenet_v1_0.5_160_quant.tflite")
    view = tmp_path / "view.jpg"
    state = {"box": [0.45, 0, 0.75, 1], "classes": ["open", "closed"], "examples": "00c0ffee"}

    def show(second):
        """Returns the right answer."""
        room_at(second).save(partial := tmp_path / "partial.jpg", quality=90)
        partial.replace(view)
        return "open" if any(came < second < left for came, left in VISITS) else "closed"

    def ask(method, route, **options):
        answer = requests.request(method, url + route, auth=tuple(LOGIN.values()), timeout=60, **options)
        assert answer.ok, answer.text
        return answer.content

    def frame_on_the_page():
        """Its number, if it is what the camera now sees."""
        scene, _, jpeg = ask("GET", "api/live?camera=main&viewer=me").partition(b"\n")
        if jpeg and np.abs(np.subtract(Image.open(io.BytesIO(jpeg)), Image.open(view), dtype=int)).max() < 60:
            return {"seen": json.loads(scene)["serial"]}
        return None

    show(1)
    with Guide("garage-door", tmp_path, source=view, loop=True) as guide:
        url = guide.page_url()
        guide.subscriber.wait_latest(f"{guide.topic}/status", "online", seconds=120)
        change = {"camera": "main", "key": "states", "name": "door", "was": None, "value": state}
        ask("POST", "api/edits", json=[change])
        for second in (1, 10, 3, 14, 5, 17, 21, 28, 22, 40):
            example = {"camera": "main", "name": "door", "label": show(second)}
            ask("POST", "api/examples?viewer=me", params=wait_for(frame_on_the_page), json=example)
        wait_for(lambda: json.loads(ask("GET", "api/state"))["taught"][0]["stage"] == "ready", 120)

        for second in (60, 72, 80):  # two people who were in no example
            guide.subscriber.wait_latest(f"{guide.topic}/state/door", show(second), seconds=60)
        guide.wait_event(type="state", state="door", previous="closed", label="open")
        assert_announces_its_entities(guide, "garage-door")
