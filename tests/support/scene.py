"""The self-test detector and pictures for it: the whole daemon, with nothing to download."""

import numpy as np
import pytest

from edgesight.drawing import encode_jpeg
from edgesight.graph.networks import self_test


@pytest.fixture(scope="session")
def colour_model(tmp_path_factory):
    """A [models] table whose labels are red, green and blue."""
    path = self_test.write_detector(tmp_path_factory.mktemp("colours") / "colours.tflite")
    return {"path": str(path), "backends": ["xnnpack"], "threads": 1, "optimize": False}


def still_life(path, colour="red"):
    """Write a picture of one square, which lies at (0.25, 0.25, 0.5, 0.75)."""
    pixels = np.full((240, 320, 3), 110, np.uint8)
    pixels[60:180, 80:160] = self_test.COLOURS[self_test.LABELS.index(colour)]
    path.write_bytes(encode_jpeg(pixels))
    return path
