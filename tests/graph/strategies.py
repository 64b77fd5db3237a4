"""Random tensors, and running an op on them."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from edgesight import graph as g

quick = settings(max_examples=10)
seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def shapes(least=0, most=4):
    return hnp.array_shapes(min_dims=least, max_dims=most, max_side=5)


def floats(random, *shape):
    return np.asarray(random.normal(0, 2, shape), np.float32)


def assert_agrees(op, expected, *arrays, tolerance=1e-4):
    """`op` on placeholders infers the shape and type of `expected`, and gives its values for `arrays`."""
    inputs = [g.placeholder(f"x{at}", array.shape, array.dtype) for at, array in enumerate(arrays)]
    result, expected = op(*inputs), g.constant(expected).value
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype.name)
    got = g.Graph(inputs, result)(*arrays)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance)
