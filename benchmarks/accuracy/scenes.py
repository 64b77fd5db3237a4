"""Each clip with a known answer: the camera's settings for it, and that answer.

Times are seconds into the original clip, and boxes are on its picture. Apart from the MOTChallenge's, the
answers are model-labelled.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.accuracy.copies import ALTERED, CLEAN, REPLAYED, Copy
from edgesight.values.geometry import WHOLE, Box
from tests.support.scoring import PETS_CROSSINGS, PETS_SIZE, START_TOLERANCE, VISITS


class Presence(NamedTuple):
    """One object. Its track should start in this time, with its centre in this place."""

    begin: float = 0.0
    end: float = math.inf
    place: Box = WHOLE


class Count(NamedTuple):
    """The number of objects in view for some time."""

    begin: float
    end: float
    objects: int


@dataclass(frozen=True, kw_only=True)
class Scene:
    """A clip, what to look for in it, and what is there."""

    clip: str
    size: tuple[int, int] | None = None  # this and the next, where the answer has boxes or times
    rate: float = 1.0
    copies: tuple[Copy, ...] = (CLEAN, *ALTERED[:7])
    fps: float | None = None
    is_aside: bool = False  # no constant is chosen on it
    labels: tuple[str, ...] | None = None
    anchor: str = "foot"
    line: tuple[tuple[float, float], tuple[float, float]] | None = None
    is_empty: bool = False  # the clip's median frame takes its place
    boxes: str | None = None  # a file of MOTChallenge labels, which stands for `objects` and `counts`
    objects: tuple[Presence, ...] = ()
    scenery: tuple[Box, ...] = ()  # real objects, whose tracks are neither asked for nor false
    counts: tuple[Count, ...] = ()
    crossings: tuple[int, int] | None = None  # left to right, and right to left
    tracks: int | None = None  # how many come
    arrivals: int | None = None  # how many of those weren't there at first


VAN, CAR = (0.84, 0.06, 0.95, 0.19), (0.95, 0.07, 1.0, 0.18)
LEFT, MIDDLE, RIGHT = (0.0, 0.0, 0.33, 1.0), (0.33, 0.0, 0.67, 1.0), (0.67, 0.0, 1.0, 1.0)
WEATHER = (CLEAN, *ALTERED[2:7], *ALTERED[10:], Copy("snow", mirrored=True))
STREET = {"clip": "pets09_s2l1.avi", "size": PETS_SIZE, "rate": 10.0}
ROOM = {"clip": "one_by_one.mp4", "size": (768, 432), "rate": 10.0}
CAR_PARK = {"clip": "cars_from_above.mp4", "size": (768, 432), "rate": 12.5}

VEHICLE, VEHICLE_OR_UNKNOWN, PERSON = ("car", "truck", "bus"), ("car", "truck", "bus", "unknown"), ("person",)

MOVING = ("person", "bicycle", "motorcycle", *VEHICLE, "bird", "cat", "dog")


def footage(clip, labels, *, x=None, y=None, **answer):
    """Real footage at default settings. A line runs from the bottom up at `x`, or left to right at `y`."""
    line = ((x, 1.0), (x, 0.0)) if x else ((0.0, y), (1.0, y)) if y else None
    return Scene(clip=clip, copies=(CLEAN, *REPLAYED), labels=labels, line=line, **answer)


FOOTAGE = {
    "highway": footage("highway.mp4", VEHICLE, y=0.6, crossings=(27, 0), is_aside=True),
    "ring-road": footage("ring_road.mp4", VEHICLE, y=0.6, crossings=(61, 0)),
    "tree-and-traffic": footage("tree_and_traffic.mp4", VEHICLE, x=0.65, crossings=(9, 7)),
    "door-from-above": footage(
        "door_from_above.mp4", PERSON, anchor="centre", y=0.5, crossings=(10, 13), is_aside=True
    ),
    "street": footage("pets09_s2l1.avi", PERSON, x=0.5, crossings=tuple(PETS_CROSSINGS.values())),
    "shaky-traffic": footage(
        "shaky_traffic.mp4", VEHICLE_OR_UNKNOWN, anchor="centre", y=0.5, crossings=(0, 31)
    ),
    "road-from-above": footage(
        "road_from_above.avi", VEHICLE_OR_UNKNOWN, anchor="centre", x=0.5, crossings=(5, 0), is_aside=True
    ),
    "cars-from-above": footage(
        "cars_from_above.mp4", VEHICLE_OR_UNKNOWN, anchor="centre", y=0.5, crossings=(2, 2)
    ),
    "infrared-yard": footage("infrared_yard.mp4", PERSON, tracks=1),
    "dark-yard": footage("dark_yard.mp4", PERSON, tracks=1, is_aside=True),
    "waving-trees": footage("waving_trees.mp4", ("person", "unknown"), tracks=1),
    "room": footage("one_by_one.mp4", PERSON, tracks=len(VISITS)),
    "cloud-shadows": footage("cloud_shadows.mp4", VEHICLE, arrivals=0),
}
SCENES = FOOTAGE | {
    "pets": Scene(
        **STREET,
        copies=(CLEAN, *ALTERED),
        fps=0,
        labels=PERSON,
        line=((0.5, 1.0), (0.5, 0.0)),
        boxes="pets09_s2l1_gt.txt",
        crossings=(PETS_CROSSINGS["left_to_right"], PETS_CROSSINGS["right_to_left"]),
    ),
    "campus": Scene(
        clip="tud_campus.mp4",
        size=(640, 480),
        rate=25.0,
        fps=0,
        labels=("person",),
        boxes="tud_campus_gt.txt",
    ),
    "parked": Scene(
        **STREET,
        copies=(CLEAN, ALTERED[0], *ALTERED[3:5]),
        labels=("car", "truck"),
        objects=(Presence(place=VAN), Presence(place=CAR)),
        counts=(Count(0, math.inf, 2),),
    ),
    "bottles": Scene(
        clip="bottles.mp4",
        size=(640, 360),
        rate=179 / 6,
        labels=("bottle",),
        objects=(
            *(Presence(*times, LEFT) for times in ((0, 7.5), (10.5, 18), (26, math.inf))),
            *(Presence(*times, MIDDLE) for times in ((0, 18), (21, math.inf))),
            *(Presence(*times, RIGHT) for times in ((0, 32), (34, math.inf))),
        ),
        counts=(
            *(Count(0, 6, 3), Count(7.5, 10.5, 2), Count(13, 16, 3), Count(18, 21, 1)),
            *(Count(24, 26, 2), Count(29, 31, 3), Count(32, 34, 2), Count(37, math.inf, 3)),
        ),
    ),
    "visits": Scene(
        **ROOM,
        labels=("person",),
        objects=tuple(Presence(begin - START_TOLERANCE, end) for begin, end in VISITS),
        counts=tuple(Count(begin, end, 1) for begin, end in VISITS),
    ),
    "empty-street": Scene(
        **STREET, is_empty=True, copies=WEATHER, labels=(*MOVING, "unknown"), scenery=(VAN, CAR)
    ),
    "empty-car-park": Scene(**CAR_PARK, is_empty=True, copies=WEATHER, labels=(*MOVING, "unknown")),
}
