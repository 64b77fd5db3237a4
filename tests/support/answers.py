"""The known right answers of the sample models, for any backend to be held to."""

import csv
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import pytest

import edgesight
from tests.support.samples import BIRDS, SSD, sample, sample_rgb

SCORE_TOLERANCE = 0.06
PETS = [
    ("cat", 0.64, (54, 396, 393, 196)),
    ("cat", 0.61, (602, 157, 394, 447)),
    ("cat", 0.56, (260, 394, 180, 209)),
    ("dog", 0.50, (389, 197, 278, 409)),
]


@dataclass(frozen=True)
class Answer:
    model: str
    picture: str
    verify: Callable
    labels: str | None = None
    threshold: float = 0.5

    def check(self, **options):
        """Run the model through `edgesight.load` with these options, and verify what it finds."""
        labels = self.labels and sample(self.labels)
        with edgesight.load(sample(self.model), labels=labels, threshold=self.threshold, **options) as model:
            result = model(sample_rgb(self.picture))
        self.verify(result)
        return result

    def __str__(self):
        return "+".join(name.rpartition(".")[0] for name in (self.model, self.labels) if name)


def cats_and_a_dog(result):
    size = np.array([result.width, result.height] * 2)
    for label, score, (x, y, width, height) in PETS:
        corners = np.array([x, y, x + width, y + height])
        nearest = min(result.detections, key=lambda found: np.abs(found.box * size - corners).max())
        assert nearest.label == label
        assert nearest.score == pytest.approx(score, abs=SCORE_TOLERANCE)
        assert nearest.box * size == pytest.approx(corners, abs=20)


def top_class(class_id, word, lowest=0.0, highest=1.0):
    def verify(result):
        best = result.classes[0]
        assert best.class_id == class_id
        assert word in best.label
        assert lowest - SCORE_TOLERANCE <= best.score <= highest + SCORE_TOLERANCE

    return verify


def squat(result):
    with sample("squat_keypoints.csv").open() as file:
        expected = [(float(row["keypoint_x"]), float(row["keypoint_y"])) for row in csv.DictReader(file)]
    (pose,) = result.poses
    assert np.array([(point.x, point.y) for point in pose.keypoints]) == pytest.approx(
        np.array(expected), abs=0.04
    )


def covers(mask_file, **areas):
    def verify(result):
        found = {segment.label: segment.area for segment in result.segments if segment.area > 0.02}
        assert found == pytest.approx(areas, abs=0.02)
        # Coral's mask of the bird is an eighth larger than the known area, which caps the overlap near 0.87.
        expected = cv2.imread(str(sample(mask_file))).any(axis=2)
        drawn = np.zeros(expected.shape, np.uint8)
        for polygon in (polygon for segment in result.segments for polygon in segment.polygons):
            cv2.fillPoly(drawn, [(np.array(polygon) * expected.shape[::-1]).round().astype(np.int32)], 1)
        assert (expected & (drawn > 0)).sum() / (expected | (drawn > 0)).sum() > 0.8

    return verify


BARE_SSD = "ssd_mobilenet_v1_coco_bare.tflite"
LABEL_FILES = ("coco_labels.txt", "coco_indexed.txt", "coco_background_first.txt", "coco80.txt")

ANSWERS = [
    Answer(SSD, "cats_and_dogs.jpg", cats_and_a_dog, threshold=0.4),
    *(Answer(BARE_SSD, "cats_and_dogs.jpg", cats_and_a_dog, labels, 0.4) for labels in LABEL_FILES),
    Answer(BIRDS, "parrot.jpg", top_class(923, "Scarlet Macaw", 0.69, 0.76)),
    Answer("mobilenet_v1_0.5_160_quant.tflite", "cat.bmp", top_class(286, "Egyptian cat")),
    Answer("tf2_mobilenet_v2_1.0_224_ptq.tflite", "cat.bmp", top_class(286, "Egyptian cat")),
    Answer("mobilenet_v1_0.25_224_float_metadata.tflite", "burger.jpg", top_class(934, "cheeseburger", 0.99)),
    Answer("movenet_single_pose_lightning_ptq.tflite", "squat.bmp", squat),
    Answer(
        "deeplabv3_mnv2_dm05_pascal_quant.tflite",
        "bird_segmentation.bmp",
        covers("bird_segmentation_mask.bmp", bird=0.17),
        "pascal_voc_segmentation_labels.txt",
    ),
    Answer(
        "deeplabv3_257_float_metadata.tflite",
        "segmentation_input_rotation0.jpg",
        covers("segmentation_golden_rotation0.png", person=0.33, horse=0.29),
    ),
]
