import pytest

from tests.support.system import tool


@pytest.fixture
def mosquitto(broker):
    """The `broker`, where it has MQTT 5. The embedded one doesn't."""
    tool("mosquitto")
    return broker
