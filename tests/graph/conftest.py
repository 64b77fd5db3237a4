import pytest

from edgesight.errors import Unavailable
from edgesight.models import catalogue
from edgesight.plumbing.isolation import call_isolated
from tests.support.system import ROOT
from tests.support.vulkan import software_vulkan


@pytest.fixture
def build():
    """`checkpoints.build`, which skips the test if the weights can't be had."""

    def build_or_skip(name):
        try:
            return catalogue.build_from_checkpoint(name)
        except Unavailable as error:
            pytest.skip(str(error))

    return build_or_skip


@pytest.fixture
def on_gpu(monkeypatch):
    """Calls a function of on_gpu.py on software Vulkan."""
    for name, value in (software_vulkan() | {"PYTHONPATH": str(ROOT)}).items():
        monkeypatch.setenv(name, value)
    return lambda function, *arguments: call_isolated(
        f"tests.graph.on_gpu:{function}", *arguments, timeout=170
    )
