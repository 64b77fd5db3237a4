"""A real YOLOv8, cut as each NPU's tools cut it, finds what the whole model does."""

import numpy as np
import pytest

import edgesight
from edgesight import graph as g
from edgesight.config.schema import ModelConfig
from edgesight.graph.objects import pack, unpack
from edgesight.graph.tensor import Node, result_of
from edgesight.inference.sizes import at_size
from edgesight.models.reading import read_model
from edgesight.models.structure import EDGETPU_OP
from tests.support.samples import sample, sample_rgb

WHOLE = "yolov8n_224_float_io.tflite"
RIDERS = "segmentation_input_rotation0.jpg"
# The numbers of the tensors that become its outputs.
CUTS = {
    "six maps": [385, 344, 361, 351, 378, 368],
    "three maps": [352, 369, 386],
    "three maps, channels first": [387, 370, 353],
    "two tables of logits": [405, 390],
    "two tables, with probabilities": [390, 406],
    "one table": [389],
}


def cut(path, tensors):
    model = unpack(sample(WHOLE).read_bytes())
    model.subgraphs[0].outputs, model.signatureDefs, model.metadata = tensors, None, None
    path.write_bytes(pack(model))
    return path


def found_by(path):
    keys = {"backend": "xnnpack", "optimize": False, "threshold": 0.3}
    with edgesight.load(path, labels=sample("coco80.txt"), **keys) as model:
        return model(sample_rgb(RIDERS)).detections


@pytest.fixture(scope="module")
def expected():
    return found_by(sample(WHOLE))


def assert_alike(found, expected):
    assert len(found) == len(expected) >= 3
    for whole in expected:
        wanted = (whole.label, pytest.approx(whole.score, abs=0.02), pytest.approx(whole.box, abs=0.03))
        assert wanted in [(each.label, each.score, each.box) for each in found]


@pytest.mark.slow
@pytest.mark.parametrize("name", CUTS)
def test_a_cut_head_finds_what_the_whole_one_does(tmp_path, expected, name):
    assert_alike(found_by(cut(tmp_path / "m.tflite", CUTS[name])), expected)


def compiled(path, *shapes):
    """A file whose ops are hidden, as an Edge TPU's are."""
    image = g.placeholder("image", (1, 224, 224, 3))
    outputs = [result_of(Node("CUSTOM", (image,)), shape, "float32") for shape in shapes]
    model = unpack(g.Graph(image, outputs).to_bytes())
    model.operatorCodes[0].customCode = EDGETPU_OP
    path.write_bytes(pack(model))
    return read_model(path, ModelConfig(labels_file=sample("coco80.txt")))


@pytest.mark.parametrize("is_sigmoid", [False, True])
def test_with_its_ops_hidden_the_values_tell_logits_from_probabilities(tmp_path, is_sigmoid):
    """These are Frigate's outputs, with each cell's best score. They are decoded at a smaller input too."""
    model = compiled(tmp_path / "m.tflite", (1, 1029, 1), (1, 1029, 64), (1, 1029, 80))
    for (width, height), cells in (((224, 224), 1029), ((128, 64), 168)):
        bins, logits = np.zeros((1, cells, 64), np.float32), np.full((1, cells, 80), -4, np.float32)
        row = width // 8 * 3 + 5
        bins[0, row, 2::16], logits[0, row, 17] = 50, 2
        scores = 1 / (1 + np.exp(-logits)) if is_sigmoid else logits
        outputs = [scores.max(axis=2, keepdims=True), bins, scores]
        (found,) = at_size(model, (width, height)).decode(outputs, threshold=0.5)
        assert (found.label, found.score) == ("horse", pytest.approx(0.881, abs=0.001))
        assert np.multiply(found.box, (width, height) * 2) == pytest.approx((28, 12, 60, 44))
