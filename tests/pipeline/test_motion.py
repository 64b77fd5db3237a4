import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.accuracy.copies import Copy, alter
from edgesight.cameras.frame import RgbPicture, cut
from edgesight.geometry import iou
from edgesight.pipeline.motion import GRID, MotionDetector, MotionParameters, _spread
from tests.pipeline.stage import backdrop
from tests.support.samples import sample_rgb

SPOT = (0.6, 0.6, 0.64, 0.75)


@pytest.fixture(scope="module")
def scene():
    return cv2.resize(sample_rgb("cats_and_dogs.jpg"), (640, 360))


def with_spot(pixels, box=SPOT, levels=60):
    pixels = pixels.copy()
    part = cut(pixels, box)
    part[:] = np.where(part > 128, part - levels, part + levels)
    return pixels


def noisy(pixels, sigma, seed):
    noise = np.random.default_rng(seed).normal(0, sigma, (*pixels.shape[:2], 1))
    return (pixels + noise).clip(0, 255).astype(np.uint8)


def exposed(pixels, gain, offset=0):
    return cv2.addWeighted(pixels, gain, pixels, 0, offset)


def after(first, *others, masks=(), sensitivity=0.5):
    gate = MotionDetector(masks, sensitivity, MotionParameters())
    gate.update(RgbPicture(first))
    gate.update_reference()
    for pixels in others:
        gate.update(RgbPicture(pixels))
    return gate


@pytest.mark.parametrize("sigma", [2, 5, 10, 20])
def test_noise_is_not_motion_and_hides_none(scene, sigma):
    first = noisy(scene, sigma, 0)
    assert not any(after(first, noisy(scene, sigma, seed)).blobs() for seed in range(1, 6))
    (blob,) = after(first, noisy(with_spot(scene), sigma, 1)).blobs()
    assert iou(blob, SPOT) > 0.3


@pytest.mark.parametrize(("gain", "offset"), [(0.6, 0), (0.9, 0), (1.3, 0), (1, 30), (1, -25), (0.8, 20)])
def test_a_change_of_exposure_is_not_motion_and_hides_none(scene, gain, offset):
    scene = exposed(scene, 0.7, 26)  # a highlight that has clipped can't be worked back
    assert after(scene, exposed(scene, gain, offset)).blobs() == []
    assert len(after(scene, exposed(with_spot(scene), gain, offset)).blobs()) == 1


def test_dusk_is_not_motion(scene):
    assert after(scene, *(exposed(scene, gain) for gain in np.linspace(1, 0.3, 200))).blobs() == []


def test_motion_shows_in_the_dark(scene):
    assert len(after(exposed(scene, 0.2), exposed(with_spot(scene), 0.2)).blobs()) == 1


@pytest.mark.parametrize("effect", ["rain", "snow", "shaken"])
def test_weather_is_not_motion_and_hides_none(scene, effect):
    first, *others = (alter(scene, Copy(effect), frame) for frame in range(11))
    assert sum(len(after(first, pixels).blobs()) for pixels in others) <= 3
    person = (0.6, 0.5, 0.65, 0.75)
    blobs = after(first, alter(with_spot(scene, person, levels=90), Copy(effect), 1)).blobs()
    assert iou(blobs[0], person) > 0.3


def test_the_shift_of_a_shaken_picture_is_measured():
    scene = backdrop((640, 360))
    scene = exposed(scene, 4, -360)
    gate = after(scene, np.roll(scene, (-3, 4), axis=(0, 1)))
    assert np.multiply(gate.shift, (640, 360)) == pytest.approx((4, -3), abs=0.7)
    assert after(scene, with_spot(scene)).shift == (0, 0)


def test_a_white_car_that_darkens_a_plain_scene_is_no_new_scene():
    road = noisy(np.full((360, 640, 3), 110, np.uint8), 3, 0)
    first, second = road.copy(), exposed(road, 0.8)
    cut(first, (0.2, 0.0, 0.4, 0.4))[:] = cut(second, (0.2, 0.4, 0.4, 0.9))[:] = 250
    assert not after(first, second).is_new_scene


def test_a_slow_change_adds_up_until_it_is_absorbed(scene):
    steps = [with_spot(scene, levels=levels) for levels in range(2, 40, 2)]
    gate = after(scene, *steps)
    assert len(gate.blobs()) == 1
    gate.update_reference((0.5, 0.5, 1.0, 1.0))
    gate.update(RgbPicture(steps[-1]))
    assert gate.blobs() == []


def test_a_mask_hides_motion_only_under_it(scene):
    right_half = ((0.5, 0.0), (1.0, 0.0), (1.0, 1.0), (0.5, 1.0))
    assert after(scene, with_spot(scene), masks=[right_half]).blobs() == []
    assert len(after(scene, with_spot(scene, (0.2, 0.2, 0.3, 0.4)), masks=[right_half]).blobs()) == 1


def test_sensitivity_decides_about_a_faint_change(scene):
    faint = with_spot(scene, levels=9)
    assert after(scene, faint).blobs() == []
    assert after(scene, faint, sensitivity=1).blobs()


def test_another_picture_or_size_is_a_new_scene(scene):
    assert after(scene, cv2.resize(sample_rgb("parrot.jpg"), (640, 360))).is_new_scene
    assert after(scene, scene[:200]).is_new_scene
    assert not after(scene, with_spot(scene, (0.1, 0.1, 0.4, 0.9))).is_new_scene
    assert not after(scene, exposed(scene, 0.5)).is_new_scene


@pytest.mark.parametrize("shape", [(1, 1), (2, 4000), (4000, 2)])
def test_frames_of_any_shape_pass(shape):
    black, white = np.zeros((*shape, 3), np.uint8), np.full((*shape, 3), 255, np.uint8)
    assert after(black, white).blobs()


def test_a_place_is_familiar_once_it_has_looked_the_same_for_two_memories(scene):
    gate, familiar = after(scene), []
    for pixels in (scene, with_spot(scene), with_spot(scene)):
        gate.update(RgbPicture(pixels))
        gate.save_background()
        familiar.append((gate.is_background(SPOT), gate.is_background((0.1, 0.1, 0.9, 0.9))))
    assert familiar == [(False, False), (False, True), (True, True)]


@given(st.integers(8, 200), st.integers(8, 200), st.integers(0, 2**16))
def test_the_spread_is_the_share_of_cells_with_any_change(width, height, seed):
    changed = (np.random.default_rng(seed).random((height, width)) < 60 / (width * height)).view(np.uint8)
    across, down = math.ceil(width / GRID[0]), math.ceil(height / GRID[1])
    cells = [
        changed[y : y + down, x : x + across] for y in range(0, height, down) for x in range(0, width, across)
    ]
    assert _spread(changed) == sum(cell.any() for cell in cells) / len(cells)


@given(st.tuples(*[st.floats(-2, 3)] * 4), st.integers(1, 40), st.integers(1, 40))
def test_any_window_cuts_at_least_a_pixel_from_the_nearest_place(window, width, height):
    places = cut(np.dstack(np.meshgrid(np.arange(width), np.arange(height))), window)
    assert places.size
    corner = np.array(window[:2]) * (width, height)
    assert places[0, 0] == pytest.approx(corner.clip(0, (width - 1, height - 1)), abs=0.5)
