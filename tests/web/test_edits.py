"""The edits file: what may be written to it, what reads it, and what it survives."""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import tomli_w

from edgesight import limits
from edgesight.cameras.privacy import Masks
from edgesight.config.edits import Target, problems_of, read_edits, write_edits
from edgesight.config.loading import config_from_table, load_config
from edgesight.config.taught import parse_taught
from edgesight.errors import InputError
from edgesight.service.preflight import load_checked
from edgesight.teaching.examples import list_classes
from edgesight.web.examples import Examples
from tests.soak.parts import SmallDisk
from tests.support.scene import still_life
from tests.support.system import edgesight, wait_for
from tests.web.yard import Yard

FROZEN = Path(__file__).with_name("formats")
TRIANGLE = [[0.1, 0.1], [0.9, 0.1], [0.9, 0.9]]
HIDDEN = [[0.9, 0.0], [1.0, 0.0], [1.0, 0.1]]
KILLED_WHILE_SAVING = """
import os, signal, sys
from pathlib import Path
from edgesight.config.edits import Target, write_edits
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
write_edits(Path(sys.argv[1]), {Target("porch", "min_score"): 0.1})
"""


@pytest.fixture
def config_with(tmp_path, colour_model):
    """A config with a camera `porch`, whose state folder holds the frozen edits."""
    (tmp_path / "state").mkdir()
    shutil.copy(FROZEN / "edits-1.toml", tmp_path / "state" / "edits.toml")
    source = str(still_life(tmp_path / "porch.jpg"))

    def write(camera="porch", **keys):
        usual = {"source": source, "privacy_masks": [HIDDEN], "zones": {"old": {"polygon": TRIANGLE}}}
        tables = {"models": {"colours": colour_model}, "cameras": {camera: usual | keys}}
        (tmp_path / "config.toml").write_text(tomli_w.dumps({"device": {"state_dir": "state"}, **tables}))
        return tmp_path / "config.toml"

    return write


def test_format_1_is_read(config_with):
    config = load_checked(config_with())
    porch = config.cameras["porch"]
    assert problems_of(config) == []
    assert (list(porch.zones), porch.zones["all of it"].labels, porch.min_score) == (
        ["all of it"],
        ("red",),
        {"red": 0.4},
    )
    assert (porch.lines["gate"].name_of("left_to_right"), len(porch.ignore), len(porch.motion_masks)) == (
        "in",
        1,
        1,
    )
    assert [polygon[0] for polygon in porch.privacy_masks] == [(0.9, 0.0), (0.0, 0.0)]


def test_examples_of_format_1_are_read_and_a_damaged_model_is_passed_over(config_with, tmp_path):
    folder = tmp_path / "state" / "taught" / "00c0ffee"
    folder.mkdir(parents=True)
    shutil.copy(FROZEN / "examples-1.json", folder / "examples.json")
    for file in ("00000000000a.jpg", "00000000000b.jpg", "00000000000c.jpg"):
        still_life(folder / file)
    (folder / "model-0.tflite").write_bytes(b"half a model")
    config = load_checked(config_with())
    examples = Examples(config.taught[Target("porch", "states", "garage")], tmp_path / "state", Masks())
    assert [each.label for each in examples.in_use()] == ["open", "closed"]
    assert (len(examples.all()), config.cameras["porch"].states["garage"].model) == (3, None)
    assert ["garage is damaged" in problem for problem in problems_of(config)] == [True]


def test_replay_and_check_see_the_edits_and_name_one_that_no_longer_fits(config_with, tmp_path):
    clip = tmp_path / "clip"
    clip.mkdir()
    for number in range(12):
        still_life(clip / f"{number}.jpg")
    config = config_with(groups={"cold": ["blue", "green"]})  # the line counts blue
    checked, replayed = edgesight("check", "-c", config), edgesight("replay", clip, "-c", config)
    assert (checked.returncode, replayed.returncode) == (0, 0)
    assert "edits.toml" in checked.stdout
    for run in (checked, replayed):
        assert 'cameras.porch.lines.gate is set aside: labels: "blue" is counted as "cold"' in run.stderr
    assert "all of it" in [json.loads(line).get("zone") for line in replayed.stdout.splitlines()]


def test_a_model_that_outlines_is_not_taken_for_the_cameras(tmp_path):
    table = {"cameras": {"porch": {"source": "/dev/video0"}}, "models": {"sam": {"name": "sam2.1-tiny"}}}
    assert config_from_table(table, tmp_path).cameras["porch"].model == "yolox-nano"


def test_edits_of_a_camera_that_has_gone_are_set_aside(config_with):
    problems = problems_of(load_config(config_with("yard")))
    assert len(problems) == 8
    assert all('the config has no camera "porch"' in problem for problem in problems)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format = 1\n[cameras", "not valid TOML"),
        ("", "this release reads format 1"),
        ("format = 2", "this release reads format 1"),
        ("format = 1\ncameras = 3", "expected only `format`"),
        ("format = 1\n[cameras.porch]\nprivacy_masks = [[[0, 0]]]", "3 to 256 points"),
    ],
)
def test_a_file_whose_privacy_masks_would_be_lost_is_refused(config_with, tmp_path, text, cause):
    (path := tmp_path / "state" / "edits.toml").write_text(text)
    with pytest.raises(InputError, match=f"(?s){re.escape(str(path))}.*{cause}.*privacy masks.*move it away"):
        load_checked(config_with())
    assert path.read_text() == text


def test_a_folder_that_cannot_be_searched_is_refused_where_there_is_a_page(config_with, tmp_path):
    shutil.rmtree(state := tmp_path / "state")
    state.symlink_to(state)  # permissions don't hold for root
    path = config_with()
    assert load_checked(path).cameras
    path.write_text(f"{path.read_text()}\n[web]\n")
    with pytest.raises(InputError, match="privacy masks"):
        load_checked(path)


def test_a_damaged_file_keeps_its_masks_in_a_reload_and_refuses_a_start(tmp_path, colour_model):
    with Yard(tmp_path, colour_model) as yard:
        assert yard.save("privacy_masks", None, [TRIANGLE], was=[]).ok
        path = yard.state_dir / "edits.toml"
        sound = path.read_bytes()
        for damaged in (sound.replace(b"0.9", b"9.9"), sound[:-5]):
            path.write_bytes(damaged)
            assert yard.save("min_score", None, 0.6).status_code == 400
        yard.daemon.reload()
        yard.wait_state(lambda state: "edits.toml" in state["stats"]["health"].get("problem", ""))
        assert yard.state()["cameras"][0]["privacy_masks"] == [TRIANGLE]
        assert yard.daemon.stop() == 0
        assert (yard.daemon.start().wait(), path.read_bytes()) == (2, damaged)
        path.write_bytes(sound)
        yard.daemon.start()
        yard.wait_online()
        assert yard.state()["cameras"][0]["privacy_masks"] == [TRIANGLE]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('format = 1\n[cameras.porch]\nsource = "other.jpg"', "can be set only in the config"),
        ("format = 1\n[cameras.porch]\nzones = 3", "can be set only in the config"),
        ("format = 1\n[cameras.porch.zones.a]\npolygon = [[0, 0]]", "3 to 256 points"),
    ],
)
def test_a_bad_edit_is_reported_and_the_config_stands(config_with, tmp_path, text, cause):
    (tmp_path / "state" / "edits.toml").write_text(text)
    config = load_checked(config_with())
    assert cause in "".join(problems_of(config))
    assert config.cameras == config.original.cameras


@pytest.mark.parametrize(
    ("name", "is_taken"),
    [("_ajar", True), ("é" * 64, True), ("a" * 65, False), ("Unknown", False), ("OPEN", False), ("@", False)],
)
def test_the_page_takes_the_class_names_that_teach_takes(tmp_path, name, is_taken):
    def takes(read, *arguments):
        with suppress(InputError):
            return bool(read(*arguments))
        return False

    for label in ("open", name):
        (tmp_path / label).mkdir()
        still_life(tmp_path / label / "1.jpg")
    table = {"box": [0, 0, 1, 1], "classes": ["open", name], "examples": "00c0ffee"}
    assert takes(list_classes, tmp_path) == takes(parse_taught, "state", table) == is_taken


def test_a_kill_during_a_save_leaves_the_old_edits_whole(config_with, tmp_path):
    path = tmp_path / "state" / "edits.toml"
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, path]).returncode == -signal.SIGKILL
    assert len(list(path.parent.iterdir())) == 2
    assert path.read_bytes() == (FROZEN / "edits-1.toml").read_bytes()
    edits = read_edits(path) | {Target('a "b".é\\', "zones", "[c]"): {"polygon": TRIANGLE}}
    write_edits(path, edits)
    assert (read_edits(path), list(path.parent.iterdir())) == (edits, [path])


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edits")
    disk = SmallDisk(folder / "state")
    disk.folder = folder
    yield disk
    disk.close()


@pytest.fixture(scope="module")
def yard(disk, colour_model):
    with Yard(disk.folder, colour_model, {"privacy_masks": [HIDDEN]}, prefix=disk.prefix) as yard:
        assert yard.save("zones", "first", {"polygon": TRIANGLE, "labels": ["blue"]}).ok
        yield yard


def test_a_full_disk_refuses_the_save_and_leaves_the_old_edits_whole(yard, disk):
    before, cameras = (disk.outside / "edits.toml").read_bytes(), yard.state()["cameras"]
    disk.fill()
    refusal = yard.save("zones", "second", {"polygon": TRIANGLE})
    disk.free()
    assert (refusal.status_code, "No space left" in refusal.text) == (503, True)
    assert ((disk.outside / "edits.toml").read_bytes(), yard.state()["cameras"]) == (before, cameras)
    assert yard.save("zones", "second", {"polygon": TRIANGLE}).ok


def test_writes_that_may_not_be_made_change_nothing(yard, disk):
    before, zone = (disk.outside / "edits.toml").read_bytes(), {"polygon": TRIANGLE}
    state = {"box": [0, 0, 1, 1], "classes": ["a", "b"], "examples": "00c0ffee"}
    as_form = {"data": "[]", "headers": {"Content-Type": "text/plain"}}
    answers = [
        (yard.save("zones", "a", zone, auth=None), 401, "password"),
        (yard.save("zones", "a", zone, headers={"Origin": "https://other.example"}), 403, "Other sites"),
        (yard.ask("api/edits", "POST", **as_form), 415, "application/json"),
        (yard.save("zones", "a" * limits.WEB_BODY_BYTES, zone), 413, ""),
        (yard.save("zones", "first", zone), 409, "changed elsewhere"),
        (yard.save("source", None, "other.jpg"), 400, "only in the config"),
        (yard.save("zones", "a/b", zone), 400, "can't hold"),
        (yard.save("zones", "a\ud800", zone), 400, "control characters"),
        (yard.save("zones", "a", {"polygon": [[0, 0], [640, 0], [640, 480]]}), 400, "fractions"),
        (yard.save("zones", "a", zone | {"dwell": None}), 400, "TOML lacks"),
        (yard.save("states", "a", state | {"examples": "../x"}), 400, "8 hex digits"),
        (yard.save("states", "a", state | {"classes": ["a", "../b"]}), 400, "holds a /"),
        (yard.save("states", "a", state | {"classes": ["a", "A"]}), 400, "another class"),
        (yard.save("states", "a", {"examples": "00c0ffee"}), 400, "required"),
        (yard.save("states", "a", {"model": "colours"}), 400, "needs a classifier"),
        (
            yard.ask("api/examples", "POST", json={"camera": "yard", "name": "a", "remove": "b"}),
            400,
            "not a state",
        ),
        (yard.save("min_score", None, 70), 400, "50% is 0.5"),
        (yard.save("min_area", None, 1, was=0), 400, "less than max_area"),
        (yard.ask("api/edits", "POST", json={"camera": 1}), 400, "expected a list"),
        (yard.ask("api/edits", "POST", json=[{"camera": 1}]), 400, "a change has"),
    ]
    for answer, status, words in answers:
        assert (answer.status_code, words in answer.text) == (status, True), answer.text
    assert (disk.outside / "edits.toml").read_bytes() == before


def test_a_later_config_sets_an_edit_aside_and_without_edit_nothing_is_written(yard, disk):
    camera = yard.tables["cameras"]["yard"] | {"groups": {"cold": ["blue"]}}
    yard.daemon.reload(**yard.tables | {"cameras": {"yard": camera}})
    wait_for(lambda: "zones.first is set aside" in yard.state()["stats"]["health"].get("problem", ""))
    assert yard.save("zones", "third", {"polygon": TRIANGLE}).ok
    assert Target("yard", "zones", "first") in read_edits(disk.outside / "edits.toml")

    yard.daemon.reload(**yard.tables | {"web": yard.tables["web"] | {"edit": False}})
    yard.wait_state(lambda state: not state["can_edit"])
    assert "first" in dict(yard.state()["cameras"][0]["zones"])
    assert yard.save("zones", "fourth", {"polygon": TRIANGLE}).status_code == 403
    assert yard.ask("api/examples", "POST", json={}).status_code == 403
    yard.daemon.reload(**yard.tables)
    yard.wait_state(lambda state: state["can_edit"])
