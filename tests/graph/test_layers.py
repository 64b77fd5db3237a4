import importlib
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from edgesight import graph as g
from edgesight.worker.runtimes import NUMPY, WorkerSpec
from edgesight.worker.runtimes.interpreter import PLAIN_KERNELS
from tests.graph.strategies import assert_agrees, floats, quick, seeds, shapes

sides = st.integers(1, 6)


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
@given(shapes(1), st.booleans(), seeds, st.data())
def test_reductions(name, shape, keepdims, random, data):
    axis = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1) | hnp.valid_tuple_axes(len(shape)))
    x = floats(random, *shape)
    expected = getattr(np, name)(x, axis, keepdims=keepdims)
    assert_agrees(lambda x: getattr(g, f"reduce_{name}")(x, axis, keepdims=keepdims), expected, x)


@given(shapes(1), seeds, st.data())
def test_softmax_arg_max_and_top_k(shape, random, data):
    axis, k = data.draw(st.integers(-len(shape), len(shape) - 1)), data.draw(st.integers(1, shape[-1]))
    x = floats(random, *shape)
    assert_agrees(lambda x: g.softmax(x, axis), softmax(x, axis), x)
    assert_agrees(lambda x: g.arg_max(x, axis), x.argmax(axis), x)
    assert_agrees(lambda x: g.top_k(x, k)[0], -np.sort(-x)[..., :k], x)
    assert_agrees(lambda x: g.top_k(x, k)[1], np.argsort(-x)[..., :k], x)


@given(shapes(1), sides, seeds)
def test_fully_connected(shape, outputs, random):
    x, weight, bias = floats(random, *shape), floats(random, outputs, shape[-1]), floats(random, outputs)
    assert_agrees(lambda x: g.fully_connected(x, weight, bias), x @ weight.T + bias, x)
    assert_agrees(g.fully_connected, x @ weight.T, x, weight)


@given(hnp.mutually_broadcastable_shapes(signature="(m,k),(k,n)->(m,n)", max_dims=3, max_side=4), seeds)
def test_matmul(drawn, random):
    a, b = (floats(random, *shape) for shape in drawn.input_shapes)
    assert_agrees(lambda a, b: a @ b, a @ b, a, b)
    assert_agrees(lambda a: a @ b, a @ b, a)
    assert_agrees(lambda b: a @ b, a @ b, b)
    assert_agrees(lambda a, b: g.matmul(a, b, transpose_b=True), a @ b, a, b.swapaxes(-1, -2))


@given(shapes(0, 3), st.integers(3, 9), seeds)
def test_norms(batch, channels, random):
    x, weight, bias = floats(random, *batch, channels), floats(random, channels), floats(random, channels)
    layer = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias
    assert_agrees(lambda x: g.layer_norm(x, weight, bias), layer, x)
    rms = x / np.sqrt(np.square(x).mean(-1, keepdims=True) + 1e-6) * weight
    assert_agrees(lambda x: g.rms_norm(x, weight), rms, x)


@given(st.tuples(sides, sides, sides, sides, sides), st.booleans(), seeds)
def test_attention(counts, masked, random):
    batch, queries, keys, heads, width = counts
    q, k, v = (floats(random, batch, tokens, heads, width) for tokens in (queries, keys, keys))
    mask = np.triu(np.full((queries, keys), -1e4, np.float32), 1) if masked else None
    scores = np.einsum("bqhc,bkhc->bhqk", q, k) / width**0.5 + (mask if masked else 0)
    expected = np.einsum("bhqk,bkhc->bqhc", softmax(scores), v).reshape(batch, queries, -1)
    flat = (part.reshape(batch, -1, heads * width) for part in (q, k, v))
    assert_agrees(lambda *parts: g.attention(*parts, heads=heads, mask=mask), expected, *flat)


@quick
@given(shapes(0, 3), sides, seeds)
def test_batch_norm(batch, channels, random):
    x, (mean, root, weight, bias) = floats(random, *batch, channels), floats(random, 4, channels)
    variance = root**2 + 0.1
    plain = (x - mean) / np.sqrt(variance + 1e-5)
    assert_agrees(lambda x: g.batch_norm(x, mean, variance), plain, x)
    assert_agrees(g.batch_norm, plain * weight + bias, x, mean, variance, weight, bias)


@quick
@given(shapes(0, 2), sides, sides, seeds)
def test_rotary_positions_multiply_each_pair_by_a_unit_complex_number(batch, tokens, pairs, random):
    x, angles = floats(random, *batch, tokens, 2 * pairs), floats(random, tokens, pairs)
    turned = (x.view(np.complex64) * np.exp(1j * angles)).astype(np.complex64).view(np.float32)
    assert_agrees(lambda x: g.rotary(x, angles, interleaved=True), turned, x)
    usual = np.arange(tokens)[:, None] / 100 ** (np.arange(0, 2 * pairs, 2) / (2 * pairs))
    halves = (x[..., :pairs] + 1j * x[..., pairs:]) * np.exp(1j * usual)
    assert_agrees(lambda x: g.rotary(x, base=100), np.concatenate([halves.real, halves.imag], -1), x)


@quick
@given(st.integers(1, 3), sides, sides, seeds)
def test_a_grouped_convolution_is_one_for_each_group(groups, inputs, outputs, random):
    x, filters = floats(random, 1, 5, 4, groups * inputs), floats(random, groups * outputs, 3, 3, inputs)
    parts = zip(np.split(x, groups, 3), np.split(filters, groups), strict=True)
    expected = np.concatenate([g.Graph([], g.conv2d(*part))() for part in parts], 3)
    assert_agrees(lambda x: g.conv2d(x, filters, groups=groups), expected, x)


@pytest.mark.parametrize("runtime", ["xnnpack", "builtin", "numpy"])
@pytest.mark.parametrize(
    ("layer", "shape", "axis"),
    [
        (g.fully_connected, (256, 256), 0),
        (g.conv2d, (32, 3, 3, 256), 0),
        (partial(g.conv2d, groups=2), (64, 3, 3, 128), 0),
        (g.depthwise_conv2d, (1, 9, 9, 256), 3),
    ],
)
def test_int8_weights_are_smaller_and_nearly_right(layer, shape, axis, runtime, tmp_path):
    random, x = np.random.default_rng(0), g.placeholder("x", (1, 6, 6, 256))
    gains = np.geomspace(0.01, 10, shape[axis])  # one scale for all outputs would erase the small ones
    gains[0] = 0
    weights = floats(random, *shape) * gains.reshape(-1, *[1] * (len(shape) - 1 - axis))
    exact, small = (g.Graph(x, layer(x, weights, int8=int8)) for int8 in (False, True))
    assert len(small.to_bytes()) < 0.4 * len(exact.to_bytes())

    spec, values = (
        WorkerSpec(
            "",
            str(small.save(tmp_path / "small.tflite")),
            options=PLAIN_KERNELS if runtime == "builtin" else {},
        ),
        floats(random, *x.shape),
    )
    (got,) = (
        importlib.import_module(NUMPY if runtime == "numpy" else "edgesight.worker.runtimes.interpreter")
        .open_session(spec)
        .invoke([values])
    )
    expected = exact(values)
    assert (np.abs(got - expected) <= 0.04 * np.abs(expected).max((0, 1, 2)) + 1e-6).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: g.fully_connected(x, x[0, 0], int8=True), "int8 weights must be constant"),
        (lambda x: g.conv2d(x, np.ones((4, 1, 1, 4)), groups=2), "1/2 of the channels"),
        (lambda x: g.conv2d(x, np.ones((3, 1, 1, 2)), groups=2), "2 groups can't share the outputs"),
        (lambda x: g.batch_norm(x, [0], [1]), "don't fit the channels"),
        (lambda x: g.rotary(x[..., :3]), "pairs of channels"),
        (lambda x: g.rotary(x, np.ones((3, 4))), r"are \[3, 2\], not \[3, 4\]"),
        (lambda x: x.squeeze(1), "longer than 1"),
    ],
)
def test_a_layer_refuses_what_does_not_fit(mistake, message):
    with pytest.raises(g.GraphError, match=message):
        mistake(g.placeholder("x", (1, 2, 3, 4)))


@pytest.mark.parametrize(
    "expression",
    [
        "x.mean()",
        "x.sum((0, 2), keepdims=True)",
        "x.max(1) - x.min(1)",
        "x.argmax()",
        "m.argmax(x, 2)",
        "x.T",
        "x.swapaxes(1, -1).flatten()",
        "x.squeeze().transpose((1, 0, 2)).reshape((-1, x.ndim))",
        "x.clip(-1, 2).astype(np.int32)",
        "m.where(x > 0, m.abs(x), m.mean(x))",
        "m.sum(x, 1) + m.max(x) * m.min(x)",
    ],
)
def test_numpys_names_mean_the_same(expression):
    x = floats(np.random.default_rng(0), 1, 2, 3, 4)
    expected = eval(expression, {"m": np, "np": np, "x": x})
    assert_agrees(lambda x: eval(expression, {"m": g, "np": np, "x": x}), expected, x)


def test_elu():
    x = np.float32([-30, -1, 0, 2])
    assert_agrees(g.elu, [-1, 1 / np.e - 1, 0, 2], x)
