"""Public models from many makers, through the command line with no keys but a label file."""

import json
from itertools import islice

import cv2
import numpy as np
import pytest

import edgesight
from edgesight.config.schema import CameraConfig, Config, ModelConfig
from edgesight.errors import InputError
from edgesight.values.geometry import iou
from tests.support import system
from tests.support.answers import SCORE_TOLERANCE
from tests.support.samples import coco64, sample, sample_rgb

pytestmark = pytest.mark.slow


RIDERS = "segmentation_input_rotation0.jpg"
POSE, MASKS = "yolov8n_pose_256_bare.tflite", "yolov8n_seg_256.tflite"
SPLIT, FOMO = "yolov8n_192_split_outputs.tflite", "fomo_face_96.tflite"
MEDIAPIPE, RAW_SSD = "mediapipe_detector_256_raw.tflite", "ssd_fpnlite_256_raw.tflite"

# From plain reference decoders: a label, a score, and perhaps a box.
ON_RIDERS = {
    MASKS: [
        ("horse", 0.86, (0, 0.48, 1, 1)),
        ("person", 0.84, (0.27, 0.56, 0.61, 1)),
        ("person", 0.70, (0.03, 0.09, 0.49, 0.99)),
    ],
    SPLIT: [
        ("person", 0.71, (0.27, 0.56, 0.60, 1)),
        ("person", 0.65, (0.02, 0.07, 0.48, 0.99)),
        ("horse", 0.65, None),
    ],
    "yolox_nano_416.tflite": [
        ("person", 0.83, (0.26, 0.55, 0.62, 1)),
        ("person", 0.80, (0.03, 0.07, 0.48, 0.97)),
    ],
    RAW_SSD: [
        ("person", 0.83, (0.24, 0.57, 0.63, 1)),
        ("person", 0.83, (0.04, 0.11, 0.40, 0.82)),
        ("person", 0.74, None),
    ],
    "blazeface_short_128.tflite": [
        ("face", 0.66, (0.13, 0.14, 0.26, 0.28)),
        ("face", 0.64, (0.43, 0.65, 0.58, 0.80)),
        ("face", 0.55, (0.29, 0.17, 0.42, 0.30)),
    ],
}


def infer(model, *arguments):
    done = system.edgesight("infer", "--backend", "xnnpack", "--no-optimize", "-m", sample(model), *arguments)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def assert_holds(result, expected):
    for label, score, box in expected:
        assert any(
            (found["label"], found["score"]) == (label, pytest.approx(score, abs=SCORE_TOLERANCE))
            and (box is None or found["box"] == pytest.approx(box, abs=0.04))
            for found in result["detections"]
        ), (label, score, result["detections"])


@pytest.mark.parametrize("model", ON_RIDERS)
def test_the_riders(model):
    (result,) = infer(model, *(["--labels", sample("coco80.txt")] * (model == RAW_SSD)), sample(RIDERS))
    assert_holds(result, ON_RIDERS[model])
    assert all(("polygons" in found) == (model == MASKS) for found in result["detections"])


def test_a_wide_input_scale_does_not_outrank_the_family():
    (result,) = infer("yolov8n_640_wide_input_scale.tflite", sample("parrot.jpg"))
    assert_holds(result, [("bird", 0.71, (0.17, 0.11, 0.92, 0.86))])


def test_a_pose_model_with_no_metadata_finds_people_and_no_cats():
    squat, pets = infer(POSE, sample("squat.bmp"), sample("cats_and_dogs.jpg"))
    assert_holds(squat, [("person", 0.92, (0.21, 0.24, 0.72, 0.99))])
    (person,) = squat["detections"]
    nose = person["keypoints"][0]
    assert (nose["name"], len(person["keypoints"])) == ("nose", 17)
    assert (nose["x"], nose["y"]) == pytest.approx((0.59, 0.33), abs=0.02)
    assert pets["detections"] == []


def test_masks_cover_what_deeplab_s_reference_does():
    (result,) = infer(MASKS, sample(RIDERS))
    expected = cv2.imread(str(sample("segmentation_golden_rotation0.png"))).any(axis=2)
    drawn = np.zeros(expected.shape, np.uint8)
    for polygon in (polygon for found in result["detections"] for polygon in found["polygons"]):
        cv2.fillPoly(drawn, [(np.array(polygon) * expected.shape).round().astype(np.int32)], 1)
    assert (expected & (drawn > 0)).sum() / (expected | (drawn > 0)).sum() > 0.7


def test_fomo_s_cells_are_one_detection():
    ((face,),) = (result["detections"] for result in infer(FOMO, sample("squat.bmp")))
    assert (face["class_id"], face["score"]) == (1, pytest.approx(0.99, abs=SCORE_TOLERANCE))
    assert np.reshape(face["box"], (2, 2)).mean(axis=0) == pytest.approx((0.54, 0.35), abs=0.04)


def test_yolo26_gives_people_and_a_horse():
    (result,) = infer("yolo26n_640.tflite", "--threshold", 0.2, sample(RIDERS))
    assert {found["label"] for found in result["detections"]} == {"person", "horse"}


def test_mediapipe_s_detector_gives_what_its_own_package_does(tmp_path):
    """From MediaPipe 1.5.0's ObjectDetector. The picture has the input's size, so neither resizes it."""
    path = tmp_path / "bird.png"
    cv2.imwrite(str(path), cv2.resize(sample_rgb("bird_segmentation.bmp")[..., ::-1], (256, 256)))
    (result,) = infer(MEDIAPIPE, "--threshold", 0.3, path)
    (found,) = result["detections"]
    assert_holds(result, [("car", 0.5, (0.1, 0.31, 0.52, 0.69))])
    assert found["class_id"] == 1


def test_a_guessed_scaling_is_right_and_is_said_to_be_a_guess():
    done = system.edgesight("infer", "-m", sample("selfie_256_float.tflite"), sample(RIDERS))
    assert "0 to 1 is a guess" in done.stderr
    assert json.loads(done.stdout)["segments"][0]["area"] == pytest.approx(0.42, abs=0.02)


def test_wake_words_tells_which_pictures_hold_a_person():
    truth = json.loads((coco64() / "annotations.json").read_text())
    person = next(each["id"] for each in truth["categories"] if each["name"] == "person")
    with_person = {each["image_id"] for each in truth["annotations"] if each["category_id"] == person}
    expected = {each["file_name"]: each["id"] in with_person for each in truth["images"]}
    results = infer("wake_words_96_float.tflite", coco64())
    right = sum(r["classes"][0]["class_id"] == expected[r["source"].rpartition("/")[2]] for r in results)
    assert right >= 46  # 46 to 51, by the resize filter


def test_auto_goes_on_to_a_backend_that_can_run_the_file():
    path = sample("micro_person_detect_96.tflite")
    with edgesight.load(path) as model:
        (best,) = model(sample_rgb("squat.bmp")).classes
    assert (best.class_id, best.score) == (1, pytest.approx(0.93, abs=SCORE_TOLERANCE))
    done = system.edgesight("infer", "--backend", "xnnpack", "-m", path, sample("squat.bmp"))
    assert (done.returncode, done.stderr.count("quantized_dimension")) == (2, 1)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("mobilenet_v1_embedder.tflite", "an embedder"),
        ("yolo_lc_192_grid.tflite", "a detector with a raw grid"),
        ("yolov8n_192_vela.tflite", "needs the Ethos-U plugin"),
    ],
)
def test_what_cannot_be_read_is_said_for_what_it_is(model, words):
    with pytest.raises(InputError, match=words):
        edgesight.load(sample(model))


@pytest.mark.parametrize(
    "model", [*ON_RIDERS, POSE, FOMO, MEDIAPIPE, "yolo26n_640.tflite"], ids=lambda name: name[:-7]
)
def test_numpy_finds_what_the_runtime_does(model):
    rgb = sample_rgb(
        {POSE: "squat.bmp", FOMO: "squat.bmp", MEDIAPIPE: "bird_segmentation.bmp"}.get(model, RIDERS)
    )
    found = {}
    for backend in ("numpy", "xnnpack"):
        with edgesight.load(
            sample(model), backend=backend, threshold=0.3, optimize=False, trial=False
        ) as run:
            found[backend] = run(rgb).detections
    best = found["xnnpack"][0]
    nearest = max(found["numpy"], key=lambda other: iou(best.box, other.box))
    assert (nearest.label, nearest.score) == (best.label, pytest.approx(best.score, abs=0.15))
    assert iou(nearest.box, best.box) > 0.7


def replayed(model, clip, **keys):
    settings = ModelConfig(path=sample(model), backends=("xnnpack",), optimize=False)
    config = Config(models={"m": settings}, cameras={"c": CameraConfig(source="", model="m", **keys)})
    return edgesight.replay(clip, config=config)


@pytest.mark.parametrize(("model", "field"), [(POSE, "keypoints"), (MASKS, "polygons")])
def test_keypoints_and_masks_stay_on_their_tracks(model, field):
    """Most of these people are found in crops, or only predicted."""
    reports = list(islice(replayed(model, sample("pets09_s2l1.avi")), 15))
    tracked = [d for report in reports if report.result for d in report.result.detections if d.track]
    assert len({found.track for found in tracked}) >= 2
    for found in tracked:
        shapes = getattr(found, field)
        points = [(k.x, k.y) for k in shapes] if field == "keypoints" else np.vstack(shapes)
        x, y = np.median(points, axis=0)
        assert found.box[0] < x < found.box[2] and found.box[1] < y < found.box[3]


def test_a_moving_face_keeps_one_fomo_track(tmp_path):
    picture = cv2.resize(sample_rgb("squat.bmp")[..., ::-1], (320, 240))
    for number in range(16):
        cv2.imwrite(str(tmp_path / f"{number}.png"), np.roll(picture, 6 * number - 48, axis=1))
    reports = list(replayed(FOMO, tmp_path))
    assert [event.type for report in reports for event in report.events] == ["start", "end"]
    assert {region for report in reports for region in report.regions} == {(0, 0, 1, 1)}
