import json

import pytest

from edgesight.models.reading import read_model
from tests.accelerators.testbed import CPU_MODEL
from tests.support.samples import SSD, sample
from tests.support.system import edgesight
from tests.support.vulkan import software_vulkan

pytestmark = pytest.mark.slow


def profile(model, *options, env=None):
    done = edgesight("profile", "--model", model, "--runs", 1, "--json", *options, env=env)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    for table in ("operators", "by_kind", "by_runner"):
        assert sum(row["ms"] for row in report[table]) == pytest.approx(report["total_ms"], abs=0.05)
    assert report["total_ms"] > 0
    return report


def test_builtin_kernels_give_a_row_for_each_operator():
    report = profile(sample(SSD), "--backend", "builtin")
    assert len(report["operators"]) == read_model(sample(SSD)).op_count
    counts = {row["kind"]: row["count"] for row in report["by_kind"]}
    assert (counts["CONV_2D"], counts["DEPTHWISE_CONV_2D"]) == (34, 13)


def test_xnnpack_runs_the_convolutions_and_leaves_the_custom_op():
    report = profile(sample(SSD))
    runners = {row["kind"]: row["ran_by"] for row in report["by_kind"]}
    assert runners["Convolution DWConv"] == "xnnpack"
    assert runners["TFLite_Detection_PostProcess"] == "builtin"


def test_the_gpu_reports_its_kernels_in_place_of_their_sum():
    model = sample("mobilenet_v1_0.25_224_float_metadata.tflite")
    report = profile(model, "--backend", "gpu", env=software_vulkan())
    assert "SwiftShader" in report["device"]
    assert [row["ran_by"] for row in report["operators"][-3:]] == ["gpu", "builtin", "xnnpack"]  # at SQUEEZE
    assert len(report["operators"]) > 20
    assert not any(row["name"].startswith("LITERT") for row in report["operators"])


def test_a_compiled_model_needs_its_twin_and_is_shown_as_a_table(tpu_model):
    done = edgesight("profile", "--model", tpu_model)
    assert done.returncode == 2
    assert CPU_MODEL in done.stderr

    tpu_model.with_name(CPU_MODEL).symlink_to(sample(CPU_MODEL))
    lines = edgesight("profile", "--model", tpu_model, "--runs", 2).stdout.splitlines()
    assert lines[0].split() == ["#", "ms", "share", "ran", "by", "operator"]
    assert lines[1].split()[3:5] == ["xnnpack", "Convolution"]


def test_an_unknown_op_is_named():
    done = edgesight("profile", "--model", sample("unknown_custom_op.tflite"))
    assert done.returncode == 2
    assert "fake-op-double" in done.stderr
