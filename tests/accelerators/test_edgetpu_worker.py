"""One worker on one Coral."""

import cv2
import pytest

from edgesight.inference.pool import WorkerProcess
from edgesight.plumbing.isolation import WorkerFailed, call_isolated
from edgesight.worker.runtimes import WorkerSpec
from tests.accelerators.testbed import APEX, COLD, EGYPTIAN_CAT, WARM, apex_record, write_pycoral
from tests.support.samples import sample_rgb

DEADLINE = 90


def worker_on(port, model, **options):
    return WorkerProcess(
        WorkerSpec("edgesight.worker.runtimes.edgetpu", str(model), options={"port": port, **options})
    )


def top_class(worker):
    cat = cv2.resize(sample_rgb("cat.bmp"), (160, 160), interpolation=cv2.INTER_AREA)
    return worker.invoke([cat[None]], DEADLINE).outputs[0].argmax()


@pytest.mark.parametrize("ids", [COLD, WARM], ids=["cold", "warm"])
def test_a_usb_coral_runs_the_compiled_model_at_the_chosen_clock(machine, tpu_model, ids):
    port = machine.plug_usb(ids=ids)
    with worker_on(port, tpu_model, clock="medium") as worker:
        placement = worker.start(DEADLINE)
        assert top_class(worker) == EGYPTIAN_CAT
    assert (placement.ops_claimed, placement.device) == (1, f"usb:0 (port {port})")
    assert machine.calls("open") == [f"{port} Medium"]


def test_a_card_runs_it_too_and_tells_its_temperature(machine, tpu_model):
    machine.add(apex_record(millidegrees=61_550))
    with worker_on(APEX, tpu_model) as worker:
        worker.start(DEADLINE)
        assert top_class(worker) == EGYPTIAN_CAT
    assert machine.calls("invoke") == [APEX]
    assert call_isolated("edgesight.boards.coral:tpu_temperatures", timeout=DEADLINE) == {"pci:0": 61.55}


def test_each_worker_gets_its_own_coral_though_opening_one_renumbers_them(machine, tpu_model):
    ports = [machine.plug_usb(1), machine.plug_usb(2)]
    with worker_on(ports[0], tpu_model) as first, worker_on(ports[1], tpu_model) as second:
        first.start(DEADLINE)
        second.start(DEADLINE)
    assert machine.calls("open") == ports


@pytest.mark.slow
def test_a_coral_has_one_owner_until_that_dies(machine, tpu_model):
    port = machine.plug_usb()
    with worker_on(port, tpu_model) as owner:
        owner.start(DEADLINE)
        with worker_on(port, tpu_model) as rival, pytest.raises(WorkerFailed, match="in use by edgesight"):
            rival.start(DEADLINE)
        assert machine.calls("open") == [port]
        owner.child.kill()
    with worker_on(port, tpu_model) as heir:
        heir.start(DEADLINE)
        assert top_class(heir) == EGYPTIAN_CAT


def test_a_crash_at_load_is_put_down_to_a_mismatched_library(machine, tpu_model, monkeypatch):
    monkeypatch.setenv("STAND_IN_MISMATCH", "1")
    with (
        worker_on(machine.plug_usb(), tpu_model) as worker,
        pytest.raises(WorkerFailed, match=r"SIGSEGV.*libedgetpu was not built for"),
    ):
        worker.start(DEADLINE)


def test_pycoral_and_its_runtime_are_used_where_they_are_installed(machine, tpu_model, tmp_path, monkeypatch):
    port = machine.plug_usb()
    write_pycoral(tmp_path, runtime="from ai_edge_litert.interpreter import *")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with worker_on(port, tpu_model) as worker:
        assert worker.start(DEADLINE).runtime == "tflite-runtime 2.5.0"
        assert top_class(worker) == EGYPTIAN_CAT
    assert machine.calls("open") == [f"{port} through pycoral"]
