"""On each kind of board: the table's build takes a picture to the right result on a broker."""

import compileall
import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from installer.offline import read_description

from edgesight import graph as g
from edgesight.boards.builds import build_for
from edgesight.graph.rewrites import rewrite
from edgesight.models.catalogue import catalogue_files
from edgesight.models.decoders.sam import SLOTS
from edgesight.teaching.training import DEFAULT_BASE
from tests.boards import kit
from tests.boards.emulation import ARM_CPUS, EmulatedBoard
from tests.boards.roots import foreign_root
from tests.support.answers import SCORE_TOLERANCE
from tests.support.broker import Broker, Subscriber
from tests.support.samples import SSD, YOLOX, sample
from tests.support.system import edgesight
from tests.teaching.doors import door, write_doors
from tests.worker import graphs

CONFIG = """
[mqtt]
host = "127.0.0.1"
port = {port}

[models.only]
path = "mirror/{model}"
threshold = 0.4
backends = ["{backend}"]

[cameras.still]
source = "mirror/{picture}"
motion = false
realtime = false
"""
ARM_64_BIT_CPUS = ["cortex-a53", "cortex-a72"]  # neither has ARMv8.1's atomics
ARM_32_BIT_CPUS = [name for name in ARM_CPUS if name not in ARM_64_BIT_CPUS]  # the Cortex-A7 first
ONNX_YOLOX = "yolox_nano.onnx"
INSTALL = "/kit/clone/scripts/install"
WHERE_FROM = "import av, cv2, numpy; print(*(module.__file__ for module in (av, cv2, numpy)))"
COMPARE_SIZES = """
import numpy as np
from edgesight.worker.runtimes import WorkerSpec
from edgesight.worker.runtimes.interpreter import InterpreterSession
pixels = np.random.default_rng(0).uniform(0, 255, (1, 3, 160, 320)).astype(np.float32)
one = InterpreterSession(WorkerSpec("xnnpack", "/kit/mirror/small.tflite"))
several = InterpreterSession(WorkerSpec("xnnpack", "/kit/sizes.tflite", is_resized=True))
several.invoke([pixels[:, :, :128, :128].copy()])
print(np.abs(one.invoke([pixels])[0] - several.invoke([pixels])[0]).max())
"""
WHERE_SAM_IS_BUILT = (
    "from edgesight.models.catalogue import _built_path as at; print(at('sam2.1-tiny', None, ()))"
)


def board_with_wheels(folder, suite, architecture, cpu, *, picamera2=False):
    """The board, and the build that the table picks there."""
    kit.pack(folder)
    board = EmulatedBoard(foreign_root(architecture, suite), architecture, cpu, folder)
    # Only Raspberry Pi's archive has Picamera2. An empty package stands in: its presence picks the build.
    stand_in = board.root / "usr/lib/python3/dist-packages/picamera2"
    shutil.rmtree(stand_in, ignore_errors=True)
    if picamera2:
        stand_in.mkdir()
    description = board.run(INSTALL, "--describe")
    kit.download_wheels(folder, description)
    return board, build_for(read_description(description)[0])


def unpack_wheels(board, build):
    """What the installer would build, in seconds: an emulated pip takes many minutes."""
    system = ["--system-site-packages"] if build.system_libraries else []
    board.run("python3", "-m", "venv", "--without-pip", *system, "/kit/venv")
    [packages] = board.kit.glob("venv/lib/*/site-packages")
    for wheel in board.kit.glob("wheels/*.whl"):
        shutil.unpack_archive(wheel, packages, "zip")
    shutil.copytree(board.kit / "clone/daemon/edgesight", packages / "edgesight")
    compileall.compile_dir(packages, quiet=2)


def result_from(board, model, picture, backend="auto"):
    with Broker() as broker, Subscriber(broker.port) as subscriber:
        config = CONFIG.format(port=broker.port, model=model, picture=picture, backend=backend)
        (board.kit / "board.toml").write_text(config)
        board.run("/kit/venv/bin/python", "-m", "edgesight", "run", "-c", "/kit/board.toml")
        return subscriber.wait("edgesight/+/still/result").json


def backend_that_sees_the_animals(board, backend="auto"):
    result = result_from(board, SSD, kit.PICTURE, backend)
    kit.assert_sees_the_animals(result)
    return result["backend"]


def libraries_from_debian(board):
    paths = board.run("/kit/venv/bin/python", "-c", WHERE_FROM).split()
    return [path.startswith("/usr/lib/python3/dist-packages/") for path in paths]


@pytest.mark.parametrize("picamera2", [False, True], ids=["pypi", "picamera2"])
def test_aarch64_runs_litert(tmp_path, picamera2):
    board, build = board_with_wheels(tmp_path, "bookworm", "arm64", "cortex-a53", picamera2=picamera2)
    assert build.runtime.name == "ai-edge-litert"
    unpack_wheels(board, build)
    assert libraries_from_debian(board) == [picamera2] * 3
    # Named, since under emulation it is no faster than the plain kernels, and `auto` may take either.
    assert backend_that_sees_the_animals(board, "xnnpack") == "xnnpack"


@pytest.mark.parametrize(("architecture", "cpu"), [("arm64", "cortex-a53"), ("armhf", "cortex-a7")])
def test_a_resized_detector_gives_right_answers(tmp_path, architecture, cpu):
    board, build = board_with_wheels(tmp_path, "bookworm", architecture, cpu)
    unpack_wheels(board, build)
    small = tmp_path / "mirror/small.tflite"
    assert edgesight("optimize", sample(YOLOX), "--size", "320x160", "-o", small).returncode == 0
    expected = json.loads(edgesight("infer", "-m", small, sample(kit.PICTURE)).stdout)
    got = result_from(board, "small.tflite", kit.PICTURE, "xnnpack" if cpu == "cortex-a53" else "builtin")
    sure = [each for each in expected["detections"] if each["score"] > 0.5 and each["label"] == "cat"]
    assert len(sure) == 2
    for want, found in zip(sure, got["detections"][: len(sure)], strict=True):
        assert (found["label"], found["box"]) == (want["label"], pytest.approx(want["box"], abs=0.02))
    if cpu == "cortex-a53":  # the daemon's own copy, whose one graph takes several sizes
        rewrite(sample(YOLOX), tmp_path / "sizes.tflite", sizes=[(320, 160), (128, 128)])
        assert float(board.run("/kit/venv/bin/python", "-c", COMPARE_SIZES)) < 1e-2


def write_tiny_sam(path):
    """SAM's two signatures, on a graph that outlines whatever is bright. The real one is too slow here."""
    picture = g.placeholder("picture", (1, 512, 512, 3))
    encoder = g.Graph(picture, g.conv2d(picture, np.full((4, 4, 4, 3), 1 / 48), stride=4) - 110)
    features = g.placeholder("features", (1, 128, 128, 4))
    points, roles = g.placeholder("points", (1, SLOTS, 2)), g.placeholder("roles", (1, SLOTS, 1))
    scores = points.sum(-1)[:, :4] * 0 + 1
    decoder = g.Graph([features, points, roles], [features * 2, scores, roles.sum(1) * 0 + 1])
    path.parent.mkdir(parents=True)
    g.save(path, {"encode_image": encoder, "decode_mask": decoder})


def test_cortex_a53_and_a72_run_the_compiled_model_and_have_no_gpu(tmp_path):
    board, build = board_with_wheels(tmp_path, "bookworm", "arm64", ARM_64_BIT_CPUS[0])
    unpack_wheels(board, build)
    built = Path(board.run("/kit/venv/bin/python", "-c", WHERE_SAM_IS_BUILT).strip())
    write_tiny_sam(tmp_path / built.relative_to("/kit"))
    cv2.imwrite(
        str(tmp_path / "disc.png"), cv2.circle(np.zeros((200, 200), np.uint8), (60, 100), 40, 255, -1)
    )
    # A named driver stands in for the board's GPU.
    command = "env", "VK_DRIVER_FILES=/kit/driver.json", "/kit/venv/bin/python", "-m", "edgesight"
    bench = "bench", "--model", f"/kit/mirror/{kit.SMALL_CLASSIFIER}", "--runs", "1", "--json"
    for cpu in ARM_64_BIT_CPUS:
        run = replace(board, cpu=cpu).run
        result = json.loads(run(*command, "segment", "--point", "0.3,0.5", "/kit/disc.png"))
        assert result["backend"] == "xnnpack"
        assert result["segments"][0]["box"] == pytest.approx([0.1, 0.3, 0.5, 0.7], abs=0.02)
        rows = json.loads(run(*command, *bench, "--backend", "gpu,xnnpack"))["backends"]
        (gpu,) = (row for row in rows if row["backend"] == "gpu")
        assert not gpu["usable"]
        assert "ARMv8.1" in str(gpu)


def test_cortex_a7_runs_tflite_runtime_and_the_same_card_survives_an_older_cpu(tmp_path):
    board, build = board_with_wheels(tmp_path, "bookworm", "armhf", "cortex-a7")
    assert build.runtime.name == "tflite-runtime"
    unpack_wheels(board, build)
    assert all(libraries_from_debian(board))
    assert backend_that_sees_the_animals(board) == "builtin"

    # There the wheel dies of SIGILL, as it would after a plain `pip install`.
    assert backend_that_sees_the_animals(replace(board, cpu="cortex-a9")) == "numpy"


def test_cortex_a9_with_no_runtime_runs_numpy(tmp_path):
    board, build = board_with_wheels(tmp_path, "bookworm", "armhf", "cortex-a9")
    assert "needs vfpv4" in build.why_no_runtime
    unpack_wheels(board, build)
    assert all(libraries_from_debian(board))
    assert backend_that_sees_the_animals(board) == "numpy"


def assert_xnnpack_s_kernels_are_right(board):
    """Each kind of CPU has kernels of its own, for each type of tensor."""
    (folder := board.kit / "graphs").mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("compare_xnnpack.py"), board.kit)
    for name, function in graphs.NATIVE.items():
        content = graphs.model_of(function, graphs.SHAPE)
        forms = {dtype: graphs.quantised(content, dtype, graphs.many_scales) for dtype in graphs.STORED}
        for dtype, form in (forms | {"float32": content}).items():
            (folder / f"{name} in {dtype}.tflite").write_bytes(form)
    report = json.loads(board.run("/kit/venv/bin/python", "/kit/compare_xnnpack.py", "/kit/graphs"))
    assert len(report) == 3 * len(graphs.NATIVE)
    wrong = {
        name: error for name, (error, _) in report.items() if not error <= (1e-3 if "float" in name else 2)
    }
    assert not wrong, board.cpu
    partly_in_numpy = {name for name, (_, left) in report.items() if left}
    for dtype in graphs.STORED:
        assert report[f"convolutions in {dtype}"][1] <= 1  # the transposed one, which runs in floats
    assert not partly_in_numpy or board.cpu in ("rv64", "cortex-a9 without neon")


@pytest.mark.parametrize(
    ("architecture", "cpus", "reason"),
    [
        pytest.param("armhf", ARM_32_BIT_CPUS, "no wheel for Python 3.13", id="cortex_a7_and_other_arm"),
        pytest.param("riscv64", ["rv64"], "for riscv64", id="riscv64"),
    ],
)
def test_trixie_runs_debians_xnnpack(tmp_path, architecture, cpus, reason):
    board, build = board_with_wheels(tmp_path, "trixie", architecture, cpus[0])
    assert reason in build.why_no_runtime
    unpack_wheels(board, build)
    assert all(libraries_from_debian(board))
    # Named, since emulation says nothing of which is faster, and `auto` may take numpy.
    assert backend_that_sees_the_animals(board, "xnnpack") == "xnnpack"

    # These boards can't make the int8 copy themselves.
    assert rewrite(sample(SSD), tmp_path / "mirror/int8.tflite")
    kit.assert_sees_the_animals(result_from(board, "int8.tflite", kit.PICTURE, "xnnpack"))
    bench = (
        "bench",
        "--model",
        f"/kit/mirror/{kit.SMALL_CLASSIFIER}",
        "--threads",
        "2",
        "--runs",
        "1",
        "--json",
    )
    report = board.run("/kit/venv/bin/python", "-m", "edgesight", *bench, f"/kit/mirror/{kit.BURGER}")
    rows = {row["backend"]: row for row in json.loads(report)["backends"] if row["usable"]}
    assert list(rows) == ["numpy", "xnnpack"]
    assert rows["xnnpack"]["agrees"]
    assert rows["xnnpack"]["ops_claimed"] > 0

    for cpu in cpus:
        assert_xnnpack_s_kernels_are_right(replace(board, cpu=cpu))


@pytest.mark.parametrize(("architecture", "cpu"), [("armhf", "cortex-a7"), ("riscv64", "rv64")])
def test_trixie_runs_an_onnx_model_on_debians_runtime(tmp_path, architecture, cpu):
    board, build = board_with_wheels(tmp_path, "trixie", architecture, cpu)
    assert build.onnx_packages
    unpack_wheels(board, build)
    assert not list(tmp_path.glob("venv/lib/*/site-packages/onnx*"))
    shutil.copyfile(sample(ONNX_YOLOX), tmp_path / "mirror" / ONNX_YOLOX)
    expected = json.loads(edgesight("infer", "-m", sample(YOLOX), sample(kit.PICTURE)).stdout)
    # Named, since `auto` would time Debian's two providers, for minutes under emulation.
    got = result_from(board, ONNX_YOLOX, kit.PICTURE, "onnx")
    assert got["backend"] == "onnx"
    sure = [each for each in expected["detections"] if each["score"] > 0.5]
    assert len(sure) >= 2
    for want, found in zip(sure, got["detections"][: len(sure)], strict=True):
        assert (found["class_id"], found["box"]) == (want["class_id"], pytest.approx(want["box"], abs=0.02))


def test_cortex_a7_teaches_a_model_and_runs_it(tmp_path):
    board, build = board_with_wheels(tmp_path, "bookworm", "armhf", "cortex-a7")
    unpack_wheels(board, build)
    shutil.copy(catalogue_files(DEFAULT_BASE)[0], tmp_path / "base.tflite")
    write_doors(tmp_path / "doors", 2)
    cv2.imwrite(str(tmp_path / "mirror/door.png"), door("open", 20)[..., ::-1])
    teach = "teach", "/kit/doors", "-o", "/kit/mirror/door.tflite", "--base", "/kit/base.tflite"
    assert "accuracy: 100%" in board.run("/kit/venv/bin/python", "-m", "edgesight", *teach)
    assert result_from(board, "door.tflite", "door.png")["classes"][0]["label"] == "open"


def test_armv6_runs_numpy(tmp_path):
    """Debian's only ARMv6 port does floats in software, too slowly for a detector under emulation."""
    board, build = board_with_wheels(tmp_path, "bookworm", "armel", "arm1176")
    assert "for armv6l" in build.why_no_runtime
    unpack_wheels(board, build)
    assert all(libraries_from_debian(board))
    result = result_from(board, kit.SMALL_CLASSIFIER, kit.BURGER)
    assert (result["backend"], result["classes"][0]["label"]) == ("numpy", "cheeseburger")
    assert result["classes"][0]["score"] == pytest.approx(0.99, abs=SCORE_TOLERANCE)


def test_the_installer_builds_on_debians_libraries_with_no_internet(tmp_path):
    board, _ = board_with_wheels(tmp_path, "bookworm", "armhf", "cortex-a7")
    assert "Build: tflite-runtime" in board.run(INSTALL, "--venv", "/kit/venv", "--wheels", "/kit/wheels")
    assert all(libraries_from_debian(board))
    assert backend_that_sees_the_animals(board) == "builtin"
