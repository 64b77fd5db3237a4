"""Tracks live through a change of settings, and events stay paired through an exception."""

from contextlib import suppress
from unittest.mock import patch

import pytest

from edgesight.config.schema import LineConfig, RefineConfig, ZoneConfig
from edgesight.values.results import Place
from tests.pipeline.stage import BLUE, RED, Stage, draw, standing, walk

EMPTY, PARKED = draw(), draw((RED, standing(0.5)))


def zone(left, right):
    return ZoneConfig(polygon=((left, 0.5), (right, 0.5), (right, 1.0), (left, 1.0)))


def line(x):
    return LineConfig(start=(x, 1.0), end=(x, 0.0))


@pytest.mark.parametrize(
    "keys",
    [
        {"min_score": 0.4},
        {"labels": ("red",), "min_area": 0.001},
        {"zones": {"mat": zone(0.3, 0.8), "far": zone(0.0, 0.1)}},
        {"lines": {"gate": line(0.9)}},
        {"motion_masks": (zone(0, 1).polygon,), "motion_sensitivity": 0.9},
        {"motion": False},
        {"regions": False, "max_inferences": 1, "snapshots": False},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_a_parked_object_hears_nothing_of_a_reload_or_of_its_undoing(colours, keys):
    before = {"zones": {"mat": zone(0.35, 0.65)}, "lines": {"gate": line(0.1)}, "motion": True}
    stage = Stage(colours, **before).hold(PARKED, 2).reload(**keys).hold(PARKED, 2)
    stage.reload(**before).hold(PARKED, 2)
    assert stage.story == ["start", "enter"]
    assert stage.counts[-1] == {Place(None, "red"): 1, Place("mat", "red"): 1}


def test_a_zone_that_moves_off_or_onto_a_track_is_left_or_entered(colours):
    stage = Stage(colours, zones={"mat": zone(0.35, 0.65)}).hold(PARKED, 2)
    stage.reload(zones={"mat": zone(0.8, 1.0), "rug": zone(0.4, 0.6)}).reload(zones={}).finish()
    assert [(event.type, event.zone) for event in stage.events()[2:]] == [
        ("leave", "mat"),
        ("enter", "rug"),
        ("leave", "rug"),
        ("end", None),
    ]


def test_a_new_line_counts_a_track_that_is_older(colours):
    frames = walk(0.2, 0.9, 40)
    stage = Stage(colours).play(frames[:15]).reload(lines={"gate": line(0.65)}).play(frames[15:])
    assert stage.story == ["start", "cross"]


def test_a_new_label_filter_ends_what_it_drops_and_finds_what_it_admits(colours):
    both = draw((RED, standing(0.25)), (BLUE, standing(0.75)))
    stage = Stage(colours, labels=("red",)).hold(both, 2).reload(labels=("blue",)).hold(both, 2)
    assert [(event.type, event.label, event.reason) for event in stage.events()] == [
        ("start", "red", None),
        ("end", "red", "reloaded"),
        ("start", "blue", None),
    ]


@pytest.mark.parametrize("part", ["snapshots.boxed_jpeg", "judging.refine.Refinement.update"])
def test_a_failing_snapshot_or_refine_step_costs_no_event(colours, part):
    stage = Stage(colours, refine={"kind": RefineConfig(model="second")})
    with patch(f"edgesight.pipeline.{part}", side_effect=RuntimeError):
        stage.hold(PARKED, 1).finish()
    stage.pipeline.close()
    assert [kind for kind in stage.story if kind != "refine"] == ["start", "end"]


@pytest.mark.parametrize(
    "part", ["judging.rules.Rules.update", "finding.scheduler.Scheduler.record", "snapshots.Snapshots.update"]
)
def test_the_events_of_a_frame_that_fails_come_with_the_next(colours, part):
    stage = Stage(colours).play([EMPTY])
    for pixels, seconds in ((PARKED, 1), (EMPTY, 6)):
        with patch(f"edgesight.pipeline.{part}", side_effect=RuntimeError):
            for _ in range(10 * seconds):
                with suppress(RuntimeError):
                    stage.play([pixels])
        stage.hold(pixels, 0.5)
    assert stage.story == ["start", "end"]
