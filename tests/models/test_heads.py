"""Heads that no public sample has, built with the last ops that their exporters leave."""

import numpy as np
import pytest

import edgesight
from edgesight import graph as g
from edgesight.config.schema import ModelConfig
from edgesight.errors import InputError
from edgesight.graph.objects import pack, unpack
from edgesight.graph.tensor import Node, result_of
from edgesight.models.reading import open_variants, read_model
from edgesight.models.structure import EDGETPU_OP

SIDE = 192
CELLS = 24 * 24 + 12 * 12 + 6 * 6
MAGENTA = np.zeros((SIDE, SIDE, 3), np.uint8) + np.uint8([255, 0, 255])


@pytest.fixture
def image():
    return g.placeholder("image", (1, SIDE, SIDE, 3))


def dense(image, on_magenta, otherwise=0.0):
    """A dense layer whose outputs are `on_magenta` for a picture that is all that colour."""
    mean = g.reduce_mean(image, (1, 2))
    lead = (mean[:, :1] + mean[:, 2:]) / 2 - mean[:, 1:2]
    is_magenta = g.cast(lead > 0.9 * g.maximum(g.reduce_max(image), 1.0), "float32")
    shape, base = np.shape(on_magenta), np.broadcast_to(otherwise, np.shape(on_magenta))
    weights = np.reshape(on_magenta - base, (-1, 1))
    return g.fully_connected(is_magenta, weights, base.ravel()).reshape(1, *shape)


def one_row(columns, row, values, rest):
    table = np.full((CELLS, columns), rest, float)
    table[row] = values
    return table


def sure_at(image, row, classes=1, chosen=0):
    return dense(image, one_row(classes, row, np.where(np.arange(classes) == chosen, 3, -9), -9), -9)


def boxes_at(image, row):
    return dense(image, one_row(4, row, [96, 48, 48, 24], 60), 60) * 1.0


def run(tmp_path, image, outputs, picture=MAGENTA, labels=None, **keys):
    path = g.Graph(image, outputs).save(tmp_path / "m.tflite", **({"labels": labels} if labels else {}))
    with edgesight.load(path, backend="xnnpack", optimize=False, **keys) as model:
        return model(picture)


def test_a_yolox_with_one_class_is_no_list_of_six(tmp_path, image):
    row = 24 * 24 + 12 * 3 + 5  # column 5 and row 3, at stride 16
    offsets = dense(image, one_row(4, row, [0.5, 0.5, np.log(3), np.log(2)], 0))
    output = g.concatenate([offsets, g.sigmoid(sure_at(image, row)), g.sigmoid(sure_at(image, row))], 2)
    (found,) = run(tmp_path, image, output).detections
    assert np.multiply(found.box, SIDE) == pytest.approx([64, 40, 112, 72], abs=0.01)
    assert found.score == pytest.approx(0.907, abs=0.001)


@pytest.mark.parametrize(("classes", "count", "has_scores"), [(1, 5, True), (3, 4, False), (2, 21, True)])
def test_a_pose_head_has_any_number_of_keypoints(tmp_path, image, classes, count, has_scores):
    parts = [boxes_at(image, 7), g.sigmoid(sure_at(image, 7, classes, classes - 1))]
    for number in range(count):
        parts += [dense(image, one_row(2, 7, [80 + number, 48], 9)) * 1.0]
        parts += [g.sigmoid(sure_at(image, 7))] * has_scores
    (found,) = run(tmp_path, image, g.concatenate(parts, 2).transpose(0, 2, 1)).detections
    assert (found.class_id, found.box) == (classes - 1, pytest.approx((0.375, 0.1875, 0.625, 0.3125)))
    places = np.array([(point.x, point.y) for point in found.keypoints]) * SIDE
    assert places == pytest.approx(np.array([(80 + number, 48) for number in range(count)]), abs=0.01)


@pytest.mark.parametrize("channels_first", [False, True])
def test_a_mask_head_with_no_metadata(tmp_path, image, channels_first):
    prototypes = np.zeros((48, 48, 32))
    prototypes[..., 3] = np.where(np.arange(48) < 24, 5, -5)  # the left half
    weights = dense(image, one_row(32, 7, np.arange(32) == 3, 0))
    rows = g.concatenate([boxes_at(image, 7), g.sigmoid(sure_at(image, 7, 2)), weights], 2)
    masks = dense(image, prototypes.transpose(2, 0, 1) if channels_first else prototypes)
    (found,) = run(tmp_path, image, [masks, rows.transpose(0, 2, 1)]).detections
    (polygon,) = found.polygons
    assert (*np.min(polygon, 0), *np.max(polygon, 0)) == pytest.approx((0.375, 0.1875, 0.5, 0.3125), abs=0.01)


@pytest.mark.parametrize("classes", [1, 4])
def test_split_outputs_come_in_either_order(tmp_path, image, classes):
    outputs = [g.sigmoid(sure_at(image, 7, classes, classes - 1)), boxes_at(image, 7)]
    (found,) = run(tmp_path, image, outputs).detections
    assert (found.class_id, found.box) == (classes - 1, pytest.approx((0.375, 0.1875, 0.625, 0.3125)))


def test_fomo_s_labels_may_leave_out_the_background(tmp_path, image):
    nothing = np.zeros((24, 24, 3)) + np.array([9, 0, 0])
    cells = nothing.copy()
    cells[2, 3:5], cells[20, 20] = [0, 9, 0], [0, 0, 8]
    (tmp_path / "labels.txt").write_text("can\nbottle\n")
    found = run(tmp_path, image, g.softmax(dense(image, cells, nothing)), labels_file=tmp_path / "labels.txt")
    assert [(each.label, *np.round(np.multiply(each.box, 24))) for each in found.detections] == [
        ("can", 3, 2, 5, 3),
        ("bottle", 20, 20, 21, 21),
    ]


def test_one_sigmoid_and_two_labels_are_two_classes(tmp_path, image):
    output = g.sigmoid(dense(image, np.array([2.0]), -1.0))
    for picture, best, score in ((MAGENTA, "open", 0.881), (MAGENTA * 0, "shut", 0.731)):
        (found,) = run(tmp_path, image, output, picture, ["shut", "open"]).classes
        assert (found.label, found.score) == (best, pytest.approx(score, abs=0.001))


def convolved(image, planes, stride):
    return g.conv2d(
        image, np.random.default_rng(0).normal(size=(planes, 3, 3, 3)), stride=stride, padding="same"
    )


@pytest.mark.parametrize(
    ("network", "words"),
    [
        (lambda x: convolved(x, 30, 16), "a detector with a raw grid"),
        (lambda x: [convolved(x, 18, stride) for stride in (16, 32)], "a detector with raw grids"),
        (lambda x: g.sigmoid(convolved(x, 17, 4)), "heatmaps"),
        (lambda x: g.tanh(convolved(x, 3, 1)), "an enhancer"),
        (lambda x: g.resize(convolved(x, 3, 1), 384, 384), "an upscaler"),
        (lambda x: g.reduce_mean(g.relu(convolved(x, 100, 8)), (1, 2)), "an embedder"),
        (lambda x: dense(x, np.array([40.0])), "a regression"),
    ],
)
def test_another_kind_of_model_is_said_for_what_it_is(tmp_path, image, network, words):
    with pytest.raises(InputError, match=words):
        read_model(g.Graph(image, network(image)).save(tmp_path / "m.tflite"))


def test_an_enhancer_that_ends_in_a_convolution_fails_its_trial(tmp_path, image):
    with pytest.raises(InputError, match="follows the picture's colours"):
        run(tmp_path, image, g.conv2d(image, 0.8 * np.eye(3).reshape(3, 1, 1, 3)))


def test_logits_that_look_like_an_embedding_are_read_when_asked_for(tmp_path, image):
    path = g.Graph(image, dense(image, np.arange(128.0))).save(tmp_path / "m.tflite")
    with pytest.raises(InputError, match='set task = "classification"'):
        read_model(path)
    assert read_model(path, ModelConfig(task="classification")).decoder == "classifier"


def test_one_label_names_the_foreground_of_one_plane(tmp_path, image):
    plane = np.full((SIDE, SIDE, 1), -5.0)
    plane[: SIDE // 4] = 5
    (found,) = run(tmp_path, image, g.sigmoid(dense(image, plane, -5)), labels=["selfie"]).segments
    assert (found.label, found.class_id, found.area) == ("selfie", 1, 0.25)


def test_a_compiled_twin_is_read_as_the_cpu_file_is(tmp_path, image):
    keypoints = [dense(image, one_row(2, 7, 80, 9)) * 1.0, g.sigmoid(sure_at(image, 7))] * 5
    output = g.concatenate([boxes_at(image, 7), g.sigmoid(sure_at(image, 7)), *keypoints], 2).transpose(
        0, 2, 1
    )
    g.Graph(image, output).save(tmp_path / "m.tflite")
    compiled = unpack(g.Graph(image, result_of(Node("CUSTOM", (image,)), output.shape, "float32")).to_bytes())
    compiled.operatorCodes[0].customCode = EDGETPU_OP
    (tmp_path / "m_edgetpu.tflite").write_bytes(pack(compiled))
    assert read_model(tmp_path / "m_edgetpu.tflite").decoder == "yolov8"  # by its shape alone
    for name in ("m.tflite", "m_edgetpu.tflite"):
        twin = open_variants(ModelConfig(path=tmp_path / name)).in_format("edgetpu")
        assert (twin.decoder, twin.layout.class_count) == ("yolo_pose", 1)
