"""What a camera does with no settings but its labels and lines, on drawn scenes."""

import cv2
import numpy as np
import pytest

from edgesight.cameras.frame import RgbPicture, in_true_shape
from edgesight.config.schema import CameraConfig, LineConfig, ZoneConfig
from edgesight.pipeline.filters import Filters
from tests.pipeline.stage import GREY, RED, Stage, backdrop, draw, standing, walk

COCO = ("person", "car", "dog", "train", "bottle", "chair", "toothbrush", "traffic light")
FLOOR = {"floor": ZoneConfig(polygon=((0, 0.5), (1, 0.5), (1, 1), (0, 1)), dwell=1)}
WHITE = (250, 250, 250)  # the self-test detector has no name for it


def line_at(x):
    return {"line": LineConfig(start=(x, 1), end=(x, 0))}


def wanted(model_labels, **keys):
    filters = Filters(CameraConfig(source="stage", **keys), 0.5, model_labels)
    return [label for label in model_labels if label in filters.labels]


def test_a_model_with_cocos_names_tracks_what_moves_unless_told_otherwise():
    assert wanted(COCO) == ["person", "car", "dog"]
    assert wanted(COCO, labels=("all",)) == list(COCO)
    assert wanted(COCO, labels=("bottle",)) == ["bottle"]


def test_a_label_that_a_zone_names_is_tracked_too():
    shelf = ZoneConfig(polygon=FLOOR["floor"].polygon, labels=("bottle",))
    assert wanted(COCO, zones={"shelf": shelf}) == ["person", "car", "dog", "bottle"]


def test_any_other_model_tracks_all_that_it_knows():
    assert wanted(("person", "parcel")) == ["person", "parcel"]


@pytest.mark.parametrize(
    ("size", "flagged", "true_size"),
    [
        ((960, 1080), 1, (1920, 1080)),
        ((720, 576), 64 / 45, (1024, 576)),
        ((640, 480), 1, (640, 480)),
        ((640, 480), 100, (640, 480)),
    ],
)
def test_a_picture_gets_its_true_shape(size, flagged, true_size):
    picture = in_true_shape(RgbPicture(np.zeros((*size[::-1], 3), np.uint8)), flagged)
    assert ((picture.width, picture.height), picture.native) == (true_size, size)


@pytest.mark.parametrize(("labels", "seen"), [(("red", "unknown"), 1), (("red",), 0), (None, 0)])
def test_a_thing_with_no_name_crosses_lines_as_unknown_where_that_is_asked_for(colours, labels, seen):
    stage = Stage(colours, labels=labels, lines=line_at(0.5)).hold(draw(), 2)
    stage.play(walk(-0.1, 1.1, 40, WHITE)).hold(draw(), 4)
    story = [(event.type, event.label) for event in stage.events()]
    assert story == [(kind, "unknown") for kind in ("start", "cross", "end")] * seen


def test_a_thing_with_a_name_is_not_unknown_as_well(colours):
    stage = Stage(colours, labels=("red", "unknown")).hold(draw(), 2).play(walk(-0.1, 1.1, 40))
    assert [event.label for event in stage.events("start")] == ["red"]


@pytest.mark.parametrize("x", [0.04, 0.96])
def test_a_line_at_the_edge_of_the_picture_counts_what_passes_through(colours, x):
    stage = Stage(colours, rate=5, lines=line_at(x)).hold(draw(), 2).play(walk(-0.1, 1.1, 12)).hold(draw(), 4)
    assert [event.direction for event in stage.events("cross")] == ["left_to_right"]


@pytest.mark.parametrize(("frames", "is_fast"), [(12, True), (150, False)])
def test_more_frames_are_wanted_only_while_something_moves_fast(colours, frames, is_fast):
    stage, pictures = Stage(colours).hold(draw(), 2), walk(-0.1, 1.1, frames)
    assert not stage.pipeline.needs_more_frames
    assert stage.play(pictures[: frames // 2]).pipeline.needs_more_frames == is_fast
    assert not stage.play(pictures[frames // 2 :]).hold(draw(), 3).pipeline.needs_more_frames


PARKED = (RED, standing(0.5))


def park(colours):
    return Stage(colours, rate=5, zones=FLOOR).hold(draw(), 2).play(walk(0, 0.5, 10)).hold(draw(PARKED), 15)


@pytest.mark.slow
def test_what_stands_is_one_track_through_cover_and_dusk_and_ends_when_it_goes(colours):
    stage = park(colours).hold(draw(PARKED, (GREY, (0.2, 0.2, 0.8, 1.0))), 12).hold(draw(PARKED), 5)
    gains = np.linspace(1, 0.15, 100)
    dusk = [cv2.convertScaleAbs(draw(PARKED), alpha=gain) for gain in gains]
    stage.play(dusk).hold(dusk[-1], 200).play(dusk[::-1]).hold(draw(PARKED), 5)
    assert stage.story == ["start", "enter", "dwell"]
    assert stage.play(walk(0.5, 1.1, 10)).hold(backdrop(), 5).story[3:] == ["leave", "end"]


def test_what_stands_is_one_track_through_a_short_drop_of_the_camera(colours):
    stage = park(colours)
    stage.reports.append(stage.pipeline.interrupt())
    assert stage.skip(8).hold(draw(PARKED), 5).story == ["start", "enter", "dwell"]


def test_what_is_there_again_after_a_long_gap_did_not_arrive(colours):
    stage = park(colours).finish("offline").skip(60).hold(draw(PARKED), 5)
    arrivals = [event.arrived for event in stage.events("start", "enter", "dwell")]
    assert arrivals == [True] * 3 + [False] * 3
