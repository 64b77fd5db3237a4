"""LiteRT's real GPU accelerator, on a software Vulkan driver."""

import os

import pytest

from edgesight.cameras.frame import RgbPicture
from edgesight.config.schema import Config, GpuConfig, ModelConfig
from edgesight.errors import Unavailable
from edgesight.inference.pool import WorkerProcess
from edgesight.inference.probing import make_request, probe_backend
from edgesight.models.preprocess import preprocess
from edgesight.values.results import RESULT_FIELD, Result
from edgesight.worker.runtimes.compiled import capture_native_log
from tests.support.answers import ANSWERS, cats_and_a_dog
from tests.support.samples import SSD, sample, sample_rgb
from tests.support.system import edgesight
from tests.support.vulkan import NO_VULKAN, software_vulkan

pytestmark = pytest.mark.slow


DEADLINE = 170
BURGER = next(answer for answer in ANSWERS if answer.picture == "burger.jpg")


@pytest.fixture(autouse=True)
def software_gpu(monkeypatch):
    for name, value in software_vulkan().items():
        monkeypatch.setenv(name, value)


def run_once(model, picture, precision="fp32", **keys):
    """With no trials, as SSD takes seconds a run here."""
    settings = ModelConfig(path=sample(model), **keys)
    request = make_request("model", settings, Config(gpu=GpuConfig(precision=precision)))
    candidate, picture = probe_backend("gpu", request), RgbPicture(sample_rgb(picture))
    (tensor,), window, *_ = preprocess(candidate.model, picture)
    with WorkerProcess(candidate.specs[0]) as worker:
        placement = worker.start(DEADLINE)
        outputs = worker.invoke([tensor], DEADLINE).outputs
    found = {
        RESULT_FIELD[candidate.model.task]: candidate.model.decode(outputs, window, threshold=0.4, top_k=1)
    }
    size = {"width": picture.width, "height": picture.height}
    return placement, Result(model=model, backend="gpu", inference_ms=0, **size, **found)


def test_a_classifier_is_right():
    assert BURGER.check(backend="gpu", deadline=DEADLINE).backend == "gpu"


def test_a_served_model_is_right_at_half_precision():
    BURGER.verify(run_once(BURGER.model, BURGER.picture, "fp16", serve=True)[1])


def test_ssd_is_right_with_only_its_last_op_on_the_cpu():
    placement, result = run_once(SSD, "cats_and_dogs.jpg")
    cats_and_a_dog(result)
    assert placement.ops_claimed == placement.ops_total - 1
    assert placement.emulated


def test_auto_passes_over_a_software_gpu():
    assert BURGER.check().backend != "gpu"


def test_with_no_gpu_an_explicit_list_fails_and_says_why():
    arguments = "--model", sample(BURGER.model), "--backend", "gpu", sample(BURGER.picture)
    done = edgesight("infer", *arguments, env=NO_VULKAN)
    assert (done.returncode, done.stdout) == (1, "")
    assert "no GPU has a Vulkan driver that LiteRT can use" in done.stderr


def test_a_refusal_that_litert_only_prints_becomes_an_error():
    with pytest.raises(Unavailable, match="too large"), capture_native_log():
        os.write(2, b"Validation error: the texture is too large\n")
