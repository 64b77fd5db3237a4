"""The rewritten copy of a model is one more candidate, kept only if it is right and faster."""

import os
import shutil
import signal
import threading
from dataclasses import replace

import pytest

from edgesight.cameras.frame import RgbPicture
from edgesight.config.schema import CameraConfig, Config
from edgesight.inference import benchmark, benchmarker, shadowing
from edgesight.inference.agreement import raw_findings
from edgesight.inference.optimising import rewritten_path
from edgesight.models.reading import read_model
from edgesight.plumbing.files import record_checksum
from edgesight.values.results import Detection
from tests.inference.parts import CLASSIFIER, sees_the_cat
from tests.support.samples import YOLOX, sample, sample_rgb
from tests.support.system import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def rewrite_takes(monkeypatch):
    """Trials run for real, but the clock says what the test needs: the gain differs from CPU to CPU."""

    def set_share(share):
        def timed(candidate, *arguments):
            times = [0.01 * (share if candidate.optimized else 1)]
            return replace(time_candidate(candidate, *arguments), times=times, cpu_times=times)

        monkeypatch.setattr(benchmarker, "time_candidate", timed)

    time_candidate = benchmarker.time_candidate
    return set_share


@pytest.fixture
def botched_rewrite():
    """In the cache, as if a rewrite had mixed up the last layer's weights."""
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    content = sample(CLASSIFIER).read_bytes()
    buffers = (buffer.data for buffer in schema.ModelT.InitFromPackedBuf(content, 0).buffers)
    weights = max((data.tobytes() for data in buffers if data is not None), key=len)
    path = rewritten_path(read_model(sample(CLASSIFIER)))
    path.parent.mkdir()
    path.write_bytes(content.replace(weights, weights[::-1]))
    record_checksum(path)


def test_a_good_rewrite_is_made_once_and_trusted_after_real_frames(start, rewrite_takes, children, tmp_path):
    rewrite_takes(0.5)
    (folder := tmp_path / "models").mkdir()
    model = shutil.copy(sample(CLASSIFIER), folder / CLASSIFIER)
    first = start("xnnpack", path=model, optimize=True)
    assert {sees_the_cat(first) for _ in range(5)} == {"xnnpack"}
    assert first.stats().optimized
    assert len(first.worker_pids()) == 1
    assert [file.read_bytes() for file in folder.iterdir()] == [sample(CLASSIFIER).read_bytes()]

    children.clear()
    second = start("xnnpack", path=model, optimize=True)
    assert sees_the_cat(second) == "xnnpack"
    assert second.stats().optimized
    assert len(children) == 1


def test_a_rewrite_that_disagrees_is_rejected(start, rewrite_takes, botched_rewrite):
    rewrite_takes(0.1)
    predictor = start("xnnpack", optimize=True)
    assert not predictor.stats().optimized
    assert "xnnpack (rewritten): its answers disagree" in predictor.stats().reason
    sees_the_cat(predictor)


def test_a_rewrite_that_errs_only_on_real_frames_is_rejected_then(
    start, rewrite_takes, botched_rewrite, monkeypatch
):
    rewrite_takes(0.1)
    monkeypatch.setattr(benchmarker, "differences", lambda *trials: [])
    predictor = start("xnnpack", optimize=True)
    assert predictor.stats().optimized
    for _ in range(4):
        sees_the_cat(predictor)
    wait_for(lambda: "on real frames" in predictor.stats().reason)
    assert not start("xnnpack", optimize=True).stats().optimized


def test_a_rewrite_that_is_no_faster_is_not_used(start, rewrite_takes):
    rewrite_takes(0.95)
    stats = start("xnnpack", optimize=True).stats()
    assert not stats.optimized
    assert "it is no faster" in stats.reason


@pytest.mark.parametrize("damage", ["zeroed block", "emptied"])
def test_a_damaged_rewrite_is_noticed_and_made_again(start, rewrite_takes, caplog, damage):
    rewrite_takes(0.5)
    running = start("xnnpack", optimize=True)
    path = rewritten_path(running.model)
    sound, status = path.read_bytes(), path.stat()
    with path.open("r+b") as file:
        file.seek(len(sound) // 2)
        file.write(bytes(4096)) if damage == "zeroed block" else file.truncate(0)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.kill(running.worker_pids()[0], signal.SIGKILL)
    sees_the_cat(running)

    restarted = start("xnnpack", optimize=True)
    sees_the_cat(restarted)
    assert restarted.stats().optimized
    assert path.read_bytes() == sound
    assert "is damaged" in caplog.text


def test_no_caller_waits_for_the_check_against_the_cpu_to_start(start, rewrite_takes, monkeypatch):
    rewrite_takes(0.5)
    monkeypatch.setattr(shadowing, "IDLE_SECONDS", 0)
    predictor = start("xnnpack", optimize=True)
    wait_for(lambda: len(predictor.worker_pids()) == 1)
    may_start, warm_up = threading.Event(), shadowing.warm_up
    monkeypatch.setattr(shadowing, "IDLE_SECONDS", 60)
    monkeypatch.setattr(shadowing, "warm_up", lambda *arguments: may_start.wait(60) and warm_up(*arguments))
    assert {sees_the_cat(predictor) for _ in range(8)} == {"xnnpack"}
    assert len(predictor.worker_pids()) == 1
    may_start.set()
    wait_for(lambda: len(predictor.worker_pids()) == 2)
    for _ in range(shadowing.FRAMES_TO_TRUST):
        sees_the_cat(predictor)
    assert len(predictor.worker_pids()) == 1


def test_nothing_is_rewritten_unless_allowed(start, cache, children):
    assert not start("xnnpack", optimize=False).stats().optimized
    assert len(children) == 1
    assert not (cache / "rewrites").exists()


def on_a_camera():
    return Config(cameras={"yard": CameraConfig(source="", model="pets")})


def test_a_cameras_detector_takes_smaller_inputs_in_its_one_worker(start):
    predictor = start("xnnpack", path=sample(YOLOX), optimize=True, config=on_a_camera())
    sizes, cat = predictor.input_sizes(), RgbPicture(sample_rgb("cat.bmp"))
    assert sizes[0] == (96, 128) and sizes[-1] == (416, 416) and (416, 256) in sizes
    for size in [(192, 192), (416, 320), (256, 256), (416, 416), (320, 256), (192, 192)]:
        result, given = predictor.predict_with_input(cat, 0.3, size)
        assert given.tensors[0].shape == (1, 3, size[1], size[0])
        assert result.detections[0].box == pytest.approx((0.07, 0.17, 0.76, 0.97), abs=0.1)
    assert predictor.stats().optimized
    assert len(predictor.worker_pids()) == 1


def test_a_detector_that_errs_at_a_smaller_size_stays_as_it_is(start, monkeypatch):
    def with_a_ghost(model, outputs, window):
        ghost = Detection("cat", 15, 0.9, (0, 0, 1, 1))
        return (ghost,) if model.pixels.size == (256, 256) else raw_findings(model, outputs, window)

    monkeypatch.setattr(benchmark, "raw_findings", with_a_ghost)
    predictor = start("xnnpack", path=sample(YOLOX), optimize=True, config=on_a_camera())
    assert predictor.input_sizes() == [(416, 416)]
    assert "at 256x256, the CPU doesn't see cat" in predictor.stats().reason


def test_a_backend_with_fixed_shapes_has_one_size(start):
    predictor = start("builtin", path=sample(YOLOX), optimize=True, config=on_a_camera())
    assert predictor.input_sizes() == [(416, 416)]
