"""Each family of outputs, as a real file through a real runtime."""

import numpy as np
import pytest

import edgesight
from edgesight import graph as g
from edgesight.errors import InputError
from edgesight.models.reading import read_model
from tests.support.networks import fixed_answers, ssd_rows
from tests.support.samples import sample

SQUARE = np.zeros((64, 64, 3), np.uint8)
PETS = ["cat", "dog", "bird"]
CELLS = 8 * 8 + 4 * 4 + 2 * 2


def run(path, picture=SQUARE, **keys):
    with edgesight.load(path, backend="xnnpack", threads=1, optimize=False, **keys) as model:
        return model(picture)


def summary(result):
    return [(d.label, round(d.score, 2), tuple(np.round(d.box, 3))) for d in result.detections]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)], ids=["tf1", "tf2"])
@pytest.mark.parametrize("rows", [[], [(0.1, 0.2, 0.5, 0.6, 1, 0.9)]], ids=["empty", "dog"])
def test_ssd_outputs_in_either_order(tmp_path, order, rows):
    outputs = ssd_rows(*rows)
    path = fixed_answers(tmp_path / "m.tflite", [outputs[n] for n in order], labels=PETS)
    assert summary(run(path)) == [("dog", 0.9, (0.2, 0.1, 0.6, 0.5))][: len(rows)]


@pytest.mark.parametrize("unit", [1, 64], ids=["fractions", "pixels"])
@pytest.mark.parametrize("family", ["yolov5", "yolov8"])
def test_yolo_boxes_in_either_unit(tmp_path, family, unit):
    centre_and_size = np.array([0.5, 0.25, 0.5, 0.25]) * unit
    if family == "yolov5":
        output = np.zeros((3 * CELLS, 8))
        output[7], output[8] = [*centre_and_size, 0.9, 0, 0, 1], [*centre_and_size, 0.8, 0, 0, 1]
    else:
        output = np.zeros((7, CELLS))
        output[:, 7], output[:, 8] = [*centre_and_size, 0, 0, 0.9], [*centre_and_size, 0, 0, 0.8]
    path = fixed_answers(tmp_path / "m.tflite", [output[None]], labels=PETS)
    assert read_model(path).decoder == family
    assert summary(run(path)) == [("bird", 0.9, (0.25, 0.125, 0.75, 0.375))]


def test_yolo_with_nms_drops_padding_and_clips(tmp_path):
    rows = np.zeros((1, 300, 6))
    rows[0, 0] = [-0.1, 0.2, 0.5, 1.2, 0.8, 1]
    path = fixed_answers(tmp_path / "m.tflite", [rows], labels=PETS)
    assert summary(run(path, threshold=0)) == [("dog", 0.8, (0, 0.2, 0.5, 1))]


def test_scores_lost_to_a_shared_scale_are_refused(tmp_path):
    image = g.placeholder("image", (1, 64, 64, 3))
    output = g.quantise(
        g.constant(np.zeros((1, 7, CELLS), "float32")) + g.reduce_max(image), "int8", 1.6, -128
    )
    with pytest.raises(InputError, match="export the model again"):
        read_model(g.Graph(image, output).save(tmp_path / "m.tflite", labels=PETS))


@pytest.mark.parametrize(
    ("shape", "dtype", "quantisation"),
    [
        ((1, 8, 8, 3), "float32", {}),
        ((1, 8, 8, 3), "uint8", {"scale": 1 / 255}),
        ((1, 8, 8, 3), "int8", {"scale": 1 / 255, "zero_point": -128}),
        ((1, 3, 8, 8), "float32", {}),
        ((1, 3, 8, 8), "int8", {"scale": 1 / 255, "zero_point": -128}),
        ((1, 8, 8, 1), "uint8", {"scale": 1 / 255}),
        ((1, 1, 8, 8), "float32", {}),
        ((1, 8, 8), "float32", {}),
    ],
)
def test_the_same_real_values_reach_every_kind_of_input(tmp_path, shape, dtype, quantisation):
    image = g.placeholder("image", shape, dtype, **quantisation)
    mean = g.reduce_mean(g.dequantise(image) if quantisation else image).reshape(1, 1)
    scaling = {} if quantisation else {"mean": [0], "std": [255]}
    graph = g.Graph(image, g.concatenate([mean, 1 - mean], 1))
    path = graph.save(tmp_path / "m.tflite", labels=["light", "dark"], **scaling)
    with edgesight.load(path, backend="xnnpack", threshold=0, optimize=False) as model:
        for level in (0, 128, 255):
            scores = {found.label: found.score for found in model(SQUARE + level).classes}
            assert scores.get("light", 0) == pytest.approx(level / 255, abs=0.002)


def test_channels_first_keeps_red_red(tmp_path):
    image = g.placeholder("image", (1, 3, 8, 8))
    graph = g.Graph(image, g.reduce_mean(image, (2, 3)))
    path = graph.save(tmp_path / "m.tflite", labels=["red", "green", "blue"], mean=[0], std=[255])
    assert [found.label for found in run(path, SQUARE + np.uint8([255, 0, 0])).classes] == ["red"]


def test_logits_become_probabilities(tmp_path):
    path = fixed_answers(tmp_path / "m.tflite", [[np.log([2, 6, 2]) - 1]], labels=PETS, mean=[0], std=[1])
    assert [(found.label, round(found.score, 3)) for found in run(path).classes] == [("dog", 0.6)]


def test_an_unrecognised_model_shows_its_tensors_and_the_keys(tmp_path):
    path = fixed_answers(tmp_path / "odd.tflite", [np.zeros((1, 9, 50))])
    with pytest.raises(InputError) as refusal:
        read_model(path)
    for part in ("odd.tflite", "[1, 64, 64, 3]", "[1, 9, 50]", "decoder =", "task ="):
        assert part in str(refusal.value)
    assert run(path, decoder="yolov8").detections == ()


def test_an_unknown_op_is_named():
    with pytest.raises(InputError, match="fake-op-double"):
        run(sample("unknown_custom_op.tflite"))


def test_a_grey_input_of_rank_three_runs():
    assert run(sample("keras_lstm_mnist_ptq.tflite"), threshold=0).classes


def test_a_compiled_model_finds_its_twin(tmp_path):
    for name in ("mobilenet_v1_0.5_160_quant.tflite", "mobilenet_v1_0.5_160_quant_edgetpu.tflite"):
        (tmp_path / name).symlink_to(sample(name))
    assert run(tmp_path / name, threshold=0).backend == "xnnpack"
