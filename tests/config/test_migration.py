"""`edits.toml` is folded into the config, wherever that is cut short."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
import tomli_w

from edgesight import replay
from edgesight.config import loading
from edgesight.config.edits import migrated
from edgesight.config.loading import config_from_table, load_config
from edgesight.errors import InputError
from edgesight.service.preflight import load_checked
from edgesight.teaching.examples import list_classes
from edgesight.teaching.stored_examples import Examples
from tests.support.scene import still_life
from tests.support.system import edgesight

FROZEN = Path(__file__).parent
TRIANGLE = [[0.1, 0.1], [0.9, 0.1], [0.9, 0.9]]
HIDDEN = [[0.9, 0.0], [1.0, 0.0], [1.0, 0.1]]
KILLED_AT_A_SYNC = """
import itertools, os, pathlib, signal, sys
from edgesight.config.edits import migrated
from edgesight.config.loading import load_config
syncs = itertools.count(1)
os.fsync = lambda _: next(syncs) == int(sys.argv[2]) and os.kill(os.getpid(), signal.SIGKILL)
migrated(load_config(pathlib.Path(sys.argv[1])))
"""


def problems_of(config):
    return list(config.file.problems)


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
    examples = Examples(config, "porch", "garage")
    assert [each.label for each in examples.in_use()] == ["open", "closed"]
    assert (len(examples.all()), config.cameras["porch"].states["garage"].model) == (3, None)


@pytest.mark.slow
def test_replay_and_check_see_the_edits_and_name_one_that_no_longer_fits(config_with, tmp_path):
    clip = tmp_path / "clip"
    clip.mkdir()
    for number in range(12):
        still_life(clip / f"{number}.jpg")
    config = config_with(groups={"cold": ["blue", "green"]})  # the line counts blue
    checked, replayed = edgesight("check", "-c", config), edgesight("replay", clip, "-c", config)
    assert (checked.returncode, replayed.returncode) == (0, 0)
    for run in (checked, replayed):
        assert re.search('lines.gate in .* is set aside: .*"blue" is counted as "cold"', run.stderr)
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
    with pytest.raises(InputError, match=f"(?s){re.escape(str(path))}.*{cause}.*Privacy masks.*move it away"):
        load_checked(config_with())
    assert path.read_text() == text


def test_a_folder_that_cannot_be_searched_is_refused_where_there_is_a_page(config_with, tmp_path):
    shutil.rmtree(state := tmp_path / "state")
    state.symlink_to(state)  # permissions don't hold for root
    path = config_with()
    assert load_checked(path).cameras
    path.write_text(f"{path.read_text()}\n[web]\n")
    with pytest.raises(InputError, match="Privacy masks"):
        load_checked(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('format = 1\n[cameras.porch]\nsource = "other.jpg"', "never set this key"),
        ("format = 1\n[cameras.porch]\nzones = 3", "never set this key"),
        ("format = 1\n[cameras.porch.zones.a]\npolygon = [[0, 0]]", "3 to 256 points"),
    ],
)
def test_a_bad_edit_is_reported_and_the_config_stands(config_with, tmp_path, text, cause):
    (tmp_path / "state" / "edits.toml").write_text(text)
    config = load_checked(config_with())
    assert cause in "".join(problems_of(config))
    assert config.file.text == (tmp_path / "config.toml").read_text()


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
    tables = {"cameras": {"c": {"source": "a.jpg", "states": {"s": table}}}}
    assert takes(list_classes, tmp_path) == takes(config_from_table, tables, tmp_path) == is_taken


@pytest.mark.slow
def test_a_kill_at_any_point_loses_nothing(config_with, tmp_path):
    wanted = load_config(config_with())
    for sync in range(1, 20):
        path = config_with()
        shutil.copy(FROZEN / "edits-1.toml", edits := tmp_path / "state" / "edits.toml")
        is_killed = subprocess.run([sys.executable, "-c", KILLED_AT_A_SYNC, path, str(sync)]).returncode
        assert migrated(load_config(path)) == load_config(path) == wanted
        assert not edits.exists()
        if not is_killed:
            break
    assert 3 < sync < 19
    assert edits.with_suffix(".toml.migrated").read_bytes() == (FROZEN / "edits-1.toml").read_bytes()


def test_edits_apply_though_the_config_cannot_be_written(config_with):
    (path := config_with()).chmod(0o444)
    before, config = path.read_bytes(), migrated(load_config(path))
    assert (len(config.cameras["porch"].privacy_masks), path.read_bytes()) == (2, before)
    assert "make both files and their folders writable" in config.file.problems[0]


def test_an_edit_that_does_not_fit_waits_until_it_does(config_with, tmp_path):
    migrated(load_checked(path := config_with(groups={"cold": ["blue"]})))
    assert list(tomllib.loads((tmp_path / "state/edits.toml").read_text())["cameras"]["porch"]) == ["lines"]
    path.write_text(path.read_text().replace('"blue"', '"green"'))
    assert list(migrated(load_checked(path)).cameras["porch"].lines) == ["gate"]
    assert not (tmp_path / "state/edits.toml").exists()


def test_replay_of_the_installed_config_has_what_was_drawn_on_the_page(config_with, tmp_path, monkeypatch):
    (path := config_with()).write_text(config_with().read_text().replace('state_dir = "state"', ""))
    monkeypatch.setattr(loading, "INSTALLED_CONFIG", path)
    monkeypatch.setattr(loading, "INSTALLED_STATE", tmp_path / "state")
    monkeypatch.delenv("STATE_DIRECTORY")
    (clip := tmp_path / "clip").mkdir()
    for number in range(12):
        still_life(clip / f"{number}.jpg")
    assert "all of it" in [event.zone for report in replay(clip, config=path) for event in report.events]
