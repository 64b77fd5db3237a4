"""Whole models on the numpy backend."""

import cv2
import numpy as np
import pytest

import edgesight
from edgesight import graph as g
from edgesight.errors import InputError
from edgesight.graph.rewrites import rewrite
from edgesight.worker.runtimes import WorkerSpec
from edgesight.worker.runtimes import numpy as backend
from tests.support.answers import ANSWERS, BARE_SSD, cats_and_a_dog
from tests.support.samples import SSD, sample, sample_rgb
from tests.support.scene import still_life


def open_numpy(path):
    return backend.open_session(WorkerSpec("numpy", str(path)))


@pytest.mark.parametrize("answer", [each for each in ANSWERS if each.model != BARE_SSD], ids=str)
def test_right_answers(answer):
    assert answer.check(backend="numpy").backend == "numpy"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov8n_416_int8", "yolov8n_224_float_io", "yolov5n_640_uint8"])
def test_yolo_finds_what_the_runtime_finds(name):
    def detect(backend, threshold):
        path = sample(f"{name}.tflite")
        with edgesight.load(path, backend=backend, threshold=threshold, optimize=False) as model:
            return model(sample_rgb("segmentation_input_rotation0.jpg")).detections

    # Below this, people overlap, and the runtime's own two kinds of kernel choose different boxes.
    expected, found = detect("builtin", 0.65), detect("numpy", 0.5)
    assert expected
    for wanted in expected:
        nearest = min(found, key=lambda each: np.abs(np.subtract(each.box, wanted.box)).max())
        assert nearest.class_id == wanted.class_id
        assert nearest.box == pytest.approx(wanted.box, abs=0.05)
        assert nearest.score == pytest.approx(wanted.score, abs=0.1)


def test_the_self_test_detector(colour_model, tmp_path):
    picture = cv2.imread(str(still_life(tmp_path / "blue.jpg", "blue")))[..., ::-1]
    with edgesight.load(colour_model["path"], backend="numpy") as model:
        (found,) = model(picture).detections
    assert found.label == "blue"
    assert found.box == pytest.approx((0.25, 0.25, 0.5, 0.75), abs=0.03)


@pytest.mark.slow
def test_a_model_rewritten_to_int8(tmp_path):
    assert rewrite(sample(SSD), tmp_path / "int8.tflite")
    with edgesight.load(tmp_path / "int8.tflite", backend="numpy", threshold=0.4) as model:
        cats_and_a_dog(model(sample_rgb("cats_and_dogs.jpg")))


@pytest.mark.parametrize(
    ("name", "op"),
    [("unknown_custom_op", "fake-op-double"), ("keras_lstm_mnist_ptq", "UNIDIRECTIONAL_SEQUENCE_LSTM")],
)
def test_a_missing_op_is_named_at_load(name, op):
    with pytest.raises(InputError, match=f"lacks the op {op}$"):
        open_numpy(sample(f"{name}.tflite"))


def test_the_user_hears_of_every_missing_op(tmp_path):
    image = g.placeholder("image", (1, 32, 32, 3))
    scores = g.softmax(g.sin(g.cos(g.reduce_mean(image, (1, 2)))))
    path = g.Graph(image, scores).save(tmp_path / "waves.tflite", labels=["a", "b", "c"])
    with pytest.raises(InputError, match=r"waves\.tflite.*lacks the op COS, SIN"):
        edgesight.load(path, backend="numpy")


def test_a_truncated_file_is_refused(tmp_path):
    path = tmp_path / "half.tflite"
    path.write_bytes(sample(SSD).read_bytes()[:2_000_000])
    with pytest.raises(InputError, match="damaged"):
        open_numpy(path)


def test_a_huge_tensor_is_refused_before_it_is_made(tmp_path):
    image = g.placeholder("image", (1, 32, 32, 3))
    path = g.Graph(image, g.reduce_mean(g.resize(image, 30_000, 30_000))).save(tmp_path / "huge.tflite")
    with pytest.raises(InputError, match="passes the limit of 128 MiB"):
        open_numpy(path)
