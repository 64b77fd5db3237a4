"""Whole-graph int8: what it keeps of a model's answers, and what `optimize --int8` says of that."""

import json
import math

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesight import graph as g
from edgesight.cli.optimize import optimize
from edgesight.graph.editor import Editor
from edgesight.graph.objects import pack, unpack
from edgesight.graph.quantising import quantise
from edgesight.inference.fidelity import fidelity
from edgesight.values.results import Detection
from tests.graph.test_resizing import noise, run
from tests.models.test_right_answers import ap50
from tests.support.samples import SSD, YOLOX, coco64, sample
from tests.support.system import edgesight


def folder_of(path, pictures):
    path.mkdir()
    for picture in pictures:
        (path / picture.name).symlink_to(picture)
    return path


@settings(max_examples=8)
@given(st.integers(0, 99))
def test_boxes_in_pixels_and_scores_never_share_a_scale(seed):
    random, picture = np.random.default_rng(seed), g.placeholder("picture", (1, 16, 16, 3))
    gains = np.geomspace(0.05, 1, 8).reshape(8, 1, 1, 1)  # unlike ranges, which one scale would lose
    features = g.silu(g.conv2d(picture, gains * random.normal(0, 0.3, (8, 3, 3, 3))))
    boxes, scores = (g.conv2d(features, random.normal(0, 0.3, (count, 1, 1, 8))) for count in (4, 2))
    content = g.Graph(picture, g.concatenate([boxes * 400, g.sigmoid(scores)], -1)).to_bytes()
    outcome = quantise(model := unpack(content), lambda: (noise((16, 16), n) for n in range(16)), (-4, 4))
    assert outcome == (3, [])
    expected, got = (run(each, noise((16, 16), 99).clip(-3, 3)) for each in (content, pack(model)))
    errors = np.abs(got - expected)
    assert errors[..., 4:].mean() < 0.01
    assert errors[..., :4].mean() < 0.03 * expected[..., :4].std()


@pytest.mark.slow
def test_int8_yolox_keeps_its_ap50_on_pictures_that_it_was_not_calibrated_on(tmp_path):
    pictures, output = sorted(coco64().glob("*.jpg")), tmp_path / "int8.tflite"
    taught, others = folder_of(tmp_path / "taught", pictures[:12]), pictures[12:]
    done = edgesight("optimize", sample(YOLOX), "-o", output, "--int8", taught)
    assert "calibrated on 9 pictures" in done.stdout and "On 3 other pictures, AP50" in done.stdout

    editor = Editor(unpack(output.read_bytes()), 0)
    layers = [each for each in editor.operators if "CONV" in editor.op_name(each)]
    assert {editor.dtype(each.outputs[0]) for each in layers} == {"int8"}

    def score(model):
        lines = edgesight("infer", "-m", model, "--no-optimize", "--threshold", 0.05, *others).stdout
        return ap50(coco64(), map(json.loads, lines.splitlines()))

    assert score(output) >= score(sample(YOLOX)) - 0.03 > 0.3


@pytest.mark.parametrize(
    ("name", "count", "cause"), [(SSD, 8, "it is quantised already"), (YOLOX, 3, "it has 3 pictures")]
)
def test_what_cannot_be_quantised_is_refused(name, count, cause, tmp_path):
    taught = folder_of(tmp_path / "taught", sorted(coco64().glob("*.jpg"))[:count])
    arguments = [sample(name), "-o", tmp_path / "out.tflite", "--int8", taught]
    assert cause in str(CliRunner().invoke(optimize, list(map(str, arguments))).exception)
    assert not (tmp_path / "out.tflite").exists()


def test_fidelity_falls_with_each_lost_or_false_detection():
    cat, dog = Detection("cat", 0, 0.9, (0, 0, 0.4, 0.4)), Detection("dog", 1, 0.8, (0.5, 0.5, 1, 1))
    ghost = Detection("dog", 1, 0.95, cat.box)
    figures = [
        fidelity("detection", [[cat, dog]], [copy]).figure for copy in ([cat, dog], [cat], [ghost, cat], [])
    ]
    assert figures == [1, 0.5, 0.25, 0]
    assert math.isnan(fidelity("detection", [[]], [[cat]]).figure)
