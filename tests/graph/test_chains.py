from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesight import graph as g
from edgesight.cameras.frame import RgbPicture
from edgesight.models.decoders.classifier import CLASSIFIER
from edgesight.models.model import PixelFormat
from edgesight.models.preprocess import preprocess
from edgesight.values.tensors import TensorSpec
from edgesight.worker.runtimes import gpu_stages
from tests.graph.strategies import seeds

X, Y = g.placeholder("x", (1, 3)), g.placeholder("y", (1, 3))
sizes = st.tuples(st.integers(8, 60), st.integers(8, 60))


def test_a_chain_joins_graphs_and_files_and_takes_their_other_inputs(tmp_path):
    path = g.save(
        tmp_path / "two.tflite", {"add": g.Graph([X, Y], X + Y), "ends": g.Graph(X, [X[0, :1], X[0, 2:]])}
    )
    chain = g.Chain(g.Graph(X, X * 10), path)
    assert chain([[1, 2, 3]], [[4, 5, 6]]) == [14, 36]
    assert chain([[0, 0, 0]], [[4, 5, 6]]) == [4, 6]
    assert not chain.stays_on_gpu


def test_stages_and_inputs_that_do_not_fit_are_refused():
    with pytest.raises(
        g.GraphError, match=r"stage 2 takes \[float32\[1, 3\]\], but .* gives \[float32\[3\]\]"
    ):
        g.Chain(g.Graph(X, X[0] * 2), g.Graph(X, -X))
    with pytest.raises(g.GraphError, match="was given"):
        g.Chain(g.Graph(X, -X))([[1, 2]])


@given(
    sizes,
    sizes,
    st.sampled_from(["stretch", "letterbox", "crop"]),
    st.sampled_from([1, 3]),
    st.booleans(),
    st.sampled_from(["float32", "uint8"]),
    seeds,
)
def test_the_first_stage_does_what_opencv_does(frame, size, resize, channels, channels_first, dtype, random):
    mean, std = ((10.0, 20.0, 30.0)[:channels], (2.0,)) if dtype == "float32" else ((0.0,), (1.0,))
    pixels = PixelFormat(size, channels, channels_first, mean, std, resize)
    shape = (1, channels, *size[::-1]) if channels_first else (1, *size[::-1], channels)
    spec = TensorSpec("image", shape, dtype)
    model = SimpleNamespace(
        pixels=pixels, input=spec, takes_frames=True, family=CLASSIFIER, task="classification"
    )
    picture = RgbPicture(random.integers(0, 256, (*frame[::-1], 3), np.uint8))
    (sent,), sent_window, *_ = preprocess(model, picture)
    model.takes_frames = False
    (expected,), window, *_ = preprocess(model, picture)
    got = gpu_stages.frame_to_input(sent.shape[2:0:-1], dtype, **asdict(pixels))(sent)
    assert (got.dtype, sent_window) == (expected.dtype, window)
    np.testing.assert_allclose(got.astype(float), expected, atol=1.5 / std[0])


@pytest.mark.parametrize("transposed", [False, True])
def test_the_last_stage_keeps_each_places_best_class(transposed):
    rows = np.random.default_rng(0).random((1, 20, 9), np.float32)

    def condensed(decoder, scores):
        return gpu_stages.condense(scores.shape, decoder, transposed=transposed)(scores)

    v5, v8 = rows[..., 5:] * rows[..., 4:5], rows[..., 4:]
    for decoder, scores in (("yolov5", v5), ("yolov8", v8)):
        expected = np.dstack([rows[..., :4], scores.max(-1), scores.argmax(-1)])
        np.testing.assert_allclose(condensed(decoder, rows.swapaxes(1, 2) if transposed else rows), expected)
    planes = rows.reshape(1, 4, 5, 9)
    got = condensed("segmentation", planes.transpose(0, 3, 1, 2) if transposed else planes)
    np.testing.assert_array_equal(got, planes.argmax(-1))
