"""A plugin that misbehaves, loaded through the real plugin interface."""

import shutil

import pytest

from edgesight.boards import system
from edgesight.config.schema import Config, PluginConfig
from edgesight.errors import Unavailable
from edgesight.inference.shadowing import FRAMES_TO_REJECT, ShadowChecker
from tests.inference.parts import picture, sees_the_cat
from tests.support.plugins import compile_c
from tests.support.samples import SSD, sample
from tests.support.system import wait_for

FAULTS = {
    "null": "returned no delegate (NULL): no NPU found",
    "nothing": "claims none of the model's ops",
    "segfault": "SIGSEGV",
    "illegal": "SIGILL (illegal instruction: it was built for a newer CPU)",
    "stall": "it hung",
    "abort": "SIGABRT (aborted) after saying: transfer failed",
    "hang": "it hung",
}


def warnings(caplog):
    return "\n".join(record.message for record in caplog.records if record.levelname == "WARNING")


def test_a_plugin_gets_its_options_as_text(start, npu, tmp_path):
    record = tmp_path / "options"
    predictor = start("npu", config=npu(record=str(record), device_id=0, fast=True, name="a b"))
    assert sees_the_cat(predictor) == "npu"
    assert record.read_text() == f"record={record}\tdevice_id=0\tfast=true\tname=a b\n"


@pytest.mark.slow
@pytest.mark.parametrize("mode", FAULTS)
def test_a_list_falls_on_from_a_faulty_plugin_and_says_why(start, npu, caplog, mode):
    predictor = start("npu", "xnnpack", config=npu(mode=mode), deadline=2)
    assert sees_the_cat(predictor) == "xnnpack"
    assert FAULTS[mode] in predictor.stats().reason
    assert FAULTS[mode] in warnings(caplog)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "cause"), [("segfault", "SIGSEGV"), ("nothing", "claims none"), ("greedy", "disagree")]
)
def test_auto_passes_over_a_faulty_plugin_however_fast(start, npu, caplog, mode, cause):
    predictor = start(config=npu(mode=mode))
    assert sees_the_cat(predictor) == "xnnpack"
    assert cause in warnings(caplog)


@pytest.mark.slow
def test_wrong_answers_never_reach_the_caller_and_end_a_plugins_turn(start, npu):
    predictor = start("npu", "builtin", config=npu(mode="wrong"))
    while predictor.stats().backend != "builtin":
        assert sees_the_cat(predictor) == "builtin"
    assert "its answers disagree with the CPU's: on real frames" in predictor.stats().reason


def test_nor_does_one_that_is_being_checked_as_the_next_backend_takes_over(start, npu, monkeypatch):
    predictor = start("npu", "builtin", config=npu(mode="wrong"))
    for _ in range(FRAMES_TO_REJECT):
        sees_the_cat(predictor)
    ask_cpu = ShadowChecker._ask_cpu

    def ask_once_dismissed(checker, worker, *asked):
        wait_for(lambda: not worker.child.alive)
        return ask_cpu(checker, worker, *asked)

    monkeypatch.setattr(ShadowChecker, "_ask_cpu", ask_once_dismissed)
    assert sees_the_cat(predictor) == "builtin"


@pytest.mark.slow
def test_a_plugin_that_fills_a_detectors_outputs_with_nan_is_caught(start, npu):
    predictor = start("npu", "xnnpack", config=npu(mode="greedy"), path=sample(SSD), threshold=0.6)
    for _ in range(4):
        assert predictor.predict(picture("cats_and_dogs.jpg")).detections[0].label == "cat"
    wait_for(lambda: "disagree" in predictor.stats().reason)


def test_a_list_is_never_extended(start, npu):
    predictor = start("npu", config=npu(mode="null"), ready=False)
    with pytest.raises(Unavailable, match=r"npu: .*no NPU found"):
        predictor.wait_ready()
    with pytest.raises(Unavailable, match="no NPU found"):
        predictor.predict(picture())
    assert predictor.stats().backend is None
    assert predictor.fatal is None


@pytest.mark.parametrize(("mode", "cause"), [("wrong", "disagree"), ("nothing", "claims none")])
def test_the_last_of_a_list_is_used_whatever_it_does_with_a_warning(start, npu, caplog, mode, cause):
    predictor = start("npu", config=npu(mode=mode))
    assert {predictor.predict(picture()).backend for _ in range(4)} == {"npu"}
    wait_for(lambda: cause in predictor.stats().reason)
    assert cause in warnings(caplog)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("missing", "is not there"), ("text", "can't load"), ("other", "lacks tflite_plugin_create_delegate")],
)
def test_a_file_that_is_no_plugin_is_named(start, tmp_path, kind, cause):
    library = tmp_path / "libnpu.so"
    if kind == "text":
        library.write_text("not a library")
    elif kind == "other":
        (source := tmp_path / "other.c").write_text("int answer = 42;")
        compile_c(source, library)
    with pytest.raises(Unavailable, match=cause) as raised:
        start("npu", config=Config(plugins={"npu": PluginConfig(library=library)}))
    assert str(library) in str(raised.value)


@pytest.mark.slow
def test_a_known_plugin_is_found_with_no_config(start, plugin, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    library = shutil.copy(plugin, tmp_path / "libvx_delegate.so")
    assert sees_the_cat(start("vx")) == "vx"
    assert "vx " in start().stats().reason

    configured = {"mine": PluginConfig(library=library, options={"device_id": 1})}
    assert system.find_plugins(Config(plugins=configured)) == configured
