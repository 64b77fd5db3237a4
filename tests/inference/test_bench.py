import json

import pytest

from edgesight.cli.inspect import check_support
from edgesight.config.schema import ModelConfig
from edgesight.inference.probing import make_request
from tests.inference.parts import CLASSIFIER, COMPILED_CLASSIFIER
from tests.support.samples import sample
from tests.support.system import edgesight

pytestmark = pytest.mark.slow


@pytest.fixture
def config(plugin, tmp_path):
    file = tmp_path / "edgesight.toml"
    tables = (f'[plugins.{m}]\nlibrary = "{plugin}"\noptions.mode = "{m}"\n' for m in ("greedy", "segfault"))
    file.write_text("".join(tables) + '[cameras.porch]\nsource = "/dev/video0"\n')
    return file


def test_bench_reports_latency_ops_and_agreement(config):
    run = edgesight("bench", "-m", sample(CLASSIFIER), "-c", config, "--runs", 3, "--json", sample("cat.bmp"))
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout)
    rows = {row["backend"]: row for row in report["backends"] if not row["optimized"]}
    for name in ("xnnpack", "builtin", "numpy"):
        assert (rows[name]["agrees"], rows[name]["runs"]) == (True, 3)
        assert rows[name]["latency_ms"] > 0
        assert 0 < rows[name]["ops_claimed"] <= rows[name]["ops_total"]
    assert rows["greedy"]["agrees"] is False
    assert "SIGSEGV" in rows["segfault"]["problem"]
    assert not rows["edgetpu"]["usable"]
    assert report["best"].startswith("xnnpack")


def test_bench_prints_a_table_of_the_backends_asked_for(config):
    run = edgesight("bench", "-m", sample(CLASSIFIER), "-c", config, "--runs", 1, "--backend", "segfault")
    assert [line.split()[0] for line in run.stdout.splitlines() if "SIGSEGV" in line] == ["segfault"]
    assert "builtin" not in run.stdout
    assert "Best: xnnpack" in run.stdout


def test_bench_fails_when_nothing_can_run_the_model(tmp_path):
    (model := tmp_path / "lone_edgetpu.tflite").write_bytes(sample(COMPILED_CLASSIFIER).read_bytes())
    run = edgesight("bench", "-m", model)
    assert run.returncode == 1
    assert f"{tmp_path}/lone.tflite is needed" in run.stdout


def test_a_survey_says_which_backends_take_a_model(npu):
    request = make_request("pets", ModelConfig(path=sample(CLASSIFIER)), npu(mode="nothing"))
    support = {fit.backend: fit for fit in check_support(request)}
    assert [support[name].usable for name in ("xnnpack", "numpy", "npu", "edgetpu")] == [
        True,
        True,
        False,
        False,
    ]
    assert support["npu"].detail == "claims 0 of 31 ops on libtest_delegate.so"
