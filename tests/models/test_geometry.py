from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from edgesight.cameras.frame import RgbPicture
from edgesight.models.decoders.boxes import suppress
from edgesight.models.decoders.segmentation import segment_from_mask
from edgesight.models.preprocess import preprocess
from edgesight.models.reading import read_model
from edgesight.values.geometry import box_from, overlaps

SIDES = st.integers(200, 2000)
BOXES = arrays(float, st.tuples(st.integers(0, 12), st.just(4)), elements=st.floats(0.05, 0.5)).map(
    lambda rows: np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:]])
)


@pytest.fixture(scope="module")
def model(colour_model):
    return read_model(Path(colour_model["path"]))


def centre_of_light(plane):
    moments = cv2.moments(plane)
    return [
        (moments[axis] / moments["m00"] + 0.5) / side
        for axis, side in zip(("m10", "m01"), plane.shape[::-1], strict=True)
    ]


@pytest.mark.slow
@given(SIDES, SIDES, st.sampled_from(["stretch", "letterbox", "crop"]))
@example(3775, 1571, "letterbox")
def test_a_point_maps_back_to_within_a_pixel(model, width, height, resize):
    model = replace(model, pixels=replace(model.pixels, resize=resize))
    spread = min(width, height) / 14
    across = np.exp(-(((np.arange(width) - width / 2 - 2 * spread) / spread) ** 2))
    down = np.exp(-(((np.arange(height) - height / 2 + 2 * spread) / spread) ** 2))
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[..., 0] = (255 * np.outer(down, across)).round()
    (tensor,), window, *_ = preprocess(model, RgbPicture(pixels))
    x, y = centre_of_light(cv2.subtract(tensor[0, ..., 0].copy(), tensor[0, ..., 1].copy()))
    error = np.subtract(box_from(window, (x, y, x, y))[:2], centre_of_light(pixels[..., 0].copy()))
    assert np.abs(error * (width, height)).max() < 1


def test_neighbours_that_do_not_touch_both_survive():
    boxes = np.array([(250, 200, 280, 300), (285, 200, 315, 300)], float)
    assert sorted(suppress(boxes, np.array([0.9, 0.8]), np.zeros(2, int), iou=0.4)) == [0, 1]


@given(BOXES, st.randoms(use_true_random=False))
def test_suppression_drops_a_box_only_for_a_better_one_of_its_class(boxes, chance):
    scores = np.array([chance.uniform(0.1, 1) for _ in boxes])
    classes = np.array([chance.randrange(2) for _ in boxes], int)
    kept = suppress(boxes, scores, classes)
    shared = overlaps(boxes, boxes[kept]) * (classes[:, None] == classes[kept])
    for row in range(len(boxes)):
        if row in kept:
            assert (shared[row] > 0.501).sum() == 1
        else:
            assert ((shared[row] > 0.499) & (scores[kept] >= scores[row] - 1e-6)).any()


@given(st.integers(0, 20), st.integers(0, 20), st.integers(3, 20), st.integers(3, 20))
def test_a_rectangle_keeps_its_box_area_and_corners(x, y, width, height):
    mask = np.zeros((40, 50), bool)
    mask[y : y + height, x : x + width] = True
    segment = segment_from_mask(mask, "rug", 1)
    x0, y0, x1, y1 = x / 50, y / 40, (x + width) / 50, (y + height) / 40
    assert segment.box == pytest.approx((x0, y0, x1, y1))
    assert segment.area == pytest.approx(mask.mean())
    assert set(*segment.polygons) == {(x0, y0), (x0, y1), (x1, y0), (x1, y1)}
