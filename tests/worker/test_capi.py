"""The capi backend, on a real build of TFLite's C library."""

from dataclasses import replace
from unittest import mock

import pytest

import edgesight
from edgesight.config.schema import CapiConfig, Config, ModelConfig, PluginConfig
from edgesight.errors import Unavailable
from edgesight.inference import probing
from edgesight.inference.pool import WorkerProcess
from edgesight.plumbing.isolation import WorkerFailed
from edgesight.worker.runtimes import WorkerSpec
from tests.support.answers import ANSWERS, BARE_SSD
from tests.support.plugins import build_plugin
from tests.support.samples import SSD, sample

PETS = ANSWERS[0]


@pytest.fixture
def config(c_library):
    return Config(capi=CapiConfig(library=c_library))


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return build_plugin(tmp_path_factory.mktemp("plugin"))


def start(spec):
    with WorkerProcess(spec) as worker:
        return worker.start(60)


def start_plugin(config, library, **options):
    config = replace(config, plugins={"npu": PluginConfig(library=library, options=options)})
    request = probing.make_request("ssd", ModelConfig(path=sample(SSD)), config)
    with mock.patch("edgesight.backends.xnnpack.runtime_fingerprint", lambda: None):
        return start(probing.probe_backend("npu", request).specs[0])


@pytest.mark.parametrize("answer", [each for each in ANSWERS if each.model != BARE_SSD], ids=str)
def test_right_answers(answer, config):
    assert answer.check(backend="capi", config=config, optimize=False).backend == "capi"


@pytest.mark.slow
@pytest.mark.usefixtures("no_python_runtime")
def test_auto_prefers_an_installed_library_to_numpy(c_library, monkeypatch):
    assert PETS.check().backend == "numpy"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(c_library.parent))
    assert PETS.check().backend == "capi"


@pytest.mark.usefixtures("no_python_runtime")
def test_a_plugin_runs_with_no_python_runtime(config, plugin, tmp_path):
    npu = PluginConfig(library=plugin, options={"record": str(tmp_path / "record"), "fast": True})
    config = Config(capi=config.capi, plugins={"npu": npu})
    assert PETS.check(backend="npu", config=config, optimize=False).backend == "npu"
    assert "fast=true" in (tmp_path / "record").read_text()


@pytest.mark.parametrize(("mode", "claimed"), [("right", 1), ("nothing", 0)])
def test_the_ops_that_a_plugin_claims_are_counted(config, plugin, mode, claimed):
    placement = start_plugin(config, plugin, mode=mode)
    assert (placement.ops_claimed, placement.ops_total) == (claimed, 64)


def test_a_plugin_with_no_device_gives_its_reason(config, plugin):
    with pytest.raises(WorkerFailed, match="no NPU found") as failure:
        start_plugin(config, plugin, mode="null")
    assert not failure.value.bad_input


def test_an_unknown_op_is_named_and_blamed_on_the_model(c_library):
    with pytest.raises(WorkerFailed, match="fake-op-double") as failure:
        start(
            WorkerSpec(
                "edgesight.worker.runtimes.capi",
                str(sample("unknown_custom_op.tflite")),
                library=str(c_library),
            )
        )
    assert failure.value.bad_input


def test_a_wrong_library_is_explained(plugin, tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    causes = {
        tmp_path / "gone.so": "is not there",
        tmp_path / "text.so": "doesn't load",
        plugin: "lacks TfLite",
    }
    for library, cause in causes.items():
        with pytest.raises(Unavailable, match=cause):
            edgesight.load(sample(SSD), backend="capi", config=Config(capi=CapiConfig(library=library)))
