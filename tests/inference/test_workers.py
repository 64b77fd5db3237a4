"""Workers as processes: their life, their memory and their runtime."""

import ast
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from edgesight.inference.pool import WorkerProcess
from edgesight.plumbing.isolation import ENTRY_SCRIPT, WorkerFailed
from edgesight.values.tensors import SharedTensors
from edgesight.worker.runtimes import WorkerSpec, interpreter
from tests.inference.parts import CLASSIFIER, is_gone, picture, sees_the_cat
from tests.support.samples import SSD, sample
from tests.support.system import wait_for

PARENT_OF_A_HUNG_WORKER = """
import sys
from edgesight.inference.pool import WorkerProcess
from edgesight.worker.runtimes import WorkerSpec
model, library, record = sys.argv[1:]
spec = WorkerSpec(
    "edgesight.worker.runtimes.interpreter", model, 1, library, {"mode": "stall", "record": record}
)
WorkerProcess(spec).start(600)
"""


@pytest.mark.slow
def test_a_worker_that_hangs_in_native_code_dies_with_its_daemon(plugin, tmp_path):
    loading = tmp_path / "loading"
    command = [sys.executable, "-c", PARENT_OF_A_HUNG_WORKER, sample(CLASSIFIER), plugin, loading]
    with subprocess.Popen(command) as daemon:
        try:
            wait_for(loading.exists)
            (worker,) = psutil.Process(daemon.pid).children()
        finally:
            daemon.kill()
    wait_for(lambda: is_gone(worker))


def test_a_worker_outlives_the_thread_that_asked_for_it():
    with ThreadPoolExecutor(1) as thread:
        worker = thread.submit(
            WorkerProcess, WorkerSpec(interpreter.__name__, str(sample(CLASSIFIER)))
        ).result()
    with worker:
        assert worker.start(60).ops_claimed


@pytest.mark.slow
def test_four_cameras_never_get_each_others_answers(start):
    predictor = start("xnnpack", threshold=0.01)
    pictures = [picture(name) for name in ("cat.bmp", "parrot.jpg", "burger.jpg", "squat.bmp")]
    alone = [predictor.predict(each).classes for each in pictures]
    assert len({classes[0].class_id for classes in alone}) == 4

    with ThreadPoolExecutor(4) as cameras:
        answers = cameras.map(lambda each: {predictor.predict(each).classes for _ in range(500)}, pictures)
        wait_for(lambda: predictor.stats().inferences > 500)
        os.kill(predictor.worker_pids()[0], signal.SIGKILL)
        assert list(answers) == [{classes} for classes in alone]
    assert predictor.stats().inferences == 2004


@pytest.mark.slow
def test_replaced_workers_leave_nothing_behind(start):
    def held():
        me = psutil.Process()
        return me.num_fds(), me.num_threads(), len(me.children())

    sample(CLASSIFIER), picture()
    before = held()
    predictor = start("xnnpack")
    for _ in range(2):
        os.kill(predictor.worker_pids()[0], signal.SIGKILL)
        sees_the_cat(predictor)
    predictor.close()
    wait_for(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


def test_the_runtime_stays_in_the_worker_and_opencv_out_of_it(start):
    (pid,) = start("xnnpack").worker_pids()
    mapped = Path(f"/proc/{pid}/maps").read_text()
    assert "ai_edge_litert" in mapped or "tflite_runtime" in mapped
    assert "/cv2" not in mapped
    assert "/dev/shm" not in mapped


@pytest.mark.parametrize(("backend", "claimed"), [("xnnpack", range(55, 64)), ("builtin", [64])])
def test_a_quantised_model_runs_where_it_is_told_to(backend, claimed):
    options = interpreter.PLAIN_KERNELS if backend == "builtin" else {}
    with WorkerProcess(WorkerSpec(interpreter.__name__, str(sample(SSD)), options=options)) as worker:
        placement = worker.start(60)
    assert placement.ops_total == 64
    assert placement.ops_claimed in claimed
    assert backend == "xnnpack" or b"XNNPACK" not in worker.child.output


def test_a_python_that_is_not_there_is_named(tmp_path):
    with pytest.raises(WorkerFailed, match=f"can't start {tmp_path}/python: No such file"):
        WorkerProcess(WorkerSpec(interpreter.__name__, "model.tflite"), tmp_path / "python")


@pytest.mark.parametrize(
    "module",
    [
        "main",
        "../values/tensors",
        "../boards/coral",
        "runtimes/__init__",
        "runtimes/interpreter",
        "runtimes/edgetpu",
    ],
)
def test_workers_are_written_for_pycorals_python(module):
    assert ast.parse((ENTRY_SCRIPT.parent / f"{module}.py").read_text(), feature_version=(3, 9)).body


TENSORS = arrays(
    st.sampled_from(["uint8", "int64", "float32"]), array_shapes(min_dims=0, min_side=0, max_side=9)
)


@pytest.mark.slow
@given(st.lists(st.lists(TENSORS, max_size=4), max_size=4))
def test_tensors_of_any_shape_cross_shared_memory(messages):
    writer = SharedTensors()
    reader = SharedTensors(os.dup(writer.fileno()))
    for tensors in messages:
        for sent, got in zip(tensors, reader.read(writer.write(tensors)), strict=True):
            np.testing.assert_array_equal(got, sent, strict=True)
    writer.close()
    reader.close()


def test_tensors_are_shared_on_a_python_with_no_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    writer = SharedTensors()
    reader = SharedTensors(os.dup(writer.fileno()))
    assert reader.read(writer.write([np.arange(5)]))[0].tolist() == [0, 1, 2, 3, 4]
    assert not os.get_inheritable(writer.fileno())
    writer.close()
    reader.close()
