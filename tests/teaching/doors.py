"""A drawn garage door, and a model that is taught it."""

import cv2
import numpy as np
import pytest

from edgesight.errors import Unavailable
from edgesight.models.catalogue import catalogue_files
from edgesight.teaching.training import DEFAULT_BASE, teach


def door(state, seed=0):
    """Slats, or a dark opening with a car in it. The light and the aim differ with the seed."""
    random = np.random.default_rng(seed)
    pixels = np.full((90, 120, 3), (170, 110, 90), np.uint8)
    x, y = random.integers(12, 20, 2).tolist()
    cv2.rectangle(
        pixels, (x, y), (x + 88, 90), (220, 220, 210) if state == "closed" else (35, 30, 30), cv2.FILLED
    )
    if state == "closed":
        for row in range(y, 90, 9):
            cv2.line(pixels, (x, row), (x + 88, row), (120, 120, 120), 2)
    else:
        cv2.ellipse(pixels, (x + 44, 75), (30, 20), 0, 0, 360, (40, 70, 170), cv2.FILLED)
    return np.clip(pixels * random.uniform(0.7, 1.1), 0, 255).astype(np.uint8)


def write_doors(folder, count=5, seed=0):
    for offset, state in enumerate(("open", "closed")):
        (folder / state).mkdir(parents=True)
        for number in range(count):
            pixels = door(state, seed + 2 * number + offset)
            cv2.imwrite(str(folder / state / f"{number}.png"), pixels[..., ::-1])
    return folder


@pytest.fixture
def base_model():
    """What the daemon builds a taught model on."""
    try:
        catalogue_files(DEFAULT_BASE)
    except Unavailable as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def door_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("door")
    try:
        teach(write_doors(folder / "pictures"), folder / "door.tflite")
    except Unavailable as error:
        pytest.skip(str(error))
    return folder / "door.tflite"
