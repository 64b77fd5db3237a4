"""Classifiers, pose models and segmenters."""

import cv2
import pytest

from edgesight.pipeline.finding.whole_frame import SteadyClass
from tests.pipeline.stage import Stage, draw
from tests.support.samples import sample, sample_rgb

MACAW = "Ara macao (Scarlet Macaw)"


def steady_classes(stage):
    return [report.steady_class for report in stage.reports if report.steady_class]


def test_a_flicker_does_not_change_the_steady_class():
    steady = SteadyClass()
    labels = ["cat", "dog", "cat", "dog", "fox", "dog", "dog", "dog", "dog"]
    changes = [steady.update(label, number / 2) for number, label in enumerate(labels)]
    assert changes == ["cat", None, None, None, None, None, None, "dog", None]


def test_a_classifier_rests_on_a_still_scene_and_follows_a_change(birds):
    parrot = sample_rgb("parrot.jpg")
    stage = Stage(birds, rate=5, labels=(MACAW.upper(),)).hold(parrot, 10)
    assert stage.inferences == 1
    assert steady_classes(stage.hold(draw(), 0.4).hold(parrot, 2)) == [MACAW]
    assert steady_classes(stage.hold(draw(), 2)) == [MACAW, "none"]


def test_without_the_gate_each_frame_has_a_result(birds):
    assert [result.frame for result in Stage(birds, motion=False).hold(draw(), 0.3).results] == [0, 1, 2]


@pytest.mark.parametrize(
    ("model", "field"),
    [
        ("movenet_single_pose_lightning_ptq.tflite", "poses"),
        ("deeplabv3_257_float_metadata.tflite", "segments"),
    ],
)
def test_other_tasks_run_when_the_picture_changes(open_model, model, field):
    person = sample_rgb("squat.bmp")
    stage = Stage(open_model(sample(model))).hold(person, 1).hold(cv2.flip(person, 1), 1)
    assert [result.frame for result in stage.results] == [0, 10]
    assert all(getattr(result, field) for result in stage.results)
