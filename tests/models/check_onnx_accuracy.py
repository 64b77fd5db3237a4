"""The slow checks of public ONNX files: AP50 on 64 COCO pictures, and the larger ones' trials."""

import pytest

import edgesight
from tests.models.test_onnx_answers import RIDERS, SLOW
from tests.models.test_right_answers import ap50_of
from tests.support.samples import sample, sample_rgb

# Of a plain decoder, at threshold 0.05.
REFERENCE_AP50 = {"yolox_nano.onnx": 0.514, "deimv2_femto.onnx": 0.549}


@pytest.mark.parametrize("model", REFERENCE_AP50)
def test_ap50_on_coco(model):
    assert ap50_of(model, "--labels", sample("coco80.txt")) >= REFERENCE_AP50[model] - 0.02


@pytest.mark.parametrize("name", SLOW)
def test_it_passes_its_trial(name):
    with edgesight.load(sample(f"{name}.onnx")) as model:
        assert model(sample_rgb(RIDERS)).detections[0].label == "person"
