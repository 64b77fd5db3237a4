import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from edgesight import graph as g
from tests.graph.strategies import assert_agrees, floats, seeds, shapes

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
