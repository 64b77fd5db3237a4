"""As on a CPU that LiteRT's GPU library would crash. tests/boards/check_emulated.py emulates such CPUs."""

import subprocess
import sys

import pytest

from edgesight.config.schema import Config, ModelConfig
from edgesight.inference import probing
from tests.support.networks import fixed_answers

RUN_A_CHAIN = """
import os
from edgesight.boards import builds
builds.why_no_gpu_accelerator = lambda: "too old"
from edgesight import graph as g

x = g.placeholder("x", (2,))
chain = g.Chain(g.Graph(x, x * 2))
assert chain([1, 2]).tolist() == [2, 4]
assert "ai_edge_litert/libLiteRtWebGpuAccelerator" not in open("/proc/self/maps").read()
"""


@pytest.mark.slow
def test_the_compiled_model_runs_without_loading_the_gpu_library():
    subprocess.run([sys.executable, "-c", RUN_A_CHAIN], check=True)


def test_gpu_is_absent_with_the_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "driver.json"))
    monkeypatch.setattr("edgesight.backends.gpu.why_no_gpu_accelerator", lambda: "too old")
    settings = ModelConfig(path=fixed_answers(tmp_path / "m.tflite", [[[0.5, 0.5]]]))
    assert probing.probe_backend("gpu", probing.make_request("m", settings, Config())).reason == "too old"
