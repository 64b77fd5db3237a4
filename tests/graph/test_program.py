import subprocess
import sys
import traceback

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

from edgesight import graph as g
from edgesight.config.schema import ModelConfig
from edgesight.errors import InputError
from edgesight.graph.objects import unpack
from edgesight.models.reading import read_model

X = g.placeholder("x", (2, 3))
IMAGE = g.placeholder("image", (1, 8, 8, 3))
BYTES = g.placeholder("bytes", (2, 3), "uint8", scale=0.5)
ONES = np.ones((2, 3), np.float32)

MISTAKES = {
    "shapes [2, 3] and [2] don't broadcast": lambda: X + np.ones(2),
    "float32[2, 3] has 3 columns, but float32[2, 3] has 2 rows": lambda: X @ X,
    "has 6 elements, which don't make [4, -1]": lambda: X.reshape(4, -1),
    "isn't each axis": lambda: X.transpose(0, 0),
    "has no axis 2": lambda: g.reduce_sum(X, 2),
    "index 3 is outside axis 1": lambda: X[0, 3],
    "would be empty": lambda: X[2:],
    "use gather()": lambda: X[[0, 1]],
    "an index is outside axis 0": lambda: g.gather(X, [2]),
    "differ beyond axis 0": lambda: g.concatenate([X, X.transpose(1, 0)]),
    "takes one type": lambda: X + g.cast(X, "int32"),
    "int32 can't hold 0.5": lambda: g.cast(X, "int32") * 0.5,
    "dequantise it first": lambda: g.relu(BYTES),
    "choose with select()": lambda: X if X > 0 else -X,
    "don't end in the channels": lambda: g.conv2d(IMAGE, np.ones((4, 3, 3, 1))),
    "a window of 9x9 doesn't fit": lambda: g.max_pool(IMAGE, 9),
    "the bias for 4 outputs": lambda: g.fully_connected(X, np.ones((4, 3)), np.ones(3)),
    "2 heads can't share": lambda: g.attention(X[None], X[None], X[None], heads=2),
    "can't take 4": lambda: g.top_k(X, 4),
    "float64 is not one of": lambda: g.placeholder("x", (1,), "float64"),
    "aren't among the inputs: ['x']": lambda: g.Graph(IMAGE, X + 1),
    "must be placeholders": lambda: g.Graph(X + 1, X + 2),
    "was given float32[3, 2]": lambda: g.Graph(X, X + 1)(ONES.T),
    "one array for each of ['x']": lambda: g.Graph(X, X + 1)(ONES, ONES),
    "was given int64[2, 3]": lambda: g.Graph(BYTES, g.dequantise(BYTES))(np.full((2, 3), 300)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_explained_at_the_line_that_makes_it(message):
    with pytest.raises(g.GraphError) as raised:
        MISTAKES[message]()
    assert message in str(raised.value)
    lines = [frame.lineno for frame in traceback.extract_tb(raised.tb) if frame.filename == __file__]
    assert lines[-1] == MISTAKES[message].__code__.co_firstlineno


def test_answers_have_the_form_of_the_outputs():
    doubled = X * 2
    assert g.Graph(X, doubled)(ONES).tolist() == (2 * ONES).tolist()
    assert [one.sum() for one in g.Graph(X, [doubled, X, doubled])(x=ONES)] == [12, 6, 12]
    assert g.Graph(X, {"sum": g.reduce_sum(X)})(ONES.tolist()) == {"sum": 6}


def test_a_graph_may_be_deeper_than_pythons_stack():
    y = X
    for _ in range(1500):
        y += 1
    assert g.Graph(X, y)(ONES).max() == 1501


def test_signatures_share_one_file_and_their_weights(tmp_path):
    table, at = g.constant(np.arange(100_000, dtype=np.float32)), g.placeholder("at", (1,), "int32")
    signatures = {"plain": g.Graph(at, g.gather(table, at)), "negated": g.Graph(at, -g.gather(table, at))}
    path = g.save(tmp_path / "two.tflite", signatures)
    runtime = Interpreter(model_path=str(path))
    answers = [runtime.get_signature_runner(name)(at=np.int32([7]))["output"] for name in signatures]
    assert answers == [7, -7]
    assert path.stat().st_size < 1.1 * table.value.nbytes


def test_a_saved_model_describes_itself_and_is_the_same_every_time(tmp_path):
    graph = g.Graph(IMAGE, g.softmax(g.reduce_mean(IMAGE, (1, 2))))
    description = {"labels": ["red", "grün", "deep blue"], "resize": "crop", "mean": [1, 2, 3], "std": [4]}
    first, second = (graph.save(tmp_path / name, **description) for name in ("a.tflite", "b.tflite"))
    model = read_model(first, ModelConfig())
    assert (model.task, model.labels) == ("classification", {0: "red", 1: "grün", 2: "deep blue"})
    assert (model.pixels.resize, model.pixels.mean, model.pixels.std) == ("crop", (1, 2, 3), (4,))
    assert first.read_bytes() == second.read_bytes()


def test_weights_come_by_prefix_as_float32(tmp_path):
    arrays = {"layers.0.weight": np.ones((4, 3, 1, 2), bfloat16), "layers.0.bias": np.ones(4, np.float16)}
    save_file(arrays, tmp_path / "model.safetensors")
    layer = g.Weights(tmp_path / "model.safetensors") / "layers" / 0
    assert (layer.filters().shape, layer.filters().dtype, layer["bias"].dtype) == ((4, 1, 2, 3), "f4", "f4")
    with pytest.raises(g.GraphError, match=r"no 'layers\.0\.wieght'; the nearest is 'layers\.0\.weight'"):
        layer["wieght"]


@pytest.mark.parametrize("content", [None, b"", b"not a checkpoint"])
def test_unreadable_weights_are_refused_by_name(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.safetensors").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.safetensors: not a readable"):
        g.Weights(tmp_path / "bad.safetensors")


@pytest.mark.slow
def test_the_daemon_does_not_import_the_graph_api():
    code = "import sys, edgesight.service.daemon; sys.exit('edgesight.graph' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_graph_is_written_with_no_runtime():
    code = (
        "import sys; sys.modules['ai_edge_litert'] = None; from edgesight import graph as g;"
        "x = g.placeholder('x', (2, 3)); sys.stdout.buffer.write(g.Graph(x, x + 1).to_bytes())"
    )
    written = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert written == g.Graph(X, X + 1).to_bytes()


def test_labels_must_be_as_many_as_the_classes(tmp_path):
    image = g.placeholder("image", (1, 8, 8, 3))
    light = g.reduce_mean(image).reshape(1, 1)
    two = g.Graph(image, g.softmax(g.concatenate([light, 1 - light], 1)))
    for graph in (two, g.Graph(image, g.sigmoid(light))):
        with pytest.raises(g.GraphError, match=r"5 labels, but the graph has [12] class"):
            graph.save(tmp_path / "m.tflite", labels=list("abcde"))
        assert not (tmp_path / "m.tflite").exists()
        graph.save(tmp_path / "m.tflite", labels=["dark", "light"]).unlink()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: g.select(x == 0, x, 1.0),
        lambda x: g.select(x != np.zeros(3), x, 1.0),
        lambda x: g.select(np.zeros(3) == x, x, 1.0),
        lambda x: g.select(x == x + 1, x, 1.0),
        lambda x: x * (x != x + 1),
    ],
)
def test_python_s_equality_is_never_taken_for_a_value(mistake):
    x = g.placeholder("x", (3,))
    with pytest.raises(g.GraphError, match=r"use equal\(\)"):
        mistake(x)
    assert x in [x + 1, x] and x not in [None, x + 1]


@pytest.mark.parametrize("side", [None, 2.5, "batch"])
def test_a_side_must_be_a_whole_number(side):
    with pytest.raises(g.GraphError, match="fixed whole number"):
        g.placeholder("x", (side, 3))
    with pytest.raises(g.GraphError, match="fixed whole number"):
        g.placeholder("x", (2, 3)).reshape(side, 3)


def test_no_two_tensors_of_a_file_share_a_name(tmp_path):
    x = g.placeholder("x", (3,))
    path = g.save(
        tmp_path / "m.tflite", {"a": g.Graph(x, x + 1), "b": g.Graph(x, {"a/2": x * 2, "output": -x})}
    )
    names = [tensor.name for graph in unpack(path.read_bytes()).subgraphs for tensor in graph.tensors]
    assert len(set(names)) == len(names)
    assert Interpreter(str(path)).get_signature_runner("b")(x=np.ones(3, "f"))["a/2"].tolist() == [2, 2, 2]


def test_a_graph_called_on_tensors_becomes_part_of_theirs():
    a, b, x = (g.placeholder(name, (1, 2)) for name in "abx")
    inner = g.Graph([a, b], {"sum": a * [1, 10] + b, "best": g.top_k(a, 1)[1]})
    once = inner(x, b=[[1, 1]])
    outer = g.Graph(x, [inner(once["sum"], x)["sum"], once["best"]])
    assert [each.tolist() for each in outer([[1, 2]])] == [[[3, 212]], [[1]]]
    assert inner([[1, 2]], [[0, 0]])["sum"].tolist() == [[1, 20]]
    with pytest.raises(g.GraphError, match=r"input 'b' is Tensor\(float32\[1, 2\], 'b'\), but was given"):
        inner(x, x.T)


def test_a_repr_says_what_it_is():
    x = g.placeholder("x", (1, 2))
    graph = g.Graph(x, x + 1)
    assert repr(g.relu(x)) == "Tensor(float32[1, 2], from RELU)"
    assert repr(graph) == "Graph(x: float32[1, 2] -> output: float32[1, 2]; 1 ops, 4 bytes of constants)"
    assert repr(g.Chain(graph, graph)) == "Chain([float32[1, 2]] -> [float32[1, 2]]; 2 stages)"


@pytest.mark.slow
def test_graphs_and_chains_print_nothing():
    code = (
        "from edgesight import graph as g; x = g.placeholder('x', (1, 2)); one = g.Graph(x, x + 1);"
        "g.Chain(one)([[0, 0]]); kept = g.Chain(one, one); print(kept(one([[1, 2]])))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("[[4. 5.]]\n", "")
