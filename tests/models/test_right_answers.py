import json

import pytest
from faster_coco_eval import COCO, COCOeval_faster

from tests.support.answers import ANSWERS
from tests.support.samples import SSD, coco64, sample
from tests.support.system import edgesight

pytestmark = pytest.mark.slow


# Of a plain decoder, at threshold 0.05.
REFERENCE_AP50 = {
    SSD: 0.378,
    "yolov8n_416_int8.tflite": 0.525,
    "yolov8n_224_float_io.tflite": 0.374,
    "yolov5n_640_uint8.tflite": 0.459,
    "yolov8n_640_wide_input_scale.tflite": 0.519,
    "yolox_nano_416.tflite": 0.501,
}


@pytest.mark.parametrize("answer", ANSWERS, ids=str)
def test_right_answer_with_nothing_configured(answer):
    answer.check()


@pytest.mark.parametrize("model", REFERENCE_AP50)
def test_ap50_on_coco(model):
    labels = ["--labels", sample("coco80.txt")] if "yolov5" in model else []
    assert ap50_of(model, *labels) >= REFERENCE_AP50[model] - 0.02


def ap50_of(model, *flags):
    folder = coco64()
    done = edgesight("infer", "--model", sample(model), *flags, "--threshold", 0.05, folder)
    assert done.returncode == 0, done.stderr
    score = ap50(folder, map(json.loads, done.stdout.splitlines()))
    print(f"AP50 {score:.3f}")
    return score


def ap50(folder, results):
    truth = COCO(str(folder / "annotations.json"))
    pictures = {str(folder / picture["file_name"]): key for key, picture in truth.imgs.items()}
    categories = {category["name"]: key for key, category in truth.cats.items()}
    rows = [
        {
            "image_id": pictures[result["source"]],
            "category_id": categories[found["label"]],
            "score": found["score"],
            "bbox": in_pixels(found["box"], result["width"], result["height"]),
        }
        for result in results
        for found in result["detections"]
        if found["label"] in categories
    ]
    scorer = COCOeval_faster(truth, truth.loadRes(rows), "bbox")
    scorer.run()
    return scorer.stats[1]


def in_pixels(box, width, height):
    x0, y0, x1, y1 = box
    return [x0 * width, y0 * height, (x1 - x0) * width, (y1 - y0) * height]
