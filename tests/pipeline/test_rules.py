import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesight.config.schema import LineConfig, ZoneConfig
from edgesight.pipeline.judging.rules import LineState, RuleParameters, ZoneState, anchor_of
from tests.pipeline.stage import standing

UPWARD = LineConfig(start=(0.5, 1.0), end=(0.5, 0.5))
RIGHT_HALF = ZoneConfig(polygon=((0.5, 0.5), (1.0, 0.5), (1.0, 1.0), (0.5, 1.0)))
TO_RIGHT, TO_LEFT = "left_to_right", "right_to_left"


def steps(path, interval=0.1):
    """A path is of x alone, or of x and the foot's y."""
    return [
        anchor_of(standing(*(at if isinstance(at, tuple) else (at,))), RuleParameters(), interval)
        for at in path
    ]


def crossings(path, line=UPWARD, interval=0.1):
    first, *rest = steps(path, interval)
    line_state = LineState(line, first)
    return [direction for step in rest if (direction := line_state.update(step))]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        pytest.param([0.3, 0.4, 0.6, 0.7], [TO_RIGHT], id="rightward"),
        pytest.param([0.7, 0.6, 0.4, 0.3], [TO_LEFT], id="leftward"),
        pytest.param([0.4, 0.5, 0.5, 0.6, 0.7], [TO_RIGHT], id="pausing on it"),
        pytest.param([0.4, 0.6, 0.7, 0.4, 0.3], [TO_RIGHT, TO_LEFT], id="there and back"),
        pytest.param([0.4, 0.4, 0.6, 0.4, 0.4, 0.6, 0.4], [], id="single frames of flicker"),
        pytest.param([0.45, 0.51, 0.51, 0.49, 0.49, 0.51, 0.51, 0.4], [], id="swaying on it"),
        pytest.param([(x, 0.45) for x in (0.3, 0.4, 0.6, 0.7)], [], id="beyond its end"),
        pytest.param([0.4, (0.4, 0.4), (0.6, 0.4), 0.6, 0.6], [], id="round its end"),
        pytest.param(
            [(0.4, 0.4), (0.6, 0.4), 0.6, 0.4, 0.3], [TO_LEFT], id="round its end, then back through"
        ),
        pytest.param([(x, 1.0) for x in (0.3, 0.4, 0.6, 0.7)], [TO_RIGHT], id="feet below the frame"),
    ],
)
def test_crossings(path, expected):
    assert crossings(path) == expected


def test_left_and_right_are_as_seen_walking_along_the_line():
    rightward = LineConfig(start=(0.0, 0.6), end=(1.0, 0.6))
    assert crossings([(0.5, 0.5), (0.5, 0.7), (0.5, 0.8)], rightward) == [TO_RIGHT]


def test_one_frame_is_enough_when_frames_are_seconds_apart():
    assert crossings([0.3, 0.7], interval=3) == [TO_RIGHT]


@given(st.lists(st.floats(0.1, 0.9), min_size=1, max_size=30))
def test_crossings_alternate_and_swap_with_the_ends(path):
    path = [0.1, *path]
    found = crossings(path)
    assert found == [(TO_RIGHT, TO_LEFT)[number % 2] for number in range(len(found))]
    downward = LineConfig(start=UPWARD.end, end=UPWARD.start)
    assert crossings(path, downward) == [TO_LEFT if way == TO_RIGHT else TO_RIGHT for way in found]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        pytest.param([0.3, 0.6, 0.7, 0.4, 0.3], [False, True, False], id="in and out"),
        pytest.param([0.3, 0.6, 0.3, 0.6, 0.3], [False], id="single frames of flicker"),
        pytest.param([0.6, 0.49, 0.49, 0.51, 0.51, 0.49, 0.49], [True], id="swaying on its edge"),
        pytest.param([0.6, 0.46, 0.45, 0.46, 0.52, 0.52], [True], id="a step outside and back"),
        pytest.param([0.6, *[0.45] * 12], [True, False], id="a stay just outside"),
        pytest.param([(0.7, 1.0), (0.7, 1.0)], [True], id="feet below the frame"),
        pytest.param([(0.7, 0.45), (0.7, 0.45)], [False], id="feet above it"),
    ],
)
def test_stays(path, expected):
    first, *rest = steps(path)
    zone_state = ZoneState(RIGHT_HALF, first)
    assert [
        zone_state.is_inside,
        *(zone_state.is_inside for number, step in enumerate(rest) if zone_state.update(step, number / 5)),
    ] == expected
