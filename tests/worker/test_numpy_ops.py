"""Each kernel of the numpy backend, against the runtime's own."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from hypothesis import given
from hypothesis import strategies as st

from edgesight import graph as g
from edgesight.graph.objects import load_schema, pack
from edgesight.graph.tensor import Node, apply, integers, result_of
from edgesight.values.opcodes import SSD_OP
from edgesight.worker.runtimes import WorkerSpec, interpreter, numpy_ssd
from edgesight.worker.runtimes import numpy as backend
from tests.worker.graphs import FUNCTIONS, model_of, noise, pairs, sliding_windows


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    path = tmp_path_factory.mktemp("ops") / "model.tflite"

    def both_backends(content, *inputs):
        path.unlink(missing_ok=True)  # an earlier session may still have it mapped
        path.write_bytes(content)
        ours, theirs = (
            each.open_session(WorkerSpec("", str(path), options=interpreter.PLAIN_KERNELS)).invoke(inputs)
            for each in (backend, interpreter)
        )
        for got, expected in zip(ours, theirs, strict=True):
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)

    return both_backends


@pytest.mark.parametrize("name", FUNCTIONS)
def test_kernels(compare, name):
    compare(model_of(FUNCTIONS[name], (2, 5, 6, 4)), noise(2, 5, 6, 4))


@given(pairs(9, 14), pairs(1, 4), pairs(1, 3), pairs(1, 2), st.sampled_from(["same", "valid"]))
def test_sliding_windows(compare, sides, size, stride, dilation, padding):
    layers = sliding_windows(size, stride, dilation, padding)
    compare(model_of(layers, (2, *sides, 3)), noise(2, *sides, 3))


@given(pairs(1, 9), pairs(1, 20), st.sampled_from([{}, {"alignCorners": True}, {"halfPixelCenters": True}]))
def test_resizes(compare, sides, target, options):
    def resizes(x):
        tables = {"RESIZE_BILINEAR": "ResizeBilinear", "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor"}
        return [
            apply(op, [x, integers(target)], (2, *target, 3), f"{table}Options", **options)
            for op, table in tables.items()
        ]

    compare(model_of(resizes, (2, *sides, 3)), noise(2, *sides, 3))


def ssd_head(anchors, classes, **settings):
    offsets, scores = g.placeholder("offsets", (1, len(anchors), 4)), g.placeholder("scores", classes)
    node = Node("CUSTOM", (offsets, scores, g.constant(anchors)))
    outputs = [result_of(node, (1,), "float32") for _ in range(4)]
    model = load_schema().ModelT.InitFromPackedBuf(g.Graph([offsets, scores], outputs).to_bytes(), 0)
    model.operatorCodes[0].customCode = SSD_OP
    scales = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    model.subgraphs[0].operators[0].customOptions = list(flexbuffers.Dumps(scales | settings))
    return pack(model)


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("columns", [3, 4], ids=["no background", "background"])
@pytest.mark.parametrize("at_a_time", [3, 100])
def test_ssd_post_process(compare, regular, columns, at_a_time, monkeypatch):
    monkeypatch.setattr(numpy_ssd, "CANDIDATES_AT_A_TIME", at_a_time)
    random = np.random.default_rng(0)
    anchors, scores = (random.uniform(0.2, 0.8, shape).astype("f") for shape in ((60, 4), (1, 60, columns)))
    model = ssd_head(
        anchors,
        scores.shape,
        num_classes=3,
        max_detections=8,
        max_classes_per_detection=1,
        detections_per_class=3,
        use_regular_nms=regular,
        nms_score_threshold=0.3,
        nms_iou_threshold=0.3,
    )
    compare(model, noise(1, 60, 4), scores)


def test_an_op_with_only_the_newer_code_as_google_s_quantizer_writes_it(compare):
    model = load_schema().ModelT.InitFromPackedBuf(model_of(lambda x: x * g.sigmoid(x), (4,)), 0)
    for code in model.operatorCodes:
        code.deprecatedBuiltinCode = 0
    compare(pack(model), noise(4))
