import pytest

from edgesight.inference.agreement import compare
from edgesight.values.results import Classification, Detection, Keypoint, Pose, Segment

HERE, NEARLY_HERE, THERE = (0.1, 0.1, 0.4, 0.4), (0.12, 0.1, 0.42, 0.4), (0.6, 0.6, 0.9, 0.9)


def cat(score, box=HERE, class_id=1):
    return Detection("cat", class_id, score, box)


def classes(*scores):
    return [Classification(str(class_id), class_id, score) for class_id, score in scores]


def nose(x):
    return [Pose(0.8, (Keypoint("nose", x, 0.5, 0.8),))]


def bird(area, class_id=3):
    return [Segment("bird", class_id, area, HERE, ())]


@pytest.mark.parametrize(
    ("task", "one", "other", "agree"),
    [
        ("detection", [cat(0.6)], [cat(0.45, NEARLY_HERE)], True),
        ("detection", [cat(0.6), cat(0.3, THERE)], [cat(0.6)], True),
        ("detection", [cat(0.6)], [cat(0.6, THERE)], False),
        ("detection", [cat(0.6)], [cat(0.6, class_id=2)], False),
        ("detection", [cat(0.9)], [cat(0.55)], False),
        ("detection", [cat(0.3)], [], False),
        ("classification", classes((1, 0.45), (2, 0.4)), classes((2, 0.5), (1, 0.35)), True),
        ("classification", classes((1, 0.9)), classes((2, 0.9), (1, 0.05)), False),
        ("classification", classes((1, 0.1)), classes((2, 0.1)), False),
        ("pose", nose(0.5), nose(0.53), True),
        ("pose", nose(0.5), nose(0.6), False),
        ("segmentation", bird(0.2), bird(0.25), True),
        ("segmentation", bird(0.2), bird(0.4), False),
        ("segmentation", bird(0.2), bird(0.2, class_id=4), False),
    ],
)
def test_tolerances(task, one, other, agree):
    assert (compare(task, one, other).difference is None) == agree
    assert (compare(task, other, one).difference is None) == agree


def test_two_detectors_that_see_nothing_prove_nothing():
    assert not compare("detection", [cat(0.1)], []).is_conclusive
    assert compare("detection", [cat(0.6)], [cat(0.6)]).is_conclusive
