import threading
from contextlib import closing
from unittest.mock import patch

import cv2
import pytest

from edgesight.cameras.frame import RgbPicture
from edgesight.config.schema import RefineConfig
from edgesight.pipeline.judging.refine import BACKLOG, Refiner, tally
from edgesight.values.results import Classification, Result
from tests.pipeline.stage import BLUE, RED, Stage, draw, standing
from tests.support.samples import sample, sample_rgb


class HeldUp(Refiner):
    """A real second model that answers only once it is let go."""

    def __init__(self, predictor):
        self.go = threading.Event()
        super().__init__(predictor)

    def _run(self, crop, box):
        self.go.wait(60)
        return super()._run(crop, box)


def refining(predictor, refiner, labels=None, **keys):
    steps = {"second": RefineConfig(model="second", labels=labels)}
    with patch("edgesight.pipeline.finding.detection.Refiner", return_value=refiner):
        return Stage(predictor, refine=steps, **keys)


def answer(*scores):
    classes = tuple(Classification(label, ord(label), score) for label, score in scores)
    return Result(width=1, height=1, model="", backend="", inference_ms=0, classes=classes)


def test_the_vote_outweighs_one_confident_mistake():
    winner, details = tally([(1, answer(("a", 0.6))), (1, answer(("b", 0.9))), (1, answer(("a", 0.6)))])
    assert winner == "a"
    assert [found.score for found in details["classes"]] == pytest.approx([0.4, 0.3])


def test_a_better_crop_has_more_say_and_a_blank_has_none():
    assert tally([(1, answer(("a", 0.9))), (3, answer(("b", 0.6))), (9, answer())])[0] == "b"
    assert tally([(1, answer())]) == (None, {})


@pytest.mark.slow
def test_which_bird_is_it(ssd, birds):
    before = birds.stats().inferences
    with closing(Refiner(birds)) as refiner:
        stage = refining(ssd, refiner, ("Bird",)).hold(sample_rgb("parrot.jpg"), 10).finish()
    start, refined, _ = stage.events()
    assert (refined.type, refined.refine, refined.track) == ("refine", "second", start.track)
    assert refined.classes[0].label == "Ara macao (Scarlet Macaw)"
    assert birds.stats().inferences - before == 3


@pytest.mark.slow
def test_outlines_are_placed_on_the_frame(ssd, open_model):
    pixels = draw(size=(1280, 720))
    pixels[200:700, 700:1200] = cv2.resize(sample_rgb("squat.bmp"), (500, 500))
    with closing(Refiner(open_model(sample("deeplabv3_257_float_metadata.tflite")))) as refiner:
        (refined,) = refining(ssd, refiner, labels=("person",)).hold(pixels, 0.5).finish().events("refine")
    person = next(segment for segment in refined.segments if segment.label == "person")
    assert person.box == pytest.approx(refined.box, abs=0.08)


def test_a_slow_second_model_holds_nothing_up(colours):
    with closing(HeldUp(colours)) as refiner:
        stage = refining(colours, refiner, ("red",)).hold(
            draw((RED, standing(0.2)), (BLUE, standing(0.8))), 3
        )
        assert stage.story == ["start", "start"]
        refiner.go.set()
        assert stage.finish().story[2:] == ["refine", "end", "end"]
    assert stage.events("refine")[0].classes[0].label == "red"


def test_requests_past_the_backlog_are_refused_and_closing_answers_the_rest(colours):
    with closing(HeldUp(colours)) as refiner:
        answers = [refiner.submit(RgbPicture(draw()), standing(0.5)) for _ in range(BACKLOG + 2)]
    refiner.go.set()
    assert answers[-1] is None
    assert answers[BACKLOG - 1].result(30) is None


@pytest.mark.slow
def test_a_pose_or_mask_detector_adds_its_shapes_to_the_event(ssd, open_model):
    pixels = draw(size=(1280, 720))
    pixels[200:700, 700:1200] = cv2.resize(sample_rgb("squat.bmp"), (500, 500))
    events = []
    for name in ("yolov8n_pose_256_bare.tflite", "yolov8n_seg_256.tflite"):
        with closing(Refiner(open_model(sample(name)))) as refiner:
            events += refining(ssd, refiner, ("person",)).hold(pixels, 0.5).finish().events("refine")
    posed, masked = events
    nose = posed.poses[0].keypoints[0]
    assert (nose.x * 1280, nose.y * 720) == pytest.approx((700 + 0.59 * 500, 200 + 0.33 * 500), abs=20)
    assert masked.segments[0].box == pytest.approx(masked.box, abs=0.08)
    assert posed.classes[0].label == masked.classes[0].label == "person"
