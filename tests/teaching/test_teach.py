"""`teach`, on real bases."""

import os
import shutil
import subprocess
import sys
import unicodedata

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import edgesight
from edgesight import limits
from edgesight.config.schema import ModelConfig
from edgesight.errors import InputError
from edgesight.teaching.examples import list_classes
from edgesight.teaching.regression import assign_folds
from edgesight.teaching.training import teach
from tests.support.samples import BIRDS, SSD, sample, sample_rgb
from tests.support.system import edgesight as run
from tests.teaching.doors import door, write_doors

# As on a 32-bit board: importing LiteRT fails, in the worker too.
NO_LITERT = "raise ImportError('not built for this board')"


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    return write_doors(tmp_path_factory.mktemp("doors"))


def answers(path, pictures, **keys):
    with edgesight.load(path, **{"backend": "xnnpack", "optimize": False} | keys) as model:
        return [next((each.label for each in model(rgb).classes), None) for rgb in pictures]


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{}, {"backend": "builtin"}, {"backend": "numpy"}, {"backend": "auto", "optimize": True}]
)
def test_new_pictures_get_their_class_and_unrelated_ones_none(door_model, keys):
    dark = (0.3 * door("open", 22)).astype(np.uint8)
    unrelated = [sample_rgb("cats_and_dogs.jpg"), np.zeros((90, 120, 3), np.uint8)]
    pictures = [door("open", 20), door("closed", 21), dark, *unrelated]
    assert answers(door_model, pictures, **keys) == ["open", "closed", "open", None, None]


@pytest.mark.slow
@pytest.mark.parametrize(
    "base", [BIRDS, "mobilenet_v1_0.25_224_float_metadata.tflite", "tf2_mobilenet_v2_1.0_224_ptq.tflite"]
)
def test_another_base(doors, tmp_path, base):
    assert teach(doors, tmp_path / "out.tflite", ModelConfig(path=sample(base))).accuracy == 1
    assert answers(tmp_path / "out.tflite", [door("open", 20), door("closed", 21)]) == ["open", "closed"]


@pytest.mark.slow
def test_it_teaches_with_no_runtime(doors, door_model, tmp_path):
    (tmp_path / "ai_edge_litert.py").write_text(NO_LITERT)
    command = [sys.executable, "-m", "edgesight", "teach", doors, "-o", tmp_path / "out.tflite"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert "accuracy: 100%" in done.stdout, done.stderr
    assert "runs on numpy" in done.stderr
    assert answers(tmp_path / "out.tflite", [door("open", 20), door("closed", 21)]) == ["open", "closed"]


@pytest.mark.slow
def test_folders_as_people_make_them_and_what_is_said_of_them(door_model, tmp_path):
    folder = write_doors(tmp_path / "in", 6)
    opened = (folder / "open").rename(folder / unicodedata.normalize("NFD", "Tür offen"))
    (opened / "0.png").rename(opened / "0.PNG")
    (opened / ".DS_Store").write_text("junk")
    (opened / "._1.png").write_text("junk")
    (folder / ".thumbnails").mkdir()
    cv2.imwrite(str(opened / "wrong.png"), door("closed", 40)[..., ::-1])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(door("open", 41))).save(opened / "phone.jpg", exif=exif)
    said = run("teach", folder, "-o", tmp_path / "out.tflite").stdout
    assert "Tür offen (8), closed (6)" in said
    assert "Confused: 1 of Tür offen taken for closed" in said
    assert said.count("mislabelled") == 1 and "wrong.png looks like closed" in said
    assert "at night" in said
    assert answers(tmp_path / "out.tflite", [door("open", 20)]) == ["Tür offen"]


@pytest.mark.slow
def test_copies_are_one_picture_to_the_validation(door_model, tmp_path):
    folder = write_doors(tmp_path, 1)
    for label in ("open", "closed"):
        for quality in (80, 90, 95, 99):
            Image.open(folder / label / "0.png").save(folder / label / f"{quality}.jpg", quality=quality)
    found = teach(folder, tmp_path / "out.tflite")
    assert found.accuracy is None
    assert "closed has only one picture" in found.warnings[0]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 8)), min_size=1))
def test_no_group_is_in_two_folds(pictures):
    classes, groups = np.array(pictures).T
    folds = assign_folds(classes, groups)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: shutil.rmtree(folder / "open"), "two or more classes, and has only closed"),
        (lambda folder: (folder / "ajar").mkdir(), "ajar: no pictures"),
        (lambda folder: (folder / "open").rename(folder / "Unknown"), "what is like no class"),
        (lambda folder: shutil.copytree(folder / "open", folder / "OPEN"), "another class"),
        (lambda folder: (folder / "open/1.jpg").write_bytes(b"\xff\xd8\xff junk"), "open/1.jpg: "),
        (shutil.rmtree, "No such file"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_the_old_model(door_model, tmp_path, spoil, words):
    spoil(folder := write_doors(tmp_path / "in", 1))
    (output := tmp_path / "out.tflite").write_text("old")
    with pytest.raises(InputError, match=words):
        teach(folder, output)
    assert output.read_text() == "old"


@pytest.mark.parametrize(
    ("limit", "words"), [("TAUGHT_CLASSES", "1 classes"), ("TAUGHT_PICTURES", "1 pictures")]
)
def test_limits(doors, monkeypatch, limit, words):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match=f"limit of {words}"):
        list_classes(doors)


@pytest.mark.parametrize(("base", "words"), [(SSD, "custom op"), ("yolov8n_416_int8.tflite", "is neither")])
def test_a_detector_is_no_base(doors, tmp_path, base, words):
    with pytest.raises(InputError, match=words):
        teach(doors, tmp_path / "out.tflite", ModelConfig(path=sample(base)))


@pytest.mark.slow
@pytest.mark.usefixtures("base_model")
def test_an_existing_file_is_replaced_only_by_force(doors, tmp_path):
    (output := tmp_path / "out.tflite").write_bytes(b"precious")
    done = run("teach", doors, "-o", output)
    assert (done.returncode, "--force" in done.stderr, output.read_bytes()) == (2, True, b"precious")
    assert run("teach", doors, "-o", output, "--force").returncode == 0
    assert answers(output, [door("open", 20)]) == ["open"]
