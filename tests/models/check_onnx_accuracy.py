"""AP50 of two ONNX detectors on 64 COCO pictures. It is slow, so it runs only when it is named."""

import pytest

from tests.models.test_right_answers import ap50_of
from tests.support.samples import sample

# Of a plain decoder, at threshold 0.05.
REFERENCE_AP50 = {"yolox_nano.onnx": 0.514, "deimv2_femto.onnx": 0.549}


@pytest.mark.parametrize("model", REFERENCE_AP50)
def test_ap50_on_coco(model):
    assert ap50_of(model, "--labels", sample("coco80.txt")) >= REFERENCE_AP50[model] - 0.02
