import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from edgesight import graph as g
from tests.graph.strategies import assert_agrees, floats, seeds

small = st.integers(1, 3)
pairs = st.tuples(small, small)
paddings = st.sampled_from(["same", "valid"])


@st.composite
def pictures(draw):
    return floats(
        draw(seeds), draw(st.integers(1, 2)), draw(st.integers(7, 11)), draw(st.integers(7, 11)), draw(small)
    )


def windows(x, size, stride, padding, dilation=(1, 1), fill=0.0):
    """batch x down x across x channels x window height x window width"""
    reach = [(side - 1) * gap + 1 for side, gap in zip(size, dilation, strict=True)]
    if padding == "same":
        spare = [
            max((-(-n // step) - 1) * step + r - n, 0)
            for n, step, r in zip(x.shape[1:3], stride, reach, strict=True)
        ]
        widths = [(total // 2, total - total // 2) for total in spare]
    else:
        widths = [(0, 0) if padding == "valid" else (padding, padding)] * 2
    view = sliding_window_view(np.pad(x, [(0, 0), *widths, (0, 0)], constant_values=fill), reach, (1, 2))
    return view[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


@given(pictures(), small, pairs, pairs, pairs, paddings | st.integers(0, 2), seeds)
def test_conv2d(x, outputs, size, stride, dilation, padding, random):
    filters, bias = floats(random, outputs, *size, x.shape[3]), floats(random, outputs)
    expected = np.einsum("byxchw,ohwc->byxo", windows(x, size, stride, padding, dilation), filters) + bias
    options = {"stride": stride, "dilation": dilation, "padding": padding}
    assert_agrees(lambda x: g.conv2d(x, filters, bias, **options), expected, x)


@given(pictures(), small, pairs, pairs, pairs, paddings | st.integers(0, 2), seeds)
def test_depthwise_conv2d(x, multiplier, size, stride, dilation, padding, random):
    filters = floats(random, *size, x.shape[3], multiplier)
    sums = np.einsum("byxchw,hwcm->byxcm", windows(x, size, stride, padding, dilation), filters)
    options = {"stride": stride, "dilation": dilation, "padding": padding}
    expected = sums.reshape(*sums.shape[:3], -1)
    assert_agrees(lambda x: g.depthwise_conv2d(x, filters.reshape(1, *size, -1), **options), expected, x)


@given(pictures(), small, pairs, pairs, paddings, seeds)
def test_transposed_conv2d(x, outputs, size, stride, padding, random):
    filters, bias = floats(random, outputs, *size, x.shape[3]), floats(random, outputs)
    (batch, height, width, _), (down, across) = x.shape, stride
    canvas = np.zeros((batch, height * down + size[0], width * across + size[1], outputs))
    for y, z in np.ndindex(size):
        canvas[:, y : y + height * down : down, z : z + width * across : across] += x @ filters[:, y, z].T
    top, left = (
        max(k - step, 0) // 2 if padding == "same" else 0 for k, step in zip(size, stride, strict=True)
    )
    rows, columns = np.multiply(x.shape[1:3], stride) + (
        np.subtract(size, stride) if padding == "valid" else 0
    )
    expected = canvas[:, top : top + rows, left : left + columns] + bias
    assert_agrees(
        lambda x: g.transposed_conv2d(x, filters, bias, stride=stride, padding=padding), expected, x
    )


@pytest.mark.parametrize(("op", "reduce"), [(g.max_pool, np.nanmax), (g.average_pool, np.nanmean)])
@given(pictures(), pairs, pairs, paddings)
def test_pooling(op, reduce, x, size, stride, padding):
    expected = reduce(windows(x, size, stride, padding, fill=np.nan), (4, 5))
    assert_agrees(lambda x: op(x, size, stride=stride, padding=padding), expected, x)


@given(pictures(), st.integers(1, 20), st.integers(1, 20))
def test_linear_resize_is_opencvs(x, height, width):
    expected = np.stack([cv2.resize(one, (width, height)).reshape(height, width, -1) for one in x])
    assert_agrees(lambda x: g.resize(x, height, width), expected, x)


@given(pictures(), small, small)
def test_nearest_resize(x, down, across):
    larger = x.repeat(down, 1).repeat(across, 2)
    assert_agrees(lambda x: g.resize(x, *larger.shape[1:3], "nearest"), larger, x)
    assert_agrees(lambda larger: g.resize(larger, *x.shape[1:3], "nearest"), x, larger)
