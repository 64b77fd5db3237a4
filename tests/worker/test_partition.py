"""Dividing a program into parts. Both kinds of part run in numpy here."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesight import graph as g
from edgesight.graph.tensor import apply
from edgesight.worker.runtimes.numpy import NumpySession, load_program
from edgesight.worker.runtimes.partition import PartitionedSession, fold_constants, partition
from tests.worker.graphs import noise


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Two branches that join, an output that is read again, and one that is a constant."""
    x = g.placeholder("x", (3, 4))
    weights = apply("SQUARE", [apply("ABS", [g.constant(noise(4))], (4,))], (4,))
    left, right = g.relu(g.exp(x * weights)), g.sigmoid(g.exp(g.tanh(x)))
    path = tmp_path_factory.mktemp("parts") / "model.tflite"
    path.write_bytes(g.Graph(x, [left, left + right, weights]).to_bytes())
    return load_program(str(path))


def test_branches_share_parts(program):
    folded = fold_constants(program)
    parts = partition(folded, [op for op in folded.ops if op.name != "EXP"])
    assert [(part.native, sorted(op.name for op in part.program.ops)) for part in parts] == [
        (True, ["MUL", "TANH"]),
        (False, ["EXP", "EXP"]),
        (True, ["ADD", "LOGISTIC", "RELU"]),
    ]
    assert [len(part.program.outputs) for part in parts] == [2, 2, 2]


@given(st.sets(st.sampled_from(["MUL", "TANH", "EXP", "ADD", "LOGISTIC", "RELU"])))
def test_any_division_gives_the_same_answers(program, left_out):
    def choose(ops):
        return [op for op in ops if op.name not in left_out]

    session = PartitionedSession(program, "", choose, NumpySession)
    for got, expected in zip(
        *(each.invoke([noise(3, 4)]) for each in (session, NumpySession(program))), strict=True
    ):
        np.testing.assert_array_equal(got, expected)
    assert session.placement.ops_claimed == sum(op.name not in left_out for op in program.ops)
