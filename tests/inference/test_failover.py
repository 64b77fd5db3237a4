"""Workers that fail in service."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from edgesight.config.schema import Config, MqttConfig, PluginConfig
from edgesight.errors import Unavailable
from edgesight.inference import launcher, supervisor
from tests.inference.parts import picture, sees_the_cat
from tests.support.system import free_port, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(launcher, "COOLDOWN_SECONDS", (0.5, 1.0))
    monkeypatch.setattr(launcher, "RETRY_SECONDS", (0.5, 1.0))
    monkeypatch.setattr(supervisor, "HOTPLUG_POLL_SECONDS", 0.1)


@pytest.mark.parametrize(("fate", "cause"), [(signal.SIGKILL, "SIGKILL"), (signal.SIGSTOP, "it hung")])
def test_a_request_outlives_its_worker(start, caplog, fate, cause):
    predictor = start("xnnpack", deadline=2)
    (first,) = predictor.worker_pids()
    os.kill(first, fate)
    assert sees_the_cat(predictor) == "xnnpack"
    assert not psutil.pid_exists(first)
    assert (predictor.stats().failures, predictor.stats().inferences) == (1, 1)
    assert cause in caplog.text


def test_an_idle_worker_that_dies_is_replaced_before_it_is_needed(start):
    predictor = start("xnnpack")
    first = predictor.worker_pids()
    os.kill(first[0], signal.SIGKILL)
    wait_for(lambda: predictor.worker_pids() not in ([], first))


def test_a_replacement_that_freezes_as_it_starts_is_given_up(start, tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "INFERENCE_TIMEOUT", 1.0)
    monkeypatch.setattr(launcher, "SLOW_BACKEND_FACTOR", 1)
    predictor = start("xnnpack", "builtin", deadline=30)
    (freezer := tmp_path / "sitecustomize.py").write_text(
        "import os, signal; os.unlink(__file__); signal.raise_signal(signal.SIGSTOP)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    os.kill(predictor.worker_pids()[0], signal.SIGKILL)
    assert sees_the_cat(predictor) == "builtin"
    assert not freezer.exists()


def test_repeated_aborts_move_the_model_on_and_lose_no_frame(start, npu, caplog):
    predictor = start("npu", "xnnpack", config=npu(mode="abort", on_call=4))
    assert [sees_the_cat(predictor) for _ in range(8)] == ["npu"] * 6 + ["xnnpack"] * 2
    assert predictor.stats().failures == 3
    assert "transfer failed" in predictor.stats().reason
    assert "runs on xnnpack" in caplog.text


def test_the_only_backend_is_restarted_as_often_as_it_takes(start, npu):
    predictor = start("npu", config=npu(mode="abort", on_call=3))
    assert [sees_the_cat(predictor) for _ in range(6)] == ["npu"] * 6


@pytest.mark.parametrize("mode", ["abort", "hang"])
def test_the_model_moves_back_when_the_better_backend_recovers(start, npu, tmp_path, short_waits, mode):
    fault = tmp_path / "fault"
    predictor = start("npu", "xnnpack", config=npu(mode=mode, when=str(fault)), deadline=2)
    assert sees_the_cat(predictor) == "npu"
    fault.touch()
    assert sees_the_cat(predictor) == "xnnpack"
    fault.unlink()
    wait_for(lambda: sees_the_cat(predictor) == "npu")
    assert predictor.stats().reason == "as listed"


@pytest.mark.parametrize("backends", [("npu",), ("npu", "xnnpack")])
def test_a_backend_that_appears_after_the_start_is_taken_up(start, plugin, tmp_path, short_waits, backends):
    library = tmp_path / "libnpu.so"
    predictor = start(*backends, config=Config(plugins={"npu": PluginConfig(library=library)}), ready=False)
    wait_for(lambda: "is not there" in predictor.stats().reason)
    shutil.copy(plugin, tmp_path / "partial").replace(library)
    wait_for(lambda: predictor.stats().backend == "npu")
    assert sees_the_cat(predictor) == "npu"


def test_remote_with_no_broker_falls_to_the_next_backend(start):
    config = Config(mqtt=MqttConfig(host="127.0.0.1", port=free_port()))
    predictor = start("remote", "xnnpack", config=config, deadline=2)
    assert sees_the_cat(predictor) == "xnnpack"
    assert "remote: " in predictor.stats().reason


def test_closing_frees_a_caller_from_a_hung_worker(start, npu, children):
    predictor = start("npu", config=npu(mode="hang", on_call=2), deadline=600)
    with ThreadPoolExecutor() as threads:
        request = threads.submit(predictor.predict, picture())
        wait_for(lambda: predictor._supervisor.pool.slots[0].lent)
        predictor.close()
        assert isinstance(request.exception(), Unavailable)
    wait_for(lambda: not any(child.alive for child in children))


def test_closing_ends_a_start_that_hangs(start, npu, children, tmp_path):
    loading = tmp_path / "loading"
    predictor = start("npu", config=npu(mode="stall", record=str(loading)), deadline=600, ready=False)
    wait_for(loading.exists)
    predictor.close()
    wait_for(lambda: not any(child.alive for child in children))
