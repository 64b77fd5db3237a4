import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesight.cameras.frame import RgbPicture, cut
from edgesight.inference.sizes import size_for_picture
from edgesight.models.model import PixelFormat
from edgesight.pipeline.finding.regions import (
    WHOLE_FRAME,
    RegionParameters,
    RegionPlanner,
    Target,
    compose,
    place,
)
from edgesight.values.geometry import area, box_from, box_within, share_inside
from edgesight.values.results import Detection

FRAME, INPUT = (1280, 720), (300, 300)
PARAMETERS = RegionParameters()
REGIONS = RegionPlanner(
    FRAME, PixelFormat(INPUT, 3, False, (0,), (1,), "stretch"), lambda: [INPUT], PARAMETERS
)
SQUARE = PixelFormat((416, 416), 3, False, (0,), (1,), "letterbox")
SIZES = [(128, 128), (256, 256), (416, 256), (416, 320), (416, 416)]
RESIZED = RegionPlanner(FRAME, SQUARE, lambda: SIZES, PARAMETERS)
CROWD = [Target((x, y, x + 0.02, y + 0.1)) for y in (0.1, 0.4, 0.7) for x in np.arange(0.05, 0.9, 0.1)]

small_boxes = st.builds(
    lambda x, y, width, height: (x, y, min(x + width, 1), min(y + height, 1)),
    *[st.floats(0, 0.99)] * 2,
    *[st.floats(0.005, 0.25)] * 2,
)


def tile_of(box, plan):
    return next((t for mosaic in plan for t in mosaic.tiles if share_inside(box, t.window) > 0.999), None)


@given(st.lists(small_boxes, min_size=1, max_size=12))
def test_every_target_is_shown_and_maps_back(boxes):
    plan = REGIONS.plan([Target(box) for box in boxes], budget=12)
    for mosaic in plan:
        assert sum(area(tile.slot) for tile in mosaic.tiles) == pytest.approx(1)
        assert all(0 <= edge <= 1 for tile in mosaic.tiles for edge in tile.window)
    for box in boxes:
        tile = tile_of(box, plan)
        on_input = box_from(tile.slot, box_within(tile.window, box))
        placed = place(
            Detection("cat", 0, 1.0, on_input), next(m for m in plan if tile in m.tiles), PARAMETERS
        )
        assert placed.detection.box == pytest.approx(box)


def test_six_small_objects_share_one_input_and_their_pixels_land_in_their_tiles():
    pixels = np.zeros((FRAME[1], FRAME[0], 3), np.uint8)
    targets = CROWD[::5]
    for number, target in enumerate(targets, 1):
        cut(pixels, target.box)[:] = 40 * number
    (mosaic,) = REGIONS.plan(targets, budget=4)
    shown = compose(RgbPicture(pixels), mosaic).rgb()
    for number, target in enumerate(targets, 1):
        tile = tile_of(target.box, [mosaic])
        part = cut(shown, box_from(tile.slot, box_within(tile.window, target.box)))
        assert np.median(part) == 40 * number
        assert len(part) > 75  # it would have 30 rows in the whole frame


def test_a_large_object_gets_the_whole_frame():
    assert REGIONS.plan([Target((0.1, 0.1, 0.3, 0.9))], budget=4) == [WHOLE_FRAME]


def test_the_budget_goes_to_the_most_urgent():
    plan = REGIONS.plan(CROWD, budget=2)
    assert len(plan) == 2
    assert all(tile_of(target.box, plan) for target in CROWD[:12])


def test_what_is_not_due_only_fills_spare_room():
    idle = [target._replace(is_due=False) for target in CROWD[1:]]
    assert REGIONS.plan(idle, budget=4) == []
    (mosaic,) = REGIONS.plan([CROWD[0], *idle], budget=4)
    assert len(mosaic.tiles) > 1


def test_boxes_across_or_against_a_seam_are_not_trusted():
    (mosaic,) = REGIONS.plan([CROWD[10], CROWD[15]], budget=1)
    assert place(Detection("cat", 0, 1.0, (0.3, 0.3, 0.7, 0.7)), mosaic, PARAMETERS) is None
    assert place(Detection("cat", 0, 1.0, (0.3, 0.3, 0.5, 0.7)), mosaic, PARAMETERS).is_cut


@given(st.lists(small_boxes, min_size=1, max_size=6), st.lists(small_boxes, max_size=4))
def test_each_input_is_one_that_the_model_takes_and_idle_targets_never_enlarge_it(due, idle):
    (alone,) = RESIZED.plan([Target(due[0], has_full_box=True)], budget=1)
    assert alone.size == SIZES[0]
    targets = [Target(box, has_full_box=True) for box in due]
    plan = RESIZED.plan([*targets, *(Target(box, False, has_full_box=True) for box in idle)], budget=12)
    assert all(tile_of(box, plan) for box in due)
    assert {mosaic.size for mosaic in plan} <= set(SIZES)
    far = [target._replace(is_due=False) for target in CROWD[10:]]
    assert RESIZED.plan([CROWD[0], *far], budget=4)[0].size == SIZES[0]


def test_more_crops_get_a_larger_input():
    sizes = [RESIZED.plan(CROWD[: 3 * count : 3], budget=1)[0].size for count in (1, 8)]
    assert sizes == [(128, 128), (256, 256)]


@pytest.mark.parametrize(
    ("frame", "size"), [((1280, 720), (416, 256)), ((640, 480), (416, 320)), ((500, 500), (416, 416))]
)
def test_a_whole_frame_gets_an_input_of_its_own_shape(frame, size):
    assert size_for_picture(SQUARE, SIZES, RgbPicture(np.zeros((frame[1], frame[0], 3), np.uint8))) == size
