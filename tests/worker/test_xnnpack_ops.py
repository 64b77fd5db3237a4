"""Each translation for the system's XNNPACK, against the runtime's own kernels."""

import os
import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesight import graph as g
from edgesight.errors import InputError
from edgesight.graph.tensor import apply, integers
from edgesight.worker.runtimes import WorkerSpec, interpreter, libxnnpack
from edgesight.worker.runtimes import numpy as numpy_backend
from edgesight.worker.runtimes.xnnpack_ops import TRANSLATORS
from tests.worker.graphs import (
    FUNCTIONS,
    NATIVE,
    SHAPE,
    STORED,
    levels,
    many_scales,
    model_of,
    noise,
    pairs,
    quantised,
    sliding_windows,
)


@pytest.fixture(scope="module")
def load(tmp_path_factory, xnnpack_library):
    path = tmp_path_factory.mktemp("ops") / "model.tflite"

    def sessions(content, *backends):
        path.unlink(missing_ok=True)  # an earlier session may still have it mapped
        path.write_bytes(content)
        ours, plain = (
            WorkerSpec("", str(path), 1, str(xnnpack_library)),
            WorkerSpec("", str(path), options=interpreter.PLAIN_KERNELS),
        )
        return [each.open_session(plain if each is interpreter else ours) for each in backends]

    return sessions


@pytest.fixture(scope="module")
def compare(load):
    def ops_left_to_numpy(content, values, reference=interpreter, tolerance=1e-4):
        ours, theirs = load(content, libxnnpack, reference)
        for got, expected in zip(ours.invoke([values]), theirs.invoke([values]), strict=True):
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(got.astype(float), expected, rtol=1e-4, atol=tolerance)
        return ours.placement.ops_total - ours.placement.ops_claimed

    return ops_left_to_numpy


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_numpy_kernel_is_translated_or_kept(compare, name):
    compare(model_of(FUNCTIONS[name], SHAPE), noise(*SHAPE))


@pytest.mark.parametrize("name", NATIVE)
def test_float_ops_run_in_the_library(compare, name):
    assert compare(model_of(NATIVE[name], SHAPE), noise(*SHAPE)) == 0


@pytest.mark.slow
@pytest.mark.parametrize("dtype", STORED)
@pytest.mark.parametrize("steps", [lambda _: 0.05, many_scales], ids=["one scale", "many scales"])
@pytest.mark.parametrize("name", NATIVE)
def test_quantised_ops_run_in_the_library(compare, name, steps, dtype):
    """Against numpy, since the runtime has kernels for only some scales. Two roundings may each differ."""
    content = quantised(model_of(NATIVE[name], SHAPE), dtype, steps)
    assert compare(content, levels(dtype), numpy_backend, tolerance=2) == 0


@pytest.mark.parametrize("dtype", STORED)
@pytest.mark.parametrize("ratio", [1e-5, 1e-3, 1e3, 1e5])
def test_scales_that_would_abort_the_library_s_kernels(compare, dtype, ratio):
    def layers(x):
        return [x + x, x * x, g.concatenate([x, x]), g.conv2d(x, noise(3, 1, 1, 4))]

    content = quantised(model_of(layers, SHAPE), dtype, lambda number: ratio if number else 1.0)
    assert compare(content, levels(dtype), numpy_backend, tolerance=1) == 0


def test_int8_weights_with_float_activations(compare):
    def layers(x):
        return [
            g.conv2d(x, noise(5, 3, 3, 4), int8=True),
            g.depthwise_conv2d(x, noise(1, 3, 3, 4), int8=True),
            g.fully_connected(x, noise(3, 4), int8=True),
        ]

    assert compare(model_of(layers, SHAPE), noise(*SHAPE), numpy_backend) == 0


@pytest.mark.slow
@settings(max_examples=20)
@given(pairs(9, 14), pairs(1, 4), pairs(1, 3), pairs(1, 2), st.sampled_from(["same", "valid"]))
def test_sliding_windows(compare, sides, size, stride, dilation, padding):
    layers = sliding_windows(size, stride, dilation, padding)
    assert compare(model_of(layers, (2, *sides, 3)), noise(2, *sides, 3)) <= 3  # never a convolution


@pytest.mark.slow
@settings(max_examples=20)
@given(pairs(1, 6), pairs(1, 18), st.sampled_from([{}, {"alignCorners": True}, {"halfPixelCenters": True}]))
def test_resizes(compare, sides, target, options):
    def resizes(x):
        tables = {"RESIZE_BILINEAR": "ResizeBilinear", "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor"}
        wholes = [(2 * sides[0], 3 * sides[1]), target]
        return [
            apply(op, [x, integers(size)], (2, *size, 3), f"{table}Options", **options)
            for op, table in tables.items()
            for size in wholes
        ]

    assert compare(model_of(resizes, (2, *sides, 3)), noise(2, *sides, 3)) <= 2  # never the bilinear


OTHER_FORMS = {
    "softmax with a temperature": lambda x: apply("SOFTMAX", [x], x.shape, "SoftmaxOptions", beta=0.5),
    "a step": lambda x: x[:, ::2],
    "ends that count from the starts": lambda x: apply(
        "STRIDED_SLICE",
        [x, *map(integers, ([0, 1, 1, 0], [2, 3, 2, 4], [1] * 4))],
        (2, 3, 2, 4),
        "StridedSliceOptions",
        offset=True,
    ),
    "the left side transposed": lambda x: apply(
        "BATCH_MATMUL", [x, x], (2, 5, 4, 4), "BatchMatMulOptions", adjX=True
    ),
    "computed filters": lambda x: g.conv2d(x, x),
    "nearest pixels at uneven steps": lambda x: g.resize(x, 11, 13, "nearest"),
}


@pytest.mark.parametrize("name", OTHER_FORMS)
def test_a_form_with_no_exact_translation_is_left_to_numpy(compare, name):
    assert compare(model_of(OTHER_FORMS[name], SHAPE), noise(*SHAPE)) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"fusedActivationFunction": 4}, "not a kind of ReLU"), ({"weightsFormat": 1}, "shuffled")],
)
def test_a_form_that_numpy_lacks_too_is_refused(load, options, cause):
    def layer(x):
        return apply(
            "FULLY_CONNECTED", [x, g.constant(noise(3, 4))], (1, 3), "FullyConnectedOptions", **options
        )

    [session] = load(model_of(layer, (1, 4)), libxnnpack)
    with pytest.raises(InputError, match=cause):
        session.invoke([noise(1, 4)])


def test_a_shape_that_the_file_misstates_is_refused(load):
    content = model_of(lambda x: g.relu(apply("ADD", [x, x], (1, 1, 1, 4))), SHAPE)
    [session] = load(content, libxnnpack)
    with pytest.raises(InputError, match=r"declared float32 \[1, 1, 1, 4\] is float32 \[2, 5, 6, 4\]"):
        session.invoke([noise(*SHAPE)])


def test_ops_that_crash_the_library_are_left_to_numpy(compare, monkeypatch):
    """A stand-in for a CPU that the library has no kernel for."""
    monkeypatch.setitem(TRANSLATORS, "TANH", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    content = model_of(lambda x: g.tanh(g.relu(g.tanh(g.tanh(x + 1)))), SHAPE)
    assert compare(content, noise(*SHAPE)) == 3
