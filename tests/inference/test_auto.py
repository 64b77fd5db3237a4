"""What `auto` picks, and what it remembers."""

import shutil

import pytest

from edgesight.errors import InputError, Unavailable
from tests.inference.parts import CLASSIFIER, COMPILED_CLASSIFIER, picture, sees_the_cat
from tests.support.samples import sample

pytestmark = pytest.mark.slow


def test_a_restart_tries_nothing_again(start, npu, children, caplog):
    config = npu(mode="segfault")
    first = start(config=config)
    assert sees_the_cat(first) == "xnnpack"
    assert caplog.text.count("model pets runs on xnnpack: the best measured (xnnpack ") == 1
    children.clear()

    second = start(config=config)
    assert sees_the_cat(second) == "xnnpack"
    assert second.stats().reason == first.stats().reason
    assert len(children) == 1


def test_a_verdict_goes_with_the_library_that_earned_it(start, npu, plugin, tmp_path):
    fault = tmp_path / "fault"
    fault.touch()
    config = npu(mode="nothing", when=str(fault))
    assert "claims none" in start(config=config).stats().reason
    fault.unlink()
    plugin.touch()
    assert "claims none" not in start(config=config).stats().reason


def test_damaged_verdicts_are_made_again(start, cache):
    start()
    for file, content in zip(sorted(cache.glob("verdicts/*")), (b'{"seconds": ', b"[]"), strict=False):
        file.write_bytes(content)
    assert sees_the_cat(start()) == "xnnpack"


def test_a_cache_that_cannot_be_written_costs_only_time(start, cache):
    (cache / "verdicts").touch()
    (cache / "rewrites").touch()
    assert sees_the_cat(start(optimize=True)) == "xnnpack"


def test_a_runtime_that_dies_of_sigill_is_passed_over(start, tmp_path, monkeypatch):
    (runtime := tmp_path / "ai_edge_litert").mkdir()
    (runtime / "__init__.py").write_text("import signal; signal.raise_signal(signal.SIGILL)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    predictor = start()
    assert sees_the_cat(predictor) in ("capi", "numpy")
    assert "xnnpack, builtin: it died of SIGILL" in predictor.stats().reason

    monkeypatch.delenv("PYTHONPATH")
    assert sees_the_cat(start()) == "xnnpack"


def test_an_edge_tpu_model_with_no_coral_runs_its_twin_or_names_it(start, tmp_path):
    compiled = tmp_path / COMPILED_CLASSIFIER
    shutil.copy(sample(COMPILED_CLASSIFIER), compiled)
    twin = tmp_path / CLASSIFIER
    with pytest.raises(Unavailable, match=f"its CPU twin {twin} is needed"):
        start(path=compiled)
    with pytest.raises(InputError, match=f"its CPU twin {twin} is needed"):
        start("xnnpack", path=compiled)

    shutil.copy(sample(CLASSIFIER), twin)
    assert sees_the_cat(start(path=compiled)) == "xnnpack"


@pytest.mark.parametrize("backend", ["auto", "builtin"])
def test_an_unknown_custom_op_is_the_models_fault(start, tmp_path, backend):
    detector = sample("ssd_mobilenet_v1_coco_metadata.tflite").read_bytes()
    model = tmp_path / "strange.tflite"
    model.write_bytes(detector.replace(b"TFLite_Detection_PostProcess", b"Vendor_Detection_PostProcess"))
    predictor = start(backend, path=model, ready=False)
    with pytest.raises(InputError, match="custom op Vendor_Detection_PostProcess"):
        predictor.wait_ready()
    with pytest.raises((InputError, Unavailable)):
        predictor.predict(picture())
