"""Drawn scenes through the whole pipeline, with the self-test detector in a real worker."""

import cv2
import numpy as np
import pytest

from edgesight.config.schema import LineConfig, ZoneConfig
from edgesight.errors import Unavailable
from edgesight.values.results import Place
from tests.pipeline.stage import BLUE, GREY, RED, Stage, draw, standing, walk
from tests.support.samples import sample_rgb

MIDDLE = ((0.35, 0.5), (0.65, 0.5), (0.65, 1.0), (0.35, 1.0))
PLACES = {
    "zones": {"mat": ZoneConfig(polygon=MIDDLE)},
    "lines": {"gate": LineConfig(start=(0.5, 1.0), end=(0.5, 0.0))},
}
EMPTY, PARKED = draw(), draw((RED, standing(0.5)))
ANYWHERE, ON_MAT = Place(None, "red"), Place("mat", "red")


@pytest.mark.parametrize("keys", [{}, {"regions": False}, {"motion": False}], ids=str)
@pytest.mark.parametrize("shape", [{}, {"width": 0.05, "height": 0.15}], ids=["large", "small"])
def test_a_walk_through_a_zone_and_over_a_line(colours, keys, shape):
    stage = Stage(colours, **PLACES, **keys).hold(EMPTY, 1).play(walk(-0.1, 1.1, 60, **shape)).hold(EMPTY, 2)
    assert stage.story == ["start", "enter", "cross", "leave", "end"]
    assert stage.events("cross")[0].direction == "left_to_right"
    assert stage.events("end")[0].reason == "gone"
    assert stage.counts[:2] == [{ANYWHERE: 1}, {ANYWHERE: 1, ON_MAT: 1}]
    assert stage.counts[-2:] == [{ANYWHERE: 1}, {}]
    assert stage.results[-1].detections == ()


def test_prediction_carries_a_walker_between_looks(colours):
    stage = Stage(colours).play(walk(0.2, 0.8, 40))
    assert stage.inferences < 20
    assert [result.frame for result in stage.results] == list(range(40))
    assert stage.results[0].detections[0].track is None
    for result, x in list(zip(stage.results, np.linspace(0.2, 0.8, 40), strict=True))[10:]:
        (found,) = result.detections
        assert found.box == pytest.approx(standing(x), abs=0.03)
        assert found.predicted == (result.inference_ms == 0)


@pytest.mark.slow
def test_what_is_there_from_the_start_is_found_and_stays_for_next_to_nothing(colours):
    stage = Stage(colours, rate=5).hold(PARKED, 200)
    assert stage.story == ["start"]
    assert stage.inferences < 25
    assert len(stage.results) < 25


@pytest.mark.slow
def test_a_small_thing_that_never_moves_is_found(ssd):
    pixels = np.full((720, 1280, 3), 120, np.uint8)
    pixels[520:630, 150:240] = cv2.resize(sample_rgb("squat.bmp"), (90, 110), interpolation=cv2.INTER_AREA)
    assert Stage(ssd, labels=("person",), regions=False).hold(pixels, 2).story == []
    assert Stage(ssd, labels=("person",)).hold(pixels, 2).story == ["start"]


@pytest.mark.slow
def test_a_clock_overlay_is_soon_ignored_and_hides_nobody(colours):
    stage = Stage(colours, rate=5)
    for second in range(300):
        pixels = draw(size=(640, 360))
        clock = f"12:{second // 60:02}:{second % 60:02}"
        stage.hold(cv2.putText(pixels, clock, (10, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2), 1)
    assert stage.inferences < 70
    assert stage.hold(draw((RED, standing(0.1, foot=0.4)), size=(640, 360)), 1).story == ["start"]


def test_motion_under_a_mask_costs_nothing(colours):
    stage = Stage(colours, motion_masks=(((0, 0.3), (1, 0.3), (1, 1), (0, 1)),)).hold(EMPTY, 1)
    looks = stage.inferences
    assert stage.play(walk(0.1, 0.9, 30)).inferences == looks


@pytest.mark.slow
@pytest.mark.parametrize("screen", [(0.3, 0.3, 0.7, 0.9), (0, 0, 1, 1)], ids=["van", "whole view"])
def test_a_parked_car_hidden_for_a_few_seconds_starts_once(colours, screen):
    stage = Stage(colours, **PLACES).hold(PARKED, 3).hold(draw((GREY, screen)), 5).hold(PARKED, 10)
    assert stage.story == ["start", "enter"]
    assert stage.hold(EMPTY, 10).story[2:] == ["leave", "end"]


@pytest.mark.parametrize("was_there", [True, False], ids=["from the start", "set down later"])
def test_an_object_that_is_lifted_away_goes_within_two_seconds(colours, was_there):
    standing_there = draw((BLUE, standing(0.5)))
    stage = Stage(colours).hold(standing_there if was_there else EMPTY, 1).hold(standing_there, 5)
    assert stage.hold(EMPTY, 2).story == ["start", "end"]


def test_a_line_counts_an_object_that_is_only_recognised_beyond_it(colours):
    unknown, known = (walk(0.1, 0.9, 17, colour) for colour in ((30, 30, 30), RED))
    stage = Stage(colours, lines=PLACES["lines"]).hold(EMPTY, 1).play(unknown[:10] + known[10:])
    assert stage.story == ["start", "cross"]


def test_a_line_does_not_count_an_object_that_appears_beyond_it(colours):
    stage = Stage(colours, lines=PLACES["lines"]).hold(EMPTY, 1).play(walk(0.1, 0.9, 17)[10:])
    assert stage.story == ["start"]


def test_a_line_counts_an_object_that_is_seen_beyond_it_only_once(colours):
    stage = Stage(colours, rate=5, lines=PLACES["lines"]).play(walk(0.15, 0.6, 5)).hold(EMPTY, 4)
    assert stage.story == ["start", "cross", "end"]


def test_a_few_specks_in_ever_new_places_get_one_inference_a_frame_at_most(colours):
    places = np.random.default_rng(0).uniform(0, 0.95, (60, 12, 2))
    pictures = [draw(*(((255, 255, 255), (x, y, x + 0.02, y + 0.025)) for x, y in each)) for each in places]
    stage = Stage(colours, rate=5).play(pictures)
    assert max(report.inferences for report in stage.reports[10:]) == 1


def test_a_label_that_is_left_out_costs_no_inferences_once_it_stands(colours):
    stage = Stage(colours, labels=("blue",)).hold(EMPTY, 1).play(walk(0.1, 0.5, 15)).hold(PARKED, 3)
    settled = stage.inferences
    assert stage.hold(PARKED, 20).inferences == settled
    assert stage.story == []
    assert not any(result.detections for result in stage.results)


def test_finishing_leaves_zones_ends_tracks_and_zeroes_counts(colours):
    stage = Stage(colours, **PLACES).hold(PARKED, 1).finish("offline")
    assert stage.story == ["start", "enter", "leave", "end"]
    assert stage.events("end")[0].reason == "offline"
    assert stage.counts[-1] == {}
    first, second = stage.finish().hold(PARKED, 1).events("start")
    assert first.track != second.track


def test_labels_filter_whatever_their_case(colours):
    everywhere = ((0, 0), (1, 0), (1, 1), (0, 1))
    both = draw((RED, standing(0.3)), (BLUE, standing(0.7)))
    assert [e.label for e in Stage(colours, labels=("BLUE",)).hold(both, 1).events()] == ["blue"]
    stage = Stage(colours, zones={"all": ZoneConfig(polygon=everywhere, labels=("Red",))}).hold(both, 1)
    assert [event.label for event in stage.events("enter")] == ["red"]
    for_blue = {"gate": LineConfig(start=(0.5, 1.0), end=(0.5, 0.0), labels=("blue",))}
    assert Stage(colours, lines=for_blue).play(walk(0.2, 0.8, 30)).story == ["start"]


@pytest.mark.parametrize("keys", [{"min_area": 0.1}, {"max_area": 0.03}, {"min_score": 0.9999}], ids=str)
def test_size_and_score_filters(colours, keys):
    assert not any(result.detections for result in Stage(colours, **keys).hold(PARKED, 1).results)


def test_without_the_gate_each_frame_has_one_inference_and_one_result(colours):
    stage = Stage(colours, motion=False).hold(PARKED, 1).hold(EMPTY, 1)
    assert stage.inferences == len(stage.results) == 20


def test_a_snapshot_comes_with_the_start_and_again_when_the_view_is_better(colours):
    nearing = [draw((RED, standing(0.3 + w, width=w, height=2.5 * w))) for w in np.linspace(0.14, 0.26, 20)]
    stage = Stage(colours).play(nearing).finish()
    first, best = (report for report in stage.reports if report.snapshots)
    assert [event.type for event in first.events + best.events] == ["start", "end"]
    pictures = [cv2.imdecode(np.frombuffer(r.snapshots[0].jpeg, np.uint8), 1) for r in (first, best)]
    reds = [cv2.inRange(picture, (0, 0, 170), (60, 60, 255)).sum() for picture in pictures]
    assert reds[1] > 1.5 * reds[0] > 0
    assert not any(report.snapshots for report in Stage(colours, snapshots=False).play(nearing).reports)


def test_frames_seconds_apart_still_give_every_event(colours):
    stage = Stage(colours, rate=0.25, **PLACES).play(walk(0.1, 0.9, 7)).hold(EMPTY, 12)
    assert stage.story == ["start", "enter", "cross", "leave", "end"]


def test_a_track_outlives_a_change_of_frame_size(colours):
    stage = Stage(colours).hold(PARKED, 1).hold(draw((RED, standing(0.5)), size=(640, 360)), 10)
    assert stage.story == ["start"]
    assert stage.results[-1].width == 640


def test_unrelated_pictures_each_get_their_own_result_and_no_tracks(ssd):
    names = ["cat.bmp", "parrot.jpg", "cat_1080p.jpg", "squat.bmp", "cats_and_dogs.jpg"]
    stage = Stage(ssd, rate=5).play(cv2.resize(sample_rgb(name), (640, 480)) for name in names)
    assert [result.detections[0].label for result in stage.results] == ["cat", "bird", "cat", "person", "cat"]
    assert (stage.inferences, stage.story) == (5, [])


def test_an_outage_of_the_model_loses_nothing(colours, monkeypatch):
    def refuse(*_, **__):
        raise Unavailable("no backend")

    stage = Stage(colours).hold(EMPTY, 1)
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(colours, "predict_with_input", refuse)
        stage.play([PARKED])
    assert stage.hold(PARKED, 1).story == ["start"]
