"""docs/home-assistant.md against a real Home Assistant. scripts/test-home-assistant runs this."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from edgesight.config.schema import MqttConfig
from edgesight.mqtt import events
from edgesight.values.results import FRESH_SECONDS, Classification, Place, Snapshot
from edgesight.values.stats import CameraStats, ModelStats, Stats
from tests.mqtt.device import CAMERA, crossing, event
from tests.support.daemon import Daemon
from tests.support.scene import still_life
from tests.support.system import ROOT, wait_for

PAGE = (ROOT / "docs/home-assistant.md").read_text()
EXAMPLES = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
CAMERAS = tomllib.loads(EXAMPLES["toml"])["cameras"]
ALERTS = tomllib.loads(EXAMPLES["toml"])["alerts"] | {"cat's": {}}
CAMERAS["porch"]["refine"] = {"who": {"model": "inat-birds"}}
CAMERAS["porch"]["states"] = {"garage": {"model": "inat-birds"}}
DISABLED = set(re.findall(r"`(\w+\.shed_\w+)`\\\*", PAGE))
ENTITIES = set(re.findall(r"`(\w+\.shed_\w+)`", PAGE)) - DISABLED
RELEASE = "df5f378"
RING = "A person is on the steps"


class HomeAssistant:
    def __init__(self, process):
        self._process = process

    def ask(self, *call):
        print(json.dumps(call or None), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    @property
    def states(self):
        return self.ask()["states"]

    def wait(self, entity, state):
        wait_for(lambda: self.states.get(entity) == state, 120)


def notifying():
    """Automations from the blueprint: with only an alert and a phone, and with the page's address too."""
    for inputs in (
        {"alert": "event.shed_porch_visitor_alert"},
        {"alert": "event.shed_porch_cat_s_alert", "page": "http://shed.example:8080/"},
    ):
        inputs["notify"] = "notify.phone"
        yield {"use_blueprint": {"path": "edgesight/notify_on_alert.yaml", "input": inputs}}


def alert(name="visitor", track="a", **keys):
    return event("alert", track, zone="steps", alert=name, message=f"{name} {track}", **keys)


@pytest.fixture
def hass(broker, tmp_path):
    folder = tmp_path / "hass"
    folder.mkdir()
    (folder / "doorbell.yaml").write_text(EXAMPLES["yaml"])
    shutil.copytree(ROOT / "blueprints", folder / "blueprints/automation/edgesight")
    settings = f"automation: !include doorbell.yaml\nautomation phone: {json.dumps(list(notifying()))}\n"
    (folder / "configuration.yaml").write_text(settings)
    python = Path(os.environ["HOME_ASSISTANT_VENV"], "bin/python")
    command = [python, "-P", Path(__file__).with_name("home_assistant_host.py"), folder, str(broker.port)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log, **pipes) as process:
        yield HomeAssistant(process)
    logged = (folder / "log").read_text()
    print(logged)
    complaints = re.findall(r"(?:WARNING|ERROR):.*(?:mqtt\.\w+|template|automation|sensor).*", logged)
    # The client tells of outages. The other comes whenever a device's topic is cleared.
    assert not [
        line for line in complaints if not re.search("mqtt.client|No device components to cleanup", line)
    ]


@pytest.fixture
def device(broker, start_device, hass):
    running = start_device(broker, cameras=CAMERAS, alerts=ALERTS)
    running.camera_status("porch", True)
    wait_for(lambda: hass.states.keys() >= ENTITIES, 120)
    hass.wait("sensor.shed_porch_person_count", "0")
    hass.wait("event.shed_porch_event", "unknown")
    return running


def step_up(device, hass, people):
    """Returns the notifications, once Home Assistant has taken in the burst."""
    burst = event(), event("enter", zone="steps"), crossing(), event("enter", label="cat", zone="steps")
    device.tell(*burst)
    return notifications_after(device, hass, people)


def notifications_after(device, hass, people):
    device.camera_status("porch", True)
    device.settle().count(people)
    hass.wait("sensor.shed_porch_person_count", str(people))
    return hass.ask()["notifications"]


def test_entities_follow_the_device_and_command_it(device, hass):
    counts = {Place(None, "person"): 2, Place("steps", "person"): 1}
    device.tell(crossing(), counts=counts, snapshots=(Snapshot("a", "person", b"picture"),))
    camera = CameraStats(online=True, enabled=True, fps=4.5, frames=9, drops=0, stage_ms={})
    model = ModelStats(backend="xnnpack", reason="", latency_ms=8.5)
    parts = {"mqtt": device.mqtt_stats(), "outbox": device.settle().outbox_stats()}
    parts |= {
        "cameras": {"porch": camera},
        "models": {next(iter(device.config.models.keys() - {"inat-birds"})): model},
    }
    device.publish_stats(Stats(device="shed", version="1", uptime=1, memory_mb=99.5, **parts))
    for entity, state in {
        "binary_sensor.shed_porch_online": "on",
        "binary_sensor.shed_porch_steps_person_occupancy": "on",
        "binary_sensor.shed_problem": "off",
        "sensor.shed_porch_person_count": "2",
        "sensor.shed_porch_gate_in": "1",
        "sensor.shed_memory": "99.5",
        "sensor.shed_cpu_temperature": "unknown",
        "sensor.shed_events_waiting": "0",
        "sensor.shed_yolox_nano_backend": "xnnpack",
        "sensor.shed_yolox_nano_latency": "8.5",
    }.items():
        hass.wait(entity, state)
    wait_for(lambda: hass.states["image.shed_porch_person_snapshot"] != "unknown")
    hass.ask("button", "press", {"entity_id": "button.shed_porch_gate_reset"})
    hass.wait("sensor.shed_porch_gate_in", "0")
    hass.ask("switch", "turn_off", {"entity_id": "switch.shed_porch_enabled"})
    hass.wait("switch.shed_porch_enabled", "off")
    hass.wait("binary_sensor.shed_porch_person_occupancy", "unavailable")
    assert hass.states["switch.shed_porch_enabled"] == "off"
    device.close()
    wait_for(lambda: {hass.states[entity] for entity in ENTITIES} == {"unavailable"})


def test_the_doorbell_rings_once_and_never_for_the_past(broker, start_device, device, hass, monkeypatch):
    assert step_up(device, hass, 1) == [RING]
    device.tell(event("enter", zone="steps"))
    assert notifications_after(device, hass, 2) == [RING] * 2
    device.close()
    hass.wait("event.shed_porch_event", "unavailable")

    device = start_device(broker, cameras=CAMERAS, alerts=ALERTS, backlog_delay=MqttConfig().backlog_delay)
    assert notifications_after(device, hass, 3) == [RING] * 2
    with monkeypatch.context() as patch:
        patch.setattr(events, "age", lambda *_: FRESH_SECONDS)
        device.tell(event("enter", zone="steps"))
        assert notifications_after(device, hass, 4) == [RING] * 2
    assert step_up(device, hass, 5) == [RING] * 3


def test_someone_who_comes_while_the_broker_restarts_is_told_of(broker, start_device, device, hass):
    device.close()
    device = start_device(broker, cameras=CAMERAS, alerts=ALERTS, backlog_delay=MqttConfig().backlog_delay)
    notifications_after(device, hass, 1)
    broker.stop()
    wait_for(lambda: device.mqtt_stats().problem)
    device.tell(event("enter", zone="steps"), alert())
    time.sleep(9)
    broker.start()
    assert notifications_after(device, hass, 2) == [RING]
    assert [call["message"] for call in hass.ask()["phone"]] == ["visitor a"]


def test_every_event_of_a_burst_rings(device, hass):
    device.tell(*(event("enter", str(track), zone="steps") for track in range(8)))
    device.tell(*(alert(track=str(track)) for track in range(8)))
    assert notifications_after(device, hass, 1) == [RING] * 8
    assert len(hass.ask()["phone"]) == 8


def test_stays_directions_and_answers_have_their_entities(device, hass):
    counts, moving = {Place(None, "person"): 2, Place("steps", "person"): 1}, {Place(None, "person"): 1}
    pictures = Snapshot("a", "person", b"in", zone="steps"), Snapshot("a", "person", b"over", line="gate")
    answer = event("refine", refine="who", classes=(Classification("postman", 0, 0.9),))
    opened = event("state", None, label="open", state="garage", previous="closed")
    device.tell(crossing("right_to_left"), answer, opened, counts=counts, moving=moving, snapshots=pictures)
    for entity, state in {
        "binary_sensor.shed_porch_person_motion": "on",
        "binary_sensor.shed_porch_steps_person_motion": "off",
        "sensor.shed_porch_gate_out": "1",
        "sensor.shed_porch_gate_net": "-1",
        "sensor.shed_porch_who_answer": "postman",
        "sensor.shed_porch_garage_state": "open",
    }.items():
        hass.wait(entity, state)
    for image in ("image.shed_porch_steps_zone_snapshot", "image.shed_porch_gate_line_snapshot"):
        assert hass.states[image] != "unknown"


def test_the_blueprint_sends_each_alert_with_its_picture(device, hass):
    device.tell(
        alert(),
        alert("cat's", picture="day/1.jpg"),
        snapshots=(Snapshot("a", "person", b"in", "steps", alert="visitor"),),
    )
    step_up(device, hass, 1)
    cat, visitor = sorted(hass.ask()["phone"], key=lambda call: call["message"])
    assert (cat["message"], visitor["message"], visitor["title"]) == ("cat's a", "visitor a", "porch")
    assert cat["data"]["image"] == "http://shed.example:8080/pictures/day/1.jpg"
    assert visitor["data"]["image"] == "/api/image_proxy/image.shed_porch_visitor_alert"
    assert hass.states["image.shed_porch_visitor_alert"] != "unknown"
    assert (visitor["data"]["ttl"], visitor["data"]["priority"]) == (0, "high")


def test_the_mode_todays_visits_and_each_cameras_device(device, hass):
    hass.wait("select.shed_mode", "home")
    hass.ask("select", "select_option", {"entity_id": "select.shed_mode", "option": "away"})
    hass.wait("select.shed_mode", "away")
    device.tell(replace(event(arrived=True), time=time.time()))
    hass.wait("sensor.shed_porch_person_visits_today", "1")
    devices = hass.ask()["devices"]
    assert (devices["select.shed_mode"], devices["switch.shed_porch_enabled"]) == ("shed", "shed porch")
    assert hass.ask()["registry"].keys() - hass.states.keys() == DISABLED


def test_entities_that_the_config_lost_are_removed(broker, start_device, device, hass):
    device.close()
    device = start_device(broker, cameras={"Vor der Tür": {"source": "clip.mp4"}}, task="classification")
    hass.wait("switch.shed_vor_der_tur_enabled", "on")
    wait_for(lambda: not [entity for entity in hass.states if "porch" in entity])
    assert "sensor.shed_vor_der_tur_class" in hass.states
    device.close()
    start_device(broker, cameras=CAMERAS, alerts=ALERTS)
    wait_for(lambda: hass.states.keys() >= ENTITIES and not [name for name in hass.states if "tur_" in name])


@pytest.mark.parametrize("count", [1, 3], ids=["one message", "split into parts"])
def test_an_upgrade_keeps_every_entity(broker, subscriber, hass, colour_model, tmp_path, count):
    def wait_all_available():
        wait_for(lambda: (states := hass.states) and "unavailable" not in states.values(), 180)

    archive = subprocess.check_output(["git", "archive", RELEASE, "daemon"], cwd=ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=tmp_path, check=True)
    camera = {"source": still_life(tmp_path / "red.jpg"), "loop": True, "labels": ["red", "green", "blue"]}
    zone = CAMERA["zones"]["steps"]
    camera["zones"] = {f"zone {number}": zone for number in range(2 if count == 1 else 25)}
    tables = {"models": {"m": colour_model}, "cameras": {f"c{number}": camera for number in range(count)}}
    program = [sys.executable, "-c", "from edgesight.cli import main; main()"]
    env = {"PYTHONPATH": str(tmp_path / "daemon")}
    with Daemon(tmp_path / "run", broker.port, program=program, env=env, **tables) as released:
        hass.wait("sensor.shed_c0_red_count", "1")
        wait_all_available()
        assert not subscriber.received("+/+/mode")
        before = hass.ask()["registry"]
        assert released.stop() == 0
    hass.wait("sensor.shed_c0_red_count", "unavailable")
    with Daemon(tmp_path / "run", broker.port, **tables):
        hass.wait("select.shed_mode", "home")
        hass.wait(f"sensor.shed_c{count - 1}_red_count", "1")
        wait_for(lambda: hass.states.keys() >= before.keys(), 120)
        wait_all_available()
        assert hass.ask()["registry"].items() >= before.items()
        assert not [name for name in hass.states if name.endswith("_2") and ".shed_" in name]
        assert hass.ask()["devices"]["sensor.shed_c0_red_moving_count"] == "shed c0"
        hass.wait("binary_sensor.shed_problem", "off")
    print(f"{len(before)} entities")
