import json
import shutil
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from edgesight import graph as g
from edgesight.cameras.frame import RgbPicture
from edgesight.cli import optimize
from edgesight.config.schema import ModelConfig
from edgesight.errors import EdgesightError
from edgesight.graph.objects import load_schema, pack
from edgesight.graph.rewrites import centre_filters, rewrite, with_float_ends
from edgesight.inference.agreement import compare, raw_findings
from edgesight.models.preprocess import preprocess
from edgesight.models.reading import read_model
from edgesight.worker.runtimes import WorkerSpec
from edgesight.worker.runtimes.interpreter import InterpreterSession
from tests.graph.strategies import seeds
from tests.models.test_right_answers import ap50
from tests.support.samples import BIRDS, SSD, coco64, sample, sample_rgb
from tests.support.system import edgesight

SMALL = "mobilenet_v1_0.5_160_quant.tflite"
DEEPLAB = "deeplabv3_mnv2_dm05_pascal_quant.tflite"
FLOAT = "mobilenet_v1_0.25_224_float_metadata.tflite"


def run(model, picture):
    (tensor,), window, *_ = preprocess(model, RgbPicture(sample_rgb(picture)))
    return raw_findings(model, InterpreterSession(WorkerSpec("", str(model.path))).invoke([tensor]), window)


@given(st.integers(0, 255), st.sampled_from([0, 3]), seeds)
def test_filters_move_by_half_a_step_at_most_and_only_in_channels_that_overflow(zero_point, axis, random):
    stored = random.normal(zero_point, 50, (6, 3, 3, 6)).clip(0, 255).astype(np.uint8)
    weights, growth = centre_filters(stored, zero_point, axis)
    before, after = (
        np.moveaxis(x, axis, 0).reshape(6, -1) for x in (stored.astype(int) - zero_point, weights)
    )
    errors, fitted = np.abs(after * growth[:, None] - before).max(1), np.abs(before).max(1) <= 127
    assert np.abs(weights).max() <= 127
    assert (errors <= growth / 2 + 1e-3).all()
    assert not errors[fitted].any()


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        (SSD, "cats_and_dogs.jpg"),
        (BIRDS, "parrot.jpg"),
        (SMALL, "cat.bmp"),
        (DEEPLAB, "bird_segmentation.bmp"),
    ],
)
def test_a_rewritten_model_looks_and_answers_like_the_original(name, picture, tmp_path):
    assert rewrite(sample(name), tmp_path / name) == ["uint8 to per-channel int8"]
    before, after = (read_model(path, ModelConfig()) for path in (sample(name), tmp_path / name))
    for part in ("input", "outputs", "pixels", "decoder"):
        assert getattr(after, part) == getattr(before, part)
    expected, got = run(before, picture), run(after, picture)
    comparison = compare(before.task, expected, got)
    assert comparison.is_conclusive and not comparison.difference
    assert rewrite(after.path, tmp_path / "again.tflite") == []


@pytest.mark.slow
def test_the_rewritten_ssd_keeps_its_ap50(tmp_path):
    def score(model):
        done = edgesight(
            "infer", "-m", model, "--backend", "xnnpack", "--no-optimize", "--threshold", 0.05, coco64()
        )
        return ap50(coco64(), map(json.loads, done.stdout.splitlines()))

    rewrite(sample(SSD), tmp_path / SSD)
    assert score(tmp_path / SSD) >= score(sample(SSD)) - 0.01 > 0.3


@pytest.mark.parametrize(
    "name", [FLOAT, "yolov8n_416_int8.tflite", "mobilenet_v1_0.5_160_quant_edgetpu.tflite"]
)
def test_other_models_are_left_alone(name, tmp_path):
    assert rewrite(sample(name), tmp_path / name) == []
    assert not (tmp_path / name).exists()


def test_float_ends_keep_the_values_and_the_signature(tmp_path):
    x = g.placeholder("x", (4,), "int8", scale=0.5, zero_point=-10)
    graph = g.Graph(x, g.quantise(g.dequantise(x) * 2, "uint8", 0.25, 3))
    content, added = with_float_ends(graph.to_bytes(), outputs=True)
    (tmp_path / "float.tflite").write_bytes(content)
    assert added == 2
    assert g.Chain(tmp_path / "float.tflite")([0, 0.5, 7, 100]).tolist() == [0, 1, 14, 63]


@pytest.mark.slow
def test_optimize_keeps_labels_that_only_the_catalogue_knew(tmp_path):
    CliRunner().invoke(optimize.optimize, [str(sample(DEEPLAB)), "-o", str(tmp_path / "out.tflite")])
    assert read_model(tmp_path / "out.tflite", ModelConfig()).labels[3] == "bird"


@pytest.mark.slow
def test_optimize_writes_a_model_with_the_originals_labels(tmp_path):
    original = shutil.copy(sample(SSD), tmp_path)
    done = edgesight(
        "optimize", original, "-o", tmp_path / "out.tflite", "--sample", sample("cats_and_dogs.jpg")
    )
    assert done.returncode == 0, done.stderr
    assert "uint8 to per-channel int8" in done.stdout and " ms after" in done.stdout
    assert zipfile.ZipFile(tmp_path / "out.tflite").namelist() == zipfile.ZipFile(original).namelist()
    assert (tmp_path / SSD).read_bytes() == sample(SSD).read_bytes()


@pytest.mark.slow
def test_optimize_copies_what_it_cannot_improve(tmp_path):
    done = CliRunner().invoke(optimize.optimize, [str(sample(FLOAT)), "-o", str(tmp_path / "out.tflite")])
    assert "no rewrite applies" in done.output
    assert (tmp_path / "out.tflite").read_bytes() == sample(FLOAT).read_bytes()


def test_optimize_never_overwrites_the_original(tmp_path):
    original = shutil.copy(sample(SMALL), tmp_path)
    (tmp_path / "link.tflite").symlink_to(original)
    done = CliRunner().invoke(optimize.optimize, [original, "-o", str(tmp_path / "link.tflite")])
    assert "this is the original" in str(done.exception)


@pytest.mark.slow
def test_optimize_rejects_a_rewrite_that_disagrees(tmp_path, monkeypatch):
    def botch(_, source, target, labels, timeout):
        model = load_schema().ModelT.InitFromPackedBuf(source.read_bytes(), 0)
        largest = max(
            (buffer for buffer in model.buffers if buffer.data is not None), key=lambda b: len(b.data)
        )
        largest.data = largest.data[::-1].copy()
        target.write_bytes(pack(model))
        return ["reversed weights"]

    monkeypatch.setattr(optimize, "call_isolated", botch)
    arguments = [sample(SMALL), "-o", tmp_path / "out.tflite", "--sample", sample("cat.bmp")]
    done = CliRunner().invoke(optimize.optimize, list(map(str, arguments)))
    assert isinstance(done.exception, EdgesightError) and "disagrees on 1 of 1" in str(done.exception)
    assert not (tmp_path / "out.tflite").exists()
