"""Whole models on Debian 13's XNNPACK, and how that is found, chosen, checked and reported."""

import sys

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import edgesight
from edgesight.boards.builds import XNNPACK_PACKAGE, XNNPACK_SONAME
from edgesight.cli.bench import bench
from edgesight.config.schema import Config, ModelConfig
from edgesight.doctor.report import check_backends
from edgesight.errors import InputError, Unavailable
from edgesight.graph.rewrites import rewrite
from edgesight.inference import probing
from edgesight.inference.agreement import Comparison
from edgesight.inference.launcher import Launcher
from edgesight.inference.selection import BackendSelector
from edgesight.inference.shadowing import FRAMES_TO_REJECT
from edgesight.plumbing.files import cache_folder
from edgesight.worker.runtimes import WorkerSpec, interpreter, libxnnpack
from edgesight.worker.runtimes.numpy import load_program
from tests.support.answers import ANSWERS
from tests.support.samples import BIRDS, SSD, sample, sample_rgb
from tests.teaching.doors import door

CLASSIFIER = "mobilenet_v1_0.5_160_quant.tflite"


@pytest.fixture(autouse=True)
def no_verdicts(tmp_path, monkeypatch):
    (tmp_path / "downloads").symlink_to(cache_folder() / "downloads")
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path))


@pytest.fixture
def installed(xnnpack_library, no_python_runtime, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(xnnpack_library.parent))


def on_both(path, library, rgb, threads=1):
    """The share of ops that the library runs. Its outputs must be the runtime's, to a step of rounding."""
    spec = WorkerSpec("xnnpack", str(path), threads, str(library))
    ours, theirs = libxnnpack.open_session(spec), interpreter.InterpreterSession(spec)
    program = load_program(spec.model)
    [wanted] = program.inputs
    if wanted.shape[1] == 3:  # channels first
        pixels = cv2.resize(rgb, wanted.shape[:1:-1]).transpose(2, 0, 1)[None].copy()
    else:
        pixels = cv2.resize(rgb, wanted.shape[2:0:-1])[None]
    tensor = pixels / 255 if wanted.dtype.kind == "f" else pixels.astype(int) + np.iinfo(wanted.dtype).min
    inputs = [tensor.astype(wanted.dtype)]
    ours.invoke([np.zeros_like(inputs[0])])  # nothing of one picture may be left for the next
    for got, expected, output in zip(
        ours.invoke(inputs), theirs.invoke(inputs), program.outputs, strict=True
    ):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        step = 1 if output.scale is not None else 0.005
        assert np.isclose(got.astype(float), expected, rtol=1e-3, atol=step).mean() > 0.999
    return ours.placement.ops_claimed / ours.placement.ops_total


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "least_share"),
    [
        (SSD, 63 / 64),
        (BIRDS, 1),
        ("tf2_mobilenet_v2_1.0_224_ptq.tflite", 1),
        ("deeplabv3_257_float_metadata.tflite", 1),
        ("deeplabv3_mnv2_dm05_pascal_quant.tflite", 71 / 72),
        ("blazeface_short_128.tflite", 1),  # its weights are float16
        ("movenet_single_pose_lightning_ptq.tflite", 0.8),
        ("ssd_fpnlite_256_raw.tflite", 0.7),
        ("yolov8n_416_int8.tflite", 1),
        ("yolov8n_seg_256.tflite", 1),
        ("yolox_nano_416.tflite", 0.99),
    ],
)
def test_outputs_are_the_runtime_s(xnnpack_library, name, least_share):
    rgb = sample_rgb("segmentation_input_rotation0.jpg")
    assert on_both(sample(name), xnnpack_library, rgb) >= least_share


@pytest.mark.slow
def test_a_model_rewritten_to_int8_on_two_threads(xnnpack_library, tmp_path):
    assert rewrite(sample(SSD), tmp_path / "int8.tflite")
    assert (
        on_both(tmp_path / "int8.tflite", xnnpack_library, sample_rgb("cats_and_dogs.jpg"), threads=2) > 0.9
    )


@pytest.mark.slow
def test_a_taught_model(xnnpack_library, door_model):
    assert on_both(door_model, xnnpack_library, door("open", 20)) > 0.95


@pytest.mark.slow
@pytest.mark.usefixtures("installed")
def test_auto_gives_the_right_answer_on_it():
    with edgesight.load(sample(SSD), threshold=0.4) as model:
        result = model(sample_rgb(ANSWERS[0].picture))
    ANSWERS[0].verify(result)
    assert result.backend == "xnnpack"


@pytest.mark.slow
@pytest.mark.usefixtures("installed")
def test_it_is_timed_against_numpy_and_checked_by_it():
    request = probing.make_request("pets", ModelConfig(path=sample(CLASSIFIER)), Config())
    selector = BackendSelector(request, Launcher(request))
    usable = {each.label: each for each in selector.rank()}
    assert {"xnnpack", "numpy"} <= usable.keys()
    assert "xnnpack (rewritten)" in [each.label for each in selector.present]
    assert selector.checker_for(usable["xnnpack"], lambda: None)._reference == usable["numpy"]


@pytest.mark.slow
@pytest.mark.usefixtures("installed")
def test_auto_leaves_it_when_real_frames_disagree():
    request = probing.make_request("pets", ModelConfig(path=sample(CLASSIFIER), optimize=False), Config())
    selector = BackendSelector(request, Launcher(request))
    xnnpack = next(each for each in selector.rank() if each.backend == "xnnpack")
    checker = selector.checker_for(xnnpack, lambda: None)
    for _ in range(FRAMES_TO_REJECT):
        checker._count(Comparison(difference="another class", is_conclusive=True))
    assert [each.backend for each in selector.rank()] == ["numpy"]


@pytest.mark.slow
@pytest.mark.usefixtures("installed")
def test_doctor_and_bench_name_the_library():
    [check] = (each for each in check_backends(Config()) if each.name == "xnnpack")
    assert (check.verdict, check.detail) == ("ok", "libXNNPACK 0.20241108 gave the right answer")

    arguments = ["-m", sample(SSD), "--backend", "xnnpack", "--runs", 1, sample("cats_and_dogs.jpg")]
    lines = CliRunner().invoke(bench, list(map(str, arguments)), catch_exceptions=False).stdout.splitlines()
    reference, plain, rewritten = (line for line in lines if " ms " in line)
    assert reference.startswith("numpy")
    assert "63 of 64  yes; on libXNNPACK 0.20241108" in plain
    assert rewritten.startswith("xnnpack (rewritten)")


def test_an_op_that_numpy_lacks_too_is_named(xnnpack_library):
    with pytest.raises(InputError, match="lacks the op fake-op-double"):
        libxnnpack.open_session(
            WorkerSpec("", str(sample("unknown_custom_op.tflite")), 1, str(xnnpack_library))
        )


def probe():
    return probing.probe_backend("xnnpack", probing.make_request("", ModelConfig(path=sample(SSD)), Config()))


def test_a_runtime_s_own_comes_first(xnnpack_library, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(xnnpack_library.parent))
    assert not probe().is_translated


@pytest.mark.parametrize("exports", [b"\0TfLiteXNNPackDelegateCreate\0", b"\0other\0"])
def test_tflite_runtime_gives_way_only_if_it_lacks_xnnpack(xnnpack_library, tmp_path, monkeypatch, exports):
    (package := tmp_path / "tflite_runtime").mkdir()
    (package / "__init__.py").write_text("raise ImportError('the daemon must not import it')")
    (package / "_pywrap_tensorflow_interpreter_wrapper.so").write_bytes(exports)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    monkeypatch.setattr(
        "edgesight.backends.xnnpack.may_have_xnnpack", interpreter.may_have_xnnpack.__wrapped__
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(xnnpack_library.parent))
    assert probe().is_translated == (b"XNNPack" not in exports)


@pytest.mark.usefixtures("no_python_runtime")
@pytest.mark.parametrize("link", [None, XNNPACK_SONAME], ids=["alone", "linked under the known name"])
def test_another_version_is_refused_unloaded(tmp_path, monkeypatch, link):
    (other := tmp_path / "libXNNPACK.so.0").touch()
    if link:
        (tmp_path / link).symlink_to(other)
    monkeypatch.setattr("edgesight.boards.system.LIBRARY_FOLDERS", [tmp_path])
    assert probe().reason.startswith(f"{other} is not {XNNPACK_SONAME}")
    with pytest.raises(Unavailable, match="the only XNNPACK whose ABI"):
        libxnnpack.prepare(WorkerSpec("", "", library=str(other)))


@pytest.mark.slow
@pytest.mark.usefixtures("no_python_runtime")
def test_a_missing_or_damaged_library_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr("edgesight.boards.system.LIBRARY_FOLDERS", [tmp_path])
    assert XNNPACK_PACKAGE in probe().reason
    (tmp_path / XNNPACK_SONAME).write_text("not a library")
    [check] = (each for each in check_backends(Config()) if each.name == "xnnpack")
    assert check.verdict == "failed"
    assert "can't load" in check.detail
    assert XNNPACK_PACKAGE in check.fix
