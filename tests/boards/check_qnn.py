"""An ONNX model through Qualcomm's real NPU compiler and its simulator, which only x86-64 has."""

import json
import os
import platform
import subprocess
import sys

import pytest

from tests.support.samples import sample

PROVIDER = "onnxruntime-qnn==2.7.0"
PERSON = 0

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the simulator is for x86-64")


@pytest.fixture(scope="module")
def edgesight(tmp_path_factory):
    """Runs a command on YOLOX-nano with the provider installed, and gives what it printed."""
    folder = tmp_path_factory.mktemp("qnn")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, PROVIDER], check=True
    )
    own = os.environ | {"PYTHONPATH": str(folder), "CACHE_DIRECTORY": str(folder / "cache")}

    def run(command, *options):
        files = "-m", sample("yolox_nano.onnx"), sample("segmentation_input_rotation0.jpg")
        return json.loads(
            subprocess.check_output([sys.executable, "-m", "edgesight", command, *options, *files], env=own)
        )

    return run


def test_the_simulator_finds_what_the_cpu_finds_and_auto_passes_it_over(edgesight):
    simulated, automatic = edgesight("infer", "--backend", "onnx:qnn"), edgesight("infer")
    assert (simulated["backend"], automatic["backend"]) == ("onnx:qnn", "onnx")
    for ours, theirs in zip(simulated["detections"][:2], automatic["detections"][:2], strict=True):
        assert ours["class_id"] == theirs["class_id"] == PERSON
        assert [ours["score"], *ours["box"]] == pytest.approx([theirs["score"], *theirs["box"]], abs=0.02)


def test_bench_shows_that_it_takes_the_whole_model(edgesight):
    _, row = edgesight("bench", "--json", "--runs", "1")["backends"]
    assert (row["backend"], row["agrees"], row["problem"]) == ("onnx:qnn", True, "it is emulated in software")
    assert row["ops_claimed"] == row["ops_total"] > 100
