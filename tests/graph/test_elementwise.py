import math
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from edgesight import graph as g
from tests.graph.strategies import assert_agrees, floats, quick, seeds, shapes

UNARY = {
    "absolute": np.abs,
    "ceil": np.ceil,
    "cos": np.cos,
    "exp": np.exp,
    "floor": np.floor,
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x: np.where(x > 0, x, x * 0.01),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sin": np.sin,
    "square": np.square,
    "tanh": np.tanh,
}
OF_POSITIVES = {"log": np.log, "sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5}
ARITHMETIC = ["add", "subtract", "multiply", "maximum", "minimum"]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
OPERATORS = ["add", "sub", "mul", "truediv", "pow", "lt", "le", "gt", "ge"]


def broadcastable(count):
    return hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=4).map(
        lambda drawn: drawn.input_shapes
    )


@pytest.mark.parametrize("name", [*UNARY, *OF_POSITIVES])
@quick
@given(shapes(), seeds)
def test_unary_ops(name, shape, random):
    x = floats(random, *shape) if name in UNARY else np.asarray(random.uniform(0.1, 9, shape), np.float32)
    assert_agrees(getattr(g, name), (UNARY | OF_POSITIVES)[name](x), x)


@pytest.mark.parametrize("name", ARITHMETIC + COMPARISONS)
@quick
@given(broadcastable(2), st.sampled_from(["float32", "int32"]), seeds)
def test_binary_ops_broadcast(name, both, dtype, random):
    a, b = (np.asarray(random.integers(-6, 7, shape) / 2).astype(dtype) for shape in both)
    assert_agrees(getattr(g, name), getattr(np, name)(a, b), a, b)


@pytest.mark.parametrize("name", OPERATORS)
@quick
@given(broadcastable(2), seeds)
def test_operators_take_tensors_arrays_and_numbers_on_either_side(name, both, random):
    op, (a, b) = getattr(operator, name), (np.asarray(random.uniform(0.5, 3, s), np.float32) for s in both)
    assert_agrees(op, op(a, b), a, b)
    assert_agrees(lambda x: op(x, 2), op(a, np.float32(2)), a)
    assert_agrees(lambda x: op(a, x), op(a, b), b)


@quick
@given(broadcastable(3), seeds)
def test_logic_and_select(three, random):
    p, q = (np.asarray(random.random(shape) < 0.5) for shape in three[:2])
    assert_agrees(lambda p, q: ~(p & q) | p & ~q, ~(p & q) | p & ~q, p, q)
    a, b = floats(random, *three[1]), floats(random, *three[2])
    assert_agrees(g.select, np.where(p, a, b), p, a, b)


@quick
@given(shapes(), seeds)
def test_negate_and_clip(shape, random):
    x = floats(random, *shape)
    assert_agrees(lambda x: g.clip(-x, -1, 0.5), np.clip(-x, -1, 0.5), x)


@given(shapes(), st.permutations(["float32", "int32", "int16", "int8", "uint8", "bool"]), seeds)
def test_cast(shape, dtypes, random):
    x = np.asarray(random.uniform(-2, 100, shape).clip(0)).astype(dtypes[0])
    assert_agrees(lambda x: g.cast(x, dtypes[1]), x.astype(dtypes[1]), x)


@given(shapes(), st.sampled_from(["int8", "uint8", "int16"]), st.floats(0.01, 1), st.integers(0, 127), seeds)
def test_quantise_saturates_and_dequantise_undoes_it(shape, dtype, scale, zero_point, random):
    zero_point = 0 if dtype == "int16" else zero_point  # the format allows no other
    levels = random.integers(-300, 300, shape)
    x = np.asarray((levels + random.uniform(-0.4, 0.4, shape)) * scale, np.float32)
    stored = np.clip(levels + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert_agrees(lambda x: g.quantise(x, dtype, scale, zero_point), stored.astype(dtype), x, tolerance=0)
    assert_agrees(
        lambda x: g.dequantise(g.quantise(x, dtype, scale, zero_point)), (stored - zero_point) * scale, x
    )
