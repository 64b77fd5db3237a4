"""`npu` through LiteRT's real compiler plugin and dispatch library for Intel, on OpenVINO's CPU device."""

import json
import re
import subprocess
import sys

import pytest

from edgesight import load
from edgesight.backends import npu
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import Unavailable
from edgesight.inference.pool import WorkerProcess
from edgesight.inference.probing import make_request, probe_backend
from tests.boards.kit import BURGER, PICTURE, SMALL_CLASSIFIER
from tests.boards.roots import KEPT
from tests.support.answers import ANSWERS, BARE_SSD
from tests.support.samples import SSD, YOLOX, sample, sample_rgb
from tests.support.system import edgesight

OPENVINO = re.search(r"openvino==[\d.]+", npu.INTEL.advice)[0]
DEADLINE = 120
MOVENET = "movenet_single_pose_lightning_ptq.tflite"
KNOWN = [answer for answer in ANSWERS if answer.model not in (SMALL_CLASSIFIER, BARE_SSD, MOVENET)]


@pytest.fixture(scope="module")
def openvino():
    """Without its dependencies, one of which sends telemetry."""
    folder = KEPT / OPENVINO.replace("==", "-")
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, f"--target={folder}", OPENVINO], check=True)
    return folder


@pytest.fixture(autouse=True)
def compiled(openvino, tmp_path, monkeypatch):
    """OpenVINO is found as a package. Returns the folder of compiled files, which starts absent."""
    monkeypatch.syspath_prepend(openvino)
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path))
    return tmp_path / "npu"


def start(path):
    candidate = probe_backend("npu", make_request("model", ModelConfig(path=path), Config()))
    with WorkerProcess(candidate.specs[0]) as worker:
        return worker.start(DEADLINE)


@pytest.mark.parametrize("answer", KNOWN, ids=str)
def test_known_answers(answer):
    assert answer.check(backend="npu", deadline=DEADLINE).backend == "npu"


def test_movenet_is_as_near_to_xnnpack_as_the_plain_kernels_are():
    """Its points differ by up to 0.02 between runtimes, which here takes it past the known answer."""
    points = {}
    for backend in ("npu", "xnnpack"):
        with load(sample(MOVENET), backend=backend, deadline=DEADLINE) as model:
            (pose,) = model(sample_rgb("squat.bmp")).poses
        points[backend] = [value for point in pose.keypoints for value in (point.x, point.y)]
    assert points["npu"] == pytest.approx(points["xnnpack"], abs=0.03)


def test_yolox_finds_what_the_cpu_finds_with_openvino_on_the_library_path(openvino):
    command = "infer", "-m", sample(YOLOX), sample(PICTURE), "--backend"
    done = edgesight(*command, "npu", env={"LD_LIBRARY_PATH": str(openvino / "openvino/libs")})
    got, expected = json.loads(done.stdout), json.loads(edgesight(*command, "xnnpack").stdout)
    assert got["backend"] == "npu"
    assert "INFO: [" not in done.stderr
    assert len(got["detections"]) >= 2
    for want, found in zip(expected["detections"], got["detections"], strict=True):
        assert (found["label"], found["box"]) == (want["label"], pytest.approx(want["box"], abs=0.01))


@pytest.mark.parametrize(("model", "left_over"), [(YOLOX, 0), (SSD, 1)])
def test_the_second_start_compiles_nothing_and_claims_the_same_ops(compiled, model, left_over):
    first = start(sample(model))
    assert (first.ops_total - first.ops_claimed, first.emulated) == (left_over, True)
    # Compiling makes and removes a scratch folder there, which would change the folder's own time.
    written = compiled.stat().st_mtime_ns
    assert start(sample(model)) == first
    assert compiled.stat().st_mtime_ns == written


def test_a_damaged_compiled_file_is_made_again(compiled):
    first = start(sample(SSD))
    (file,) = compiled.glob("*.tflite")
    file.write_bytes(file.read_bytes()[:1000])
    assert start(sample(SSD)) == first
    assert file.stat().st_size > 1000


def test_auto_spends_no_compilation_on_the_cpu_device(compiled):
    assert ANSWERS[0].check().backend != "npu"
    assert not compiled.exists()


def test_a_model_in_two_parts_is_refused_and_not_left_to_the_cpu(openvino):
    command = "infer", "-m", sample(SMALL_CLASSIFIER), "--backend", "npu", sample(BURGER)
    done = edgesight(*command, env={"LD_LIBRARY_PATH": str(openvino / "openvino/libs")})
    assert (done.returncode, done.stdout) == (1, "")
    assert "cuts this model in parts" in done.stderr


def test_beside_a_node_that_does_not_work_it_is_refused_and_not_left_to_the_cpu(tmp_path, monkeypatch):
    (tmp_path / "accel0").touch()
    monkeypatch.setattr(npu, "_nodes", lambda _: [tmp_path / "accel0"])
    with pytest.raises(Unavailable, match="the NPU's compiler failed: Failed to create"):
        start(sample(SSD))
