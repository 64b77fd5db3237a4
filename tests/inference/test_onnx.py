"""ONNX models on ONNX Runtime: reading them, their workers, and what they must never do."""

import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from edgesight import limits
from edgesight.cli.bench import bench
from edgesight.config.schema import CameraConfig, Config, ModelConfig
from edgesight.doctor.probe import write_onnx_probe
from edgesight.doctor.report import check_backends
from edgesight.errors import InputError, Unavailable
from edgesight.models.reading import read_model
from tests.inference.parts import CLASSIFIER, picture
from tests.support.samples import sample
from tests.support.system import tool

pytestmark = pytest.mark.slow


BIRDS, FACES, MACAW = "mobilenet_v2_quant.onnx", "yunet_dynamic.onnx", 88
RIDERS = "segmentation_input_rotation0.jpg"


def sees_the_macaw(predictor):
    result = predictor.predict(picture("parrot.jpg"))
    assert result.classes[0].class_id == MACAW
    return result.backend


def test_a_killed_worker_is_replaced_by_one_that_loads_the_bytes_that_were_checked(start, tmp_path):
    (path := tmp_path / "birds.tflite").write_bytes(sample(BIRDS).read_bytes())  # its name doesn't matter
    predictor = start(path=path)
    assert sees_the_macaw(predictor) == "onnx"
    (pid,) = predictor.worker_pids()
    assert "/cv2" not in Path(f"/proc/{pid}/maps").read_text()
    path.write_bytes(b"")
    os.kill(pid, signal.SIGKILL)
    assert sees_the_macaw(predictor) == "onnx"
    assert predictor.stats().failures == 1


def test_a_list_passes_over_backends_that_cannot_take_it(start):
    predictor = start("xnnpack", "onnx:absent", "onnx", path=sample(BIRDS))
    assert sees_the_macaw(predictor) == "onnx"
    assert "onnx:absent: ONNX Runtime has no such provider" in predictor.stats().reason
    with pytest.raises(InputError, match="is in the onnx format, which needs onnx"):
        start("xnnpack", path=sample(BIRDS))
    with pytest.raises(InputError, match="is in the tflite format, which needs xnnpack"):
        start("onnx")
    with pytest.raises(Unavailable, match="no such provider"):
        start("onnx:absent", path=sample(BIRDS))


def test_a_dynamic_input_gets_the_several_sizes(start):
    config = Config(models={"pets": ModelConfig()}, cameras={"door": CameraConfig(source="0", model="pets")})
    predictor = start(path=sample(FACES), optimize=True, config=config)
    assert {(128, 128), (640, 384), (640, 640)} <= set(predictor.input_sizes())
    result, given = predictor.predict_with_input(picture(RIDERS), 0.7, (256, 256))
    assert given.tensors[0].shape == (1, 3, 256, 256)
    assert sorted(round(each.box[0], 1) for each in result.detections) == pytest.approx(
        [0.15, 0.32, 0.46], abs=0.06
    )


def test_a_detr_on_a_vision_transformer_is_scaled_as_for_imagenet(tmp_path):
    """DEIMv2's larger sizes have the outputs of its smallest, but another scaling."""
    model = onnx.load(sample("deimv2_femto.onnx"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((8, 3, 16, 16), np.float32), "patch"))
    model.graph.node.append(onnx.helper.make_node("Conv", ["images", "patch"], ["patches"], strides=[16, 16]))
    onnx.save(model, path := tmp_path / "large.onnx")
    assert "ImageNet's is a guess" in " ".join(read_model(path).warnings)


@pytest.fixture
def split(tmp_path):
    """Gives the path of a tiny model whose one weight is in a separate file, at the place given."""
    (folder := tmp_path / "models").mkdir()
    write_onnx_probe(path := folder / "split.onnx")
    model = onnx.load(path)
    (filters,) = model.graph.initializer
    for file in (folder / "weights", tmp_path / "outside"):
        file.write_bytes(filters.raw_data)
    (folder / "link").symlink_to(tmp_path / "outside")
    filters.ClearField("raw_data")
    filters.data_location = onnx.TensorProto.EXTERNAL

    def with_place(**place):
        filters.external_data.extend(onnx.StringStringEntryProto(key=k, value=v) for k, v in place.items())
        path.write_bytes(model.SerializeToString())
        return path

    return with_place


def test_separate_weights_are_read_from_beside_the_model(split, start):
    path, pixels = split(location="weights"), np.full((1, 8, 8, 3), 7, np.uint8)
    predictor = start("onnx", path=path, task="classification")
    (weights := path.with_name("weights")).write_bytes(bytes(weights.stat().st_size))
    assert (predictor.invoke_raw(pixels)[0] == 7).all()
    assert read_model(path, predictor.settings).digest != predictor.model.digest


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ({"location": "../outside"}, "read only from a file beside the model"),
        ({"location": "{folder}/outside"}, "read only from a file beside the model"),
        ({"location": "link"}, "read only from a file beside the model"),
        ({"location": "lost"}, "put lost beside it"),
        ({"location": "weights", "offset": "-8"}, "truncated or damaged"),
        ({"location": "weights", "length": "4000"}, "truncated or damaged"),
        ({"location": "huge"}, "larger than the limit of 256 MiB"),
    ],
)
def test_weights_anywhere_else_or_too_large_are_refused(split, tmp_path, place, cause):
    path = split(**{key: value.format(folder=tmp_path) for key, value in place.items()})
    with path.with_name("huge").open("wb") as file:
        file.truncate(limits.MODEL_BYTES + 1)
    with pytest.raises(InputError, match=cause):
        read_model(path)


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_file_is_one_clear_error(tmp_path, seed):
    content, chance = sample(FACES).read_bytes(), random.Random(seed)
    cut = chance.randrange(100, len(content) // 2)
    (path := tmp_path / "cut.onnx").write_bytes(content[:cut] + chance.randbytes(seed * 1000))
    with pytest.raises(InputError, match=r"^\S+cut\.onnx: the model file is truncated or damaged"):
        read_model(path)


def test_with_no_runtime_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("edgesight.models.onnx_file.PACKAGES", ["a_package_that_is_absent"])
    with pytest.raises(InputError, match=r"ONNX Runtime is not installed; .*install"):
        read_model(sample(FACES))


def test_doctor_and_bench_know_it():
    assert [each.verdict for each in check_backends(Config()) if each.name == "onnx"] == ["ok"]
    report = json.loads(CliRunner().invoke(bench, ["-m", str(sample(FACES)), "--runs", "1", "--json"]).stdout)
    assert (report["best"], report["backends"][0]["ops_claimed"]) == ("onnx", 163)


RUN = """
import sys, edgesight
with edgesight.load(sys.argv[1]) as model:
    print(model(sys.argv[2]).classes[0].class_id)
"""


def test_a_tflite_model_needs_no_part_of_onnx(tmp_path):
    for package in ("onnx", "onnxruntime"):
        (tmp_path / f"{package}.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    command = [sys.executable, "-c", RUN, sample(CLASSIFIER), sample("cat.bmp")]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
    assert not (tmp_path / "imported").exists()


def test_loading_and_running_makes_no_connection(tmp_path):
    """The runtime also stores what it means to send later, in the home folder."""
    (home := tmp_path / "home").mkdir()
    listen = [
        tool("unshare"),
        "--map-root-user",
        "--net",
        sys.executable,
        Path(__file__).with_name("packets.py"),
    ]
    command = [*listen, tool("ip"), sys.executable, "-c", RUN, sample(BIRDS), sample("parrot.jpg")]
    own = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    said = subprocess.check_output(command, env=own | {"HOME": str(home)}, text=True)
    assert said.splitlines() == [str(MACAW), "packets: 0; the listener works: True"]
    assert not list(home.rglob("*"))
