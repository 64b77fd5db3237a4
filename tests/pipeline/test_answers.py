"""How long, parked or arriving, which way, and only what matters: drawn scenes through a real pipeline."""

import cv2
import numpy as np
import pytest

from edgesight.config.schema import CameraConfig, DirectionNames, LineConfig, RefineConfig, ZoneConfig
from edgesight.pipeline.filters import Filters
from edgesight.values.results import Detection, Place, to_plain
from tests.pipeline.stage import BLUE, RED, Stage, draw, standing, walk

EMPTY, PARKED = draw(), draw((RED, standing(0.5)))
BOTH = draw((RED, standing(0.25)), (BLUE, standing(0.75, width=0.1, height=0.2)))
MIDDLE = ((0.35, 0.5), (0.65, 0.5), (0.65, 1.0), (0.35, 1.0))


def labels_started(stage):
    return sorted(event.label for event in stage.events("start"))


@pytest.mark.parametrize("motion", [True, False])
@pytest.mark.parametrize(("stay", "dwells"), [(2, 0), (12, 1)])
def test_a_stay_has_its_duration_and_dwells_once_if_long_enough(colours, motion, stay, dwells):
    stage = Stage(colours, motion=motion, zones={"mat": ZoneConfig(polygon=MIDDLE, dwell=5)}).hold(EMPTY, 2)
    stage.play(walk(0.1, 0.5, 20)).hold(PARKED, stay).play(walk(0.5, 0.9, 20)).hold(EMPTY, 8)
    assert stage.story == ["start", "enter", *["dwell"] * dwells, "leave", "end"]
    (leave,), (end,) = stage.events("leave"), stage.events("end")
    assert (leave.reason, leave.duration) == ("moved", pytest.approx(stay + 1.5, abs=0.6))
    assert (end.reason, end.duration) == ("gone", pytest.approx(stay + 4, abs=0.6))
    assert [(each.zone, round(each.duration)) for each in stage.events("dwell")] == [("mat", 5)] * dwells


def test_each_visit_dwells_by_itself_and_a_reload_keeps_its_clock(colours):
    stage = Stage(colours, zones={"mat": ZoneConfig(polygon=MIDDLE, dwell=60)}).hold(PARKED, 3)
    stage.reload(zones={"mat": ZoneConfig(polygon=MIDDLE, dwell=4)}).hold(PARKED, 2)
    stage.play(walk(0.5, 0.9, 20)).play(walk(0.9, 0.5, 20)).hold(PARKED, 5).finish("stopped")
    assert stage.story == ["start", "enter", "dwell", "leave", "enter", "dwell", "leave", "end"]
    assert stage.events("dwell")[0].position == pytest.approx(4, abs=0.3)
    assert [each.reason for each in stage.events("leave")] == ["moved", "stopped"]


def moving(stage):
    totals = [
        report.moving.get(Place(None, "red"), 0) for report in stage.reports if report.moving is not None
    ]
    return [total for total, before in zip(totals, [None, *totals], strict=False) if total != before]


@pytest.mark.parametrize("motion", [True, False])
def test_what_was_parked_at_the_start_neither_arrived_nor_moves_until_it_does(colours, motion):
    stage = Stage(colours, motion=motion).hold(PARKED, 5)
    assert (stage.events("start")[0].arrived, moving(stage)) == (False, [0])
    assert to_plain(stage.results[-1].detections[0])["stationary"] is True
    stage.play(walk(0.5, 0.8, 15))
    assert moving(stage) == [0, 1]
    assert "stationary" not in to_plain(stage.results[-1].detections[0])


def test_what_comes_later_arrived_and_moves_until_it_parks(colours):
    stage = Stage(colours).hold(EMPTY, 2).play(walk(0.1, 0.5, 20)).hold(PARKED, 5)
    assert (stage.events("start")[0].arrived, moving(stage)) == (True, [1, 0])
    assert stage.counts[-1] == {Place(None, "red"): 1}


@pytest.mark.parametrize(("opening", "arrived"), [(PARKED, False), (EMPTY, True)])
def test_a_still_thing_that_is_found_late_arrived_only_if_its_place_has_changed(colours, opening, arrived):
    stage = Stage(colours, labels=("blue",)).hold(opening, 3).hold(PARKED, 3)
    stage.reload(labels=("red",)).hold(PARKED, 3)
    assert [event.arrived for event in stage.events("start")] == [arrived]


def test_a_crossing_has_its_directions_name(colours):
    door = LineConfig(start=(0.5, 1.0), end=(0.5, 0.0), names=DirectionNames(left_to_right="in"))
    stage = Stage(colours, lines={"door": door}).play(walk(0.2, 0.8, 20)).play(walk(0.8, 0.2, 20))
    assert [(e.direction, e.name) for e in stage.events("cross")] == [
        ("left_to_right", "in"),
        ("right_to_left", None),
    ]


@pytest.mark.parametrize(("anchor", "story"), [("foot", ["start"]), ("centre", ["start", "enter"])])
def test_zones_go_by_the_anchor(colours, anchor, story):
    band = ZoneConfig(polygon=((0, 0.5), (1, 0.5), (1, 0.7), (0, 0.7)))
    assert Stage(colours, anchor=anchor, zones={"band": band}).hold(PARKED, 2).story == story


def test_a_group_is_one_track_though_its_label_changes(colours):
    frames = [draw(((RED, BLUE)[n // 5 % 2], standing(x))) for n, x in enumerate(np.linspace(0.2, 0.8, 40))]
    stage = Stage(colours, groups={"thing": ("red", "blue")}, labels=("thing",)).play(frames)
    assert labels_started(stage) == ["thing"]
    assert stage.counts[-1] == {Place(None, "thing"): 1}


def test_one_box_under_two_labels_of_a_group_is_one_object():
    filters = Filters(CameraConfig(source="", groups={"vehicle": ("car", "truck")}), 0.5)
    box, near = (0.1, 0.1, 0.5, 0.5), (0.12, 0.1, 0.5, 0.5)
    found = [Detection("car", 2, 0.6, box), Detection("truck", 7, 0.8, near), Detection("dog", 9, 0.7, box)]
    assert [(each.label, each.score) for each in filters.grouped(found)] == [("vehicle", 0.8), ("dog", 0.7)]


@pytest.mark.parametrize(
    ("keys", "labels"),
    [
        ({"min_score": {"red": 1.0}}, ["blue"]),
        ({"min_area": {"blue": 0.05}}, ["red"]),
        ({"min_area": {"red": 0.05}, "max_area": {"blue": 0.05}}, ["blue", "red"]),
        ({"max_area": {"RED": 0.05}}, ["blue"]),
    ],
)
def test_thresholds_and_sizes_by_label(colours, keys, labels):
    dull = draw(((170, 60, 60), standing(0.25)), (BLUE, standing(0.75, width=0.1, height=0.2)))
    assert labels_started(Stage(colours, **keys).hold(dull if "min_score" in keys else BOTH, 3)) == labels


def test_an_ignored_place_starts_no_track_but_may_be_walked_through(colours):
    statue = Stage(colours, ignore=(MIDDLE,)).hold(PARKED, 3)
    assert statue.story == []
    assert {each.key for report in statue.reports for each in report.dropped} == {"ignore"}
    assert Stage(colours, ignore=(MIDDLE,)).play(walk(0.1, 0.9, 40)).story == ["start"]
    assert Stage(colours).hold(PARKED, 2).reload(ignore=(MIDDLE,)).hold(PARKED, 2).story == ["start", "end"]


def test_a_zones_snapshot_boxes_the_track_that_entered_and_no_other(colours):
    frames = [draw((RED, standing(x)), (RED, standing(0.88))) for x in np.linspace(0.1, 0.5, 20)]
    stage = Stage(colours, zones={"mat": ZoneConfig(polygon=MIDDLE)}).play(frames)
    (report,) = [each for each in stage.reports if any(event.type == "enter" for event in each.events)]
    (snapshot,) = [each for each in report.snapshots if each.zone == "mat"]
    drawn = cv2.imdecode(np.frombuffer(snapshot.jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    tagged = np.abs(drawn.astype(int) - frames[report.frame])[80:94].max(axis=2).mean(axis=0) > 30
    assert snapshot.track == report.events[-1].track
    assert np.flatnonzero(tagged)[0] == pytest.approx(320 * report.events[-1].box[0], abs=3)
    assert not tagged[240:].any()


def test_a_second_models_answer_is_repeated_on_end(colours):
    stage = (
        Stage(colours, realtime=False, refine={"kind": RefineConfig(model="second")}).hold(PARKED, 1).finish()
    )
    end = stage.events("end")[0]
    assert (end.refine, end.classes[0].label, end.refined) == ("kind", "red", {"kind": "red"})
