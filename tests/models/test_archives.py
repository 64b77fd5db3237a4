"""Models that come in a zip, or in another format."""

import zipfile

import numpy as np
import pytest

import edgesight
from edgesight import graph as g
from edgesight import limits
from edgesight.errors import InputError
from edgesight.models.reading import read_model


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("folder", ["", "converted_tflite/"])
def test_teachable_machine_s_zip_works_as_downloaded(tmp_path, folder):
    image = g.placeholder("image", (1, 224, 224, 3))
    light = g.reduce_mean(image).reshape(1, 1)
    files = {
        f"{folder}model_unquant.tflite": g.Graph(
            image, g.softmax(g.concatenate([light, -light], 1))
        ).to_bytes(),
        f"{folder}labels.txt": "0 Lamp on\n1 Lamp off\n",
        f"__MACOSX/{folder}._model_unquant.tflite": "",
    }
    path = zipped(tmp_path / "converted_tflite.zip", files)
    assert read_model(path).warnings == ()
    with edgesight.load(path) as model:
        (found,) = model(np.zeros((48, 64, 3), np.uint8)).classes
    assert (found.label, found.score) == ("Lamp off", pytest.approx(0.881, abs=0.001))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"keras_model.h5": "", "labels.txt": ""}, "keras_model.h5 is a Keras model.*from_keras_model"),
        ({"model.json": "", "weights.bin": ""}, "holds no .tflite"),
        ({"a.tflite": "", "b.tflite": ""}, r"2 models \(a.tflite, b.tflite\)"),
        ({"a.tflite": "<html>"}, "not a TFLite model"),
        ({"a.tflite": "", "labels.txt": "x" * (limits.LABEL_BYTES + 1)}, "limit of 2 MiB"),
        ({"a.tflite": "", "labels.txt": "é".encode("utf-16")}, "not UTF-8"),
        (dict.fromkeys(map(str, range(limits.ZIP_FILES + 1)), ""), "limit of 10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_zip_that_will_not_do_is_refused_with_the_cause(tmp_path, files, words):
    with pytest.raises(InputError, match=words):
        read_model(zipped(tmp_path / "m.zip", files))


def test_a_zip_that_is_cut_short_or_could_expand_without_bound(tmp_path):
    path = zipped(tmp_path / "m.zip", {"a.tflite": "x" * 100}, zipfile.ZIP_BZIP2)
    with pytest.raises(InputError, match="unzip it first"):
        read_model(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="truncated"):
        read_model(path)


@pytest.mark.parametrize(
    ("name", "content", "command"),
    [
        ("best.pt", b"", "yolo export"),
        ("model.keras", b"", "from_keras_model"),
        ("renamed.tflite", b"\x89HDF\r\n\x1a\n", "from_keras_model"),
        ("renamed.tflite", {"best/data.pkl": ""}, "yolo export"),
    ],
)
def test_another_format_gets_the_command_that_exports_it(tmp_path, name, content, command):
    if isinstance(content, dict):
        zipped(tmp_path / name, content)
    else:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=command):
        read_model(tmp_path / name)
