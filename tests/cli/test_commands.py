import json
import os
import pty
import subprocess
import termios

import pytest

from edgesight.cli import COMMANDS, options, service
from edgesight.errors import InputError
from tests.support.samples import SSD, YOLOX, sample
from tests.support.scene import still_life
from tests.support.system import EDGESIGHT, ROOT, edgesight

pytestmark = pytest.mark.slow


@pytest.fixture
def infer(colour_model):
    return ["infer", "--model", colour_model["path"], "--backend", "xnnpack"]


def test_infer_prints_a_line_a_picture_and_annotates_without_overwriting(infer, tmp_path):
    (tmp_path / "other").mkdir()
    pictures = [still_life(tmp_path / "a.jpg", "red"), still_life(tmp_path / "other/a.jpg", "blue")]
    before = pictures[1].read_bytes()
    done = edgesight(*infer, "--annotate", tmp_path / "other", *pictures)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(r["source"], r["detections"][0]["label"]) for r in results] == [
        (str(pictures[0]), "red"),
        (str(pictures[1]), "blue"),
    ]
    assert results[0]["detections"][0]["box"] == pytest.approx([0.25, 0.25, 0.5, 0.75], abs=0.02)
    assert pictures[1].read_bytes() == before
    assert {path.stem for path in (tmp_path / "other").iterdir()} == {"a", "a-annotated", "a-annotated-2"}


def test_a_bad_picture_costs_only_itself(infer, tmp_path):
    (tmp_path / "bad.jpg").write_text("not a picture")
    done = edgesight(*infer, tmp_path / "bad.jpg", still_life(tmp_path / "good.jpg"))
    assert done.returncode == 2
    assert json.loads(done.stdout)["source"].endswith("good.jpg")
    assert "bad.jpg" in done.stderr


def test_infer_shows_progress_only_on_a_terminal(infer, tmp_path):
    command = [*EDGESIGHT, *infer, still_life(tmp_path / "a.jpg")]
    assert "frames" not in subprocess.run(command, capture_output=True, text=True).stderr
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"frames" in os.read(screen, 10_000)


def test_inspect_tells_what_a_model_is_and_who_can_run_it():
    facts = json.loads(edgesight("inspect", sample(SSD), "--json").stdout)
    assert (facts["task"], facts["decoder"], facts["labels"]["17"]) == ("detection", "ssd", "dog")
    assert facts["inputs"][0]["shape"] == [1, 300, 300, 3]
    assert {"xnnpack", "builtin", "numpy"} <= {fit["backend"] for fit in facts["backends"] if fit["usable"]}


def test_the_catalogue_lists_and_fetches():
    sample(SSD)
    path = edgesight("models", "fetch", "ssd-mobilenet-v1").stdout.strip()
    assert json.loads(edgesight("models", "list", "--json").stdout)[0]["path"] == path
    assert "movenet-lightning" in edgesight("models", "list").stdout


def test_help_gives_each_commands_summary_whole():
    commands = edgesight("--help", env={"COLUMNS": "80"}).stdout.partition("Commands:\n")[2]
    summaries = commands.partition("\n\n")[0].splitlines()
    assert [line.split()[0] for line in summaries] == list(COMMANDS)
    assert all(line.endswith(".") and not line.endswith("...") for line in summaries)


def test_infer_with_no_model_uses_the_default_detector():
    sample(YOLOX)
    result = json.loads(edgesight("infer", sample("cats_and_dogs.jpg")).stdout)
    assert result["model"] == "yolox-nano"
    assert [found["label"] for found in result["detections"]] == ["cat"] * 3


@pytest.mark.parametrize("command", [service.run, service.check], ids=["run", "check"])
def test_with_no_config_named_the_installed_one_is_used(command, tmp_path, monkeypatch):
    assert str(options.INSTALLED_CONFIG) in (ROOT / "systemd/edgesight.service").read_text()
    monkeypatch.setattr(options, "INSTALLED_CONFIG", tmp_path / "edgesight.toml")
    with pytest.raises(InputError, match="-c FILE; `edgesight init"):
        command.make_context("", [])
    (tmp_path / "edgesight.toml").touch()
    assert command.make_context("", []).params["config_path"] == tmp_path / "edgesight.toml"
