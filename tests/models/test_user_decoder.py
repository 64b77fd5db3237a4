"""A `decoder` that is the user's own Python file."""

import io
import json
import re
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import edgesight
from edgesight import limits
from edgesight.config.loading import load_config
from edgesight.config.patches import parse_patch, refuse_local_keys
from edgesight.config.schema import ModelConfig
from edgesight.config.versions import Versions
from edgesight.device.commands import Undo
from edgesight.errors import InputError
from edgesight.models.decoders.user_file import in_order_of
from edgesight.models.reading import read_model
from edgesight.service import backup, page_backup
from edgesight.service.changes import commit
from edgesight.service.preflight import load_checked
from tests.support import system
from tests.support.daemon import BASE
from tests.support.networks import fixed_answers, ssd_rows
from tests.support.scene import still_life

EXAMPLE = re.search(r"(?s)```python\n(.*?)```", (system.ROOT / "docs/models.md").read_text())[1]
# A dog, a weaker box on the same dog, and a cat that scores too low
OUTPUTS = [
    np.float32([[[160, 160, 160, 80], [162, 160, 160, 80], [40, 40, 20, 20]]]),
    np.float32([[[-9, 2], [-9, 1], [-2, -9]]]),
]
DOG = (0.25, 0.375, 0.75, 0.625)
PICTURE = np.zeros((48, 64, 3), np.uint8)
QUICK = {"backends": ["xnnpack"], "optimize": False, "threads": 1}
CONFIG = '[web]\n[device]\nstate_dir = "state"\n[models.mine]\npath = "odd.tflite"\ndecoder = "Mine.py"\n'


def returning(answer):
    return f"import sys\ndef decode(outputs):\n    x = 1\n    return {answer}\n"


@pytest.fixture
def folder(tmp_path):
    """It holds a model of no family, the docs' example for it, and a config that names both."""
    fixed_answers(tmp_path / "odd.tflite", OUTPUTS)
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    (tmp_path / "Mine.py").write_text(EXAMPLE)
    (tmp_path / "edgesight.toml").write_text(CONFIG)
    return tmp_path


def read_with(folder, source, model="odd.tflite", **keys):
    (folder / "Mine.py").write_bytes(source if isinstance(source, bytes) else source.encode())
    return read_model(folder / model, ModelConfig(decoder=str(folder / "Mine.py"), **keys))


def found_by(folder, source):
    return read_with(folder, source).decode(OUTPUTS, threshold=0.5)


@pytest.mark.slow
def test_the_docs_example_runs_and_its_prints_leave_the_json_whole(folder):
    (folder / "Mine.py").write_text(EXAMPLE.replace("    return", "    print('hello')\n    return"))
    flags = "--decoder", "Mine.py", "--labels", "labels.txt", "--backend", "xnnpack", "--no-optimize"
    done = system.edgesight("infer", "-m", "odd.tflite", *flags, still_life(folder / "a.jpg"), cwd=folder)
    assert done.returncode == 0, done.stderr
    [dog] = json.loads(done.stdout)["detections"]
    assert (dog["label"], dog["box"]) == ("dog", pytest.approx(DOG))
    assert "hello" in done.stderr
    assert "is a guess" in done.stderr
    assert not (folder / "__pycache__").exists()


def test_an_edited_file_gets_a_new_trial(folder):
    with edgesight.load(folder / "odd.tflite", decoder=folder / "Mine.py", **QUICK) as model:
        assert [each.class_id for each in model(PICTURE).detections] == [1]
    (folder / "Mine.py").write_text(EXAMPLE.replace("320", "1"))
    with pytest.raises(InputError, match=r"fails the trial.*Mine\.py.*outside the picture"):
        edgesight.load(folder / "odd.tflite", decoder=str(folder / "Mine.py"), **QUICK)


@pytest.mark.parametrize(
    ("source", "count"),
    [
        (returning("[[0, 0, 1, 1]], [1], [3]"), 1),
        (returning("[((0, 0, 0.5, 1), (0, 0, 0.5, 1)), (0.9, 0.8), (0, 1.0)]"), 2),
        (returning("[], (), outputs[0][:0]"), 0),
        (returning("[[0, 0, 1, float('nan')], [0, 0, 1, 1]], [1, float('nan')], [0, 0]"), 0),
        (b"\xef\xbb\xbf" + EXAMPLE.replace("\n", "\r\n").encode(), 1),
        ("from __future__ import annotations\nimport dataclasses\n"
         f"@dataclasses.dataclass\nclass Grid:\n    side: int\n{EXAMPLE}", 1),
        (f"{EXAMPLE}\nif __name__ == '__main__':\n    raise SystemExit", 1),
    ],
)  # fmt: skip
def test_it_may_be_written_in_any_usual_way(folder, source, count):
    assert len(found_by(folder, source)) == count


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\n", ": it needs a function decode(outputs)"),
        ("\ndef decode(outputs)\n    pass\n", ", line 2: SyntaxError: expected ':'"),
        ("\nimport absent\n", ", line 2: ModuleNotFoundError: No module named 'absent'"),
        ("import sys\nsys.exit()\n", ", line 2: SystemExit"),
        ("\ndef decode(a, b):\n    pass\n", ", line 2: decode must take one argument"),
        (EXAMPLE.encode("utf-16"), ": not UTF-8 text"),
        pytest.param("#" * (limits.DECODER_BYTES + 1), ": larger than the limit of 1 MiB", id="large"),
        (returning("sys.exit(3)"), ", line 4: SystemExit: 3"),
        (returning("inner()") + "def inner():\n    import json; json.loads('')", ", line 6: JSONDecodeError"),
        (returning("None"), ", line 4: decode must return (boxes, scores, class_ids), not None"),
        (returning("[], []"), ", line 4: decode must return (boxes, scores, class_ids), not 2 values"),
        (returning("outputs[0], [1], [1]"), ", line 4: decode's boxes must be numbers of shape [N, 4]"),
        (returning("[[0, 0, 1, 1], [0]], [], []"), ", line 4: decode's boxes must be"),
        (returning("[[0, 0, 1, 1]], 1, [1]"), ", line 4: decode's scores must be numbers of shape [N]"),
        (returning("[[0, 0, 1, 1]], [1], ['dog']"), ", line 4: decode's class_ids must be numbers"),
        (returning("[[0, 0, 1, 1]], [1, 1], []"), ", line 4: decode must return as many boxes as scores"),
    ],
)  # fmt: skip
def test_a_fault_is_named_with_its_line(folder, source, message):
    with pytest.raises(InputError) as caught:
        found_by(folder, source)
    assert str(caught.value).startswith(f"{folder / 'Mine.py'}{message}")


@pytest.mark.slow
def test_check_names_a_fault_that_shows_only_when_it_runs(folder):
    (folder / "Mine.py").write_text(returning("outputs[2]"))
    done = system.edgesight("check", "-c", folder / "edgesight.toml")
    assert done.returncode == 2
    assert done.stderr.endswith("Mine.py, line 4: IndexError: list index out of range\n")
    assert "Traceback" not in done.stderr


def test_boxes_in_pixels_that_the_trial_never_saw_get_one_warning(folder, caplog):
    model = read_with(folder, returning("[[10, 10, 90, 90]], [1], [0]"))
    assert [model.decode(OUTPUTS, threshold=0.5) for _ in range(2)] == [(), ()]
    assert caplog.text.count("line 4: decode's boxes reach 90, but must be fractions") == 1


def test_threads_take_turns(folder):
    model = read_with(
        folder,
        "import time\ninside = []\ndef decode(outputs):\n    inside.append(1)\n    time.sleep(0.01)\n"
        "    count = len(inside)\n    inside.pop()\n    return [[0, 0, 1, 1]], [1], [count]",
    )
    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda _: model.decode(OUTPUTS, threshold=0.5), range(8))
    assert {each.class_id for [each] in found} == {1}


def test_it_takes_the_scaling_of_a_family_that_fits(folder):
    known = read_model(fixed_answers(folder / "ssd.tflite", ssd_rows()))
    model = read_with(folder, EXAMPLE, "ssd.tflite")
    assert (model.pixels, model.scaling_source) == (known.pixels, "family")
    assert read_with(folder, EXAMPLE, "ssd.tflite", resize="letterbox").pixels.resize == "letterbox"


def test_a_twins_outputs_come_in_the_order_of_the_original(folder):
    original = read_with(folder, EXAMPLE)
    twin = in_order_of(original, replace(original, outputs=original.outputs[::-1]))
    assert twin.decode(OUTPUTS[::-1], threshold=0.5)[0].box == pytest.approx(DOG)


def test_it_does_only_detection(folder):
    with pytest.raises(InputError, match="task: a decoder file does only detection"):
        edgesight.load(folder / "odd.tflite", decoder="Mine.py", task="pose")


def test_a_models_own_notes_can_not_name_one(folder):
    (folder / "Mine.py").write_text(f"open({str(folder / 'ran')!r}, 'w').close()\n{EXAMPLE}")
    path = fixed_answers(folder / "packed.tflite", OUTPUTS)
    with zipfile.ZipFile(path, "a") as packed:
        packed.writestr("edgesight.json", json.dumps({"decoder": str(folder / "Mine.py")}))
    with pytest.raises(InputError, match="unknown decoder"):
        read_model(path)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    "models",
    [
        {"mine": {"decoder": "other.py"}},
        {"mine": {"decoder": "ssd"}},
        {"mine": {"decoder": None}},
        {"new": {"Decoder": " other.PY "}},
    ],
)
def test_the_page_and_mqtt_can_neither_set_nor_change_one(models):
    table = tomllib.loads(CONFIG)
    refuse_local_keys(table, parse_patch({"models": {"mine": {"top_k": 2}, "new": {"decoder": "ssd"}}}))
    with pytest.raises(InputError, match="decoder: this can be set only in the config file"):
        refuse_local_keys(table, parse_patch({"models": models}))


def test_the_page_can_not_undo_its_way_to_an_earlier_one(folder):
    versions = Versions(config := load_config(folder / "edgesight.toml"))
    for text in (CONFIG.replace("Mine.py", "earlier.py"), CONFIG):
        versions.add(text, "file")
    with pytest.raises(InputError, match="only in the config file"):
        commit(Undo(2), SimpleNamespace(config=config))


@pytest.mark.slow
def test_the_command_restores_one_and_the_page_does_not(folder, tmp_path_factory):
    backup.back_up(folder / "edgesight.toml", saved := io.BytesIO())
    elsewhere = tmp_path_factory.mktemp("restored")
    backup.restore(backup.Archive(saved, "backup", elsewhere / "edgesight.toml"), force=False)
    assert load_checked(elsewhere / "edgesight.toml").models["mine"].decoder_file == elsewhere / "Mine.py"
    assert (elsewhere / "Mine.py").read_text() == EXAMPLE

    (folder / "Mine.py").write_text(own := returning("[], [], []"))
    state = SimpleNamespace(config=load_checked(folder / "edgesight.toml"), refuse_misplaced=lambda _: None)
    commands = SimpleNamespace(state=state, run=lambda change: commit(change, state))
    page_backup.restore(commands, saved)
    assert (folder / "Mine.py").read_text() == own

    (elsewhere / "edgesight.toml").write_text(CONFIG.replace("Mine.py", "other.py"))
    backup.back_up(elsewhere / "edgesight.toml", other := io.BytesIO())
    with pytest.raises(InputError, match="only in the config file"):
        page_backup.restore(commands, other)


@pytest.mark.slow
def test_the_daemon_outlives_a_later_fault_and_reloads_the_mended_file(folder, run_daemon, subscriber):
    def wait_health(where):
        subscriber.messages.clear()
        return subscriber.wait(f"{BASE}/stats", lambda got: where(got.json["health"])).json

    flag = folder / "fail"
    fails = f"    assert not __import__('os').path.exists({str(flag)!r}), 'no good'\n"
    (folder / "Mine.py").write_text(f"def decode(outputs):\n{fails}    return [], [], []")
    (folder / "pictures").mkdir()
    still_life(folder / "pictures/a.jpg")
    daemon = run_daemon(
        mqtt={"stats_interval": 0.1},
        models={"mine": {"path": folder / "odd.tflite", "decoder": "../Mine.py", **QUICK}},
        cameras={"yard": {"source": folder / "pictures", "loop": True, "motion": False, "fps": 30}},
    )
    wait_health(lambda health: health["state"] == "ok")
    flag.touch()
    fault = "Mine.py, line 2: AssertionError: no good"
    before = wait_health(lambda health: fault in (health["problem"] or ""))["models"]["mine"]
    later = subscriber.wait(
        f"{BASE}/stats", lambda got: got.json["models"]["mine"]["inferences"] > before["inferences"] + 2
    ).json
    assert fault in later["models"]["mine"]["problem"]
    assert fault in later["cameras"]["yard"]["problem"]
    assert daemon.log.count(fault) == 1

    for worker in daemon.children():  # its replacement meets the fault at its first inference
        worker.kill()
    wait_health(lambda health: health["state"] == "failed" and "isn't running" in health["problem"])

    (folder / "Mine.py").write_text(EXAMPLE)
    daemon.reload()
    wait_health(lambda health: health["state"] == "ok")
    assert "Traceback" not in daemon.log
