from contextlib import ExitStack

import pytest

from tests.mqtt.device import Device


@pytest.fixture
def start_device(tmp_path):
    """Starts devices that share a state folder unless told otherwise, and stops them after the test."""
    with ExitStack() as running:

        def start(broker, *, folder=tmp_path, **settings):
            return running.enter_context(Device(broker.port, folder, **settings))

        yield start
