"""A model at another size computes what the same network would, or is refused with the cause."""

import json
import zipfile

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesight import graph as g
from edgesight.cameras.frame import RgbPicture
from edgesight.cli.optimize import optimize
from edgesight.errors import InputError
from edgesight.graph.editor import Editor
from edgesight.graph.objects import pack, unpack
from edgesight.graph.resizing import MAX_SUBGRAPHS, resize
from edgesight.graph.rewrites import resize_file, rewrite, simplify_layout
from edgesight.inference.agreement import compare, raw_findings
from edgesight.inference.sizes import preprocess_like, read_resized, sizes_to_make
from edgesight.models.reading import read_model
from edgesight.values.tensors import SIZES_FILE
from edgesight.worker.runtimes import WorkerSpec
from edgesight.worker.runtimes.interpreter import InterpreterSession
from tests.support.samples import SSD, YOLOX, sample, sample_rgb

YOLOV8 = "yolov8n_416_int8.tflite"
sides = st.integers(2, 9).map(lambda cells: 4 * cells)


def run(content, pixels):
    interpreter = Interpreter(model_content=content)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def pyramid(size, seed, method="nearest"):
    """Two levels, joined on the way up and then flattened end to end, as in a detector."""
    random, (width, height) = np.random.default_rng(seed), size
    picture = g.placeholder("picture", (1, height, width, 3))
    fine = g.silu(g.conv2d(picture, random.normal(size=(4, 3, 3, 3)), stride=2, padding="same"))
    coarse = g.conv2d(
        g.pad(fine, [(0, 0), (1, 1), (1, 1), (0, 0)]),
        random.normal(size=(4, 3, 3, 4)),
        stride=2,
        padding="valid",
    )
    fine = fine + g.resize(coarse, height // 2, width // 2, method)
    return g.Graph(picture, g.concatenate([g.reshape(each, (1, -1, 4)) for each in (fine, coarse)], 1))


def noise(size, seed):
    return np.random.default_rng(seed).normal(size=(1, size[1], size[0], 3)).astype(np.float32)


@settings(max_examples=20)
@given(
    st.tuples(sides, sides),
    st.tuples(sides, sides),
    st.sampled_from(["nearest", "linear"]),
    st.integers(0, 99),
)
def test_a_resized_network_equals_one_that_was_written_at_that_size(old, new, method, seed):
    resize(model := unpack(pyramid(old, seed, method).to_bytes()), new)
    expected = run(pyramid(new, seed, method).to_bytes(), noise(new, seed))
    assert run(pack(model), noise(new, seed)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("method", "graphs"), [("nearest", 1), ("linear", 1 + MAX_SUBGRAPHS)])
def test_one_worker_takes_the_sizes_in_any_order(method, graphs, tmp_path):
    """One graph serves them all, unless an op must state its size."""
    source, target = tmp_path / "in.tflite", tmp_path / "out.tflite"
    source.write_bytes(pyramid((40, 40), 0, method).to_bytes())
    sizes = [(8, 12), (30, 8), (12, 8), (40, 24), (16, 16), (24, 40)]  # its strides don't allow the second
    assert "several sizes" in rewrite(source, target, sizes=sizes)
    assert len(unpack(target.read_bytes()).subgraphs) == graphs
    listed = json.loads(zipfile.ZipFile(target).read(SIZES_FILE))
    assert len(listed) == (5 if graphs == 1 else MAX_SUBGRAPHS)
    session = InterpreterSession(WorkerSpec("", str(target), is_resized=True))
    for (_, height, width, _), output_shape in [*listed, [(1, 40, 40, 3), [1, 500, 4]], *listed[::-1]]:
        pixels = noise((width, height), 1)
        (got,) = session.invoke([pixels])
        assert list(got.shape) == output_shape
        assert got == pytest.approx(run(pyramid((width, height), 0, method).to_bytes(), pixels), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", [YOLOX, YOLOV8])
def test_a_detector_agrees_with_its_original_on_crops_at_each_size(name, tmp_path):
    original, target = read_model(sample(name)), tmp_path / name
    rewrite(original.path, target, sizes=sizes_to_make(original))
    resized = read_resized(original, target.read_bytes())
    assert len(resized) >= MAX_SUBGRAPHS
    before = InterpreterSession(WorkerSpec("", str(original.path)))
    after = InterpreterSession(WorkerSpec("", str(target), is_resized=True))
    crops = RgbPicture(sample_rgb("cat.bmp")[:, :440]), RgbPicture(sample_rgb("cats_and_dogs.jpg")[:, 750:])
    comparisons = []
    for small in resized:
        for crop in crops:
            found = []
            for model, session in ((original, before), (small, after)):
                tensors, window, *_ = preprocess_like(model, small, crop)
                found.append(raw_findings(model, session.invoke(tensors), window))
            comparisons.append(compare("detection", *found))
    assert sum(each.is_conclusive for each in comparisons) >= len(comparisons) / 2
    assert [each.difference for each in comparisons if each.difference] == []


@pytest.mark.slow
def test_cancelling_transposes_changes_no_answer():
    content = sample(YOLOX).read_bytes()
    model = unpack(content)
    assert simplify_layout(model)
    editor = Editor(model, 0)
    names = list(map(editor.op_name, editor.operators))
    assert (names.count("TRANSPOSE"), names.count("STRIDED_SLICE")) == (1, 0)  # the input's own
    assert names.count("PAD") <= 6  # before a stride of 2, SAME would pad otherwise
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 3, 416, 416)).astype(np.float32)
    assert run(pack(model), pixels) == pytest.approx(run(content, pixels), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        (YOLOX, (100, 96), "multiples of 32"),
        (YOLOX, (0, 96), "from 1 to 4096"),
        (SSD, (160, 160), "reshapes a feature map"),
        ("mediapipe_detector_256_raw.tflite", (128, 128), "anchors for one size"),
    ],
)
def test_a_model_that_is_tied_to_its_size_is_refused(name, size, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        resize_file(sample(name), tmp_path / "out.tflite", "", size)
    assert not (tmp_path / "out.tflite").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", [YOLOX, YOLOV8])
def test_optimize_writes_one_size_that_reads_like_the_original(name, tmp_path):
    output = tmp_path / "out.tflite"
    arguments = [sample(name), "-o", output, "--size", "480 X 224", "--sample", sample("cats_and_dogs.jpg")]
    done = CliRunner().invoke(optimize, list(map(str, arguments)))
    assert "resized to 480x224" in done.output and "agree on 1 of 1" in done.output
    before, after = read_model(sample(name)), read_model(output)
    assert (after.pixels.size, after.labels, after.decoder) == ((480, 224), before.labels, before.decoder)


def test_optimize_names_a_size_that_it_cannot_read(tmp_path):
    done = CliRunner().invoke(optimize, [str(sample(YOLOX)), "-o", str(tmp_path / "out"), "--size", "320"])
    assert done.exit_code == 2 and "such as 320x192" in done.output
