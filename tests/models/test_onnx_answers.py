"""Public ONNX files give what their makers' plain decoders do, with no keys but a label file."""

import numpy as np
import pytest

import edgesight
from edgesight.errors import InputError
from tests.support.samples import sample, sample_rgb

RIDERS = "segmentation_input_rotation0.jpg"
UNLABELLED = ("yolox_nano", "deimv2_femto", "nanodet_m320")
ON_RIDERS = {
    "yolox_nano": [("person", 0.83, (0.26, 0.55, 0.62, 1)), ("person", 0.80, (0.03, 0.07, 0.48, 0.97))],
    "deimv2_femto": [
        ("person", 0.69, (0.01, 0.07, 0.35, 0.99)),
        ("horse", 0.67, (0.01, 0.47, 1, 0.99)),
        ("person", 0.64, (0.26, 0.56, 0.61, 0.99)),
    ],
    "nanodet_m320": [
        ("horse", 0.68, (0.24, 0.43, 1, 1)),
        ("person", 0.65, (0.03, 0.07, 0.48, 0.94)),
        ("person", 0.54, (0.25, 0.55, 0.62, 1)),
    ],
    "yolov5n_fp16": [("person", 0.84, (0.27, 0.56, 0.60, 1))],
    "yolov8n_dynamic_size": [
        ("person", 0.91, (0.26, 0.56, 0.61, 1)),
        ("person", 0.75, (0.05, 0.11, 0.49, 0.96)),
    ],
    "yolo26n_end_to_end": [("person", 0.89, (0.26, 0.55, 0.60, 1)), ("person", 0.61, (0, 0.05, 0.29, 1))],
    "yunet_dynamic": [
        ("face", 0.88, (0.15, 0.14, 0.24, 0.26)),
        ("face", 0.86, (0.32, 0.18, 0.42, 0.29)),
        ("face", 0.84, (0.46, 0.64, 0.57, 0.79)),
    ],
}
SLOW = (
    "yolov5n_fp16",
    "yolov8n_dynamic_size",
    "yolo26n_end_to_end",
)  # check_onnx_accuracy.py has their trials

pytestmark = pytest.mark.usefixtures("onnx_read_in_this_process")


def run(name, picture, labels=None):
    path, labels = sample(f"{name}.onnx"), labels and sample(labels)
    with edgesight.load(path, labels=labels, optimize=False, trial=name not in SLOW) as model:
        return model(sample_rgb(picture))


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_RIDERS)
def test_the_riders(name):
    detections = run(name, RIDERS, "coco80.txt" if name in UNLABELLED else None).detections
    for label, score, box in ON_RIDERS[name]:
        expected = (label, pytest.approx(score, abs=0.05), pytest.approx(box, abs=0.04))
        assert expected in [(found.label, found.score, found.box) for found in detections]
    for face in (found for found in detections if found.label == "face"):
        points = np.array([(point.x, point.y) for point in face.keypoints])
        assert ((face.box[:2] < points) & (points < face.box[2:])).all()
        right_eye, left_eye, nose, right_mouth, _ = face.keypoints
        assert right_eye.x < left_eye.x and right_eye.y < nose.y < right_mouth.y


@pytest.mark.slow
def test_a_classifier_s_logits():
    best = run("mobilenet_v2_quant", "parrot.jpg", "imagenet_labels.txt").classes[0]
    assert (best.class_id, best.label) == (88, "macaw")


def test_lost_scores_are_refused():
    with pytest.raises(InputError, match="all but lost"):
        edgesight.load(sample("yolov8n_lost_scores.onnx"))
