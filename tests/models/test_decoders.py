"""Whatever a network puts out, NaN included, its findings are in order and inside the frame."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from edgesight.drawing import encode_jpeg
from edgesight.models.reading import read_model
from edgesight.values.results import to_plain
from tests.support.networks import fixed_answers

SHAPES = {
    "ssd": [(1, 5, 4), (1, 5), (1, 5), (1,)],
    "yolov5": [(1, 12, 8)],
    "yolov8": [(1, 7, 12)],
    "yolo_nms": [(1, 12, 6)],
    "yolox": [(1, 84, 6)],
    "yolo_pose": [(1, 11, 84)],
    "yolo_masks": [(1, 8, 84), (1, 16, 16, 2)],
    "yolo_split": [(1, 4, 84), (1, 84, 2)],
    "ssd_anchors": [(1, 12, 3), (1, 12, 4), (1, 12, 4)],
    "blazeface": [(1, 224, 16), (1, 224, 1)],
    "yunet": [(1, 20, width) for width in (1, 1, 4, 10)],
    "detr": [(1, 12, 7)],
    "rf_detr": [(1, 12, 4), (1, 12, 3)],
    "detr_softmax": [(1, 12, 4), (1, 12, 3)],
    "yolo_cut": [(1, width, side, side) for width in (64, 3) for side in (4, 2)],
    "nanodet_plus": [(1, 20, 35)],
    "fomo": [(1, 8, 8, 3)],
    "classifier": [(1, 9)],
    "movenet": [(1, 1, 17, 3)],
    "segmentation": [(1, 8, 8, 3)],
}
VALUES = st.floats(0, 1, width=32) | st.floats(-70, 70, width=32) | st.floats(width=32)
WINDOWS = st.sampled_from([(0, 0, 1, 1), (0, -0.4, 1, 1.4), (0.2, 0, 0.8, 1)])


@pytest.fixture(scope="module", params=SHAPES)
def model(request, tmp_path_factory):
    outputs = [np.zeros(shape) for shape in SHAPES[request.param]]
    return read_model(
        fixed_answers(tmp_path_factory.mktemp("model") / "m.tflite", outputs, decoder=request.param)
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@given(st.data(), WINDOWS, st.floats(0, 1))
def test_findings_are_sound(model, data, window, threshold):
    outputs = [data.draw(arrays(np.float32, spec.shape, elements=VALUES)) for spec in model.outputs]
    findings = model.decode(outputs, window, threshold=threshold)
    plain = json.loads(json.dumps(to_plain(findings), allow_nan=False))
    ranks = [found.get("score", found.get("area")) for found in plain]
    assert ranks == sorted(ranks, reverse=True)
    for found in plain:
        assert threshold - 1e-4 <= found.get("score", 1) <= 1
        x0, y0, x1, y1 = found.get("box", (0, 0, 1, 1))
        assert 0 <= x0 <= x1 <= 1 and 0 <= y0 <= y1 <= 1
        assert all(0 <= point[axis] <= 1 for point in found.get("keypoints", ()) for axis in "xy")
    jpeg = encode_jpeg(np.zeros((30, 40, 3), np.uint8), findings)
    assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).shape == (30, 40, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("extreme", [np.inf, -np.inf, np.nan, 3e38])
def test_extreme_values_beside_zeros_raise_no_warning(model, extreme):
    outputs = [np.resize(np.float32([extreme] * 5 + [0, 1, 0]), spec.shape) for spec in model.outputs]
    json.dumps(to_plain(model.decode(outputs, threshold=0.5)), allow_nan=False)
    outputs = [np.full(spec.shape, extreme, np.float32) for spec in model.outputs]
    for found in to_plain(model.decode(outputs, threshold=0.5)):
        assert 0.5 <= found.get("score", 1) <= 1
