import dataclasses

import numpy as np
import psutil
import pytest

import edgesight
from edgesight.errors import InputError


def test_load_gives_a_frozen_result_and_takes_its_worker_away(colour_model):
    before = set(psutil.Process().children())
    bgr = np.zeros((60, 80, 3), np.uint8)
    bgr[10:40, 20:60, 2] = 255
    with edgesight.load(colour_model["path"], backend="xnnpack") as model:
        result = model(bgr[..., ::-1])
        for wrong in (bgr[..., 0], bgr.astype(float), "cat.jpg"):
            with pytest.raises(InputError, match="expected a uint8 array"):
                model(wrong)
    assert (result.width, result.height, result.model, result.backend) == (80, 60, "colours", "xnnpack")
    assert [found.label for found in result.detections] == ["red"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.width = 1
    with pytest.raises(InputError, match="closed"):
        model(bgr)
    assert set(psutil.Process().children()) <= before


def test_a_misspelt_key_is_refused(colour_model):
    with pytest.raises(InputError, match='did you mean "threads"'):
        edgesight.load(colour_model["path"], thread=2)
