from contextlib import ExitStack
from pathlib import Path

import pytest

from edgesight.config.schema import Config, ModelConfig
from edgesight.inference.predictor import Predictor
from tests.support.samples import BIRDS, SSD, sample


@pytest.fixture(scope="module")
def open_model():
    with ExitStack() as stack:

        def open_one(path):
            settings = ModelConfig(path=Path(path), backends=("xnnpack",), threads=1, optimize=False)
            predictor = stack.enter_context(Predictor("model", settings, Config()))
            predictor.wait_ready()
            return predictor

        yield open_one


@pytest.fixture(scope="module")
def colours(open_model, colour_model):
    return open_model(colour_model["path"])


@pytest.fixture(scope="module")
def ssd(open_model):
    return open_model(sample(SSD))


@pytest.fixture(scope="module")
def birds(open_model):
    return open_model(sample(BIRDS))
