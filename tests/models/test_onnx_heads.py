"""Other makers' heads in ONNX, as small graphs with their names and last ops: right, or refused."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from edgesight.config.schema import ModelConfig
from edgesight.errors import InputError
from edgesight.models.preprocess import describe_scaling
from edgesight.models.reading import read_model
from edgesight.models.structure import UnreadableModel
from edgesight.models.trial import try_plain_pictures
from tests.support.samples import sample

WIDTH, HEIGHT = 192, 128
SIZE = np.array([WIDTH, HEIGHT] * 2)
BOX = np.array([40, 8, 136, 88])  # the one horse, in pixels
CENTRED = np.array([88, 48, 96, 80]) / SIZE
CELL, STRIDE = np.array([5, 3]), 16
HORSE, HORSE_ID, SCORE = 17, 19, 0.9
THREE, FOUR = (8, 16, 32), (8, 16, 32, 64)
BGR_IMAGENET = "mean 103.53,116.28,123.67, std 57.375,57.12,58.395"

pytestmark = pytest.mark.usefixtures("onnx_read_in_this_process")


def logit(probabilities):
    return np.log(probabilities / (1 - probabilities))


def linear(values):
    return [("Identity", np.asarray(values))]


def sigmoid(values):
    return [("Sigmoid", np.asarray(values))]


def computed(values):
    return [("Abs", np.asarray(values))]


def read(tmp_path, outputs, labels="coco80.txt", shape=(1, 3, HEIGHT, WIDTH), **keys):
    """The model and its arrays. An output is a list of last ops and values, joined on the last axis."""
    nodes = [make_node("ReduceMax", ["image"], ["peak"]), make_node("Flatten", ["peak"], ["one"])]
    stored, arrays = {}, []
    for name, parts in outputs.items():
        for number, (op, values) in enumerate(parts):
            part, bias = f"{name}{number}", np.float32(logit(values) if op == "Sigmoid" else values).ravel()
            stored |= {f"{part}w": 0 * bias[None], f"{part}b": bias, f"{part}s": np.array([1, *values.shape])}
            nodes += [
                make_node("Gemm", ["one", f"{part}w", f"{part}b"], [f"{part}g"]),
                make_node("Reshape", [f"{part}g", f"{part}s"], [f"{part}r"]),
                make_node(op, [f"{part}r"], [part]),
            ]
        array = np.concatenate([values for _, values in parts], axis=-1)[None]
        arrays.append(array if name == "labels" and array.ndim == 2 else np.float32(array))
        kind = onnx.helper.np_dtype_to_tensor_dtype(arrays[-1].dtype)
        nodes += [
            make_node("Concat", [f"{name}{n}" for n in range(len(parts))], [f"{name}c"], axis=-1),
            make_node("Cast", [f"{name}c"], [name], to=kind),
        ]
    graph = make_graph(
        nodes,
        "head",
        [make_tensor_value_info("image", onnx.TensorProto.FLOAT, shape)],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [onnx.numpy_helper.from_array(values, name) for name, values in stored.items()],
    )
    onnx.save(make_model(graph, ir_version=8, opset_imports=[make_opsetid("", 17)]), tmp_path / "m.onnx")
    settings = ModelConfig(labels_file=labels and sample(labels), **keys)
    return read_model(tmp_path / "m.onnx", settings), arrays


def rows(count, values, rest, at=7):
    table = np.full((count, *np.shape(values)), rest)
    table[at] = values
    return table


def scores(count, classes=80, horse=HORSE, at=7):
    return rows(count, np.where(np.arange(classes) == horse, SCORE, 0.001), 0.001, at)


def no_object(classes):
    shares = scores(100, classes, HORSE_ID if classes == 92 else HORSE)
    shares[shares < SCORE] = 1e-5
    shares[:, -1] = 1 - shares[:, :-1].sum(axis=1)
    return np.log(shares) + 5


def grids(strides, bins, centre):
    """For each grid, its class scores and the logits of its distances."""
    origin = (CELL + centre) * STRIDE
    distances = np.abs(BOX - np.tile(origin, 2)) / STRIDE
    logits = np.log(np.maximum(1 - np.abs(np.arange(bins) - distances[:, None]), 1e-9)).ravel()
    at = CELL[1] * WIDTH // STRIDE + CELL[0]
    counts = [(WIDTH // stride) * (HEIGHT // stride) for stride in strides]
    return [
        (scores(count, at=at), rows(count, logits, 0.0, at))
        if stride == STRIDE
        else (np.full((count, 80), 0.001), np.zeros((count, 4 * bins)))
        for stride, count in zip(strides, counts, strict=True)
    ]


def apart(strides):
    levels = list(enumerate(grids(strides, 8, 0.5)))
    return {f"s{n}_": sigmoid(s) for n, (s, _) in levels} | {f"d{n}_": linear(d) for n, (_, d) in levels}


def together(strides, centre):
    classes, distances = map(np.vstack, zip(*grids(strides, 8, centre), strict=True))
    return {"output": sigmoid(classes) + linear(distances)}


QUERIES, CORNERS = sigmoid(rows(300, CENTRED, 0.5)), computed(rows(300, BOX, 0))
BEST, CLASSES = sigmoid(rows(300, SCORE, 0.001)), computed(rows(300, HORSE, 0))
CELLS = 24 * 16 + 12 * 8 + 6 * 4
FEW_QUERIES = sigmoid(rows(100, CENTRED, 0.5))

# The decoder, the scaling, whether it must warn, and the outputs.
HEADS = {
    "DEIM": ("detr", "0 to 1", False, {"scores": BEST, "labels": CLASSES, "boxes": CORNERS}),
    "unnamed lists": ("detr", "0 to 1", True, {"a": CLASSES, "b": CORNERS, "c": BEST}),
    "D-FINE": ("detr", "0 to 1", False, {"logits": linear(logit(scores(300))), "pred_boxes": QUERIES}),
    "RT-DETR": ("detr", "0 to 1", False, {"output": QUERIES + sigmoid(scores(300))}),
    "RT-DETR's list": (
        "detr",
        "0 to 1",
        False,
        {"output": QUERIES + sigmoid(BEST[0][1][:, None]) + computed(CLASSES[0][1][:, None])},
    ),
    "RF-DETR": (
        "rf_detr",
        "ImageNet's",
        False,
        {"dets": computed(QUERIES[0][1]), "labels": linear(logit(scores(300, 91, HORSE_ID)))},
    ),
    "YOLOS": (
        "detr_softmax",
        "ImageNet's",
        False,
        {"logits": linear(no_object(92)), "pred_boxes": FEW_QUERIES},
    ),
    "DETR, retrained": (
        "detr_softmax",
        "ImageNet's",
        False,
        {"pred_logits": linear(no_object(81)), "pred_boxes": FEW_QUERIES},
    ),
    "NanoDet": ("nanodet", BGR_IMAGENET, False, apart(THREE)),
    "NanoDet, joined": ("nanodet", BGR_IMAGENET, True, together(THREE, 0.5)),
    "NanoDet-Plus": ("nanodet_plus", BGR_IMAGENET, False, together(FOUR, 0)),
    "PicoDet": ("picodet", "ImageNet's", False, apart(FOUR)),
    "YOLO-NAS's batch": (
        "yolo_nms",
        "0 to 1",
        True,
        {
            "num_predictions": computed([1]),
            "pred_boxes": CORNERS,
            "pred_scores": BEST,
            "pred_classes": CLASSES,
        },
    ),
    "YOLO-NAS or DAMO-YOLO": (
        "yolo_split",
        "0 to 1",
        True,
        {"a": sigmoid(scores(CELLS)), "b": computed(rows(CELLS, BOX, 0) + np.array([0, 0, 1e-3, 1e-3]))},
    ),
    "YOLOv5 with its grids": (
        "yolov5",
        "0 to 1",
        False,
        {
            "output": computed(rows(3 * CELLS, CENTRED * SIZE, 9.0))
            + sigmoid(rows(3 * CELLS, [0.9999], 0.001))
            + sigmoid(scores(3 * CELLS)),
            "grid": linear(np.zeros((3, 4, 6, 85))),
        },
    ),
    "TensorFlow's SSD": (
        "ssd",
        "-1 to 1",
        False,
        {
            "detection_boxes": computed(rows(10, (BOX / SIZE)[[1, 0, 3, 2]], 0.0)),
            "detection_classes": computed(rows(10, HORSE_ID, 1)),
            "detection_scores": computed(rows(10, SCORE, 0.0)),
            "num_detections": computed([10]),
        },
    ),
}


def assert_finds_the_horse(model, arrays):
    (found,) = model.decode(arrays, threshold=0.3)
    assert (found.label, found.score) == ("horse", pytest.approx(SCORE, abs=0.001))
    assert found.box * SIZE == pytest.approx(BOX, abs=0.01)


@pytest.mark.parametrize("head", HEADS)
def test_a_head_is_read_as_its_maker_reads_it(tmp_path, head):
    decoder, scaling, warns, outputs = HEADS[head]
    model, arrays = read(tmp_path, outputs)
    assert (model.decoder, describe_scaling(model.pixels), bool(model.warnings)) == (decoder, scaling, warns)
    assert_finds_the_horse(model, arrays)


@pytest.mark.parametrize("labels", ["coco_labels.txt", "coco_indexed.txt", "coco_background_first.txt"])
@pytest.mark.parametrize("head", ["DEIM", "RF-DETR", "TensorFlow's SSD"])
def test_coco_s_names_fit_with_or_without_its_gaps(tmp_path, head, labels):
    assert_finds_the_horse(*read(tmp_path, HEADS[head][3], labels))


def test_an_unnoticed_no_object_class_fails_the_trial(tmp_path):
    model, arrays = read(tmp_path, HEADS["DETR, retrained"][3], labels=None)
    with pytest.raises(UnreadableModel, match="detr_softmax"):
        try_plain_pictures(model, lambda _: arrays)
    model, arrays = read(tmp_path, HEADS["DETR, retrained"][3], labels=None, decoder="detr_softmax")
    assert [found.class_id for found in model.decode(arrays, threshold=0.3)] == [HORSE]


def test_a_list_of_centres_is_not_taken_for_corners(tmp_path):
    table = np.c_[np.tile([0.6, 0.6, 0.2, 0.2], (300, 1)), np.full(300, 0.01), np.zeros(300)]
    model, arrays = read(tmp_path, {"output": computed(table)})
    with pytest.raises(UnreadableModel, match="inside out"):
        try_plain_pictures(model, lambda _: arrays)


def test_a_classifier_may_end_in_a_map_of_one_cell(tmp_path):
    model, arrays = read(tmp_path, {"output": linear(logit(scores(8)[7]).reshape(80, 1, 1))})
    assert [found.label for found in model.decode(arrays, threshold=0.5)] == ["horse"]


def maps(*widths):
    return {
        f"m{stride}_{number}_": linear(np.zeros((width, HEIGHT // stride, WIDTH // stride)))
        for stride in THREE
        for number, width in enumerate(widths)
    }


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        ({"output": computed([0, *BOX]) + computed([HORSE, SCORE])}, "a flat list"),
        ({"dets": computed(np.zeros((100, 5))), "labels": computed(np.zeros(100, int))}, "MMDeploy"),
        ({f"g{n}_": linear(np.zeros((3, 4 * n, 6 * n, 85))) for n in (1, 2, 4)}, "raw grids"),
        (dict.fromkeys(["out", "aux"], linear(np.zeros((3, HEIGHT, WIDTH)))), "a segmenter"),
        (maps(255), "raw grids.*give its labels"),
        (maps(64, 1, 51), "raw grids"),
        (maps(4, 1, 80), "raw grids"),
        (maps(68, 80), "raw grids"),
        (maps(64, 64), "raw grids"),
    ],
    ids=[
        "YOLOv7",
        "MMDeploy",
        "YOLOv7 raw",
        "FCN",
        "YOLOv5 cut",
        "pose cut",
        "YOLOX cut",
        "17 bins",
        "64 classes",
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, outputs, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, outputs, labels=None)
