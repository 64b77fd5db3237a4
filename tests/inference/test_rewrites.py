"""The rewritten copy of a model is one more candidate, kept only if it is right and faster."""

import shutil
from dataclasses import replace

import pytest

from edgesight.inference import selection
from edgesight.inference.candidate import rewritten_path
from edgesight.models.reading import read_model
from tests.inference.parts import CLASSIFIER, sees_the_cat
from tests.support.samples import sample
from tests.support.system import wait_for


@pytest.fixture
def rewrite_takes(monkeypatch):
    """Trials run for real, but the clock says what the test needs: the gain differs from CPU to CPU."""

    def set_share(share):
        def timed(candidate, *arguments):
            times = [0.01 * (share if candidate.optimized else 1)]
            return replace(run_trial(candidate, *arguments), times=times, cpu_times=times)

        monkeypatch.setattr(selection, "run_trial", timed)

    run_trial = selection.run_trial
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
    monkeypatch.setattr(selection, "differences", lambda *trials: [])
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


def test_a_damaged_rewrite_leaves_the_original_at_work(start):
    path = rewritten_path(read_model(sample(CLASSIFIER)))
    path.parent.mkdir()
    path.write_bytes(sample(CLASSIFIER).read_bytes()[:1000])
    predictor = start("xnnpack", optimize=True)
    sees_the_cat(predictor)
    assert not predictor.stats().optimized


def test_nothing_is_rewritten_unless_allowed(start, cache, children):
    assert not start("xnnpack", optimize=False).stats().optimized
    assert len(children) == 1
    assert not (cache / "rewrites").exists()
