import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from edgesight import graph as g
from tests.graph.strategies import assert_agrees, seeds, shapes

pytestmark = pytest.mark.slow


@st.composite
def arrays(draw, least=1, most=4):
    dtype = draw(st.sampled_from(["float32", "int32", "uint8", "int8"]))
    return np.asarray(draw(seeds).integers(0, 100, draw(shapes(least, most)))).astype(dtype)


def axes_of(x):
    return st.integers(-x.ndim, x.ndim - 1)


@given(arrays(0, 5), st.data())
def test_transpose_and_reshape(x, data):
    order = data.draw(st.permutations(range(x.ndim)))
    assert_agrees(lambda x: x.transpose(*order), x.transpose(order), x)
    shape = [-1, *(x.shape[axis] for axis in order[1:])]
    assert_agrees(lambda x: x.reshape(-1).reshape(*shape), x.reshape(shape), x)


@given(arrays(), st.data())
def test_indexing(x, data):
    key = data.draw(hnp.basic_indices(x.shape, allow_newaxis=True, max_dims=5))
    assume(x[key].size)
    assert_agrees(lambda x: x[key], x[key], x)


@given(arrays(), st.integers(1, 3), st.data())
def test_concatenate_stack_and_split(x, count, data):
    axis, parts = data.draw(axes_of(x)), [x + np.array(n, x.dtype) for n in range(count)]
    joined = np.concatenate(parts, axis)
    assert_agrees(lambda *parts: g.concatenate(parts, axis), joined, *parts)
    assert_agrees(lambda *parts: g.stack(parts, axis), np.stack(parts, axis), *parts)
    assert_agrees(lambda x: g.split(x, count, axis)[-1], parts[-1], joined)
    assert_agrees(lambda x: g.expand_dims(x, axis), np.expand_dims(x, axis), x)


@given(arrays(), seeds)
def test_pad_and_tile(x, random):
    widths, repeats = random.integers(0, 3, (x.ndim, 2)).tolist(), random.integers(1, 3, x.ndim).tolist()
    assert_agrees(lambda x: g.pad(x, widths), np.pad(x, widths), x)
    assert_agrees(lambda x: g.tile(x, repeats), np.tile(x, repeats), x)


@given(arrays(), shapes(0, 2), seeds, st.data())
def test_gather(x, shape, random, data):
    axis = data.draw(axes_of(x))
    indices = np.asarray(random.integers(0, x.shape[axis], shape), np.int32)
    assert_agrees(lambda x, indices: g.gather(x, indices, axis), x.take(indices, axis), x, indices)
    assert_agrees(lambda x: g.gather(x, indices.tolist(), axis), x.take(indices, axis), x)
