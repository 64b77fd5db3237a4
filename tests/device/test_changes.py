"""The real daemon under each kind of change: nothing is lost, and no mask is uncovered."""

import re
import shutil
import sys
import tomllib

import numpy as np
import pytest

from edgesight import limits
from edgesight.config.patches import merged
from edgesight.config.text import rewritten
from tests.device.shed import DOOR, GATE, MASK, SECRET, Shed
from tests.mqtt.device import retained
from tests.soak.parts import SmallDisk
from tests.support.broker import Broker, Subscriber
from tests.support.networks import fixed_answers
from tests.support.scene import still_life
from tests.support.system import edgesight, wait_for
from tests.teaching.doors import door

pytestmark = pytest.mark.slow


TRIANGLE = [[0.1, 0.1], [0.4, 0.1], [0.4, 0.4]]
GARAGE = {"box": list(DOOR), "classes": ["open", "closed"], "examples": "00c0ffee"}
LOGS_READS = """
import sys
def note(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".tflite"):
        print("model read", file=sys.stderr)
sys.addaudithook(note)
from edgesight.cli import main
main()
"""


@pytest.fixture
def shed(tmp_path, colour_model):
    with Shed(tmp_path, colour_model, pictures={}) as running:
        yield running


@pytest.fixture
def crossed(shed):
    shed.cross()
    wait_for(lambda: shed.totals() == {"gate": (1, 0)})
    return shed


def rename(table, old, new):
    table[new] = table.pop(old)


def test_what_is_commented_out_comes_back_as_it_was(crossed):
    shed = crossed
    with shed.editing() as tables:
        lines = tables["cameras"]["yard"].pop("lines")
        tables["cameras"]["other"] = {"source": "absent.jpg"}
    assert shed.ask("api/commands", "POST", json={"camera": "yard", "enabled": False}).ok
    with shed.editing() as tables:
        yard = tables["cameras"].pop("yard")
    shed.daemon.kill()
    with shed.editing(reload=False) as tables:
        tables["cameras"]["yard"] = yard | {"lines": lines}
    shed.daemon.start()
    shed.wait_state(lambda state: state["stats"]["cameras"].get("yard", {}).get("enabled") is False)
    assert shed.totals() == {"gate": (1, 0)}


def test_a_late_refusal_goes_back_to_the_config_that_ran_with_all_its_state(crossed, tmp_path):
    shed, always_sees = crossed, np.tile(np.float32([0.1, 0.1, 0.5, 0.5, 0.9, 0]), (1, 300, 1))
    failing = {"path": str(fixed_answers(tmp_path / "m.tflite", [always_sees]))}  # only in its trial
    with shed.editing() as tables:  # a model with no backend, and a mask
        tables["models"]["idle"] = tables["models"]["colours"] | {"backends": ["edgetpu"], "serve": True}
        tables["cameras"]["yard"] |= {"model": "colours", "privacy_masks": [MASK, TRIANGLE]}
    with shed.editing() as tables:
        tables["models"]["colours"] = failing
        del tables["cameras"]["yard"]["lines"]
    shed.daemon.wait_log("the old one is put back")
    shed.wait_state(lambda state: state["totals"]["yard"])
    assert (shed.totals(), shed.state()["cameras"][0]["privacy_masks"]) == (
        {"gate": (1, 0)},
        [MASK, TRIANGLE],
    )


def test_all_follows_a_new_name_of_the_camera_the_line_and_the_device(crossed):
    shed, before = crossed, crossed.wait_event(type="cross")
    with shed.editing() as tables:
        rename(tables["cameras"]["yard"]["lines"], "gate", "door")
        rename(tables["cameras"], "yard", "back")
        shed.name, shed.device = "back", "barn"
        tables["device"]["name"] = "barn"
    shed.wait_online()
    assert (shed.totals(), shed.shows_secret()) == ({"door": (1, 0)}, False)
    assert shed.ask(f"pictures/{before['picture']}").ok
    assert {each["camera"] for each in shed.ask("api/events").json()["events"]} == {"back"}
    assert shed.subscriber.wait("edgesight/barn/back/event").json["seq"] > before["seq"]
    wait_for(lambda: not [topic for topic in retained(shed.broker) if "shed" in topic])
    assert [path.name for path in shed.state_dir.glob("*.sqlite3")] == ["barn.sqlite3"]


def test_a_renamed_watched_folder_is_not_reported_again(run_daemon, subscriber, colour_model, tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    still_life(folder / "1.jpg")
    camera = {"source": folder, "watch": True}
    daemon = run_daemon(models={"m": colour_model}, cameras={"old": camera})
    subscriber.wait("+/+/old/event")
    daemon.reload(models={"m": colour_model}, cameras={"new": camera})
    daemon.wait_log("is reloaded")
    still_life(folder / "2.jpg", "blue")
    assert subscriber.wait("+/+/new/event").json["source"] == "2.jpg"


def test_totals_follow_a_line_that_is_renamed_moved_and_flipped_at_once(crossed):
    shed, flipped = crossed, {"start": [0.6, 0.05], "end": [0.55, 0.95]}
    assert (
        shed.save("lines", "gate", flipped | {"labels": ["pink"]}, GATE, new_name="door").status_code == 400
    )
    assert shed.totals() == {"gate": (1, 0)}
    assert shed.save("lines", "gate", flipped, GATE, new_name="door").ok
    assert shed.totals() == {"door": (0, 1)}
    assert shed.save("lines", "door", None, flipped).ok
    assert (shed.undo().ok, shed.totals()) == (True, {"door": (0, 1)})


def test_a_camera_that_loses_its_masks_key_shows_nothing_until_it_says_so(shed):
    picture = shed.wait_event(type="start")["picture"]
    with shed.editing() as tables:
        rename(tables["cameras"], "yard", "back")
        del tables["cameras"]["back"]["privacy_masks"]
        shed.name = "back"
    for _ in ("now", "after a restart"):
        shed.wait_state(lambda state: "privacy_masks = []" in state["stats"]["health"].get("problem", ""))
        assert (shed.shows_secret(), shed.state()["stats"]["cameras"]["back"]["frames"]) == (None, 0)
        assert len(shed.ask(f"pictures/{picture}").content) < 3000  # all black
        shed.daemon.kill()
        shed.daemon.start()
    shed.wait_state(bool)
    assert shed.patch({"cameras": {"back": {"privacy_masks": []}}})["ok"]
    wait_for(shed.shows_secret)


def test_a_turn_in_the_file_is_refused_with_the_shapes_to_paste(crossed):
    shed = crossed
    with shed.editing() as tables:
        tables["cameras"]["yard"] |= {"rotate": 90, "flip": "horizontal"}
    assert shed.shows_secret() is False
    to_paste = re.search(r"write: (.*)\. If", shed.problem())[1]
    shed.daemon.kill()
    shed.daemon.start()  # with no old config to go on with, it shows nothing
    shed.wait_state(lambda state: to_paste in state["stats"]["health"].get("problem", ""))
    assert shed.shows_secret() is None
    with shed.editing() as tables:
        tables |= merged(tables, {"cameras": {"yard": tomllib.loads(to_paste.replace("; ", "\n"))}})
    shed.wait_online()
    assert shed.shows_secret() is False
    shed.cross()
    wait_for(lambda: shed.totals() == {"gate": (2, 0)})


def test_a_taught_state_keeps_its_answer_through_a_turn_and_renames(shed, base_model):
    assert shed.save("states", "garage", GARAGE).ok
    for seed, label in enumerate(["closed", "open"]):
        shed.camera.show(SECRET, (DOOR, door(label, seed)))
        shed.teach("garage", label)
    shed.wait_event(type="state", label="open")
    states = {"garage": None, "barn": GARAGE | {"classes": ["up", "down"]}}
    for keys in ({"states": states}, {"rotate": 90, "flip": "vertical"}):
        assert shed.patch({"cameras": {"yard": keys}})["ok"]
    shed.wait_state(lambda state: state["taught"][0]["stage"] == "ready")
    assert [each["label"] for each in shed.state()["taught"][0]["examples"]] == ["down", "up"]
    shed.camera.show(SECRET, (DOOR, door("closed", 0)))
    shed.wait_event(type="state", label="down")
    assert [(e["previous"], e["label"]) for e in shed.events(type="state")] == [
        ("unknown", "open"),
        ("up", "down"),
    ]

    (shed.state_dir / "taught/00c0ffee/examples.json").unlink()
    shed.restart()
    wait_for(lambda: "examples.json is missing" in shed.problem())
    shed.camera.show(SECRET, (DOOR, door("open", 1)))
    shed.wait_event(type="state", label="up")


def test_masks_and_switches_hold_when_the_state_folder_changes_or_is_lost(crossed):
    shed = crossed
    with shed.editing() as tables:
        tables["device"]["state_dir"] = "elsewhere"
    shed.wait_online()
    assert (shed.totals(), shed.shows_secret()) == ({"gate": (1, 0)}, False)
    shed.daemon.kill()
    shutil.rmtree(shed.state_dir.with_name("elsewhere"))
    shed.daemon.start()
    shed.wait_online()
    assert shed.shows_secret() is False


def test_the_page_and_the_file_are_one_place_and_neither_overwrites_the_other(shed):
    path, zone = shed.daemon.config_path, {"polygon": TRIANGLE}
    path.write_text(text := f"# My shed\n{path.read_text()}# The end\n")
    path.chmod(0o640)
    assert shed.save("zones", "drive", zone).ok
    assert (path.stat().st_mode & 0o777, path.read_text().count("# ")) == (0o640, 2)
    with shed.editing(reload=False) as tables:
        tables["cameras"]["yard"]["zones"]["drive"]["dwell"] = 5
    refusal = shed.save("zones", "drive", zone | {"dwell": 9}, zone)
    assert (refusal.status_code, "has not been reloaded" in refusal.text) == (409, True)
    assert shed.save("min_score", None, 0.6).ok
    shed.reload()
    assert dict(shed.state()["cameras"][0]["zones"]) == {"drive": zone | {"dwell": 5}}
    assert "undo that first" in shed.undo(back=2).text
    assert [shed.undo(back).ok for back in (0, 2, 4)] == [True] * 3
    assert tomllib.loads(path.read_text()) == tomllib.loads(text)


def test_edits_read_no_model(tmp_path, colour_model):
    with Shed(tmp_path, colour_model, program=[sys.executable, "-c", LOGS_READS]) as shed:
        reads = shed.daemon.log.count("model read")
        assert all(shed.save("zones", f"z{n}", {"polygon": TRIANGLE, "dwell": n + 1}).ok for n in range(10))
        assert not shed.save("zones", "bad", {"polygon": TRIANGLE, "labels": ["pink"]}).ok
        assert shed.daemon.log.count("model read") == reads > 0


def test_a_file_that_cannot_be_written_is_said_to_be_so(shed):
    shed.daemon.config_path.chmod(0o444)
    refusal = shed.save("min_score", None, 0.6)
    assert (refusal.status_code, shed.state()["unwritable"] in refusal.text) == (503, True)
    assert (shed.state()["cameras"][0]["min_score"], shed.ask("api/edits").json()) == (None, [])


def test_a_full_disk_refuses_the_save_and_leaves_the_config_whole(tmp_path, colour_model):
    disk = SmallDisk(tmp_path / "state")
    with Shed(tmp_path, colour_model, prefix=disk.prefix) as shed:
        shed.callback(disk.close)
        before = shed.daemon.config_path.read_bytes()
        disk.fill()
        refusal = shed.save("min_score", None, 0.6)
        disk.free()
        assert (refusal.status_code, "No space left" in refusal.text) == (503, True)
        assert (shed.daemon.config_path.read_bytes(), shed.save("min_score", None, 0.6).ok) == (before, True)


def test_saves_that_may_not_be_made_change_nothing(shed):
    assert shed.save("labels", None, ["red", "green"]).ok
    before, zone = shed.daemon.config_path.read_bytes(), {"polygon": TRIANGLE}

    def post(path, **options):
        return shed.ask(f"api/{path}", "POST", **options)

    change = [{"camera": "yard", "key": "zones", "name": "a", "was": None, "value": zone}]
    answers = [
        (post("edits", json=change, auth=None), 401, "password"),
        (post("edits", json=change, headers={"Origin": "https://other.example"}), 403, "Other sites"),
        (post("edits", data="[]", headers={"Content-Type": "text/plain"}), 415, "application/json"),
        (shed.save("zones", "a" * limits.WEB_BODY_BYTES, zone), 413, ""),
        (shed.save("lines", "gate", GATE), 409, "changed elsewhere"),
        (shed.save("source", None, "other.jpg"), 400, "only in the config"),
        (shed.save("zones", "a/b", zone), 400, "can't hold"),
        (shed.save("zones", "a\ud800", zone), 400, "control characters"),
        (shed.save("zones", "a", {"polygon": [[0, 0], [640, 0], [640, 480]]}), 400, "fractions"),
        (shed.save("zones", "a", {"polygon": [None]}), 400, "TOML lacks"),
        (shed.save("zones", "a", zone | {"labels": ["blue"]}), 400, "not among the camera's labels"),
        (shed.save("states", "a", GARAGE | {"examples": "../x"}), 400, "8 hex digits"),
        (shed.save("states", "a", GARAGE | {"classes": ["a", "../b"]}), 400, "holds a /"),
        (shed.save("states", "a", GARAGE | {"classes": ["a", "A"]}), 400, "another class"),
        (shed.save("states", "a", {"examples": "00c0ffee"}), 400, "name 2 to"),
        (shed.save("states", "a", {"model": "colours"}), 400, "needs a classifier"),
        (post("examples", json={"camera": "yard", "name": "a", "remove": "b"}), 400, "not a state"),
        (shed.save("min_score", None, 70), 400, "50% is 0.5"),
        (shed.save("min_area", None, 1, was=0), 400, "less than max_area"),
        (post("edits", json={"camera": 1}), 400, "expected a list"),
        (post("edits", json=[{"camera": 1}]), 400, "a change has"),
        (post("commands", json={"camera": "none", "enabled": True}), 400, "no such camera"),
        (post("commands", json={"undo": 99}), 400, "no longer kept"),
    ]
    for answer, status, words in answers:
        assert (answer.status_code, words in answer.text) == (status, True), answer.text
    assert shed.daemon.config_path.read_bytes() == before

    with shed.editing(reload=False) as tables:
        tables["web"]["edit"] = tables["mqtt"]["edit"] = False
    shed.daemon.reload()
    shed.wait_state(lambda state: not state["can_edit"] and state["stats"]["mqtt"]["connected"])
    shed.send({"cameras": {"yard": {"fps": 1}}})
    assert {post(path, json=change).status_code for path in ("edits", "commands", "examples")} == {403}
    shed.subscriber.publish(f"{shed.base}/yard/enabled/set", "OFF")
    shed.subscriber.wait_latest(f"{shed.base}/yard/enabled", "OFF")
    assert shed.daemon.stop() == 0
    assert shed.daemon.tables["cameras"]["yard"]["fps"] == 10


def test_mqtt_gets_an_answer_to_all_that_it_sends(shed):
    before, topic = shed.daemon.config_path.read_bytes(), f"{shed.base}/config"
    for payload in (
        "[",
        "[" * 50_000,
        "{}",
        '{"config": {"mqtt": {"port": NaN}}}',
        " " * (limits.PATCH_BYTES + 1),
    ):
        shed.subscriber.publish(f"{topic}/set", payload)
    assert [got.json["ok"] for got in shed.subscriber.wait_count(f"{topic}/response", 5)] == [False] * 5
    assert "only in the config file" in shed.patch({"plugins": {"p": {"library": "x.so"}}})["error"]
    assert "hunter22" not in shed.patch({"cameras": {"yard": {"source": "ftp://me:hunter22@host/"}}})["error"]
    assert shed.daemon.config_path.read_bytes() == before


def test_a_retained_request_is_obeyed_once(shed):
    shed.send({"cameras": {"yard": {"fps": 3}}}, retain=True)
    shed.subscriber.wait("+/+/config/response")
    assert shed.patch({"cameras": {"yard": {"fps": 4}}})["ok"]
    shed.restart()
    assert shed.patch({})["ok"]
    assert shed.daemon.tables["cameras"]["yard"]["fps"] == 4


def test_a_retained_request_does_not_undo_a_restore(shed, tmp_path):
    config, backup = shed.daemon.config_path, tmp_path / "shed.zip"
    assert edgesight("backup", "-c", config, "-o", backup).returncode == 0
    before = shed.daemon.tables
    shed.send({"cameras": {"yard": {"privacy_masks": []}}}, retain=True)
    assert shed.subscriber.wait("+/+/config/response").json["ok"]
    assert edgesight("restore", backup, "-c", config, "--force").returncode == 0
    shed.daemon.wait_log("the config is reloaded")
    shed.restart()
    assert shed.patch({})["ok"]
    assert shed.daemon.tables == before


def test_a_move_to_another_broker_is_answered_on_the_old_one_and_takes_no_password(shed):
    shed.daemon.config_path.write_text(
        rewritten(
            shed.daemon.config_path.read_text(),
            merged(shed.daemon.tables, {"mqtt": {"username": "me", "password": "hunter22"}}),
        )
    )
    shed.restart()
    with Broker() as other, Subscriber(other.port) as there:
        assert shed.patch({"mqtt": {"port": other.port}})["ok"]
        there.wait_latest(f"{shed.base}/status", "online")
        assert "password" not in shed.daemon.tables["mqtt"]
        assert "hunter22" not in shed.ask("api/edits").text
    assert (shed.undo().ok, shed.daemon.tables["mqtt"]["password"]) == (True, "hunter22")
